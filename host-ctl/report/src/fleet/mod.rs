//! Many journals as one report: each node's newest result, judged against its like, with the rest as
//! history.

mod cables;
mod distributions;
mod effort;
mod fabric;
mod files;
mod groups;
mod runs;
mod text;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
pub use cables::{Cable, NearEnd};
pub use distributions::PeerGroup;
use files::Found;
pub use files::{journals, own_journals};
pub use groups::{Cause, Firmware, Hosts, Rack, Skip, Tally};
use rackqual_checks::rulebook;
use rackqual_fleet::{Expected, Roster};
use rackqual_judge::fleet::history::{self, PartHistory};
use rackqual_judge::fleet::standing::{self, Open};
use rackqual_judge::fleet::{Run, builds, norms, outliers};
use rackqual_model::baseline::Baseline;
use rackqual_model::codes::Code;
use rackqual_model::output::note;
use rackqual_model::plan::Terms;
use rackqual_model::results::Verdict;
use rayon::prelude::*;
pub(crate) use runs::judge_alone;
use serde::Serialize;
pub(crate) use text::render as render_text;
pub use text::unread;

use super::Report;

#[derive(Default)]
pub struct Gather {
    /// Its limits win over those of each run.
    pub limits: Terms,
    pub baseline: Option<Baseline>,
    /// In place of any roster that `fleet run` left in the folders.
    pub roster: Option<Roster>,
    pub keep: Keep,
    /// Only the nodes' own runs count, and no test of the fabric.
    pub without_fabric: bool,
}

/// How much of each node of a fleet stays in memory.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Keep {
    #[default]
    Everything,
    /// Each metric, without its series.
    Metrics,
    /// The metrics only as the HTML page packs them.
    Page,
    Findings,
    /// The findings, and the plan of every run.
    Record,
}

#[derive(Serialize)]
pub struct Fleet {
    #[serde(flatten)]
    pub tally: Tally,
    /// Those that pass now, and failed an earlier run.
    pub repaired: Hosts,
    /// Expected, and with no journal.
    pub unheard: Vec<String>,
    pub damaged: Vec<Damage>,
    /// Files in the folders that are no journals.
    pub unread: Vec<String>,
    pub causes: Vec<Cause>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cables: Vec<Cable>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<Skip>,
    pub racks: Vec<Rack>,
    pub firmware: Vec<Firmware>,
    pub history: Vec<PartHistory>,
    pub peer_groups: Vec<PeerGroup>,
    /// By node.
    #[serde(skip)]
    pub rack_of: HashMap<String, String>,
    /// One for each of the report's nodes.
    #[serde(skip)]
    pub extras: Vec<Extra>,
    /// Under `Keep::Record`.
    #[serde(skip)]
    pub sources: Vec<Source>,
}

/// What a fleet knows of a node besides its results.
pub struct Extra {
    pub journal: PathBuf,
    /// Its place in `peer_groups`.
    pub peer_group: Option<usize>,
    /// Under `Keep::Page`.
    pub page: Option<String>,
    /// That of a test of the fabric, if the node has a run of its own too.
    pub fabric_journal: Option<PathBuf>,
    /// The same of a test of the fabric, if the node has a run of its own too.
    pub fabric_page: Option<String>,
    /// Every finding that keeps it from a pass, with the run that it comes from.
    pub open: Vec<Open>,
    /// Why its date cannot be right.
    pub doubt: Option<&'static str>,
    /// Its other runs, the newest first.
    pub earlier: Vec<Earlier>,
    pub is_repaired: bool,
}

pub struct Earlier {
    pub run: Run,
    /// Under `Keep::Page`.
    pub page: Option<String>,
}

/// A journal that was read, and what its run was asked to do.
pub struct Source {
    pub journal: PathBuf,
    pub node: String,
    pub program: String,
    pub started: String,
    pub simulated: bool,
    pub terms: Terms,
    pub has_baseline: bool,
}

#[derive(Serialize)]
pub struct Damage {
    pub journal: String,
    /// `None` if there is no telling whose it is.
    pub node: Option<String>,
    pub error: String,
}

/// One journal with no roster is a node's report, and its damage is an error. More are a fleet's.
pub fn gather(paths: &[PathBuf], options: &Gather) -> Result<Report> {
    let roster = options.roster.clone().map_or_else(|| rosters(paths), |given| Ok(Some(given)))?;
    let found = files::find(paths, roster.is_some())?;
    // The one journal that is left of a test of the fabric must not speak for all.
    let is_whole = !found.has_fabric_roster && options.keep != Keep::Record;
    if let ([only], [], None, true) = (&found.journals[..], &found.refused[..], &roster, is_whole) {
        if !found.others.is_empty() {
            note(format_args!("rackqual: {}", unread(&found.others, false)));
        }
        return Ok(Report::new(vec![judge_alone(&runs::open(only, options)?, only)?]));
    }
    judge_together(found, roster, options)
}

/// A fleet's report, however few its journals.
pub fn gather_fleet(paths: &[PathBuf], options: &Gather) -> Result<Report> {
    judge_together(files::find(paths, false)?, None, options)
}

