//! The dispatcher starts each job once its executors and claims are free, releases its barrier, and
//! holds it to its deadline.
//!
//! It is a state machine. It takes news and the time, and gives actions. It touches no process, socket,
//! file or clock, so its tests never wait.

mod messages;
mod running;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitStatus;
use std::time::Duration;

pub use messages::{Action, Activity, News};
use rackqual_model::barrier::Release;
use rackqual_model::catalogue::{Catalogue, Role};
use rackqual_model::job::{Coupling, Executor, Job, Participant, Purpose};
use rackqual_model::journal::{Event, History, SetAside, Task};
use rackqual_shared::watchdog::Watchdog;
use rackqual_shared::wire::task::{Awaits, Envelope, Instruction, Update};
use rackqual_shared::wire::{Failure, FailureKind};
use rackqual_shared::worker;

use self::running::{Running, Seat, State};

/// A GPU that hangs again under a new worker is not going to recover.
const MOST_HANGS: u32 = 2;

/// Names a job that has been handed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(u64);

/// An executor that is in none of these states is closed.
enum Link {
    /// An agent's link has timeouts of its own, and so no watchdog.
    Opening(Option<Watchdog>),
    Open,
    /// `died` if it went by itself, so that its exit status is the failure of whatever it was doing.
    Closing {
        died: bool,
        was_opening: bool,
    },
}

struct Waiting {
    ticket: Ticket,
    job: Job,
    not_before: Duration,
}

pub struct Dispatcher {
    catalogue: &'static Catalogue,
    deadline: Duration,
    seed: u64,
    /// The journal's next job id.
    next_id: usize,
    tickets: u64,
    now: Duration,
    waiting: Vec<Waiting>,
    running: Vec<Running>,
    links: BTreeMap<Executor, Link>,
    hangs: BTreeMap<Executor, u32>,
    set_aside: BTreeSet<String>,
    actions: Vec<Action>,
}

/// Such a participant runs even if its part has been set aside.
fn only_reads(participant: &Participant) -> bool {
    participant.executor == Executor::Probe
}

fn uses_a_gpu(job: &Job) -> bool {
    job.participants.iter().any(|participant| matches!(participant.executor, Executor::Gpu(_)))
}

/// The others are ready for work as soon as they are started.
fn must_be_opened(executor: &Executor) -> bool {
    matches!(executor, Executor::Gpu(_) | Executor::Agent(_))
}

impl Dispatcher {
    pub fn new(history: &History, deadline: Duration) -> Self {
        let mut dispatcher = Self {
            catalogue: history.catalogue,
            deadline,
            seed: history.header.seed,
            next_id: history.jobs_started,
            tickets: 0,
            now: Duration::ZERO,
            waiting: Vec::new(),
            running: Vec::new(),
            links: BTreeMap::new(),
            hangs: BTreeMap::new(),
            set_aside: BTreeSet::new(),
            actions: Vec::new(),
        };
        dispatcher.resume(history);
        dispatcher
    }

    /// Takes up the journal's list of parts that are set aside, which resuming a run shortens.
    pub fn resume(&mut self, history: &History) {
        self.set_aside = history.set_aside.keys().cloned().collect();
    }

    pub fn now(&self) -> Duration {
        self.now
    }

    pub fn submit(&mut self, mut job: Job) -> Ticket {
        self.tickets += 1;
        let ticket = Ticket(self.tickets);
        job.participants.retain(|it| only_reads(it) || !self.set_aside.contains(&it.part));
        if !job.participants.is_empty() {
            self.waiting.push(Waiting { ticket, not_before: self.now + job.delay, job });
        }
        ticket
    }

    pub fn is_done(&self, ticket: Ticket) -> bool {
        self.waiting.iter().all(|it| it.ticket != ticket)
            && self.running.iter().all(|it| it.ticket != ticket)
    }

