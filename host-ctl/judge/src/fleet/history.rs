//! What earlier runs say: parts that keep failing, and repairs.

use std::collections::{BTreeMap, BTreeSet};

use rackqual_model::codes::{Code, Effect};
use rackqual_model::results::{Finding, Verdict};
use rackqual_model::units::Unit;
use serde::Serialize;

use super::concern::{AsThorough, Concern};
use super::identity::{self, Whereabouts, serials};
use super::{Figure, Run};

/// A part that has failed, and of which there is more than one run to tell.
#[derive(Serialize)]
pub struct PartHistory {
    /// Or its UUID, if it has none.
    pub serial: String,
    pub simulated: bool,
    /// How many runs it failed. More than one makes a repeat offender.
    pub failures: usize,
    pub outcome: Outcome,
    /// The oldest first. If it was replaced, the last is of the part that took its place.
    pub runs: Vec<Sighting>,
    /// The figure that missed when it last failed, and the same figure now.
    pub change: Option<Change>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Failing,
    /// No later run has cleared what it failed.
    Unproven,
    Waived,
    Mended,
    Replaced,
}

#[derive(Serialize)]
pub struct Sighting {
    pub started: String,
    pub node: String,
    pub device: String,
    pub serial: String,
    pub verdict: Verdict,
    pub codes: BTreeSet<Code>,
    pub journal: String,
}

#[derive(Serialize)]
pub struct Change {
    pub metric: &'static str,
    pub unit: Unit,
    pub before: f32,
    pub after: f32,
}

/// One part in one run.
#[derive(Clone, Copy)]
struct Seen<'a> {
    run: &'a Run,
    device: &'a str,
    serial: &'a str,
}

fn names(finding: &Finding, device: &str) -> bool {
    finding.device.split([':', '/']).any(|part| part == device)
}

impl<'a> Seen<'a> {
    fn faults(self) -> impl Iterator<Item = Concern<'a>> {
        Concern::all(self.run).filter(move |concern| {
            concern.finding.code.effect() == Effect::Fail && names(concern.finding, self.device)
        })
    }

    fn has_failed(&self) -> bool {
        self.faults().next().is_some()
    }

    fn figures(self) -> impl Iterator<Item = &'a Figure> {
        let device = move |figure: &Figure| &self.run.results[usize::from(figure.result)].device;
        self.run.figures.iter().filter(move |figure| device(figure) == self.device)
    }

    fn sighting(self) -> Sighting {
        let own = self.run.results.iter().filter(|result| result.device == self.device);
        let is_clean = own.filter_map(|result| result.status).max() == Some(Verdict::Pass);
        Sighting {
            started: self.run.node.started.clone(),
            node: self.run.node.name.clone(),
            device: self.device.into(),
            serial: self.serial.into(),
            verdict: match (self.has_failed(), is_clean) {
                (true, _) => Verdict::Fail,
                (false, true) => Verdict::Pass,
                (false, false) => Verdict::Inconclusive,
            },
            codes: self.faults().map(|fault| fault.finding.code).collect(),
            journal: self.run.path.to_string_lossy().into(),
        }
    }
}

/// `nodes` has each node's runs, the newest first.
pub fn by_part(nodes: &[Vec<Run>], as_thorough: AsThorough) -> Vec<PartHistory> {
    let shared = identity::shared_serials(nodes);
    let mut by_serial: BTreeMap<_, Vec<(Seen, &[Run])>> = BTreeMap::new();
    for runs in nodes {
        for (age, run) in runs.iter().enumerate() {
            for (device, serial) in serials(&run.node) {
                let place = shared.contains(serial).then_some((&run.node.name, device));
                let sightings = by_serial.entry((run.node.simulated, serial, place)).or_default();
                sightings.push((Seen { run, device, serial }, &runs[..age]));
            }
        }
    }
    let mut parts: Vec<PartHistory> =
        by_serial.into_values().filter_map(|it| story(it, as_thorough)).collect();
    parts.sort_by_key(|part| (std::cmp::Reverse(part.failures), part.outcome));
    parts
}

/// Each sighting comes with the later runs of its node.
fn story<'a>(
    mut sightings: Vec<(Seen<'a>, &'a [Run])>,
    as_thorough: AsThorough,
) -> Option<PartHistory> {
    sightings.sort_by_key(|(seen, _)| seen.run.time());
    let &(latest, later_runs) = sightings.last()?;
    let mut seen: Vec<Seen> = sightings.iter().map(|(seen, _)| *seen).collect();
    let last_failure = seen.iter().rposition(Seen::has_failed)?;
    let failures = seen.iter().filter(|seen| seen.has_failed()).count();
    let (failed, simulated) = (seen[last_failure], latest.run.node.simulated);
    let successor = later_runs.iter().filter(|run| run.follows(latest.run)).find_map(|run| {
        let found = identity::find(&latest.run.node, latest.device, &run.node);
        let (device, serial) =
            serials(&run.node).find(|it| found == Whereabouts::Replaced(it.0))?;
        (run.node.simulated == simulated).then_some(Seen { run, device, serial })
    });
    let mut standing = seen
        .iter()
        .enumerate()
        .rev()
        .flat_map(|(index, it)| {
            let since = seen[index + 1..].iter().rev();
            it.faults().filter(move |fault| {
                !since.clone().any(|later| fault.is_cleared_by(later.run, as_thorough))
            })
        })
        .peekable();
    let outcome = match successor {
        Some(_) => Outcome::Replaced,
        None if standing.peek().is_none() => Outcome::Mended,
        None if standing.all(|fault| fault.is_waived()) => Outcome::Waived,
        None if latest.has_failed() => Outcome::Failing,
        None => Outcome::Unproven,
    };
    drop(standing);
    seen.extend(successor);
    let change = failed.figures().filter(|figure| figure.missed).find_map(|before| {
        let mut later = seen[last_failure + 1..].iter().rev().flat_map(|seen| seen.figures());
        let after =
            later.find(|it| (it.metric, it.slot.peer) == (before.metric, before.slot.peer))?;
        let metric = failed.run.compared(before).metric;
        Some(Change {
            metric: &metric.name,
            unit: metric.unit,
            before: before.value,
            after: after.value,
        })
    });
    (seen.len() > 1).then(|| PartHistory {
        serial: latest.serial.into(),
        simulated,
        failures,
        outcome,
        runs: seen.into_iter().map(Seen::sighting).collect(),
        change,
    })
}
