//! Carrying out a plan. This process holds the deadlines and the journal, and never loads a driver.

mod agent;
mod burn_in;
mod crews;
mod dpu;
mod examiner;
mod fabric;
mod gpus;
mod nic;
mod pool;
mod progress;
mod resume;
mod schedule;
mod stop;
mod supervisor;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::Result;
pub use fabric::Place;
pub use pool::Pool;
pub use resume::same_plan;
pub use schedule::{Task, share_host_path};
pub use stop::Stop;

use self::agent::Caller;
use self::examiner::{BOOT, Examiner};
use self::gpus::Discovery;
use self::progress::Progress;
use crate::catalogue::Subject;
use crate::dpu::{Credentials, Path, Target};
use crate::journal::{Event, Journal, Survey};
use crate::names::{dpu_label, nic_label};
use crate::plan::Plan;

/// No step takes more than a tenth of a second on healthy hardware.
const DEADLINE: Duration = Duration::from_secs(10);
const SIMULATED_DEADLINE: Duration = Duration::from_secs(3);
/// Without persistence mode, the driver can take many seconds to wake each GPU.
const START_UP_DEADLINES: u32 = 12;
/// The wait before each further look at a slow result, to let a disturbance pass.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(2)];

pub struct Run<'a> {
    pub plan: &'a Plan,
    pub gpu_selectors: &'a [String],
    /// Test GPUs that others are using.
    pub force: bool,
    pub dpus: Vec<Target>,
    pub nics: Vec<Path>,
    pub survey: Survey,
    /// Among the ranks of `fabric.copy`.
    pub place: Option<Place>,
    /// For other ranks, and agents that are not our own.
    pub credentials: Option<Credentials>,
    pub stop: Stop,
}

/// What the GPUs' supervisor and each DPU's thread share.
struct Scene<'a> {
    plan: &'a Plan,
    deadline: Duration,
    progress: &'a Progress,
    stop: &'a Stop,
    journal: Mutex<&'a mut Journal>,
}

impl<'a> Scene<'a> {
    fn journal(&self) -> MutexGuard<'_, &'a mut Journal> {
        self.journal.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Never waits for the journal, whose disk may be slow.
    fn reason_to_stop(&self) -> Option<String> {
        self.stop.reason().or_else(|| self.journal.try_lock().ok()?.error.clone())
    }
}

impl Run<'_> {
    /// An error is the user's, and comes before anything is measured. All else is in the journal.
    pub fn execute(&self, pool: &mut Pool, journal: &mut Journal) -> Result<()> {
        let usual = if journal.history.header.simulated { SIMULATED_DEADLINE } else { DEADLINE };
        let deadline = self.plan.deadline.unwrap_or(usual);
        let wants_gpus = self.plan.terms.covers(Subject::Gpu)
            || self.nics.iter().any(|path| !path.from.route.is_remote());
        let mut examiner = Examiner { pool: pool.sibling(), worker: None };
        let passive = self.plan.terms.is_passive();
        let discovery = match wants_gpus {
            true => {
                gpus::discover(self, if passive { &mut examiner.pool } else { pool }, deadline)?
            }
            false => Discovery::NotNeeded,
        };
        resume::same_parts(&journal.history, &discovery, &self.survey)?;
        journal.resume(BOOT.clone());
        match &discovery {
            Discovery::Found(worker, host, gpus) => {
                examiner.worker = passive.then_some(*worker);
                if journal.history.host.is_none() {
                    journal.record(Event::Inventory { host: host.clone(), gpus: gpus.clone() });
                }
            }
            Discovery::Unavailable(reason) => {
                journal.record(Event::Unavailable { reason: reason.clone() })
            }
            Discovery::NotNeeded | Discovery::Stopped(_) => {}
        }
        if journal.history.survey.is_none() {
            journal.record(Event::Survey(Survey { boot: BOOT.clone(), ..self.survey.clone() }));
        }
        let stopped = match discovery {
            Discovery::Stopped(reason) => Some(reason),
            discovery => self.measure(pool, &mut examiner, journal, deadline, &discovery),
        };
        pool.stop_all();
        journal.end(stopped);
        Ok(())
    }

    /// Gives the reason, if it stopped early.
    fn measure(
        &self,
        pool: &mut Pool,
        examiner: &mut Examiner,
        journal: &mut Journal,
        deadline: Duration,
        discovery: &Discovery,
    ) -> Option<String> {
        let gpus: Vec<String> = journal.history.selected().map(|gpu| gpu.name.clone()).collect();
        let dpus: Vec<String> = (0..self.dpus.len()).map(dpu_label).collect();
        let nics: Vec<String> = (0..self.nics.len()).map(nic_label).collect();
        let credentials = self.credentials.as_ref();
        let progress = &match self.plan.only_measures() {
            true => Progress::quiet(),
            false => Progress::new(&gpus, &dpus, &nics, journal.history.header.simulated),
        };
        let scene = &Scene {
            plan: self.plan,
            deadline,
            progress,
            stop: &self.stop,
            journal: Mutex::new(journal),
        };
        examiner.read(scene);
        if self.plan.terms.is_passive() {
            return scene.reason_to_stop();
        }
        let stopped = thread::scope(|scope| {
            for ((lane, name), target) in (gpus.len()..).zip(&dpus).zip(&self.dpus) {
                let work = move || {
                    Caller::execute(scene, name, lane, credentials, |caller| {
                        caller.with_agent(&target.route, &mut |client, keys| {
                            dpu::qualify(caller, client, keys)
                        })
                    });
                };
                if let Err(error) = thread::Builder::new().spawn_scoped(scope, work) {
                    return Some(format!("cannot start a thread: {error}"));
                }
            }
            let Discovery::Found(spare, _, devices) = discovery else { return None };
            let stopped = gpus::measure(self, scene, pool, *spare, devices).err();
            // The GPUs are free while the DPUs go on.
            pool.stop_all();
            stopped
        });
        // Last and in turn, since a NIC needs a sound GPU, and may share its receiver's agent.
        for ((lane, name), path) in (gpus.len() + dpus.len()..).zip(&nics).zip(&self.nics) {
            if stopped.is_none() && scene.reason_to_stop().is_none() {
                Caller::execute(scene, name, lane, credentials, |caller| {
                    nic::qualify(caller, path)
                });
            }
        }
        let stopped = stopped
            .or_else(|| scene.reason_to_stop())
            .or_else(|| burn_in::carry_out(self, scene, pool, examiner).err());
        pool.stop_all();
        if stopped.is_none() {
            examiner.read(scene);
        }
        stopped.or_else(|| scene.reason_to_stop())
    }
}
