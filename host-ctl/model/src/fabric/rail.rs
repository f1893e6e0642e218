//! One of a node's RDMA ports.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkLayer {
    #[default]
    Infiniband,
    Ethernet,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rail {
    /// Its label, such as `rail3`. Labels follow the PCI bus, and not the devices' names.
    pub name: String,
    /// As verbs names it, such as `mlx5_4`.
    pub device: String,
    /// Counted from 1.
    pub port: u8,
    pub link_layer: LinkLayer,
    pub is_up: bool,
    /// What the link has trained to, in one direction.
    pub bytes_per_second: Option<f64>,
    /// What the card's PCIe link should carry, in one direction.
    pub pcie_bytes_per_second: Option<f64>,
    pub pci_address: Option<String>,
    pub numa_node: Option<u32>,
    /// The label of the nearest GPU.
    pub gpu: Option<String>,
    /// Its card and that GPU are under one PCIe switch.
    pub shares_a_switch: bool,
    /// Cards of one model should measure alike.
    pub model: Option<String>,
    pub firmware: Option<String>,
    /// The port's GUID, as 16 hexadecimal digits in lower case.
    pub guid: Option<String>,
    /// Its network interface.
    pub interface: Option<String>,
    /// Known only from a topology file.
    pub far_end: Option<FarEnd>,
    /// For a rail that should be there and is not: how that is known. It then has no device.
    pub absence: Option<String>,
}

/// Where a port's cable leads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FarEnd {
    pub switch: String,
    /// Slurm's files name no ports.
    pub port: Option<u16>,
}

impl std::fmt::Display for LinkLayer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Infiniband { "InfiniBand" } else { "Ethernet" })
    }
}

impl std::fmt::Display for FarEnd {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.switch)?;
        self.port.map_or(Ok(()), |port| write!(f, " port {port}"))
    }
}
