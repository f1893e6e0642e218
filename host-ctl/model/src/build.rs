//! A node's build: what it is made of, each part's firmware, and its settings. It has no serial
//! number, so nodes of one order have the same.

use std::collections::BTreeMap;

use rackqual_shared::wire::DpuMode;
use serde::{Deserialize, Serialize};

use crate::catalogue::Spec;
use crate::fabric::Rail;
use crate::journal::History;
use crate::machine::NODE;
use crate::names;
use crate::record::Kind;

/// A part's label, and some of its facts.
pub static BUILT: Kind<(String, Facts)> = Kind::new("build");

/// These two are lists, and no parts: what is at each PCI address, and in each DIMM slot.
pub const PCI: &str = "pci";
pub const SLOTS: &str = "slots";
/// Each kind of part or list, with the node's fact that counts it.
pub const COUNTS: [(&str, &str); 6] = [
    ("socket", "sockets"),
    ("dimm", "dimms"),
    ("disk", "disks"),
    ("card", "cards"),
    (PCI, "pci_devices"),
    (SLOTS, "dimms"),
];
const LONGEST_FACT: usize = 100;

pub type Facts = BTreeMap<String, String>;

/// By part.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Build(pub BTreeMap<String, Facts>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// Like parts should have the same.
    Compared,
    /// It varies among healthy parts, or another check warns of it. A plan can still pin it.
    Pinned,
    /// It says where the part is.
    Place,
}

pub struct Field {
    pub kind: &'static str,
    pub name: &'static str,
    pub usage: Use,
    pub meaning: &'static str,
}

macro_rules! fields {
    ($($kind:literal $name:literal $usage:ident $meaning:literal)+) => {
        pub const FIELDS: &[Field] =
            &[$(Field { kind: $kind, name: $name, usage: Use::$usage, meaning: $meaning }),+];
    };
}

fields! {
    "node" "vendor" Pinned "the server's maker"
    "node" "product" Pinned "the server's model"
    "node" "hypervisor" Pinned "whether it is a virtual machine"
    "node" "bios" Compared "the BIOS's version"
    "node" "bmc" Compared "the BMC's firmware"
    "node" "kernel" Compared "Linux's release"
    "node" "driver" Compared "the GPUs' driver"
    "node" "driver_module" Compared "its kernel modules: open or proprietary"
    "node" "fabric_manager" Compared "the installed Fabric Manager's version"
    "node" "gpudirect" Compared "how an RDMA card can reach a GPU's memory"
    "node" "governor" Compared "the CPUs' frequency governor, and its driver"
    "node" "numa_balancing" Compared "whether Linux moves pages between NUMA nodes"
    "node" "smt" Compared "whether a core runs several threads"
    "node" "sockets" Compared "how many CPU sockets are filled"
    "node" "dimms" Compared "how many DIMMs there are"
    "node" "memory" Compared "their total size"
    "node" "disks" Compared "how many disks are inside"
    "node" "cards" Compared "how many RDMA cards have no rail"
    "node" "pci_devices" Compared "how many devices are listed under pci"
    "gpu" "address" Place "its PCI address"
    "gpu" "model" Pinned "its whole name"
    "gpu" "part_number" Pinned "its board's"
    "gpu" "vbios" Compared "its VBIOS's version"
    "gpu" "inforom" Pinned "its InfoROM image's version"
    "gpu" "gsp" Compared "its GSP's firmware, or off"
    "gpu" "firmware" Compared "an AMD GPU's power management firmware"
    "gpu" "compute_partition" Compared "an AMD GPU's mode, such as SPX"
    "gpu" "memory_partition" Compared "its memory's mode, such as NPS1"
    "gpu" "ecc" Pinned "whether ECC is on"
    "gpu" "mig" Pinned "whether MIG is on"
    "gpu" "persistence" Pinned "whether the driver stays loaded"
    "gpu" "power_limit" Pinned "the limit in force"
    "gpu" "bar1" Compared "how much of its memory a card can map"
    "gpu" "attachment" Pinned "PCIe, C2C or virtual machine"
    "gpu" "iommu" Compared "off, passthrough or translated"
    "gpu" "acs" Pinned "on its way to the GPUs and rails under its switch"
    "rail" "address" Place "its PCI address"
    "rail" "model" Pinned "its card's"
    "rail" "psid" Pinned "its board's id"
    "rail" "firmware" Compared "its card's"
    "rail" "link_layer" Pinned "InfiniBand or Ethernet"
    "rail" "rate" Pinned "what its link has trained to"
    "rail" "acs" Pinned "on its way to the GPUs under its switch"
    "card" "address" Place "its PCI address"
    "card" "model" Pinned "of an RDMA card that has no rail"
    "card" "psid" Pinned "its board's id"
    "card" "firmware" Compared "its version"
    "dpu" "model" Pinned "as its agent gives it"
    "dpu" "part_number" Pinned "its board's"
    "dpu" "firmware" Compared "its version"
    "dpu" "doca" Compared "DOCA's version"
    "dpu" "mode" Compared "DPU mode or NIC mode"
    "socket" "cpu" Compared "the CPU's model"
    "socket" "microcode" Compared "its revision"
    "socket" "threads" Compared "how many are online"
    "dimm" "slot" Place "as printed on the board"
    "dimm" "size" Pinned "its size, or empty"
    "dimm" "type" Pinned "such as DDR5"
    "dimm" "speed" Compared "what it runs at"
    "dimm" "part_number" Pinned "its maker's"
    "disk" "address" Place "an NVMe disk's PCI address"
    "disk" "model" Pinned "its name"
    "disk" "firmware" Compared "its version"
    "disk" "size" Pinned "of all its namespaces"
}