    /// Nothing more starts on the part.
    pub fn set_aside(&mut self, part: &str, reason: SetAside) {
        self.set_aside.insert(part.into());
        for Waiting { job, .. } in &mut self.waiting {
            job.participants.retain(|it| only_reads(it) || it.part != part);
        }
        self.waiting.retain(|waiting| !waiting.job.participants.is_empty());
        self.actions.push(Action::Record(Event::SetAside { device: part.into(), reason }));
        self.show(part, Activity::SetAside);
        self.close(&Executor::Gpu(part.into()));
    }

    /// It is opened again if a later job needs it.
    pub fn close(&mut self, executor: &Executor) {
        self.begin_closing(executor, false);
    }

    pub fn show(&mut self, part: &str, activity: Activity) {
        self.actions.push(Action::Show(part.into(), activity));
    }

    /// Lets the time pass until `now`, and gives all that is to be done.
    pub fn poll(&mut self, now: Duration) -> Vec<Action> {
        self.now = now;
        self.enforce_deadlines();
        self.release_barriers();
        self.open_executors();
        self.start_jobs();
        std::mem::take(&mut self.actions)
    }

    pub fn hear(&mut self, executor: &Executor, news: News, now: Duration) {
        self.now = now;
        match (self.links.get(executor), news) {
            (Some(Link::Closing { .. }), News::Closed(status)) => self.closed(executor, status),
            (_, News::Released(release)) => self.others_arrived(&release),
            (None | Some(Link::Closing { .. }), _) | (_, News::Closed(_)) => {}
            (_, News::HungUp) => self.begin_closing(executor, true),
            (_, News::Unreachable(reason, failure)) => self.unreachable(executor, reason, failure),
            (Some(Link::Opening(_)), News::Update(Update::Finished(Ok(())))) => {
                self.links.insert(executor.clone(), Link::Open);
            }
            (Some(Link::Opening(_)), News::Update(Update::Finished(Err(failure)))) => {
                self.cannot_open(executor, &SetAside::CannotOpen(failure));
            }
            (_, News::Answered(record)) => {
                if let Some((job, place)) = self.seat_of(executor) {
                    self.running[job].seats[place].observations.push(record);
                }
            }
            (_, News::Update(update)) => match self.seat_of(executor) {
                Some((job, place)) => self.update(job, place, update),
                // It spoke out of turn.
                None => self.begin_closing(executor, true),
            },
        }
    }

    /// The running job that the executor is at work for, and its place in that job.
    fn seat_of(&self, executor: &Executor) -> Option<(usize, usize)> {
        self.running.iter().enumerate().find_map(|(job, it)| Some((job, it.place_of(executor)?)))
    }

    fn open_executors(&mut self) {
        for participant in self.waiting.iter().flat_map(|waiting| &waiting.job.participants) {
            let executor = &participant.executor;
            if must_be_opened(executor) && !self.links.contains_key(executor) {
                let watchdog =
                    Watchdog::new(self.deadline, "the driver", Awaits::Software, self.now);
                let watchdog = matches!(executor, Executor::Gpu(_)).then_some(watchdog);
                self.links.insert(executor.clone(), Link::Opening(watchdog));
                self.actions.push(Action::Open(executor.clone()));
                self.actions.push(Action::Show(participant.part.clone(), Activity::Opening));
            }
        }
    }

    fn can_start(&self, Waiting { job, not_before, .. }: &Waiting) -> bool {
        let is_free = |Participant { executor, .. }: &Participant| {
            let is_ready = match self.links.get(executor) {
                Some(link) => matches!(link, Link::Open),
                None => !must_be_opened(executor),
            };
            is_ready && self.seat_of(executor).is_none()
        };
        let gpus_are_busy = || {
            let mut all =
                self.running.iter().map(|it| &it.job).chain(self.waiting.iter().map(|it| &it.job));
            all.any(|other| uses_a_gpu(other) && !other.needs_every_gpu())
        };
        // Opening a GPU keeps a core busy, and pins much of the host's memory.
        let is_opening = |(executor, link): (&Executor, &Link)| {
            matches!((executor, link), (Executor::Gpu(_), Link::Opening(_)))
        };
        *not_before <= self.now
            && !(job.uses(&Executor::Host) && self.links.iter().any(is_opening))
            && job.participants.iter().all(is_free)
            && !self.running.iter().any(|running| running.job.conflicts_with(job))
            && !(job.needs_every_gpu() && gpus_are_busy())
    }

