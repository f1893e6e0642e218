//! The figures that can be compared across a fleet, in a few bytes each.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::catalogue::{Axis, CHECKS, Check, FABRIC_COPY, Metric, Rule};
use crate::plan::Terms;
use crate::report::{CheckResult, JudgedMetric, MetricStatus};
use crate::units::Unit;

pub struct Compared {
    pub check: &'static Check,
    pub metric: &'static Metric,
    /// It repeats within a percent or so on healthy hardware, so it can fail a part.
    pub is_steady: bool,
}

pub static COMPARED: LazyLock<Vec<Compared>> = LazyLock::new(|| {
    // A figure between nodes tells as much of the other nodes as of this one.
    let checks = CHECKS.iter().filter(|check| check.id != FABRIC_COPY);
    let of_check = |check: &'static Check| {
        check.metrics.iter().filter_map(move |metric| {
            Some(Compared { check, metric, is_steady: is_steady(metric)? })
        })
    };
    checks.flat_map(of_check).collect()
});

/// `None` for what is no measure of speed.
fn is_steady(metric: &Metric) -> Option<bool> {
    use Unit::*;
    match (metric.rule, metric.unit) {
        (Rule::Link { contended, .. }, _) => Some(!contended),
        (Rule::Memory { floor, .. }, _) => Some(floor.is_some()),
        (Rule::Peers { .. }, Flops) => Some(true),
        (Rule::Path { .. }, _) => Some(metric.axis == Some(Axis::Peer)),
        (_, BytesPerSecond | BitsPerSecond | PerSecond | Flops) => Some(false),
        (_, Seconds) if metric.name.contains("latency") && !metric.name.ends_with("_p99") => {
            Some(false)
        }
        _ => None,
    }
}

/// Where in a node a figure was measured.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Slot {
    /// The number in its device's label.
    pub device: u16,
    pub peer: Option<u16>,
}

#[derive(Clone, Copy)]
pub struct Figure {
    /// Its place in `COMPARED`.
    pub metric: u16,
    /// Its place in the run's results.
    pub result: u16,
    pub slot: Slot,
    pub missed: bool,
    /// The operator has set its limit, or turned it off.
    pub is_exempt: bool,
    pub value: f32,
    /// NaN if it has none.
    pub limit: f32,
}

impl Figure {
    pub fn compared(&self) -> &'static Compared {
        &COMPARED[usize::from(self.metric)]
    }

    /// Such as `gpu2`, or `gpu2:gpu5`.
    pub fn part(&self, results: &[CheckResult]) -> String {
        let device = &results[usize::from(self.result)].device;
        self.slot.peer.map_or_else(|| device.clone(), |peer| format!("{device}:gpu{peer}"))
    }
}

pub fn of(results: &[CheckResult], plan: &Terms) -> Vec<Figure> {
    static PLACES: LazyLock<HashMap<(&str, &str), u16>> = LazyLock::new(|| {
        COMPARED.iter().map(|row| (row.check.id, &*row.metric.name)).zip(0..).collect()
    });
    let mut figures = Vec::new();
    for (place, result) in (0..=u16::MAX).zip(results) {
        // A stand-in for a DPU or a NIC runs at the speed of whatever machine it is on.
        if result.simulated && !result.device.starts_with("gpu") {
            continue;
        }
        let Ok(device) = result.device.trim_start_matches(char::is_alphabetic).parse() else {
            continue;
        };
        for judged in &result.metrics {
            let Some(&metric) = PLACES.get(&(result.check, judged.name)) else { continue };
            let is_exempt = plan.limits.0.contains_key(judged.name);
            figures.extend(points(judged).map(|(peer, value, missed)| Figure {
                metric,
                result: place,
                slot: Slot { device, peer },
                missed,
                is_exempt,
                value: narrow(value),
                limit: judged.limit.as_ref().map_or(f32::NAN, |limit| narrow(limit.value)),
            }));
        }
    }
    figures.retain(|figure| figure.value.is_finite() && figure.value > 0.0);
    figures.shrink_to_fit();
    figures
}

/// A figure for each peer, or else the one. Each says whether it missed its limit.
fn points(metric: &JudgedMetric) -> impl Iterator<Item = (Option<u16>, f64, bool)> {
    let missed = metric.status == MetricStatus::Missed;
    let by_peer = metric.series.as_ref().filter(|series| series.by == Axis::Peer);
    let pairs = by_peer.into_iter().flat_map(|series| &series.points);
    let pairs = pairs.filter_map(move |&(peer, value)| {
        let is_past = metric.limit.as_ref().is_some_and(|limit| {
            if metric.unit.lower_is_better() { value > limit.value } else { value < limit.value }
        });
        Some((Some(peer.try_into().ok()?), value, missed && is_past))
    });
    pairs.chain(by_peer.is_none().then_some((None, metric.value, missed)))
}

#[expect(clippy::cast_possible_truncation, reason = "seven digits are more than any figure has")]
fn narrow(value: f64) -> f32 {
    value as f32
}
