//! Failures, passive readings, and the messages of the first release's worker pipes.

use postcard::experimental::max_size::MaxSize;
use serde::{Deserialize, Serialize};

use super::frame::Message;
use super::peers::Token;
use super::{GpuInfo, Host, HostBuffer, Job, Name, Observation, Text, Unavailable, clip};

/// From a controller to a GPU worker, on the first release's worker pipes.
/// [`Instruction`](super::task::Instruction) takes its place.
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
    /// As `Discover`, without starting CUDA.
    Survey,
    /// Answered by a `Sign` for all that can be read of the GPU at this PCI address, then `Finished`.
    /// `turn` counts the run's earlier readings.
    ExamineGpu { address: Name, turn: u32 },
    /// The same for the rest of the node, with the kernel's lines from this sequence number on.
    ExamineNode { from_line: u64, turn: u32 },
    /// Each rank's token in turn, in answer to a `Meet` whose token is not a `Value`.
    Offer(Token),
    /// Releases a barrier, with how many ranks reached it and the least of their values.
    Met { count: u32, least: f64 },
}

/// From a GPU worker to its controller, on the first release's worker pipes.
/// [`Update`](super::task::Update) takes its place.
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
    Sign(Sign),
    /// The worker has reached a barrier, and waits for `Met`.
    Meet(Token),
}

/// One passive reading of a health probe. `owner` is a PCI address, a port's name or `node`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, MaxSize)]
pub enum Sign {
    Number {
        owner: Name,
        name: Name,
        value: u64,
    },
    Fact {
        owner: Name,
        name: Name,
        text: Name,
    },
    /// A line of the kernel's log, and how long ago it was written.
    Line {
        sequence: u64,
        age_seconds: f64,
        text: Text,
    },
}

impl Sign {
    /// The owner of a number of this name comes and goes in normal use, so `watch` does not miss it.
    pub const TRANSIENT: &str = "transient";
    /// A fact of an RDMA device: its PCI function, which it keeps when it is renamed.
    pub const FUNCTION: &str = "function";
    /// A fact of an RDMA device: its chip, board, lanes and link layer. Its like have the same.
    pub const MAKE: &str = "make";
    /// A fact of a PCI function: the driver that keeps it for a virtual machine.
    pub const LENT_BY: &str = "lent_by";

    pub fn number(owner: &str, name: impl core::fmt::Display, value: u64) -> Self {
        Self::Number { owner: clip(owner), name: clip(name), value }
    }

    pub fn fact(owner: &str, name: &str, text: impl core::fmt::Display) -> Self {
        Self::Fact { owner: clip(owner), name: clip(name), text: clip(text) }
    }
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