    /// Should a job bring the machine down, the journal names it: all the starts are recorded first.
    fn start_jobs(&mut self) {
        let (mut starts, mut index) = (Vec::new(), 0);
        while let Some(waiting) = self.waiting.get(index) {
            if !self.can_start(waiting) {
                index += 1;
                continue;
            }
            let Waiting { ticket, job, .. } = self.waiting.remove(index);
            let mut seats = Vec::new();
            for participant in &job.participants {
                let seed = job.seed(self.seed, &participant.part);
                let task = Task { seed, work: participant.work.clone() };
                seats.push(self.seat(job.purpose, participant, &task));
                starts.push(Action::Start(participant.executor.clone(), task));
            }
            self.running.push(Running { ticket, job, started: self.now, seats });
        }
        self.actions.append(&mut starts);
    }

    fn seat(&mut self, purpose: Purpose, participant: &Participant, task: &Task) -> Seat {
        self.links.insert(participant.executor.clone(), Link::Open);
        let first_step = match participant.executor {
            Executor::Gpu(_) => Some(("the first step", Awaits::Hardware)),
            Executor::Host => Some(("the worker", Awaits::Software)),
            Executor::Probe => Some(("the driver", Awaits::Software)),
            Executor::Agent(_) | Executor::OtherRanks => None,
        };
        let watchdog =
            first_step.map(|(step, awaits)| Watchdog::new(self.deadline, step, awaits, self.now));
        let mut seat = Seat { id: None, watchdog, state: State::Working, observations: Vec::new() };
        if let Purpose::Check { check, attempt } = purpose {
            let (id, check, device) = (self.next_id, check.id.into(), participant.part.clone());
            self.actions.push(Action::Record(Event::Start {
                id,
                check,
                device,
                attempt,
                job: task.clone(),
            }));
            (seat.id, self.next_id) = (Some(id), id + 1);
        }
        seat
    }

    fn update(&mut self, job: usize, place: usize, update: Update) {
        let running = &mut self.running[job];
        let seat = &mut running.seats[place];
        seat.watchdog.iter_mut().for_each(|watchdog| watchdog.hear(&update, self.now));
        match update {
            Update::Finished(_) if matches!(seat.state, State::Leaving) => {
                self.end(job, place, Ok(()))
            }
            _ if matches!(seat.state, State::Leaving) => {}
            Update::Finished(outcome) => self.end(job, place, outcome),
            Update::Arrived(token) => seat.state = State::AtBarrier(token),
            Update::Observed(envelope) => self.observe(job, place, &envelope),
            // The two ends of some traffic share one line, which is the sender's.
            Update::Step { .. } if running.job.coupling == Coupling::Traffic && place > 0 => {}
            Update::Step { name: step, done, .. } => {
                let part = running.job.participants[place].part.clone();
                let shown = running.title().map(|title| Activity::Step { title, step, done });
                self.actions.extend(shown.map(|activity| Action::Show(part, activity)));
            }
            Update::Cue(cue) => {
                let all = running.job.participants.iter().zip(&running.seats).enumerate();
                let others = all
                    .filter(|(at, (_, seat))| *at != place && matches!(seat.state, State::Working));
                for (_, (other, _)) in others {
                    self.actions.push(Action::Instruct(
                        other.executor.clone(),
                        Instruction::Cue(cue.clone()),
                    ));
                }
            }
        }
    }

