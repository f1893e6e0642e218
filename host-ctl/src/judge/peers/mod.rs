//! The checks between GPUs. Their figures are judged together, since one fault spoils many.

mod blame;
mod mesh;
mod table;

use std::collections::BTreeSet;

use rackqual_shared::wire::{Observation, Work};

pub use self::mesh::Mesh;
use self::table::Table;
use super::{Case, Part, evidence, imported, result};
use crate::catalogue::peers::ROUNDS;
use crate::catalogue::{self, Axis, Check, Code, Effect, FABRIC_COPY, MULTICAST, PEER_COPY, Rule};
use crate::journal::{Device, History};
use crate::report::{
    CheckResult, Finding, JudgedMetric, Layer, MetricStatus, PeerPath, SeriesReport, Verdict,
};
use crate::topology::{Pair, pair};
use crate::units::Unit;

/// The GPUs that can take part now.
pub fn crew_of<'a>(history: &'a History, check: &'static Check) -> Vec<&'a Device> {
    let suspects = suspects(history, check);
    let is_fit = |gpu: &&Device| {
        history.wiring_of(&gpu.name).is_some()
            && !history.set_aside.contains_key(&gpu.name)
            && history
                .jobs_of(check.id, &gpu.name)
                .all(|job| job.outcome.as_ref().is_none_or(Result::is_ok))
            && why_left_out(history, check, gpu, &suspects).is_none()
    };
    history.selected().filter(is_fit).collect()
}

pub fn slow_pairs(history: &History, check: &'static Check) -> BTreeSet<Pair> {
    Mesh::of(history, check).slow
}

/// A multicast store goes at the pace of its slowest receiver.
fn suspects(history: &History, check: &Check) -> Vec<u16> {
    let copies = catalogue::check(PEER_COPY).filter(|_| check.id == MULTICAST);
    let blames = copies.map(|copies| Mesh::of(history, copies).blames).unwrap_or_default();
    blames
        .iter()
        .filter(|blame| blame.finding.code.effect() >= Effect::Inconclusive)
        .flat_map(|blame| blame.culprit.members())
        .collect()
}

fn why_left_out(
    history: &History,
    check: &Check,
    gpu: &Device,
    suspects: &[u16],
) -> Option<&'static str> {
    if check.id == MULTICAST && history.wiring_of(&gpu.name).is_some_and(|wiring| !wiring.multicast)
    {
        Some(
            "the driver offers no multicast, which needs sm_90 or later, an NVSwitch and Fabric Manager",
        )
    } else if history.jobs.iter().any(|job| job.device == gpu.name && job.saw_its_own_fault()) {
        Some("its own fault would be blamed on its paths")
    } else {
        let is_suspect =
            history.number_of(&gpu.name).is_some_and(|number| suspects.contains(&number));
        is_suspect.then_some("its paths did not pass gpu.peer-copy, and would hold back the others")
    }
}

