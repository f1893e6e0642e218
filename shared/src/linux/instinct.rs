//! AMD's Instinct GPUs on the PCI bus, and what each model has.

use super::nvidia::COMPUTE_CLASS;
use super::sysfs::Sysfs;
use crate::wire::GpuInfo;

pub const VENDOR: &str = "0x1002";
/// From the MI300 on, they are processing accelerators. No Radeon is.
pub(super) const ACCELERATOR_CLASS: &str = "0x1200";

pub struct Model {
    pub name: &'static str,
    /// With those of its virtual functions.
    devices: &'static [&'static str],
    pub gfx_version: u32,
    pub memory_bus_bits: u32,
    /// At two bits a clock, which gives the data sheet's rate. The driver's figure for HBM3 is half of it.
    pub memory_megahertz: u64,
}

const fn model(
    name: &'static str,
    devices: &'static [&'static str],
    sizes: (u32, u32, u64),
) -> Model {
    Model {
        name,
        devices,
        gfx_version: sizes.0,
        memory_bus_bits: sizes.1,
        memory_megahertz: sizes.2,
    }
}

const MI200: (u32, u32, u64) = (GpuInfo::GFX90A, 4096, 1600);
const MI300: (u32, u32, u64) = (GpuInfo::GFX942, 8192, 2600);
const MI350: (u32, u32, u64) = (GpuInfo::GFX950, 8192, 3906);
const MODELS: [Model; 9] = [
    model("AMD Instinct MI100", &["0x738c"], (90_008, 4096, 1200)),
    model("AMD Instinct MI210", &["0x740f", "0x7410"], MI200),
    model("AMD Instinct MI250", &["0x740c", "0x7408"], MI200),
    model(Model::WITH_THE_HOSTS_MEMORY, &["0x74a0"], MI300),
    model("AMD Instinct MI300X", &["0x74a1", "0x74b5", "0x74a9", "0x74bd"], MI300),
    model("AMD Instinct MI308X", &["0x74a2", "0x74b6", "0x74a8"], MI300),
    model("AMD Instinct MI325X", &["0x74a5", "0x74b9"], (GpuInfo::GFX942, 8192, 2930)),
    model("AMD Instinct MI350X", &["0x75a0", "0x75b0"], MI350),
    model("AMD Instinct MI355X", &["0x75a3", "0x75b3"], MI350),
];

impl Model {
    /// It shares its memory with its CPUs, so a test of all of it would starve the host.
    pub const WITH_THE_HOSTS_MEMORY: &str = "AMD Instinct MI300A";
}

impl Sysfs {
    pub fn instinct_model(&self, pci_address: &str) -> Option<&'static Model> {
        let device = self.attribute(pci_address, "device")?;
        MODELS.iter().find(|model| model.devices.contains(&&*device))
    }

    pub fn instinct_gpus(&self) -> Vec<String> {
        let mut all = self.devices_of(VENDOR, "");
        all.retain(|it| {
            self.is_of_class(it, ACCELERATOR_CLASS) || self.instinct_model(it).is_some()
        });
        all
    }

    /// One run drives one vendor's GPUs. Where a node has both for compute, that is NVIDIA.
    pub fn is_an_amd_node(&self) -> bool {
        !self.instinct_gpus().is_empty()
            && !self.nvidia_gpus().iter().any(|gpu| self.is_of_class(gpu, COMPUTE_CLASS))
    }

    /// All that have a label, in PCI order.
    pub fn gpus(&self) -> Vec<String> {
        let mut all = self.instinct_gpus();
        if all.is_empty() || !self.is_an_amd_node() {
            all.extend(self.nvidia_gpus());
            all.sort();
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::super::sysfs::tree;

    #[test]
    fn a_display_card_does_not_choose_the_vendor_and_no_compute_gpu_goes_unseen() {
        let instinct = ["0x1002", "0x120000", "0x74a1"];
        let (radeon, geforce) =
            (["0x1002", "0x030000", "0x744c"], ["0x10de", "0x030000", "0x2684"]);
        let hopper = ["0x10de", "0x030200", "0x2330"];
        for (devices, is_amd, gpus) in [
            ([geforce, instinct], true, "b"),
            ([radeon, hopper], false, "b"),
            ([instinct, hopper], false, "ab"),
        ] {
            let paths = ["a", "b"].map(|device| {
                ["vendor", "class", "device"].map(|it| format!("sys/bus/pci/devices/{device}/{it}"))
            });
            let files = paths.as_flattened().iter().map(String::as_str).zip(devices.concat());
            let (_root, sysfs) = tree(&Vec::from_iter(files));
            assert_eq!((sysfs.is_an_amd_node(), &*sysfs.gpus().concat()), (is_amd, gpus));
        }
    }
}
