//! What Linux knows of a GPU's place in the machine. Whatever cannot be read is `None`.

use std::fs;
use std::path::{Path, PathBuf};

use super::cpus::id_list;
use super::trace;
use crate::wire::{Link, Port, Sign, clip};

pub struct Sysfs(pub PathBuf);

impl Default for Sysfs {
    fn default() -> Self {
        Self("/sys".into())
    }
}

impl Sysfs {
    pub fn device(&self, pci_address: &str) -> PathBuf {
        self.0.join("bus/pci/devices").join(pci_address)
    }

    pub fn numa_node(&self, pci_address: &str) -> Option<u32> {
        read(&self.device(pci_address).join("numa_node"))?.parse().ok()
    }

    pub fn best_link(&self, pci_address: &str) -> Option<Link> {
        link(&self.device(pci_address), "max")
    }

    pub fn current_link(&self, pci_address: &str) -> Option<Link> {
        link(&self.device(pci_address), "current")
    }

    /// The bridges above a device, nearest first.
    pub fn ports(&self, pci_address: &str) -> Vec<Port> {
        let path = self.device(pci_address).canonicalize().unwrap_or_default();
        let port = |bridge: &Path| {
            Some(Port {
                name: clip(bridge.file_name()?.display()),
                best_link: link(bridge, "max")?,
            })
        };
        path.ancestors().skip(1).map_while(port).collect()
    }

    /// Errors at the device and each bridge above it, and the lanes of each link between bridges.
    pub fn path_signs(&self, pci_address: &str) -> Vec<Sign> {
        let path = self.device(pci_address).canonicalize().unwrap_or_default();
        let hops: Vec<&Path> = path
            .ancestors()
            .take_while(|hop| read(&hop.join("max_link_width")).is_some())
            .collect();
        let mut signs = Vec::new();
        for (index, hop) in hops.iter().enumerate() {
            let owner = hop.file_name().unwrap_or_default().to_string_lossy();
            for kind in ["correctable", "nonfatal", "fatal"] {
                let total = read(&hop.join(format!("aer_dev_{kind}")))
                    .and_then(|text| text.rsplit(' ').next()?.parse().ok());
                signs.extend(
                    total.map(|total| Sign::number(&owner, format_args!("aer_{kind}"), total)),
                );
            }
            // Going up, a switch's two ports alternate, and only its upper one has a link to the next.
            let above = hops.get(index + 1).filter(|_| index > 0 && index % 2 == 0);
            if let (Some(now), Some(own), Some(other)) =
                (link(hop, "current"), link(hop, "max"), above.and_then(|above| link(above, "max")))
            {
                let best = own.shared_with(other);
                let figures = [
                    ("lanes", now.width),
                    ("lanes_possible", best.width),
                    ("generation", now.generation),
                    ("generation_possible", best.generation),
                ];
                signs.extend(figures.map(|(name, value)| Sign::number(&owner, name, value.into())));
            }
        }
        signs
    }

    /// The machine's identity, and the ports of its RDMA devices.
    pub fn node_signs(&self) -> Vec<Sign> {
        let facts = [
            ("boot", "../proc/sys/kernel/random/boot_id"),
            ("kernel", "../proc/sys/kernel/osrelease"),
            ("product", "class/dmi/id/product_name"),
            ("chassis_serial", "class/dmi/id/product_serial"),
            ("bios", "class/dmi/id/bios_version"),
        ];
        let mut signs: Vec<Sign> = facts
            .into_iter()
            .filter_map(|(name, file)| Some(Sign::fact("node", name, read(&self.0.join(file))?)))
            .collect();
        for device in fs::read_dir(self.0.join("class/infiniband")).into_iter().flatten().flatten()
        {
            let (owner, device) =
                (device.file_name().to_string_lossy().into_owned(), device.path());
            let interface = fs::read_dir(device.join("device/net"))
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
                .min()
                .unwrap_or_default();
            let (port, number) =
                (device.join("ports/1"), |path: PathBuf| read(&path)?.parse().ok());
            let numbers = [
                (
                    "port_up",
                    read(&port.join("state")).map(|state| state.ends_with("ACTIVE").into()),
                ),
                (
                    "port_downs",
                    number(interface.join("carrier_down_count"))
                        .or_else(|| number(port.join("counters/link_downed"))),
                ),
                ("port_symbol_errors", number(port.join("counters/symbol_error"))),
                ("port_receive_errors", number(port.join("counters/port_rcv_errors"))),
                ("port_crc_errors", number(interface.join("statistics/rx_crc_errors"))),
                (Sign::TRANSIENT, super::rdma::comes_and_goes(&device).then_some(1)),
            ];
            signs.extend(
                numbers
                    .into_iter()
                    .filter_map(|(name, value)| Some(Sign::number(&owner, name, value?))),
            );
            signs.extend(
                read(&device.join("fw_ver")).map(|version| Sign::fact(&owner, "firmware", version)),
            );
            signs.extend(super::rdma::card_signs(&device));
        }
        signs.extend(self.lent_functions());
        signs
    }

