//! One model of the machine: its parts, and the edges between them with what each should be and what
//! was seen. Checks choose their jobs by it, and the judge takes its peaks and expectations from it.

pub mod accepted;
pub mod board;
mod build;
pub mod healthy;
mod path;
mod vendor;

pub use path::{Path, Resource, Via};
use rackqual_shared::wire::bus::Setup;
use rackqual_shared::wire::net::PortInfo;
use rackqual_shared::wire::peers::Wiring;
use rackqual_shared::wire::{DpuInfo, GpuInfo, Link};
pub use vendor::Vendor;

use crate::catalogue::Subject;
use crate::fabric::Rail;
use crate::journal::Ports;
use crate::results::Layer;

/// The label of the host, and of the node as a whole.
pub const NODE: &str = "node";

/// It is worked out from a journal's history, and borrows from it.
pub struct Machine<'a> {
    pub parts: Vec<Part<'a>>,
    pub edges: Vec<Edge<'a>>,
}

pub struct Part<'a> {
    /// Its label, such as `gpu3`, or its PCI address if it has no label.
    pub name: &'a str,
    pub identity: Identity<'a>,
    pub vendor: Vendor,
    pub capabilities: Vec<Capability>,
    /// What the hardware may be able to do, and rackqual cannot yet drive with these GPUs.
    pub unported: &'static [Capability],
    pub numa_node: Option<u32>,
    /// The best PCIe link that its own end can make.
    pub best_link: Option<Link>,
    /// The PCIe bridges between it and the CPU, nearest first.
    pub bridges: Vec<&'a str>,
    /// A virtual machine hides the real bridges.
    pub is_place_hidden: bool,
    /// Of a GPU.
    pub setup: Setup,
    pub is_under_test: bool,
}

/// What kind of part it is, with what it said of itself. A DPU or a NIC says nothing until its agent
/// has answered.
#[derive(Clone, Copy)]
pub enum Identity<'a> {
    Host,
    Gpu(&'a GpuInfo),
    Dpu(Option<&'a DpuInfo>),
    /// A sending port, with the port that receives its traffic.
    Nic(Option<&'a Ports>),
    Rail(&'a Rail),
    Bridge,
}

/// What a part can do. Checks ask for these, and never for a model or an architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    /// Copies by the tensor memory accelerator.
    BulkCopies,
    /// One store reaches several GPUs.
    Multicast,
    /// Several processes may have contexts on it at once.
    SharedUse,
    /// A DPA that takes our kernels.
    Dpa,
    /// The agent runs on the DPU's own cores.
    ArmCores,
    /// It can send Ethernet frames.
    Ethernet,
    /// A GPU can post RDMA to its queues.
    GpuRdma,
    /// There are tests of each unit of its SMs.
    UnitTests,
}

pub struct Edge<'a> {
    /// The end that is further from the CPU, or the sender.
    pub part: &'a str,
    pub medium: Medium<'a>,
}

pub enum Medium<'a> {
    Pcie(Pcie<'a>),
    /// All of a GPU's NVLinks. `wiring` says where they lead.
    Nvlink {
        links: Links,
        wiring: &'a Wiring,
    },
    /// The chip-to-chip links between a GPU and its CPU.
    C2c(Links),
    Port(Cable<'a>),
}

/// What something should be, and on whose word.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Expected<T> {
    pub value: T,
    pub layer: Layer,
}

pub struct Pcie<'a> {
    /// The bridge above, or `node`.
    pub to: &'a str,
    /// From what both ends can do, or from the plan. Never from the link as found, since one of half
    /// the width would pass against itself.
    pub generation: Option<Expected<u8>>,
    pub width: Option<Expected<u8>>,
    /// At its best under load. An idle link lowers its speed.
    pub seen: Option<Link>,
}

impl Pcie<'_> {
    pub fn expected(&self) -> Option<Link> {
        Some(Link { generation: self.generation?.value, width: self.width?.value })
    }
}

/// A bundle of like links.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Links {
    pub expected: Option<Expected<u32>>,
    /// How many were up.
    pub seen: u32,
    /// Of one link, in one direction.
    pub bytes_per_second: Option<f64>,
}

pub struct Cable<'a> {
    pub sender: &'a PortInfo,
    pub receiver: &'a PortInfo,
}

impl Cable<'_> {
    /// The most that it should carry.
    pub fn expected_bits_per_second(&self) -> Option<u64> {
        self.sender.bits_per_second
    }

    /// The receiver's rate, if that is the lower of the two.
    pub fn bottleneck(&self) -> Option<u64> {
        let sent = self.sender.bits_per_second?;
        self.receiver.bits_per_second.filter(|&taken| taken < sent)
    }
}

/// GPUs on one NUMA node share its memory channels and root complex, and so any switch below
/// them. Where the node is hidden, as in many virtual machines, sharing must be assumed.
pub fn share_host_path(a: Option<u32>, b: Option<u32>) -> bool {
    a.is_none() || b.is_none() || a == b
}

