//! Wrong bytes, wrong answers and jobs that did not end well. No later attempt undoes any of them.

use rackqual_model::catalogue::Subject;
use rackqual_model::codes::Code;
use rackqual_model::journal::SetAside;
use rackqual_model::machine::NODE;
use rackqual_model::observations::{
    LINK_MISCOMPARE, MEMORY_MISCOMPARE, TEMPERATURE, WRONG_ANSWERS, WRONG_SUMS,
};
use rackqual_model::results::{Finding, Layer};
use rackqual_model::units::Unit;
use rackqual_shared::wire::bus::{ComputeMode, FABRIC_NOT_READY};
use rackqual_shared::wire::{
    Failure, FailureKind, Miscompare, Temperature, WrongAnswers, WrongSums,
};

use crate::{Case, agent_code};

/// When more SMs than this are wrong, the fault is in something that they share.
pub const MOST_SMS_NAMED: usize = 4;

pub fn findings(case: Case) -> Vec<Finding> {
    let in_memory: Vec<&Miscompare> = case.seen(&MEMORY_MISCOMPARE).collect();
    let misplaced = in_memory.iter().any(|wrong| wrong.belongs_at.is_some());
    let code = if misplaced { Code::MemoryMisplaced } else { Code::MemoryMiscompare };
    let mut findings = Vec::from_iter(miscompare(case, code, in_memory));
    findings.extend(miscompare(case, Code::LinkMiscompare, case.seen(&LINK_MISCOMPARE).collect()));
    let answers = case.seen(&WRONG_ANSWERS).map(|wrong| (wrong.sm, describe_answers(wrong)));
    let sums = case.seen(&WRONG_SUMS).map(|wrong| (wrong.sm, describe_sums(wrong)));
    findings.extend(blame_sms(case, Code::WrongAnswer, answers.chain(sums).collect()));
    findings.extend(case.rules.wrong_results(case));
    let failures = case.jobs().filter_map(|job| job.outcome.as_ref()?.as_ref().err());
    for finding in failures.map(|failure| case.rules.failure(case, failure)) {
        if findings.iter().all(|earlier| earlier.code != finding.code) {
            findings.push(finding);
        }
    }
    findings.extend(case.seen(&TEMPERATURE).find_map(|sensor| overheating(case, sensor)));
    findings
}

fn overheating(case: Case, reading: &Temperature) -> Option<Finding> {
    let critical = reading.critical.filter(|&critical| reading.celsius >= critical)?;
    let [now, critical] = [reading.celsius, critical].map(|celsius| Unit::Celsius.show(celsius));
    let message = format!("{} was at {now}, expected under {critical}", reading.sensor);
    Some(case.finding(Code::Overheating, message).by(Layer::Derived))
}

/// One finding for them all, told by the one that says most.
pub fn miscompare(case: Case, code: Code, all: Vec<&Miscompare>) -> Option<Finding> {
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
pub fn blame_sms(case: Case, code: Code, mut all: Vec<(Option<u32>, String)>) -> Vec<Finding> {
    all.sort_by_key(|&(sm, _)| sm);
    all.dedup_by_key(|&mut (sm, _)| sm);
    if all.len() > MOST_SMS_NAMED {
        let message = format!("{} SMs were wrong; on the first, {}", all.len(), all[0].1);
        return vec![case.finding(code, message)];
    }
    let blame = |(sm, message): (Option<u32>, String)| {
        let part = sm.map(|sm| format!("/sm{sm}")).unwrap_or_default();
        Finding::new(code, &format!("{}{part}", case.name()), message)
    };
    all.into_iter().map(blame).collect()
}

pub fn from_failure(case: Case, failure: &Failure) -> Finding {
    let on_dpu = case.is_on(Subject::Dpu);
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

/// CUDA refuses every GPU while any is waiting for the fabric, so this blames none of them.
pub(crate) fn fabric_not_ready(error: &str) -> Option<Finding> {
    let finding = || {
        Finding::new(
            Code::FabricUnregistered,
            NODE,
            format!("CUDA is waiting for the fabric: {error}"),
        )
    };
    error.ends_with(FABRIC_NOT_READY).then(finding)
}

/// Why the part was given no more work, if it was not.
pub fn why_set_aside(case: Case) -> Option<Finding> {
    Some(match case.history.set_aside.get(case.name())? {
        SetAside::InUse(users) => {
            let held = Unit::Bytes.show(users.memory_bytes as f64);
            let message = format!(
                "left alone: others hold {held} of its memory (processes listed: {})",
                users.processes
            );
            case.finding(Code::GpuInUse, message)
        }
        SetAside::CannotOpen(failure) => fabric_not_ready(&failure.detail).unwrap_or_else(|| {
            let mode = match case.part.setup.compute_mode {
                ComputeMode::Shared => "",
                ComputeMode::Exclusive => {
                    "; it is in exclusive-process mode, so look for another user"
                }
                ComputeMode::Prohibited => {
                    "; its compute mode is prohibited, which nvidia-smi -c 0 undoes"
                }
            };
            let message = format!("could not be opened: {failure}{mode}");
            Finding { message, ..case.rules.failure(case, failure) }
        }),
        SetAside::MigOn => case.finding(Code::MigOn, "it was left alone"),
        SetAside::Agent { trouble, detail } => case.finding(agent_code(*trouble), detail),
        SetAside::NoSoundGpu => {
            case.finding(Code::NotFinished, "there is no sound GPU to send from")
        }
        SetAside::KeepsHanging => {
            case.finding(Code::NotFinished, "its other checks were dropped after it hung twice")
        }
        SetAside::WorkerWillNotDie => case
            .finding(Code::WorkerStuck, "its worker outlived SIGKILL, so nothing more ran on it"),
    })
}

pub fn why_cut_short(case: Case) -> Finding {
    let message = match case.jobs().find(|job| job.outcome.is_none()) {
        Some(_) => format!("{} was still running", case.check.id),
        None if case.history.end == Some(None) => {
            format!("{} did not give all its figures", case.check.id)
        }
        None => "not every check had run".into(),
    };
    case.finding(Code::NotFinished, message)
}
