//! Reading each journal into the little that a fleet needs of it.

use std::collections::HashSet;
use std::fs;
use std::hash::Hash;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use anyhow::{Error, Result};
use rackqual_checks::{Plan, catalogue, read_journal, rulebook};
use rackqual_fleet::Roster;
use rackqual_judge::Judge;
use rackqual_judge::fleet::{Run, clock, waivers};
use rackqual_model::build::Build;
use rackqual_model::codes::Code;
use rackqual_model::journal::{self, Header, History};
use rackqual_model::output::note;
use rackqual_model::plan::Setting;
use rackqual_model::plan::pins::Pins;
use rackqual_model::results::{CheckResult, Finding, NodeReport};
use rackqual_model::waiver;
use rayon::prelude::*;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Damage, Gather, Keep};
use crate::html;

pub fn open(path: &Path, options: &Gather) -> Result<History> {
    let mut history = read_journal(path)?;
    options.apply_to(&mut history);
    Ok(history)
}

impl Gather {
    pub(crate) fn apply_to(&self, history: &mut History) {
        history.header.plan.adopt_limits(&self.limits);
        self.baseline.iter().for_each(|baseline| baseline.apply(history));
    }
}

fn run_of(history: &History, path: &Path) -> Run {
    let mut run = Run::new(&Judge::new(rulebook(), history), path, modified(path));
    run.doubt = clock::doubt(&run, SystemTime::now());
    run
}

/// Takes up the waivers beside its journal that were given for this very run.
fn add_waivers(run: &mut Run) -> Result<()> {
    let own = waiver::RunId::of(&run.node);
    for waiver in waiver::read_beside(&run.path)? {
        if waiver.run == own {
            run.waivers.push(waiver);
            continue;
        }
        note(format_args!(
            "rackqual: {}: the waiver for {} does not apply, since its `run` is not the journal's",
            waiver::path_beside(&run.path).display(),
            waiver.part
        ));
    }
    Ok(())
}

/// A file of waivers that cannot be read waives nothing.
pub fn add_all_waivers(runs: &mut [Run]) -> Vec<Damage> {
    let add = |run: &mut Run| {
        let error = format!("{:#}", add_waivers(run).err()?);
        let journal = run.path.display().to_string();
        Some(Damage { journal, node: Some(run.node.name.clone()), error })
    };
    runs.par_iter_mut().filter_map(add).collect()
}

/// `history` is that of the journal at `path`.
pub fn judge_alone(history: &History, path: &Path) -> Result<(NodeReport, Vec<CheckResult>)> {
    let mut run = run_of(history, path);
    add_waivers(&mut run)?;
    waivers::apply(&mut run);
    Ok((run.node, run.results))
}

/// Under `Keep::Page`, it also gives the node's part of the HTML page.
pub fn read(path: &Path, options: &Gather) -> Result<(Run, Option<String>)> {
    let (mut run, keep) = (run_of(&open(path, options)?, path), options.keep);
    let page = (keep == Keep::Page).then(|| html::pack(&run.node, &run.results));
    for result in run.results.iter_mut().filter(|_| keep != Keep::Everything) {
        (result.sweep, result.timeline, result.trace) = (Vec::new(), Vec::new(), None);
        match keep {
            Keep::Metrics => result.metrics.iter_mut().for_each(|metric| metric.series = None),
            _ => result.metrics = Vec::new(),
        }
    }
    run.results.iter_mut().for_each(|result| result.metrics.shrink_to_fit());
    run.results.shrink_to_fit();
    Ok((run, page))
}

/// One copy of each build and each plan's pins, since thousands of nodes have the same few.
#[derive(Default)]
pub struct Shared {
    builds: Mutex<HashSet<Arc<Build>>>,
    pins: Mutex<HashSet<Arc<Pins>>>,
}

impl Shared {
    pub fn lend_to(&self, mut run: Run) -> Run {
        share(&self.builds, &mut run.node.build);
        share(&self.pins, &mut run.terms.pins);
        run
    }
}

