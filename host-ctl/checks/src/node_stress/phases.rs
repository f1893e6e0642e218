//! The cycles of a burn-in, one phase at a time.
//!
//! The journal holds all its state, so a resumed run takes up the phase that was cut short.

use std::time::Duration;

use rackqual_model::catalogue::{Spec, Subject};
use rackqual_model::job::{Batch, Job};
use rackqual_model::journal::{Event, History, Phase, Stage};
use rackqual_model::machine::{Capability, Identity, Part};
use rackqual_model::units::Unit;
use rackqual_shared::wire::jobs;
use rackqual_shared::wire::load::Load;
use rackqual_shared::wire::net::{Frames, Send};

use super::{BurnIn, host};
use crate::Turn;
use crate::common::between_gpus::load_every_path;
use crate::common::traffic::rules::accounts;
use crate::dpa_compute::{self, DpaCompute};
use crate::dpa_copy::{self, DpaCopy};
use crate::gpu_stress::{self, GpuStress, LOADS};
use crate::net_send::{self, NetSend};

/// Each with its share of a cycle.
const STAGES: [(Stage, f64, &str); 6] = [
    (Stage::Gpus, 0.05, "GPUs alone"),
    (Stage::HostLinks, 0.05, "host links alone"),
    (Stage::PeerLinks, 0.1, "links between GPUs alone"),
    (Stage::Dpas, 0.05, "DPAs alone"),
    (Stage::SendQueues, 0.05, "send queues alone"),
    (Stage::Together, 0.7, "everything together"),
];
/// A kill loses at most one phase.
const LONGEST_CYCLE_SECONDS: f64 = 900.0;
const LEAST_CYCLES: f64 = 4.0;
/// The simulated node's clock runs fast enough to fit any burn-in into this.
const SIMULATED_SECONDS: f64 = 30.0;

/// Whether the part can take this stage's load at all. One that has not answered is presumed to.
fn belongs_in(part: &Part, stage: Stage) -> bool {
    let (own_stages, applies): (&[Stage], _) = match part.identity {
        Identity::Host => (&[], true),
        Identity::Dpu(info) => (&[Stage::Dpas], info.is_none() || part.can(Capability::Dpa)),
        Identity::Nic(ports) => {
            (&[Stage::SendQueues], ports.is_none() || part.can(Capability::Ethernet))
        }
        _ => (&[Stage::Gpus, Stage::HostLinks, Stage::PeerLinks], true),
    };
    applies && (own_stages.contains(&stage) || stage == Stage::Together)
}

/// Whether the burn-in may go on loading it: none of its jobs so far went wrong.
fn is_fit(history: &History, check: &Spec, part: &str) -> bool {
    !history.set_aside.contains_key(part)
        && history.jobs_of(check, part).all(|job| job.has_not_failed() && !job.saw_a_fault())
}

/// The first stage after the last finished one that has anything to load.
pub fn next(check: &BurnIn, turn: &Turn) -> Option<Batch> {
    let done = Some(&turn.history().burn_in).filter(|done| !done.is_done())?;
    let last =
        done.last.as_ref().and_then(|last| STAGES.iter().position(|row| row.0 == last.stage));
    let mut stages =
        STAGES.iter().cycle().skip(last.map_or(0, |index| index + 1)).take(STAGES.len());
    stages.find_map(|&(stage, share, title)| phase(check, turn, stage, share, title))
}

fn phase(check: &BurnIn, turn: &Turn, stage: Stage, share: f64, title: &str) -> Option<Batch> {
    let (history, whole) = (turn.history(), check.seconds);
    let cycle = whole / (whole / LONGEST_CYCLE_SECONDS).ceil().max(LEAST_CYCLES);
    let (number, left) = (history.burn_in.phases + 1, whole - history.burn_in.seconds);
    // No sliver is left over for a phase of its own.
    let seconds = if left < cycle * (share + 0.01) { left } else { cycle * share };
    let simulated = history.header.simulated;
    let pace = if simulated { (SIMULATED_SECONDS / whole).min(1.0) } else { 1.0 };
    let load = Loading { turn: turn.as_attempt(number), stage, pace };

    let members = turn.parts.iter().copied().filter(|part| belongs_in(part, stage));
    let fit: Vec<&Part> =
        members.clone().filter(|part| is_fit(history, turn.check, part.name)).collect();
    let (jobs, given) = match stage {
        Stage::PeerLinks => {
            let job = load_every_path(&load.turn, &fit, seconds * pace)?;
            (vec![job], fit.iter().map(|gpu| (gpu.name.to_owned(), seconds)).collect())
        }
        _ => load.staggered(&fit, seconds, check.stagger_seconds)?,
    };
    let is_absent = |part: &&Part| given.iter().all(|(name, _)| name != part.name);
    let absent = members.filter(is_absent).map(|part| part.name.to_owned()).collect();
    let [length, to_go] = [seconds, left].map(|seconds| Unit::Seconds.show(seconds));
    let (phase, spec) =
        (Phase { stage, seconds, seconds_left: left - seconds, loaded: given, absent }, turn.check);
    Some(Batch {
        jobs,
        announcement: Some(format!(
            "Burn-in phase {number}: {title} for {length}, of {to_go} to go"
        )),
        // A simulated GPU takes no time of its own.
        least_time: Duration::from_secs_f64(if simulated { seconds * pace } else { 0.0 }),
        conclusion: Some(Box::new(move |history| conclude(history, spec, phase))),
        then_read: stage == Stage::Together && seconds < left,
    })
}

