//! Each figure against its limit.

use std::cmp::{Ordering, max_by};
use std::collections::BTreeMap;

use rackqual_shared::wire::{self, Observation};

use super::{Case, Part, dpu, health, link, load, missed, net, units};
use crate::catalogue::{Code, Effect, Metric, NODE_HEALTH, Rule};
use crate::plan::Limit;
use crate::report::{AppliedLimit, Finding, JudgedMetric, Layer, MetricStatus, SeriesReport};
use crate::stats::Sorted;
use crate::units::Unit;

/// Healthy GPUs of one model differ by about 2% in memory rate.
const PEER_FLOOR: f64 = 0.9;
/// With one peer there is no telling which of the two is odd.
const LEAST_PEERS: usize = 2;
/// Healthy host links of one node differ by up to 15%, and more when both ways are busy.
const SIBLING_LINK: f64 = 0.8;
const SIBLING_LINK_BOTH_WAYS: f64 = 0.7;

pub fn judge(case: Case) -> Vec<JudgedMetric> {
    let judge = |metric: &'static Metric| {
        let measured = best(case, metric)?;
        let peak = peak(case, metric);
        let limit = limit(case, metric, peak);
        Some(JudgedMetric {
            name: &metric.name,
            value: measured.value,
            unit: metric.unit,
            status: match &limit {
                None => MetricStatus::Unjudged,
                Some(limit) if meets(metric.unit, measured.value, limit) => MetricStatus::Met,
                Some(_) => MetricStatus::Missed,
            },
            limit,
            spread: measured.spread,
            peak,
            share_of_peak: peak.map(|peak| measured.value / peak),
            counts: match metric.rule {
                Rule::Memory { payload, .. } => Some(if payload { "payload" } else { "traffic" }),
                _ => None,
            },
            series: series(case, metric),
        })
    };
    case.check.metrics.iter().filter_map(judge).collect()
}

fn attempts<'a>(case: Case<'a>, name: &'a str) -> impl Iterator<Item = wire::Metric> {
    let observed =
        case.jobs().flat_map(|job| &job.metrics).filter(move |seen| seen.name == name).cloned();
    let worked_out = health::derived(case, name).or_else(|| load::derived(case, name));
    let worked_out =
        worked_out.map(|value| wire::Metric { name: wire::clip(name), value, spread: None });
    observed.chain(dpu::derived(case, name)).chain(net::derived(case, name)).chain(worked_out)
}

/// A disturbance can only make a figure worse, so the best attempt is the hardware's.
fn best(case: Case, metric: &Metric) -> Option<wire::Metric> {
    let mut best = attempts(case, &metric.name).max_by(|a, b| merit(metric, a.value, b.value))?;
    // Units that were slow in different attempts have each been seen to be well.
    if let Some(series) =
        matches!(metric.rule, Rule::Siblings { .. }).then(|| series(case, metric)).flatten()
    {
        best.value = series.points.iter().map(|&(_, share)| share).fold(f64::MAX, f64::min);
    }
    Some(best)
}

fn merit(metric: &Metric, a: f64, b: f64) -> Ordering {
    if metric.unit.lower_is_better() { b.total_cmp(&a) } else { a.total_cmp(&b) }
}

fn series(case: Case, metric: &Metric) -> Option<SeriesReport> {
    let (by, mut points) = (metric.axis?, BTreeMap::new());
    for observation in case.observations() {
        if let Observation::Series(part) = observation
            && part.name == metric.name.as_str()
        {
            for &(at, value) in &part.points {
                let best = points.entry(at).or_insert(value);
                *best = max_by(*best, value, |&a, &b| merit(metric, a, b));
            }
        }
    }
    (!points.is_empty()).then(|| SeriesReport { by, points: points.into_iter().collect() })
}

fn peak(case: Case, metric: &Metric) -> Option<f64> {
    match metric.rule {
        Rule::Line => net::line_rate(case, metric.unit),
        Rule::Link { .. } => link::peak(case),
        Rule::Memory { payload, .. } => {
            Some(case.gpu()?.memory_peak()? / if payload { 2.0 } else { 1.0 })
        }
        _ => None,
    }
}

