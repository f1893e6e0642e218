//! Work for the runner to do. A job names its participants and its claims, so a lone GPU, a group of
//! ranks, the two ends of some traffic and the host itself are all one case.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use rackqual_shared::wire::{Failure, Name};

use crate::catalogue::Spec;
use crate::journal::{Event, History};
use crate::machine::share_host_path;
use crate::record::{Kind, Record};

/// What carries out a participant's work. Each does one task at a time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Executor {
    /// The worker that has the GPU with this label open.
    Gpu(String),
    /// A worker with no GPU, for loads on the host.
    Host,
    /// A worker that only reads. It creates no CUDA context.
    Probe,
    /// By its place in the run's list of agents.
    Agent(usize),
    /// The link to the other controllers of a job that spans several.
    OtherRanks,
}

/// What a job needs to itself, beside its executors.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Claim {
    /// The way to the memory of this NUMA node, or of an unknown one.
    HostPath(Option<u32>),
    /// The host's cores: all of them, or only one or two that it keeps busy.
    Cores { all: bool },
    /// A network port of this host.
    Port(String),
    /// It starts on all its GPUs at once, when no GPU has other work left.
    EveryGpu,
}

impl Claim {
    pub fn conflicts_with(&self, other: &Self) -> bool {
        match (self, other) {
            (&Self::HostPath(a), &Self::HostPath(b)) => share_host_path(a, b),
            (&Self::Cores { all: a }, &Self::Cores { all: b }) => a || b,
            // Work between all GPUs may go through the host.
            (Self::HostPath(_), Self::EveryGpu) | (Self::EveryGpu, Self::HostPath(_)) => true,
            _ => self == other,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Participant {
    /// The label of the part that its results count for.
    pub part: String,
    pub executor: Executor,
    pub work: Record,
}

impl Participant {
    pub fn on_gpu(label: &str, work: Record) -> Self {
        Self { part: label.into(), executor: Executor::Gpu(label.into()), work }
    }
}

/// How a job's participants depend on each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Coupling {
    /// They share a barrier. If one drops out, the rest go on without it.
    #[default]
    Barrier,
    /// The barrier also takes in the ranks of other controllers.
    BarrierAcrossControllers,
    /// They are the ends of some traffic, and exchange cues. If one fails, the other is cancelled.
    Traffic,
}

/// What one participant of a probe found.
pub struct Answer {
    pub part: String,
    pub work: Record,
    pub observations: Vec<Record>,
    pub outcome: Result<(), Failure>,
}

/// Turns a probe's answers into the event that the journal keeps. An error ends the run.
pub type Summarise = fn(&[Answer], &History) -> Result<Option<Event>, String>;

#[derive(Clone, Copy)]
pub enum Purpose {
    /// Its start, its observations and its end all go into the journal.
    Check { check: &'static Spec, attempt: u32 },
    /// It asks a question, and only a summary of the answer goes into the journal.
    Probe(Summarise),
}

#[derive(Clone)]
pub struct Job {
    pub purpose: Purpose,
    pub participants: Vec<Participant>,
    pub coupling: Coupling,
    pub claims: Vec<Claim>,
    /// How long it waits, once it has been handed over, before it may start.
    pub delay: Duration,
    /// Follows its check's id in the progress lines.
    pub remark: &'static str,
    /// It has no progress line of its own when it ends well.
    pub is_quiet: bool,
    /// Its workers serve no later job, since a library may be left stuck in them.
    pub ends_its_workers: bool,
}

impl Job {
    pub fn new(purpose: Purpose, participants: Vec<Participant>) -> Self {
        Self {
            purpose,
            participants,
            coupling: Coupling::default(),
            claims: Vec::new(),
            delay: Duration::ZERO,
            remark: "",
            is_quiet: false,
            ends_its_workers: false,
        }
    }

    /// Links this controller to the others. The link itself records who came, or who did not.
    pub fn join_ranks(part: &str, work: Record) -> Self {
        let link = Participant { part: part.into(), executor: Executor::OtherRanks, work };
        Self::new(Purpose::Probe(|_, _| Ok(None)), vec![link])
    }

    pub fn claiming(mut self, claim: Claim) -> Self {
        self.claims.push(claim);
        self
    }

    pub fn needs_every_gpu(&self) -> bool {
        self.claims.contains(&Claim::EveryGpu)
    }

    pub fn uses(&self, executor: &Executor) -> bool {
        self.participants.iter().any(|participant| participant.executor == *executor)
    }

    /// Whether the two cannot run at the same time.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let is_claimed = |own: &Claim| other.claims.iter().any(|theirs| own.conflicts_with(theirs));
        self.participants.iter().any(|participant| other.uses(&participant.executor))
            || self.claims.iter().any(is_claimed)
    }

    /// The same for the same `--seed` in whatever order jobs start. The two ends of some traffic
    /// count for one part, and so get one seed.
    pub fn seed(&self, run_seed: u64, part: &str) -> u64 {
        let Purpose::Check { check, attempt } = self.purpose else { return run_seed };
        let mut hasher = DefaultHasher::new();
        (run_seed, part, check.id, self.needs_every_gpu(), attempt).hash(&mut hasher);
        // JSON readers keep 53 bits.
        hasher.finish() >> 11
    }
}

/// The work of `Job::join_ranks`: this rank's GPU by its UUID, and how long to wait for any other rank.
pub static JOIN_RANKS: Kind<(Name, Duration)> = Kind::new("join_ranks");

/// Gives the event that records a finished batch, if there is one.
pub type Conclusion = Box<dyn FnOnce(&History) -> Option<Event>>;

/// Jobs that are handed over together. Their check is asked for more once all have ended.
#[derive(Default)]
pub struct Batch {
    pub jobs: Vec<Job>,
    /// A line for the user, as it starts.
    pub announcement: Option<String>,
    /// It is not over before this, however soon its jobs end.
    pub least_time: Duration,
    pub conclusion: Option<Conclusion>,
    /// The passive checks take a reading after it.
    pub then_read: bool,
}

impl From<Vec<Job>> for Batch {
    fn from(jobs: Vec<Job>) -> Self {
        Self { jobs, ..Self::default() }
    }
}

/// Which agents reach the run's DPUs and NICs, by those parts' labels.
#[derive(Default)]
pub struct Agents {
    pub dpus: Vec<(String, Executor)>,
    pub nics: Vec<(String, NicEnds)>,
}

pub struct NicEnds {
    pub sender: NicEnd,
    pub receiver: NicEnd,
    /// As the user named it, for a sender whose agent has GPUs of its own.
    pub remote_gpu: Option<String>,
}

pub struct NicEnd {
    pub agent: Executor,
    /// As the user named it.
    pub port: String,
    pub is_on_this_host: bool,
}

impl Agents {
    pub fn of_dpu(&self, label: &str) -> Option<&Executor> {
        self.dpus.iter().find(|(name, _)| name == label).map(|(_, agent)| agent)
    }

    pub fn of_nic(&self, label: &str) -> Option<&NicEnds> {
        self.nics.iter().find(|(name, _)| name == label).map(|(_, ends)| ends)
    }
}