/// Time counts only if something was under load for it.
fn conclude(history: &History, check: &Spec, planned: Phase) -> Option<Event> {
    let (loaded, failed): (Vec<_>, Vec<_>) =
        planned.loaded.into_iter().partition(|(name, _)| is_fit(history, check, name));
    let absent = failed.into_iter().map(|(name, _)| name).chain(planned.absent).collect();
    (!loaded.is_empty()).then_some(Event::Phase(Phase { loaded, absent, ..planned }))
}

/// Parts whose jobs need the same agent or port take turns, and share the phase's time.
pub(super) fn queues<T>(members: Vec<(T, Job)>) -> Vec<Vec<T>> {
    let mut queues: Vec<Vec<(T, Job)>> = Vec::new();
    for member in members {
        let clashes =
            |queue: &Vec<(T, Job)>| queue.iter().any(|(_, job)| job.conflicts_with(&member.1));
        let (joined, apart): (Vec<_>, Vec<_>) = queues.into_iter().partition(clashes);
        queues = apart;
        queues.push(joined.into_iter().flatten().chain([member]).collect());
    }
    queues.into_iter().map(|queue| queue.into_iter().map(|(part, _)| part).collect()).collect()
}

/// The jobs of one phase.
struct Loading<'a> {
    turn: Turn<'a>,
    stage: Stage,
    /// Seconds of this machine's time for each of the burn-in's.
    pace: f64,
}

/// Each part that is loaded, with its seconds.
type Shares = Vec<(String, f64)>;

impl<'a> Loading<'a> {
    /// `None` if none of the parts can take the load.
    fn staggered(
        &self,
        parts: &[&'a Part<'a>],
        seconds: f64,
        stagger: f64,
    ) -> Option<(Vec<Job>, Shares)> {
        let first_job = |&part| Some((part, self.jobs(part, seconds, 0.0).into_iter().next()?));
        // The host is loaded with the rest, and never alone.
        let is_a_device = |part: &&Part| part.subject() != Some(Subject::Node);
        let queues = Some(queues(parts.iter().filter_map(first_job).collect()))
            .filter(|all| all.iter().flatten().any(is_a_device))?;
        let stagger = stagger.min(seconds / 4.0 / queues.len() as f64) * self.pace;
        let (mut jobs, mut given) = (Vec::new(), Vec::new());
        for (place, queue) in queues.iter().enumerate() {
            let each = seconds / queue.len() as f64;
            for part in queue {
                jobs.extend(self.jobs(part, each, place as f64 * stagger));
                given.push((part.name.to_owned(), each));
            }
        }
        Some((jobs, given))
    }

    fn jobs(&self, part: &'a Part<'a>, seconds: f64, delay_seconds: f64) -> Vec<Job> {
        let turn = &Turn { parts: vec![part], ..self.turn.clone() };
        let jobs = match part.subject() {
            Some(Subject::Dpu) => on_dpa(turn, seconds * self.pace),
            Some(Subject::Nic) => through_nic(turn, part, seconds * self.pace).map(|job| vec![job]),
            Some(Subject::Node) => host::jobs(turn, seconds * self.pace),
            _ => return self.on_gpu(turn, seconds, delay_seconds).unwrap_or_default(),
        };
        let delay = Duration::from_secs_f64(delay_seconds);
        jobs.into_iter().flatten().map(|job| Job { delay, ..job }).collect()
    }

    /// The worker waits out the delay itself, so that opening the GPUs does not undo the stagger.
    fn on_gpu(&self, turn: &Turn, seconds: f64, delay_seconds: f64) -> Option<Vec<Job>> {
        let weights: Vec<(Load, f64)> = match self.stage {
            Stage::Gpus => LOADS.iter().flat_map(|(_, loads)| *loads).copied().collect(),
            Stage::HostLinks => vec![(Load::Link, 1.0)],
            _ => vec![(Load::MixedAndLink, 6.0), (Load::Units, 1.0), (Load::Sweep, 1.0)],
        };
        let mut work = turn.plan.check::<GpuStress>()?.work(turn.plan, &weights, seconds);
        work.stress.delay_seconds = delay_seconds;
        Some(turn.on_each_gpu(gpu_stress::WORK.with(work)))
    }
}

/// Half the time is copies and half arithmetic. Then any check that reads the card's counters does so.
fn on_dpa(turn: &Turn, seconds: f64) -> Option<Vec<Job>> {
    let seconds = (seconds / 2.0).max(*jobs::Dpa::SECONDS.start());
    let half = |work: &jobs::Dpa| jobs::Dpa { seconds, ..work.clone() };
    let copies = turn.on_each_dpu(dpa_copy::WORK.with(half(&turn.plan.check::<DpaCopy>()?.0)));
    let sums = turn.on_each_dpu(dpa_compute::WORK.with(half(&turn.plan.check::<DpaCompute>()?.0)));
    let of_dpus = turn.plan.chosen().filter(|(spec, _)| spec.subjects.contains(&Subject::Dpu));
    let readings =
        of_dpus.flat_map(|(check, it)| it.readings(&Turn { check, ..turn.as_attempt(1) }));
    Some(copies.into_iter().chain(sums).chain(readings).collect())
}

/// If the receiver has ever been unable to keep up, the pace is half of the most that it managed then.
fn through_nic<'a>(turn: &Turn<'a>, nic: &'a Part<'a>, seconds: f64) -> Option<Job> {
    let all = turn.judge.cases_of(nic).flat_map(|case| accounts(case).into_values());
    let swamped = all.filter(|account| account.job.is_some() && account.overrun() > 0);
    let pace = swamped.filter_map(|it| it.per_second(it.tally.intact / 2)).reduce(f64::max);
    let usual = turn.plan.check::<NetSend>()?.0.clone();
    let frames = Frames { seconds: seconds.max(*Frames::SECONDS.start()), ..usual.frames };
    net_send::job(turn, nic, &Send { frames, count: None, ..usual }, pace)
}
