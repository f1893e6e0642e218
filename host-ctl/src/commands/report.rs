use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use rackqual_checks::Plan;
use rackqual_fleet::Roster;
use rackqual_model::baseline::Baseline;
use rackqual_model::output::note;
use rackqual_model::plan::{Setting, Terms};
use rackqual_report::Report;
pub use rackqual_report::fleet::journals;
use rackqual_report::fleet::{Gather, Keep, gather, unread};
use rackqual_report::output::Presentation;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    presentation: Presentation,
}

#[derive(Args)]
pub struct Sources {
    /// Journals, or folders to search for them
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    criteria: Criteria,
    /// The nodes to expect and their racks, in place of those that `fleet run` left in the folder
    #[arg(long, value_name = "FILE")]
    inventory: Option<PathBuf>,
}

/// What journals are judged by, besides their own plans.
#[derive(Args)]
pub struct Criteria {
    /// Judge by the [limits], [xid] and [build] of this plan file, in preference to those of the run
    #[arg(long, visible_alias = "plan", value_name = "FILE")]
    limits: Option<PathBuf>,
    /// Also judge against this file from `rackqual baseline`
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
}

impl Criteria {
    pub fn read(&self) -> Result<Gather> {
        Ok(Gather {
            limits: self.limits.as_deref().map(read_limits).transpose()?.unwrap_or_default(),
            baseline: self.baseline.as_deref().map(Baseline::read).transpose()?,
            ..Gather::default()
        })
    }
}

impl Sources {
    pub fn gather(&self, keep: Keep) -> Result<ManuallyDrop<Report>> {
        let roster = self.inventory.as_deref().map(Roster::from_inventory).transpose()?;
        let options = Gather { roster, keep, ..self.criteria.read()? };
        // Freeing a large fleet piece by piece would only hold up the exit.
        gather(&self.paths, &options).map(ManuallyDrop::new)
    }

    /// Those besides the journals.
    pub fn other_files(&self) -> Vec<PathBuf> {
        let files = [&self.criteria.limits, &self.criteria.baseline, &self.inventory];
        let rosters = self.paths.iter().map(|dir| Roster::path_in(dir));
        let rosters = rosters.filter(|path| self.inventory.is_none() && path.exists());
        files.into_iter().flatten().cloned().chain(rosters).collect()
    }
}

pub fn execute(Arguments { sources, presentation }: &Arguments) -> Result<u8> {
    let report = sources.gather(presentation.needs())?;
    let damaged = report.fleet.iter().flat_map(|fleet| &fleet.damaged);
    let others = report.fleet.iter().map(|fleet| &fleet.unread).filter(|files| !files.is_empty());
    let lines = damaged
        .map(|damage| damage.error.clone())
        .chain(others.map(|files| unread(files, presentation.verbose)));
    for line in lines.filter(|_| !presentation.is_for_the_screen()) {
        note(format_args!("rackqual: {line}"));
    }
    Ok(presentation.present(&report))
}

fn read_limits(path: &Path) -> Result<Terms> {
    let terms = Plan::new(&Setting::from_file(path)?, false)?.terms;
    ensure!(
        terms.overrides.iter().any(Setting::is_limit) || !terms.pins.is_empty(),
        "{} has nothing under [limits], [xid] or [build]",
        path.display()
    );
    Ok(terms)
}
