//! Nodes by verdict, cause, rack and firmware, each group as a folded host list.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use rackqual_checks::fabric_rails::{FABRIC, UPLINK_DEGRADED};
use rackqual_checks::{fabric_collective, fabric_rails, gpu_collective};
use rackqual_fleet::hostlist::fold;
use rackqual_judge::fleet::Run;
use rackqual_model::codes::{Code, Effect};
use rackqual_model::results::Verdict;
use serde::Serialize;

use super::natural_order;

#[derive(Serialize)]
pub struct Hosts {
    pub count: usize,
    pub hosts: String,
}

impl<'a> FromIterator<&'a str> for Hosts {
    fn from_iter<T: IntoIterator<Item = &'a str>>(names: T) -> Self {
        let names: BTreeSet<&str> = names.into_iter().collect();
        Self { count: names.len(), hosts: fold(names) }
    }
}

#[derive(Serialize)]
pub struct Tally {
    pub nodes: usize,
    pub passed: Hosts,
    pub failed: Hosts,
    pub inconclusive: Hosts,
    pub never_heard_from: Hosts,
    /// Those of the first three whose results are simulated.
    pub simulated: Hosts,
}

impl Tally {
    pub fn of(runs: &[&Run], unheard: &[String]) -> Self {
        let those = |is_one: &dyn Fn(&Run) -> bool| {
            runs.iter().filter(|run| is_one(run)).map(|run| &*run.node.name).collect()
        };
        Self {
            nodes: runs.len() + unheard.len(),
            passed: those(&|run| run.node.verdict == Verdict::Pass),
            failed: those(&|run| run.node.verdict == Verdict::Fail),
            inconclusive: those(&|run| run.node.verdict == Verdict::Inconclusive),
            never_heard_from: unheard.iter().map(String::as_str).collect(),
            simulated: those(&|run| run.node.simulated),
        }
    }
}

#[derive(Serialize)]
pub struct Cause {
    pub code: Code,
    /// For an outlier, which can be slow in any way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<&'static str>,
    pub effect: &'static str,
    pub meaning: &'static str,
    pub action: &'static str,
    #[serde(flatten)]
    pub hosts: Hosts,
    pub parts: Vec<Culprit>,
}

#[derive(Serialize)]
pub struct Culprit {
    pub node: String,
    pub part: String,
    pub message: String,
    pub simulated: bool,
    /// The part is no node's own, as a leaf is not.
    #[serde(skip)]
    pub is_shared: bool,
}

/// The gravest first, and then the commonest.
pub fn causes(current: &[Run]) -> Vec<Cause> {
    let mut by_cause: BTreeMap<_, Vec<Culprit>> = BTreeMap::new();
    for run in current {
        let mut told = BTreeSet::new();
        for result in &run.results {
            for finding in result.findings.iter().filter(|it| it.code.effect() > Effect::Info) {
                // On a node that failed, the checks that it never got to are no cause of their own.
                let follows =
                    finding.code == Code::NotFinished && run.node.verdict == Verdict::Fail;
                if follows || !told.insert((finding.code, &finding.device)) {
                    continue;
                }
                let is_outlier = [Code::Outlier, Code::OutlierMild].contains(&finding.code);
                let cause = (finding.code, is_outlier.then_some(result.check), finding.action());
                by_cause.entry(cause).or_default().push(Culprit {
                    node: run.node.name.clone(),
                    part: finding.device.clone(),
                    message: finding.message.clone(),
                    simulated: run.node.simulated,
                    is_shared: finding.code == UPLINK_DEGRADED || finding.device == FABRIC,
                });
            }
        }
    }
    let cause = |((code, check, action), parts): ((Code, _, _), Vec<Culprit>)| Cause {
        code,
        check,
        effect: code.effect().name(),
        meaning: code.meaning(),
        action,
        hosts: parts.iter().map(|part| &*part.node).collect(),
        parts,
    };
    let mut causes: Vec<Cause> = by_cause.into_iter().map(cause).collect();
    causes.sort_by_key(|cause| Reverse((cause.code.effect(), cause.hosts.count)));
    causes
}

