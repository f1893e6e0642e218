//! The report for people: the figures, and last, where it stays on screen, the verdict.

use console::Style;

use super::{
    CheckResult, Finding, JudgedMetric, Layer, MetricStatus, NodeReport, Report, Verdict,
    printable, table,
};
use crate::catalogue::{Axis, CHECKS, Check, Effect};
use crate::units::Unit;

#[derive(Clone, Copy)]
pub struct Look {
    pub colour: bool,
    /// A row for every GPU and SM, in place of the worst.
    pub verbose: bool,
}

impl Look {
    fn paint(self, verdict: Verdict, text: &str) -> String {
        let style = match verdict {
            Verdict::Pass => Style::new().green(),
            Verdict::Inconclusive => Style::new().yellow().bold(),
            Verdict::Fail => Style::new().red().bold(),
        };
        style.force_styling(self.colour).apply_to(text).to_string()
    }

    fn verdict(self, verdict: Verdict) -> String {
        self.paint(verdict, &format!("{verdict:?}").to_uppercase())
    }
}

pub fn render_text(report: &Report, look: Look) -> String {
    let mut paragraphs = Vec::new();
    for (node, results) in report.nodes.iter().zip(&report.results) {
        paragraphs.extend([
            heading(node),
            devices(node, results),
            figures(results, look),
            series(results, look),
            statuses(node, results, look),
            verdict(node, results, look),
        ]);
    }
    if report.nodes.len() > 1 {
        let count = |verdict| report.nodes.iter().filter(|node| node.verdict == verdict).count();
        let [passed, unsure, failed] =
            [Verdict::Pass, Verdict::Inconclusive, Verdict::Fail].map(count);
        let (word, mark) = (look.verdict(report.verdict), simulated(report.simulated));
        paragraphs.push(vec![format!(
            "{word}{mark}: {passed} passed, {failed} failed, {unsure} inconclusive"
        )]);
    }
    let filled = paragraphs.iter().filter(|lines| !lines.is_empty());
    filled.map(|lines| lines.join("\n") + "\n").collect::<Vec<_>>().join("\n")
}

fn simulated(is_simulated: bool) -> &'static str {
    if is_simulated { " (simulated)" } else { "" }
}

fn heading(node: &NodeReport) -> Vec<String> {
    let mut lines = vec![format!(
        "Node {}{}, profile {}, seed {}, started {}",
        node.name,
        simulated(node.simulated),
        node.profile,
        node.seed,
        node.started
    )];
    lines.extend(node.host.iter().map(|host| {
        let driver = host.driver_version.as_deref().unwrap_or("unknown");
        let (major, minor) = (host.cuda_version / 1000, host.cuda_version % 1000 / 10);
        format!("Driver {driver}, CUDA {major}.{minor}, rackqual {}", node.program)
    }));
    lines.extend(
        node.overrides
            .iter()
            .map(|set| format!("Override: {} = {} ({})", set.key, set.value, set.source)),
    );
    lines.extend(node.unavailable.iter().map(|what| format!("Unavailable: {what}")));
    lines.iter().map(|line| printable(line)).collect()
}

fn devices(node: &NodeReport, results: &[CheckResult]) -> Vec<String> {
    let row = |gpu: &crate::journal::Device| {
        let mine = || results.iter().filter(|result| result.device == gpu.name);
        let link = mine().find_map(|result| result.link?.under_load);
        let buffer = mine().find_map(|result| result.host_buffer).map(|buffer| {
            let place =
                buffer.numa_node.map_or("an unknown node".into(), |node| format!("node {node}"));
            format!("{} pinned on {place}", Unit::Bytes.show(buffer.bytes as f64))
        });
        let cells = [
            gpu.name.clone(),
            gpu.info.model.to_string(),
            gpu.info.pci_address.to_string(),
            format!("serial {}", gpu.info.serial.as_deref().unwrap_or("unknown")),
            gpu.info.uuid.to_string(),
            link.map(|link| link.to_string()).unwrap_or_default(),
            if gpu.selected { buffer.unwrap_or_default() } else { "not selected".into() },
        ];
        cells.iter().map(|cell| printable(cell)).collect()
    };
    table(&node.devices.iter().map(row).collect::<Vec<_>>(), 0..0)
}

