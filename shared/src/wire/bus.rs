//! Every GPU on a node's PCI bus, whether or not it can be used, and how each is set up.

use serde::{Deserialize, Serialize};

use super::{List, Name};

/// Ends the error that CUDA gives while a GPU is waiting for Fabric Manager.
pub const FABRIC_NOT_READY: &str = "(CUDA error 802)";
/// Begins the reason why an AMD node has no usable GPU.
pub const ON_AMD: &str = "ROCm: ";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bus {
    pub nvswitches: u32,
    /// In PCI order. A GPU's place here is the number in its label.
    #[serde(rename = "on_bus")]
    pub gpus: List<BusGpu, { Bus::MOST_GPUS }>,
}

impl Bus {
    pub const MOST_GPUS: usize = 48;

    pub fn number_of(&self, pci_address: &str) -> Option<usize> {
        self.gpus.iter().position(|gpu| gpu.pci_address == pci_address)
    }

    pub fn at(&self, pci_address: &str) -> Option<&BusGpu> {
        self.gpus.iter().find(|gpu| gpu.pci_address == pci_address)
    }

    /// The default for a GPU of which nothing is known.
    pub fn setup_of(&self, pci_address: &str) -> Setup {
        self.at(pci_address).map(|gpu| gpu.setup).unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BusGpu {
    pub pci_address: Name,
    pub access: Access,
    pub setup: Setup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Usable,
    /// NVML lists it, and CUDA does not: it was told to leave it out, or MIG is on.
    Masked,
    /// A cgroup or a container keeps it from this process, so it may be well or dead.
    Hidden,
    /// It is kept for a virtual machine, or is a display card that the driver does not serve.
    Reserved,
    /// The driver should list it and does not, or lists it only as broken.
    Unlisted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    /// The number in the name of its device file.
    pub minor: Option<u32>,
    /// A hypervisor hides where it really is.
    pub is_virtualised: bool,
    /// Or, on an AMD GPU, a compute partition mode that cuts it up.
    pub has_mig_on: bool,
    pub compute_mode: ComputeMode,
    pub c2c: Option<C2c>,
    pub clique: Option<Clique>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ComputeMode {
    #[default]
    Shared,
    /// One process at a time may have a context on it.
    Exclusive,
    Prohibited,
}

/// The chip-to-chip links that join a GPU to a Grace CPU.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct C2c {
    pub links_up: u32,
    /// Of one link, in one direction, each second.
    pub megabytes: Option<u32>,
}

/// GPUs can reach each other over NVLink's switches only within one clique.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Clique {
    /// A digest of the cluster's UUID.
    pub cluster: u32,
    pub id: u32,
}

impl core::fmt::Display for Clique {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "{:08x}.{}", self.cluster, self.id)
    }
}
