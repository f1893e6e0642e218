//! The host link that a GPU should have, against the one that it had.

use rackqual_judge::metrics::{self, Miss};
use rackqual_judge::{Case, Rules};
use rackqual_model::codes::Code;
use rackqual_model::machine::{Links, Pcie};
use rackqual_model::metric::{Metric, Rule, if_available, metric};
use rackqual_model::results::{CheckResult, Finding, JudgedMetric, Layer, LinkReport};
use rackqual_model::units::Unit;
use rackqual_shared::wire::{Link, Placement};

use super::{ALONE, HOST_PLACEMENT, SOLE, metric_name};

/// The share of the host buffer that must be on the GPU's node.
const LOCAL_SHARE: f64 = 0.9;

/// A sample below this share of the median is a stall.
const STALL_SHARE: f64 = 0.25;

/// A sample this many times its floor, 70% of the link one way, shows that the link is able.
const ABLE: f64 = 1.4;
/// So does one that meets the floor, and is this many times the median.
const SWING: f64 = 1.8;
/// Where the link is the limit, a copy engine is at most 1.09 times as fast as a kernel. So an engine at
/// this many times the floor that a kernel missed shows that the link did not hold the kernel back.
const ENGINE_LEAD: f64 = 1.2;

/// Healthy links reach 75% to 88% in their best sample, even on a busy host. One that has lost a quarter
/// of its rate reaches 66% at most.
const BEST_SAMPLE_FLOOR: f64 = 0.67;

/// A link's own fault slows every copy alike, so its best sample is within this of the median.
const STEADY: f64 = 1.1;

/// A link has wires for each way, so when it is the limit, both ways together carry over 1.4 times
/// what one does. Host memory is shared by the two, and under load has given 1.25.
const DUPLEX_GAIN: f64 = 1.35;
/// Of the link's peak. A host with all its cores on memory left the best sample at 66%.
const LEAST_BEST_ON_A_BUSY_HOST: f64 = 0.5;

/// Besides a worker for each GPU, an idle host has this many threads running at most.
const SPARE_THREADS: usize = 6;

const BEST_SAMPLE: &str = "host_link_best_sample";

pub fn best_sample_metric() -> Metric {
    let meaning = "The fastest one-way copy of all, which load on the host is least able to slow";
    let rule = Rule::BestOfLink { floor: BEST_SAMPLE_FLOOR };
    if_available(metric(BEST_SAMPLE, Unit::BytesPerSecond, rule, meaning))
}

/// The median and the best sample of each one-way figure in each attempt.
fn one_way(case: Case<'_>) -> impl Iterator<Item = (f64, f64)> {
    let all = case
        .jobs()
        .filter(|job| job.work.is(&ALONE) || job.work.is(&SOLE))
        .flat_map(|job| &job.metrics);
    all.filter(move |it| case.check.metric(&it.name).is_some_and(|metric| metric.axis.is_some()))
        .filter_map(|it| Some((it.value, it.spread?.max)))
}

pub struct LinkRules;

impl Rules for LinkRules {
    fn derive(&self, case: Case, metric: &Metric) -> Option<f64> {
        if metric.name != BEST_SAMPLE {
            return None;
        }
        // A site that sets its own limit on those copies has said what its links must carry.
        let limits = &case.history.header.plan.limits.0;
        let is_limited = |to_host| limits.contains_key(&metric_name(false, to_host, false, false));
        if (is_limited(false) || is_limited(true)) && !limits.contains_key(BEST_SAMPLE) {
            return None;
        }
        one_way(case).map(|(_, best)| best).reduce(f64::max)
    }