/// Each of a check's metrics that was measured, with its figure from every GPU.
fn by_metric<'a>(
    check: &'a Check,
    results: &'a [CheckResult],
) -> impl Iterator<Item = Vec<(&'a str, &'a JudgedMetric)>> {
    let figures = move |name: &str| -> Vec<_> {
        let of_check = results.iter().filter(|result| result.check == check.id);
        of_check
            .filter_map(|result| {
                Some((&*result.device, result.metrics.iter().find(|metric| metric.name == name)?))
            })
            .collect()
    };
    check
        .metrics
        .iter()
        .map(move |metric| figures(&metric.name))
        .filter(|figures| !figures.is_empty())
}

fn figures(results: &[CheckResult], look: Look) -> Vec<String> {
    let several = results
        .iter()
        .any(|result| !result.metrics.is_empty() && result.device != results[0].device);
    let mut rows = Vec::new();
    for check in CHECKS.iter() {
        for (index, mut figures) in by_metric(check, results).enumerate() {
            if index == 0 {
                let (which, best) =
                    if several && !look.verbose { ("worst", "best") } else { ("", "") };
                rows.push(
                    [check.id, which, "measured", best, "of peak", "spread", "limit"]
                        .map(String::from)
                        .into(),
                );
            }
            if look.verbose {
                rows.extend(
                    figures.iter().map(|(device, metric)| figure(device, metric, None, look)),
                );
                continue;
            }
            figures.sort_by(|(_, a), (_, b)| {
                let order = a.value.total_cmp(&b.value);
                if a.unit.lower_is_better() { order.reverse() } else { order }
            });
            let missed = figures.iter().find(|(_, metric)| metric.status == MetricStatus::Missed);
            let (device, worst) = missed.unwrap_or(&figures[0]);
            let best = several.then(|| figures[figures.len() - 1].1.value);
            rows.push(figure(if several { device } else { "" }, worst, best, look));
        }
    }
    table(&rows, 2..6)
}

fn figure(device: &str, metric: &JudgedMetric, best: Option<f64>, look: Look) -> Vec<String> {
    let show = |value: f64| metric.unit.show(value);
    let mut limit = metric.limit.as_ref().map_or("unjudged".into(), |limit| {
        let layer = match limit.layer {
            Layer::Override => " (override)",
            Layer::Peers => " (peers)",
            Layer::Absolute | Layer::Derived => "",
        };
        format!("{} {}{layer}", limit.bound, show(limit.value))
    });
    if metric.status == MetricStatus::Missed {
        limit = look.paint(Verdict::Fail, &format!("{limit} MISSED"));
    }
    vec![
        format!(
            "  {}{}",
            metric.name,
            metric.counts.map(|counts| format!(" ({counts})")).unwrap_or_default()
        ),
        printable(device),
        show(metric.value),
        best.map(show).unwrap_or_default(),
        metric.share_of_peak.map(|share| Unit::Ratio.show(share)).unwrap_or_default(),
        metric
            .spread
            .filter(|spread| spread.samples > 1)
            .map(|spread| Unit::Ratio.show(spread.deviation))
            .unwrap_or_default(),
        limit,
    ]
}

