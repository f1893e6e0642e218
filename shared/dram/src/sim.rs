//! A two-socket machine as procfs and sysfs show it, and a faulty DIMM to put in it.
//! The linker drops all of this from a program that does not call it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::{Fault, Step, files};

pub const NODES: u32 = 2;
pub const CPUS: u32 = 32;
pub const DIMMS: u32 = 8;
pub const DIMM_BYTES: u64 = 64 << 30;

const CPUS_PER_NODE: u32 = CPUS / NODES;
const DIMMS_PER_NODE: u32 = DIMMS / NODES;

/// Writes the machine's files under `root`. They claim hundreds of gigabytes, so a test of this
/// machine needs `most_bytes`.
pub fn write_tree(root: &Path) -> io::Result<()> {
    let total = (u64::from(DIMMS) * DIMM_BYTES) >> 10;
    let free = total / 16 * 15;
    let meminfo = format!("MemTotal: {total} kB\nMemFree: {free} kB\nMemAvailable: {free} kB");
    write(&root.join("proc/meminfo"), &meminfo)?;
    let (last_cpu, last_node) = (CPUS - 1, NODES - 1);
    let status = format!("Cpus_allowed_list:\t0-{last_cpu}\nMems_allowed_list:\t0-{last_node}");
    write(&root.join("proc/self/status"), &status)?;
    write(&root.join("proc/self/oom_score_adj"), "0")?;
    (0..NODES).try_for_each(|node| write_node(root, node, total, free))?;
    (0..DIMMS).try_for_each(|dimm| write_dimm(root, dimm))
}

fn write_node(root: &Path, node: u32, machine_total: u64, machine_free: u64) -> io::Result<()> {
    let system = root.join("sys/devices/system");
    let cpus = node * CPUS_PER_NODE..(node + 1) * CPUS_PER_NODE;
    let cpulist = format!("{}-{}", cpus.start, cpus.end - 1);
    let [total, free] = [machine_total, machine_free].map(|all| all / u64::from(NODES));
    let meminfo = format!("Node {node} MemTotal: {total} kB\nNode {node} MemFree: {free} kB");
    let folder = system.join(format!("node/node{node}"));
    write_all(&folder, &[("cpulist", &cpulist), ("meminfo", &meminfo)])?;
    // The cache is tiny, so that a test of a few megabytes exceeds it.
    let cache = [("level", "3"), ("size", "128K"), ("shared_cpu_list", &cpulist)];
    write_all(&system.join(format!("cpu/cpu{}/cache/index3", cpus.start)), &cache)?;
    let counters = ["ce_count", "ue_count", "ce_noinfo_count", "ue_noinfo_count"];
    write_all(&controller_folder(root, node), &counters.map(|counter| (counter, "0")))
}

fn write_dimm(root: &Path, dimm: u32) -> io::Result<()> {
    let (node, channel) = (node_of(dimm), dimm % DIMMS_PER_NODE);
    let attributes = [
        ("dimm_label", &*format!("CPU_SrcID#{node}_MC#0_Chan#{channel}_DIMM#0")),
        ("dimm_location", &format!("channel {channel} slot 0")),
        ("dimm_mem_type", "Registered-DDR5"),
        ("size", &(DIMM_BYTES >> 20).to_string()),
        ("dimm_ce_count", "0"),
        ("dimm_ue_count", "0"),
    ];
    write_all(&dimm_folder(root, dimm), &attributes)
}

pub fn node_of(dimm: u32) -> u32 {
    dimm / DIMMS_PER_NODE
}

fn controller_folder(root: &Path, node: u32) -> PathBuf {
    root.join(format!("sys/devices/system/edac/mc/mc{node}"))
}

/// Each channel has two slots, of which the first is populated.
pub fn dimm_folder(root: &Path, dimm: u32) -> PathBuf {
    controller_folder(root, node_of(dimm)).join(format!("dimm{}", dimm % DIMMS_PER_NODE * 2))
}

fn write_all(folder: &Path, files: &[(&str, &str)]) -> io::Result<()> {
    files.iter().try_for_each(|(name, text)| write(&folder.join(name), text))
}

pub(crate) fn write(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, format!("{text}\n"))
}

/// Each of these DIMMs flips one bit after every write, and EDAC counts an uncorrected error.
pub struct FlippedBits {
    /// As given to [`write_tree`].
    pub root: PathBuf,
    pub dimms: Vec<u32>,
}

impl Fault for FlippedBits {
    fn after(&self, step: Step, node: Option<u32>, words: &mut [u64]) {
        let struck = |dimm: &u32| step == Step::Write && node == Some(node_of(*dimm));
        for dimm in (0..DIMMS).filter(|dimm| self.dimms.contains(dimm)).filter(struck) {
            // Every DIMM has a word of its own, in the half that has just been written.
            let index = words.len() / 2 / (DIMMS as usize + 1) * (dimm as usize + 1);
            if let Some(word) = words.get_mut(index) {
                *word ^= 1 << (5 + 7 * dimm);
            }
            let total = controller_folder(&self.root, node_of(dimm)).join("ue_count");
            for counter in [dimm_folder(&self.root, dimm).join("dimm_ue_count"), total] {
                let count = files::number(&counter).unwrap_or(0).saturating_add(1);
                // A tree that cannot be written is a machine whose EDAC saw nothing.
                let _counted = fs::write(counter, format!("{count}\n"));
            }
        }
    }
}
