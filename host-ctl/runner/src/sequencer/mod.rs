//! The order of a run, and the one policy for retests. Like the dispatcher, it is a state machine.
//!
//! A run is a list of stages. A stage is some tracks that go on side by side. A track takes one set of
//! parts through a list of steps, and at each step asks the checks for their jobs.

mod stages;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use rackqual_checks::{Check, Plan, Turn, rulebook};
use rackqual_judge::Judge;
use rackqual_model::catalogue::{Role, Spec};
use rackqual_model::job::{
    Agents, Batch, Conclusion, Coupling, Executor, Job, Participant, Purpose,
};
use rackqual_model::journal::{History, Journal, SetAside};
use rackqual_model::machine::Part;

use crate::dispatcher::{Activity, Dispatcher, Ticket};
use crate::probes;

/// The wait before each retest of a slow result, to let a disturbance pass.
const RETEST_PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(2)];

#[derive(Clone, Copy)]
enum Step {
    /// Asks the part's agents what it is.
    Contact,
    /// Sets a NIC aside if it has no GPU to send from.
    FindSender,
    Read,
    /// Reads the GPUs, the rails and the node, whichever parts the track has.
    ReadNode,
    Measure,
    /// Of the checks on single parts. `done` is how many retests there have been.
    Retest {
        done: usize,
    },
    /// One check's follow-up work, and then the retests of it.
    FollowUp {
        check: &'static Spec,
        round: u32,
        retests: usize,
    },
}

struct Track {
    /// By label.
    parts: Vec<String>,
    /// The checks in this role have its follow-up steps, and decide what its GPUs' workers pin.
    role: Role,
    /// The checks that it asks for jobs.
    takes: fn(&Spec) -> bool,
    steps: VecDeque<Step>,
    tickets: Vec<Ticket>,
    not_before: Duration,
    conclusion: Option<Conclusion>,
    /// They are closed when the track ends.
    executors: BTreeSet<Executor>,
}

pub struct Sequencer<'a> {
    plan: &'a Plan,
    agents: &'a Agents,
    /// The first is under way.
    stages: VecDeque<Vec<Track>>,
    /// For the user, since they were last taken.
    pub announcements: Vec<String>,
}

impl<'a> Sequencer<'a> {
    pub fn new(plan: &'a Plan, agents: &'a Agents, history: &History) -> Self {
        Self { plan, agents, stages: stages::of(plan, history), announcements: Vec::new() }
    }

    /// The role of the checks whose turn it is. `None` once the run is over.
    pub fn role(&self) -> Option<Role> {
        Some(self.stages.front()?.first()?.role)
    }

    /// Moves on every track whose jobs have all ended. The journal must have all their events by now.
    pub fn advance(&mut self, journal: &mut Journal, dispatcher: &mut Dispatcher) {
        while let Some(mut tracks) = self.stages.pop_front() {
            tracks.retain_mut(|track| self.advance_track(track, journal, dispatcher));
            if !tracks.is_empty() {
                return self.stages.push_front(tracks);
            }
        }
    }

    /// `false` once the track has ended.
    fn advance_track(
        &mut self,
        track: &mut Track,
        journal: &mut Journal,
        dispatcher: &mut Dispatcher,
    ) -> bool {
        loop {
            track.tickets.retain(|&ticket| !dispatcher.is_done(ticket));
            if !track.tickets.is_empty() || dispatcher.now() < track.not_before {
                return true;
            }
            if let Some(event) =
                track.conclusion.take().and_then(|conclude| conclude(&journal.history))
            {
                journal.record(event);
            }
            let Some(step) = track.steps.pop_front() else { break };
            let batch = self.take_step(step, track, &journal.history, dispatcher);
            self.hand_over(batch, track, &journal.history, dispatcher);
        }
        track.executors.iter().for_each(|executor| dispatcher.close(executor));
        let is_in_use = |part: &&String| !journal.history.set_aside.contains_key(*part);
        for part in track.parts.iter().filter(is_in_use).filter(|_| !track.executors.is_empty()) {
            dispatcher.show(part, Activity::Done);
        }
        false
    }

    fn hand_over(
        &mut self,
        batch: Batch,
        track: &mut Track,
        history: &History,
        dispatcher: &mut Dispatcher,
    ) {
        self.announcements.extend(batch.announcement);
        (track.conclusion, track.not_before) =
            (batch.conclusion, dispatcher.now() + batch.least_time);
        if batch.then_read {
            track.steps.push_front(Step::ReadNode);
        }
        for job in batch.jobs.into_iter().filter_map(|job| still_to_do(job, history)) {
            let executors = job.participants.iter().map(|participant| participant.executor.clone());
            // The probe's worker stays, so that no later reading has to start the driver again.
            track.executors.extend(executors.filter(|executor| *executor != Executor::Probe));
            track.tickets.push(dispatcher.submit(job));
        }
    }

