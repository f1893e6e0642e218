use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};

use super::run::{new_journal, node_name};
use crate::journal::{Event, Header, Reading};
use crate::judge::judge;
use crate::kernel_log::saved;
use crate::output::{Presentation, note};
use crate::plan::{Plan, Setting};
use crate::report::Report;

#[derive(Subcommand)]
pub enum Source {
    /// Xid, SXid and mlx5 lines, as dmesg, journalctl or syslog wrote them
    KernelLog(Arguments),
}

#[derive(Args)]
pub struct Arguments {
    /// The saved output, or - for standard input
    file: PathBuf,
    /// The node's name; in a log of several hosts, the one to judge [default: as the file has it]
    #[arg(long, value_name = "NAME", value_parser = node_name)]
    node: Option<String>,
    /// The journal's folder [default: a new one under rackqual-results]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// A plan file, for its [limits] and [xid]
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Set a limit or a response, such as xid.63=fail
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = Setting::from_flag)]
    settings: Vec<Setting>,
    #[command(flatten)]
    presentation: Presentation,
}

fn open(path: &Path) -> Result<Box<dyn BufRead>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    Ok(Box::new(BufReader::new(
        File::open(path).with_context(|| format!("cannot read {}", path.display()))?,
    )))
}

pub fn execute(Source::KernelLog(arguments): Source) -> Result<u8> {
    let from_file = arguments.plan.as_deref().map_or(Ok(Vec::new()), Setting::from_file)?;
    let mut terms = Plan::new(&[Setting::new("profile", "passive", "import")], false)?.terms;
    terms.adopt_limits(&Plan::new(&[from_file, arguments.settings].concat(), false)?.terms);

    let source = arguments.file.display().to_string();
    let saved = saved::read(open(&arguments.file)?, &source, arguments.node.as_deref())?;
    let stem = arguments
        .file
        .file_stem()
        .map(|stem| stem.to_string_lossy().into_owned())
        .filter(|stem| stem != "-");
    let node = [arguments.node, saved.host, stem]
        .into_iter()
        .flatten()
        .find_map(|name| node_name(&name).ok());
    let header = Header {
        imported: Some(source),
        ..Header::new(node.unwrap_or("node".into()), false, 0, terms)
    };

    let mut journal = new_journal(arguments.out.as_deref(), header)?;
    let numbers = [("node".into(), [("next_line".into(), saved.kernel_lines)].into())].into();
    journal.record(Event::Health(Reading {
        device: "node".into(),
        numbers,
        lines: saved.log.lines,
        ..Reading::default()
    }));
    journal.end(None);
    match &journal.error {
        Some(error) => note(format_args!("rackqual: {error}")),
        None => note(format_args!("Journal: {}", journal.path.display())),
    }
    Ok(arguments.presentation.present(&Report::new(vec![judge(&journal.history)])))
}
