//! How a machine is built and set up: its firmware, its PCI devices, and what stands between them.
//! Whatever cannot be read is `None`.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;

use super::sysfs::{Sysfs, children, name, pci_address, read};

/// Each by its name.
pub type Facts = Vec<(&'static str, Option<String>)>;

/// The PCI classes that an order names. A CPU's own functions are left out.
const CLASSES: [(&str, &str); 5] = [
    ("0x01", "storage"),
    ("0x02", "network"),
    ("0x03", "graphics"),
    ("0x0680", "bridge"),
    ("0x12", "accelerator"),
];
const FIRST_EXTENDED_CAPABILITY: u64 = 0x100;
/// As many as configuration space has room for, so that a list with a loop in it ends.
const MOST_CAPABILITIES: usize = 480;
const ACS_CAPABILITY: u32 = 0x000d;
const ACS_REDIRECTS: u32 = 1 << 2 | 1 << 3;
const ACS_DIRECT_TRANSLATED: u32 = 1 << 6;
/// The first Linux in which RDMA can register a dma-buf.
const DMA_BUF_KERNEL: [u32; 2] = [5, 12];

/// What a bridge does with traffic between the devices below its switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Acs {
    Off,
    /// Requests that ATS has translated go straight, as a hypervisor wants it.
    DirectWithAts,
    Redirects,
}

pub fn on_or_off(is_on: bool) -> String {
    if is_on { "on" } else { "off" }.into()
}

impl Sysfs {
    fn text(&self, file: &str) -> Option<String> {
        read(&self.0.join(file)).filter(|text| !text.is_empty())
    }

    /// A guest's CPUs share their cores with others, and its ports and slots are made up.
    pub fn is_virtual(&self) -> bool {
        // The kernel works out only as many CPUs' entries as are read.
        let mut first_cpu = String::new();
        let _none_is_no_sign = File::open(self.0.join("../proc/cpuinfo"))
            .and_then(|file| file.take(8192).read_to_string(&mut first_cpu));
        let [maker, product] = ["sys_vendor", "product_name"]
            .map(|file| self.text(&format!("class/dmi/id/{file}")).unwrap_or_default());
        // Only x86 has a flag for it, so an Arm guest is known by its cloud.
        let is_in_a_cloud = maker == "Amazon EC2" && !product.contains(".metal")
            || ["Google Compute Engine", "OpenStack", "KVM"].iter().any(|it| product.contains(it));
        first_cpu.contains(" hypervisor")
            || maker == "QEMU"
            || product.contains("Virtual")
            || is_in_a_cloud && !first_cpu.contains("\nflags")
    }

    /// Its firmware's and its kernel's.
    pub fn host_facts(&self) -> Facts {
        let kernel = self.text("../proc/sys/kernel/osrelease");
        let is_open =
            self.text("../proc/driver/nvidia/version").map(|it| it.contains("Open Kernel"));
        let cpufreq = |file| self.text(&format!("devices/system/cpu/cpu0/cpufreq/{file}"));
        let governor =
            cpufreq("scaling_governor").map(|governor| match cpufreq("scaling_driver") {
                Some(driver) => format!("{governor} ({driver})"),
                None => governor,
            });
        let gpudirect = kernel.as_deref().and_then(|kernel| match is_open {
            Some(is_open) => self.gpudirect(is_open, kernel),
            // amdgpu exports a dma-buf too. Whether it has its own peer memory cannot be told.
            None => self
                .text("module/amdgpu/initstate")
                .and(self.gpudirect(true, kernel))
                .filter(|it| it != "none"),
        });
        let balancing = self.text("../proc/sys/kernel/numa_balancing");
        vec![
            ("vendor", self.text("class/dmi/id/sys_vendor")),
            ("product", self.text("class/dmi/id/product_name")),
            ("bios", self.text("class/dmi/id/bios_version")),
            ("driver_module", is_open.map(|it| if it { "open" } else { "proprietary" }.into())),
            ("gpudirect", gpudirect),
            ("kernel", kernel),
            ("governor", governor),
            ("hypervisor", Some(on_or_off(self.is_virtual()))),
            ("numa_balancing", balancing.map(|mode| on_or_off(mode != "0"))),
        ]
    }

