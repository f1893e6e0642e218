//! NVIDIA's devices as the kernel sees them, whatever NVML and CUDA say.

use std::fs::{self, File};
use std::io::ErrorKind;

use super::instinct::ACCELERATOR_CLASS;
use super::sysfs::{Sysfs, read};
use super::trace;
use crate::wire::bus::Access;

const VENDOR: &str = "0x10de";
const DISPLAY_CLASS: &str = "0x03";
/// Datacenter GPUs have this class, and no display outputs.
pub(super) const COMPUTE_CLASS: &str = "0x0302";
const SWITCH_CLASS: &str = "0x0680";
/// The drivers that keep a device for a virtual machine have one of these in their names.
const KEEPERS: [&str; 4] = ["vfio", "pci-stub", "pciback", "gim"];

impl Sysfs {
    /// The addresses of those whose class begins so, in PCI order.
    pub(super) fn devices_of(&self, vendor: &str, class: &str) -> Vec<String> {
        let all = fs::read_dir(self.device("")).into_iter().flatten().flatten();
        let mut found: Vec<String> = all
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .filter(|address| self.attribute(address, "vendor").is_some_and(|it| it == vendor))
            .filter(|address| self.is_of_class(address, class))
            .collect();
        found.sort();
        found
    }

    pub fn nvidia_gpus(&self) -> Vec<String> {
        self.devices_of(VENDOR, DISPLAY_CLASS)
    }

    pub fn nvswitches(&self) -> Vec<String> {
        self.devices_of(VENDOR, SWITCH_CLASS)
    }

    pub fn attribute(&self, pci_address: &str, name: &str) -> Option<String> {
        read(&self.device(pci_address).join(name))
    }

    pub(super) fn is_of_class(&self, pci_address: &str, class: &str) -> bool {
        self.attribute(pci_address, "class").is_some_and(|own| own.starts_with(class))
    }

    /// Why a working driver does not list this GPU. `listed` has the addresses of those that it does.
    pub fn why_not_listed(&self, pci_address: &str, listed: &[String]) -> Access {
        let Some(event) = self.attribute(pci_address, "uevent") else { return Access::Hidden };
        match event.lines().find_map(|line| line.strip_prefix("DRIVER=")) {
            Some("nvidia") if self.is_within_reach(pci_address) => Access::Unlisted,
            Some("nvidia" | "amdgpu") => Access::Hidden,
            Some(driver) if KEEPERS.iter().any(|word| driver.contains(word)) => Access::Reserved,
            _ => {
                let model = |address: &str| self.attribute(address, "device");
                let is_for_compute = self.is_of_class(pci_address, COMPUTE_CLASS)
                    || self.is_of_class(pci_address, ACCELERATOR_CLASS)
                    || listed.iter().any(|other| model(other) == model(pci_address));
                if is_for_compute { Access::Unlisted } else { Access::Reserved }
            }
        }
    }

    /// A container lacks the GPU's device file, and a cgroup refuses to open it. A dead GPU's file is
    /// there, and gives some other error or none.
    fn is_within_reach(&self, pci_address: &str) -> bool {
        let folder = self.0.join("../proc/driver/nvidia/gpus").join(pci_address);
        let text = read(&folder.join("information")).unwrap_or_default();
        let value = |key| text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        let minor = value("Device Minor:").and_then(|minor| minor.parse::<u32>().ok());
        let Some(minor) = minor.filter(|_| value("GPU Excluded:") != Some("Yes")) else {
            return false;
        };
        let file = self.0.join(format!("../dev/nvidia{minor}"));
        let error = File::open(&file).err().map(|error| error.kind());
        let is_reached = !matches!(error, Some(ErrorKind::NotFound | ErrorKind::PermissionDenied));
        if is_reached {
            trace::note(&file);
        }
        is_reached
    }
}
