//! What the faults do to the simulated kernel's log and files.

use std::io;

use rackqual_shared::wire::{Sign, clip};

use crate::{FaultKind, Platform, SimulatedNode};

const AT_BOOT: [&str; 3] = [
    "NVRM: loading NVIDIA UNIX x86_64 Kernel Module",
    "mlx5_core 0000:1a:00.0 sim0: Link down",
    "mlx5_core 0000:1a:00.0 sim0: Link up",
];
const UPTIME_SECONDS: f64 = 86_400.0;
const XIDS: [(FaultKind, &str); 4] = [
    (FaultKind::OffBus, "79, GPU has fallen off the bus."),
    (FaultKind::EccUncorrectable, "48, An uncorrectable double bit error (DBE) has been detected"),
    (FaultKind::RemapPending, "63, Row Remapper: New row marked for remapping"),
    (FaultKind::RemapFailed, "64, Row Remapper Error: all reserved rows for the bank are in use"),
];

impl SimulatedNode {
    /// Empty if it cannot be read.
    pub fn kernel_log(&self, from_line: u64) -> Vec<Sign> {
        if self.platform.recording.as_ref().is_some_and(|it| !it.could_read_kernel_log) {
            return Vec::new();
        }
        let mut log: Vec<(f64, String)> = AT_BOOT.map(|text| (UPTIME_SECONDS, text.into())).into();
        let is_amd = self.platform.board.is_amd();
        log.retain(|(_, line)| !is_amd || !line.starts_with("NVRM"));
        for (gpu, address) in self.platform.addresses.iter().enumerate() {
            if is_amd {
                let age = if self.has(gpu, FaultKind::GpuUnlisted) { UPTIME_SECONDS } else { 60.0 };
                log.extend(self.amdgpu_lines(gpu).map(|line| (age, line)));
                continue;
            }
            if self.has(gpu, FaultKind::GpuUnlisted) {
                log.push((
                    UPTIME_SECONDS,
                    format!("NVRM: GPU {address}: RmInitAdapter failed! (0x62:0x65:2028)"),
                ));
            }
            let (place, own) =
                (address.trim_end_matches(".0"), XIDS.iter().filter(|row| self.has(gpu, row.0)));
            log.extend(own.map(|(_, words)| (60.0, format!("NVRM: Xid (PCI:{place}): {words}"))));
        }
        let end = Sign::number("node", "next_line", log.len() as u64);
        let lines = (0..).zip(log).filter(|(sequence, _)| *sequence >= from_line);
        let line = |(sequence, (age_seconds, text))| Sign::Line {
            sequence,
            age_seconds,
            text: clip(text),
        };
        lines.map(line).chain([end]).collect()
    }

    fn write_attribute(&self, address: &str, name: &str, text: &str) -> io::Result<()> {
        Platform::write_file(
            &self.root().join("sys/bus/pci/devices").join(address).join(name),
            text,
        )
    }

    /// The kernel's driver holds a GPU that NVML does not list. Only a dead one has its device file.
    pub(crate) fn write_unlisted_gpus(&self) -> io::Result<()> {
        for (gpu, address) in self.platform.addresses.iter().enumerate() {
            let is_dead = self.has(gpu, FaultKind::GpuUnlisted);
            if is_dead || self.has(gpu, FaultKind::GpuHidden) {
                self.write_attribute(address, "uevent", "DRIVER=nvidia\nPCI_CLASS=30200")?;
                let folder = self.root().join("proc/driver/nvidia/gpus").join(address);
                let text = format!("Device Minor: \t {gpu}\nGPU Excluded:\t No");
                Platform::write_file(&folder.join("information"), &text)?;
            }
            if is_dead {
                Platform::write_file(&self.root().join(format!("dev/nvidia{gpu}")), "")?;
            }
        }
        Ok(())
    }

    pub(crate) fn count_pcie_errors(&self, address: &str, turn: u32) -> io::Result<()> {
        let gpu =
            self.platform.number_of(address).filter(|&gpu| self.has(gpu, FaultKind::PcieReplays));
        let text = format!("BadTLP {count}\nTOTAL_ERR_COR {count}", count = u64::from(turn) * 60);
        gpu.map_or(Ok(()), |_| self.write_attribute(address, "aer_dev_correctable", &text))
    }
}
