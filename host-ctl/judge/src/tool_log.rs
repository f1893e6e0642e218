//! Judging a log of nccl-tests or perftest. It has none of the evidence that the check's own rules use.

use rackqual_model::codes::{Code, Effect};
use rackqual_model::metric::{Metric, Rule};
use rackqual_model::results::{CheckResult, Finding, JudgedMetric, Layer};
use rackqual_model::tool_log::{LoggedFloor, TOOL_LOG, ToolLog};
use rackqual_model::units::Unit;

use crate::limits::{self, Basis, Bound};
use crate::{Case, Rules, imported, metrics};

pub(crate) struct LogRules;

impl Rules for LogRules {
    fn judge_all(&self, cases: &[Case]) -> Vec<CheckResult> {
        cases.iter().map(|&case| result(case)).collect()
    }
}

fn floor<'a>(log: &'a ToolLog, metric: &str) -> Option<&'a LoggedFloor> {
    log.floors.iter().find(|floor| floor.metric == metric)
}

fn result(case: Case) -> CheckResult {
    let result = |findings| case.judge.result(case.check.id, case.name(), findings);
    let skipped = || result(Vec::new()).skipped(imported::NO_FIGURE);
    let Some(log) = case.seen(&TOOL_LOG).next() else { return skipped() };
    let judged = |metric: &'static Metric| {
        let (figure, floor) = (metrics::best(case, metric)?.value, floor(log, &metric.name));
        let peak = floor.map(|floor| floor.peak);
        let usual = || floor.map(|floor| Bound::new(floor.share, floor.peak, Basis::Peak));
        let bound = limits::choose(case.history, metric, case.name(), peak, usual);
        Some(limits::judged(case.history, metric, figure, bound, peak))
    };
    let metrics: Vec<JudgedMetric> = case.check.metrics.iter().filter_map(judged).collect();
    let mut findings = failures(case, log, &metrics);
    if metrics.is_empty() && findings.is_empty() {
        return skipped();
    }
    if findings.iter().all(|finding| finding.code.effect() != Effect::Fail) {
        findings.extend(without_a_limit(log, &metrics));
        findings.extend(metrics::share_of_nothing(case.history, &log.blamed, &metrics));
        findings.extend(metrics.iter().find_map(|metric| under_published(log, metric)));
    }
    if !log.is_verified && log.wrong.is_none() {
        let message = format!("{} did not compare the data that it moved", log.tool);
        findings.push(Finding::new(Code::DataUnverified, &log.blamed, message));
    }
    CheckResult { metrics, ..result(findings) }
}

fn failures(case: Case, log: &ToolLog, metrics: &[JudgedMetric]) -> Vec<Finding> {
    let finding =
        |code, words| Finding::new(code, &log.blamed, format!("{words}, {}", log.setting));
    let wrong = log.wrong.iter().map(|words| format!("{} found {words}", log.tool));
    let own = log.own_limit_missed.iter().map(|words| format!("{} said `{words}`", log.tool));
    let slow = metrics::missed(metrics).filter_map(|metric| {
        let code = match case.rule(metric) {
            Rule::Published { shortfall } => shortfall,
            Rule::Path { .. } => Code::CollectiveSlow,
            _ => Code::LimitMissed,
        };
        let limit = metric.limit.as_ref()?;
        let shortfall = limits::shortfall(metric.unit, metric.value, limit.value);
        Some(
            finding(code, format!("{} {shortfall} ({})", metric.name, limit.source))
                .by(limit.layer),
        )
    });
    wrong
        .map(|words| finding(Code::ImportedMiscompare, words))
        .chain(own.map(|words| finding(Code::LimitMissed, words).by(Layer::Override)))
        .chain(slow)
        .collect()
}

/// A part passes only if one of its figures was held to something.
fn without_a_limit(log: &ToolLog, metrics: &[JudgedMetric]) -> Option<Finding> {
    let mut open = metrics.iter().filter(|metric| metric.limit.is_none());
    let (code, metric) = match open.clone().count() == metrics.len() {
        true => (Code::Unjudged, open.next()?),
        false => (Code::PeakUnknown, open.find(|metric| metric.unit == Unit::BytesPerSecond)?),
    };
    let why = log.why_no_floor.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
    Some(Finding::new(code, &log.blamed, format!("{} has no limit{why}", metric.name)))
}

fn under_published(log: &ToolLog, metric: &JudgedMetric) -> Option<Finding> {
    let is_ours = metric.limit.as_ref()?.layer != Layer::Override;
    let usual = floor(log, metric.name)?.published.filter(|&it| is_ours && metric.value < it)?;
    let shortfall = limits::shortfall(metric.unit, metric.value, usual);
    let message = format!("{} {shortfall} (published for this model)", metric.name);
    Some(Finding::new(Code::NearFloor, &log.blamed, message).by(Layer::Derived))
}
