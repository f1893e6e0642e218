//! The append-only record of a run. Every report is a fold over one; see docs/formats.md.

mod history;
mod reader;
mod writer;

pub use history::{History, JobHistory};
use rackqual_shared::wire::{Failure, GpuInfo, Host, Job, Observation, Unavailable, Users};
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
}
