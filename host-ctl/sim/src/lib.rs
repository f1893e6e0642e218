//! The node behind `--simulate`: a platform's GPUs, and a BlueField-3 whose two ports are cabled together.
//!
//! It is a scale model. Its rates are the platform's, but its memories are small enough to move real
//! bytes through, and its times are worked out rather than waited for. Discovery and health run the real
//! readers, over NVML's table and a sysfs that the platform fills. No check and no judge can see the faults.

#![forbid(unsafe_code)]

mod amdgpu;
mod build;
mod collective;
pub mod dpu;
mod driver;
pub mod fat_tree;
mod faults;
mod gpu;
pub mod host;
mod kernel;
mod load;
mod memory;
pub mod nic;
mod paths;
mod platform;
mod rails;
mod rdma;
pub mod selftest;
mod windows;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
pub use faults::{Fault, FaultKind};
pub use platform::Platform;
use rackqual_gpu::management::Management;
use rackqual_gpu::{Gpu, Node, Result};
use rackqual_model::catalogue::Subject;
use rackqual_shared::linux::sysfs::Sysfs;
use rackqual_shared::wire::bus::Bus;
use rackqual_shared::wire::{Failure, GpuInfo, Host, HostBuffer, Sign, Unavailable};
use rustix::process::{Signal, getpid, kill_process};
use tempfile::TempDir;

const MOST_GPUS: usize = 32;
const MEMORY_BYTES: u64 = 4 << 20;
const L2_BYTES: u64 = 32 << 10;

#[derive(Clone)]
pub struct SimulatedNode {
    platform: Arc<Platform>,
    /// Begins its serial numbers and UUIDs: see `batch_of`.
    batch: u32,
    seed: u64,
    pub faults: Vec<Fault>,
    /// The folder of the host's and the DPU's procfs and sysfs.
    pub files: PathBuf,
}

/// A node keeps its parts from run to run, and no other node has them.
pub fn batch_of(node: &str) -> u32 {
    let mut sum = flate2::Crc::new();
    sum.update(node.as_bytes());
    sum.sum()
}

/// The GPU as its workloads find it. The inventory has its real sizes.
pub fn scale_model(gpu: &GpuInfo) -> GpuInfo {
    GpuInfo { memory_bytes: MEMORY_BYTES, l2_bytes: L2_BYTES, ..gpu.clone() }
}

impl SimulatedNode {
    /// Its files must have been written by `create`.
    pub fn new(
        platform: Platform,
        batch: u32,
        seed: u64,
        faults: Vec<Fault>,
        files: &Path,
    ) -> Self {
        Self { platform: Arc::new(platform), batch, seed, faults, files: files.into() }
    }

    /// Refuses faults that the platform cannot have, and writes the node's files. The controller owns
    /// them, since a worker may be killed before it could tidy up.
    pub fn create(
        platform: Platform,
        batch: u32,
        seed: u64,
        faults: &[Fault],
    ) -> anyhow::Result<(Self, TempDir)> {
        const ACTION: &str = "cannot write the simulated node's files";
        let files = tempfile::tempdir().context(ACTION)?;
        let healthy = Self::new(platform, batch, seed, Vec::new(), files.path());
        host::write_files(files.path(), batch, faults)
            .and_then(|()| dpu::write_files(files.path()))
            .and_then(|()| healthy.platform.write_tree(&healthy.root(), batch))
            .and_then(|()| healthy.write_drivers_files())
            .context(ACTION)?;
        faults.iter().try_for_each(|fault| fault.fits(&healthy))?;
        let node = Self { faults: faults.into(), ..healthy };
        node.write_drivers_files().and_then(|()| node.write_rail_faults()).context(ACTION)?;
        node.write_build().context(ACTION)?;
        Ok((node, files))
    }

    /// Gives the name or path by which a worker finds the platform. A recording is copied, since its own
    /// file may be a pipe.
    pub fn keep_platform(&self) -> anyhow::Result<String> {
        let Some(recording) = &self.platform.recording else {
            return Ok(self.platform.board.name.into());
        };
        let path = self.files.join("platform.json");
        std::fs::write(&path, serde_json::to_vec(recording)?)
            .context("cannot copy the recording")?;
        Ok(path.display().to_string())
    }

    /// Its NVML and its files, before any load.
    pub fn idle(&self) -> Management {
        self.management(0, false)
    }

    fn write_drivers_files(&self) -> std::io::Result<()> {
        if self.platform.board.is_amd() { self.write_amdgpu() } else { self.write_unlisted_gpus() }
    }

    fn root(&self) -> PathBuf {
        host::root(&self.files)
    }