    fn examine(&self, case: Case, result: &mut CheckResult) {
        let Some(link) = case.machine().pcie(case.name()).filter(|_| !case.is_imported()) else {
            return;
        };
        let CheckResult { metrics, findings, .. } = result;
        let placement = case.seen(&HOST_PLACEMENT).last().copied();
        if link.seen.is_none() && !metrics.is_empty() && case.part.setup.c2c.is_none() {
            findings.push(case.finding(Code::LinkUnread, "only the link's rates were judged"));
        }
        let c2c = case.machine().c2c(case.name());
        findings.extend(c2c.and_then(|links| c2c_down(case, links)));
        // Where data crosses C2C, the PCIe link is narrow by design. Only a plan can ask more of it.
        let is_asked = |finding: &Finding| c2c.is_none() || finding.layer == Some(Layer::Override);
        findings.extend(degraded(case, link, metrics).filter(is_asked));
        findings.extend(stalls(case, metrics));
        findings.extend(port_limit(case).filter(|_| !metrics.is_empty() && c2c.is_none()));
        findings.extend(placement.into_iter().flat_map(|placement| misplaced(case, placement)));
        let expected = link.expected().filter(|_| c2c.is_none());
        result.link = Some(LinkReport { under_load: link.seen, expected });
        result.host_buffer = placement.map(Into::into);
    }

    /// A link that trained low is the cause, and its rates only the symptom.
    fn explains_misses(&self, findings: &[Finding]) -> bool {
        trained_low(findings)
    }

    fn blame(&self, case: Case, mut miss: Miss) -> Vec<Finding> {
        if let Some(doubt) = why_unproven(case, &miss) {
            miss.code = Code::LinkUnsteady;
            miss.message += &format!(", but {doubt}");
        }
        vec![miss.with_a_count(case)]
    }
}

/// Why the link itself may not be what held its copies back.
fn why_unproven(case: Case, miss: &Miss) -> Option<String> {
    let show = |rate| Unit::BytesPerSecond.show(rate);
    let threads = case.conditions().busy_threads as usize;
    if threads > case.history.selected().count() + SPARE_THREADS {
        return Some(format!("the host was busy, with {threads} threads running"));
    }
    let is_plausible = |it: &JudgedMetric| it.share_of_peak > Some(LEAST_BEST_ON_A_BUSY_HOST);
    let best = miss.metrics.iter().find(|it| it.name == BEST_SAMPLE && is_plausible(it));
    let both_ways = [false, true].map(|to_host| {
        let metric = case.check.metric(&metric_name(false, to_host, true, false))?;
        Some(metrics::best(case, metric)?.value)
    });
    if let (Some(best), [Some(inward), Some(outward)]) = (best, both_ways)
        && inward + outward < best.value * DUPLEX_GAIN
        && miss.layer != Layer::Override
    {
        let total = show(inward + outward);
        return Some(format!(
            "both ways together gave only {total}, as when host memory is the limit"
        ));
    }
    if let [only] = miss.metrics[..]
        && only.name == BEST_SAMPLE
    {
        let median = one_way(case).map(|(median, _)| median).reduce(f64::max)?;
        let is_unsteady = only.value > median * STEADY && miss.layer != Layer::Override;
        return is_unsteady.then(|| format!("its rate swings, around {}", show(median)));
    }
    // Copies both ways have few samples, and whatever slowed those one way has slowed them too.
    let is_one_way = |it: &&JudgedMetric| !it.name.contains("bidirectional");
    let has_one_way = miss.metrics.iter().any(is_one_way);
    let telling = miss.metrics.iter().filter(|it| is_one_way(it) || !has_one_way);
    let doubt = |metric: &JudgedMetric| match able_sample(case, metric) {
        Some(rate) => Some(format!("one sample was {}", show(rate))),
        None => Some(format!("a copy engine moved {} that way", show(able_engine(case, metric)?))),
    };
    telling.copied().map(doubt).collect::<Option<Vec<String>>>()?.into_iter().next()
}

pub fn trained_low(findings: &[Finding]) -> bool {
    findings.iter().any(|finding| matches!(finding.code, Code::LinkNarrow | Code::LinkDowngraded))
}

/// The best sample of a figure that missed its floor, if the link itself cannot be what held it back.
fn able_sample(case: Case, metric: &JudgedMetric) -> Option<f64> {
    let Rule::Link { contended, .. } = case.rule(metric) else { return None };
    // A GPU that gets less than its like of a shared path may only have been crowded out.
    if contended && metric.limit.as_ref()?.layer == Layer::Peers {
        return Some(metric.spread?.max);
    }
    let floor = derived_floor(metric)?;
    // A healthy kernel's copy, or one from Grace to its host, may never get that far above its floor.
    let may_be_lower = case.part.setup.c2c.is_some() || metric.name.ends_with("_sm");
    let is_able =
        |best: f64| best >= floor * ABLE || may_be_lower && best >= floor.max(metric.value * SWING);
    Some(metric.spread?.max).filter(|&best| is_alone(case, metric) && is_able(best))
}

