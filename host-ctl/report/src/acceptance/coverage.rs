//! What each node's runs have and have not covered, taken together.

use std::collections::{BTreeMap, BTreeSet};

use rackqual_model::codes::Code;
use rackqual_model::results::{Asset, CheckResult, NodeReport, Verdict};

use crate::Report;
use crate::fleet::Extra;

/// Of a check on a node. A later one outranks an earlier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Pass,
    Waived,
    Inconclusive,
    Fail,
}

/// A node's newest run, and the earlier ones that still speak for it.
pub struct Evidence<'a> {
    pub node: &'a NodeReport,
    pub extra: &'a Extra,
    /// The newest first.
    runs: Vec<(&'a NodeReport, &'a [CheckResult])>,
}

fn number_of(part: Asset<'_>) -> Option<&str> {
    part.serial.or(part.uuid)
}

/// A run on a part that has since been replaced says nothing of the new one. `newest` has each part's
/// number from the newest run that read it, and takes those that only this one did.
fn has_the_same_parts<'a>(then: &'a NodeReport, newest: &mut BTreeMap<&'a str, &'a str>) -> bool {
    let numbered = then.all_parts().filter_map(|part| Some((part.name, number_of(part)?)));
    numbered.filter(|&(name, number)| *newest.entry(name).or_insert(number) != number).count() == 0
}

impl<'a> Evidence<'a> {
    pub fn all(report: &'a Report) -> Vec<Self> {
        let extras = report.fleet.iter().flat_map(|fleet| &fleet.extras);
        let of_node = |((node, results), extra): ((&'a NodeReport, &'a Vec<_>), &'a Extra)| {
            let earlier = extra.earlier.iter().map(|it| (&it.run.node, &it.run.results[..]));
            let numbered = node.all_parts().filter_map(|it| Some((it.name, number_of(it)?)));
            let mut newest = BTreeMap::from_iter(numbered);
            let alike = earlier.filter(|&(then, _)| {
                then.simulated == node.simulated
                    && then.imported.is_none()
                    && has_the_same_parts(then, &mut newest)
            });
            Self { node, extra, runs: [(node, &results[..])].into_iter().chain(alike).collect() }
        };
        report.nodes.iter().zip(&report.results).zip(extras).map(of_node).collect()
    }

    pub fn results(&self) -> &'a [CheckResult] {
        self.runs[0].1
    }

    /// For each part, its newest result that was not skipped, or else its newest.
    fn of_check(&self, check: &str) -> impl Iterator<Item = &'a CheckResult> {
        let mut by_device: BTreeMap<&str, &CheckResult> = BTreeMap::new();
        for result in self.runs.iter().flat_map(|run| run.1).filter(|it| it.check == check) {
            let known = by_device.entry(&result.device).or_insert(result);
            if known.status.is_none() && result.status.is_some() {
                *known = result;
            }
        }
        by_device.into_values()
    }

    /// `None` if the check has not been run here.
    pub fn outcome(&self, check: &str) -> Option<Outcome> {
        let of_result = |result: &CheckResult| {
            let is_current = self.results().iter().any(|it| std::ptr::eq(it, result));
            let is_waived = result.findings.iter().any(|it| it.code == Code::Waived);
            match (result.status?, is_current) {
                (Verdict::Pass, _) if is_waived => Some(Outcome::Waived),
                (Verdict::Pass, _) => Some(Outcome::Pass),
                (Verdict::Inconclusive, true) => Some(Outcome::Inconclusive),
                (Verdict::Fail, true) => Some(Outcome::Fail),
                // No later run has tried again, so these either stand or were waived.
                (Verdict::Fail, false) => Some(Outcome::Waived),
                (Verdict::Inconclusive, false) => None,
            }
        };
        let standing = self.extra.open.iter().filter(|open| open.check == check);
        let standing =
            standing.map(|it| if it.fails { Outcome::Fail } else { Outcome::Inconclusive });
        self.of_check(check).filter_map(of_result).chain(standing).max()
    }

    /// What the check left out, each with its parts.
    pub fn gaps(&self, check: &str) -> BTreeMap<String, BTreeSet<&'a str>> {
        let mut gaps: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
        for result in self.of_check(check) {
            let unread = || Some(format!("unknown: {}", result.unknown.join(", ")));
            if let Some(gap) = result.gap().or(unread().filter(|_| !result.unknown.is_empty())) {
                gaps.entry(gap).or_default().insert(&result.device);
            }
        }
        gaps
    }

    /// Each part that has a serial number or a UUID, with that number.
    pub fn serials(&self) -> Vec<(&'a str, &'a str)> {
        let mut seen = BTreeSet::new();
        let parts = self.runs.iter().flat_map(|run| run.0.all_parts());
        let numbered = parts.filter_map(|part| Some((part.name, number_of(part)?)));
        numbered.filter(|(name, _)| seen.insert(*name)).collect()
    }
}
