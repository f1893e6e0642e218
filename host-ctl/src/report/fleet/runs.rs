//! Finding journals, and reading each into the little that a fleet needs of it.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Error, Result, ensure};
use serde::Deserialize;
use walkdir::WalkDir;

use super::figures::{self, Figure};
use super::{Damage, Gather, Keep};
use crate::baseline::Kind;
use crate::catalogue::{Code, INVENTORY, NODE_HEALTH};
use crate::fleet::Roster;
use crate::journal::{self, Header, History};
use crate::judge::judge;
use crate::plan::Terms;
use crate::report::{CheckResult, Finding, NodeReport, Verdict, html};

/// One judged journal.
pub struct Run {
    pub path: PathBuf,
    modified: Option<SystemTime>,
    pub node: NodeReport,
    pub results: Vec<CheckResult>,
    /// `None` if it has no figure to compare.
    pub kind: Option<Kind>,
    pub figures: Vec<Figure>,
    /// Each component, with its version.
    pub firmware: BTreeSet<(&'static str, String)>,
    pub page: Option<String>,
}

pub fn journals(path: &Path) -> Result<Vec<PathBuf>> {
    find(&[path.into()], false)
}

/// Each journal once, however many paths lead to it.
pub fn find(paths: &[PathBuf], may_be_empty: bool) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in paths {
        if !fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?.is_dir()
        {
            found.push(path.clone());
            continue;
        }
        let before = found.len();
        for entry in WalkDir::new(path).sort_by_file_name() {
            let entry = entry.with_context(|| format!("cannot search {}", path.display()))?;
            let entry = entry.into_path();
            if entry.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("jsonl"))
                && !entry.is_dir()
            {
                found.push(entry);
            }
        }
        ensure!(
            may_be_empty || found.len() > before,
            "{} holds no journal (*.jsonl)",
            path.display()
        );
    }
    let mut seen = HashSet::new();
    found.retain(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
    Ok(found)
}

fn open(path: &Path, options: &Gather) -> Result<History> {
    let mut history = journal::read(path)?;
    history.header.plan.adopt_limits(&options.limits);
    options.baseline.iter().for_each(|baseline| baseline.apply(&mut history));
    Ok(history)
}

pub fn judge_alone(path: &Path, options: &Gather) -> Result<(NodeReport, Vec<CheckResult>)> {
    Ok(judge(&open(path, options)?))
}

impl Run {
    pub fn read(path: &Path, options: &Gather) -> Result<Self, (PathBuf, Error)> {
        let history = open(path, options).map_err(|error| (path.into(), error))?;
        Ok(Self::of(path, &history, options.keep))
    }

    fn of(path: &Path, history: &History, keep: Keep) -> Self {
        let (node, mut results) = judge(history);
        let figures = figures::of(&results, &history.header.plan);
        let page = (keep == Keep::Page).then(|| html::pack(&node, &results));
        for result in results.iter_mut().filter(|_| keep != Keep::Everything) {
            (result.sweep, result.timeline, result.trace) = (Vec::new(), Vec::new(), None);
            match keep {
                Keep::Metrics => result.metrics.iter_mut().for_each(|metric| metric.series = None),
                _ => result.metrics = Vec::new(),
            }
        }
        results.iter_mut().for_each(|result| result.metrics.shrink_to_fit());
        results.shrink_to_fit();
        Self {
            path: path.into(),
            modified: modified(path),
            // A stand-in for any one device keeps a node from the real ones.
            kind: (!figures.is_empty())
                .then(|| Kind { simulated: node.simulated, ..Kind::of(history) }),
            firmware: firmware(history),
            node,
            results,
            figures,
            page,
        }
    }

