//! AMD's GPUs, through HIP.

mod inventory;
mod library;
mod windows;

pub use inventory::{find, list};
pub use library::{Hip, constants, places};
use rackqual_shared::linux::instinct::Model;
use rackqual_shared::wire::{Failure, GpuInfo};
pub use windows::Windows;

use crate::Result;

/// Every kernel, as scripts/build-amdgpu compiles it. There is no form that a driver could compile itself.
pub fn code_object(gpu: &GpuInfo) -> Result<&'static [u8]> {
    match gpu.gfx_version() {
        _ if gpu.model == Model::WITH_THE_HOSTS_MEMORY => Err(Failure::software(format_args!(
            "the {} shares the host's memory, so only the passive profile can test it",
            gpu.model
        ))),
        Some(GpuInfo::GFX90A) => Ok(include_bytes!("../../amdgpu/gfx90a.hsaco")),
        Some(GpuInfo::GFX942) => Ok(include_bytes!("../../amdgpu/gfx942.hsaco")),
        Some(GpuInfo::GFX950) => Ok(include_bytes!("../../amdgpu/gfx950.hsaco")),
        _ => Err(Failure::software(format_args!(
            "the {} is not a gfx90a, gfx942 or gfx950, so only the passive profile can test it",
            gpu.model
        ))),
    }
}
