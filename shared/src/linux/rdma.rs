//! A machine's RDMA ports, as the kernel shows them. Whatever cannot be read is left out.

use std::fs::File;
use std::io::Read;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use super::sysfs::{Sysfs, children, name, pci_address, read};
use crate::wire::{Link, Sign};

/// A port has few addresses, and they take the first entries of its table.
const GIDS_READ: u64 = 32;
const STATE_ACTIVE: u64 = 4;
const PHYSICAL_LINK_UP: u64 = 5;
/// A card with more Ethernet ports than this has one real port, and representors.
const MOST_ETHERNET_PORTS: usize = 2;
/// Marks the card through which a Blackwell baseboard's NVLink switches are managed.
const NVLINK_MARK: &[u8] = b"SW_MNG";
const MELLANOX: &str = "0x15b3";
const NETWORK_CLASS: &str = "0x02";
const INFINIBAND_CLASS: &str = "0x0207";
const COUNTERS: [&str; 6] = [
    "link_downed",
    "link_error_recovery",
    "symbol_error",
    "port_rcv_errors",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
];

#[derive(Clone, Debug)]
pub struct RdmaPort {
    pub device: String,
    pub number: u8,
    pub is_infiniband: bool,
    pub is_up: bool,
    /// Now, or at any time that its counters remember.
    pub has_had_link: bool,
    pub bits_per_second: Option<u64>,
    /// Its PCI function. Soft-RoCE has none.
    pub function: Option<String>,
    /// The physical function, if it belongs to a virtual function or a sub-function.
    pub derived_from: Option<String>,
    pub device_id: Option<String>,
    pub model: Option<String>,
    pub firmware: Option<String>,
    pub guid: Option<String>,
    pub interface: Option<String>,
}

/// A card that is on the bus, and that no RDMA driver has started.
pub struct IdleCard {
    /// Of its first function.
    pub address: String,
    pub is_infiniband: bool,
    pub why: &'static str,
}

fn is_function(path: &Path) -> bool {
    pci_address(&name(path)).is_some_and(|address| address == name(path))
}

/// That of `4: ACTIVE`, or of `400 Gb/sec (4X NDR)`, too.
fn number<T: std::str::FromStr>(path: &Path) -> Option<T> {
    read(path)?.split([':', ' ']).next()?.parse().ok()
}

/// One port's folders.
struct Files {
    device: PathBuf,
    port: PathBuf,
    number: u8,
    function: Option<PathBuf>,
}

impl Files {
    fn new(device: PathBuf, number: u8) -> Self {
        let real = device.canonicalize().unwrap_or_default();
        // Older kernels put soft-RoCE under its interface's card.
        let is_soft = read(&device.join("parent")).is_some();
        let function = real.ancestors().find(|it| is_function(it) && !is_soft).map(Into::into);
        Self { port: device.join(format!("ports/{number}")), device, number, function }
    }

    fn is_infiniband(&self) -> Option<bool> {
        match read(&self.port.join("link_layer"))?.as_str() {
            "InfiniBand" => Some(true),
            "Ethernet" => Some(false),
            _ => None,
        }
    }

    fn state(&self) -> Option<u64> {
        number(&self.port.join("state"))
    }

    /// A port with no link, and soft-RoCE, give a rate that means nothing.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
    fn bits_per_second(&self) -> Option<u64> {
        let gigabits: f64 = number(&self.port.join("rate"))?;
        let is_real = self.function.is_some() && self.state() == Some(STATE_ACTIVE);
        Some((gigabits * 1e9) as u64).filter(|&bits| is_real && bits > 0)
    }

    fn gid(&self, index: u64) -> Option<Ipv6Addr> {
        let gid: Ipv6Addr = read(&self.port.join(format!("gids/{index}")))?.parse().ok()?;
        (gid.octets()[8..] != [0; 8]).then_some(gid)
    }

    /// The first entry that RoCE v2 can route to.
    fn routable_gid(&self) -> Option<u64> {
        (0..GIDS_READ).find(|&index| {
            let kind = || read(&self.port.join(format!("gid_attrs/types/{index}")));
            self.gid(index).is_some_and(|gid| !gid.is_unicast_link_local())
                && kind().is_some_and(|kind| kind.ends_with("v2"))
        })
    }

    fn interface(&self) -> Option<String> {
        let is_its_own = |interface: &PathBuf| {
            let is_representor =
                read(&interface.join("phys_port_name")).is_some_and(|it| it.contains("pf"));
            number::<u8>(&interface.join("dev_port")) == self.number.checked_sub(1)
                && !is_representor
        };
        let of_function =
            || children(&self.function.as_ref()?.join("net")).into_iter().find(is_its_own);
        read(&self.port.join("gid_attrs/ndevs/0"))
            .or_else(|| read(&self.device.join("parent")))
            .or_else(|| of_function().map(|interface| name(&interface)))
    }