    /// An observation that the journal could not give back ends the task, so that it is never lost quietly.
    fn observe(&mut self, job: usize, place: usize, envelope: &Envelope) {
        let running = &mut self.running[job];
        let record = self.catalogue.unpack_observation(envelope).ok().filter(|record| {
            let Purpose::Check { check, .. } = running.job.purpose else { return true };
            self.catalogue.unknown_metric(check, record).is_none() && record.survives_json()
        });
        let seat = &mut running.seats[place];
        match (record, seat.id) {
            (Some(observation), Some(id)) => {
                self.actions.push(Action::Record(Event::Observation { id, observation }));
            }
            (Some(observation), None) => seat.observations.push(observation),
            (None, _) => {
                let executor = running.job.participants[place].executor.clone();
                let sender =
                    if matches!(executor, Executor::Agent(_)) { "agent" } else { "worker" };
                let detail = format_args!("the {sender} sent what this rackqual cannot record");
                self.end(job, place, Err(Failure::software(detail)));
                self.close(&executor);
            }
        }
    }

    fn end(&mut self, job: usize, place: usize, outcome: Result<(), Failure>) {
        let running = &mut self.running[job];
        let Participant { part, executor, .. } = running.job.participants[place].clone();
        let (failure, is_traffic) =
            (outcome.clone().err(), running.job.coupling == Coupling::Traffic);
        let was_cancelled =
            matches!(running.seats[place].state, State::Leaving) && failure.is_none();
        (running.seats[place].state, running.seats[place].watchdog) = (State::Ended(outcome), None);
        if let (Some(id), Some(title)) = (running.seats[place].id, running.title()) {
            let is_quiet = running.job.is_quiet
                || is_traffic && (place > 0 || was_cancelled)
                || matches!(running.job.purpose, Purpose::Check { check, .. } if check.role == Role::BurnIn);
            let seconds = (self.now - running.started).as_secs_f64();
            self.actions.push(Action::Record(Event::Finish { id, failure: failure.clone() }));
            let ended = Activity::Ended { title, seconds, failure: failure.clone(), is_quiet };
            self.actions.push(Action::Show(part, ended));
        }
        if is_traffic && failure.is_some() {
            for (other, seat) in running.job.participants.iter().zip(&mut running.seats) {
                if matches!(seat.state, State::Working | State::AtBarrier(_)) {
                    seat.state = State::Leaving;
                    self.actions.push(Action::Cancel(other.executor.clone()));
                }
            }
        }
        let is_spent = failure.is_some() || running.job.ends_its_workers;
        if running.has_ended() {
            let running = self.running.remove(job);
            if let Purpose::Probe(summarise) = running.job.purpose {
                self.actions.push(Action::Summarise(summarise, running.into_answers()));
            }
        }
        // After an error, a CUDA context may refuse everything. An agent has a new worker for each task.
        if is_spent && !matches!(executor, Executor::Agent(_)) {
            self.close(&executor);
        }
    }

    fn release_barriers(&mut self) {
        for job in 0..self.running.len() {
            let running = &mut self.running[job];
            let Some(mut tokens) = running.tokens() else { continue };
            if running.job.coupling == Coupling::BarrierAcrossControllers {
                let arrived =
                    running.seats.iter_mut().filter(|it| matches!(it.state, State::AtBarrier(_)));
                arrived.for_each(|seat| seat.state = State::AwaitingOtherRanks);
                self.actions.extend(tokens.pop().map(Action::AskOtherRanks));
            } else {
                self.release(job, &Release::of(tokens));
            }
        }
    }

    fn others_arrived(&mut self, release: &Release) {
        let awaits = |seat: &Seat| matches!(seat.state, State::AwaitingOtherRanks);
        if let Some(job) = self.running.iter().position(|running| running.seats.iter().any(awaits))
        {
            self.release(job, release);
        }
    }

