//! The append-only record of a run. Every report is a fold over one; see docs/formats.md.

mod burn_in;
mod counter;
mod health;
mod history;
mod job;
mod reader;
mod timeline;
pub mod watch;
mod writer;

pub use burn_in::{Phase, Stage};
pub use counter::Track;
pub use health::{Digest, Reading, SENSED_BY, SERIAL};
pub use history::{Dpu, History};
pub use job::JobHistory;
use rackqual_shared::wire::bus::Bus;
use rackqual_shared::wire::net::PortInfo;
use rackqual_shared::wire::{DpuInfo, Failure, GpuInfo, Host, Unavailable, Users, task};
pub use reader::{MAX_LINE_BYTES, open, read, read_from, stem};
use serde::{Deserialize, Serialize};
pub use timeline::{Course, Point, Timeline};
pub use writer::{Journal, write_whole};

use crate::baseline::Reference;
use crate::catalogue::Catalogue;
use crate::fabric::Rail;
use crate::names::gpu_label;
use crate::plan::Terms;
use crate::record::Record;

pub const FORMAT: u32 = 1;

/// The first line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub rackqual_journal: u32,
    pub program: String,
    pub node: String,
    /// RFC 3339, in UTC.
    pub started: String,
    pub simulated: bool,
    pub seed: u64,
    pub plan: Terms,
    /// The saved log that it was made from, if it was no run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imported: Option<String>,
    /// Every check that its writer had. A later release resumes the run without those added since.
    #[serde(default = "first_checks")]
    pub known_checks: Vec<String>,
}

/// Those of the first release, whose journals do not list them.
fn first_checks() -> Vec<String> {
    let all = "gpu.host-copy gpu.hbm gpu.latency gpu.memory gpu.queue gpu.stress gpu.peer-copy \
        gpu.multicast fabric.copy dpu.health dpa.copy dpa.compute net.send net.message-rate \
        node.health node.stress";
    all.split(' ').map(Into::into).collect()
}

impl Header {
    pub fn new(
        catalogue: &Catalogue,
        node: String,
        simulated: bool,
        seed: u64,
        plan: Terms,
    ) -> Self {
        let program = env!("CARGO_PKG_VERSION").into();
        Self {
            rackqual_journal: FORMAT,
            program,
            node,
            started: now(),
            simulated,
            seed,
            plan,
            imported: None,
            known_checks: catalogue.checks.iter().map(|check| check.id.into()).collect(),
        }
    }
}

/// RFC 3339, in UTC.
pub fn now() -> String {
    humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string()
}

/// Every other line.
#[derive(Debug, Serialize, Deserialize)]
struct Line {
    /// Seconds since the start.
    at: f64,
    #[serde(flatten)]
    event: Event,
}

/// The two that hold records are read by the reader itself, which looks their kinds up by name.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    Unavailable {
        reason: Unavailable,
    },
    Inventory {
        host: Host,
        gpus: Vec<Device>,
    },
    Survey(Survey),
    /// Given afresh when a run is resumed, since a restart may have changed a setting.
    Bus(Bus),
    /// The node's RDMA ports.
    Rails {
        all: Vec<Rail>,
    },
    /// A DPU's agent has answered.
    Contact {
        device: String,
        contact: Contact,
    },
    /// The agents at both ends of a NIC's path have answered.
    Ports {
        device: String,
        ports: Ports,
    },
    /// On disk before the job is sent to its worker. Ids count up from 0.
    #[serde(skip_deserializing)]
    Start {
        id: usize,
        check: String,
        device: String,
        attempt: u32,
        job: Task,
    },
    #[serde(skip_deserializing)]
    Observation {
        id: usize,
        observation: Record,
    },
    Finish {
        id: usize,
        failure: Option<Failure>,
    },
    /// Nothing more runs on this device.
    SetAside {
        device: String,
        reason: SetAside,
    },
    /// `stopped` says why the run ended early.
    End {
        stopped: Option<String>,
    },
    Health(Reading),
    /// A phase of a burn-in has run to its end.
    Phase(Phase),
    /// Every rank of `fabric.copy` has come.
    Ranks {
        all: Vec<Rank>,
    },
    /// One has not, or has left.
    RankLost {
        rank: u16,
        detail: String,
    },
    /// The tool whose output was imported stopped with these words.
    ToolError {
        text: String,
    },
    /// What the earlier readings of `rackqual watch` found. It comes first.
    Watch(watch::Recollection),
    /// The figures that `--baseline` held the run to.
    Baseline(Reference),
    /// The run goes on after it was stopped or killed.
    Resume {
        time: String,
        boot: Option<String>,
    },
}