    fn derived_from(&self) -> Option<String> {
        let function = self.function.as_ref()?;
        if read(&function.join("physfn/device")).is_some() {
            return Some(name(&function.join("physfn").canonicalize().ok()?));
        }
        let is_sub_function = self.device.canonicalize().ok()?.ancestors().nth(2)? != function;
        is_sub_function.then(|| name(function))
    }

    fn describe(&self) -> Option<RdmaPort> {
        let (is_infiniband, is_up) = (self.is_infiniband()?, self.state() == Some(STATE_ACTIVE));
        let has_counted = |counter: &&str| {
            number::<u64>(&self.port.join("counters").join(counter)).is_some_and(|it| it > 0)
        };
        let device_id = self.function.as_ref().and_then(|it| read(&it.join("device")));
        Some(RdmaPort {
            device: name(&self.device),
            number: self.number,
            is_infiniband,
            is_up,
            has_had_link: is_up
                || number(&self.port.join("phys_state")) == Some(PHYSICAL_LINK_UP)
                || ["link_downed", "port_rcv_packets"].iter().any(has_counted),
            bits_per_second: self.bits_per_second(),
            function: self.function.as_deref().map(name),
            derived_from: self.derived_from(),
            model: read(&self.device.join("hca_type")).or(device_id.clone()),
            device_id,
            firmware: read(&self.device.join("fw_ver")).filter(|it| !it.is_empty()),
            guid: self.gid(0).map(|gid| format!("{:016x}", gid.to_bits() & u128::from(u64::MAX))),
            interface: self.interface(),
        })
    }
}

/// Whether an RDMA device is a virtual function or a sub-function, which a container may take away.
pub(super) fn comes_and_goes(device: &Path) -> bool {
    Files::new(device.into(), 1).derived_from().is_some()
}

/// Where an RDMA device is and what it is, and its first port's rate.
pub(super) fn card_signs(device: &Path) -> Vec<Sign> {
    let (files, owner) = (Files::new(device.into(), 1), &name(device));
    let Some(function) = &files.function else { return Vec::new() };
    let marks = [
        device.join("hca_type"),
        device.join("board_id"),
        function.join("max_link_width"),
        files.port.join("link_layer"),
    ];
    let make: Option<Vec<String>> = marks.iter().map(|file| read(file)).collect();
    let mut signs = vec![Sign::fact(owner, Sign::FUNCTION, name(function))];
    signs.extend(make.map(|make| Sign::fact(owner, Sign::MAKE, make.join(" "))));
    signs.extend(files.bits_per_second().map(|rate| Sign::number(owner, "port_rate", rate)));
    signs
}

impl Sysfs {
    /// The cards' functions that are kept for a virtual machine, and so have no RDMA device.
    pub(super) fn lent_functions(&self) -> Vec<Sign> {
        let lent = |address: String| {
            let event = self.attribute(&address, "uevent")?;
            let driver = event.lines().find_map(|line| line.strip_prefix("DRIVER="))?;
            driver.contains("vfio").then(|| Sign::fact(&address, Sign::LENT_BY, driver))
        };
        self.devices_of(MELLANOX, NETWORK_CLASS).into_iter().filter_map(lent).collect()
    }

    fn rdma_class(&self) -> PathBuf {
        self.0.join("class/infiniband")
    }

    /// Those that can make a reliable connection without a connection manager: InfiniBand and RoCE.
    pub fn rdma_ports(&self) -> Vec<RdmaPort> {
        let mut all = Vec::new();
        for device in children(&self.rdma_class()) {
            if read(&device.join("node_type")).is_some_and(|kind| !kind.ends_with(": CA")) {
                continue;
            }
            let folders = children(&device.join("ports"));
            let mut numbers: Vec<u8> =
                folders.iter().filter_map(|it| name(it).parse().ok()).collect();
            numbers.sort_unstable();
            let is_ethernet = Files::new(device.clone(), 1).is_infiniband() == Some(false);
            if is_ethernet && numbers.len() > MOST_ETHERNET_PORTS {
                numbers.truncate(1);
            }
            all.extend(
                numbers.into_iter().filter_map(|it| Files::new(device.clone(), it).describe()),
            );
        }
        all
    }