#[derive(Serialize)]
pub struct Skip {
    pub check: &'static str,
    pub reason: String,
    #[serde(flatten)]
    pub hosts: Hosts,
}

/// The checks of the fabric and of NCCL that were skipped, which a site would not otherwise notice.
pub fn skips(current: &[Run]) -> Vec<Skip> {
    let mut by_reason: BTreeMap<(&'static str, &String), Vec<&str>> = BTreeMap::new();
    for result in current.iter().flat_map(|run| &run.results) {
        let is_told =
            [fabric_rails::ID, fabric_collective::ID, gpu_collective::ID].contains(&result.check);
        if let Some(reason) = result.reason.as_ref().filter(|_| is_told) {
            by_reason.entry((result.check, reason)).or_default().push(&result.node);
        }
    }
    let skip = |((check, reason), nodes): ((_, &String), Vec<&str>)| Skip {
        check,
        reason: reason.clone(),
        hosts: nodes.into_iter().collect(),
    };
    by_reason.into_iter().map(skip).collect()
}

#[derive(Serialize)]
pub struct Rack {
    pub rack: String,
    pub hosts: String,
    #[serde(flatten)]
    pub tally: Tally,
    /// Why its nodes failed, each code with its count of nodes.
    pub codes: Vec<(Code, usize)>,
}

pub fn racks(current: &[Run], unheard: &[String], rack_of: &HashMap<String, String>) -> Vec<Rack> {
    let mut by_rack: HashMap<&String, (Vec<&Run>, Vec<String>)> = HashMap::new();
    for run in current {
        let Some(rack) = rack_of.get(&run.node.name) else { continue };
        by_rack.entry(rack).or_default().0.push(run);
    }
    for name in unheard {
        let Some(rack) = rack_of.get(name) else { continue };
        by_rack.entry(rack).or_default().1.push(name.clone());
    }
    let rack = |(rack, (runs, unheard)): (&String, (Vec<&Run>, Vec<String>))| Rack {
        rack: rack.clone(),
        hosts: fold(runs.iter().map(|run| &run.node.name).chain(&unheard).map(String::as_str)),
        tally: Tally::of(&runs, &unheard),
        codes: codes(&runs),
    };
    let mut racks: Vec<Rack> = by_rack.into_iter().map(rack).collect();
    racks.sort_by_cached_key(|Rack { rack, tally, .. }| {
        (Reverse(tally.nodes - tally.passed.count), natural_order(rack))
    });
    racks
}

#[derive(Serialize)]
pub struct Firmware {
    pub component: &'static str,
    pub version: String,
    pub hosts: String,
    #[serde(flatten)]
    pub tally: Tally,
    pub codes: Vec<(Code, usize)>,
}

pub fn firmware(current: &[Run]) -> Vec<Firmware> {
    let mut by_version: BTreeMap<&(&str, String), Vec<&Run>> = BTreeMap::new();
    for run in current {
        run.firmware.iter().for_each(|version| by_version.entry(version).or_default().push(run));
    }
    let group = |((component, version), runs): (&(&'static str, String), Vec<&Run>)| Firmware {
        component,
        version: version.clone(),
        hosts: fold(runs.iter().map(|run| &*run.node.name)),
        tally: Tally::of(&runs, &[]),
        codes: codes(&runs),
    };
    let mut groups: Vec<Firmware> = by_version.into_iter().map(group).collect();
    groups.sort_by_key(|group| (group.component, Reverse(group.tally.nodes)));
    groups
}

fn codes(runs: &[&Run]) -> Vec<(Code, usize)> {
    let mut counts: BTreeMap<Code, usize> = BTreeMap::new();
    for run in runs.iter().filter(|run| run.node.verdict == Verdict::Fail) {
        let findings = run.results.iter().flat_map(|result| &result.findings);
        let own: BTreeSet<Code> = findings.map(|finding| finding.code).collect();
        for code in own.into_iter().filter(|code| code.effect() == Effect::Fail) {
            *counts.entry(code).or_default() += 1;
        }
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| Reverse(count));
    counts
}
