//! The CPUs, disks and sensors of the host and of the Arm, as procfs and sysfs show them.

use rackqual_dram::sim::{CPUS, NODES};
use rackqual_shared::wire::Link;

use crate::platform::Tree;

pub const DISKS: u32 = 4;
pub const ARM_CPUS: u32 = 16;

const DISK_SECTORS: u64 = 7_501_476_528;
const DISK_LINK: Link = Link { generation: 4, width: 4 };
const SENSOR: [(&str, &str); 3] =
    [("name", "acpitz"), ("temp1_input", "46000"), ("temp1_crit", "100000")];
/// No platform has a device in it.
const DISK_DOMAIN: &str = "00d0";

pub fn of(batch: u32) -> Tree {
    let mut tree = Tree::default();
    add_cpus(&mut tree);
    (0..DISKS).for_each(|disk| add_disk(&mut tree, disk, batch));
    tree.add("sys/class/hwmon/hwmon0", &SENSOR);
    tree.add("dev", &[("ipmi0", "")]);
    tree
}

/// A BlueField-3 with an eMMC chip, and with no BMC that the Arm can ask.
pub fn of_the_arm(batch: u32) -> Tree {
    let (mut tree, cpus) = (Tree::default(), format!("0-{}", ARM_CPUS - 1));
    tree.add("proc/self", &[("status", &format!("Cpus_allowed_list:\t{cpus}"))]);
    tree.add("sys/devices/system/cpu", &[("online", &cpus), ("present", &cpus)]);
    let chip = [
        ("size", "81920000"),
        ("stat", &counters(0)),
        ("device/serial", &format!("0x{batch:08x}")),
        ("device/life_time", "0x01 0x01"),
    ];
    tree.add("sys/block/mmcblk0", &chip);
    let memory = [("size", "32768"), ("dimm_ce_count", "0"), ("dimm_ue_count", "0")];
    tree.add("sys/devices/system/edac/mc/mc0/dimm0", &memory);
    tree.add("sys/class/hwmon/hwmon2", &SENSOR);
    tree
}

/// A block device's `stat`, when it has read this many sectors and written none.
pub fn counters(sectors: usize) -> String {
    format!("0 0 {sectors} 0 0 0 0 0 0 0 0")
}

fn add_cpus(tree: &mut Tree) {
    let (folder, all, each) = ("sys/devices/system/cpu", format!("0-{}", CPUS - 1), CPUS / NODES);
    tree.add(folder, &[("online", &all), ("present", &all), ("smt/active", "0")]);
    let clock = [
        ("cpufreq/scaling_governor", "performance"),
        ("cpufreq/cpuinfo_max_freq", "3800000"),
        ("thermal_throttle/package_throttle_count", "0"),
    ];
    // Only a socket's first CPU has a folder to itself, which keeps a simulated node quick to write.
    let shared = format!("{folder}/others");
    tree.add(&shared, &clock);
    for (cpu, own) in (0..CPUS).map(|cpu| (cpu, format!("{folder}/cpu{cpu}"))) {
        if cpu % each == 0 {
            tree.add(&own, &clock);
            tree.add(
                &own,
                &[("topology/core_siblings_list", &format!("{cpu}-{}", cpu + each - 1))],
            );
        } else {
            tree.links.insert(own, shared.clone());
        }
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
        (&format!("nvme{disk}n1/stat"), &counters(0)),
    ];
    tree.add(&controller, &files);
    for link in [format!("sys/block/nvme{disk}n1"), format!("sys/dev/block/259:{disk}")] {
        tree.links.insert(link, format!("{controller}/nvme{disk}n1"));
    }
    tree.links.insert(format!("sys/class/nvme/nvme{disk}"), controller);
}