    /// A card that is kept for a virtual machine, or whose port another container has, is not among them.
    pub fn idle_cards(&self) -> Vec<IdleCard> {
        let modules = self.0.join("module");
        let lacks_module = modules.is_dir() && !modules.join("mlx5_ib").exists();
        let idle = |address: String| {
            let event = self.attribute(&address, "uevent")?;
            let why = match event.lines().find_map(|line| line.strip_prefix("DRIVER=")) {
                None => "no driver has taken it",
                Some("mlx5_core") if lacks_module => "the module mlx5_ib is not loaded",
                Some(_) => return None,
            };
            let is_a_card =
                address.ends_with(".0") && self.attribute(&address, "physfn/device").is_none();
            let is_infiniband = self.is_of_class(&address, INFINIBAND_CLASS);
            is_a_card.then_some(IdleCard { address, is_infiniband, why })
        };
        self.devices_of(MELLANOX, NETWORK_CLASS).into_iter().filter_map(idle).collect()
    }

    /// The addresses of the bridges above a device, from the root port down.
    pub fn bridges_above(&self, pci_address: &str) -> Vec<String> {
        let path = self.device(pci_address).canonicalize().unwrap_or_default();
        let mut all: Vec<String> =
            path.ancestors().skip(1).filter(|it| is_function(it)).map(name).collect();
        all.reverse();
        all
    }

    /// The best link that a card and its slot can make. `None` if the slot is hidden, or claims less than
    /// the card has made, as a hypervisor's may.
    pub fn slot_link(&self, pci_address: &str) -> Option<Link> {
        let (slot, now) =
            (self.ports(pci_address).first()?.best_link, self.current_link(pci_address)?);
        Some(self.best_link(pci_address)?.shared_with(slot)).filter(|it| it.shared_with(now) == now)
    }

    /// Only root can tell. The card's serial number is in the same file, so no recording has it.
    pub fn manages_nvlink(&self, pci_address: &str) -> bool {
        let mut bytes = Vec::new();
        let file = File::open(self.device(pci_address).join("vpd"));
        let _what_was_read_counts = file.and_then(|file| file.take(1024).read_to_end(&mut bytes));
        bytes.windows(NVLINK_MARK.len()).any(|window| window == NVLINK_MARK)
    }

    /// A bond is one RDMA port, which stays up while any member is.
    fn members_down(&self, interface: &str) -> Option<u64> {
        let of = |name: &str, file| read(&self.0.join("class/net").join(name).join(file));
        let is_down = |member: &&str| of(member, "carrier").as_deref() != Some("1");
        Some(of(interface, "bonding/slaves")?.split_whitespace().filter(is_down).count() as u64)
    }

    /// One passive reading of a port, of its interface, and of its card's PCIe link.
    pub fn port_signs(&self, device: &str, port: u8) -> Vec<Sign> {
        let files = Files::new(self.rdma_class().join(device), port);
        let Some(state) = files.state() else { return vec![Sign::number(device, "gone", 1)] };
        let rate = read(&files.port.join("rate")).filter(|_| files.bits_per_second().is_some());
        let cable_lanes = rate.and_then(|it| it.split_once('(')?.1.split_once('X')?.0.parse().ok());
        let mut numbers = vec![
            ("gone", Some(0)),
            ("down", Some((state != STATE_ACTIVE).into())),
            ("physical_state", number(&files.port.join("phys_state"))),
            ("bits_per_second", files.bits_per_second()),
        ];
        numbers.extend(COUNTERS.map(|it| (it, number(&files.port.join("counters").join(it)))));
        if files.is_infiniband() == Some(true) {
            numbers.push(("cable_lanes", cable_lanes));
        } else {
            let gid = files.routable_gid();
            numbers.extend([("has_address", Some(gid.is_some().into())), ("gid_index", gid)]);
            if let Some(interface) = files.interface() {
                let of = |file| number(&self.0.join("class/net").join(&interface).join(file));
                numbers.extend([
                    ("members_down", self.members_down(&interface)),
                    ("mtu", of("mtu")),
                    ("carrier_down_count", of("carrier_down_count")),
                    ("rx_crc_errors", of("statistics/rx_crc_errors")),
                ]);
            }
        }
        let mut signs = Vec::new();
        if let Some(address) = files.function.as_deref().map(name) {
            for (link, [lanes, generation]) in [
                (self.current_link(&address), ["pcie_lanes", "pcie_generation"]),
                (self.slot_link(&address), ["slot_lanes", "slot_generation"]),
            ] {
                numbers.push((lanes, link.map(|it| it.width.into())));
                numbers.push((generation, link.map(|it| it.generation.into())));
            }
            // An error on a link may be counted at either of its ends.
            let ends = [self.bridges_above(&address).pop().unwrap_or_default(), address.clone()];
            signs.extend(self.path_signs(&address).into_iter().filter(|sign| {
                matches!(sign, Sign::Number { owner, name, .. }
                    if name.starts_with("aer") && ends.iter().any(|end| end == owner.as_str()))
            }));
        }
        signs.extend(
            numbers.into_iter().filter_map(|(name, it)| Some(Sign::number(device, name, it?))),
        );
        signs
    }
}
