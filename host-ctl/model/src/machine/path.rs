//! The path between two GPUs.

use std::fmt;

use rackqual_shared::wire::peers::Wiring;
use serde::Serialize;

use super::{Machine, Part};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Nvswitch,
    Nvlink,
    PcieSwitch,
    /// Through the host, and on one socket or an unknown one.
    Host,
    Sockets,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Path {
    pub via: Via,
    pub nvlinks: u32,
    /// Bytes a second, in one direction.
    pub peak: Option<f64>,
}

impl Path {
    pub const UNKNOWN: Self = Self { via: Via::Unknown, nvlinks: 0, peak: None };

    fn of_links(via: Via, nvlinks: u32, wiring: &Wiring) -> Self {
        Self { via, nvlinks, peak: wiring.bytes_per_second.map(|rate| rate * f64::from(nvlinks)) }
    }

    /// From a GPU to all others.
    pub fn to_switch(wiring: &Wiring) -> Option<Self> {
        (wiring.to_switch > 0).then(|| Self::of_links(Via::Nvswitch, wiring.to_switch, wiring))
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.via {
            Via::Nvswitch => write!(f, "over {} NVLinks and a switch", self.nvlinks),
            Via::Nvlink => write!(f, "over {} NVLinks", self.nvlinks),
            Via::PcieSwitch => f.write_str("through a PCIe switch"),
            Via::Host => f.write_str("through the host"),
            Via::Sockets => f.write_str("through the host, across sockets"),
            Via::Unknown => f.write_str("by an unknown path"),
        }
    }
}

/// What two pairs of GPUs may not use at once, if each is to be measured by itself.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource<'a> {
    Gpu(u16),
    Bridge(&'a str),
    Socket(Option<u32>),
}

/// The bridges that are above one of the two, and not above both.
fn bridges_between<'a>(a: &Part<'a>, b: &Part<'a>) -> Vec<&'a str> {
    let all = a.bridges.iter().chain(&b.bridges).copied();
    all.filter(|bridge| a.bridges.contains(bridge) != b.bridges.contains(bridge)).collect()
}

impl<'a> Machine<'a> {
    /// `None` until the NVLinks of both have been read.
    pub fn path(&self, a: &Part, b: &Part) -> Option<Path> {
        let (own, theirs) = (self.nvlinks(a.name)?.1, self.nvlinks(b.name)?.1);
        let far_end = &b.gpu()?.pci_address;
        if let Some(&(_, links)) = own.to_gpus.iter().find(|(address, _)| address == far_end) {
            return Some(Path::of_links(Via::Nvlink, links, own));
        }
        if b.gpu().is_some_and(super::healthy::has_uneven_links) {
            return Some(Path { peak: own.bytes_per_second, ..Path::UNKNOWN });
        }
        let fewer = std::cmp::min_by_key(own, theirs, |wiring| wiring.to_switch);
        Some(Path::to_switch(fewer).unwrap_or_else(|| self.pcie_path(a, b)))
    }

    fn pcie_path(&self, a: &Part, b: &Part) -> Path {
        if a.is_place_hidden || b.is_place_hidden {
            return Path::UNKNOWN;
        }
        let via = match a.numa_node.zip(b.numa_node) {
            _ if a.bridges.iter().any(|bridge| b.bridges.contains(bridge)) => Via::PcieSwitch,
            Some((here, there)) if here != there => Via::Sockets,
            _ => Via::Host,
        };
        let bridges =
            bridges_between(a, b).into_iter().filter_map(|name| self.part(name)?.best_link);
        let hops = bridges.chain(a.best_link).chain(b.best_link);
        let peak = hops.map(|link| link.bytes_per_second()).reduce(f64::min);
        Path { via, nvlinks: 0, peak: peak.filter(|&peak| peak > 0.0) }
    }

    /// What traffic between the two uses, beside the GPUs themselves.
    pub fn resources(&self, a: &Part<'a>, b: &Part<'a>) -> Vec<Resource<'a>> {
        let bridges = bridges_between(a, b).into_iter().map(Resource::Bridge);
        match self.path(a, b).map(|path| path.via) {
            None | Some(Via::Nvswitch | Via::Nvlink) => Vec::new(),
            Some(Via::PcieSwitch) => bridges.collect(),
            // Any two such pairs may share a way.
            Some(Via::Unknown) => vec![Resource::Socket(None)],
            Some(_) => bridges.chain([a, b].map(|gpu| Resource::Socket(gpu.numa_node))).collect(),
        }
    }
}
