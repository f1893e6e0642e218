//! Layouts of real servers, written as sysfs trees.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::*;

const CONNECTX_6: &str = "0x101b";
const CONNECTX_7: &str = "0x1021";
const INFINIBAND: &str = "InfiniBand";
const ETHERNET: &str = "Ethernet";

struct Server(TempDir);

fn write(folder: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        fs::write(folder.join(name), format!("{text}\n")).unwrap();
    }
}

/// The way to this seat of a switch, from its root port on.
fn under(switch: usize, seat: usize) -> String {
    let bus = 0x10 * (switch + 1);
    format!(
        "{bus:02x}:01.0/{:02x}:00.0/{:02x}:{seat:02x}.0/{:02x}:00",
        bus + 1,
        bus + 2,
        bus + 3 + seat
    )
}

impl Server {
    fn new() -> Self {
        let server = Self(tempfile::tempdir().unwrap());
        for folder in ["bus/pci/devices", "class/infiniband"] {
            fs::create_dir_all(server.at(folder)).unwrap();
        }
        server
    }

    /// Each switch has its GPUs, and then its cards, which are numbered from 0.
    fn with_switches(switches: usize, gpus: usize, cards: usize, layer: &str) -> Self {
        let server = Self::new();
        for switch in 0..switches {
            (0..gpus).for_each(|seat| server.gpu(&under(switch, seat), -1));
            for card in 0..cards {
                server.card(
                    &under(switch, gpus + card),
                    CONNECTX_7,
                    layer,
                    &[switch * cards + card],
                );
            }
        }
        server
    }