    /// The ways in which an RDMA card can reach a GPU's memory. Only the open modules export a dma-buf.
    fn gpudirect(&self, is_open: bool, kernel: &str) -> Option<String> {
        let is_loaded = |module| self.text(&format!("module/{module}/initstate")).is_some();
        let has_peermem = ["nvidia_peermem", "nv_peer_mem"].into_iter().any(is_loaded);
        let mut numbers = kernel.split(['.', '-']).map(|number| number.parse::<u32>().ok());
        // Red Hat has given its older kernels the feature.
        let is_able =
            [numbers.next()??, numbers.next()??] >= DMA_BUF_KERNEL || kernel.contains(".el8");
        let ways = match (has_peermem, is_open && is_able) {
            (true, true) => "peermem and dma-buf",
            (true, false) => "peermem",
            (false, true) => "dma-buf",
            (false, false) => "none",
        };
        Some(ways.into())
    }

    /// The kernel asks the BMC for it, so this may wait for as long as the BMC likes.
    pub fn bmc_firmware(&self) -> Option<String> {
        let all = children(&self.0.join("bus/platform/devices"));
        let bmc = all.iter().find(|device| name(device).starts_with("ipmi_bmc."))?;
        let version = read(&bmc.join("firmware_revision"))?;
        // Makers keep the rest of their version here.
        let rest = read(&bmc.join("aux_firmware_revision")).unwrap_or_default();
        let rest = rest.replace("0x", "").replace(' ', "");
        Some(if rest.bytes().all(|it| it == b'0') {
            version
        } else {
            format!("{version} ({rest})")
        })
    }

    fn is_virtual_function(&self, address: &str) -> bool {
        self.attribute(address, "physfn/device").is_some()
    }

    /// Each device's address, with what it is and where. `None` if the bus cannot be seen.
    pub fn pci_tree(&self) -> Option<Vec<(String, String)>> {
        let all = children(&self.device(""));
        let describe = |address: String| {
            let class = self.attribute(&address, "class")?;
            let (_, kind) = CLASSES.iter().find(|(start, _)| class.starts_with(start))?;
            let [vendor, device] = ["vendor", "device"]
                .map(|id| self.attribute(&address, id).unwrap_or_default().replace("0x", ""));
            let mut words = format!("{kind} {vendor}:{device}");
            words.extend(self.bridges_above(&address).last().map(|it| format!(" below {it}")));
            words.extend(self.numa_node(&address).map(|node| format!(", NUMA node {node}")));
            (!self.is_virtual_function(&address)).then_some((address, words))
        };
        (!all.is_empty()).then(|| all.iter().map(|it| name(it)).filter_map(describe).collect())
    }

    /// The address and the facts of each RDMA card's functions, in PCI order.
    pub fn rdma_functions(&self) -> Vec<(String, Facts)> {
        let describe = |device: std::path::PathBuf| {
            let function = name(&device.join("device").canonicalize().ok()?);
            let address = pci_address(&function).filter(|it| !self.is_virtual_function(it))?;
            let model =
                read(&device.join("hca_type")).or_else(|| self.attribute(&address, "device"));
            let [firmware, board] = ["fw_ver", "board_id"].map(|file| read(&device.join(file)));
            Some((address, vec![("model", model), ("firmware", firmware), ("psid", board)]))
        };
        let devices = children(&self.0.join("class/infiniband"));
        let mut all: Vec<_> = devices.into_iter().filter_map(describe).collect();
        all.sort();
        all
    }

