//! What each path between two simulated GPUs carries.

use rackqual_gpu::management::Management;
use rackqual_shared::wire::peers::Wiring;
use rackqual_shared::wire::{GpuInfo, Port, clip};

use crate::{FaultKind, SimulatedNode};

/// Of a PCIe link's line rate.
const PCIE_EFFICIENCY: f64 = 0.82;
const PCIE_LATENCY_SECONDS: f64 = 1500e-9;

/// One GPU's end of its paths.
pub struct End {
    info: GpuInfo,
    socket: Option<usize>,
    pub wiring: Wiring,
    /// Bytes a second, at the signalling rate.
    nvlink_rate: f64,
    /// Bytes a second, of payload.
    pcie_rate: f64,
    pace: f64,
}

impl End {
    pub fn is_in_a_mesh(&self) -> bool {
        self.wiring.to_gpus.len() > 1
    }
}

pub struct Path {
    pub is_nvlink: bool,
    pub bytes_per_second: f64,
    pub latency_seconds: f64,
}

impl SimulatedNode {
    /// One for each GPU on the bus.
    pub(crate) fn ends(&self, management: &Management) -> Vec<End> {
        let end = |(gpu, address): (usize, &String)| {
            let info = management
                .with_surroundings(GpuInfo { pci_address: clip(address), ..GpuInfo::default() });
            let wiring = management.wiring(address);
            let link = management.current_link(address).unwrap_or(self.platform.board.pcie);
            let replays = if self.has(gpu, FaultKind::PcieReplays) { 0.5 } else { 1.0 };
            End {
                socket: self.platform.socket_of(gpu, &info),
                nvlink_rate: f64::from(wiring.links_up()) * wiring.bytes_per_second.unwrap_or(25e9),
                pcie_rate: link.bytes_per_second()
                    * PCIE_EFFICIENCY
                    * replays
                    * self.pace(gpu, None, FaultKind::SlowLink),
                pace: self.pace(gpu, None, FaultKind::PeerSlow),
                wiring: Wiring {
                    multicast: wiring.to_switch > 0 && self.platform.board.capability.0 >= 9,
                    ..wiring
                },
                info,
            }
        };
        self.platform.addresses.iter().enumerate().map(end).collect()
    }

    /// Each end is a GPU, with how many copies it has going.
    pub(crate) fn path(
        &self,
        ends: &[End],
        (a, at_a): (usize, usize),
        (b, at_b): (usize, usize),
    ) -> Option<Path> {
        let (here, there, rates) = (ends.get(a)?, ends.get(b)?, &self.platform.board.peer);
        let is_nvlink = here.wiring.to_switch.min(there.wiring.to_switch) > 0
            || a == b && here.wiring.links_up() > 0
            || here.wiring.to_gpus.iter().any(|(address, _)| *address == there.info.pci_address);
        let is_shared = |port: &Port| port.name != Port::SLOT && there.info.ports.contains(port);
        let ceiling = match is_nvlink || here.info.ports.iter().any(is_shared) {
            true => f64::MAX,
            false => rates.through_host[usize::from(here.socket != there.socket)] * 1e9,
        };
        let share = |end: &End, copies: usize| {
            // In a mesh, each copy has a link to itself.
            let copies =
                if is_nvlink && end.is_in_a_mesh() { end.wiring.to_gpus.len() } else { copies };
            (if is_nvlink { end.nvlink_rate } else { end.pcie_rate }) * end.pace / copies as f64
        };
        let health = self.pace(a.min(b), Some(a.max(b)), FaultKind::PairSlow);
        Some(Path {
            is_nvlink,
            bytes_per_second: ceiling.min(share(here, at_a)).min(share(there, at_b)) * health,
            latency_seconds: if is_nvlink { rates.latency_seconds } else { PCIE_LATENCY_SECONDS },
        })
    }
}