/// The rate of a copy engine that shows the link to be able, where a kernel's copy missed its floor.
/// A slow link slows both, while a host that is slow to answer may hold back the kernel alone.
fn able_engine(case: Case, of_a_kernel: &JudgedMetric) -> Option<f64> {
    let route = of_a_kernel.name.strip_suffix("_sm")?;
    let engine = metrics::best(case, case.check.metric(&format!("{route}_ce"))?)?;
    let telling_spread = engine.spread.filter(|_| is_alone(case, of_a_kernel));
    let rate = telling_spread.map_or(engine.value, |spread| spread.max);
    (rate >= derived_floor(of_a_kernel)? * ENGINE_LEAD).then_some(rate)
}

fn derived_floor(metric: &JudgedMetric) -> Option<f64> {
    Some(metric.limit.as_ref().filter(|limit| limit.layer == Layer::Derived)?.value)
}

/// Of GPUs that share a path, the last to finish has it to itself, so its best sample proves nothing.
fn is_alone(case: Case, metric: &JudgedMetric) -> bool {
    !matches!(case.rule(metric), Rule::Link { contended: true, .. })
        || case.machine().host_path_sharers(case.part) == 1
}

fn c2c_down(case: Case, links: Links) -> Option<Finding> {
    let whole = links.expected.filter(|whole| links.seen < whole.value)?;
    let message = format!("{} C2C links are up, expected {}", links.seen, whole.value);
    Some(case.finding(Code::LinkNarrow, message).by(whole.layer))
}

fn degraded(case: Case, link: &Pcie, metrics: &[JudgedMetric]) -> Option<Finding> {
    let (found, expected) = (link.seen?, link.expected()?);
    let (code, layer) = if found.width < expected.width {
        (Code::LinkNarrow, link.width?.layer)
    } else if found.generation < expected.generation {
        (Code::LinkDowngraded, link.generation?.layer)
    } else {
        return None;
    };
    let mut message = format!("the link was {found} under load, expected {expected}");
    if let Some(rate) = metrics.first() {
        message += &format!("; {} was {}", rate.name, rate.unit.show(rate.value));
    }
    Some(case.finding(code, message).by(layer))
}

/// A median hides them. One alone may be the host's doing, so it takes two figures with one.
fn stalls(case: Case, metrics: &[JudgedMetric]) -> Option<Finding> {
    let alone = |it: &&JudgedMetric| matches!(case.rule(it), Rule::Link { contended: false, .. });
    let mut stalled = metrics.iter().filter(alone).filter_map(|metric| {
        Some((metric, metric.spread?.min)).filter(|(metric, min)| *min < metric.value * STALL_SHARE)
    });
    let (metric, slowest) = stalled.next()?;
    // A kernel that copies both ways gives the same samples for each.
    stalled.find(|&(_, another)| another != slowest)?;
    let [slowest, median] = [slowest, metric.value].map(|rate| metric.unit.show(rate));
    Some(case.finding(
        Code::LinkStalls,
        format!("the slowest sample of {} was {slowest}, and the median {median}", metric.name),
    ))
}

fn port_limit(case: Case) -> Option<Finding> {
    let card = case.part.gpu()?.card_link?;
    let rate = Link::bytes_per_second;
    let port = case
        .part
        .gpu()?
        .ports
        .iter()
        .min_by(|a, b| rate(a.best_link).total_cmp(&rate(b.best_link)))?;
    let message = format!("the card can make {card}, but {} only {}", port.name, port.best_link);
    (rate(port.best_link) < rate(card)).then(|| case.finding(Code::PortLimit, message))
}

fn misplaced(case: Case, placement: Placement) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let (Some(home), Some((node, share))) = (case.part.numa_node, placement.node)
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