    fn release(&mut self, job: usize, release: &Release) {
        let running = &mut self.running[job];
        for (participant, seat) in running.job.participants.iter().zip(&mut running.seats) {
            if matches!(seat.state, State::AtBarrier(_) | State::AwaitingOtherRanks) {
                seat.state = State::Working;
                seat.watchdog.iter_mut().for_each(|watchdog| watchdog.release(self.now));
                let instruct = |it| Action::Instruct(participant.executor.clone(), it);
                self.actions.extend(release.instructions().map(instruct));
            }
        }
    }

    /// The executors that have been silent for too long, each with the failure that a poll will give it.
    pub fn overdue(&self, now: Duration) -> Vec<(Executor, Failure)> {
        let opening = self.links.iter().filter_map(|(executor, link)| match link {
            Link::Opening(Some(watchdog)) => Some((executor, watchdog)),
            _ => None,
        });
        let seats = self.running.iter().flat_map(|it| it.job.participants.iter().zip(&it.seats));
        let working = seats.filter_map(|(it, seat)| Some((&it.executor, seat.watchdog.as_ref()?)));
        opening
            .chain(working)
            .filter_map(|(executor, watchdog)| Some((watchdog.expired(now)?, executor)))
            .map(|(failure, executor)| (executor.clone(), failure))
            .collect()
    }

    fn enforce_deadlines(&mut self) {
        for (executor, failure) in self.overdue(self.now) {
            let Some((job, place)) = self.seat_of(&executor) else {
                self.cannot_open(&executor, &SetAside::CannotOpen(failure));
                continue;
            };
            let hangs = self.hangs.entry(executor.clone()).or_default();
            *hangs += u32::from(failure.kind == FailureKind::Hang);
            let keeps_hanging = *hangs >= MOST_HANGS;
            self.end(job, place, Err(failure));
            if let (Executor::Gpu(gpu), true) = (&executor, keeps_hanging) {
                self.set_aside(gpu, SetAside::KeepsHanging);
            }
        }
    }

    /// Sets aside every part that is waiting for the executor.
    fn cannot_open(&mut self, executor: &Executor, reason: &SetAside) {
        let all = self.waiting.iter().flat_map(|waiting| &waiting.job.participants);
        let parts = all.filter(|it| it.executor == *executor).map(|it| it.part.clone());
        for part in parts.collect::<BTreeSet<String>>() {
            self.set_aside(&part, reason.clone());
        }
        self.close(executor);
    }

    fn unreachable(&mut self, agent: &Executor, reason: SetAside, failure: Failure) {
        let Some((job, place)) = self.seat_of(agent) else {
            return self.cannot_open(agent, &reason);
        };
        let part = self.running[job].job.participants[place].part.clone();
        if matches!(self.running[job].seats[place].state, State::Leaving) {
            self.end(job, place, Ok(()));
        } else {
            self.end(job, place, Err(failure));
            self.set_aside(&part, reason);
        }
        self.close(agent);
    }

    fn begin_closing(&mut self, executor: &Executor, died: bool) {
        let was_opening = match self.links.get(executor) {
            None | Some(Link::Closing { .. }) => return,
            Some(link) => matches!(link, Link::Opening(_)),
        };
        if let Some((job, place)) = self.seat_of(executor) {
            let seat = &mut self.running[job].seats[place];
            (seat.state, seat.watchdog) = (State::Leaving, None);
        }
        self.links.insert(executor.clone(), Link::Closing { died, was_opening });
        self.actions.push(Action::Close(executor.clone()));
    }

    fn closed(&mut self, executor: &Executor, status: Option<ExitStatus>) {
        let Some(Link::Closing { died, was_opening }) = self.links.remove(executor) else { return };
        let failure = worker::died("its", status);
        if let Some((job, place)) = self.seat_of(executor) {
            self.end(job, place, Err(failure));
        } else if died && was_opening {
            self.cannot_open(executor, &SetAside::CannotOpen(failure));
        }
        if let (Executor::Gpu(gpu), None) = (executor, status) {
            self.set_aside(gpu, SetAside::WorkerWillNotDie);
        }
    }
}
