//! Carrying out a plan. This process holds the deadlines and the journal, and never loads a driver.

mod pool;
mod progress;
mod schedule;
mod supervisor;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
pub use pool::Pool;
use rackqual_shared::wire::{Command, GpuInfo, Host, HostBuffer, Reply, Unavailable, Users, clip};
pub use schedule::share_host_path;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;

use self::pool::{News, WorkerId};
use self::schedule::{Need, Task};
use self::supervisor::Supervisor;
use crate::catalogue::{Check, HOST_COPY};
use crate::journal::{Device, Event, Journal, SetAside};
use crate::judge::{self, Doubt};
use crate::names::gpu_label;
use crate::plan::{Plan, select_gpus};
use crate::report::Verdict;

/// No step takes more than a tenth of a second on healthy hardware.
const DEADLINE: Duration = Duration::from_secs(10);
const SIMULATED_DEADLINE: Duration = Duration::from_secs(3);
/// Without persistence mode, the driver can take many seconds to wake each GPU.
const START_UP_DEADLINES: u32 = 12;
/// The wait before each further look at a slow result, to let a disturbance pass.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(2)];
/// Less than any CUDA context takes. In a container this is the only sign of an outside process.
const IDLE_MEMORY_BYTES: u64 = 256 << 20;

/// Whether the user has asked the run to end.
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn on_signals() -> Result<Self> {
        let asked = Arc::new(AtomicBool::new(false));
        // A second Ctrl-C skips the orderly stop; the workers die with us.
        flag::register_conditional_shutdown(
            SIGINT,
            Verdict::Inconclusive.exit_status().into(),
            asked.clone(),
        )?;
        for signal in [SIGINT, SIGTERM] {
            flag::register(signal, asked.clone())?;
        }
        // With a handler, a file size limit is an error like a full disk, and not a kill.
        flag::register(SIGXFSZ, Arc::default())?;
        Ok(Self(asked))
    }

    fn reason(&self) -> Option<String> {
        self.0.load(Ordering::Relaxed).then(|| "it was interrupted".into())
    }
}

pub struct Run<'a> {
    pub plan: &'a Plan,
    pub gpu_selectors: &'a [String],
    /// Test GPUs that others are using.
    pub force: bool,
    pub stop: Stop,
}

enum Discovery {
    Found(WorkerId, Host, Vec<GpuInfo>),
    Unavailable(Unavailable),
    Stopped(String),
}

impl Run<'_> {
    /// An error is the user's, and comes before anything is measured. All else is in the journal.
    pub fn execute(&self, pool: &mut Pool, journal: &mut Journal) -> Result<()> {
        let usual = if journal.history.header.simulated { SIMULATED_DEADLINE } else { DEADLINE };
        let deadline = self.plan.deadline.unwrap_or(usual);
        let stopped = match self.discover(pool, deadline * START_UP_DEADLINES) {
            Discovery::Found(spare, host, gpus) => {
                let chosen = select_gpus(self.gpu_selectors, &gpus)?;
                let device = |(index, info)| Device {
                    name: gpu_label(index),
                    selected: chosen.contains(&index),
                    info,
                };
                journal.record(Event::Inventory {
                    host,
                    gpus: gpus.into_iter().enumerate().map(device).collect(),
                });
                let copies = self.plan.checks().any(|check| check.id == HOST_COPY);
                let host_buffer =
                    if copies { self.plan.parameters.host_buffer } else { HostBuffer::Minimal };
                self.measure(Supervisor::new(journal, pool, spare, deadline, host_buffer)).err()
            }
            Discovery::Unavailable(reason) => {
                journal.record(Event::Unavailable { reason });
                None
            }
            Discovery::Stopped(reason) => Some(reason),
        };
        pool.stop_all();
        journal.end(stopped);
        Ok(())
    }

    fn discover(&self, pool: &mut Pool, deadline: Duration) -> Discovery {
        let no_driver = |why: String| Discovery::Unavailable(Unavailable::NoDriver(clip(why)));
        let worker = match pool.spawn() {
            Ok(worker) => worker,
            Err(error) => return Discovery::Stopped(format!("cannot start a worker: {error}")),
        };
        pool.send(worker, &Command::Discover);
        let mut gpus = Vec::new();
        while pool.clock < deadline {
            if let Some(reason) = self.stop.reason() {
                return Discovery::Stopped(reason);
            }
            match pool.poll().map(|(_, news)| news) {
                None => {}
                Some(News::Reply(Reply::Gpu(gpu))) => gpus.push(gpu),
                Some(News::Reply(Reply::Discovered(Ok(host)))) => {
                    return Discovery::Found(worker, host, gpus);
                }
                Some(News::Reply(Reply::Discovered(Err(reason)))) => {
                    return Discovery::Unavailable(reason);
                }
                Some(_) => return no_driver("the process that started it died".into()),
            }
        }
        no_driver(format!("it gave no answer in {} s", deadline.as_secs()))
    }

    fn measure(&self, mut supervisor: Supervisor) -> Result<(), String> {
        let devices = supervisor.devices();
        for (gpu, device) in devices.iter().enumerate() {
            let busy =
                |users: &Users| users.processes > 0 || users.memory_bytes > IDLE_MEMORY_BYTES;
            if let Some(users) = device.info.users.filter(|users| busy(users) && !self.force) {
                supervisor.set_aside(gpu, SetAside::InUse(users));
            }
            for task in self.plan.checks().flat_map(|check| self.tasks(check, 1)) {
                supervisor.add(gpu, task);
            }
        }
        supervisor.run(Duration::ZERO, &self.stop)?;

        for (attempt, pause) in (2..).zip(RETRY_PAUSES) {
            let doubts = judge::doubts(&supervisor.journal.history);
            if doubts.is_empty() {
                break;
            }
            supervisor.progress.say("Measuring slow results again");
            for (gpu, device) in devices.iter().enumerate() {
                for task in self.plan.checks().flat_map(|check| self.tasks(check, attempt)) {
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
            supervisor.run(pause, &self.stop)?;
        }
        Ok(())
    }

    fn tasks(&self, check: &'static Check, attempt: u32) -> impl Iterator<Item = Task> + use<> {
        (check.work)(&self.plan.parameters).into_iter().map(move |work| Task {
            check,
            work,
            attempt,
        })
    }
}
