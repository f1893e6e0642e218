//! Wrong results and slow cores, each against its CPU.

use std::collections::BTreeMap;

use rackqual_host::cpu::{Census, Clocks, Work, WrongResult};
use rackqual_judge::metrics::Miss;
use rackqual_judge::{Case, Rules};
use rackqual_model::codes::Code;
use rackqual_model::metric::Metric;
use rackqual_model::observations::SERIES;
use rackqual_model::own_codes;
use rackqual_model::results::{CheckResult, Finding, Layer};
use rackqual_model::stats::Sorted;
use rackqual_model::units::Unit;

use super::{CENSUS, CLOCKS, WRONG_RESULT};
use crate::common::host;

own_codes! {
    CPU_WRONG "cpu-wrong-answer" Fail "hardware" "A CPU computed a wrong result"
        "Take the node out of service at once: it corrupts results silently. Replace the processor that holds the CPU; lscpu -e gives its socket."
    CPU_SLOW "cpu-slow" Fail "hardware" "A CPU is far slower than its like, or than its top clock"
        "Look in the BMC's event log for throttling, and check the heat sink and the power supplies; power-cycle and run again."
    CPU_LAGS "cpu-lags" Warn "test" "A virtual machine's CPU is far slower than its like"
        "None, if its host has other guests; otherwise test the host itself."
    CPU_THROTTLED "cpu-throttled" Warn "hardware" "A CPU was slowed for heat during the test"
        "Check the fans, the airflow and the heat sink."
    CPUS_OFFLINE "cpus-offline" Warn "configuration" "Some CPUs are present and offline"
        "None, if they were turned off on purpose; otherwise read the kernel's log from its start."
}

pub const RATE_SHARE: &str = "cpu_rate_share";
pub const CLOCK_SHARE: &str = "cpu_clock_share";
pub const CLOCK_OF_TOP: &str = "cpu_clock_of_top";

/// When more CPUs than this have a fault, it is in something that they share.
const MOST_NAMED: usize = 4;
const REFERENCE_PERCENTILE: usize = 90;
/// Favoured cores differ from the rest by less than this, and small cores from big ones by more.
const LIKE_TOP_CLOCKS: f64 = 0.85;
/// A core that comes this near to what its settings allow is held by them.
const NEAR_ITS_SETTING: f64 = 0.8;
/// Stands for the top clock of a real CPU that has no cpufreq driver.
const USUAL_TOP_HERTZ: f64 = 3e9;

/// One CPU's figure beside the one that it is held to.
struct Standing {
    cpu: u32,
    work: Work,
    own: f64,
    reference: f64,
}

impl Standing {
    fn share(&self) -> f64 {
        self.own / self.reference
    }
}

pub struct CpuRules;

impl Rules for CpuRules {
    fn derive(&self, case: Case, metric: &Metric) -> Option<f64> {
        if let Some(&work) = Work::ALL.iter().find(|work| work.metric() == metric.name) {
            return Some(Sorted::of_counts(rates(case, work).into_values().collect())?.median());
        }
        match metric.name.as_str() {
            "cpus_tested" => Some(census(case)?.tested.into()),
            "cpu_throttles" => Some(case.seen(&CENSUS).filter_map(|it| it.throttles).max()? as f64),
            name => standings(case, name).iter().map(Standing::share).reduce(f64::min),
        }
    }

    fn wrong_results(&self, case: Case) -> Vec<Finding> {
        let describe = |WrongResult { cpu, work, expected, observed }: &WrongResult| {
            let bits = expected ^ observed;
            (
                *cpu,
                format!(
                    "{work} gave {observed:#018x}, expected {expected:#018x} (wrong bits {bits:#x})"
                ),
            )
        };
        name_each(case, CPU_WRONG, case.seen(&WRONG_RESULT).map(describe).collect())
    }

    fn examine(&self, case: Case, result: &mut CheckResult) {
        let Some(&Census { tested, left_out, offline, .. }) = census(case) else { return };
        if offline > 0 {
            result.findings.push(case.finding(CPUS_OFFLINE, format!("offline CPUs: {offline}")));
        }
        if left_out > 0 {
            let remedy = format!(
                "This process could use {tested} of the {} CPUs",
                tested.saturating_add(left_out)
            );
            host::note_gap(result, &["other_cpus"], &remedy);
        }
        host::note_unknown(
            result,
            &[CLOCK_OF_TOP],
            "A virtual machine does not tell its CPUs' top clock",
        );
    }

