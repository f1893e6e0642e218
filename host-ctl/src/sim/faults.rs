//! The faults that a simulated device can have.

use std::fmt;

use anyhow::{Context, Result};
use clap::ValueEnum;

use super::GPUS;
use crate::names::{self, dpu_label, gpu_label};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum FaultKind {
    /// One bit of one word of memory is stored inverted (fail)
    BitFlip,
    /// Writes to two pages of memory land in each other's place (fail)
    PageSwap,
    /// The host link looks right and carries 45% of its rate (fail)
    SlowLink,
    /// The host link trains to 8 of its 16 lanes (fail)
    NarrowLink,
    /// Memory runs at 55% of its rate (fail)
    SlowHbm,
    /// One SM gives wrong answers (fail)
    WrongAnswer,
    /// Kernels never finish (fail)
    Hang,
    /// The GPU's worker process dies at its first kernel (inconclusive)
    WorkerCrash,
    /// 90% of memory is taken, and no process is listed (inconclusive)
    MemoryHeld,
    /// Kernels read a wrong bit from host memory (fail)
    LinkCorrupt,
    /// The host link is slow for a moment, then recovers (pass)
    LinkDip,
    /// Another process is using the GPU (inconclusive)
    InUse,
    /// The driver cannot create a context (inconclusive)
    NoContext,
    /// One execution unit takes two and a half times as long (fail)
    EuSlow,
    /// One execution unit never runs (fail)
    EuDead,
    /// One execution unit gets a bit wrong (fail)
    EuCorrupt,
    /// DPA kernels never finish (fail)
    DpaHang,
    /// The agent dies when the DPA is first woken (inconclusive)
    AgentLost,
}

impl FaultKind {
    pub fn is_for_dpu(self) -> bool {
        matches!(
            self,
            Self::EuSlow | Self::EuDead | Self::EuCorrupt | Self::DpaHang | Self::AgentLost
        )
    }

    fn devices(self) -> Vec<String> {
        if self.is_for_dpu() { vec![dpu_label(0)] } else { (0..GPUS).map(gpu_label).collect() }
    }

    /// Every kind's name and description.
    pub fn described() -> impl Iterator<Item = (String, String)> {
        Self::value_variants().iter().filter_map(Self::to_possible_value).map(|value| {
            (
                value.get_name().to_owned(),
                value.get_help().map(ToString::to_string).unwrap_or_default(),
            )
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub kind: FaultKind,
    /// Among the devices of the kind that it is for.
    pub index: usize,
}

impl Fault {
    pub fn parse(text: &str) -> Result<Self> {
        let (kind, device) =
            text.split_once('@').context("a fault is KIND@DEVICE, such as bit-flip@gpu0")?;
        let kinds: Vec<String> = FaultKind::described().map(|(name, _)| name).collect();
        let kind = FaultKind::value_variants()[names::position("fault kind", kind, &kinds)?];
        Ok(Self { kind, index: names::position("device for this fault", device, &kind.devices())? })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.kind.to_possible_value().ok_or(fmt::Error)?;
        write!(f, "{}@{}", kind.get_name(), self.kind.devices()[self.index])
    }
}
