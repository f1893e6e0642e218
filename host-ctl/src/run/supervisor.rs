//! Keeps a worker on each GPU, feeds it jobs and holds it to its deadline.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::ExitStatus;
use std::time::Duration;

use rackqual_shared::wire::{Command, Failure, FailureKind, HostBuffer, Job, Name, Reply, clip};

use super::pool::{News, Pool, WorkerId};
use super::progress::Progress;
use super::schedule::{Need, Schedule, Task};
use super::{START_UP_DEADLINES, Stop};
use crate::journal::{Device, Event, Journal, SetAside};

/// A GPU that hangs again under a new worker is not going to recover.
const MOST_HANGS: u32 = 2;

enum State {
    Closed,
    Opening,
    Idle,
    Running(Running),
    /// `died` is the state that the worker vanished in; its exit status tells why.
    Stopping {
        died: Option<Box<State>>,
    },
    SetAside,
}

struct Running {
    id: usize,
    task: Task,
    step: Name,
    started: Duration,
    /// Its value, while it waits for the other GPUs.
    arrived: Option<f64>,
}

struct Slot {
    device: Device,
    worker: Option<WorkerId>,
    state: State,
    last_heard: Duration,
    hangs: u32,
}

pub struct Supervisor<'a> {
    pub journal: &'a mut Journal,
    pub pool: &'a mut Pool,
    pub progress: Progress,
    pub deadline: Duration,
    pub host_buffer: HostBuffer,
    schedule: Schedule,
    slots: Vec<Slot>,
}

impl<'a> Supervisor<'a> {
    /// `spare` is a worker that has already started the driver.
    pub fn new(
        journal: &'a mut Journal,
        pool: &'a mut Pool,
        spare: WorkerId,
        deadline: Duration,
        host_buffer: HostBuffer,
    ) -> Self {
        let mut spare = Some(spare);
        let slot = |device: &Device| Slot {
            device: device.clone(),
            worker: spare.take(),
            state: State::Closed,
            last_heard: Duration::ZERO,
            hangs: 0,
        };
        let slots: Vec<Slot> = journal.history.selected().map(slot).collect();
        Self {
            progress: Progress::new(
                slots.iter().map(|slot| slot.device.name.clone()).collect(),
                journal.history.header.simulated,
            ),
            schedule: Schedule::new(slots.iter().map(|slot| slot.device.info.numa_node)),
            journal,
            pool,
            deadline,
            host_buffer,
            slots,
        }
    }

    pub fn devices(&self) -> Vec<Device> {
        self.slots.iter().map(|slot| slot.device.clone()).collect()
    }

    pub fn add(&mut self, gpu: usize, task: Task) {
        if !matches!(self.slots[gpu].state, State::SetAside) {
            self.schedule.add(gpu, task);
        }
    }

    pub fn set_aside(&mut self, gpu: usize, reason: SetAside) {
        let slot = &mut self.slots[gpu];
        slot.state = State::SetAside;
        if let Some(worker) = slot.worker.take() {
            self.pool.stop(worker);
        }
        self.schedule.abandon(gpu);
        self.journal.record(Event::SetAside { device: slot.device.name.clone(), reason });
        self.progress.set_aside(gpu);
    }

    /// Waits for `pause`, then runs every task. An error says why it stopped early.
    pub fn run(&mut self, pause: Duration, stop: &Stop) -> Result<(), String> {
        let begin = self.pool.clock + pause;
        loop {
            if let Some(reason) = stop.reason().or_else(|| self.journal.error.clone()) {
                return Err(reason);
            }
            self.enforce_deadlines();
            self.release_if_all_arrived();
            if self.pool.clock >= begin {
                self.open_gpus();
                self.start_jobs();
            }
            if self.schedule.is_done() {
                return Ok(());
            }
            if let Some((worker, news)) = self.pool.poll()
                && let Some(gpu) = self.slots.iter().position(|slot| slot.worker == Some(worker))
            {
                self.hear(gpu, news);
            }
        }
    }

    fn open_gpus(&mut self) {
        for gpu in 0..self.slots.len() {
            let slot = &mut self.slots[gpu];
            if !matches!(slot.state, State::Closed) || self.schedule.pending(gpu) == 0 {
                continue;
            }
            match slot.worker.map_or_else(|| self.pool.spawn(), Ok) {
                Ok(worker) => {
                    let uuid = slot.device.info.uuid.clone();
                    self.pool.send(worker, &Command::Open { uuid, host_buffer: self.host_buffer });
                    (slot.worker, slot.state, slot.last_heard) =
                        (Some(worker), State::Opening, self.pool.clock);
                    self.progress.status(gpu, "starting");
                }
                Err(error) => {
                    let failure = Failure::software(format_args!("starting a worker: {error}"));
                    self.set_aside(gpu, SetAside::CannotOpen(failure));
                }
            }
        }
    }

    fn start_jobs(&mut self) {
        let started = self.schedule.start(|gpu| matches!(self.slots[gpu].state, State::Idle));
        let mut commands = Vec::new();
        for (gpu, task) in started {
            let slot = &mut self.slots[gpu];
            let (id, device) = (self.journal.history.jobs.len(), slot.device.name.clone());
            let job = Job {
                seed: job_seed(self.journal.history.header.seed, &device, &task),
                work: task.work.clone(),
            };
            commands.extend(slot.worker.map(|worker| (worker, Command::Run(job.clone()))));
            self.journal.record(Event::Start {
                id,
                check: task.check.id.into(),
                device,
                attempt: task.attempt,
                job,
            });
            slot.last_heard = self.pool.clock;
            slot.state = State::Running(Running {
                id,
                task,
                step: clip("the first step"),
                started: self.pool.clock,
                arrived: None,
            });
        }
        if !commands.is_empty() {
            // Should a job bring the machine down, the journal names it.
            self.journal.sync();
            commands.iter().for_each(|(worker, command)| self.pool.send(*worker, command));
        }
    }

