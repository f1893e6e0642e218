use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use rackqual_fleet::Roster;
use rackqual_model::output::note;
use rackqual_model::{journal, names};
use rackqual_report::bundle::Bundle;
use rackqual_report::fleet::{Gather, Keep, gather};
use rackqual_report::output::print;

use super::report::{Criteria, journals};

#[derive(Args)]
pub struct Arguments {
    /// A journal, or a folder of them
    path: PathBuf,
    /// In a folder of several nodes' journals, the node. Its failures are taken from all its runs
    #[arg(value_name = "NODE", conflicts_with = "node")]
    name: Option<String>,
    /// The same as NODE
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// The archive, or a folder for it [default: NODE-rma.tar.gz]
    #[arg(short, long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    criteria: Criteria,
}

pub fn execute(arguments: &Arguments) -> Result<u8> {
    let bundle = choose(arguments)?;
    let archive = match &arguments.out {
        Some(file) if !file.is_dir() && file.extension().is_some() => file.clone(),
        folder => folder.clone().unwrap_or_default().join(format!("{}.tar.gz", bundle.name)),
    };
    bundle.write(&archive)?;
    note(format_args!("Bundle: {}", archive.display()));
    Ok(print(&bundle.ticket).exit_status())
}

fn choose(Arguments { path, name, node, criteria, .. }: &Arguments) -> Result<Bundle> {
    let (wanted, mut found) = (name.as_ref().or(node.as_ref()), journals(path)?);
    let options = Gather { keep: Keep::Findings, ..criteria.read()? };
    let report = gather(std::slice::from_ref(path), &options)?;
    let all: Vec<&str> = report.nodes.iter().map(|node| &*node.name).collect();
    let index = match wanted {
        None if all.len() == 1 => 0,
        None => bail!(
            "{0} holds {1} journals; name a node, as in: rackqual bundle {0} {2}",
            path.display(),
            found.len(),
            all.first().unwrap_or(&"NODE")
        ),
        Some(wanted) => {
            let has_its_name =
                |it: &PathBuf| journal::stem(it).or(it.file_stem()) == Some(wanted.as_ref());
            match (
                all.iter().position(|name| name == wanted),
                found.iter().filter(|it| has_its_name(it)).count(),
            ) {
                (Some(index), _) => index,
                // A journal may have been given another name than its node's.
                (None, 1) => {
                    found.retain(has_its_name);
                    return Bundle::of(&found[0], &options, |node| rack_near(&found[0], node));
                }
                _ => names::position("node", wanted, &all)
                    .with_context(|| format!("{} holds no journal of that node", path.display()))?,
            }
        }
    };
    match (&report.fleet, &found[..]) {
        (None, [only]) => Bundle::of(only, &options, |node| rack_near(only, node)),
        _ => Bundle::of_node(&report, index, &options),
    }
}

/// A fleet's roster is beside its first run's journals, and one folder above the later ones'.
fn rack_near(journal: &Path, node: &str) -> Option<String> {
    let journal = std::path::absolute(journal).ok()?;
    let roster =
        journal.ancestors().skip(1).take(2).find_map(|it| Roster::in_folder(it).ok()?)?;
    roster.nodes.into_iter().find(|it| it.name == node)?.rack
}
