//! Wrong bytes, wrong answers and jobs that did not end well. No later attempt undoes any of them.

use rackqual_shared::wire::{
    Dpa, Failure, FailureKind, Miscompare, Observation, WrongAnswers, WrongSums,
};

use super::{Case, Part, load, units};
use crate::catalogue::{Code, NODE_HEALTH, NODE_STRESS};
use crate::journal::SetAside;
use crate::report::{Finding, Layer};
use crate::units::Unit;

/// When more SMs than this are wrong, the fault is in something that they share.
const MOST_SMS_NAMED: usize = 4;

pub fn findings(case: Case) -> Vec<Finding> {
    let [mut in_memory, mut on_link, mut on_arm] = [(); 3].map(|()| Vec::new());
    let mut answers = Vec::new();
    for observation in case.observations() {
        match observation {
            Observation::MemoryMiscompare(wrong) => in_memory.push(wrong),
            Observation::LinkMiscompare(wrong) => on_link.push(wrong),
            Observation::ArmMiscompare(wrong) => on_arm.push(wrong),
            Observation::WrongAnswers(wrong) => answers.push((wrong.sm, describe_answers(wrong))),
            Observation::WrongSums(wrong) => answers.push((wrong.sm, describe_sums(wrong))),
            _ => {}
        }
    }
    let misplaced = in_memory.iter().any(|wrong| wrong.belongs_at.is_some());
    let mut findings = Vec::new();
    findings.extend(miscompare(
        case,
        if misplaced { Code::MemoryMisplaced } else { Code::MemoryMiscompare },
        &in_memory,
    ));
    findings.extend(miscompare(case, Code::LinkMiscompare, &on_link));
    findings.extend(miscompare(case, Code::ArmMiscompare, &on_arm));
    findings.extend(wrong_answers(case, answers));
    findings.extend(units::findings(case));
    let first_failure = case.jobs().filter_map(|job| job.outcome.as_ref()?.as_ref().err());
    for finding in first_failure.map(|failure| from_failure(case, failure)) {
        if findings.iter().all(|earlier| earlier.code != finding.code) {
            findings.push(finding);
        }
    }
    findings
}

fn miscompare(case: Case, code: Code, all: &[&Miscompare]) -> Option<Finding> {
    let wrong = all.iter().find(|wrong| wrong.belongs_at.is_some()).or(all.first())?;
    let mut message = describe_miscompare(wrong);
    if all.len() > 1 {
        message += &format!("; {} more steps failed too", all.len() - 1);
    }
    Some(case.finding(code, message))
}

pub fn describe_miscompare(wrong: &Miscompare) -> String {
    let Miscompare { step, words, offset, expected, observed, bits, belongs_at } = wrong;
    let plural = if *words == 1 { "" } else { "s, the first" };
    let message = format!(
        "{step} found {words} wrong word{plural} at offset {offset:#x}: read {observed:#018x}, expected {expected:#018x}"
    );
    message
        + &match belongs_at {
            Some(home) => format!(" (that is the word for offset {home:#x})"),
            None => format!(" (wrong bits {bits:#x})"),
        }
}

fn describe_answers(
    WrongAnswers { step, count, input, expected, observed, .. }: &WrongAnswers,
) -> String {
    let plural = if *count == 1 { "" } else { "s" };
    format!(
        "the {step} gave {count} wrong answer{plural}: {observed} for input {input}, expected {expected}"
    )
}

fn describe_sums(WrongSums { unit, count, expected, observed, .. }: &WrongSums) -> String {
    let plural = if *count == 1 { "" } else { "s" };
    format!("under load, {unit} gave {count} wrong result{plural}: {observed}, expected {expected}")
}

/// Each is an SM, if it is known, and what it did.
fn wrong_answers(case: Case, mut all: Vec<(Option<u32>, String)>) -> Vec<Finding> {
    all.sort_by_key(|&(sm, _)| sm);
    all.dedup_by_key(|&mut (sm, _)| sm);
    if all.len() > MOST_SMS_NAMED {
        let message = format!("{} SMs were wrong; on the first, {}", all.len(), all[0].1);
        return vec![case.finding(Code::WrongAnswer, message)];
    }
    let blame = |(sm, message): (Option<u32>, String)| {
        let part = sm.map(|sm| format!("/sm{sm}")).unwrap_or_default();
        Finding::new(Code::WrongAnswer, &format!("{}{part}", case.name()), message)
    };
    all.into_iter().map(blame).collect()
}

pub fn from_failure(case: Case, failure: &Failure) -> Finding {
    let on_dpu = matches!(case.part, Part::Dpu(_));
    let code = match failure.kind {
        FailureKind::DeviceFault if on_dpu => Code::DpaFault,
        FailureKind::Hang if on_dpu => Code::DpaHang,
        FailureKind::AgentLost => Code::AgentLost,
        FailureKind::Busy => Code::DpuBusy,
        FailureKind::Unusable => Code::PortUnusable,
        FailureKind::DeviceFault => Code::DeviceFault,
        FailureKind::OutOfMemory => Code::MemoryHeld,
        FailureKind::Software => Code::SoftwareError,
        FailureKind::Hang => Code::Hang,
        FailureKind::WorkerDied => Code::WorkerDied,
    };
    case.finding(code, format!("{}: {}", case.check.id, failure.detail))
}

pub fn why_unfinished(case: Case) -> Finding {
    match case.dpa() {
        Some(Dpa::Unusable(why)) => return case.finding(Code::DpaUnusable, why.as_str()),
        Some(Dpa::Absent) => {
            return case.finding(Code::EuMissing, "the card has no DPA").by(Layer::Override);
        }
        _ => {}
    }
    // Health is read whether or not a device is given work.
    match case.history.set_aside.get(case.name()).filter(|_| case.check.id != NODE_HEALTH) {
        Some(SetAside::InUse(users)) => {
            let held = Unit::Bytes.show(users.memory_bytes as f64);
            let message = format!(
                "left alone: others hold {held} of its memory (processes listed: {})",
                users.processes
            );
            case.finding(Code::GpuInUse, message)
        }
        Some(SetAside::CannotOpen(failure)) => Finding {
            message: format!("could not be opened: {failure}"),
            ..from_failure(case, failure)
        },
        Some(SetAside::Agent { trouble, detail }) => case.finding(trouble.code(), detail),
        Some(SetAside::NoSoundGpu) => {
            case.finding(Code::NotFinished, "there is no sound GPU to send from")
        }
        Some(SetAside::KeepsHanging) => {
            case.finding(Code::NotFinished, "its other checks were dropped after it hung twice")
        }
        Some(SetAside::WorkerWillNotDie) => case
            .finding(Code::WorkerStuck, "its worker outlived SIGKILL, so nothing more ran on it"),
        None if case.check.id == NODE_STRESS => {
            case.finding(Code::NotFinished, load::time_so_far(case))
        }
        None => case.finding(
            Code::NotFinished,
            match case.jobs().find(|job| job.outcome.is_none()) {
                Some(_) => format!("{} was still running", case.check.id),
                None if case.history.end == Some(None) => {
                    format!("{} did not give all its figures", case.check.id)
                }
                None => "not every check had run".into(),
            },
        ),
    }
}
