//! One NIC's checks: a job at each end of its path, started together.

use std::cmp::Reverse;

use rackqual_shared::link::Client;
use rackqual_shared::wire::net::{Frames, PortInfo, Receive, Send, Source, Writes};
use rackqual_shared::wire::{Name, Work, clip};

use super::RETRY_PAUSES;
use super::agent::{Caller, Halt};
use super::schedule::Task;
use crate::catalogue::{self, Check, NET_SEND, Subject};
use crate::dpu::{Path, Route};
use crate::journal::{Device, Event, Ports, SetAside};
use crate::judge;

/// Each is at half the rate that the receiver managed in the try before.
const PACED_TRIES: u32 = 3;

pub fn qualify(caller: &Caller, path: &Path) -> Result<(), Halt> {
    with_traffic(caller, path, &|traffic| traffic.measure())
}

/// A burn-in's frames, at a pace at which the receiver can check them all.
pub fn load(caller: &Caller, path: &Path, task: &Task) -> Result<(), Halt> {
    let pace = judge::safe_rate(&caller.scene.journal().history, caller.name);
    with_traffic(caller, path, &|traffic| traffic.run_task(task.clone(), pace))
}

fn with_traffic(
    caller: &Caller,
    path: &Path,
    work: &dyn Fn(&Traffic) -> Result<(), Halt>,
) -> Result<(), Halt> {
    caller.with_agent(&path.from.route, &mut |sender, _| {
        caller.with_agent(&path.to.route, &mut |receiver, _| {
            let ports = Ports {
                sender: caller.wait(sender.port(&path.from.port))?,
                receiver: caller.wait(receiver.port(&path.to.port))?,
            };
            let mut journal = caller.scene.journal();
            if journal.history.nics.iter().any(|nic| nic.name == caller.name && nic.ports.is_none())
            {
                journal.record(Event::Ports { device: caller.name.into(), ports: ports.clone() });
            }
            drop(journal);
            let gpu = match path.from.route {
                Route::Remote(_) => path.remote_gpu.as_ref().map(clip),
                Route::Own(_) => {
                    let sound = judge::sound_gpus(&caller.scene.journal().history);
                    Some(
                        nearest(&sound, &ports.sender)
                            .ok_or(Halt::SetAside(SetAside::NoSoundGpu))?,
                    )
                }
            };
            work(&Traffic { caller, agents: [sender, receiver], ports, gpu })
        })
    })
}

/// The first of those under the most of the port's bridges, or else on its NUMA node.
fn nearest(gpus: &[Device], port: &PortInfo) -> Option<Name> {
    let distance = |Device { info, .. }: &&Device| {
        let shared = info.ports.iter().filter(|bridge| port.place.contains(bridge.name.as_str()));
        (Reverse(shared.count()), info.numa_node != port.numa_node)
    };
    gpus.iter().min_by_key(distance).map(|gpu| gpu.info.pci_address.clone())
}

struct Traffic<'a, 'b> {
    caller: &'a Caller<'a, 'b>,
    agents: [&'a Client; 2],
    ports: Ports,
    gpu: Option<Name>,
}

impl Traffic<'_, '_> {
    fn measure(&self) -> Result<(), Halt> {
        let Caller { scene, name, .. } = *self.caller;
        for check in scene.plan.terms.checks_on(Subject::Nic) {
            if self.ports.why_not(check).is_none() {
                self.run(check, 1, None)?;
            }
        }
        let mut attempts = 2..;
        for pause in RETRY_PAUSES {
            let mut doubts = judge::doubts(&scene.journal().history, Subject::Nic);
            doubts.retain(|doubt| doubt.device == name);
            let Some(attempt) = doubts.first().and_then(|_| attempts.next()) else { break };
            self.caller.pause(pause)?;
            doubts.iter().try_for_each(|doubt| self.run(doubt.check, attempt, None))?;
        }
        for (attempt, check) in
            attempts.zip((0..PACED_TRIES).filter_map(|_| catalogue::check(NET_SEND)))
        {
            let Some(rate) = judge::receivers_rate(&scene.journal().history, name) else { break };
            self.run(check, attempt, Some(rate / 2.0))?;
        }
        Ok(())
    }

    fn run(&self, check: &'static Check, attempt: u32, pace: Option<f64>) -> Result<(), Halt> {
        self.caller.scene.plan.tasks(check, attempt).try_for_each(|task| self.run_task(task, pace))
    }

    fn run_task(&self, Task { check, work, attempt }: Task, pace: Option<f64>) -> Result<(), Halt> {
        let Ports { sender, receiver } = &self.ports;
        let source =
            |asked: Source| Source { gpu: self.gpu.clone(), port: sender.name.clone(), ..asked };
        let ends = match work {
            Work::Send(job) => {
                let [source_mac, destination_mac] =
                    [sender, receiver].map(|port| port.mac.clone().unwrap_or_default());
                let frames = Frames { source_mac, destination_mac, ..job.frames };
                let most = [job.most_per_second, pace, self.slower_port(&frames)]
                    .into_iter()
                    .flatten()
                    .reduce(f64::min);
                let most_per_second =
                    most.map(|rate| rate.clamp(*Send::PER_SECOND.start(), *Send::PER_SECOND.end()));
                [
                    Work::Send(Send {
                        source: source(job.source),
                        frames: frames.clone(),
                        most_per_second,
                        ..job
                    }),
                    Work::Receive(Receive { port: receiver.name.clone(), frames }),
                ]
            }
            Work::Writes(job) => [
                Work::Writes(Writes { source: source(job.source), ..job }),
                Work::WriteTarget(receiver.name.clone()),
            ],
            _ => return Ok(()),
        };
        let [first, second] = ends.map(|work| Task { check, work, attempt });
        self.caller.run(&[(self.agents[0], first), (self.agents[1], second)])
    }

    /// A switch would drop what a slower port cannot take, through no fault of the NIC.
    fn slower_port(&self, frames: &Frames) -> Option<f64> {
        let [own, other] =
            [&self.ports.sender, &self.ports.receiver].map(|port| port.bits_per_second);
        (other? < own?).then_some(0.9 * other? as f64 / frames.wire_bits())
    }
}