/// The same for one node, from its own journals alone.
pub fn gather_node(dir: &Path, node: &str) -> Result<Report> {
    let mut found = files::find(&[dir.into()], true)?;
    found.journals.retain(|path| runs::may_be_of(node, path));
    found.refused.retain(|(path, _)| runs::may_be_of(node, path));
    ensure!(!found.is_empty(), "no journal of {node} in {}", dir.display());
    // The fabric alone says too little of a node, so a run of its own is expected.
    let is_scanned = found.journals.iter().any(|path| runs::is_of_the_fabric(path));
    let only = Roster { nodes: vec![Expected { name: node.into(), ..Expected::default() }] };
    found.has_fabric_roster = false;
    judge_together(
        found,
        Some(only).filter(|_| is_scanned),
        &Gather { keep: Keep::Findings, ..Gather::default() },
    )
}

/// The journals of runs that are outliers among the rest.
pub fn outliers_among(journals: &[PathBuf]) -> HashSet<PathBuf> {
    let options = Gather { keep: Keep::Findings, ..Gather::default() };
    let runs = journals.par_iter().filter_map(|path| Some(runs::read(path, &options).ok()?.0));
    let mut nodes = by_node(runs.collect());
    compare(&mut nodes);
    let is_outlier = |run: &Run| {
        run.results.iter().flat_map(|result| &result.findings).any(|it| it.code == Code::Outlier)
    };
    nodes.into_iter().flatten().filter(is_outlier).map(|run| run.path).collect()
}

fn compare(nodes: &mut [Vec<Run>]) -> norms::Norms {
    let norms = norms::Norms::of(&rulebook().compared, nodes);
    nodes.par_iter_mut().flatten().for_each(|run| outliers::blame(run, &norms));
    norms
}

fn judge_together(found: Found, roster: Option<Roster>, options: &Gather) -> Result<Report> {
    let shared = runs::Shared::default();
    let read =
        |path: &PathBuf| runs::read(path, options).map(|(run, page)| (shared.lend_to(run), page));
    let read: Vec<_> = found.journals.par_iter().map(read).collect();
    let (mut runs, mut pages, mut errors) = (Vec::new(), HashMap::new(), found.refused);
    for (path, outcome) in found.journals.into_iter().zip(read) {
        match outcome {
            Ok((run, page)) => {
                runs.push(run);
                pages.extend(page.map(|page| (path, page)));
            }
            Err(error) => errors.push((path, error)),
        }
    }
    let (mut runs, mut damaged) = runs::account_for_damage(runs, errors, roster.as_ref())?;
    damaged.extend(runs::add_all_waivers(&mut runs));
    let (mut scans, runs): (Vec<Run>, _) = runs
        .into_iter()
        .partition(|run| fabric::is_of_the_fabric(&run.terms, run.node.imported.as_deref()));
    scans.retain(|_| !options.without_fabric);
    let (mut nodes, mut scans) = (by_node(runs), by_node(scans));
    let all = nodes.iter().chain(&scans).flatten();
    let sources = all.filter(|_| options.keep == Keep::Record).map(source).collect();
    let scanned = if found.has_fabric_roster { fabric::roster(&scans)? } else { Roster::default() };

    let norms = compare(&mut nodes);
    let peer_groups = distributions::of(last_measured(&nodes), &norms);
    let history = [&nodes, &scans]
        .into_iter()
        .flat_map(|it| history::by_part(it, effort::is_as_thorough))
        .collect();
    let mut roster = roster.unwrap_or_default();
    // An inventory that is given for a test of the fabric alone asks for nothing else.
    let expects_runs = options.roster.is_none() || !nodes.is_empty();
    let expected = roster.names().filter(|_| expects_runs).collect();
    let [own, scanned_now] =
        [&mut nodes, &mut scans].map(|it| standing::settle(it, effort::is_as_thorough));
    let joined = fabric::join(own, scanned_now, &expected, &scanned.names().collect());
    let (mut current, rest): (Vec<Run>, Vec<_>) =
        joined.into_iter().map(|it| (it.run, (it.open, it.added))).unzip();
    builds::compare(&mut current);

    if options.roster.is_none() {
        roster.absorb(&scanned);
    }
    let (rack_of, unheard) = match_roster(&roster, &current);
    let mut earlier: HashMap<String, Vec<Earlier>> = HashMap::new();
    for run in nodes.into_iter().chain(scans).flatten() {
        let page = pages.remove(&run.path);
        earlier.entry(run.node.name.clone()).or_default().push(Earlier { run, page });
    }
    let repaired = current.iter().filter(|run| is_repaired(run, earlier.get(&run.node.name)));
    let mut fleet = Fleet {
        repaired: repaired.map(|run| &*run.node.name).collect(),
        sources,
        tally: Tally::of(&current.iter().collect::<Vec<_>>(), &unheard),
        causes: groups::causes(&current),
        cables: cables::of(&current, &rack_of),
        skipped: groups::skips(&current),
        racks: groups::racks(&current, &unheard, &rack_of),
        firmware: groups::firmware(&current),
        peer_groups,
        extras: Vec::new(),
        unheard,
        damaged,
        unread: found.others,
        history,
        rack_of,
    };
    let mut judged = Vec::new();
    for (run, (open, added)) in current.into_iter().zip(rest) {
        let (peer_group, page) = (norms.group_of(&run), pages.remove(&run.path));
        let fabric_page = added.as_ref().and_then(|journal| pages.remove(journal));
        let is_repaired = is_repaired(&run, earlier.get(&run.node.name));
        let mut earlier = earlier.remove(&run.node.name).unwrap_or_default();
        earlier.sort_by(|a, b| b.run.time().cmp(&a.run.time()));
        fleet.extras.push(Extra {
            earlier,
            is_repaired,
            fabric_journal: added,
            journal: run.path,
            peer_group,
            page,
            fabric_page,
            open,
            doubt: run.doubt,
        });
        judged.push((run.node, run.results));
    }
    let mut report = Report::new(judged);
    if !fleet.unheard.is_empty() || fleet.damaged.iter().any(|damage| damage.node.is_none()) {
        report.verdict = report.verdict.max(Verdict::Inconclusive);
    }
    report.fleet = Some(fleet);
    Ok(report)
}

