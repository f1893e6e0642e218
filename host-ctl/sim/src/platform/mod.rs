//! The machine that is simulated: one of the built-in platforms, or a recording of a real one.

mod answers;
mod network;
pub mod published;
mod tree;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rackqual_gpu::management::recording::{FORMAT, Recording};
use rackqual_gpu::management::{Answer, Function, Listing, Table};
use rackqual_model::names;
use rackqual_model::plan::Shape;
use rackqual_shared::wire::{GpuInfo, clip};

pub use self::answers::Moment;
pub use self::network::NO_RATE;
use self::published::{BOARDS, Board, C2C_MEGABYTES, Nvlink, Ports};
pub(crate) use self::tree::Tree;
use crate::MOST_GPUS;

/// A recording of eight GPUs takes about 200 KB.
const MOST_BYTES: u64 = 8 << 20;
const MOST_FILES: usize = 10_000;
const HIP_VERSION: u32 = 6040;
const MOST_SMS: u32 = 1024;

pub struct Platform {
    /// For a recording, the platform whose rates it is given.
    pub(crate) board: Board,
    pub(crate) recording: Option<Recording>,
    /// Every GPU's, in PCI order.
    pub(crate) addresses: Vec<String>,
}

impl Board {
    pub(crate) fn gpu(&self, pci_address: &str) -> GpuInfo {
        GpuInfo {
            model: clip(self.model),
            pci_address: clip(pci_address),
            compute_capability: self.capability,
            sm_count: self.sms,
            memory_bytes: self.memory_mib << 20,
            l2_bytes: self.l2_mib << 20,
            memory_bus_bits: self.bus_bits,
            memory_clock_hertz: self.memory_megahertz * 1_000_000,
            ..GpuInfo::default()
        }
    }

    pub(crate) fn is_amd(&self) -> bool {
        self.gpu("").is_amd()
    }

    pub(crate) fn has_switches(&self) -> bool {
        matches!(self.nvlink, Nvlink::Switch { .. })
    }

    pub(crate) fn host_link_peak(&self) -> f64 {
        match self.c2c_links {
            0 => self.pcie.bytes_per_second(),
            links => f64::from(links) * C2C_MEGABYTES as f64 * 1e6,
        }
    }

    fn socket_of(&self, gpu: usize) -> usize {
        gpu * self.sockets / self.places.len()
    }
}

impl Platform {
    pub fn names() -> impl Iterator<Item = &'static str> {
        BOARDS.into_iter().map(|board| board.name)
    }

    /// `choice` is a platform's name, or the path of a recording. `None` is the default platform.
    pub fn new(choice: Option<&str>, shape: Shape) -> Result<Self> {
        let all: Vec<&str> = Self::names().collect();
        let index = match choice.map(|choice| (choice, names::position("platform", choice, &all))) {
            None => Some(0),
            Some((_, Ok(index))) => Some(index),
            Some((path, Err(_))) if path.contains(['/', '.']) || Path::new(path).exists() => None,
            Some((_, Err(unknown))) => return Err(unknown),
        };
        ensure!(
            index == Some(0) || shape == Shape::default(),
            "a shape is only for the platform {}",
            all[0]
        );
        let Some(board) = index.map(|index| BOARDS[index].clone()) else {
            let path = choice.unwrap_or_default();
            return read(path)
                .and_then(Self::replaying)
                .with_context(|| format!("cannot replay {path}"));
        };
        let board = match shape {
            Shape::Switch => board,
            Shape::Pcie => Board { nvlink: Nvlink::None, ports: Ports::Switch(2), ..board },
            Shape::Bridged => Board { nvlink: Nvlink::Bridged, ..board },
        };
        let addresses = board.places.iter().map(|&(domain, bus)| address(domain, bus, 0)).collect();
        Ok(Self { board, recording: None, addresses })
    }

    pub fn replaying(recording: Recording) -> Result<Self> {
        let gpus = || recording.cuda.iter().flat_map(|(_, gpus)| gpus);
        ensure!(recording.on_bus.len() <= MOST_GPUS, "it has over {MOST_GPUS} GPUs");
        ensure!(
            recording.files.len() + recording.links.len() <= MOST_FILES,
            "it has over {MOST_FILES} files"
        );
        if let Some(gpu) = gpus().find(|gpu| {
            !(1..=MOST_SMS).contains(&gpu.sm_count)
                || recording.on_bus.iter().all(|it| *it != *gpu.pci_address)
        }) {
            bail!(
                "the GPU at {} is not on the bus, or has not 1 to {MOST_SMS} SMs",
                gpu.pci_address
            );
        }
        tree::vet(&recording)?;
        let first = gpus().next().cloned().unwrap_or_default();
        let is_amd = recording
            .files
            .iter()
            .any(|(path, text)| path.ends_with("/uevent") && text.contains("DRIVER=amdgpu"))
            && gpus().all(GpuInfo::is_amd);
        let unlikeness = |board: &Board| {
            let major = board.capability.0.abs_diff(first.compute_capability.0);
            (
                board.is_amd() != is_amd,
                *board.model != *first.model,
                major,
                board.sms.abs_diff(first.sm_count),
            )
        };
        let board = BOARDS.into_iter().min_by_key(unlikeness).context("there is no platform")?;
        Ok(Self { board, addresses: recording.on_bus.clone(), recording: Some(recording) })
    }

    pub(crate) fn cuda(&self) -> Listing {
        match &self.recording {
            Some(recording) => recording.cuda.clone(),
            None => Ok((
                if self.board.is_amd() { HIP_VERSION } else { answers::CUDA_VERSION },
                self.addresses.iter().map(|it| self.board.gpu(it)).collect(),
            )),
        }
    }

    /// NVML's answer for the machine with no fault.
    pub(crate) fn answer(&self, gpu: &str, function: Function, moment: Moment) -> Answer {
        match &self.recording {
            Some(recording) => recording.call(gpu, function),
            None => answers::of(self, gpu, function, moment),
        }
    }

    pub(crate) fn number_of(&self, pci_address: &str) -> Option<usize> {
        self.addresses.iter().position(|address| address == pci_address)
    }

    /// Whether a virtual machine hides it or not. Of a recording, only what it shows is known.
    pub(crate) fn socket_of(&self, gpu: usize, info: &GpuInfo) -> Option<usize> {
        match self.recording {
            Some(_) => info.numa_node.map(|node| node as usize),
            None => Some(self.board.socket_of(gpu)),
        }
    }
}

fn address(domain: u16, bus: u8, device: u8) -> String {
    format!("{domain:04x}:{bus:02x}:{device:02x}.0")
}

fn read(path: &str) -> Result<Recording> {
    let mut text = String::new();
    File::open(path)?.take(MOST_BYTES + 1).read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= MOST_BYTES, "it is over {} MiB", MOST_BYTES >> 20);
    let text = text.trim_start_matches('\u{feff}');
    let whole: serde_json::Value = serde_json::from_str(text)?;
    let version = whole["rackqual_recording"].as_u64();
    let version = version.context("it is not a file of rackqual doctor --record")?;
    ensure!(
        version <= FORMAT.into(),
        "it is version {version}; this rackqual reads up to {FORMAT}"
    );
    // From the text again, so that an error gives its line.
    Ok(serde_json::from_str(text)?)
}