    /// What the IOMMU does with a device's addresses.
    pub fn iommu_mode(&self, address: &str) -> Option<&'static str> {
        match self.attribute(address, "iommu_group/type").as_deref() {
            Some("identity") => Some("passthrough"),
            Some("DMA" | "DMA-FQ") => Some("translated"),
            Some(_) => None,
            None => {
                let own = self.device(address);
                (own.exists() && !own.join("iommu_group").exists()).then_some("off")
            }
        }
    }

    /// Only root may read that far into configuration space.
    pub fn acs(&self, bridge: &str) -> Option<Acs> {
        let space = File::open(self.device(bridge).join("config")).ok()?;
        let word = |offset| {
            let mut bytes = [0; 4];
            space.read_exact_at(&mut bytes, offset).ok()?;
            // A device that does not answer reads as all ones.
            Some(u32::from_le_bytes(bytes)).filter(|&word| word != u32::MAX)
        };
        let mut offset = FIRST_EXTENDED_CAPABILITY;
        for _ in 0..MOST_CAPABILITIES {
            let header = word(offset)?;
            if header & 0xffff == ACS_CAPABILITY {
                let control = word(offset + 4)? >> 16;
                return Some(match (control & ACS_REDIRECTS, control & ACS_DIRECT_TRANSLATED) {
                    (0, _) => Acs::Off,
                    (_, 0) => Acs::Redirects,
                    _ => Acs::DirectWithAts,
                });
            }
            offset = u64::from(header >> 20 & !3);
            if offset < FIRST_EXTENDED_CAPABILITY {
                return Some(Acs::Off);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linux::sysfs::tree;

    fn fact(files: &[(&str, &str)], name: &str) -> Option<String> {
        tree(files).1.host_facts().into_iter().find(|fact| fact.0 == name)?.1
    }

    #[test]
    fn gpudirect_takes_peermem_or_the_open_modules_on_a_new_kernel() {
        let open = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.65.06";
        let closed = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.161.08";
        for (driver, kernel, module, ways) in [
            (open, "6.8.0-45-generic", "nvidia", "dma-buf"),
            (open, "5.4.0-150-generic", "nvidia", "none"),
            (closed, "6.8.0-45-generic", "nvidia", "none"),
            (closed, "5.4.0-150-generic", "nv_peer_mem", "peermem"),
            (open, "5.15.0", "nvidia_peermem", "peermem and dma-buf"),
        ] {
            let files = [
                ("proc/driver/nvidia/version", driver),
                ("proc/sys/kernel/osrelease", kernel),
                (&format!("sys/module/{module}/initstate"), "live"),
            ];
            assert_eq!(fact(&files, "gpudirect").as_deref(), Some(ways), "{files:?}");
            assert_eq!(fact(&files[1..], "gpudirect"), None);
        }
    }

    #[test]
    fn an_arm_guest_is_known_by_its_cloud() {
        let (arm, x86) = ("processor\t: 0\nFeatures\t: fp asimd", "processor\t: 0\nflags\t: fpu");
        for (cpu, maker, product, is_virtual) in [
            (arm, "Amazon EC2", "g5g.xlarge", true),
            (arm, "Amazon EC2", "g5g.metal", false),
            (arm, "Google", "Google Compute Engine", true),
            (x86, "Google", "Google Compute Engine", false),
            (arm, "OpenStack Foundation", "OpenStack Nova", true),
            (arm, "Supermicro", "ARS-111GL-NHR", false),
        ] {
            let files = [
                ("proc/cpuinfo", cpu),
                ("sys/class/dmi/id/sys_vendor", maker),
                ("sys/class/dmi/id/product_name", product),
            ];
            assert_eq!(fact(&files, "hypervisor"), Some(on_or_off(is_virtual)), "{product}");
        }
    }

    #[test]
    fn acs_is_found_in_the_list_of_capabilities_and_is_unknown_to_a_user() {
        let (_root, sysfs) = tree(&[("sys/bus/pci/devices/b/config", "")]);
        let with = |words: &[(usize, u32)], length: usize| {
            let mut space = [0; 4096];
            words.iter().for_each(|(at, it)| space[*at..at + 4].copy_from_slice(&it.to_le_bytes()));
            std::fs::write(sysfs.device("b").join("config"), &space[..length]).unwrap();
            sysfs.acs("b")
        };
        let after_aer =
            |control: u32| [(0x100, 0x1701_0001), (0x170, 0x1_000d), (0x174, control << 16 | 0x5f)];
        assert_eq!(with(&after_aer(0), 4096), Some(Acs::Off));
        assert_eq!(with(&after_aer(0x1d), 4096), Some(Acs::Redirects));
        assert_eq!(with(&after_aer(0x5d), 4096), Some(Acs::DirectWithAts));
        assert_eq!(with(&[(0x100, 0x1_0001)], 4096), Some(Acs::Off));
        assert_eq!(with(&after_aer(0x1d), 64), None);
        assert_eq!(with(&[(0x100, 0x1001_0001)], 4096), None);
        assert_eq!(with(&[(0x100, u32::MAX)], 4096), None);
    }
}