fn is_repaired(current: &Run, earlier: Option<&Vec<Earlier>>) -> bool {
    let has_failed = |Earlier { run, .. }: &Earlier| {
        run.node.simulated == current.node.simulated && standing::has_failed(run)
    };
    current.node.verdict == Verdict::Pass && earlier.into_iter().flatten().any(has_failed)
}

fn source(Run { path, node, terms, has_baseline, .. }: &Run) -> Source {
    Source {
        journal: path.clone(),
        node: node.name.clone(),
        program: node.program.clone(),
        started: node.started.clone(),
        simulated: node.simulated,
        terms: terms.clone(),
        has_baseline: *has_baseline,
    }
}

fn rosters(paths: &[PathBuf]) -> Result<Option<Roster>> {
    let mut all: Option<Roster> = None;
    for path in paths {
        if let Some(roster) = Roster::in_folder(path)? {
            all.get_or_insert_default().nodes.extend(roster.nodes);
        }
    }
    Ok(all)
}

/// Each node's runs, the current one first. A simulation never stands in for a real result, nor a
/// run whose date is in doubt for one whose date is not.
fn by_node(runs: Vec<Run>) -> Vec<Vec<Run>> {
    let mut nodes: BTreeMap<_, Vec<Run>> = BTreeMap::new();
    for run in runs {
        nodes.entry(natural_order(&run.node.name)).or_default().push(run);
    }
    let newest_first = |mut runs: Vec<Run>| {
        let trust = |run: &Run| (run.node.simulated, run.doubt.is_some());
        runs.sort_by(|a, b| (trust(a), b.time()).cmp(&(trust(b), a.time())));
        runs
    };
    nodes.into_values().map(newest_first).collect()
}

/// Each node's newest run of each kind.
fn last_measured(nodes: &[Vec<Run>]) -> impl Iterator<Item = &Run> {
    nodes.iter().flat_map(|runs| {
        let mut kinds = BTreeSet::new();
        norms::measured(runs).filter(move |&(kind, _)| kinds.insert(kind)).map(|(_, run)| run)
    })
}

/// So that `n9` comes before `n10`.
pub fn natural_order(name: &str) -> (Vec<(usize, Vec<u8>)>, String) {
    let parts = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let weigh = |part: &[u8]| (if part[0].is_ascii_digit() { part.len() } else { 0 }, part.into());
    (parts.map(weigh).collect(), name.into())
}

/// Gives each node's rack, and the expected nodes that have no journal.
fn match_roster(roster: &Roster, current: &[Run]) -> (HashMap<String, String>, Vec<String>) {
    let heard: HashSet<&str> = current.iter().map(|run| &*run.node.name).collect();
    let expected: HashSet<&str> = roster.names().collect();
    // An inventory may have the short name and a journal the full one, or the other way round.
    let short = |name: &str| name.split('.').next().unwrap_or(name).to_lowercase();
    let mut strangers: HashMap<String, &str> =
        heard.difference(&expected).map(|&name| (short(name), name)).collect();
    let (mut rack_of, mut unheard, mut called) = (HashMap::new(), Vec::new(), HashSet::new());
    for node in roster.nodes.iter().filter(|node| called.insert(&node.name)) {
        let is_the_same = |other: &&str| {
            other.eq_ignore_ascii_case(&node.name) || other.contains('.') != node.name.contains('.')
        };
        let answer = heard.get(&*node.name).copied().or_else(|| {
            strangers.get(&short(&node.name)).copied().filter(is_the_same)?;
            strangers.remove(&short(&node.name))
        });
        unheard.extend(answer.is_none().then(|| node.name.clone()));
        rack_of.extend(node.rack.clone().map(|rack| (answer.unwrap_or(&node.name).into(), rack)));
    }
    (rack_of, unheard)
}
