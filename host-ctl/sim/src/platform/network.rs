//! The platform's RDMA cards, in its sysfs.

use rackqual_shared::wire::Link;

use super::address;
use super::published::{Board, Ports};
use super::tree::{AER_FILES, Tree};

#[derive(Clone, Copy)]
pub struct Model {
    device_id: &'static str,
    name: &'static str,
    firmware: &'static str,
    rate: &'static str,
    pcie: Link,
}

const CONNECTX_6: Model = Model {
    device_id: "0x101b",
    name: "MT4123",
    firmware: "20.43.1014",
    rate: "200 Gb/sec (4X HDR)",
    pcie: Link { generation: 4, width: 16 },
};
const CONNECTX_7: Model = Model {
    device_id: "0x1021",
    name: "MT4129",
    firmware: "28.43.1014",
    rate: "400 Gb/sec (4X NDR)",
    pcie: Link { generation: 5, width: 16 },
};
const BLUEFIELD_3: Model = Model {
    device_id: "0xa2dc",
    name: "MT41692",
    firmware: "32.43.1014",
    rate: "200 Gb/sec (2X NDR)",
    ..CONNECTX_7
};
const NVLINK_MANAGER: Model =
    Model { rate: "100 Gb/sec (4X EDR)", pcie: Link { generation: 3, width: 2 }, ..CONNECTX_7 };
/// What the kernel gives for a port with no link.
pub const NO_RATE: &str = "10 Gb/sec (4X SDR)";

/// A card on a root port of its own: its PCI domain and bus, its socket, and the number in the name of
/// its first RDMA device.
type Slot = (u16, u8, usize, usize);

#[derive(Clone, Copy)]
pub struct Network {
    rails: Model,
    is_infiniband: bool,
    /// The number in the name of the device under each GPU's switch.
    beside_gpus: &'static [usize],
    /// Rails that have no switch.
    in_slots: &'static [Slot],
    /// Each has two Ethernet ports, of which only the first is cabled.
    storage: (Model, &'static [Slot]),
    nvlink_manager: Option<Slot>,
}

impl Network {
    pub const NONE: Self = Self { beside_gpus: &[], storage: (CONNECTX_7, &[]), ..Self::HOPPER };
    pub const HOPPER: Self = Self {
        rails: CONNECTX_7,
        is_infiniband: true,
        beside_gpus: &[4, 3, 0, 5, 10, 9, 6, 11],
        in_slots: &[],
        storage: (CONNECTX_7, &[(0, 0x29, 0, 1), (0, 0xaa, 1, 7)]),
        nvlink_manager: None,
    };
    pub const AMPERE: Self =
        Self { rails: CONNECTX_6, storage: (CONNECTX_6, Self::HOPPER.storage.1), ..Self::HOPPER };
    pub const ROCE: Self = Self { is_infiniband: false, ..Self::HOPPER };
    pub const BLACKWELL: Self = Self {
        storage: (BLUEFIELD_3, Self::HOPPER.storage.1),
        nvlink_manager: Some((0, 0x05, 0, 12)),
        ..Self::HOPPER
    };
    pub const GRACE_HOPPER: Self = Self { in_slots: &[(0, 1, 0, 0), (2, 1, 0, 1)], ..Self::NONE };
    pub const GRACE_BLACKWELL: Self = Self {
        in_slots: &[(0, 3, 0, 0), (2, 3, 0, 1), (0x10, 3, 1, 4), (0x12, 3, 1, 5)],
        storage: (BLUEFIELD_3, &[(6, 3, 0, 2), (0x16, 3, 1, 6)]),
        ..Self::NONE
    };
}

/// One PCI function, with its RDMA device.
#[derive(Clone, Copy)]
struct Function {
    model: Model,
    is_infiniband: bool,
    is_cabled: bool,
    socket: usize,
    number: usize,
    batch: u32,
}

impl Tree {
    fn add_function(&mut self, parent: &str, address: &str, function: Function) {
        let Function { model, is_infiniband, is_cabled, socket, number, batch } = function;
        let (class, layer) =
            if is_infiniband { ("0x020700", "InfiniBand") } else { ("0x020000", "Ethernet") };
        let node = socket.to_string();
        let identity = [
            ("vendor", "0x15b3"),
            ("class", class),
            ("device", model.device_id),
            ("numa_node", &node),
        ];
        let folder = self.add_device(parent, address, &identity);
        self.add(&folder, &AER_FILES);
        self.add_link(&folder, model.pcie, model.pcie);

        let device = format!("{folder}/infiniband/mlx5_{number}");
        self.add(
            &device,
            &[("node_type", "1: CA"), ("hca_type", model.name), ("fw_ver", model.firmware)],
        );
        self.add(&device, &[("board_id", "SIMULATED")]);
        self.links.insert(format!("sys/class/infiniband/mlx5_{number}"), device.clone());
        self.links.insert(format!("{device}/device"), folder.clone());
        let [state, physical, rate, packets] = match is_cabled {
            true => ["4: ACTIVE", "5: LinkUp", model.rate, "81920"],
            false => ["1: DOWN", "3: Disabled", NO_RATE, "0"],
        };
        let guid = format!("a288:{:04x}:{:04x}:{number:04x}", batch >> 16, batch & 0xffff);
        let (port, link_local) =
            (format!("{device}/ports/1"), format!("fe80:0000:0000:0000:{guid}"));
        self.add(
            &port,
            &[
                ("state", state),
                ("phys_state", physical),
                ("rate", rate),
                ("link_layer", layer),
                ("gids/0", &link_local),
                ("counters/port_rcv_packets", packets),
                ("counters/port_rcv_errors", "0"),
                ("counters/link_downed", "0"),
                ("counters/symbol_error", "5"),
            ],
        );
        if is_infiniband {
            let counters = [
                "link_error_recovery",
                "local_link_integrity_errors",
                "excessive_buffer_overrun_errors",
            ];
            return self.add(&format!("{port}/counters"), &counters.map(|name| (name, "0")));
        }
        // Each address is there twice, for RoCE v1 and then for v2.
        let [.., high, low] = batch.to_be_bytes();
        let routable = format!("0000:0000:0000:0000:0000:ffff:0a{number:02x}:{high:02x}{low:02x}");
        let name = format!("eth{number}");
        let gids = [&link_local, &link_local, &routable, &routable];
        for (index, gid) in gids.into_iter().enumerate().take(if is_cabled { 4 } else { 2 }) {
            let entry = [
                ("gids", &**gid),
                ("gid_attrs/types", ["IB/RoCE v1", "RoCE v2"][index % 2]),
                ("gid_attrs/ndevs", &name),
            ];
            self.files.extend(
                entry.map(|(table, text)| (format!("{port}/{table}/{index}"), text.into())),
            );
        }
        let interface = format!("{folder}/net/{name}");
        self.add(
            &interface,
            &[("mtu", "9000"), ("carrier_down_count", "0"), ("statistics/rx_crc_errors", "0")],
        );
        self.links.insert(format!("sys/class/net/{name}"), interface);
    }

