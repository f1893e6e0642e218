//! The machine's CPUs and their sockets. Whatever cannot be read is `None`.

use std::path::PathBuf;

use super::sysfs::{Sysfs, read};

/// Far more CPUs or nodes than Linux supports, so that a bad list cannot exhaust memory.
const MOST_IDS: u32 = 1 << 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Socket {
    /// Those that are online, by Linux's numbers. The part `cpu17` is number 17.
    pub cpus: Vec<u32>,
}

/// What a socket holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Processor {
    /// An Arm CPU has no name, so it has the codes of its maker, its design and its revision.
    pub model: Option<String>,
    pub microcode: Option<String>,
}

/// A list such as `0-3,8`.
pub fn id_list(text: &str) -> Option<Vec<u32>> {
    let mut ids = Vec::new();
    for range in text.split(',').filter(|range| !range.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
        if last >= MOST_IDS || ids.len() >= MOST_IDS as usize {
            return None;
        }
        ids.extend(first..=last);
    }
    Some(ids)
}

impl Sysfs {
    fn cpu_folder(&self) -> PathBuf {
        self.0.join("devices/system/cpu")
    }

    /// One of a CPU's files, such as `cpufreq/scaling_governor`.
    pub fn cpu_attribute(&self, cpu: u32, file: &str) -> Option<String> {
        read(&self.cpu_folder().join(format!("cpu{cpu}/{file}")))
    }

    /// `which` is `online` or `present`.
    pub fn cpus(&self, which: &str) -> Vec<u32> {
        read(&self.cpu_folder().join(which)).and_then(|list| id_list(&list)).unwrap_or_default()
    }

    /// Whether a core runs more than one thread.
    pub fn has_smt(&self) -> Option<bool> {
        read(&self.cpu_folder().join("smt/active")).map(|active| active == "1")
    }

    /// The online CPUs of the same core, itself among them.
    pub fn threads_of(&self, cpu: u32) -> Vec<u32> {
        self.relatives(cpu, "topology/thread_siblings_list").unwrap_or(vec![cpu])
    }

    fn relatives(&self, cpu: u32, file: &str) -> Option<Vec<u32>> {
        id_list(&self.cpu_attribute(cpu, file)?).filter(|cpus| cpus.contains(&cpu))
    }

    /// In the order of their first CPUs.
    pub fn sockets(&self) -> Vec<Socket> {
        let (mut left, mut sockets) = (self.cpus("online"), Vec::new());
        while let Some(&first) = left.first() {
            let own = self.relatives(first, "topology/core_siblings_list").unwrap_or(left.clone());
            left.retain(|cpu| !own.contains(cpu));
            sockets.push(Socket { cpus: own });
        }
        sockets
    }

    /// One for each of `sockets`.
    pub fn processors(&self, sockets: &[Socket]) -> Vec<Processor> {
        let cpuinfo = read(&self.0.join("../proc/cpuinfo")).unwrap_or_default();
        let processor = |socket: &Socket| {
            let first = socket.cpus.first().map(u32::to_string);
            let own = cpuinfo.split("\n\n").find(|it| field(it, "processor") == first.as_deref());
            let field = |key| field(own?, key);
            let codes = ["CPU implementer", "CPU part", "CPU variant", "CPU revision"].map(field);
            let by_codes = || Some(codes.into_iter().collect::<Option<Vec<_>>>()?.join(" "));
            Processor {
                model: field("model name").map(Into::into).or_else(by_codes),
                microcode: field("microcode").map(Into::into),
            }
        };
        sockets.iter().map(processor).collect()
    }
}

fn field<'a>(block: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = block.lines().filter_map(|line| line.split_once(':'));
    pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linux::sysfs::tree;

    #[test]
    fn lists_are_expanded_and_bad_ones_are_unknown() {
        assert_eq!(id_list("0-2,8"), Some(vec![0, 1, 2, 8]));
        assert_eq!(id_list(""), Some(vec![]));
        for bad in ["0-4294967295", "a", "1-", "-1"] {
            assert_eq!(id_list(bad), None, "{bad}");
        }
    }

    #[test]
    fn sockets_whose_cpus_alternate_each_have_their_own_processor() {
        let cpuinfo = "processor\t: 0\nmodel name\t: Xeon\nmicrocode\t: 0x2b\n\nprocessor\t: 1\n\
            CPU implementer\t: 0x41\nCPU variant\t: 0x0\nCPU part\t: 0xd4f\nCPU revision\t: 0\n";
        let (_root, sysfs) = tree(&[
            ("proc/cpuinfo", cpuinfo),
            ("sys/devices/system/cpu/online", "0-3"),
            ("sys/devices/system/cpu/cpu0/topology/core_siblings_list", "0,2"),
            ("sys/devices/system/cpu/cpu1/topology/core_siblings_list", "1,3"),
        ]);
        let sockets = sysfs.sockets();
        assert_eq!(sockets, [Socket { cpus: vec![0, 2] }, Socket { cpus: vec![1, 3] }]);
        let models: Vec<_> =
            sysfs.processors(&sockets).into_iter().flat_map(|it| it.model).collect();
        assert_eq!(models, ["Xeon", "0x41 0xd4f 0x0 0"]);
    }
}
