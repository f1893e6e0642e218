//! A GPU's vendor, and its own words and tools. Checks speak NVIDIA's, and the judge translates.

use std::sync::LazyLock;

use rackqual_shared::wire::bus::ON_AMD;
use rackqual_shared::wire::{GpuInfo, Unavailable};
use regex_lite::{Captures, Regex};

use crate::codes::Code;
use crate::journal::History;
use crate::kernel_log::regex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Nvidia,
    Unknown,
    Amd,
}

/// An earlier phrase is tried first.
const AMD_WORDS: [(&str, &str); 14] = [
    ("MIG is on", "it is partitioned"),
    ("an NVSwitch or the baseboard", "the baseboard"),
    (" with no switch, so no multicast", ""),
    ("NVIDIA driver", "AMD driver"),
    ("NVIDIA GPUs", "AMD GPUs"),
    ("earlier Xids", "the GPUs' earlier errors"),
    ("tensor cores", "matrix cores"),
    ("NVLinks", "xGMI links"),
    ("NVLink", "xGMI"),
    ("NVML", "amdgpu"),
    ("NCCL", "RCCL"),
    ("CUDA", "HIP"),
    ("MIG", "partitioning"),
    ("SMs", "compute units"),
];

/// Each is for the codes with these names.
const AMD_ACTIONS: [(&str, &str); 23] = [
    (
        "memory-miscompare remap-failed",
        "Take the GPU out of service, and read amd-smi metric --ecc and amd-smi bad-pages; it is an RMA candidate.",
    ),
    (
        "ecc-uncorrectable ecc-earlier",
        "Drain the node, and compare the GPUs with amd-smi metric --ecc-blocks. Restart it and run gpu.memory; if it recurs, it is an RMA candidate.",
    ),
    (
        "remap-pending",
        "Restart the node when it is idle, and see with amd-smi bad-pages that the page is retired. This alone is no ground for an RMA.",
    ),
    (
        "hang device-fault collective-hang",
        "Look for amdgpu lines in the kernel log. Drain the node, since amd-smi reset --gpureset resets every GPU of a board, reset it and run again; replace it if it recurs.",
    ),
    (
        "worker-died",
        "Look in the kernel log for an out-of-memory kill or an amdgpu line, and run again.",
    ),
    (
        "gpu-missing",
        "Compare lspci -d 1002: with amd-smi list and check ROCR_VISIBLE_DEVICES; power-cycle, then reseat.",
    ),
    ("gpu-unlisted", "Read the kernel log's amdgpu and kfd lines; power-cycle, then reseat it."),
    (
        "gpu-hidden",
        "Unset ROCR_VISIBLE_DEVICES and HIP_VISIBLE_DEVICES, or give the job or the container every GPU; to require them, set expect.gpus.",
    ),
    (
        "no-driver no-gpu",
        "Load amdgpu, install ROCm 6 or 7, and join the group render; amd-smi list should then show every GPU. The passive profile needs only amdgpu.",
    ),
    (
        "health-unread link-unread",
        "Give the process the host's /sys, and see that amd-smi metric answers.",
    ),
    (
        "counters-unread ecc-off",
        "See with amd-smi static --ras that ECC is on, and upgrade amdgpu. A virtual function may show no counts. To require a counter, give it a limit.",
    ),
    (
        "mig-on",
        "Make it whole with amd-smi set --gpu all --compute-partition SPX. To read only its health, use the passive profile and set limits.mig_on to off.",
    ),
    ("gpu-in-use", "End the processes that amd-smi process lists and run again, or give --force."),
    ("sms-unreached", "Unset HSA_CU_MASK and ROC_GLOBAL_CU_MASK, and run again."),
    (
        "nvlink-down nvlink-slow",
        "Read amd-smi xgmi and amd-smi topology, and power-cycle the node; then reseat the two GPUs or replace the baseboard.",
    ),
    (
        "nvlink-errors",
        "Watch the count with amd-smi metric --ecc-blocks; if it keeps rising, power-cycle the node and check the baseboard.",
    ),
    (
        "peer-miscompare",
        "Take both GPUs out of service, and read their xGMI errors with amd-smi metric --ecc-blocks.",
    ),
    (
        "peer-slow peer-through-host",
        "Compare amd-smi topology with a good node's, and check ACS and that the kernel has iommu=pt; then reseat the card.",
    ),
    (
        "no-gpudirect gpudirect-off",
        "Use a kernel with dma-buf and CONFIG_HSA_AMD_P2P, or AMD's own amdgpu; then check that the kernel has iommu=pt.",
    ),
    (
        "collective-slow",
        "Check the GPU's clocks and links, that NUMA balancing is off, and the site's RCCL settings; NCCL_DEBUG=INFO shows the path that RCCL chose.",
    ),
    (
        "slow-compute",
        "Read its clocks, power and temperature with amd-smi metric, and restart the node; if it stays slow, it is an RMA candidate.",
    ),
    (
        "clock-low latency-high",
        "Read its clocks with amd-smi metric --clock, and undo any lock with amd-smi set --gpu all --perf-level AUTO.",
    ),
    (
        "power-limit-low",
        "None, if that is the site's choice; otherwise restore it with amd-smi set.",
    ),
];

/// Signals of `node.health` that only NVIDIA's GPUs have.
const NOT_ON_AMD: [&str; 5] =
    ["rows_remapped", "remap_pending", "remap_failed", "sram_worn_out", "recovery_action"];

impl Vendor {
    pub fn of(gpu: &GpuInfo) -> Self {
        if gpu.is_amd() { Self::Amd } else { Self::Nvidia }
    }

    /// Says of this vendor's GPUs what `text` says of NVIDIA's.
    pub fn words(self, text: &str) -> String {
        static ANY: LazyLock<Regex> =
            LazyLock::new(|| regex(&format!(r"\b({})\b", AMD_WORDS.map(|row| row.0).join("|"))));
        let own = |found: &Captures| {
            AMD_WORDS.iter().find(|row| row.0 == &found[0]).map_or("", |row| row.1)
        };
        if self == Self::Amd { ANY.replace_all(text, own).into() } else { text.into() }
    }

    pub fn action(self, code: Code) -> &'static str {
        let is_its =
            |row: &&(&str, _)| self == Self::Amd && row.0.split(' ').any(|it| it == code.name());
        AMD_ACTIONS.iter().find(is_its).map_or(code.action(), |row| row.1)
    }

    pub fn has_signal(self, name: &str) -> bool {
        self != Self::Amd || !NOT_ON_AMD.contains(&name)
    }

    /// The start of the name of a GPU's device file, which its minor number ends.
    pub fn device_file(self) -> &'static str {
        if self == Self::Amd { "/dev/dri/renderD" } else { "/dev/nvidia" }
    }
}

impl History {
    /// Of the node's GPUs, even if none could be used.
    pub fn vendor(&self) -> Vendor {
        match (self.gpus.first(), &self.unavailable) {
            (Some(gpu), _) => Vendor::of(&gpu.info),
            (None, Some(Unavailable::NoDriver(why))) if why.starts_with(ON_AMD) => Vendor::Amd,
            (None, _) => Vendor::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Vendor;

    #[test]
    fn only_whole_words_are_translated() {
        let text = "NCCL over 7 NVLinks, with NCCL_DEBUG";
        assert_eq!(Vendor::Amd.words(text), "RCCL over 7 xGMI links, with NCCL_DEBUG");
        assert_eq!(Vendor::Nvidia.words(text), text);
    }
}