/// One participant's share of a job.
#[derive(Clone, Debug, Serialize)]
pub struct Task {
    pub seed: u64,
    pub work: Record,
}

impl Task {
    /// As a worker or an agent is given it.
    pub fn pack(&self) -> Result<task::Task, Failure> {
        let work =
            self.work.pack().map_err(|error| Failure::software(format_args!("{error:#}")))?;
        Ok(task::Task { seed: self.seed, work })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    pub selected: bool,
    #[serde(flatten)]
    pub info: GpuInfo,
}

impl Device {
    /// Each is labelled by its place on the bus, so a GPU that is missing shifts no other's label.
    pub fn all(gpus: Vec<GpuInfo>, bus: &Bus) -> Vec<Self> {
        let numbers: Option<Vec<usize>> =
            gpus.iter().map(|gpu| bus.number_of(&gpu.pci_address)).collect();
        // Two slices of one GPU have one address.
        let numbers = numbers.filter(|all| all.is_sorted_by(|a, b| a < b));
        let device = |(index, info)| {
            let number = numbers.as_ref().map_or(index, |all: &Vec<usize>| all[index]);
            Self { name: gpu_label(number), selected: true, info }
        };
        gpus.into_iter().enumerate().map(device).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SetAside {
    InUse(Users),
    CannotOpen(Failure),
    KeepsHanging,
    WorkerWillNotDie,
    Agent {
        trouble: AgentTrouble,
        detail: String,
    },
    /// A NIC has no GPU to send from.
    NoSoundGpu,
    /// A slice of it must not pass for the whole.
    MigOn,
}

/// The DPUs and NICs that are to be tested, and what the host's PCI bus shows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    pub dpus: Vec<NamedDpu>,
    /// The serial of each, where it could be read.
    pub bluefields_on_bus: Vec<Option<String>>,
    /// `None` if the bus cannot be read, or the user has named GPUs and so knows better.
    pub gpus_on_bus: Option<usize>,
    #[serde(default)]
    pub nics: Vec<Nic>,
    /// Differs after a restart.
    #[serde(default)]
    pub boot: Option<String>,
    /// This process's, in `fabric.copy`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<u16>,
    /// The BlueFields on the bus, when the plan expects some and no check is for a DPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bluefields_counted: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rank {
    pub host: String,
    /// Its UUID, and after a space its NVLink clique, if it is in one.
    pub gpu: String,
}

impl Rank {
    pub fn clique(&self) -> Option<&str> {
        Some(self.gpu.split_once(' ')?.1)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nic {
    pub name: String,
    /// As the user named them.
    pub from: String,
    pub to: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ports: Option<Ports>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ports {
    pub sender: PortInfo,
    pub receiver: PortInfo,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedDpu {
    pub name: String,
    pub address: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contact {
    /// Its version.
    pub agent: String,
    pub key: String,
    /// The board that had this key when it was pinned.
    pub pinned_serial: Option<String>,
    pub clock_skew_seconds: f64,
    #[serde(flatten)]
    pub info: DpuInfo,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentTrouble {
    NoAnswer,
    UnknownKey,
    VersionMismatch,
    Busy,
    Lost,
    Refused,
    NoSuchPort,
}
