//! The host link that a GPU should have, and the one that it had.

use rackqual_shared::wire::{Link, Observation, Placement};

use super::Case;
use crate::catalogue::{Code, Rule};
use crate::report::{Finding, HostBufferReport, JudgedMetric, Layer, LinkReport};
use crate::run::share_host_path;
use crate::units::Unit;

/// The share of the host buffer that must be on the GPU's node.
const LOCAL_SHARE: f64 = 0.9;

/// A sample below this share of the median is a stall.
const STALL_SHARE: f64 = 0.25;

/// A sample this many times its floor, 70% of the link one way, shows that the link is able.
const ABLE: f64 = 1.4;

pub fn is_degraded(code: Code) -> bool {
    matches!(code, Code::LinkNarrow | Code::LinkDowngraded)
}

/// Never the link as found: one of half the width would pass against itself.
fn expected(case: Case) -> Option<Link> {
    let (info, plan) = (case.gpu()?, &case.history.header.plan.expect);
    let ends = info.card_link.into_iter().chain(info.ports.first().map(|port| port.best_link));
    let capable = ends.reduce(Link::shared_with);
    Some(Link {
        generation: plan.pcie_generation.or(capable.map(|link| link.generation))?,
        width: plan.pcie_width.or(capable.map(|link| link.width))?,
    })
}

/// The slowest hop on the way to the CPU.
pub fn peak(case: Case) -> Option<f64> {
    let upstream = case.gpu()?.ports.iter().skip(1).map(|port| port.best_link.bytes_per_second());
    Some(upstream.fold(expected(case)?.bytes_per_second(), f64::min)).filter(|&peak| peak > 0.0)
}

/// How many GPUs under test share this one's way to host memory, itself included.
pub fn sharers(case: Case) -> usize {
    let shares = |node| share_host_path(node, case.gpu().and_then(|gpu| gpu.numa_node));
    case.history.selected().filter(|gpu| shares(gpu.info.numa_node)).count()
}

/// The best sample of a figure that missed its floor, if the link itself cannot be what held it back.
pub fn able_sample(case: Case, metric: &JudgedMetric) -> Option<f64> {
    let Rule::Link { contended, .. } = case.rule(metric) else { return None };
    let floor = metric.limit.as_ref().filter(|limit| limit.layer == Layer::Derived)?.value;
    // Of GPUs that share a path, the last to finish has it to itself.
    let is_alone = !contended || sharers(case) == 1;
    Some(metric.spread?.max).filter(|&best| is_alone && best >= floor * ABLE)
}

pub fn judge(
    case: Case,
    metrics: &[JudgedMetric],
    findings: &mut Vec<Finding>,
) -> (Option<LinkReport>, Option<HostBufferReport>) {
    let mut links = Vec::new();
    let mut placement = None;
    for observation in case.observations() {
        match *observation {
            Observation::LinkUnderLoad(link) => links.push(link),
            Observation::HostPlacement(seen) => placement = Some(seen),
            _ => {}
        }
    }
    let under_load =
        links.into_iter().max_by(|a, b| a.bytes_per_second().total_cmp(&b.bytes_per_second()));
    let expected = expected(case);
    match (under_load, expected) {
        (Some(found), Some(expected)) => findings.extend(degraded(case, found, expected, metrics)),
        (None, _) if !metrics.is_empty() => {
            findings.push(case.finding(Code::LinkUnread, "only the link's rates were judged"));
        }
        _ => {}
    }
    findings.extend(stalls(case, metrics));
    findings.extend(port_limit(case).filter(|_| !metrics.is_empty()));
    findings.extend(placement.into_iter().flat_map(|placement| misplaced(case, placement)));
    (Some(LinkReport { under_load, expected }), placement.map(Into::into))
}

fn degraded(case: Case, found: Link, expected: Link, metrics: &[JudgedMetric]) -> Option<Finding> {
    let plan = &case.history.header.plan.expect;
    let (code, planned) = if found.width < expected.width {
        (Code::LinkNarrow, plan.pcie_width.is_some())
    } else if found.generation < expected.generation {
        (Code::LinkDowngraded, plan.pcie_generation.is_some())
    } else {
        return None;
    };
    let mut message = format!("the link was {found} under load, expected {expected}");
    if let Some(rate) = metrics.first() {
        message += &format!("; {} was {}", rate.name, rate.unit.show(rate.value));
    }
    Some(case.finding(code, message).by(if planned { Layer::Override } else { Layer::Derived }))
}

/// A median hides them. One alone may be the host's doing, so it takes two figures with one.
fn stalls(case: Case, metrics: &[JudgedMetric]) -> Option<Finding> {
    let alone = |metric: &&JudgedMetric| {
        case.check.metric(metric.name).is_some_and(|metric| metric.axis.is_some())
    };
    let mut stalled = metrics.iter().filter(alone).filter_map(|metric| {
        Some((metric, metric.spread?.min)).filter(|(metric, min)| *min < metric.value * STALL_SHARE)
    });
    let ((metric, slowest), _another) = (stalled.next()?, stalled.next()?);
    let [slowest, median] = [slowest, metric.value].map(|rate| metric.unit.show(rate));
    Some(case.finding(
        Code::LinkStalls,
        format!("the slowest sample of {} was {slowest}, and the median {median}", metric.name),
    ))
}

fn port_limit(case: Case) -> Option<Finding> {
    let card = case.gpu()?.card_link?;
    let rate = Link::bytes_per_second;
    let port =
        case.gpu()?.ports.iter().min_by(|a, b| rate(a.best_link).total_cmp(&rate(b.best_link)))?;
    let message = format!("the card can make {card}, but {} only {}", port.name, port.best_link);
    (rate(port.best_link) < rate(card)).then(|| case.finding(Code::PortLimit, message))
}

fn misplaced(case: Case, placement: Placement) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let (Some(home), Some((node, share))) =
        (case.gpu().and_then(|gpu| gpu.numa_node), placement.node)
        && (node != home || share < LOCAL_SHARE)
    {
        let message = format!(
            "{} of the host buffer is on node {node}, expected all on node {home}",
            Unit::Ratio.show(share)
        );
        findings.push(case.finding(Code::NumaRemote, message));
    }
    if let Some(cache) = placement.cache_bytes.filter(|&cache| placement.bytes <= cache) {
        let [buffer, cache] = [placement.bytes, cache].map(|bytes| Unit::Bytes.show(bytes as f64));
        findings.push(case.finding(
            Code::HostBufferCached,
            format!("the host buffer is {buffer}, and the CPU's cache {cache}"),
        ));
    }
    findings
}
