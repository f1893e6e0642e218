//! The host's CPUs and disks, as procfs and sysfs show them.

use rackqual_dram::sim::{CPUS, NODES};
use rackqual_shared::wire::Link;

use crate::platform::Tree;

pub const DISKS: u32 = 4;

const DISK_SECTORS: u64 = 7_501_476_528;
const DISK_LINK: Link = Link { generation: 4, width: 4 };
/// No platform has a device in it.
const DISK_DOMAIN: &str = "00d0";

pub fn of(batch: u32) -> Tree {
    let mut tree = Tree::default();
    add_cpus(&mut tree);
    (0..DISKS).for_each(|disk| add_disk(&mut tree, disk, batch));
    tree
}

fn add_cpus(tree: &mut Tree) {
    let (folder, all, each) = ("sys/devices/system/cpu", format!("0-{}", CPUS - 1), CPUS / NODES);
    tree.add(folder, &[("online", &all), ("present", &all), ("smt/active", "0")]);
    for first in (0..NODES).map(|socket| socket * each) {
        let files = [
            ("topology/core_siblings_list", &*format!("{first}-{}", first + each - 1)),
            ("cpufreq/scaling_governor", "performance"),
            ("cpufreq/cpuinfo_max_freq", "3800000"),
            ("thermal_throttle/package_throttle_count", "0"),
        ];
        tree.add(&format!("{folder}/cpu{first}"), &files);
    }
    let entry =
        |cpu| format!("processor\t: {cpu}\nmodel name\t: Simulated CPU\nmicrocode\t: 0x2b000603\n");
    tree.add("proc", &[("cpuinfo", &(0..CPUS).map(entry).collect::<Vec<_>>().join("\n"))]);
}

fn add_disk(tree: &mut Tree, disk: u32, batch: u32) {
    let (top, port) =
        (format!("sys/devices/pci{DISK_DOMAIN}:00"), format!("{DISK_DOMAIN}:00:{disk:02x}.0"));
    let port = tree.add_bridge(&top, &port, DISK_LINK, DISK_LINK);
    let address = format!("{DISK_DOMAIN}:{:02x}:00.0", disk + 1);
    let identity = [("vendor", "0x144d"), ("device", "0xa80a"), ("class", "0x010802")];
    let function = tree.add_device(&port, &address, &identity);
    tree.add_link(&function, DISK_LINK, DISK_LINK);
    tree.add("sys/bus/pci/drivers/nvme", &[("uevent", "")]);
    tree.links.insert(format!("{function}/driver"), "sys/bus/pci/drivers/nvme".into());
    let controller = format!("{function}/nvme/nvme{disk}");
    let files = [
        ("transport", "pcie"),
        ("address", &address),
        ("state", "live"),
        ("model", "Simulated NVMe disk"),
        ("serial", &format!("SIM{batch:08X}D{disk}")),
        ("firmware_rev", "GDC5902Q"),
        (&format!("nvme{disk}n1/size"), &DISK_SECTORS.to_string()),
    ];
    tree.add(&controller, &files);
    tree.links.insert(format!("sys/class/nvme/nvme{disk}"), controller);
}