    fn faults_on(&self, index: usize) -> Vec<FaultKind> {
        let own = self
            .faults
            .iter()
            .filter(|it| it.kind.subject() == Subject::Gpu && it.is_on(index, None));
        own.map(|fault| fault.kind).collect()
    }

    fn has(&self, index: usize, kind: FaultKind) -> bool {
        self.faults.iter().any(|fault| fault.kind == kind && fault.is_on(index, None))
    }

    fn has_between(&self, a: usize, b: usize, kind: FaultKind) -> bool {
        self.faults.iter().any(|fault| fault.kind == kind && fault.is_on(a.min(b), Some(a.max(b))))
    }

    /// No other GPU can reach its memory.
    fn is_cut_off(&self, index: usize) -> bool {
        self.has(index, FaultKind::NoPeerAccess) || self.has(index, FaultKind::FabricUnregistered)
    }

    /// Never returns on a GPU that crashes or hangs.
    fn launch_on(&self, index: usize) {
        if self.has(index, FaultKind::WorkerCrash) {
            let _unreachable = kill_process(getpid(), Signal::KILL);
        }
        while self.has(index, FaultKind::Hang) {
            std::thread::park();
        }
    }

    /// What a fault of slowness leaves of a GPU's rate, or of its path to `other`.
    fn pace(&self, index: usize, other: Option<usize>, kind: FaultKind) -> f64 {
        let own = self.faults.iter().find(|fault| fault.kind == kind && fault.is_on(index, other));
        own.map_or(1.0, Fault::pace)
    }

    fn seed_of(&self, index: usize) -> u64 {
        self.seed.wrapping_mul(self.platform.addresses.len() as u64).wrapping_add(index as u64)
    }
}

impl Node for SimulatedNode {
    fn discover(&self) -> std::result::Result<(Host, Vec<GpuInfo>), Unavailable> {
        self.idle().discover(self.cuda())
    }

    fn survey(&self) -> std::result::Result<(Host, Vec<GpuInfo>), Unavailable> {
        self.idle().survey()
    }

    fn bus(&self, usable: &[GpuInfo]) -> Bus {
        self.idle().bus(usable)
    }

    fn readers(&self) -> Management {
        self.idle()
    }

    fn examine_gpu(&self, pci_address: &str, turn: u32) -> Vec<Sign> {
        while self
            .platform
            .number_of(pci_address)
            .is_some_and(|it| self.has(it, FaultKind::DriverStuck))
        {
            std::thread::park();
        }
        let _nvml_counts_them_too = self.count_pcie_errors(pci_address, turn);
        let gpu = self.platform.number_of(pci_address).filter(|_| self.platform.board.is_amd());
        let faulty = gpu.filter(|&gpu| !self.faults_on(gpu).is_empty());
        let _the_reading_would_show_it = faulty.map(|gpu| self.count_on_amdgpu(gpu, turn));
        self.management(turn, false).examine_gpu(pci_address)
    }

    fn examine_node(&self, from_line: u64, turn: u32) -> Vec<Sign> {
        self.management(turn, false).examine_node(self.kernel_log(from_line))
    }

    fn sysfs(&self) -> Sysfs {
        Sysfs(self.root().join("sys"))
    }

    fn examine_port(&self, device: &str, port: u8, turn: u32) -> Vec<Sign> {
        let _a_recording_may_lack_the_counter = (turn > 0).then(|| self.reach_turn(device, turn));
        self.sysfs().port_signs(device, port)
    }

    fn output_of(&self, program: &str, arguments: &[&str]) -> Option<String> {
        self.tool_output(program, arguments)
    }

    fn open(&self, uuid: &str, _scaled_down: HostBuffer) -> Result<Box<dyn Gpu>> {
        let gpus = match self.cuda() {
            Ok((_, gpus)) => gpus,
            Err(Unavailable::NoDriver(why)) => return Err(Failure::software(why)),
            Err(Unavailable::NoGpu) => Vec::new(),
        };
        let found = gpus.into_iter().find(|gpu| gpu.uuid == uuid);
        let (index, info) = found
            .and_then(|gpu| Some((self.platform.number_of(&gpu.pci_address)?, gpu)))
            .ok_or_else(|| Failure::software(format_args!("there is no {uuid}")))?;
        if self.has(index, FaultKind::NoContext) {
            return Err(Failure::software("creating a context: the device is busy or unavailable"));
        }
        if self.has(index, FaultKind::OffBus) {
            return Err(Failure::software("creating a context: unknown error"));
        }
        Ok(Box::new(gpu::SimulatedGpu::new(self, index, info)))
    }
}
