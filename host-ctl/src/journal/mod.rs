//! The append-only record of a run. Every report is a fold over one; see docs/formats.md.

mod history;
mod reader;
mod writer;

pub use history::{Dpu, History, JobHistory};
use rackqual_shared::link::LinkError;
use rackqual_shared::wire::agent::Reason;
use rackqual_shared::wire::{
    DpuInfo, Failure, GpuInfo, Host, Job, Observation, Unavailable, Users,
};
pub use reader::read;
use serde::{Deserialize, Serialize};
pub use writer::Journal;

use crate::plan::Terms;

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
}

/// Every other line.
#[derive(Debug, Serialize, Deserialize)]
struct Line {
    /// Seconds since the start.
    at: f64,
    #[serde(flatten)]
    event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    /// A DPU's agent has answered.
    Contact {
        device: String,
        contact: Contact,
    },
    /// On disk before the job is sent to its worker. Ids count up from 0.
    Start {
        id: usize,
        check: String,
        device: String,
        attempt: u32,
        job: Job,
    },
    Observation {
        id: usize,
        observation: Observation,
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    pub selected: bool,
    #[serde(flatten)]
    pub info: GpuInfo,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SetAside {
    InUse(Users),
    CannotOpen(Failure),
    KeepsHanging,
    WorkerWillNotDie,
    Agent { trouble: AgentTrouble, detail: String },
}

/// The DPUs that are to be tested, and what the host's PCI bus shows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    pub dpus: Vec<NamedDpu>,
    /// The serial of each, where it could be read.
    pub bluefields_on_bus: Vec<Option<String>>,
    /// `None` if the bus cannot be read, or the user has named GPUs and so knows better.
    pub gpus_on_bus: Option<usize>,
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
}

impl AgentTrouble {
    pub fn of(error: &LinkError) -> Self {
        match error {
            LinkError::NoAnswer => Self::NoAnswer,
            LinkError::AgentUnknown(_) | LinkError::ControllerUnknown => Self::UnknownKey,
            LinkError::Version(_) => Self::VersionMismatch,
            LinkError::Refused(refusal) if refusal.code == Reason::BUSY => Self::Busy,
            LinkError::Refused(_) | LinkError::Local(_) => Self::Refused,
            LinkError::Lost(_) => Self::Lost,
        }
    }
}
