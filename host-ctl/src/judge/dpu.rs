//! A DPU as a whole: its agent, its identity, and its counters before and after the run.

use std::collections::BTreeMap;

use rackqual_shared::wire::{Counter, DpuMode, Metric, Observation, Temperature, Work, clip};

use super::Case;
use crate::catalogue::{COUNTERS, Code, Rule};
use crate::journal::{AgentTrouble, Dpu, History, JobHistory};
use crate::report::{Finding, JudgedMetric, Layer};
use crate::units::Unit;

const MOST_SKEW_SECONDS: f64 = 60.0;

impl AgentTrouble {
    pub fn code(self) -> Code {
        match self {
            Self::NoAnswer => Code::AgentNoAnswer,
            Self::UnknownKey => Code::AgentUnknownKey,
            Self::VersionMismatch => Code::AgentVersion,
            Self::Busy => Code::DpuBusy,
            Self::Lost => Code::AgentLost,
            Self::Refused => Code::SoftwareError,
            Self::NoSuchPort => Code::PortUnusable,
        }
    }
}

/// What holds whichever checks were chosen.
pub fn about(dpu: &Dpu) -> Vec<Finding> {
    let Some(contact) = &dpu.contact else { return Vec::new() };
    let (info, skew) = (&contact.info, contact.clock_skew_seconds);
    let mut findings = Vec::new();
    let mut add = |code, message: String| findings.push(Finding::new(code, &dpu.name, message));
    if skew.abs() > MOST_SKEW_SECONDS {
        let side = if skew > 0.0 { "ahead of" } else { "behind" };
        add(Code::ClockSkew, format!("its clock is {:.0} s {side} the controller's", skew.abs()));
    }
    if let (Some(pinned), Some(serial)) = (&contact.pinned_serial, &info.serial)
        && !pinned.eq_ignore_ascii_case(serial)
    {
        add(Code::KeyMoved, format!("its serial is {serial}, and its key was pinned for {pinned}"));
    }
    if !info.on_arm {
        let why =
            if info.mode == DpuMode::Nic { "its Arm cores are off (NIC mode), so " } else { "" };
        add(Code::ArmUntested, format!("{why}it was tested through the host's agent"));
    }
    findings
}

/// Are the cards under test all different, and the host's own?
pub fn against_the_bus(history: &History) -> Vec<Finding> {
    let on_bus = history.survey.as_ref().map_or(&[][..], |survey| &survey.bluefields_on_bus);
    let (mut findings, mut seen) = (Vec::new(), BTreeMap::new());
    for dpu in &history.dpus {
        let Some(serial) = dpu.contact.as_ref().and_then(|contact| contact.info.serial.as_deref())
        else {
            continue;
        };
        let is_another = |own: &Option<String>| own.as_ref().is_some_and(|own| own != serial);
        if let Some(first) = seen.insert(serial, &dpu.name) {
            findings.push(Finding::new(
                Code::DpuTwice,
                &dpu.name,
                format!("its serial, {serial}, is also {first}'s"),
            ));
        } else if !on_bus.is_empty() && on_bus.iter().all(is_another) {
            findings.push(Finding::new(
                Code::DpuElsewhere,
                &dpu.name,
                format!("no BlueField on the host's bus has its serial, {serial}"),
            ));
        }
    }
    if history.dpus.len() < on_bus.len() {
        let message = format!(
            "{} of the {} BlueFields on the host's bus were tested",
            history.dpus.len(),
            on_bus.len()
        );
        findings.push(Finding::new(Code::DpuUntested, "node", message));
    }
    findings
}

fn readings<'a>(case: Case<'a>) -> Vec<&'a JobHistory> {
    case.jobs().filter(|job| *job.work == Work::DpuSignals && job.outcome == Some(Ok(()))).collect()
}

pub fn was_read_twice(case: Case) -> bool {
    readings(case).len() >= 2
}

fn counters(job: &JobHistory) -> impl Iterator<Item = &Counter> {
    job.observations.iter().filter_map(|observation| match observation {
        Observation::Counter(counter) => Some(counter),
        _ => None,
    })
}

fn temperatures<'a>(
    observations: impl Iterator<Item = &'a Observation>,
) -> impl Iterator<Item = &'a Temperature> {
    observations.filter_map(|observation| match observation {
        Observation::Temperature(temperature) => Some(temperature),
        _ => None,
    })
}

