use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use rackqual_checks::{read_journal, rulebook};
use rackqual_judge::Judge;
use rackqual_model::baseline::{Draft, Kind};
use rackqual_model::codes::{Code, Effect};
use rackqual_model::output::{create_whole, note};
use rackqual_report::fleet::outliers_among;
use rackqual_report::output::print_json;

use rackqual_report::fleet::own_journals;

#[derive(Args)]
pub struct Arguments {
    /// Journals, or folders to search for them. Only nodes that pass, and are no outliers, are used
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Write it to this new file [default: standard output]
    #[arg(short, long, visible_alias = "output", value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn execute(arguments: &Arguments) -> Result<u8> {
    let mut paths =
        arguments.paths.iter().map(|path| own_journals(path)).collect::<Result<Vec<_>>>()?.concat();
    let (mut draft, mut seen) = (Draft::default(), HashSet::new());
    paths.retain(|path| seen.insert(path.canonicalize().unwrap_or(path.clone())));
    // Nodes that pass by themselves and are slow among the rest would drag the medians down.
    let outliers = outliers_among(&paths);
    for path in paths {
        let Ok(history) =
            read_journal(&path).map_err(|error| note(format_args!("Left out {error:#}")))
        else {
            continue;
        };
        let judge = Judge::new(rulebook(), &history);
        let (_, results) = judge.report();
        // An import of one GPU has nothing to pass by until there is a baseline.
        let own = results.iter().flat_map(|result| &result.findings).map(|finding| finding.code);
        let mut codes = own.chain(outliers.contains(&path).then_some(Code::Outlier));
        match codes.find(|&code| code.effect() >= Effect::Inconclusive && code != Code::Unjudged) {
            Some(code) => note(format_args!("Left out {}: {}", path.display(), code.name())),
            None => draft.add(Kind::of(&history), judge.baseline_figures()),
        }
    }
    let baseline = draft.finish();
    ensure!(!baseline.groups.is_empty(), "no journal is of a node that passed and has rates");
    baseline
        .groups
        .iter()
        .for_each(|group| note(format_args!("Good runs of {}: {}", group.kind, group.nodes)));
    let Some(path) = &arguments.out else { return Ok(print_json(&baseline).exit_status()) };
    let text = serde_json::to_string_pretty(&baseline)? + "\n";
    create_whole(path, &text)
        .map(|()| 0)
        .with_context(|| format!("cannot create {}", path.display()))
}