    fn hear(&mut self, gpu: usize, news: News) {
        let slot = &mut self.slots[gpu];
        slot.last_heard = self.pool.clock;
        match (news, &mut slot.state) {
            (News::Stopped(status), _) => self.stopped(gpu, status),
            (News::Reply(Reply::Finished(Ok(()))), State::Opening) => slot.state = State::Idle,
            (News::Reply(Reply::Finished(Err(failure))), State::Opening) => {
                self.set_aside(gpu, SetAside::CannotOpen(failure))
            }
            (News::Reply(Reply::Progress { step, done }), State::Running(running)) => {
                self.progress.step(gpu, &running.task, &step, done);
                running.step = step;
            }
            (News::Reply(Reply::Observed(observation)), State::Running(running)) => {
                self.journal.record(Event::Observation { id: running.id, observation });
            }
            (News::Reply(Reply::Arrived(value)), State::Running(running)) => {
                running.arrived = Some(value)
            }
            (News::Reply(Reply::Finished(outcome)), State::Running(_)) => {
                let was = std::mem::replace(&mut slot.state, State::Idle);
                // After an error, a CUDA context may refuse everything.
                if outcome.is_err() {
                    self.retire(gpu, None);
                }
                self.conclude(gpu, was, outcome.err());
            }
            // It hung up, or spoke out of turn.
            (News::HungUp | News::Reply(_), state) => {
                let was = std::mem::replace(state, State::Closed);
                self.retire(gpu, Some(Box::new(was)));
            }
        }
    }

    fn retire(&mut self, gpu: usize, died: Option<Box<State>>) {
        let slot = &mut self.slots[gpu];
        slot.state = State::Stopping { died };
        if let Some(worker) = slot.worker {
            self.pool.stop(worker);
        }
    }

    fn stopped(&mut self, gpu: usize, status: Option<ExitStatus>) {
        let slot = &mut self.slots[gpu];
        slot.worker = None;
        if let State::Stopping { died: Some(was) } =
            std::mem::replace(&mut slot.state, State::Closed)
        {
            let how = status.map_or("it stopped answering".into(), |status| status.to_string());
            let failure =
                Failure::new(FailureKind::WorkerDied, format_args!("its worker died ({how})"));
            self.conclude(gpu, *was, Some(failure));
        }
        if status.is_none() {
            self.set_aside(gpu, SetAside::WorkerWillNotDie);
        }
    }

    /// Records the end of whatever the GPU `was` doing.
    fn conclude(&mut self, gpu: usize, was: State, failure: Option<Failure>) {
        match (was, failure) {
            (State::Running(running), failure) => {
                self.schedule.finish(gpu);
                let seconds = (self.pool.clock - running.started).as_secs_f64();
                self.progress.finished(
                    gpu,
                    &running.task,
                    seconds,
                    failure.as_ref(),
                    self.schedule.pending(gpu),
                );
                self.journal.record(Event::Finish { id: running.id, failure });
            }
            (State::Opening, Some(failure)) => self.set_aside(gpu, SetAside::CannotOpen(failure)),
            _ => {}
        }
    }

    fn enforce_deadlines(&mut self) {
        for gpu in 0..self.slots.len() {
            let slot = &mut self.slots[gpu];
            let silence = self.pool.clock - slot.last_heard;
            let seconds = silence.as_secs();
            let failure = match &slot.state {
                State::Opening if silence > self.deadline * START_UP_DEADLINES => {
                    Failure::software(format_args!("the driver gave no answer in {seconds} s"))
                }
                State::Running(Running { arrived: None, step, .. }) if silence > self.deadline => {
                    slot.hangs += 1;
                    Failure::new(
                        FailureKind::Hang,
                        format_args!("{step} gave no answer within the deadline of {seconds} s"),
                    )
                }
                _ => continue,
            };
            let was = std::mem::replace(&mut slot.state, State::Closed);
            self.retire(gpu, None);
            self.conclude(gpu, was, Some(failure));
            if self.slots[gpu].hangs >= MOST_HANGS {
                self.set_aside(gpu, SetAside::KeepsHanging);
            }
        }
    }

    /// A GPU that has left the job, for whatever reason, is not waited for.
    fn release_if_all_arrived(&mut self) {
        let mut together = self.slots.iter().filter_map(|slot| match &slot.state {
            State::Running(running) if running.task.need() == Need::Everyone => {
                Some(running.arrived)
            }
            _ => None,
        });
        let Some(least) = together.try_fold(f64::MAX, |least, arrived| Some(least.min(arrived?)))
        else {
            return;
        };
        for slot in &mut self.slots {
            if let (State::Running(running), Some(worker)) = (&mut slot.state, slot.worker)
                && running.arrived.take().is_some()
            {
                slot.last_heard = self.pool.clock;
                self.pool.send(worker, &Command::Release(least));
            }
        }
    }
}

/// The same for the same `--seed` in whatever order jobs start, and different for every job.
fn job_seed(run_seed: u64, device: &str, task: &Task) -> u64 {
    let mut hasher = DefaultHasher::new();
    (run_seed, device, task.check.id, task.need() == Need::Everyone, task.attempt)
        .hash(&mut hasher);
    // JSON readers keep 53 bits.
    hasher.finish() >> 11
}
