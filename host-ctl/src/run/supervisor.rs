//! Keeps a worker on each GPU, feeds it jobs and holds it to its deadline.

use std::process::ExitStatus;
use std::time::Duration;

use rackqual_shared::wire::peers::Token;
use rackqual_shared::wire::{Command, Failure, FailureKind, HostBuffer, Name, Reply, Work, clip};
use rackqual_shared::worker;

use super::fabric::Hub;
use super::pool::{News, Pool, WorkerId};

use super::schedule::{Need, Schedule, Task};
use super::{START_UP_DEADLINES, Scene};
use crate::journal::{Device, Event, SetAside};
use crate::workloads::{LOADING_CUBLAS, Meeting};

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
    /// Its token, while it waits for the rest of its crew.
    offer: Option<Token>,
}

struct Slot {
    device: Device,
    worker: Option<WorkerId>,
    state: State,
    last_heard: Duration,
    hangs: u32,
}

impl Slot {
    /// `None` unless it is in a crew.
    fn offer(&self) -> Option<&Option<Token>> {
        match &self.state {
            State::Running(Running { task: Task { work: Work::Crew(_), .. }, offer, .. }) => {
                Some(offer)
            }
            _ => None,
        }
    }
}

pub struct Supervisor<'a, 'b> {
    scene: &'a Scene<'b>,
    pool: &'a mut Pool,
    host_buffer: HostBuffer,
    schedule: Schedule,
    slots: Vec<Slot>,
    /// While a crew's other ranks are in other processes.
    pub hub: Option<Hub>,
}

impl<'a, 'b> Supervisor<'a, 'b> {
    /// `spare` is a worker that has already started the driver.
    pub fn new(
        scene: &'a Scene<'b>,
        pool: &'a mut Pool,
        mut spare: Option<WorkerId>,
        host_buffer: HostBuffer,
    ) -> Self {
        let journal = scene.journal();
        let slot = |device: &Device| Slot {
            device: device.clone(),
            worker: spare.take(),
            state: if journal.history.set_aside.contains_key(&device.name) {
                State::SetAside
            } else {
                State::Closed
            },
            last_heard: Duration::ZERO,
            hangs: 0,
        };
        let slots: Vec<Slot> = journal.history.selected().map(slot).collect();
        Self {
            schedule: Schedule::new(slots.iter().map(|slot| slot.device.info.numa_node)),
            scene,
            pool,
            host_buffer,
            slots,
            hub: None,
        }
    }

    pub fn add(&mut self, gpu: usize, task: Task) {
        let slot = &self.slots[gpu];
        if !matches!(slot.state, State::SetAside)
            && !self.scene.journal().history.has_run(&slot.device.name, &task)
        {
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
        self.scene.journal().record(Event::SetAside { device: slot.device.name.clone(), reason });
        self.scene.progress.set_aside(gpu);
    }

    /// Waits for `pause`, then runs every task. An error says why it stopped early.
    pub fn run(&mut self, pause: Duration) -> Result<(), String> {
        let begin = self.pool.clock + pause;
        loop {
            if let Some(reason) = self.scene.reason_to_stop() {
                return Err(reason);
            }
            self.enforce_deadlines();
            self.release_if_all_arrived();
            self.meet_if_all_offered();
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
                    self.scene.progress.status(gpu, "starting");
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
            let (id, job) = self.scene.journal().start(&slot.device.name, &task);
            commands.extend(slot.worker.map(|worker| (worker, Command::Run(job))));
            slot.last_heard = self.pool.clock;
            slot.state = State::Running(Running {
                id,
                task,
                step: clip("the first step"),
                started: self.pool.clock,
                arrived: None,
                offer: None,
            });
        }
        if !commands.is_empty() {
            // Should a job bring the machine down, the journal names it.
            self.scene.journal().sync();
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
                self.scene.progress.step(gpu, &running.task, &step, done);
                running.step = step;
            }
            (News::Reply(Reply::Observed(observation)), State::Running(running)) => {
                self.scene.journal().record(Event::Observation { id: running.id, observation });
            }
            (News::Reply(Reply::Arrived(value)), State::Running(running)) => {
                running.arrived = Some(value)
            }
            (News::Reply(Reply::Meet(token)), State::Running(running)) => {
                running.offer = Some(token)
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
            self.conclude(gpu, *was, Some(worker::died("its", status)));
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
                self.scene.progress.finished(gpu, &running.task, seconds, failure.as_ref());
                if self.schedule.pending(gpu) == 0 {
                    self.scene.progress.done(gpu);
                }
                self.scene.journal().record(Event::Finish { id: running.id, failure });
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
                State::Opening if silence > self.scene.deadline * START_UP_DEADLINES => {
                    Failure::software(format_args!("the driver gave no answer in {seconds} s"))
                }
                State::Running(Running { step, .. }) if step == LOADING_CUBLAS => {
                    if silence <= self.scene.deadline * START_UP_DEADLINES {
                        continue;
                    }
                    Failure::software(format_args!("cuBLAS did not load in {seconds} s"))
                }
                State::Running(Running { arrived: None, offer: None, step, .. })
                    if silence > self.scene.deadline =>
                {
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

    /// A meeting that some did not come to tells the others to give up.
    fn meet_if_all_offered(&mut self) {
        let mut crew: Vec<&mut Slot> =
            self.slots.iter_mut().filter(|slot| slot.offer().is_some()).collect();
        if crew.is_empty() || crew.iter().any(|slot| slot.offer() == Some(&None)) {
            return;
        }
        let taken = crew.iter_mut().filter_map(|slot| match &mut slot.state {
            State::Running(running) => running.offer.take(),
            _ => None,
        });
        let mut tokens: Vec<Token> = taken.collect();
        let Meeting { count, least, offers } = match (&mut self.hub, &tokens[..]) {
            (Some(hub), [_]) => hub.meet(self.scene, tokens.remove(0)),
            _ => Meeting::of(tokens),
        };
        let answer: Vec<Command> =
            offers.into_iter().map(Command::Offer).chain([Command::Met { count, least }]).collect();
        // Waiting for other ranks is no silence of the worker's.
        for slot in crew {
            slot.last_heard = self.pool.clock;
            slot.worker.into_iter().for_each(|worker| {
                answer.iter().for_each(|command| self.pool.send(worker, command))
            });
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
