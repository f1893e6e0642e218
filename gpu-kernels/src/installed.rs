//! This machine's own GPUs, of whichever vendor it has.

use std::sync::LazyLock;

use rackqual_shared::wire::bus::Bus;
use rackqual_shared::wire::{GpuInfo, Host, HostBuffer, Sign, Unavailable};

use crate::cuda::inventory as cuda;
use crate::launch::gpu::InstalledGpu;
use crate::management::{Listing, Management};
use crate::sysfs::Sysfs;
use crate::{Gpu, Node, Result, hip, kmsg};

/// It loads no library.
pub fn is_amd() -> bool {
    static IS_AMD: LazyLock<bool> = LazyLock::new(|| Sysfs::default().is_an_amd_node());
    *IS_AMD
}

/// Starts CUDA or HIP, and makes no context.
pub fn list() -> Listing {
    if is_amd() { hip::list() } else { cuda::list() }
}

/// Gives the GPU's ordinal, and what CUDA or HIP says of it.
pub fn find(uuid: &str) -> Result<(i32, GpuInfo)> {
    if is_amd() { hip::find(uuid) } else { cuda::find(uuid) }
}

#[derive(Default)]
pub struct InstalledNode {
    /// Leave CPUs and host memory where the caller put them.
    pub unplaced: bool,
}

impl Node for InstalledNode {
    fn discover(&self) -> std::result::Result<(Host, Vec<GpuInfo>), Unavailable> {
        let listing = list();
        Management::real().discover(listing)
    }

    fn survey(&self) -> std::result::Result<(Host, Vec<GpuInfo>), Unavailable> {
        Management::real().survey()
    }

    fn bus(&self, usable: &[GpuInfo]) -> Bus {
        Management::real().bus(usable)
    }

    fn start_management(&self) {
        Management::real();
    }

    fn examine_gpu(&self, pci_address: &str, _: u32) -> Vec<Sign> {
        Management::real().examine_gpu(pci_address)
    }

    fn examine_node(&self, from_line: u64, _: u32) -> Vec<Sign> {
        Management::real().examine_node(kmsg::read(from_line))
    }

    fn open(&self, uuid: &str, host_buffer: HostBuffer) -> Result<Box<dyn Gpu>> {
        let (ordinal, info) = find(uuid)?;
        let info = Management::real().with_surroundings(info);
        let numa_node = info.numa_node.filter(|_| !self.unplaced);
        Ok(Box::new(InstalledGpu::open(ordinal, info, host_buffer, numa_node)?))
    }
}
