//! The platform's sysfs, as real files for the real readers.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Component, Path};
use std::{fs, io};

use anyhow::{Result, bail};
use rackqual_gpu::management::recording::{BINARY_FILE, Recording};
use rackqual_gpu::pci_address;
use rackqual_shared::wire::Link;

use super::published::{Board, Nvlink, Ports};
use super::{Platform, address};

pub(super) const AER_FILES: [(&str, &str); 3] = [
    ("aer_dev_correctable", "RxErr 0\nTOTAL_ERR_COR 0"),
    ("aer_dev_nonfatal", "Undefined 0\nTOTAL_ERR_NONFATAL 0"),
    ("aer_dev_fatal", "Undefined 0\nTOTAL_ERR_FATAL 0"),
];

/// Both by path from the root.
#[derive(Default)]
pub(crate) struct Tree {
    pub files: BTreeMap<String, String>,
    pub links: BTreeMap<String, String>,
}

pub fn switch_address(index: u8) -> String {
    address(0, 7 + index, 0)
}

impl Tree {
    pub fn add(&mut self, folder: &str, files: &[(&str, &str)]) {
        self.files
            .extend(files.iter().map(|(name, text)| (format!("{folder}/{name}"), (*text).into())));
    }

    /// Gives its folder.
    pub fn add_device(&mut self, parent: &str, address: &str, files: &[(&str, &str)]) -> String {
        let folder = format!("{parent}/{address}");
        self.add(&folder, files);
        self.links.insert(format!("sys/bus/pci/devices/{address}"), folder.clone());
        folder
    }

    pub fn add_link(&mut self, folder: &str, now: Link, best: Link) {
        for (which, link) in [("current", now), ("max", best)] {
            let speed = format!("{}.0 GT/s PCIe", 1 << link.generation);
            let [speed_file, width_file] =
                ["speed", "width"].map(|it| format!("{which}_link_{it}"));
            self.add(folder, &[(&speed_file, &speed), (&width_file, &link.width.to_string())]);
        }
    }

    /// Gives its folder.
    pub fn add_bridge(&mut self, parent: &str, address: &str, now: Link, best: Link) -> String {
        let folder = self.add_device(parent, address, &AER_FILES);
        self.add_link(&folder, now, best);
        folder
    }

    pub fn write(&self, root: &Path) -> io::Result<()> {
        self.files.iter().try_for_each(|(path, text)| match path.ends_with(BINARY_FILE) {
            true => Platform::write_bytes(
                &root.join(path),
                &hex::decode(text).map_err(|why| io::Error::other(format!("{path}: {why}")))?,
            ),
            false => Platform::write_file(&root.join(path), text),
        })?;
        self.links.iter().try_for_each(|(path, target)| {
            make_parent(&root.join(path)).and_then(|()| symlink(root.join(target), root.join(path)))
        })
    }

    fn add_gpu(&mut self, board: &Board, number: usize) {
        let ((domain, bus), is_hidden) = (board.places[number], board.ports == Ports::Hidden);
        let bridges = match board.ports {
            Ports::Root => vec![bus - 1],
            Ports::Switch(gpus) => {
                let first = board.places[number / gpus * gpus].1;
                vec![first - 3, first - 2, bus - 1]
            }
            Ports::Hidden => Vec::new(),
        };
        let mut folder = format!("sys/devices/pci{domain:04x}:00");
        let best = Link { width: 16, ..board.pcie };
        for bus in bridges {
            folder = self.add_bridge(&folder, &address(domain, bus, 0), board.pcie, best);
        }
        let (mut vendor, mut class) = ("0x10de", "0x030200");
        if board.is_amd() {
            (vendor, class) = ("0x1002", "0x120000");
            // The card has a switch of its own.
            for device in [0x1e, 0x1f] {
                folder =
                    self.add_bridge(&folder, &address(domain, bus - 1, device), board.pcie, best);
                self.add(&folder, &[("vendor", "0x1022")]);
            }
        }
        let node = if is_hidden { "-1".into() } else { board.socket_of(number).to_string() };
        let id = format!("{:#06x}", board.device_id);
        let identity =
            [("vendor", vendor), ("class", class), ("device", &id), ("numa_node", &node)];
        folder = self.add_device(&folder, &address(domain, bus, 0), &identity);
        self.add_link(&folder, board.pcie, best);
        self.add(&folder, if is_hidden { &[] } else { &AER_FILES });
    }

    fn of(board: &Board, batch: u32) -> Self {
        let mut tree = Self::default();
        (0..board.places.len()).for_each(|number| tree.add_gpu(board, number));
        if let Nvlink::Switch { switches_on_bus, .. } = board.nvlink {
            for address in (0..switches_on_bus).map(switch_address) {
                tree.add_device(
                    "sys/devices/pci0000:00",
                    &address,
                    &[("vendor", "0x10de"), ("device", "0x22a3"), ("class", "0x068000")],
                );
            }
        }
        tree.add_network(board, batch);
        tree.add("sys/class/dmi/id", &[("product_name", "Simulated node")]);
        tree
    }
}

/// A recording comes from someone else, and must write nothing outside its own folder.
pub fn vet(recording: &Recording) -> Result<()> {
    let is_within = |path: &&String| {
        let is_plain =
            Path::new(path).components().all(|step| matches!(step, Component::Normal(_)));
        is_plain && ["sys/", "proc/", "dev/"].iter().any(|top| path.starts_with(top))
    };
    let mut paths =
        recording.files.keys().chain(recording.links.keys()).chain(recording.links.values());
    if let Some(path) = paths.find(|path| !is_within(path)) {
        bail!("the path `{path}` is not under sys, proc or dev");
    }
    match recording.on_bus.iter().find(|it| pci_address(it).as_ref() != Some(it)) {
        Some(address) => bail!("`{address}` is no PCI address"),
        None => Ok(()),
    }
}

fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

impl Platform {
    pub(crate) fn write_file(path: &Path, text: &str) -> io::Result<()> {
        Self::write_bytes(path, format!("{text}\n").as_bytes())
    }

    pub(crate) fn write_bytes(path: &Path, bytes: &[u8]) -> io::Result<()> {
        make_parent(path).and_then(|()| fs::write(path, bytes))
    }

    pub(crate) fn write_tree(&self, root: &Path, batch: u32) -> io::Result<()> {
        let tree = match &self.recording {
            Some(it) => Tree { files: it.files.clone(), links: it.links.clone() },
            None => Tree::of(&self.board, batch),
        };
        tree.write(root)?;
        Self::write_file(&root.join("proc/loadavg"), "0.05 0.03 0.01 1/900 4242")
    }
}