fn meets(unit: Unit, value: f64, limit: &AppliedLimit) -> bool {
    if unit.lower_is_better() { value <= limit.value } else { value >= limit.value }
}

fn limit(case: Case, metric: &'static Metric, peak: Option<f64>) -> Option<AppliedLimit> {
    let bound = if metric.unit.lower_is_better() { "max" } else { "min" };
    let applied = |value, layer, source| AppliedLimit { value, bound, layer, source };
    let of_peak = |share: f64| {
        let peak = peak?;
        let source = format!("{:.0}% of the {} peak", share * 100.0, metric.unit.show(peak));
        Some(applied(share * peak, Layer::Derived, source))
    };
    let of_peers = |share: f64, least: usize| {
        let values: Vec<f64> =
            case.peers().filter_map(|peer| Some(best(peer, metric)?.value)).collect();
        let median = (values.len() >= least).then(|| Sorted::of_counts(values))??.median();
        let source = format!("{:.0}% of its peers' {}", share * 100.0, metric.unit.show(median));
        Some(applied(share * median, Layer::Peers, source))
    };
    if let Some(own) = case.history.header.plan.limits.0.get(&metric.name) {
        let value = match own.limit {
            Limit::Off => return None,
            Limit::Value(value) => value,
            Limit::ShareOfPeak(share) => share * peak?,
        };
        return Some(applied(value, Layer::Override, format!("set at {}", own.source)));
    }
    let usual = match metric.rule {
        Rule::Unjudged | Rule::Line | Rule::Path { .. } | Rule::Memory { floor: None, .. } => None,
        // The other tool does not say what the link should carry.
        Rule::Link { floor, contended: false } if case.is_imported() => {
            let share = if floor < 0.5 { SIBLING_LINK_BOTH_WAYS } else { SIBLING_LINK };
            of_peers(share, LEAST_PEERS).or_else(|| of_peers(share * share, 1))
        }
        Rule::Coverage { floor, .. } => {
            Some(applied(floor, Layer::Absolute, "the least that counts as tested".into()))
        }
        Rule::Siblings { floor } => Some(applied(floor, Layer::Peers, "of the median unit".into())),
        Rule::NoRise(_) => Some(applied(0.0, Layer::Absolute, "none during the run".into())),
        Rule::AtMost { most, .. } => {
            Some(applied(most, Layer::Absolute, "the most that is normal".into()))
        }
        Rule::Kept { floor } => {
            Some(applied(floor, Layer::Absolute, "of its own rate once warm".into()))
        }
        // These only ever fall short, so of two the lower is the odd one; but it gets more room.
        Rule::Peers { floor, .. } => {
            of_peers(floor, LEAST_PEERS).or_else(|| of_peers(floor * floor, 1))
        }
        Rule::Link { floor, contended: false } => of_peak(floor),
        Rule::Link { floor, contended: true } => of_peak(floor / link::sharers(case) as f64),
        Rule::Memory { floor: Some(floor), .. } => {
            let peers = of_peers(PEER_FLOOR, LEAST_PEERS);
            of_peak(floor).into_iter().chain(peers).max_by(|a, b| a.value.total_cmp(&b.value))
        }
    };
    let known =
        case.history.baseline.as_ref().and_then(|baseline| baseline.figure(metric, case.name()));
    let of_baseline = known.map(|(share, figure)| {
        applied(
            share * figure,
            Layer::Baseline,
            format!("{:.0}% of the baseline's {}", share * 100.0, metric.unit.show(figure)),
        )
    });
    usual.into_iter().chain(of_baseline).max_by(|a, b| a.value.total_cmp(&b.value))
}

