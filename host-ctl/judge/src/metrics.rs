//! Each of a part's figures against its limit, and the findings for those that miss.

use std::cmp::{Ordering, Reverse, max_by};
use std::collections::BTreeMap;

use rackqual_model::codes::{Code, Effect};
use rackqual_model::journal::History;
use rackqual_model::metric::{Metric, Rule};
use rackqual_model::observations::SERIES;
use rackqual_model::plan::Limit;
use rackqual_model::results::{Finding, JudgedMetric, Layer, MetricStatus, SeriesReport};
use rackqual_model::stats::Sorted;
use rackqual_shared::wire::Spread;

use crate::floors::{self, usual_bound};
use crate::{Case, limits};

/// Of a part's units, the one that the others are held to. The very fastest may have a core to itself.
const REFERENCE_UNIT_PERCENTILE: usize = 90;
/// If that unit is no further than this ahead of the median, the median is healthy too.
const HEALTHY_UNIT_LEAD: f64 = 1.1;

/// What one attempt gave.
#[derive(Clone, Copy)]
pub struct Figure {
    pub value: f64,
    pub spread: Option<Spread>,
}

pub fn judge(case: Case) -> Vec<JudgedMetric> {
    let judge = |metric: &'static Metric| {
        let (measured, peak) = (best(case, metric)?, case.rules.peak(case, metric));
        let usual = || usual_bound(case, metric, peak);
        let bound = limits::choose(case.history, metric, case.name(), peak, usual);
        Some(JudgedMetric {
            spread: measured.spread,
            counts: match metric.rule {
                Rule::Memory { payload, .. } => Some(if payload { "payload" } else { "traffic" }),
                _ => None,
            },
            series: series(case, metric),
            ..limits::judged(case.history, metric, measured.value, bound, peak)
        })
    };
    case.check.metrics.iter().filter_map(judge).collect()
}

fn attempts<'a>(case: Case<'a>, metric: &'a Metric) -> impl Iterator<Item = Figure> {
    let reported = case.jobs().flat_map(|job| &job.metrics).filter(|it| it.name == *metric.name);
    let derived = case.rules.derive(case, metric).map(|value| Figure { value, spread: None });
    reported.map(|it| Figure { value: it.value, spread: it.spread }).chain(derived)
}

/// A disturbance can only make a figure worse, so the best attempt is the hardware's.
pub fn best(case: Case, metric: &Metric) -> Option<Figure> {
    let mut best = attempts(case, metric).max_by(|a, b| merit(metric, a.value, b.value))?;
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
    let parts = case.seen(&SERIES).filter(|part| part.name == *metric.name);
    for &(at, value) in parts.flat_map(|part| &part.points) {
        let best = points.entry(at).or_insert(value);
        *best = max_by(*best, value, |&a, &b| merit(metric, a, b));
    }
    // An agent gives shares of the median unit, which is itself slow when most are.
    if let Rule::Siblings { .. } = metric.rule {
        let shares = Sorted::of_counts(points.values().copied().collect())?;
        let reference = shares.percentile(REFERENCE_UNIT_PERCENTILE);
        if reference > HEALTHY_UNIT_LEAD {
            points.values_mut().for_each(|share| *share /= reference);
        }
    }
    (!points.is_empty()).then(|| SeriesReport { by, points: points.into_iter().collect() })
}

/// The peak that the machine itself gives.
pub fn usual_peak(case: Case, metric: &Metric) -> Option<f64> {
    match metric.rule {
        Rule::Link { .. } | Rule::BestOfLink { .. } => case.machine().host_link_peak(case.part),
        Rule::Memory { payload, .. } => {
            Some(case.part.gpu()?.memory_peak()? / if payload { 2.0 } else { 1.0 })
        }
        _ => None,
    }
}

pub fn missed(metrics: &[JudgedMetric]) -> impl Iterator<Item = &JudgedMetric> {
    metrics.iter().filter(|metric| metric.status == MetricStatus::Missed)
}

/// The metrics of one case that missed their limits for one reason.
pub struct Miss<'a> {
    pub code: Code,
    /// There is at least one.
    pub metrics: Vec<&'a JudgedMetric>,
    /// Says how the first of them missed.
    pub message: String,
    pub layer: Layer,
}

impl Miss<'_> {
    /// A finding against the case's own part, with `detail` after the message.
    pub fn with(self, case: Case, detail: &str) -> Finding {
        case.finding(self.code, self.message + detail).by(self.layer)
    }

    /// The same, saying how many other figures missed.
    pub fn with_a_count(self, case: Case) -> Finding {
        let others = self.metrics.len() - 1;
        let detail = (others > 0).then(|| format!("; {others} more figures miss too"));
        self.with(case, &detail.unwrap_or_default())
    }
}

