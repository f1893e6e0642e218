//! Sustained load on a GPU, and what its sensors say meanwhile.

use postcard::experimental::max_size::MaxSize;
use serde::{Deserialize, Serialize};

use super::List;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, MaxSize)]
#[serde(rename_all = "snake_case")]
pub enum Load {
    /// Tensor cores, FP32, FP64 and HBM.
    Mixed,
    Tensor,
    /// `Mixed`, on and off in step on every SM.
    Pulsed,
    /// Copies both ways across the host link.
    Link,
    MixedAndLink,
    /// cuBLAS's BF16 product, where it is installed.
    Cublas,
    /// What `Tensor` is on Hopper: BF16 by `wgmma`, which is far faster than other GPUs' instruction.
    PeakBf16,
    PeakFp8,
    CublasFp8,
    /// Short bursts of tensor load, with a unit test after each.
    Units,
    /// The same in pulses, whose length changes from burst to burst.
    Sweep,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, MaxSize)]
pub struct Stress {
    /// The loads in order, each with its length in seconds.
    pub loads: List<(Load, f64), 8>,
    pub delay_seconds: f64,
    /// The length of a pulse and its pause together.
    pub pulse_seconds: f64,
    /// The load stops at this many degrees.
    pub hottest: u16,
}

/// A GPU's sensor readings. One that could not be read is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, MaxSize)]
pub struct Vitals(
    /// Degrees Celsius.
    pub Option<u16>,
    /// Watts.
    pub Option<u16>,
    /// The SMs' megahertz.
    pub Option<u16>,
    /// NVML's reasons for lowering the clocks.
    pub Option<u32>,
);

impl Vitals {
    /// Someone has set the clocks.
    pub const CLOCKS_SET: u32 = 0x2;
    pub const POWER_CAP: u32 = 0x4;
    pub const SOFTWARE_THERMAL: u32 = 0x20;
    pub const HARDWARE_THERMAL: u32 = 0x40;
    /// The board slows it, as it also does for a moment when the clocks change.
    pub const SLOWDOWN: u32 = 0x8;
    pub const POWER_BRAKE: u32 = 0x80;
    pub const BRAKES: u32 = Self::SLOWDOWN | Self::POWER_BRAKE;

    pub fn has(self, reasons: u32) -> bool {
        self.3.is_some_and(|all| all & reasons != 0)
    }
}

/// What besides its own health may be holding a GPU back. What could not be read is `None`, or 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conditions {
    /// Those on the GPU that are no part of this run.
    pub other_processes: u32,
    /// Those of the host that are running or ready to run, this run's included.
    pub busy_threads: u32,
    /// The power limit and its default, if the limit is the lower.
    pub lowered_watts: Option<(u16, u16)>,
    /// The SMs' highest clock.
    pub top_megahertz: Option<u16>,
    /// Degrees until the first of its sensors reaches its limit.
    pub thermal_margin: Option<i32>,
    pub memory_celsius: Option<u16>,
}

impl Conditions {
    pub fn is_at_thermal_limit(self) -> bool {
        self.thermal_margin.is_some_and(|degrees| degrees <= 0)
    }

    /// The worse of each.
    pub fn and(self, other: Self) -> Self {
        Self {
            other_processes: self.other_processes.max(other.other_processes),
            busy_threads: self.busy_threads.max(other.busy_threads),
            lowered_watts: self.lowered_watts.or(other.lowered_watts),
            top_megahertz: self.top_megahertz.or(other.top_megahertz),
            thermal_margin: self.thermal_margin.into_iter().chain(other.thermal_margin).min(),
            memory_celsius: self.memory_celsius.max(other.memory_celsius),
        }
    }
}

/// About a second of load: its milliseconds, its GFLOP/s of all kinds and its vitals. A tuple, since a
/// burn-in's journal holds millions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, MaxSize)]
pub struct Sample(pub u16, pub u32, pub Vitals);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, MaxSize)]
pub struct Samples {
    pub load: Load,
    pub watts_limit: Option<u16>,
    pub samples: List<Sample, 10>,
}