/// `gpu` for `gpu3`.
pub fn kind_of(part: &str) -> &str {
    part.trim_end_matches(|c: char| c.is_ascii_digit())
}

/// Whether this is a label such as `gpu3`, and not `gpu03` or `node1`.
pub fn is_numbered(part: &str) -> bool {
    let (kind, number) = part.split_at(kind_of(part).len());
    kind != NODE && number.parse::<u16>().is_ok_and(|it| it.to_string() == number)
}

pub fn field(part: &str, name: &str) -> Option<&'static Field> {
    FIELDS.iter().find(|field| field.name == name && field.kind == kind_of(part))
}

/// On one line, with single spaces, since firmware pads its names.
pub fn tidy(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ")
}

/// Those that are known.
pub fn facts<N: AsRef<str>, V: AsRef<str>>(all: impl IntoIterator<Item = (N, Option<V>)>) -> Facts {
    let short = |text: &str| tidy(&String::from_iter(text.trim().chars().take(LONGEST_FACT)));
    let known =
        all.into_iter().filter_map(|(name, it)| Some((short(name.as_ref()), short(it?.as_ref()))));
    known.filter(|(name, value)| !name.is_empty() && !value.is_empty()).collect()
}

pub fn of_rail(rail: &Rail) -> Facts {
    facts([
        ("address", rail.pci_address.clone()),
        ("model", rail.model.clone()),
        ("firmware", rail.firmware.clone()),
        ("link_layer", Some(rail.link_layer.to_string())),
        (
            "rate",
            rail.bytes_per_second.map(|bytes| format!("{} Gb/s", (bytes * 8e-8).round() / 10.0)),
        ),
    ])
}

impl Spec {
    pub fn reads_the_build(&self) -> bool {
        self.observations.iter().any(|schema| schema.name() == BUILT.name)
    }
}

impl Build {
    /// Whether its GPUs work in memory that Linux could move from under them.
    pub fn minds_numa_balancing(&self) -> bool {
        let minds = |gpu: &&str| {
            self.get(gpu, "attachment") == Some("C2C")
                || self.get(gpu, "model").is_some_and(|model| model.starts_with("AMD "))
        };
        self.parts_of("gpu").iter().any(minds)
    }

    /// Any journal has some of it, in its inventory and its readings of health.
    pub fn of(history: &History) -> Self {
        let mut build = Self::default();
        build.add_readings(history, |resumes| resumes == 0);
        let known = |device: &str, owner: &str, names: &[&'static str]| {
            let all = history.health.get(device).and_then(|digest| digest.facts.get(owner));
            facts(names.iter().map(|name| (name, all.and_then(|all| all.get(*name)))))
        };
        let driver = history.host.as_ref().and_then(|host| host.driver_version.as_deref());
        build.add(NODE, facts([("driver", driver)]));
        build.add(NODE, known(NODE, NODE, &["product", "bios", "kernel"]));
        for gpu in history.selected() {
            let (model, address) = (&*gpu.info.model, &*gpu.info.pci_address);
            // Under MIG, CUDA names a slice.
            let is_whole = !history.bus.setup_of(address).has_mig_on;
            build.add(
                &gpu.name,
                facts([("model", is_whole.then_some(model)), ("address", Some(address))]),
            );
            build.add(&gpu.name, known(&gpu.name, address, &["vbios", "inforom", "part_number"]));
        }
        for rail in history.rails().iter().filter(|rail| rail.absence.is_none()) {
            build.add(&rail.name, of_rail(rail));
        }
        for (name, contact) in
            history.dpus.iter().filter_map(|it| Some((&it.name, it.contact.as_ref()?)))
        {
            let info = &contact.info;
            let all = [
                ("model", Some(&*info.model)),
                ("part_number", info.part_number.as_deref()),
                ("firmware", info.firmware.as_deref()),
                ("doca", info.doca_version.as_deref()),
                ("mode", (info.mode != DpuMode::Unknown).then(|| info.mode.name())),
            ];
            build.add(name, facts(all));
        }
        // A node may come back from a restart with another kernel or driver.
        build.add_readings(history, |resumes| resumes > 0);
        build
    }

    fn add_readings(&mut self, history: &History, is_wanted: fn(usize) -> bool) {
        let jobs = history.jobs.iter().filter(|job| is_wanted(job.resumes));
        jobs.flat_map(|job| job.seen(&BUILT))
            .for_each(|(part, facts)| self.add(part, facts.clone()));
    }

    fn add(&mut self, part: &str, facts: Facts) {
        if !facts.is_empty() {
            self.0.entry(part.into()).or_default().extend(facts);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, part: &str, name: &str) -> Option<&str> {
        let own = self.0.get(part)?;
        let as_typed =
            || own.iter().find(|(it, _)| part == SLOTS && names::plain(it) == names::plain(name));
        own.get(name).or_else(|| Some(as_typed()?.1)).map(String::as_str)
    }

    /// In the order of their numbers.
    pub fn parts_of(&self, kind: &str) -> Vec<&str> {
        let mut parts =
            Vec::from_iter(self.0.keys().map(String::as_str).filter(|it| kind_of(it) == kind));
        parts.sort_by_key(|part| part.len());
        parts
    }

    /// The address or the slot of a part whose label means nothing outside rackqual.
    pub fn place_of(&self, part: &str) -> Option<&str> {
        let is_ours = ["card", "disk", "dimm"].contains(&kind_of(part));
        self.get(part, "address").or(self.get(part, "slot")).filter(|_| is_ours)
    }
}