impl Mesh<'_> {
    /// One GPU's share of it.
    pub(super) fn judge(&self, case: Case) -> CheckResult {
        let (history, own) = (self.history, self.label_of(case.name()));
        let mut findings = evidence::findings(case);
        findings.extend(self.links_down(case));
        findings.extend(
            self.blames
                .iter()
                .filter(|blame| blame.concerns(own))
                .map(|blame| blame.finding.clone()),
        );
        findings.extend(self.lost_rank());
        let mut metrics: Vec<JudgedMetric> =
            self.tables.iter().filter_map(|table| self.metric(table, own)).collect();
        let has_figures = !metrics.is_empty();
        if findings.is_empty() && self.blames.is_empty() {
            findings.extend(self.recovered(own).or_else(|| self.unjudged(case, &metrics)));
        }
        let rounds = case.jobs().find_map(|job| job.rounds());
        metrics.extend(
            rounds
                .filter(|_| has_figures)
                .map(|value| JudgedMetric::unjudged(ROUNDS, value, Unit::Count)),
        );
        let explained =
            findings.iter().any(|finding| finding.code.effect() >= Effect::Inconclusive);
        let reason =
            self.why_skipped(case, rounds.is_some()).filter(|_| !has_figures && !explained);
        if rounds.is_none() && !explained && reason.is_none() && !case.is_imported() {
            findings.push(evidence::why_unfinished(case));
        }
        let judged = CheckResult {
            metrics,
            paths: self.paths_from(own),
            attempts: case
                .jobs()
                .filter(|job| *job.work != Work::Wiring)
                .count()
                .try_into()
                .unwrap_or(u32::MAX),
            status: Some(Verdict::of(&findings)),
            ..result(history, self.check.id, case.name(), findings)
        };
        match reason {
            Some(reason) => judged.skipped(reason),
            None => judged,
        }
    }

    fn why_skipped(&self, case: Case, is_whole: bool) -> Option<&'static str> {
        let (history, check) = (self.history, self.check);
        let Part::Gpu(gpu) = case.part else { return None };
        let is_fabric = check.id == FABRIC_COPY;
        let unreachable = || {
            history
                .jobs
                .iter()
                .flat_map(|job| &job.observations)
                .any(|seen| matches!(seen, Observation::Unreachable(..)))
        };
        match () {
            () if case.is_imported() => Some(imported::NO_FIGURE),
            () if is_fabric && history.rank().is_none() => {
                Some("there are no other ranks: start it with srun, or give --rank")
            }
            () if !is_fabric && history.selected().count() < 2 => {
                Some("only one GPU is under test")
            }
            () if is_whole && unreachable() => Some(
                "GPUs cannot reach each other's memory, so their traffic goes through the host",
            ),
            () if is_whole => Some("the GPUs can run none of the chosen tests"),
            () if history.set_aside.contains_key(&gpu.name) || case.jobs().next().is_none() => None,
            () => why_left_out(history, check, gpu, &suspects(history, check)).or_else(|| {
                let alone =
                    !is_fabric && history.end == Some(None) && crew_of(history, check).len() < 2;
                alone.then_some("no other GPU could take part")
            }),
        }
    }

    /// Its worst figure, apart from those that are another's fault.
    fn metric(&self, table: &Table, own: u16) -> Option<JudgedMetric> {
        let (metric, row) = (table.metric, || table.cells.range((own, 0)..=(own, u16::MAX)));
        let is_its_own = |other: u16| {
            self.blames.iter().all(|blame| blame.concerns(own) || !blame.spoils(pair(own, other)))
        };
        let (_, worst) = row()
            .filter(|((_, other), _)| is_its_own(*other))
            .min_by(|a, b| table.rank(a.1, b.1))?;
        let peak = worst
            .path
            .and_then(|path| path.peak)
            .filter(|_| matches!(metric.rule, Rule::Path { .. }));
        let points = || row().map(|(&(_, other), cell)| (other.into(), cell.best)).collect();
        Some(JudgedMetric {
            status: match worst.bound {
                None => MetricStatus::Unjudged,
                Some(_) if table.misses(worst, worst.best) => MetricStatus::Missed,
                Some(_) => MetricStatus::Met,
            },
            limit: worst.bound.map(|bound| bound.applied(self.history, metric)),
            peak,
            share_of_peak: peak.map(|peak| worst.best / peak),
            series: metric.axis.map(|_| SeriesReport { by: Axis::Peer, points: points() }),
            ..JudgedMetric::unjudged(&metric.name, worst.best, metric.unit)
        })
    }

    fn links_down(&self, case: Case) -> Option<Finding> {
        let up = |case: Case| Some(self.history.wiring_of(case.name())?.links_up());
        let (own, planned) = (up(case)?, self.history.header.plan.expect.nvlinks);
        let mut others: Vec<u32> = case.peers().filter_map(up).collect();
        others.sort_unstable();
        let (wanted, layer, why) = match planned {
            Some(links) => (links, Layer::Override, "the plan expects"),
            None => (*others.get(others.len() / 2)?, Layer::Peers, "its peers have"),
        };
        let tells_it = self.check.id != MULTICAST || !self.history.header.plan.has(PEER_COPY);
        (own < wanted && tells_it).then(|| {
            case.finding(Code::NvlinkDown, format!("{own} NVLinks are up, and {why} {wanted}"))
                .by(layer)
        })
    }

    fn lost_rank(&self) -> Option<Finding> {
        let (rank, detail) =
            self.history.lost_rank.as_ref().filter(|_| self.check.id == FABRIC_COPY)?;
        Some(Finding::new(Code::RankMissing, &format!("rank{rank}"), detail))
    }

    fn recovered(&self, own: u16) -> Option<Finding> {
        self.tables.iter().find_map(|table| {
            let (&place, cell) = table
                .cells
                .range((own, 0)..=(own, u16::MAX))
                .find(|(_, cell)| table.misses(cell, cell.worst))?;
            let message = format!(
                "{}, and then {}",
                self.against(table, place, cell.worst)?,
                table.metric.unit.show(cell.best)
            );
            Some(Finding::new(Code::Recovered, &self.name_of(own), message))
        })
    }

    fn unjudged(&self, case: Case, metrics: &[JudgedMetric]) -> Option<Finding> {
        let limits = &self.history.header.plan.limits.0;
        let mut rates = metrics
            .iter()
            .filter(|metric| {
                metric.unit == Unit::BytesPerSecond && !limits.contains_key(metric.name)
            })
            .peekable();
        let name = rates.peek().filter(|_| !case.is_imported())?.name;
        rates
            .all(|metric| metric.limit.is_none())
            .then(|| case.finding(Code::PeakUnknown, format!("{name} and its like are unjudged")))
    }

    fn paths_from(&self, own: u16) -> Vec<PeerPath> {
        let known = self
            .paths
            .iter()
            .filter(|_| self.check.id == PEER_COPY && self.history.header.imported.is_none());
        let theirs = known.filter(|&(&(a, b), _)| a != b && (a == own || b == own));
        theirs
            .map(|(&(a, b), &path)| PeerPath {
                to: self.name_of(if a == own { b } else { a }),
                path,
            })
            .collect()
    }
}