    pub fn node_cpus(&self, node: u32) -> Option<Vec<usize>> {
        let list = read(&self.0.join(format!("devices/system/node/node{node}/cpulist")))?;
        let cpus = id_list(&list).filter(|cpus| !cpus.is_empty())?;
        Some(cpus.into_iter().map(|cpu| cpu as usize).collect())
    }

    pub fn last_level_cache_bytes(&self) -> Option<u64> {
        let caches = fs::read_dir(self.0.join("devices/system/cpu/cpu0/cache")).ok()?;
        let size = |cache: fs::DirEntry| {
            parse_size::Config::new()
                .with_binary()
                .parse_size(read(&cache.path().join("size"))?)
                .ok()
        };
        caches.flatten().filter_map(size).max()
    }
}

/// As Linux spells it. lspci leaves the domain out, and nvidia-smi gives it eight digits.
pub fn pci_address(text: &str) -> Option<String> {
    let (slot, function) = text.trim().split_once('.').unwrap_or((text.trim(), "0"));
    let number = |part: &str| u32::from_str_radix(part, 16).ok();
    let parts: Option<Vec<u32>> = slot.split(':').chain([function]).map(number).collect();
    match parts?[..] {
        [bus, device, function] => Some(format!("0000:{bus:02x}:{device:02x}.{function:x}")),
        [domain, bus, device, function] => {
            Some(format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}"))
        }
        _ => None,
    }
}