fn code_of_miss(case: Case, metric: &JudgedMetric) -> Code {
    let layer = metric.limit.as_ref().map(|limit| limit.layer);
    let is_the_sites = layer == Some(Layer::Override);
    match case.rule(metric) {
        Rule::Link { .. } | Rule::BestOfLink { .. } => Code::LinkSlow,
        Rule::Memory { .. } => Code::HbmSlow,
        Rule::Coverage { shortfall, .. } => shortfall,
        Rule::Kept { .. } => Code::ComputeFading,
        Rule::Siblings { .. } => Code::EuSlow,
        Rule::Published { shortfall } if layer == Some(Layer::Derived) => shortfall,
        // A limit of the user's own is never only a warning.
        Rule::NoRise(code)
        | Rule::AtMost { excess: code, .. }
        | Rule::AtLeast { shortfall: code, .. }
        | Rule::Peers { shortfall: code, .. }
            if code.effect() != Effect::Warn || !is_the_sites =>
        {
            code
        }
        _ => Code::LimitMissed,
    }
}

pub(crate) fn findings(case: Case, metrics: &[JudgedMetric]) -> Vec<Finding> {
    let mut groups: BTreeMap<Code, Vec<&JudgedMetric>> = BTreeMap::new();
    for metric in missed(metrics) {
        groups.entry(code_of_miss(case, metric)).or_default().push(metric);
    }
    let blame = |(code, metrics): (Code, Vec<&JudgedMetric>)| {
        let (first, limit) = (metrics[0], metrics[0].limit.as_ref()?);
        let shortfall = limits::shortfall(first.unit, first.value, limit.value);
        let mut message = format!("{} {shortfall} ({})", first.name, limit.source);
        if let tries @ 2.. = attempts(case, case.check.metric(first.name)?).count() {
            message += &format!(", at best in {tries} tries");
        }
        Some(case.rules.blame(case, Miss { code, metrics, message, layer: limit.layer }))
    };
    let mut findings: Vec<Finding> = groups.into_iter().filter_map(blame).flatten().collect();
    if findings.is_empty() {
        findings.extend(metrics.iter().find_map(|metric| recovered(case, metric)));
    }
    let doubts = metrics.iter().filter_map(|metric| floors::doubt(case, metric));
    findings.extend(doubts.min_by_key(|finding| Reverse(finding.code.effect())));
    findings.extend(
        share_of_nothing(case.history, case.name(), metrics)
            .or_else(|| without_a_peak(case, metrics)),
    );
    findings
}

/// A figure that missed its limit once, and met it in another attempt.
fn recovered(case: Case, metric: &JudgedMetric) -> Option<Finding> {
    let JudgedMetric { name, unit, value, .. } = *metric;
    let limit = metric.limit.as_ref().filter(|_| metric.status == MetricStatus::Met)?.value;
    let dip = attempts(case, case.check.metric(name)?)
        .find(|attempt| !limits::meets(unit, attempt.value, limit))?;
    let shortfall = limits::shortfall(unit, dip.value, limit);
    Some(
        case.finding(Code::Recovered, format!("{name} {shortfall}, and then {}", unit.show(value))),
    )
}

/// The site's limit is a share of a peak that is not known, so the figure was held to nothing.
pub(crate) fn share_of_nothing(
    history: &History,
    part: &str,
    metrics: &[JudgedMetric],
) -> Option<Finding> {
    metrics.iter().filter(|metric| metric.peak.is_none()).find_map(|metric| {
        let own = history.header.plan.limits.0.get(metric.name)?;
        let defined = history.checks.iter().find_map(|check| check.metric(metric.name))?;
        let message = format!(
            "{} has a share for its limit, set at {}, and its peak is not known",
            metric.name, own.source
        );
        // An earlier release only warned of the other rules' shares, and its journals keep their verdicts.
        let is_of_a_port = matches!(defined.rule, Rule::Published { .. } | Rule::Unjudged);
        (is_of_a_port && matches!(own.limit, Limit::ShareOfPeak(_)))
            .then(|| Finding::new(Code::LimitUnmeasured, part, message).by(Layer::Override))
    })
}

fn without_a_peak(case: Case, metrics: &[JudgedMetric]) -> Option<Finding> {
    let wants_peak = |metric: &&JudgedMetric| {
        let own = case.history.header.plan.limits.0.get(metric.name);
        match case.rule(metric) {
            Rule::Link { .. } | Rule::Memory { .. } if !case.is_imported() => true,
            rule => {
                (case.is_imported() || matches!(rule, Rule::Line))
                    && own.is_some_and(|own| own.limit != Limit::Off)
            }
        }
    };
    let mut unjudged = metrics.iter().filter(|it| it.peak.is_none() && it.limit.is_none());
    let name = unjudged.find(wants_peak)?.name;
    Some(case.finding(Code::PeakUnknown, format!("{name} and its like are unjudged")))
}