/// Each counter that was kept from each reading to the next, with its rise as its value.
fn rises(case: Case) -> Vec<Counter> {
    let readings = readings(case);
    let [first, _, ..] = readings[..] else { return Vec::new() };
    let rise = |counter: &Counter| {
        let step = |pair: &[&'_ JobHistory]| {
            let restarted = pair[0].sitting != pair[1].sitting;
            value_in(pair[1], counter)?
                .checked_sub(value_in(pair[0], counter)?)
                .or(restarted.then_some(0))
        };
        let value = readings
            .windows(2)
            .try_fold(0u64, |sum, pair| Some(sum.saturating_add(step(pair)?)))?;
        Some(Counter { value, ..counter.clone() })
    };
    counters(first).filter_map(rise).collect()
}

fn value_in(job: &JobHistory, counter: &Counter) -> Option<u64> {
    Some(counters(job).find(|other| other.name == counter.name)?.value)
}

/// The metric of this name, if it is one that is worked out from readings.
pub fn derived(case: Case, name: &str) -> Option<Metric> {
    let value = if name == "dpu_temperature" {
        let own = case.history.jobs.iter().filter(|job| job.device == case.name());
        temperatures(own.flat_map(|job| &job.observations))
            .map(|reading| reading.celsius)
            .chain(case.history.burn_in.of(case.name()).hottest)
            .reduce(f64::max)?
    } else {
        let &(kind, ..) = COUNTERS.iter().find(|row| row.1 == name)?;
        let of_kind = rises(case).into_iter().filter(|rise| rise.kind == kind);
        of_kind.map(|rise| rise.value as f64).reduce(|sum, value| sum + value)?
    };
    Some(Metric { name: clip(name), value, spread: None })
}

/// Names the counters behind `metrics`, which are over their limits.
pub fn risen(case: Case, metrics: &[&JudgedMetric]) -> String {
    let missed = |name: &str| metrics.iter().any(|metric| metric.name == name);
    let mut rises = rises(case);
    rises.retain(|rise| {
        rise.value > 0 && COUNTERS.iter().any(|row| row.0 == rise.kind && missed(row.1))
    });
    rises
        .iter()
        .map(|rise| format!("{} rose by {}", rise.name, rise.value))
        .collect::<Vec<_>>()
        .join(", ")
}

fn lost_counters(case: Case) -> Option<Finding> {
    let [first, .., _] = readings(case)[..] else { return None };
    let kept = rises(case);
    let lost: Vec<&str> = counters(first)
        .map(|counter| &*counter.name)
        .filter(|&name| kept.iter().all(|rise| rise.name != name))
        .collect();
    Some(case.finding(
        Code::SignalsLost,
        format!("{} counters vanished or fell, the first {}", lost.len(), lost.first()?),
    ))
}

fn memory_shortfall(case: Case, metrics: &[JudgedMetric]) -> Option<Finding> {
    let tested = metrics.iter().find(|metric| metric.name == "arm_memory_tested")?.value;
    let asked = case.jobs().find_map(|job| match &*job.work {
        Work::ArmMemory(memory) => Some(memory.bytes as f64),
        _ => None,
    })?;
    let message = format!("{} of {} was tested", Unit::Bytes.show(tested), Unit::Bytes.show(asked));
    (tested < asked / 2.0).then(|| case.finding(Code::ArmMemoryShort, message))
}

pub fn health_findings(case: Case, metrics: &[JudgedMetric]) -> Vec<Finding> {
    let hot = |reading: &Temperature| {
        let critical = reading.critical.filter(|&critical| reading.celsius >= critical)?;
        let [now, critical] =
            [reading.celsius, critical].map(|celsius| Unit::Celsius.show(celsius));
        let message = format!("{} was at {now}, expected under {critical}", reading.sensor);
        Some(case.finding(Code::Overheating, message).by(Layer::Derived))
    };
    let mut findings: Vec<Finding> =
        temperatures(case.observations()).find_map(hot).into_iter().collect();
    findings.extend(lost_counters(case));
    findings.extend(memory_shortfall(case, metrics));
    let unread: Vec<&str> = (case.check.metrics.iter())
        .filter(|signal| matches!(signal.rule, Rule::NoRise(_)) || signal.unit == Unit::Celsius)
        .map(|signal| signal.name.as_str())
        .filter(|&name| metrics.iter().all(|metric| metric.name != name))
        .collect();
    if was_read_twice(case) && !unread.is_empty() {
        findings
            .push(case.finding(Code::SignalsUnread, format!("nothing gave {}", unread.join(", "))));
    }
    findings
}
