//! A network port of any make, as Linux shows it.

use std::path::{Path, PathBuf};

use rackqual_shared::wire::net::PortInfo;
use rackqual_shared::wire::{Failure, clip};

use super::{children, field, name, read};

const ARPHRD_ETHER: u64 = 1;
/// Where drivers count the frames that the host had no room for.
const RECEIVE_DROPS: [&str; 4] =
    ["rx_dropped", "rx_missed_errors", "rx_fifo_errors", "rx_over_errors"];

pub struct Port {
    pub info: PortInfo,
    interface: Option<PathBuf>,
    rdma: Option<PathBuf>,
}

/// Counts since the port came up.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub frames: Option<u64>,
    pub dropped: u64,
}

impl Traffic {
    pub fn since(self, before: Self) -> Self {
        let frames =
            self.frames.zip(before.frames).and_then(|(now, before)| now.checked_sub(before));
        Self { frames, dropped: self.dropped.saturating_sub(before.dropped) }
    }
}

fn number(path: &Path) -> Option<u64> {
    read(path)?.parse().ok()
}

impl Port {
    /// By interface, RDMA device or PCI address.
    pub fn find(root: &Path, selector: &str) -> Result<Self, Failure> {
        let interfaces =
            children(&root.join("sys/class/net")).into_iter().filter(|path| path.is_dir());
        let mut ports: Vec<Self> =
            interfaces.map(|interface| Self::new(Some(interface), None)).collect();
        for rdma in children(&root.join("sys/class/infiniband")) {
            if ports.iter().all(|port| port.info.rdma_device.as_deref() != Some(&name(&rdma))) {
                ports.push(Self::new(None, Some(rdma)));
            }
        }
        // A function's representors and VLANs share its address, and its own port is the one meant.
        ports.sort_by_key(|port| {
            port.interface
                .as_deref()
                .and_then(|path| read(&path.join("phys_port_name")))
                .is_some_and(|name| name.contains("pf"))
        });
        let (selector, address) = (selector.trim(), rackqual_gpu::pci_address(selector));
        let is_named = |info: &PortInfo| {
            info.name.eq_ignore_ascii_case(selector)
                || info.rdma_device.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(selector))
                || address.is_some() && info.pci_address.as_deref() == address.as_deref()
        };
        let exact = ports.iter().position(|port| port.info.name == selector);
        match exact.or_else(|| ports.iter().position(|port| is_named(&port.info))) {
            Some(index) => Ok(ports.swap_remove(index)),
            None => {
                let known: Vec<&str> = ports.iter().map(|port| &*port.info.name).collect();
                Err(Failure::unusable(format_args!(
                    "there is no port `{selector}`; the ports are: {}",
                    known.join(", ")
                )))
            }
        }
    }

    fn new(interface: Option<PathBuf>, rdma: Option<PathBuf>) -> Self {
        let own = interface.clone().or(rdma.clone()).unwrap_or_default();
        let device = own.join("device").canonicalize().unwrap_or(own.clone());
        let rdma = rdma.or_else(|| children(&device.join("infiniband")).into_iter().next());
        let function = device.ancestors().find(|path| {
            name(path).contains('.') && rackqual_gpu::pci_address(&name(path)).is_some()
        });
        let place = device.to_string_lossy();
        let ethernet = number(&own.join("type")) == Some(ARPHRD_ETHER);
        let rdma_state = rdma.as_ref().and_then(|rdma| read(&rdma.join("ports/1/state")));
        let info = PortInfo {
            name: clip(name(&own)),
            driver: device.join("driver").read_link().ok().map(|driver| clip(name(&driver))),
            pci_address: function.map(|function| clip(name(function))),
            rdma_device: rdma.as_deref().map(|rdma| clip(name(rdma))),
            mac: read(&own.join("address")).filter(|_| ethernet).map(clip),
            mtu: number(&own.join("mtu")).and_then(|mtu| mtu.try_into().ok()).unwrap_or(0),
            up: match rdma_state.filter(|_| !ethernet) {
                Some(state) => state.ends_with("ACTIVE"),
                None => number(&own.join("carrier")) == Some(1),
            },
            bits_per_second: number(&own.join("speed"))
                .filter(|&speed| speed > 0)
                .map(|speed| speed.saturating_mul(1_000_000)),
            numa_node: function
                .and_then(|function| number(&function.join("numa_node"))?.try_into().ok()),
            place: clip(place.split_once("/devices/").map_or("", |(_, place)| place)),
        };
        Self { info, interface, rdma }
    }

    fn statistic(&self, name: &str) -> Option<u64> {
        number(&self.interface.as_ref()?.join("statistics").join(name))
    }

    /// `statistics` is an mlx5 port's own, which alone count what bypasses the kernel.
    pub fn sent(&self, statistics: Option<&str>) -> Traffic {
        let frames = match statistics {
            Some(text) => {
                field(text, "tx_vport_unicast_packets:").and_then(|count| count.parse().ok())
            }
            None => self.statistic("tx_packets"),
        };
        Traffic { frames, dropped: self.statistic("tx_dropped").unwrap_or(0) }
    }

    pub fn received(&self, statistics: Option<&str>) -> Traffic {
        let own =
            statistics.and_then(|text| field(text, "rx_vport_unicast_packets:")?.parse().ok());
        let dropped = RECEIVE_DROPS
            .iter()
            .filter_map(|name| self.statistic(name))
            .fold(0, u64::saturating_add);
        Traffic { frames: own.or_else(|| self.statistic("rx_packets")), dropped }
    }

    /// RoCE v2 with an IPv4 address if there is one, since routers carry that.
    pub fn gid_index(&self) -> u8 {
        let port = self.rdma.clone().unwrap_or_default().join("ports/1");
        let merit = |&index: &u8| {
            let v2 = read(&port.join(format!("gid_attrs/types/{index}")))
                .is_some_and(|kind| kind.ends_with("v2"));
            let ipv4 = v2
                && read(&port.join(format!("gids/{index}")))
                    .is_some_and(|gid| gid.starts_with("0000:0000:0000:0000:0000:ffff"));
            (!v2, !ipv4)
        };
        (0..=u8::MAX).min_by_key(merit).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use doca_sim::sysfs::{View, lay_out};

    use super::*;

    #[test]
    fn a_port_is_found_under_any_name() {
        let root = tempfile::tempdir().unwrap();
        lay_out(root.path(), View::HostInNicMode, "S").unwrap();
        for selector in ["sim1", " SIM1", "mlx5_1", "03:00.1", "0000:03:00.1", "00000000:03:00.1"] {
            let port = Port::find(root.path(), selector).unwrap();
            let info = &port.info;
            assert!(info.name == "sim1" && info.up && info.is_mlx5(), "{info:?}");
            assert_eq!(
                (info.frame_bytes(), info.bits_per_second, port.gid_index()),
                (60..=1514, Some(200_000_000_000), 3)
            );
        }
        assert_eq!(Port::find(root.path(), "03:00").unwrap().info.name, "sim0");
        let unknown = Port::find(root.path(), "04:00.0").err().unwrap();
        assert_eq!(unknown.detail, "there is no port `04:00.0`; the ports are: sim0, sim1");
    }
}
