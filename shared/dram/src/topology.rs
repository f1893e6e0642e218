//! The NUMA nodes, with the CPUs and the memory that this process may use on each.

use std::path::Path;

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::files::{self, field, id_list, meminfo_bytes};
use crate::{Machine, cgroup};

pub struct Topology {
    /// Never empty.
    pub nodes: Vec<Node>,
    pub skipped: Vec<SkippedNode>,
}

#[derive(Debug, PartialEq)]
pub struct Node {
    pub id: Option<u32>,
    /// Never empty.
    pub cpus: Vec<u32>,
    pub available_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SkippedNode {
    pub node: u32,
    pub reason: SkipReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SkipReason {
    /// A device's memory, such as a Grace Hopper's HBM or a CXL expander.
    NoCpus,
    NoMemory,
    /// This process's affinity leaves out all of the node's CPUs.
    CpusNotAllowed,
    /// This process's cpuset leaves out the node's memory.
    MemoryNotAllowed,
    TooLittleFree,
}

impl SkipReason {
    /// Whether the node has host DRAM, which the test then did not cover.
    pub fn leaves_dram_untested(self) -> bool {
        !matches!(self, Self::NoCpus | Self::NoMemory)
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::NoCpus => "it has no CPUs, so its memory is a device's",
            Self::NoMemory => "it has no memory",
            Self::CpusNotAllowed => "this process may not use its CPUs",
            Self::MemoryNotAllowed => "this process may not use its memory",
            Self::TooLittleFree => "too little of its memory is free",
        }
    }
}

impl Topology {
    pub fn discover(machine: &Machine) -> Self {
        let root = &machine.root;
        let status = files::text(root.join("proc/self/status")).unwrap_or_default();
        let allowed = |key| id_list(field(&status, key)?).filter(|ids| !ids.is_empty());
        let affinity = if machine.simulated { None } else { affinity() };
        let allowed_cpus = affinity.or_else(|| allowed("Cpus_allowed_list:")).unwrap_or(vec![0]);
        let allowed_memory = allowed("Mems_allowed_list:");

        let (mut nodes, mut skipped, mut remote_bytes) = (Vec::new(), Vec::new(), None);
        for (id, folder) in files::numbered(&root.join("sys/devices/system/node"), "node", "") {
            let Some(mut cpus) = files::text(folder.join("cpulist")).as_deref().and_then(id_list)
            else {
                continue;
            };
            let has_cpus = !cpus.is_empty();
            cpus.retain(|cpu| allowed_cpus.contains(cpu));
            let meminfo = files::text(folder.join("meminfo")).unwrap_or_default();
            let reason = if meminfo_bytes(&meminfo, "MemTotal:") == Some(0) {
                SkipReason::NoMemory
            } else if !has_cpus {
                SkipReason::NoCpus
            } else if allowed_memory.as_ref().is_some_and(|allowed| !allowed.contains(&id)) {
                SkipReason::MemoryNotAllowed
            } else if cpus.is_empty() {
                remote_bytes = remote_bytes.max(available_bytes(root, id));
                SkipReason::CpusNotAllowed
            } else {
                nodes.push(Node { id: Some(id), cpus, available_bytes: available_bytes(root, id) });
                continue;
            };
            skipped.push(SkippedNode { node: id, reason });
        }
        if nodes.is_empty() {
            nodes.push(Node { id: None, cpus: allowed_cpus, available_bytes: remote_bytes });
        }
        Self { nodes, skipped }
    }
}

/// The CPUs that this thread may use.
pub fn affinity() -> Option<Vec<u32>> {
    let set = sched_getaffinity(None).ok()?;
    let cpus = (0..).take(CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu as usize));
    Some(cpus.collect::<Vec<u32>>()).filter(|cpus| !cpus.is_empty())
}

/// The kernel gives no `MemAvailable` for a node, so this is a cautious estimate of it.
pub fn available_bytes(root: &Path, node: u32) -> Option<u64> {
    let meminfo = files::text(root.join(format!("sys/devices/system/node/node{node}/meminfo")))?;
    let bytes = |key| meminfo_bytes(&meminfo, key).unwrap_or(0);
    let unwritten = bytes("Dirty:").saturating_add(bytes("Writeback:"));
    let cache = cgroup::reclaimable(bytes("Inactive(file):"), bytes("Active(file):"), unwritten);
    let free = meminfo_bytes(&meminfo, "MemFree:")?;
    Some(free.saturating_add(cache).saturating_sub(watermark_bytes(root, node)))
}

/// The free memory that the kernel keeps for itself, which is gigabytes with 64 KiB pages.
fn watermark_bytes(root: &Path, node: u32) -> u64 {
    let zones = files::text(root.join("proc/zoneinfo")).unwrap_or_default();
    let heading = format!("{node},");
    let own = zones.split("Node ").filter(|zone| zone.starts_with(&heading));
    let pages = own.filter_map(|zone| files::count(zone, "high")).fold(0, u64::saturating_add);
    pages.saturating_mul(rustix::param::page_size() as u64)
}

/// Picks `count` CPUs, evenly spread, and shares a core only once every core has a thread.
pub fn spread(root: &Path, cpus: &[u32], count: usize) -> Vec<u32> {
    if count >= cpus.len() {
        return cpus.to_vec();
    }
    let leads_core = |cpu: &u32| {
        let path = format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        let siblings = files::text(root.join(path)).as_deref().and_then(id_list);
        siblings.into_iter().flatten().find(|one| cpus.contains(one)).is_none_or(|one| one == *cpu)
    };
    let (mut cores, siblings): (Vec<u32>, Vec<u32>) = cpus.iter().copied().partition(leads_core);
    if count <= cores.len() {
        return (0..count).map(|index| cores[index * cores.len() / count]).collect();
    }
    cores.extend(siblings);
    cores.truncate(count);
    cores
}

/// The last-level caches of these CPUs, each counted once.
pub fn cache_bytes(root: &Path, cpus: impl Iterator<Item = u32>) -> Option<u64> {
    let (mut counted, mut bytes) = (Vec::new(), 0u64);
    for cpu in cpus {
        if counted.contains(&cpu) {
            continue;
        }
        let folder = root.join(format!("sys/devices/system/cpu/cpu{cpu}/cache"));
        let caches = files::numbered(&folder, "index", "").into_iter().map(|(_, cache)| cache);
        let last = caches.max_by_key(|cache| files::number(cache.join("level")))?;
        let kibibytes: u64 = files::text(last.join("size"))?.strip_suffix('K')?.parse().ok()?;
        bytes = bytes.checked_add(kibibytes.checked_mul(1024)?)?;
        counted.extend(id_list(&files::text(last.join("shared_cpu_list"))?)?);
    }
    Some(bytes)
}
