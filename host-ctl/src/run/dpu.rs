//! One DPU's checks from first to last, through its agent. Each DPU has a thread for this.

use rackqual_shared::link::Client;
use rackqual_shared::wire::{Dpa, DpuInfo, Work};

use super::RETRY_PAUSES;
use super::agent::{Caller, Halt};
use super::schedule::Task;
use crate::catalogue::{Check, DPU_HEALTH, Subject};
use crate::dpu::Credentials;
use crate::journal::{Contact, Event};
use crate::judge;
use crate::plan::Plan;

pub fn qualify(caller: &Caller, client: &Client, credentials: &Credentials) -> Result<(), Halt> {
    let (scene, info) = (caller.scene, caller.wait(client.inventory())?);
    let contact = Contact {
        agent: client.hello.program.to_string(),
        key: client.agent_key.to_string(),
        pinned_serial: credentials.serial_of(client.agent_key),
        clock_skew_seconds: client.clock_skew_seconds,
        info: info.clone(),
    };
    let known = scene
        .journal()
        .history
        .dpus
        .iter()
        .find(|dpu| dpu.name == caller.name)
        .and_then(|dpu| dpu.contact.clone());
    match known {
        None => scene.journal().record(Event::Contact { device: caller.name.into(), contact }),
        Some(known) if known.info.serial == info.serial => {}
        Some(known) => {
            let [then, now] =
                [&known.info, &info].map(|info| info.serial.as_deref().unwrap_or("unknown"));
            scene.stop.because(format!(
                "it cannot be resumed: the serial of {} was {then}, and is now {now}",
                caller.name
            ));
            return Err(Halt::Stopped);
        }
    }

    let plan = scene.plan;
    let tasks = |check: &'static Check, attempt| {
        plan.tasks(check, attempt).filter(|task| applies(&task.work, &info))
    };
    let signals = signals(plan);
    let run = |task: Task| caller.run(&[(client, task)]);

    signals
        .clone()
        .into_iter()
        .chain(plan.terms.checks_on(Subject::Dpu).flat_map(|check| tasks(check, 1)))
        .try_for_each(run)?;
    for (attempt, pause) in (2..).zip(RETRY_PAUSES) {
        let mut doubts = judge::doubts(&scene.journal().history, Subject::Dpu);
        doubts.retain(|doubt| doubt.device == caller.name);
        if doubts.is_empty() {
            break;
        }
        caller.pause(pause)?;
        doubts.iter().flat_map(|doubt| tasks(doubt.check, attempt)).try_for_each(run)?;
    }
    signals.map_or(Ok(()), run)
}

/// A reading of its counters, if the plan asks for them.
pub fn signals(plan: &Plan) -> Option<Task> {
    let health = plan.terms.checks_on(Subject::Dpu).find(|check| check.id == DPU_HEALTH);
    health.map(|check| Task { check, work: Work::DpuSignals, attempt: 1 })
}

/// The judge gives the reason for what is left out.
fn applies(work: &Work, info: &DpuInfo) -> bool {
    match work {
        Work::ArmMemory(_) => info.on_arm,
        _ => info.dpa == Dpa::Ready,
    }
}