    fn add_card(&mut self, (domain, bus, socket, first): Slot, ports: usize, usual: Function) {
        let top = format!("sys/devices/pci{domain:04x}:00");
        let root_port =
            self.add_bridge(&top, &address(domain, bus - 1, 0), usual.model.pcie, usual.model.pcie);
        for port in 0..ports {
            let is_cabled = port == 0 || usual.is_infiniband;
            let function = Function { socket, number: first + port, is_cabled, ..usual };
            self.add_function(&root_port, &format!("{domain:04x}:{bus:02x}:00.{port}"), function);
        }
    }

    /// The GPUs must be there already. `batch` makes its GUIDs its own.
    pub(super) fn add_network(&mut self, board: &Board, batch: u32) {
        let Network { rails: model, is_infiniband, storage, .. } = board.network;
        let rail = Function { model, is_infiniband, is_cabled: true, socket: 0, number: 0, batch };
        let sharers = if let Ports::Switch(gpus) = board.ports { gpus } else { 1 };
        let seats = (1..).take(sharers).cycle().zip(board.network.beside_gpus);
        for (gpu, (seat, &number)) in seats.enumerate() {
            let (domain, bus) = board.places[gpu];
            let beside =
                self.links[&format!("sys/bus/pci/devices/{}", address(domain, bus, 0))].clone();
            let switch = beside.rsplitn(3, '/').last().unwrap_or_default();
            let port =
                self.add_bridge(switch, &address(domain, bus - 1, seat), model.pcie, model.pcie);
            let function = Function { socket: board.socket_of(gpu), number, ..rail };
            self.add_function(&port, &address(domain, bus + 4, 0), function);
        }
        board.network.in_slots.iter().for_each(|&slot| self.add_card(slot, 1, rail));
        for &slot in storage.1 {
            self.add_card(slot, 2, Function { model: storage.0, is_infiniband: false, ..rail });
        }
        if let Some(slot @ (domain, bus, ..)) = board.network.nvlink_manager {
            self.add_card(slot, 4, Function { model: NVLINK_MANAGER, ..rail });
            let card =
                self.links[&format!("sys/bus/pci/devices/{}", address(domain, bus, 0))].clone();
            self.add(&card, &[("vpd", "VAMLX:MN=MLNX:CSKU=V2:SMDL=SW_MNG")]);
        }
    }
}
