//! What a node says about its hardware before anything is measured.

use core::fmt;

use postcard::experimental::max_size::MaxSize;
use serde::{Deserialize, Serialize};

use super::{List, Name, Text};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, MaxSize)]
pub struct Host {
    /// 1000 x major + 10 x minor, as the driver gives it. For AMD it is HIP's.
    pub cuda_version: u32,
    pub driver_version: Option<Name>,
    /// Why NVML could not be used.
    pub nvml_error: Option<Text>,
}

/// Why no GPU can be tested.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, MaxSize)]
#[serde(rename_all = "snake_case")]
pub enum Unavailable {
    NoDriver(Text),
    NoGpu,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, MaxSize)]
pub struct GpuInfo {
    pub model: Name,
    pub pci_address: Name,
    pub uuid: Name,
    pub serial: Option<Name>,
    /// An AMD GPU has 0 and then its gfx version, such as 90402 for gfx942.
    pub compute_capability: (u32, u32),
    pub sm_count: u32,
    pub memory_bytes: u64,
    /// Of its last cache before memory.
    pub l2_bytes: u64,
    pub memory_bus_bits: u32,
    pub memory_clock_hertz: u64,
    pub numa_node: Option<u32>,
    /// The best link that the card itself can make.
    pub card_link: Option<Link>,
    /// The PCIe ports between the card and the CPU, nearest first.
    pub ports: List<Port, 12>,
    /// What other processes hold of this GPU. `None` when it cannot be known.
    pub users: Option<Users>,
}

impl GpuInfo {
    pub const GFX90A: u32 = 90_010;
    pub const GFX942: u32 = 90_402;
    pub const GFX950: u32 = 90_500;

    pub fn gfx_version(&self) -> Option<u32> {
        if let (0, version @ 1..) = self.compute_capability { Some(version) } else { None }
    }

    pub fn is_amd(&self) -> bool {
        self.gfx_version().is_some()
    }

    /// Where a load should stop. An AMD GPU's sensor is at its hottest spot, which may be this hot by design.
    pub fn hottest_celsius(&self) -> u16 {
        if self.is_amd() { 100 } else { 90 }
    }

    pub fn has_unit_tests(&self) -> bool {
        !self.is_amd()
    }

    /// With BF16.
    pub fn has_cublas(&self) -> bool {
        self.compute_capability.0 >= 8
    }

    /// The rate of the memory's pins, which carry two bits a clock.
    pub fn memory_peak(&self) -> Option<f64> {
        let peak = f64::from(self.memory_bus_bits) / 8.0 * self.memory_clock_hertz as f64 * 2.0;
        (peak > 0.0).then_some(peak)
    }

    pub fn has_bf16(&self) -> bool {
        self.compute_capability.0 >= 8 || self.is_amd()
    }

    pub fn has_fp8(&self) -> bool {
        self.compute_capability >= (8, 9)
    }

    /// Only Hopper has it.
    pub fn has_wgmma(&self) -> bool {
        self.compute_capability == (9, 0)
    }

    /// Its quickest tensor instructions are newer than any of our kernels.
    pub fn has_newer_tensor_paths(&self) -> bool {
        self.compute_capability.0 >= 10
    }

    /// On sm_120 the driver emulates the form that our kernels use, slowly and with gigabytes of memory.
    pub fn has_tma(&self) -> bool {
        self.compute_capability.0 >= 9 && self.compute_capability.0 != 12
    }
}

/// What other processes hold of a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, MaxSize)]
pub struct Users {
    pub processes: u32,
    pub memory_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, MaxSize)]
pub struct Port {
    pub name: Name,
    pub best_link: Link,
}

impl Port {
    /// The name of a port that stands for the real ones, which a virtual machine hides.
    pub const SLOT: &str = "its slot";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, MaxSize)]
pub struct Link {
    pub generation: u8,
    pub width: u8,
}

impl Link {
    /// The line rate in one direction, less the line code.
    pub fn bytes_per_second(self) -> f64 {
        let lane_bits = match self.generation {
            0 => 0.0,
            1 => 2.5e9 * 0.8,
            2 => 5e9 * 0.8,
            3 => 8e9 * 128.0 / 130.0,
            4 => 16e9 * 128.0 / 130.0,
            5 => 32e9 * 128.0 / 130.0,
            6 => 64e9 * 242.0 / 256.0,
            _ => 128e9 * 242.0 / 256.0,
        };
        lane_bits / 8.0 * f64::from(self.width)
    }

    /// The best link that two ends can make together.
    pub fn shared_with(self, other: Link) -> Link {
        Link {
            generation: self.generation.min(other.generation),
            width: self.width.min(other.width),
        }
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PCIe {} x{}", self.generation, self.width)
    }
}