    fn at(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn function(&self, way: &str, files: &[(&str, &str)]) -> PathBuf {
        let steps: Vec<String> = way.split('/').map(|step| format!("0000:{step}")).collect();
        let folder = self.at("devices/pci0000:00").join(steps.join("/"));
        write(&folder, files);
        symlink(&folder, self.at("bus/pci/devices").join(steps.last().unwrap())).unwrap();
        folder
    }

    fn gpu(&self, way: &str, node: i32) {
        let files = [("vendor", "0x10de"), ("class", "0x030200"), ("numa_node", &node.to_string())];
        self.function(&format!("{way}.0"), &files);
    }

    fn device(&self, parent: &Path, name: &str, layer: &str, ports: u8) {
        let folder = parent.join("infiniband").join(name);
        for port in 1..=ports {
            let files =
                [("state", "4: ACTIVE"), ("link_layer", layer), ("rate", "400 Gb/sec (4X NDR)")];
            write(&folder.join(format!("ports/{port}")), &files);
        }
        symlink(folder, self.at("class/infiniband").join(name)).unwrap();
    }

    /// A function for each of the numbers of its devices. Gives the first one's folder.
    fn card(&self, way: &str, id: &str, layer: &str, numbers: &[usize]) -> PathBuf {
        let add = |(index, number)| {
            let folder = self.function(&format!("{way}.{index}"), &[("device", id)]);
            self.device(&folder, &format!("mlx5_{number}"), layer, 1);
            folder
        };
        numbers.iter().enumerate().map(add).collect::<Vec<_>>().swap_remove(0)
    }

    fn set(&self, number: usize, file: &str, text: &str) {
        write(&self.at(&format!("class/infiniband/mlx5_{number}/ports/1")), &[(file, text)]);
    }

    fn unplug(&self, numbers: &[usize]) {
        numbers.iter().for_each(|&number| self.set(number, "state", "1: DOWN"));
    }

    fn lose(&self, number: usize) {
        fs::remove_file(self.at(&format!("class/infiniband/mlx5_{number}"))).unwrap();
    }

    fn found(&self, ports: &[&str], count: Option<u32>) -> Vec<Rail> {
        let ports = ports.iter().map(ToString::to_string).collect();
        let rails = discover(&Sysfs(self.at("")), &Wanted { ports, count });
        assert!(rails.iter().enumerate().all(|(index, rail)| rail.name == rail_label(index)));
        rails
    }

    fn rails(&self) -> String {
        brief(&self.found(&[], None))
    }
}

/// Each rail's device and GPU, by their numbers. A missing rail is `-`.
fn brief(rails: &[Rail]) -> String {
    let one = |rail: &Rail| {
        let device =
            if rail.absence.is_some() { "-" } else { rail.device.trim_start_matches("mlx5_") };
        let gpu = rail.gpu.as_ref().map(|gpu| gpu.replace("gpu", "@"));
        format!("{device}{}", gpu.unwrap_or_default())
    };
    rails.iter().map(one).collect::<Vec<_>>().join(" ")
}

const EIGHT: &str = "0@0 1@1 2@2 3@3 4@4 5@5 6@6 7@7";

#[test]
fn ports_for_storage_and_management_are_no_rails_wherever_they_sit() {
    let server = Server::with_switches(8, 1, 1, INFINIBAND);
    server.card("05:01.0/06:00", CONNECTX_7, INFINIBAND, &[8]);
    server.card(&under(0, 4), CONNECTX_7, ETHERNET, &[9, 10]);
    server.card(&under(3, 5), CONNECTX_7, INFINIBAND, &[11]);
    server.card("a0:01.0/a1:00", CONNECTX_6, INFINIBAND, &[12, 13]);
    assert_eq!(server.rails(), EIGHT);
    server.unplug(&[0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(server.rails(), EIGHT);
}

#[test]
fn a_vanished_card_keeps_its_place() {
    let server = Server::with_switches(8, 1, 1, ETHERNET);
    server.card(&under(2, 4), CONNECTX_7, ETHERNET, &[8, 9]);
    server.lose(2);
    assert_eq!(server.rails(), "0@0 1@1 -@2 3@3 4@4 5@5 6@6 7@7");
    assert_eq!(brief(&server.found(&[], Some(7))), "0@0 1@1 3@3 4@4 5@5 6@6 7@7");
    [0, 7].into_iter().for_each(|number| server.lose(number));
    assert_eq!(server.rails(), "-@0 1@1 -@2 3@3 4@4 5@5 6@6 -@7");
    server.lose(4);
    assert_eq!(brief(&server.found(&[], Some(8))), "-@0 1@1 -@2 3@3 -@4 5@5 6@6 -@7");
}

#[test]
fn cards_that_share_a_switch_are_told_apart_by_their_seats() {
    let server = Server::with_switches(4, 2, 2, INFINIBAND);
    assert_eq!(server.rails(), EIGHT);
    server.lose(4);
    assert_eq!(server.rails(), "0@0 1@1 2@2 3@3 -@4 5@5 6@6 7@7");
}

#[test]
fn one_card_for_two_gpus_is_a_whole_node() {
    let server = Server::with_switches(4, 2, 1, INFINIBAND);
    assert_eq!(server.rails(), "0@0 1@2 2@4 3@6");
    server.lose(1);
    assert_eq!(server.rails(), "0@0 - 2@4 3@6");
}

#[test]
fn a_gpu_that_has_left_the_bus_moves_no_rail() {
    let devices = |server: Server| {
        let gpu = format!("0000:{}.0", under(1, 0).rsplit('/').next().unwrap());
        fs::remove_file(server.at("bus/pci/devices").join(gpu)).unwrap();
        Vec::from_iter(server.found(&[], None).into_iter().map(|it| it.device.replace("mlx5_", "")))
    };
    assert_eq!(devices(Server::with_switches(8, 1, 1, INFINIBAND)).concat(), "01234567");
    assert_eq!(devices(Server::with_switches(4, 2, 1, INFINIBAND)).concat(), "0123");
}

#[test]
fn a_card_of_another_model_or_mode_in_a_rails_seat_is_that_rail() {
    let server = Server::with_switches(8, 1, 1, INFINIBAND);
    server.set(1, "link_layer", ETHERNET);
    write(&server.at("class/infiniband/mlx5_5/../.."), &[("device", CONNECTX_6)]);
    assert_eq!(server.rails(), EIGHT);
}

#[test]
fn second_ports_count_where_the_site_has_cabled_them() {
    let server = Server::with_switches(4, 1, 0, ETHERNET);
    for switch in 0..4 {
        server.card(&under(switch, 1), CONNECTX_7, ETHERNET, &[2 * switch, 2 * switch + 1]);
    }
    let both = "0@0 1@0 2@1 3@1 4@2 5@2 6@3 7@3";
    server.unplug(&[3]);
    assert_eq!(server.rails(), both);
    server.unplug(&[1, 5, 7]);
    assert_eq!(server.rails(), "0@0 2@1 4@2 6@3");
    [1, 3, 5, 7].into_iter().for_each(|number| server.set(number, "counters/link_downed", "1"));
    assert_eq!(server.rails(), both);
}

#[test]
fn a_virtual_machines_flat_bus_is_paired_by_numa_node_and_in_order() {
    let server = Server::new();
    for index in 0..8 {
        server.gpu(&format!("00:{:02x}", 0x08 + index), i32::from(index >= 4));
        let card =
            server.card(&format!("00:{:02x}", 0x10 + index), CONNECTX_7, INFINIBAND, &[index]);
        write(&card, &[("numa_node", if index < 4 { "1" } else { "0" })]);
    }
    server.card("00:02", CONNECTX_6, ETHERNET, &[8]);
    assert_eq!(server.rails(), "4@0 5@1 6@2 7@3 0@4 1@5 2@6 3@7");
    server.lose(5);
    assert_eq!(server.rails(), "4@0 6@1 7@2 - 0@4 1@5 2@6 3@7");
    let why = server.found(&[], None).swap_remove(3).absence.unwrap();
    assert_eq!(
        why,
        "7 rails were found, and a whole node has 8; one of those for gpu0 to gpu3 is gone"
    );
}

#[test]
fn functions_that_share_a_port_make_one_rail() {
    let server = Server::with_switches(4, 1, 0, ETHERNET);
    let card =
        |switch| server.function(&format!("{}.0", under(switch, 1)), &[("device", CONNECTX_7)]);
    let cards = [0, 1, 2, 3].map(card);
    let add_virtual = |switch: usize, function: usize, name: &str| {
        let folder =
            server.function(&format!("{}.{function}", under(switch, 1)), &[("device", CONNECTX_7)]);
        symlink(&cards[switch], folder.join("physfn")).unwrap();
        server.device(&folder, name, ETHERNET, 1);
    };
    server.device(&cards[0], "mlx5_20", ETHERNET, 1);
    add_virtual(0, 2, "mlx5_4");
    server.device(&cards[0].join("mlx5_core.sf.2"), "mlx5_5", ETHERNET, 1);
    // A bond's second function has no device, and a switch's representors are further ports.
    server.device(&cards[1], "mlx5_bond_0", ETHERNET, 1);
    server.function(&format!("{}.1", under(1, 1)), &[("device", CONNECTX_7)]);
    server.device(&cards[2], "mlx5_2", ETHERNET, 12);
    // A pod sees only virtual functions.
    add_virtual(3, 2, "mlx5_9");
    add_virtual(3, 3, "mlx5_10");
    assert_eq!(server.rails(), "20@0 bond_0@1 2@2 9@3");
}

#[test]
fn the_nvlink_manager_and_a_subnet_managers_device_are_no_rails() {
    let narrow = [("max_link_speed", "8.0 GT/s PCIe"), ("max_link_width", "2")];
    for signs in [&[("vpd", "SMDL=SW_MNG")][..], &narrow] {
        let server = Server::new();
        write(&server.card("04:01.0/05:00", CONNECTX_7, INFINIBAND, &[0, 1, 2, 3]), signs);
        assert_eq!(server.rails(), "");
        server.device(
            &server.card("20:01.0/21:00", CONNECTX_7, INFINIBAND, &[4]),
            "smi0",
            INFINIBAND,
            4,
        );
        assert_eq!(server.rails(), "4");
    }
}

#[test]
fn a_lone_card_counts_once_it_has_had_a_link_and_soft_roce_only_alone() {
    let server = Server::with_switches(1, 1, 0, ETHERNET);
    server.device(&server.at("devices/virtual"), "rxe0", ETHERNET, 1);
    server.device(&server.function("00:09.0", &[]), "efa_0", "Unknown", 1);
    server.card("40:01.0/41:00", CONNECTX_6, INFINIBAND, &[0]);
    assert_eq!(server.rails(), "0@0");
    server.unplug(&[0]);
    assert_eq!(server.rails(), "rxe0");
    assert_eq!(server.found(&[], None)[0].bytes_per_second, None);
    server.set(0, "counters/port_rcv_packets", "12");
    assert_eq!(server.rails(), "0@0");
}

#[test]
fn a_site_names_its_ports_and_a_name_with_no_port_is_a_missing_rail() {
    let server = Server::with_switches(8, 1, 1, INFINIBAND);
    server.card("a0:01.0/a1:00", CONNECTX_6, ETHERNET, &[10, 11]);
    let named = |ports: &[&str]| brief(&server.found(ports, None));
    assert_eq!(named(&["MLX5_?"]), EIGHT);
    assert_eq!(named(&["a1:00.1", "mlx5_6:1", "mlx5_2", "mlx5_99"]), "2@2 6@6 11@0 -");
    assert_eq!(brief(&Server::new().found(&[], Some(2))), "- -");
}

#[test]
fn cards_that_no_driver_has_started_are_missing_rails() {
    let with = |working: usize, uevent: &str, module: &str| {
        let server = Server::with_switches(8, 1, 0, INFINIBAND);
        write(&server.at("module"), &[(&format!("{module}/refcnt"), "1")]);
        for switch in 0..working {
            server.card(&under(switch, 1), CONNECTX_7, INFINIBAND, &[switch]);
        }
        for switch in working..8 {
            let files = [("vendor", "0x15b3"), ("class", "0x020700"), ("uevent", uevent)];
            server.function(&format!("{}.0", under(switch, 1)), &files);
        }
        server
    };
    assert_eq!(with(4, "PCI_CLASS=20700", "mlx5_ib").rails(), "0@0 1@1 2@2 3@3 - - - -");
    assert_eq!(with(6, "PCI_CLASS=20700", "mlx5_ib").rails(), "0@0 1@1 2@2 3@3 4@4 5@5 -@6 -@7");
    let unloaded = with(0, "DRIVER=mlx5_core", "mlx5_core");
    assert_eq!(unloaded.rails(), ["-"; 8].join(" "));
    assert!(
        unloaded.found(&[], None)[0].absence.as_ref().unwrap().contains("mlx5_ib is not loaded")
    );
    assert_eq!(unloaded.found(&[], Some(0)), []);
    for held_elsewhere in ["DRIVER=mlx5_core", "DRIVER=vfio-pci"] {
        assert_eq!(with(2, held_elsewhere, "mlx5_ib").rails(), "0@0 1@1");
    }
}

#[test]
fn a_few_ethernet_cards_far_from_the_gpus_lack_nothing() {
    let server = Server::with_switches(8, 1, 0, ETHERNET);
    for card in 0..3 {
        server.card(&format!("a{card}:01.0/b{card}:00"), CONNECTX_6, ETHERNET, &[card]);
    }
    let is_whole = |rails: Vec<Rail>| (rails.len(), rails.iter().all(|rail| rail.is_up));
    assert_eq!(is_whole(server.found(&[], None)), (3, true));
    server.unplug(&[1]);
    assert_eq!(is_whole(server.found(&[], None)), (2, true));
    assert_eq!(is_whole(server.found(&[], Some(3))), (3, false));
}