/// One finding for all the metrics that miss for one reason, told by the first of them.
pub fn findings(case: Case, metrics: &[JudgedMetric]) -> Vec<Finding> {
    let mut groups: BTreeMap<Code, Vec<&JudgedMetric>> = BTreeMap::new();
    let mut slow_units = Vec::new();
    let is_unsteady = missed(metrics).all(|metric| link::able_sample(case, metric).is_some());
    for metric in missed(metrics) {
        let code = match case.rule(metric) {
            Rule::Link { .. } if is_unsteady => Code::LinkUnsteady,
            Rule::Link { .. } => Code::LinkSlow,
            Rule::Memory { .. } => Code::HbmSlow,
            Rule::Coverage { shortfall, .. } | Rule::Peers { shortfall, .. } => shortfall,
            Rule::Kept { .. } => Code::ComputeFading,
            Rule::Siblings { .. } => {
                slow_units = units::slow(case, metric);
                if !slow_units.is_empty() {
                    continue;
                }
                Code::EuSlow
            }
            // A limit of the user's own is never only a warning.
            Rule::NoRise(code) | Rule::AtMost { excess: code, .. }
                if code.effect() == Effect::Warn
                    && metric
                        .limit
                        .as_ref()
                        .is_some_and(|limit| limit.layer == Layer::Override) =>
            {
                Code::LimitMissed
            }
            Rule::NoRise(code) | Rule::AtMost { excess: code, .. } => code,
            Rule::Unjudged | Rule::Line | Rule::Path { .. } => Code::LimitMissed,
        };
        groups.entry(code).or_default().push(metric);
    }
    let describe = |(code, group): (Code, Vec<&JudgedMetric>)| {
        let (first, limit) = (group[0], group[0].limit.as_ref()?);
        let mut message = format!("{} ({})", against(first, first.value, limit), limit.source);
        if let tries @ 2.. = attempts(case, first.name).count() {
            message += &format!(", at best in {tries} tries");
        }
        if let Some(best) = link::able_sample(case, first).filter(|_| is_unsteady) {
            message += &format!(", but one sample was {}", first.unit.show(best));
        }
        if case.check.id == NODE_HEALTH {
            let blamed = health::blame(case, code, &group, &message);
            return Some(blamed.into_iter().map(|finding| finding.by(limit.layer)).collect());
        } else if let Some(conditions) = load::conditions(case) {
            message += &conditions;
        } else if matches!(case.part, Part::Nic(_)) {
            message.extend(net::evidence(case, code).map(|evidence| format!(": {evidence}")));
        } else if matches!(case.rule(first), Rule::NoRise(_)) {
            message += &format!(": {}", dpu::risen(case, &group));
        } else if group.len() > 1 {
            message += &format!("; {} more figures miss too", group.len() - 1);
        }
        Some(vec![case.finding(code, message).by(limit.layer)])
    };
    let mut findings: Vec<Finding> =
        groups.into_iter().filter_map(describe).flatten().chain(slow_units).collect();
    if findings.is_empty() {
        findings.extend(metrics.iter().find_map(|metric| recovered(case, metric)));
    }
    let wants_peak = |metric: &&JudgedMetric| {
        let has_own_limit = case
            .history
            .header
            .plan
            .limits
            .0
            .get(metric.name)
            .is_some_and(|own| own.limit != Limit::Off);
        match case.rule(metric) {
            Rule::Line => has_own_limit,
            _ if case.is_imported() => has_own_limit,
            rule => matches!(rule, Rule::Link { .. } | Rule::Memory { .. }),
        }
    };
    if let Some(metric) = metrics
        .iter()
        .filter(wants_peak)
        .find(|metric| metric.peak.is_none() && metric.limit.is_none())
    {
        findings.push(
            case.finding(Code::PeakUnknown, format!("{} and its like are unjudged", metric.name)),
        );
    }
    findings
}

fn recovered(case: Case, metric: &JudgedMetric) -> Option<Finding> {
    let limit = metric.limit.as_ref()?;
    let dip =
        attempts(case, metric.name).find(|attempt| !meets(metric.unit, attempt.value, limit))?;
    let message = format!(
        "{}, and then {}",
        against(metric, dip.value, limit),
        metric.unit.show(metric.value)
    );
    Some(case.finding(Code::Recovered, message))
}

fn against(metric: &JudgedMetric, value: f64, limit: &AppliedLimit) -> String {
    let side = if metric.unit.lower_is_better() { "most" } else { "least" };
    let [value, limit] = [value, limit.value].map(|value| metric.unit.show(value));
    format!("{} was {value}, expected at {side} {limit}", metric.name)
}