fn share<T: Eq + Hash>(known: &Mutex<HashSet<Arc<T>>>, own: &mut Arc<T>) {
    let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
    match known.get(own) {
        Some(same) => *own = same.clone(),
        None => drop(known.insert(own.clone())),
    }
}

/// Takes the place of a damaged journal, so that an older pass cannot speak for its node.
fn unreadable(path: &Path, owner: Owner, error: &str) -> Result<Run> {
    let mut terms = Plan::new(&[Setting::new("profile", "passive", "")], false)?.terms;
    terms.profile = Default::default();
    let header = Header::new(catalogue(), owner.node, owner.simulated, 0, terms);
    let history = History::new(catalogue(), Header { started: owner.started, ..header })?;
    let mut run = run_of(&history, path);
    // It takes a run of the same plan to make up for it, or any run if its plan is lost too.
    run.terms = first_line::<Header>(path).map(|header| header.plan).unwrap_or_default();
    run.results.clear();
    run.add(Finding::new(Code::NotFinished, "node", format!("its journal is damaged: {error}")));
    Ok(run)
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).and_then(|file| file.modified()).ok()
}

fn first_line<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let start = journal::open(Some(path).filter(|path| path.is_file())?).ok()?;
    let start = BufReader::new(start.take(journal::MAX_LINE_BYTES));
    T::deserialize(&mut serde_json::Deserializer::from_reader(start)).ok()
}

/// Whether the file may hold a run of this node. One that is no journal's, such as a link to a
/// folder that is gone, may hold anybody's.
pub fn may_be_of(node: &str, path: &Path) -> bool {
    match first_line::<Owner>(path) {
        Some(owner) => owner.node == node,
        None => journal::stem(path).is_none_or(|stem| stem == node),
    }
}

pub fn is_of_the_fabric(path: &Path) -> bool {
    first_line::<Header>(path).is_some_and(|header| {
        super::fabric::is_of_the_fabric(&header.plan, header.imported.as_deref())
    })
}

/// The part of a header that says whose journal it is.
#[derive(Deserialize)]
struct Owner {
    node: String,
    started: String,
    simulated: bool,
}

impl Owner {
    /// With no header, a file is a known node's if it has that node's name.
    fn by_file_name(path: &Path, runs: &[Run], roster: Option<&Roster>) -> Option<Self> {
        let name = journal::stem(path)?.to_str()?;
        let earlier: Vec<&Run> = runs.iter().filter(|run| run.node.name == name).collect();
        let expected = roster.is_some_and(|roster| roster.names().any(|other| other == name));
        let age = modified(path).and_then(|time| time.elapsed().ok()).unwrap_or_default();
        let started = (SystemTime::now() - age).max(SystemTime::UNIX_EPOCH);
        (expected || !earlier.is_empty()).then(|| Self {
            node: name.into(),
            started: humantime::format_rfc3339_seconds(started).to_string(),
            simulated: !earlier.is_empty() && earlier.iter().all(|run| run.node.simulated),
        })
    }
}

/// It is an error if nothing can be read and nothing is expected.
pub fn account_for_damage(
    mut runs: Vec<Run>,
    mut errors: Vec<(PathBuf, Error)>,
    roster: Option<&Roster>,
) -> Result<(Vec<Run>, Vec<Damage>)> {
    if runs.is_empty() && roster.is_none() && !errors.is_empty() {
        let count = errors.len();
        let first = errors.swap_remove(0).1;
        return Err(match count {
            1 => first,
            _ => first.context(format!("all {count} journals are damaged")),
        });
    }
    let mut damaged = Vec::new();
    for (path, error) in errors {
        let owner = first_line(&path).or_else(|| Owner::by_file_name(&path, &runs, roster));
        let (node, error) = (owner.as_ref().map(|owner| owner.node.clone()), format!("{error:#}"));
        runs.extend(owner.map(|owner| unreadable(&path, owner, &error)).transpose()?);
        damaged.push(Damage { journal: path.display().to_string(), node, error });
    }
    Ok((runs, damaged))
}
