//! A DPU as a whole: its agent, its identity, and its counters before and after the run.

use std::collections::BTreeMap;

use rackqual_shared::wire::{Counter, DpuMode, Metric, Observation, Temperature, Work, clip};

use super::Case;
use crate::catalogue::{COUNTERS, Code, Rule};
use crate::journal::{AgentTrouble, Dpu, JobHistory};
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

fn readings<'a>(case: Case<'a>) -> Vec<&'a JobHistory> {
    case.jobs().filter(|job| job.work == Work::DpuSignals && job.outcome == Some(Ok(()))).collect()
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

fn temperatures<'a>(case: Case<'a>) -> impl Iterator<Item = &'a Temperature> {
    case.observations().filter_map(|observation| match observation {
        Observation::Temperature(temperature) => Some(temperature),
        _ => None,
    })
}

/// Each counter that was read both first and last, with its rise as its value.
fn rises(case: Case) -> Vec<Counter> {
    let [first, .., last] = readings(case)[..] else { return Vec::new() };
    let before: BTreeMap<&str, u64> =
        counters(first).map(|counter| (&*counter.name, counter.value)).collect();
    let rise = |after: &Counter| {
        // One that fell was reset, and has counted this many since.
        let value = after.value.checked_sub(*before.get(&*after.name)?).unwrap_or(after.value);
        Some(Counter { value, ..after.clone() })
    };
    counters(last).filter_map(rise).collect()
}

/// The metric of this name, if it is one that is worked out from readings.
pub fn derived(case: Case, name: &str) -> Option<Metric> {
    let value = if name == "dpu_temperature" {
        temperatures(case).map(|reading| reading.celsius).reduce(f64::max)?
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

pub fn health_findings(case: Case, metrics: &[JudgedMetric]) -> Vec<Finding> {
    let hot = |reading: &Temperature| {
        let critical = reading.critical.filter(|&critical| reading.celsius >= critical)?;
        let [now, critical] =
            [reading.celsius, critical].map(|celsius| Unit::Celsius.show(celsius));
        let message = format!("{} was at {now}, expected under {critical}", reading.sensor);
        Some(case.finding(Code::Overheating, message).by(Layer::Derived))
    };
    let mut findings: Vec<Finding> = temperatures(case).find_map(hot).into_iter().collect();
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