    /// Takes the place of a damaged journal, so that an older pass cannot speak for its node.
    fn unreadable(path: &Path, owner: Owner, error: &str) -> Result<Self> {
        let terms = Terms { checks: vec![NODE_HEALTH.into()], ..Terms::default() };
        let header = Header::new(owner.node, owner.simulated, 0, terms);
        let history = History::new(Header { started: owner.started, ..header })?;
        let mut run = Self::of(path, &history, Keep::Findings);
        run.results.clear();
        run.add(Finding::new(
            Code::NotFinished,
            "node",
            format!("its journal is damaged: {error}"),
        ));
        Ok(run)
    }

    /// A journal gives its start to the second, so the file's own time breaks a tie.
    pub fn time(&self) -> (&str, Option<SystemTime>, &Path) {
        (&self.node.started, self.modified, &self.path)
    }

    /// A finding that belongs to none of this run's checks.
    pub fn add(&mut self, finding: Finding) {
        let whole = self.results.iter().position(|result| result.check == INVENTORY);
        let whole = whole.unwrap_or_else(|| {
            let NodeReport { name, simulated, .. } = &self.node;
            self.results.push(CheckResult::new(name, INVENTORY, "node", *simulated));
            self.results.len() - 1
        });
        self.add_to(whole, finding);
    }

    pub fn add_to(&mut self, result: usize, finding: Finding) {
        let result = &mut self.results[result];
        result.findings.push(finding);
        let status = Verdict::of(&result.findings);
        (result.status, self.node.verdict) = (Some(status), self.node.verdict.max(status));
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).and_then(|file| file.modified()).ok()
}

fn firmware(history: &History) -> BTreeSet<(&'static str, String)> {
    let mut versions = BTreeSet::new();
    let driver = history.host.iter().filter_map(|host| host.driver_version.as_ref());
    versions.extend(driver.map(|version| ("driver", version.to_string())));
    for facts in history.health.values().flat_map(|digest| digest.facts.values()) {
        for (component, fact) in [("VBIOS", "vbios"), ("NIC firmware", "firmware")] {
            versions.extend(facts.get(fact).map(|version| (component, version.clone())));
        }
    }
    for info in history.dpus.iter().filter_map(|dpu| Some(&dpu.contact.as_ref()?.info)) {
        for (component, version) in [("DPU firmware", &info.firmware), ("DOCA", &info.doca_version)]
        {
            versions.extend(version.as_ref().map(|version| (component, version.to_string())));
        }
    }
    versions
}

/// The part of a header that says whose journal it is.
#[derive(Deserialize)]
struct Owner {
    node: String,
    started: String,
    simulated: bool,
}

impl Owner {
    fn in_header(path: &Path) -> Option<Self> {
        let start = BufReader::new(File::open(path).ok()?.take(journal::MAX_LINE_BYTES));
        Self::deserialize(&mut serde_json::Deserializer::from_reader(start)).ok()
    }

    /// With no header, a file is a known node's if it has that node's name.
    fn by_file_name(path: &Path, runs: &[Run], roster: Option<&Roster>) -> Option<Self> {
        let name = path.file_stem()?.to_str()?;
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
pub fn sort_out(
    read: Vec<Result<Run, (PathBuf, Error)>>,
    roster: Option<&Roster>,
) -> Result<(Vec<Run>, Vec<Damage>)> {
    let (mut runs, mut errors) = (Vec::with_capacity(read.len()), Vec::new());
    for outcome in read {
        match outcome {
            Ok(run) => runs.push(run),
            Err(error) => errors.push(error),
        }
    }
    if runs.is_empty() && roster.is_none() && !errors.is_empty() {
        let count = errors.len();
        return Err(errors.swap_remove(0).1.context(format!("all {count} journals are damaged")));
    }
    let mut damaged = Vec::new();
    for (path, error) in errors {
        let owner = Owner::in_header(&path).or_else(|| Owner::by_file_name(&path, &runs, roster));
        let (node, error) = (owner.as_ref().map(|owner| owner.node.clone()), format!("{error:#}"));
        runs.extend(owner.map(|owner| Run::unreadable(&path, owner, &error)).transpose()?);
        damaged.push(Damage { journal: path.display().to_string(), node, error });
    }
    Ok((runs, damaged))
}
