//! The files that tell a built-in platform's firmware and settings.

use std::{fs, io};

use rackqual_gpu::Node;

use crate::{FaultKind, Platform, SimulatedNode};

const DRIVER: &str = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  simulated";
const FILES: [(&str, &str); 10] = [
    ("sys/class/dmi/id/sys_vendor", "Simulated"),
    ("sys/class/dmi/id/bios_version", "simulated"),
    ("sys/bus/platform/devices/ipmi_bmc.0/firmware_revision", "1.10"),
    ("sys/bus/platform/devices/ipmi_bmc.0/aux_firmware_revision", "0x00 0x00 0x00 0x00"),
    ("sys/devices/system/cpu/cpu0/cpufreq/scaling_driver", "acpi-cpufreq"),
    ("sys/module/mlx5_ib/initstate", "live"),
    ("sys/module/nvidia_peermem/initstate", "live"),
    ("proc/driver/nvidia/version", DRIVER),
    ("proc/sys/kernel/numa_balancing", "0"),
    ("proc/sys/kernel/osrelease", "6.8.0-simulated"),
];
/// Source validation, both redirections and upstream forwarding, as Linux sets them for an IOMMU.
const ACS_ON: u8 = 0x1d;

/// A bridge's configuration space, whose only extended capability is ACS.
fn configuration_space(control: u8) -> Vec<u8> {
    [&[0; 0x100][..], &[0x0d, 0, 1, 0, 0x5f, 0, control, 0]].concat()
}

impl SimulatedNode {
    pub(crate) fn write_build(&self) -> io::Result<()> {
        let (root, sysfs) = (self.root(), self.sysfs());
        let devices = root.join("sys/bus/pci/devices");
        let set_acs = |device: &str, control| match sysfs.bridges_above(device).last() {
            Some(port) => {
                fs::write(devices.join(port).join("config"), configuration_space(control))
            }
            None => Ok(()),
        };
        if self.platform.recording.is_none() {
            FILES
                .iter()
                .filter(|(path, _)| !self.platform.board.is_amd() || !path.contains("nvidia"))
                .try_for_each(|(path, text)| Platform::write_file(&root.join(path), text))?;
            for gpu in &self.platform.addresses {
                Platform::write_file(&devices.join(gpu).join("iommu_group/type"), "identity")?;
                set_acs(gpu, 0)?;
            }
            sysfs.rdma_functions().iter().try_for_each(|(address, _)| set_acs(address, 0))?;
        }
        let redirected = self.rails_with(FaultKind::AcsOn).into_iter();
        redirected.filter_map(|rail| rail.pci_address).try_for_each(|it| set_acs(&it, ACS_ON))
    }
}
