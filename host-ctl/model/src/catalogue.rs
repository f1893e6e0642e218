//! What each check says of itself. Code outside a check's folder goes by these facts, never by its id.

use anyhow::{Context, Result};
use rackqual_shared::wire::task::Envelope;

use crate::codes::Code;
use crate::metric::Metric;
use crate::observations;
use crate::record::{Kind, Record, Schema};

/// Not a check to choose: it carries what is found about the node as a whole.
pub const INVENTORY: &str = "node.inventory";

/// The work of a job that another tool did.
pub static IMPORTED: Kind<()> = Kind::new("imported");

/// The kind of part that a check gives a result for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Gpu,
    Dpu,
    Nic,
    /// An RDMA port of the node, found without being named.
    Rail,
    /// The host, and all else that is none of those devices.
    Node,
}

impl Subject {
    pub const ALL: [Self; 5] = [Self::Gpu, Self::Dpu, Self::Nic, Self::Rail, Self::Node];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// It loads a part for a short time. A slow figure is measured again.
    #[default]
    Measurement,
    /// It only reads, before and after all other work, and is safe beside users' jobs.
    Passive,
    /// It runs the other checks' workloads for a long time, after they have had their turn.
    BurnIn,
}

/// What takes part in one of a check's figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    OnePart,
    /// Several GPUs of the node, each as a rank of one job.
    Gpus,
    /// GPUs under several controllers, which may be on other nodes.
    Cluster,
    /// Parts of several nodes, which `fleet fabric` tests. No `run` has it.
    Fabric,
}

#[derive(Default)]
pub struct Spec {
    pub id: &'static str,
    pub subjects: &'static [Subject],
    /// Those of its subjects that it tests if the run has them, and that no run looks for on its account.
    pub optional: &'static [Subject],
    /// It measures, and also takes readings that the passive profile has.
    pub also_reads: bool,
    pub summary: &'static str,
    pub needs: &'static str,
    pub role: Role,
    pub scope: Scope,
    pub metrics: Vec<Metric>,
    /// Those that it makes beyond the common ones in `observations`.
    pub observations: Vec<&'static dyn Schema>,
    /// The finding codes that it defines for itself.
    pub codes: Vec<Code>,
    /// Warnings about settings that would explain its figures being low.
    pub slowed_by: &'static [Code],
    /// Its jobs on the host run in the GPUs' time, and claim what they need. Any other has the node to itself.
    pub runs_beside_gpus: bool,
    /// The metrics that count its part's pieces, such as disks. A retest that reaches fewer of them, or
    /// reads less of them, clears no failure.
    pub reach: &'static [&'static str],
}

impl Spec {
    pub fn metric(&self, name: &str) -> Option<&Metric> {
        self.metrics.iter().find(|metric| metric.name == name)
    }

    pub fn calls_for(&self, subject: Subject) -> bool {
        self.subjects.contains(&subject) && !self.optional.contains(&subject)
    }

    /// Whether the passive profile has it.
    pub fn can_be_passive(&self) -> bool {
        self.role == Role::Passive || self.also_reads
    }

    /// Whether its figures are between GPUs, and so are judged together.
    pub fn is_between_gpus(&self) -> bool {
        matches!(self.scope, Scope::Gpus | Scope::Cluster)
    }
}

/// Every check that this program has, in the order in which they run and are reported.
pub struct Catalogue {
    pub checks: Vec<Spec>,
    workloads: Vec<&'static dyn Schema>,
    observations: Vec<&'static dyn Schema>,
}

fn named(all: &[&'static dyn Schema], what: &str, name: &str) -> Result<&'static dyn Schema> {
    let found = all.iter().copied().find(|schema| schema.name() == name);
    found.with_context(|| format!("this rackqual does not know the {what} `{name}`"))
}

impl Catalogue {
    pub fn new(checks: Vec<Spec>, mut workloads: Vec<&'static dyn Schema>) -> Self {
        workloads.push(&IMPORTED);
        let own = checks.iter().flat_map(|check| &check.observations);
        let observations = observations::ALL.iter().chain(own).copied().collect();
        Self { checks, workloads, observations }
    }

    pub fn check(&self, id: &str) -> Option<&Spec> {
        self.checks.iter().find(|check| check.id == id)
    }

    pub fn metrics(&self) -> impl Iterator<Item = &Metric> {
        self.checks.iter().flat_map(|check| &check.metrics)
    }

    pub fn codes(&self) -> impl Iterator<Item = Code> {
        Code::COMMON.iter().chain(self.checks.iter().flat_map(|check| &check.codes)).copied()
    }

    pub fn workload(&self, name: &str) -> Result<&'static dyn Schema> {
        named(&self.workloads, "workload", name)
    }

    pub fn observation(&self, name: &str) -> Result<&'static dyn Schema> {
        named(&self.observations, "observation", name)
    }

    pub fn unpack_observation(&self, envelope: &Envelope) -> Result<Record> {
        self.observation(&envelope.name)?.unpack(envelope)
    }

    /// The metric that `observation` gives figures of, if `check` has no such metric.
    pub fn unknown_metric<'a>(&self, check: &Spec, observation: &'a Record) -> Option<&'a str> {
        let is_borrowed =
            |name| check.role == Role::BurnIn && self.metrics().any(|metric| metric.name == name);
        observation.metric().filter(|&name| check.metric(name).is_none() && !is_borrowed(name))
    }

    /// Names that two different kinds share, which a journal could not tell apart.
    pub fn clashes(&self) -> Vec<&'static str> {
        let within = |all: &[&'static dyn Schema]| -> Vec<&'static str> {
            let is_taken = |own: &&&'static dyn Schema| {
                all.iter()
                    .any(|other| other.name() == own.name() && !std::ptr::addr_eq(*other, **own))
            };
            all.iter().filter(is_taken).map(|schema| schema.name()).collect()
        };
        [within(&self.workloads), within(&self.observations)].concat()
    }
}
