//! The conversation between the controller and a GPU worker.

use postcard::experimental::max_size::MaxSize;
use serde::{Deserialize, Serialize};

use super::frame::Message;
use super::{GpuInfo, Host, HostBuffer, Job, Name, Observation, Text, Unavailable, clip};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, MaxSize)]
pub enum Command {
    /// Answered by a `Gpu` for each device, then `Discovered`.
    Discover,
    /// Answered by `Finished`.
    Open { uuid: Name, host_buffer: HostBuffer },
    /// Answered by `Progress`, `Observed` and `Arrived` in any number, then `Finished`.
    Run(Job),
    /// Every worker has `Arrived`; this is the least of their values.
    Release(f64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, MaxSize)]
pub enum Reply {
    Gpu(GpuInfo),
    Discovered(Result<Host, Unavailable>),
    /// Names the step that is about to start. Silence past the deadline is a hang.
    Progress {
        step: Name,
        done: f64,
    },
    Observed(Observation),
    /// The worker waits for `Release`.
    Arrived(f64),
    Finished(Result<(), Failure>),
}

impl Message for Command {
    const KIND: u16 = 1;
}

impl Message for Reply {
    const KIND: u16 = 2;
}

/// Why a job could not go on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, MaxSize, thiserror::Error)]
#[error("{detail}")]
pub struct Failure {
    pub kind: FailureKind,
    pub detail: Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, MaxSize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// The device faulted under our own work.
    DeviceFault,
    OutOfMemory,
    /// The driver, the host or rackqual itself: no evidence against the hardware.
    Software,
    Hang,
    WorkerDied,
    /// The link to the agent broke, or the agent ended.
    AgentLost,
    /// Another program holds the device.
    Busy,
    /// A port cannot do what was asked: it is down, say, or the agent lacks a capability.
    Unusable,
}

impl Failure {
    pub fn new(kind: FailureKind, detail: impl core::fmt::Display) -> Self {
        Self { kind, detail: clip(detail) }
    }

    pub fn unusable(detail: impl core::fmt::Display) -> Self {
        Self::new(FailureKind::Unusable, detail)
    }

    pub fn software(detail: impl core::fmt::Display) -> Self {
        Self::new(FailureKind::Software, detail)
    }
}
