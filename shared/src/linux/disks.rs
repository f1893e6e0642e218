//! The disks inside the machine, as the kernel shows them. Whatever cannot be read is `None`.

use std::path::{Path, PathBuf};

use super::sysfs::{Sysfs, children, name, read};

const SECTOR_BYTES: u64 = 512;
const NVME_CLASS: &str = "0x010802";
/// A path through any of these leads out of the machine, or to a BMC's virtual media.
const REMOTE_STEPS: [&str; 5] = ["/usb", "/session", "/rport-", "/rbd/", "/virtual/"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Disk {
    /// The N of its part's name, `diskN`.
    pub number: u32,
    /// The kernel's name for it, such as `nvme0` or `sda`. It may change at a reboot. An NVMe disk
    /// that no driver has started has its PCI address instead.
    pub name: String,
    /// Its folder in sysfs.
    pub folder: PathBuf,
    pub is_nvme: bool,
    /// Of an NVMe disk.
    pub pci_address: Option<String>,
    pub model: Option<String>,
    pub serial: Option<String>,
    pub firmware: Option<String>,
    /// The driver's word, such as `live`, `running` or `dead`, or else `unbound`.
    pub state: Option<String>,
    /// An NVMe disk has one for each namespace.
    pub blocks: Vec<Block>,
}

/// A block device, such as `nvme0n1`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub name: String,
    pub bytes: u64,
}

impl Disk {
    pub fn bytes(&self) -> u64 {
        self.blocks.iter().fold(0, |sum, block| sum.saturating_add(block.bytes))
    }
}

fn text(folder: &Path, file: &str) -> Option<String> {
    read(&folder.join(file)).filter(|text| !text.is_empty())
}

fn bytes(block: &Path) -> Option<u64> {
    text(block, "size")?.parse::<u64>().ok()?.checked_mul(SECTOR_BYTES)
}

/// With multipath, a controller lists the namespace `nvme1n1` as `nvme1c2n1`.
fn namespace(folder: &Path) -> Option<Block> {
    let listed = name(folder);
    let (owner, number) = listed.strip_prefix("nvme")?.split_once('n')?;
    let subsystem = owner.split('c').next()?;
    Some(Block { name: format!("nvme{subsystem}n{number}"), bytes: bytes(folder)? })
}

fn nvme(folder: PathBuf) -> Option<Disk> {
    let text = |file| text(&folder, file);
    text("transport").is_none_or(|transport| transport == "pcie").then(|| Disk {
        name: name(&folder),
        is_nvme: true,
        pci_address: text("address"),
        model: text("model"),
        serial: text("serial"),
        firmware: text("firmware_rev"),
        state: text("state"),
        blocks: children(&folder).iter().filter_map(|child| namespace(child)).collect(),
        folder: folder.clone(),
        ..Disk::default()
    })
}

/// The driver lets go of a disk that it cannot start. One that is lent to a guest has vfio's driver.
fn unbound(folder: PathBuf) -> Option<Disk> {
    (text(&folder, "class")? == NVME_CLASS && !folder.join("driver").exists()).then(|| Disk {
        name: name(&folder),
        is_nvme: true,
        pci_address: Some(name(&folder)),
        state: Some("unbound".into()),
        folder,
        ..Disk::default()
    })
}

/// SATA, SAS, eMMC, a RAID card's volume or a virtual machine's disk.
fn other(folder: PathBuf) -> Option<Disk> {
    let (own, place) = (name(&folder), folder.canonicalize().ok()?.display().to_string());
    let first = |files: &[&str]| files.iter().find_map(|file| text(&folder, file));
    let is_left_out = own.starts_with("nvme")
        || own.contains("boot")
        || REMOTE_STEPS.iter().any(|step| place.contains(step))
        || first(&["removable"]).is_some_and(|removable| removable == "1");
    let bytes = bytes(&folder).filter(|&bytes| bytes > 0 && !is_left_out)?;
    Some(Disk {
        model: first(&["device/model", "device/name"]),
        serial: first(&["device/serial", "serial", "device/wwid"]),
        firmware: first(&["device/rev", "device/fwrev"]),
        state: first(&["device/state"]),
        blocks: vec![Block { name: own.clone(), bytes }],
        name: own,
        folder,
        ..Disk::default()
    })
}

impl Sysfs {
    /// NVMe disks in PCI order, and then the others by where they are plugged in.
    pub fn disks(&self) -> Vec<Disk> {
        let found = |folder: &str, disk: fn(PathBuf) -> Option<Disk>| {
            children(&self.0.join(folder)).into_iter().filter_map(disk)
        };
        let mut disks: Vec<Disk> = Vec::new();
        for disk in found("class/nvme", nvme).chain(found("bus/pci/devices", unbound)) {
            disks.insert(disks.partition_point(|it| it.pci_address <= disk.pci_address), disk);
        }
        // The kernel's names go to whichever answers first.
        let mut others = Vec::from_iter(found("block", other));
        others.sort_by_cached_key(|disk| disk.folder.canonicalize().ok());
        disks.extend(others);
        disks.iter_mut().zip(0..).for_each(|(disk, number)| disk.number = number);
        disks
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linux::sysfs::tree;

    #[test]
    fn only_disks_inside_the_machine_are_listed_and_in_pci_order() {
        let (_root, sysfs) = tree(&[
            ("sys/class/nvme/nvme0/address", "0000:c1:00.0"),
            ("sys/class/nvme/nvme0/nvme3c0n1/size", "2048"),
            ("sys/class/nvme/nvme0/ng0n1/dev", "240:0"),
            ("sys/class/nvme/nvme1/address", "0000:01:00.0"),
            ("sys/class/nvme/nvme1/nvme1n2/size", "8"),
            ("sys/class/nvme/nvme2/transport", "rdma"),
            ("sys/bus/pci/devices/0000:41:00.0/class", NVME_CLASS),
            ("sys/bus/pci/devices/0000:42:00.0/class", NVME_CLASS),
            ("sys/bus/pci/devices/0000:42:00.0/driver/new_id", ""),
            ("sys/block/nvme1n2/size", "8"),
            ("sys/block/mmcblk0/size", "8"),
            ("sys/block/mmcblk0boot0/size", "8"),
            ("sys/block/sr0/size", "8"),
            ("sys/block/sr0/removable", "1"),
        ]);
        let disks = sysfs.disks();
        let names: Vec<_> = disks.iter().map(|disk| (disk.number, &*disk.name)).collect();
        assert_eq!(names, [(0, "nvme1"), (1, "0000:41:00.0"), (2, "nvme0"), (3, "mmcblk0")]);
        assert_eq!(disks[2].blocks, [Block { name: "nvme3n1".into(), bytes: 1 << 20 }]);
    }

    #[test]
    fn other_disks_are_numbered_by_their_ports_and_cephs_are_left_out() {
        let places = ["ata2/block/sda", "ata1/block/sdb", "rbd/0/block/rbd0"];
        let files = places.map(|place| format!("sys/devices/{place}/size"));
        let (_root, sysfs) = tree(&files.each_ref().map(|file| (&**file, "8")));
        std::fs::create_dir(sysfs.0.join("block")).unwrap();
        for folder in places.map(|place| sysfs.0.join("devices").join(place)) {
            std::os::unix::fs::symlink(&folder, sysfs.0.join("block").join(name(&folder))).unwrap();
        }
        assert_eq!(Vec::from_iter(sysfs.disks().into_iter().map(|it| it.name)), ["sdb", "sda"]);
    }
}