/// Size sweeps in full, and the ends of each view by SM.
fn series(results: &[CheckResult], look: Look) -> Vec<String> {
    let mut lines = Vec::new();
    for figures in CHECKS.iter().flat_map(|check| by_metric(check, results)) {
        let (name, unit) = (figures[0].1.name, figures[0].1.unit);
        let mut by_sm = Vec::new();
        for (device, metric) in figures {
            let Some(series) = &metric.series else { continue };
            let device = printable(device);
            let cell = |&(at, value): &(u64, f64)| match series.by {
                Axis::Sm => vec![format!("  sm{at}"), unit.show(value)],
                Axis::Bytes => vec![format!("  {}", Unit::Bytes.show(at as f64)), unit.show(value)],
            };
            if series.by == Axis::Bytes || look.verbose {
                lines.push(format!("{name} on {device}"));
                let rows = series.points.chunks(6).map(|row| row.iter().flat_map(cell).collect());
                lines.extend(table(&rows.collect::<Vec<_>>(), 0..usize::MAX));
            } else {
                by_sm.extend(series.points.iter().map(|&(sm, value)| (value, device.clone(), sm)));
            }
        }
        by_sm.sort_by(|a, b| a.0.total_cmp(&b.0));
        if let Some(ends) = by_sm.first().zip(by_sm.last()) {
            let [fastest, slowest] = [ends.0, ends.1]
                .map(|(value, device, sm)| format!("{} ({device}/sm{sm})", unit.show(*value)));
            lines.push(format!("{name} by SM: {fastest} to {slowest}"));
        }
    }
    lines
}

fn statuses(node: &NodeReport, results: &[CheckResult], look: Look) -> Vec<String> {
    let checks: Vec<&str> = CHECKS
        .iter()
        .map(|check| check.id)
        .filter(|&id| results.iter().any(|result| result.check == id))
        .collect();
    let mut rows = vec![[""].iter().chain(&checks).map(ToString::to_string).collect::<Vec<_>>()];
    for gpu in node.devices.iter().filter(|gpu| gpu.selected) {
        let status = |check: &&str| {
            let result =
                results.iter().find(|result| result.check == *check && result.device == gpu.name);
            result
                .map(|result| look.paint(result.status, result.status.as_status()))
                .unwrap_or_default()
        };
        rows.push([printable(&gpu.name)].into_iter().chain(checks.iter().map(status)).collect());
    }
    if checks.is_empty() { Vec::new() } else { table(&rows, 0..0) }
}

fn verdict(node: &NodeReport, results: &[CheckResult], look: Look) -> Vec<String> {
    let passed = results.iter().filter(|result| result.status == Verdict::Pass).count();
    let mut lines = vec![format!(
        "{}{}: {}, {passed} of {} checks passed in {:.1} s",
        look.verdict(node.verdict),
        simulated(node.simulated),
        printable(&node.name),
        results.len(),
        node.seconds
    )];
    for (finding, parts) in faults(results) {
        let effect = finding.code.effect();
        let label = match effect {
            Effect::Fail => look.paint(Verdict::Fail, effect.name()),
            Effect::Inconclusive | Effect::Warn => look.paint(Verdict::Inconclusive, effect.name()),
            Effect::Info => effect.name().into(),
        };
        let (code, action) = (finding.code.name(), finding.code.action());
        let what = printable(&format!("{} {code}: {}", parts.join(", "), finding.message));
        lines.push(format!("  {label} {what}. Next: {action}"));
    }
    lines
}

/// One line a fault, the gravest first: a part's fault counts once however many checks met it,
/// and parts with the very same finding share a line.
fn faults(results: &[CheckResult]) -> Vec<(&Finding, Vec<&str>)> {
    let mut faults: Vec<(&Finding, Vec<&str>)> = Vec::new();
    for finding in results.iter().flat_map(|result| &result.findings) {
        let same_code = |first: &Finding| first.code == finding.code;
        if faults.iter().any(|(first, parts)| same_code(first) && parts.contains(&&*finding.device))
        {
            continue;
        }
        match faults
            .iter_mut()
            .find(|(first, _)| same_code(first) && first.message == finding.message)
        {
            Some((_, parts)) => parts.push(&finding.device),
            None => faults.push((finding, vec![&finding.device])),
        }
    }
    faults.sort_by_key(|(finding, _)| std::cmp::Reverse(finding.code.effect()));
    faults
}