impl<'a> Part<'a> {
    pub fn subject(&self) -> Option<Subject> {
        match self.identity {
            Identity::Host => Some(Subject::Node),
            Identity::Gpu(_) => Some(Subject::Gpu),
            Identity::Dpu(_) => Some(Subject::Dpu),
            Identity::Nic(_) => Some(Subject::Nic),
            Identity::Rail(_) => Some(Subject::Rail),
            Identity::Bridge => None,
        }
    }

    pub fn can(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }

    /// As the reason for skipping a check.
    pub fn why_unported(&self, capability: Capability) -> Option<&'static str> {
        self.unported.contains(&capability).then_some(match capability {
            Capability::UnitTests => "the unit tests are not ported to AMD's GPUs",
            Capability::Multicast => "xGMI has no multicast",
            _ => "the kernel that drives a NIC's queues is not ported to AMD's GPUs",
        })
    }

    pub fn gpu(&self) -> Option<&'a GpuInfo> {
        if let Identity::Gpu(info) = self.identity { Some(info) } else { None }
    }

    pub fn dpu(&self) -> Option<&'a DpuInfo> {
        if let Identity::Dpu(info) = self.identity { info } else { None }
    }

    pub fn ports(&self) -> Option<&'a Ports> {
        if let Identity::Nic(ports) = self.identity { ports } else { None }
    }

    pub fn rail(&self) -> Option<&'a Rail> {
        if let Identity::Rail(rail) = self.identity { Some(rail) } else { None }
    }

    /// Whether the two should measure alike.
    pub fn is_like(&self, other: &Self) -> bool {
        if let Some((own, theirs)) = self.rail().zip(other.rail()) {
            return own.model == theirs.model && own.link_layer == theirs.link_layer;
        }
        let models = self.gpu().zip(other.gpu());
        self.vendor == other.vendor && models.is_some_and(|(own, theirs)| own.model == theirs.model)
    }
}

impl<'a> Machine<'a> {
    pub fn part(&self, name: &str) -> Option<&Part<'a>> {
        self.parts.iter().find(|part| part.name == name)
    }

    pub fn under_test(&self, subject: Subject) -> impl Iterator<Item = &Part<'a>> {
        self.parts.iter().filter(move |part| part.is_under_test && part.subject() == Some(subject))
    }

    /// Every GPU, under test or not.
    pub fn gpus(&self) -> impl Iterator<Item = &Part<'a>> {
        self.parts.iter().filter(|part| part.gpu().is_some())
    }

    pub fn gpu_at(&self, pci_address: &str) -> Option<&Part<'a>> {
        self.gpus().find(|part| part.gpu().is_some_and(|gpu| gpu.pci_address == pci_address))
    }

    fn media(&self, part: &str) -> impl Iterator<Item = &Medium<'a>> {
        self.edges.iter().filter(move |edge| edge.part == part).map(|edge| &edge.medium)
    }

    /// The part's own link toward the CPU.
    pub fn pcie(&self, part: &str) -> Option<&Pcie<'a>> {
        self.media(part).find_map(|it| if let Medium::Pcie(pcie) = it { Some(pcie) } else { None })
    }

    pub fn nvlinks(&self, part: &str) -> Option<(Links, &'a Wiring)> {
        self.media(part).find_map(|medium| match *medium {
            Medium::Nvlink { links, wiring } => Some((links, wiring)),
            _ => None,
        })
    }

    pub fn c2c(&self, part: &str) -> Option<Links> {
        self.media(part)
            .find_map(|it| if let Medium::C2c(links) = it { Some(*links) } else { None })
    }

    pub fn cable(&self, part: &str) -> Option<&Cable<'a>> {
        self.media(part)
            .find_map(|it| if let Medium::Port(cable) = it { Some(cable) } else { None })
    }

    /// What the slowest hop between a part and the CPU should carry, in bytes a second.
    pub fn host_link_peak(&self, part: &Part) -> Option<f64> {
        if let Some(c2c) = self.c2c(part.name) {
            return Some(f64::from(c2c.expected?.value) * c2c.bytes_per_second?)
                .filter(|&peak| peak > 0.0);
        }
        let own = self.pcie(part.name)?.expected()?.bytes_per_second();
        let above = part.bridges.iter().skip(1).filter_map(|bridge| self.part(bridge)?.best_link);
        Some(above.map(Link::bytes_per_second).fold(own, f64::min)).filter(|&peak| peak > 0.0)
    }

    /// How many GPUs under test share this part's way to host memory, itself included.
    pub fn host_path_sharers(&self, part: &Part) -> usize {
        let gpus = self.under_test(Subject::Gpu);
        gpus.filter(|gpu| share_host_path(gpu.numa_node, part.numa_node)).count()
    }
}