    fn blame(&self, case: Case, miss: Miss) -> Vec<Finding> {
        if miss.code != CPU_SLOW {
            return vec![miss.with_a_count(case)];
        }
        let mut slow: BTreeMap<Code, Vec<(u32, String)>> = BTreeMap::new();
        for (metric, limit) in
            miss.metrics.iter().filter_map(|it| Some((it.name, it.limit.as_ref()?)))
        {
            for standing in standings(case, metric).iter().filter(|it| it.share() < limit.value) {
                let (code, why) = cause(case, standing.cpu, limit.layer);
                let name = standing.work.metric();
                let against = match clocks(case, standing.cpu) {
                    _ if metric != CLOCK_OF_TOP => "its like",
                    Some(_) => "its top clock",
                    None => "a usual top clock",
                };
                let unit = case.check.metric(name).map_or(Unit::Count, |it| it.unit);
                let [own, reference] = [standing.own, standing.reference].map(|it| unit.show(it));
                let least = Unit::Ratio.show(limit.value);
                let message = format!(
                    "{name} was {own}, expected at least {least} of {against}, {reference}{why}"
                );
                slow.entry(code).or_default().push((standing.cpu, message));
            }
        }
        let findings = slow.into_iter().flat_map(|(code, cpus)| name_each(case, code, cpus));
        findings.map(|finding| finding.by(miss.layer)).collect()
    }

    fn why_skipped(&self, case: Case, result: &CheckResult) -> Option<String> {
        host::why_skipped(case, result)
    }
}

fn census<'a>(case: Case<'a>) -> Option<&'a Census> {
    case.seen(&CENSUS).max_by_key(|census| census.tested)
}

fn clocks<'a>(case: Case<'a>, cpu: u32) -> Option<&'a Clocks> {
    case.seen(&CLOCKS).filter(|group| group.cpus.contains(&cpu)).last()
}

/// Each CPU's best, over all attempts.
fn rates(case: Case, work: Work) -> BTreeMap<u32, f64> {
    let mut best: BTreeMap<u32, f64> = BTreeMap::new();
    let parts = case.seen(&SERIES).filter(|part| part.name == work.metric());
    for (cpu, rate) in parts
        .flat_map(|it| &it.points)
        .filter_map(|&(cpu, rate)| Some((cpu.try_into().ok()?, rate)))
    {
        best.entry(cpu).and_modify(|best| *best = best.max(rate)).or_insert(rate);
    }
    best
}

fn standings(case: Case, metric: &str) -> Vec<Standing> {
    let groups = case.seen(&CLOCKS);
    let tops: BTreeMap<u32, u64> =
        groups.flat_map(|group| group.cpus.iter().map(|&cpu| (cpu, group.top_hertz))).collect();
    let works: &[Work] = match metric {
        RATE_SHARE => &[Work::Vector, Work::Integer, Work::Checksum],
        _ => &[Work::Clock],
    };
    let usual_top = census(case).filter(|it| !it.is_virtual).map(|_| USUAL_TOP_HERTZ);
    let mut all = Vec::new();
    for &work in works {
        let (rates, mut references) = (rates(case, work), BTreeMap::new());
        let of_its_like = |top: Option<&u64>| {
            let is_like = |other: Option<&u64>| {
                top.zip(other)
                    .is_none_or(|(a, b)| *a.min(b) as f64 >= *a.max(b) as f64 * LIKE_TOP_CLOCKS)
            };
            let like =
                rates.iter().filter(|(other, _)| is_like(tops.get(other))).map(|(_, &rate)| rate);
            Some(Sorted::of_counts(like.collect())?.percentile(REFERENCE_PERCENTILE))
        };
        for (&cpu, &own) in &rates {
            let top = tops.get(&cpu);
            let reference = match metric {
                CLOCK_OF_TOP => top.map(|&top| top as f64).or(usual_top),
                _ => *references.entry(top).or_insert_with(|| of_its_like(top)),
            };
            let reference = reference.filter(|&reference| reference > 0.0);
            all.extend(reference.map(|reference| Standing { cpu, work, own, reference }));
        }
    }
    all
}

/// Hardware is blamed only once settings and other guests are ruled out.
fn cause(case: Case, cpu: u32, layer: Layer) -> (Code, String) {
    let clock = rates(case, Work::Clock).get(&cpu).copied().unwrap_or(0.0);
    let is_held = |it: &&Clocks| {
        it.allowed_hertz < it.top_hertz && clock >= it.allowed_hertz as f64 * NEAR_ITS_SETTING
    };
    match clocks(case, cpu).filter(is_held) {
        Some(Clocks { allowed_hertz, .. }) => {
            let allowed = Unit::Hertz.show(*allowed_hertz as f64);
            (Code::SlowByConfiguration, format!("; cpufreq's settings hold it to {allowed}"))
        }
        None if layer != Layer::Override && census(case).is_some_and(|it| it.is_virtual) => {
            (CPU_LAGS, String::new())
        }
        None => (CPU_SLOW, String::new()),
    }
}

/// One finding for each CPU, told by its first message, or one for them all if they are many.
fn name_each(case: Case, code: Code, mut cpus: Vec<(u32, String)>) -> Vec<Finding> {
    cpus.sort_by_key(|&(cpu, _)| cpu);
    cpus.dedup_by_key(|&mut (cpu, _)| cpu);
    if let [(first, message), .., (last, _)] = &cpus[..]
        && cpus.len() > MOST_NAMED
    {
        let message =
            format!("{} CPUs from cpu{first} to cpu{last}; on the first, {message}", cpus.len());
        return vec![case.finding(code, message)];
    }
    let blame = |(cpu, message)| host::finding(case, code, Some(format!("cpu{cpu}")), message);
    cpus.into_iter().map(blame).collect()
}
