//! The text report's tables of figures.

use std::collections::{BTreeMap, BTreeSet};

use rackqual_checks::catalogue;
use rackqual_model::catalogue::Spec;
use rackqual_model::machine::{Vendor, Via};
use rackqual_model::metric::Axis;
use rackqual_model::output::printable;
use rackqual_model::results::{CheckResult, JudgedMetric, Layer, MetricStatus, PeerPath, Verdict};
use rackqual_model::units::Unit;

use super::{Look, table};

/// Each of a check's metrics that was measured, with its figure from every device.
fn by_metric<'a>(
    check: &'a Spec,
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

pub fn figures(results: &[CheckResult], look: Look) -> Vec<String> {
    let mut rows = Vec::new();
    for check in catalogue().checks.iter() {
        let several = results
            .iter()
            .filter(|result| result.check == check.id && result.status.is_some())
            .count()
            > 1;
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
            let best = (figures.len() > 1).then(|| figures[figures.len() - 1].1.value);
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
            Layer::Baseline => " (baseline)",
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

/// A row for each GPU that does the work, and a column for each peer.
fn matrix(figures: &[(&str, &JudgedMetric)]) -> Vec<String> {
    let points = |metric: &JudgedMetric| -> BTreeMap<u64, f64> {
        metric.series.iter().flat_map(|series| series.points.iter().copied()).collect()
    };
    let peers: BTreeSet<u64> =
        figures.iter().flat_map(|(_, metric)| points(metric).into_keys()).collect();
    let row = |(device, metric): &(&str, &JudgedMetric)| {
        let points = points(metric);
        let cells = peers
            .iter()
            .map(|peer| points.get(peer).map_or("-".into(), |&value| metric.unit.show(value)));
        [format!("  {}", printable(device))].into_iter().chain(cells).collect()
    };
    let heading = [String::new()].into_iter().chain(peers.iter().map(u64::to_string)).collect();
    let rows: Vec<Vec<String>> = [heading].into_iter().chain(figures.iter().map(row)).collect();
    [vec![format!("{} by peer", figures[0].1.name)], table(&rows, 1..usize::MAX)].concat()
}

pub fn paths(results: &[CheckResult], vendor: Vendor) -> Vec<String> {
    let mut kinds: BTreeMap<(Via, String), usize> = BTreeMap::new();
    for PeerPath { path, .. } in results.iter().flat_map(|result| &result.paths) {
        *kinds.entry((path.via, vendor.words(&path.to_string()))).or_default() += 1;
    }
    kinds
        .into_iter()
        .map(|((_, kind), ends)| format!("Pairs of GPUs {kind}: {}", ends / 2))
        .collect()
}

/// Size sweeps in full, and the ends of each view by SM or unit.
pub fn series(results: &[CheckResult], look: Look) -> Vec<String> {
    let mut lines = Vec::new();
    for figures in catalogue().checks.iter().flat_map(|check| by_metric(check, results)) {
        let (name, unit) = (figures[0].1.name, figures[0].1.unit);
        if figures
            .iter()
            .any(|(_, metric)| metric.series.as_ref().is_some_and(|series| series.by == Axis::Peer))
        {
            lines.extend(matrix(&figures).into_iter().filter(|_| look.verbose));
            continue;
        }
        let (mut by_part, mut part) = (Vec::new(), "");
        for (device, metric) in figures {
            let Some(series) = &metric.series else { continue };
            let device = printable(device);
            part = series.by.name();
            let cell = |&(at, value): &(u64, f64)| match series.by {
                Axis::Units(_) | Axis::Peer => vec![format!("  {part}{at}"), unit.show(value)],
                Axis::Bytes => vec![format!("  {}", Unit::Bytes.show(at as f64)), unit.show(value)],
            };
            if series.by == Axis::Bytes || look.verbose {
                lines.push(format!("{name} on {device}"));
                let rows = series.points.chunks(6).map(|row| row.iter().flat_map(cell).collect());
                lines.extend(table(&rows.collect::<Vec<_>>(), 0..usize::MAX));
            } else {
                by_part
                    .extend(series.points.iter().map(|&(at, value)| (value, device.clone(), at)));
            }
        }
        by_part.sort_by(|a, b| a.0.total_cmp(&b.0));
        // A share by unit only repeats the rates that it comes from.
        if let Some(ends) = by_part.first().zip(by_part.last()).filter(|_| unit != Unit::Ratio) {
            let [least, most] = [ends.0, ends.1]
                .map(|(value, device, at)| format!("{} ({device}/{part}{at})", unit.show(*value)));
            lines.push(format!("{name} by {}: {least} to {most}", part.to_uppercase()));
        }
    }
    lines
}
