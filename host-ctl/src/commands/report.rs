use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use walkdir::WalkDir;

use crate::journal;
use crate::judge::judge;
use crate::output::Presentation;
use crate::plan::{Plan, Setting, Terms};
use crate::report::Report;

#[derive(Args)]
pub struct Arguments {
    /// Journals, or folders to search for them
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Judge by the [limits] and [xid] of this plan file, in preference to those of the run
    #[arg(long, value_name = "FILE")]
    limits: Option<PathBuf>,
    #[command(flatten)]
    presentation: Presentation,
}

pub fn execute(arguments: &Arguments) -> Result<u8> {
    let limits = arguments.limits.as_deref().map(read_limits).transpose()?.unwrap_or_default();
    let mut seen = HashSet::new();
    let mut judged = Vec::new();
    for path in &arguments.paths {
        for path in journals(path)? {
            let mut history = journal::read(&path)?;
            if seen.insert(path.canonicalize().unwrap_or(path)) {
                history.header.plan.adopt_limits(&limits);
                judged.push(judge(&history));
            }
        }
    }
    Ok(arguments.presentation.present(&Report::new(judged)))
}

fn read_limits(path: &Path) -> Result<Terms> {
    let terms = Plan::new(&Setting::from_file(path)?, false)?.terms;
    ensure!(
        terms.overrides.iter().any(Setting::is_limit),
        "{} has nothing under [limits] or [xid]",
        path.display()
    );
    Ok(terms)
}

pub fn journals(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut found = Vec::new();
    for entry in WalkDir::new(path).sort_by_file_name() {
        let entry = entry.with_context(|| format!("cannot search {}", path.display()))?.into_path();
        if entry.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("jsonl"))
            && !entry.is_dir()
        {
            found.push(entry);
        }
    }
    ensure!(!found.is_empty(), "{} holds no journal (*.jsonl)", path.display());
    Ok(found)
}
