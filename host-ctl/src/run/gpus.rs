//! Finding the node's GPUs, and the order of their checks and second looks.

use std::time::Duration;

use anyhow::Result;
use rackqual_shared::wire::{Command, Host, HostBuffer, Reply, Unavailable, Users, Work, clip};

use super::pool::{News, Pool, WorkerId};
use super::schedule::{Need, Task};
use super::supervisor::Supervisor;
use super::{RETRY_PAUSES, Run, START_UP_DEADLINES, Scene, crews};
use crate::catalogue::{HOST_COPY, MESSAGE_RATE, Subject};
use crate::journal::{Device, SetAside};
use crate::judge::{self, Doubt};
use crate::names::gpu_label;
use crate::plan::select_gpus;
use crate::workloads::PUT_HOST_BYTES;

/// Less than any CUDA context takes. In a container this is the only sign of an outside process.
const IDLE_MEMORY_BYTES: u64 = 256 << 20;

pub enum Discovery {
    /// With the worker that found them, which has already started the driver.
    Found(WorkerId, Host, Vec<Device>),
    Unavailable(Unavailable),
    NotNeeded,
    Stopped(String),
}

/// An error is a selector that matches nothing.
pub fn discover(run: &Run, pool: &mut Pool, deadline: Duration) -> Result<Discovery> {
    let deadline = deadline * START_UP_DEADLINES;
    let worker = match pool.spawn() {
        Ok(worker) => worker,
        Err(error) => return Ok(Discovery::Stopped(format!("cannot start a worker: {error}"))),
    };
    let passive = run.plan.terms.is_passive();
    pool.send(worker, if passive { &Command::Survey } else { &Command::Discover });
    let mut gpus = Vec::new();
    let found = loop {
        if let Some(reason) = run.stop.reason() {
            return Ok(Discovery::Stopped(reason));
        }
        match pool.poll().map(|(_, news)| news) {
            None if pool.clock < deadline => {}
            None => {
                break Err(Unavailable::NoDriver(clip(format_args!(
                    "it gave no answer in {} s",
                    deadline.as_secs()
                ))));
            }
            Some(News::Reply(Reply::Gpu(gpu))) => gpus.push(gpu),
            Some(News::Reply(Reply::Discovered(found))) => break found,
            Some(_) => break Err(Unavailable::NoDriver(clip("the process that started it died"))),
        }
    };
    match found {
        Ok(host) => {
            let mut chosen = select_gpus(run.gpu_selectors, &gpus)?;
            if let Some(place) = run.place.as_ref().filter(|_| chosen.len() > 1) {
                chosen =
                    chosen.iter().copied().cycle().skip(place.on_host.into()).take(1).collect();
            }
            let device = |(index, info)| Device {
                name: gpu_label(index),
                selected: chosen.contains(&index),
                info,
            };
            Ok(Discovery::Found(worker, host, gpus.into_iter().enumerate().map(device).collect()))
        }
        Err(reason) => Ok(Discovery::Unavailable(reason)),
    }
}

/// `devices` are as they were just found. An error says why it stopped early.
pub fn measure(
    run: &Run,
    scene: &Scene,
    pool: &mut Pool,
    spare: WorkerId,
    devices: &[Device],
) -> Result<(), String> {
    let plan = scene.plan;
    let chosen = |id| plan.terms.has(id);
    let host_buffer = if chosen(HOST_COPY) {
        plan.parameters.host_buffer
    } else if chosen(MESSAGE_RATE) {
        HostBuffer::Bytes(PUT_HOST_BYTES)
    } else {
        HostBuffer::Minimal
    };
    let mut supervisor = Supervisor::new(scene, pool, Some(spare), host_buffer);
    let tasks = |attempt| {
        let all =
            plan.terms.checks_on(Subject::Gpu).flat_map(move |check| plan.tasks(check, attempt));
        all.filter(|task| !matches!(task.work, Work::Writes(_) | Work::Wiring))
    };
    let devices: Vec<&Device> = devices.iter().filter(|device| device.selected).collect();
    for (gpu, device) in devices.iter().enumerate() {
        let busy = |users: &Users| users.processes > 0 || users.memory_bytes > IDLE_MEMORY_BYTES;
        if let Some(users) = device.info.users.filter(|users| busy(users) && !run.force) {
            supervisor.set_aside(gpu, SetAside::InUse(users));
        }
        for task in tasks(1) {
            supervisor.add(gpu, task);
        }
    }
    supervisor.run(Duration::ZERO)?;

    for (attempt, pause) in (2..).zip(RETRY_PAUSES) {
        let doubts = judge::doubts(&scene.journal().history, Subject::Gpu);
        if doubts.is_empty() || plan.only_measures() {
            break;
        }
        scene.progress.say("Measuring slow results again");
        for (gpu, device) in devices.iter().enumerate() {
            for task in tasks(attempt) {
                let together = task.need() == Need::Everyone;
                let calls_for_it = |doubt: &Doubt| {
                    doubt.check.id == task.check.id
                        && doubt.contended == together
                        && (together || doubt.device == device.name)
                };
                if doubts.iter().any(calls_for_it) {
                    supervisor.add(gpu, task);
                }
            }
        }
        supervisor.run(pause)?;
    }

    // In a ring, and only between sound GPUs, so that none is blamed for its peer.
    let sound = judge::sound_gpus(&scene.journal().history);
    for task in tasks(1).filter(|_| sound.len() > 1) {
        let Work::Puts(puts) = &task.work else { continue };
        for (own, peer) in sound.iter().zip(sound.iter().cycle().skip(1)) {
            let work = Work::PeerPuts(puts.clone(), peer.info.uuid.clone());
            if let Some(gpu) = devices.iter().position(|device| device.name == own.name) {
                supervisor.add(gpu, Task { work, ..task });
            }
        }
    }
    supervisor.run(Duration::ZERO)?;
    crews::measure(run, scene, &mut supervisor)
}