    fn take_step(
        &self,
        step: Step,
        track: &mut Track,
        history: &History,
        dispatcher: &mut Dispatcher,
    ) -> Batch {
        let judge = &Judge::new(rulebook(), history);
        let labels = if let Step::ReadNode = step {
            stages::whole_node(history)
        } else {
            track.parts.clone()
        };
        let parts: Vec<&Part> =
            labels.iter().filter_map(|label| judge.machine.part(label)).collect();
        let takes = track.takes;
        let turns =
            self.plan.chosen().filter(|(spec, _)| takes(spec)).filter_map(|(spec, check)| {
                let is_subject =
                    |part: &&Part| part.subject().is_some_and(|it| spec.subjects.contains(&it));
                let parts: Vec<&Part> = parts.iter().copied().filter(is_subject).collect();
                let (plan, agents, has_parts) = (self.plan, self.agents, !parts.is_empty());
                has_parts.then_some((
                    check,
                    Turn { judge, plan, agents, check: spec, parts, attempt: 1, round: 0 },
                ))
            });
        let from_all = |jobs: Vec<Job>| Batch::from(jobs);
        match step {
            Step::Contact => from_all(
                parts.iter().filter_map(|part| probes::contact(part, self.agents)).collect(),
            ),
            Step::FindSender => {
                let is_local = |nic: &&&Part| {
                    self.agents.of_nic(nic.name).is_some_and(|it| it.sender.is_on_this_host)
                };
                let waiting = parts
                    .iter()
                    .filter(is_local)
                    .filter(|nic| !history.set_aside.contains_key(nic.name));
                for nic in waiting.filter(|_| judge.sound_gpus().is_empty()) {
                    dispatcher.set_aside(nic.name, SetAside::NoSoundGpu);
                }
                Batch::default()
            }
            Step::Read | Step::ReadNode => {
                from_all(turns.flat_map(|(check, turn)| check.readings(&turn)).collect())
            }
            Step::Measure => from_all(turns.flat_map(|(check, turn)| check.jobs(&turn)).collect()),
            Step::Retest { done } => {
                let Some(batch) =
                    self.retest(turns.filter(|(_, turn)| !turn.check.is_between_gpus()), done)
                else {
                    return Batch::default();
                };
                track.steps.push_front(Step::Retest { done: done + 1 });
                batch
            }
            Step::FollowUp { check: spec, round, retests } => {
                let Some((check, turn)) =
                    turns.into_iter().find(|(_, turn)| turn.check.id == spec.id)
                else {
                    return Batch::default();
                };
                let turn = Turn { round, ..turn };
                if let Some(batch) = check.follow_up(&turn) {
                    track.steps.push_front(Step::FollowUp {
                        check: spec,
                        round: round + 1,
                        retests,
                    });
                    return batch;
                }
                let between_gpus = [(check, turn)].into_iter().filter(|_| spec.is_between_gpus());
                let Some(batch) = self.retest(between_gpus, retests) else {
                    return Batch::default();
                };
                track.steps.push_front(Step::FollowUp {
                    check: spec,
                    round: round + 1,
                    retests: retests + 1,
                });
                batch
            }
        }
    }

    /// The retests that these checks want, unless there have been enough. `done` counts those so far.
    fn retest<'t>(
        &self,
        turns: impl Iterator<Item = (&'t dyn Check, Turn<'t>)>,
        done: usize,
    ) -> Option<Batch> {
        let &delay = RETEST_PAUSES.get(done).filter(|_| !self.plan.only_measures)?;
        let attempt = u32::try_from(done).ok()? + 2;
        let jobs = turns.flat_map(|(check, turn)| check.retests(&turn.as_attempt(attempt)));
        let jobs: Vec<Job> = jobs.map(|job| Job { delay, ..job }).collect();
        let announcement = Some("Measuring slow results again".into());
        (!jobs.is_empty()).then(|| Batch { announcement, ..jobs.into() })
    }
}

/// Without the participants that did their work before the run was resumed.
fn still_to_do(mut job: Job, history: &History) -> Option<Job> {
    let Purpose::Check { check, attempt } = job.purpose else { return Some(job) };
    // A passive check goes by the journal itself.
    let is_done = |it: &Participant| {
        check.role != Role::Passive
            && !it.work.is_reading()
            && history.has_run(check, attempt, &it.part, &it.work)
    };
    if job.coupling != Coupling::Traffic || job.participants.iter().all(is_done) {
        job.participants.retain(|participant| !is_done(participant));
    }
    Some(job).filter(|job| !job.participants.is_empty())
}