/// In order. A folder that cannot be read has none.
pub fn children(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The last part of a path.
pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn read(path: &Path) -> Option<String> {
    trace::note(path);
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

fn link(device: &Path, which: &str) -> Option<Link> {
    let speed = read(&device.join(format!("{which}_link_speed")))?;
    let gigatransfers: f64 = speed.split_whitespace().next()?.parse().ok()?;
    let speeds = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0];
    let (generation, _) = (1..).zip(speeds).find(|&(_, known)| known == gigatransfers)?;
    let width = read(&device.join(format!("{which}_link_width")))?.parse().ok()?;
    // A function with no link of its own reads 0 or 255.
    (1..=32).contains(&width).then_some(Link { generation, width })
}

/// From the text of `/proc/self/numa_maps`: the node with most pages of the mapping that holds
/// `address`, and its share of them.
pub fn main_node(numa_maps: &str, address: usize) -> Option<(u32, f64)> {
    let start = |line: &str| usize::from_str_radix(line.split(' ').next()?, 16).ok();
    let line = numa_maps.lines().rfind(|line| start(line).is_some_and(|start| start <= address))?;
    let count = |field: &str| -> Option<(u32, u64)> {
        let (node, pages) = field.strip_prefix('N')?.split_once('=')?;
        Some((node.parse().ok()?, pages.parse().ok()?))
    };
    let counts: Vec<(u32, u64)> = line.split(' ').filter_map(count).collect();
    let total: u64 = counts.iter().map(|&(_, pages)| pages).sum();
    let (node, pages) = counts.into_iter().max_by_key(|&(_, pages)| pages)?;
    (total > 0).then(|| (node, pages as f64 / total as f64))
}

/// A machine with only these files, by path from its root.
#[cfg(test)]
pub(super) fn tree(files: &[(&str, &str)]) -> (tempfile::TempDir, Sysfs) {
    let root = tempfile::tempdir().unwrap();
    files.iter().for_each(|(path, text)| tests::write(root.path().join(path), text));
    let sysfs = Sysfs(root.path().join("sys"));
    (root, sysfs)
}

#[cfg(test)]
mod tests {
    use super::*;

    const GPU: &str = "0000:19:00.0";

    pub fn write(path: PathBuf, text: &str) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }

    fn machine() -> (tempfile::TempDir, Sysfs) {
        let root = tempfile::tempdir().unwrap();
        let mut device = root.path().join("devices/pci0000:16");
        for (name, speed, width) in [
            ("0000:16:01.0", "16.0 GT/s PCIe", "16"),
            ("0000:18:00.0", "32.0 GT/s PCIe", "8"),
            (GPU, "32.0 GT/s PCIe", "16"),
        ] {
            device.push(name);
            write(device.join("max_link_speed"), speed);
            write(device.join("max_link_width"), width);
        }
        write(device.join("numa_node"), "1");
        write(root.path().join("devices/system/node/node1/cpulist"), "2-4,9");
        write(root.path().join("devices/system/cpu/cpu0/cache/index2/size"), "2048K");
        write(root.path().join("devices/system/cpu/cpu0/cache/index3/size"), "307200K");
        let sysfs = Sysfs(root.path().into());
        fs::create_dir_all(sysfs.device("")).unwrap();
        std::os::unix::fs::symlink(device, sysfs.device(GPU)).unwrap();
        (root, sysfs)
    }

    #[test]
    fn reads_a_gpu_behind_a_switch() {
        let (_root, sysfs) = machine();
        assert_eq!(sysfs.best_link(GPU), Some(Link { generation: 5, width: 16 }));
        let ports: Vec<_> = sysfs
            .ports(GPU)
            .iter()
            .map(|port| format!("{} {}", port.name, port.best_link))
            .collect();
        assert_eq!(ports, ["0000:18:00.0 PCIe 5 x8", "0000:16:01.0 PCIe 4 x16"]);
        assert_eq!(sysfs.numa_node(GPU), Some(1));
        assert_eq!(sysfs.node_cpus(1), Some(vec![2, 3, 4, 9]));
        assert_eq!(sysfs.last_level_cache_bytes(), Some(300 << 20));
    }

    #[test]
    fn errors_are_read_at_every_hop_and_lanes_between_bridges() {
        let (root, sysfs) = machine();
        let top = root.path().join("devices/pci0000:16/0000:16:01.0");
        write(top.join("aer_dev_fatal"), "Undefined 0\nData Link Protocol 2\nTOTAL_ERR_FATAL 2");
        write(top.join("current_link_speed"), "16.0 GT/s PCIe");
        write(top.join("current_link_width"), "4");
        assert_eq!(sysfs.path_signs(GPU), [Sign::number("0000:16:01.0", "aer_fatal", 2)]);
        write(top.with_file_name("max_link_speed"), "32.0 GT/s PCIe");
        write(top.with_file_name("max_link_width"), "8");
        let lanes = [("lanes", 4), ("lanes_possible", 8)]
            .map(|(name, value)| Sign::number("0000:16:01.0", name, value));
        assert_eq!(sysfs.path_signs(GPU)[1..3], lanes);
    }

    #[test]
    fn what_a_virtual_machine_hides_is_unknown() {
        let (_root, sysfs) = machine();
        write(sysfs.device(GPU).join("numa_node"), "-1");
        write(sysfs.device(GPU).join("current_link_speed"), "Unknown");
        write(sysfs.device(GPU).join("max_link_width"), "255");
        assert_eq!(sysfs.numa_node(GPU), None);
        assert_eq!(sysfs.current_link(GPU), None);
        assert_eq!(sysfs.best_link(GPU), None);
        assert_eq!(sysfs.ports("0000:99:00.0"), []);
    }

    #[test]
    fn finds_where_a_mapping_landed() {
        let maps =
            "1000 default file=/bin/x N0=2\n8000 prefer:1 anon=4 N0=1 N1=3\nf000 default N0=9\n";
        assert_eq!(main_node(maps, 0x9000), Some((1, 0.75)));
        assert_eq!(main_node(maps, 0x10), None);
    }
}
