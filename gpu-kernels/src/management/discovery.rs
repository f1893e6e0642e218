//! Which GPUs there are, from CUDA, NVML and the PCI bus together.

use std::collections::BTreeSet;
use std::ops::Range;

use nvml_wrapper_sys::bindings as sys;
use rackqual_shared::linux::pci_address;
use rackqual_shared::wire::bus::{
    Access, Bus, BusGpu, ComputeMode, FABRIC_NOT_READY, ON_AMD, Setup,
};
use rackqual_shared::wire::{GpuInfo, Host, Port, Unavailable, Users, clip};

use super::{Function, Managed, Management, Refusal};

/// What CUDA alone says: its version, and each GPU without its surroundings.
pub type Listing = Result<(u32, Vec<GpuInfo>), Unavailable>;

type Found = Result<(Host, Vec<GpuInfo>), Unavailable>;

/// Far more than any node has.
const MOST_INDICES: u32 = 1024;

impl Managed<'_> {
    pub(super) fn is_virtualised(self) -> bool {
        let guests = [
            sys::nvmlGpuVirtualizationMode_NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH,
            sys::nvmlGpuVirtualizationMode_NVML_GPU_VIRTUALIZATION_MODE_VGPU,
        ];
        self.ask(Function::VirtualizationMode).small().is_some_and(|mode| guests.contains(&mode))
    }

    fn setup(self) -> Setup {
        Setup {
            minor: self.ask(Function::MinorNumber).small(),
            is_virtualised: self.is_virtualised(),
            has_mig_on: self.number(Function::MigMode) == Some(1),
            compute_mode: match self.ask(Function::ComputeMode).small() {
                Some(sys::nvmlComputeMode_enum_NVML_COMPUTEMODE_EXCLUSIVE_PROCESS) => {
                    ComputeMode::Exclusive
                }
                Some(sys::nvmlComputeMode_enum_NVML_COMPUTEMODE_PROHIBITED) => {
                    ComputeMode::Prohibited
                }
                _ => ComputeMode::Shared,
            },
            c2c: self.c2c(),
            clique: self.fabric().and_then(|fabric| fabric.clique()),
        }
    }

    /// Only CUDA knows a GPU's SMs and L2, so those are 0.
    fn describe(self) -> Option<GpuInfo> {
        let capability = self.ask(Function::CudaComputeCapability);
        let digit = |index: usize| u32::try_from(*capability.numbers()?.get(index)?).ok();
        Some(GpuInfo {
            model: clip(self.ask(Function::Name).text()?),
            uuid: clip(self.ask(Function::Uuid).text()?),
            compute_capability: digit(0).zip(digit(1)).unwrap_or_default(),
            memory_bytes: self.number(Function::MemoryInfo).unwrap_or(0),
            pci_address: clip(self.address),
            ..GpuInfo::default()
        })
    }

    fn users(self) -> Option<Users> {
        Some(Users {
            processes: self
                .ask(Function::ComputeRunningProcesses)
                .numbers()?
                .len()
                .try_into()
                .ok()?,
            memory_bytes: *self.ask(Function::MemoryInfo).numbers()?.get(1)?,
        })
    }
}

impl Management {
    pub(super) fn indices(&self) -> Result<Range<u32>, Refusal> {
        let count = self.of_system(Function::Count);
        count.refusal().map_or(Ok(0..count.small().unwrap_or(0).min(MOST_INDICES)), Err)
    }

    /// The address of each GPU that NVML gives a handle for.
    pub(super) fn listed(&self) -> Result<Vec<String>, Refusal> {
        let address = |index| pci_address(&self.of_system(Function::HandleByIndex(index)).text()?);
        Ok(self.indices()?.filter_map(address).collect())
    }

    /// The same, each with its place on the bus, which is the number in its label.
    pub fn numbered(&self) -> Vec<(usize, String)> {
        let listed = self.listed().unwrap_or_default();
        let on_bus = BTreeSet::from_iter(self.sysfs().gpus().into_iter().chain(listed.clone()));
        on_bus.into_iter().enumerate().filter(|(_, address)| listed.contains(address)).collect()
    }

    /// Lists the GPUs without CUDA.
    pub fn survey(&self) -> Found {
        let source = if self.is_amd() { ON_AMD } else { "NVML: " };
        let listed = self
            .listed()
            .map_err(|why| Unavailable::NoDriver(clip(format_args!("{source}{why}"))))?;
        let version = self.of_system(Function::CudaDriverVersion).small().unwrap_or(0);
        self.found(version, listed.iter().filter_map(|it| self.gpu(it).describe()).collect())
    }

    /// An AMD GPU, with all that HIP is not asked for. `None` if there is none at this address.
    pub fn described(&self, address: &str) -> Option<GpuInfo> {
        Some(self.card(address)?.with_sizes(self.gpu(address).describe()?))
    }

    /// Completes CUDA's list, or HIP's.
    pub fn discover(&self, cuda: Listing) -> Found {
        match cuda {
            Ok((version, gpus)) => self.found(version, gpus),
            // The GPUs' health can still be read, and it may say which of them is the cause.
            Err(Unavailable::NoDriver(why)) if why.ends_with(FABRIC_NOT_READY) => {
                self.survey().or(Err(Unavailable::NoDriver(why)))
            }
            Err(why) => Err(why),
        }
    }

    fn found(&self, cuda_version: u32, gpus: Vec<GpuInfo>) -> Found {
        let mut gpus: Vec<GpuInfo> =
            gpus.into_iter().map(|gpu| self.with_surroundings(gpu)).collect();
        gpus.sort_by(|a, b| a.pci_address.cmp(&b.pci_address));
        let host = Host {
            cuda_version,
            driver_version: self.of_system(Function::DriverVersion).text().map(clip),
            nvml_error: self.indices().err().map(clip),
        };
        if gpus.is_empty() { Err(Unavailable::NoGpu) } else { Ok((host, gpus)) }
    }

    /// Adds what NVML and sysfs know of a GPU, and CUDA does not.
    pub fn with_surroundings(&self, info: GpuInfo) -> GpuInfo {
        let (sysfs, address) = (self.sysfs(), info.pci_address.clone());
        let (gpu, outside) = (self.gpu(&address), self.card(&address).and_then(|it| it.outside()));
        let (card_link, mut ports) = match outside {
            Some((link, ports)) => (Some(link), ports),
            None => (sysfs.best_link(&address), sysfs.ports(&address)),
        };
        // A port that is narrower than the link which the GPU has made cannot be what it is plugged into.
        let is_emulated = |port: &Port| {
            gpu.is_virtualised()
                || gpu.made_link().is_some_and(|made| made.shared_with(port.best_link) != made)
        };
        if let Some(best_link) = gpu.best_link().filter(|_| ports.first().is_none_or(is_emulated)) {
            ports = vec![Port { name: clip(Port::SLOT), best_link }];
        }
        GpuInfo {
            serial: gpu.ask(Function::Serial).text().map(clip),
            numa_node: sysfs.numa_node(&address),
            card_link,
            ports: ports.into_iter().take(12).collect(),
            users: gpu.users(),
            ..info
        }
    }

    /// `usable` are the GPUs that were found.
    pub fn bus(&self, usable: &[GpuInfo]) -> Bus {
        let (sysfs, listed) = (self.sysfs(), self.listed());
        let mut addresses = BTreeSet::from_iter(sysfs.gpus());
        addresses.extend(listed.iter().flatten().cloned());
        addresses.extend(usable.iter().map(|gpu| gpu.pci_address.to_string()));
        let describe = |address: String| {
            let access = match &listed {
                _ if usable.iter().any(|gpu| gpu.pci_address == *address) => Access::Usable,
                Ok(listed) if listed.contains(&address) && self.is_broken(&address) => {
                    Access::Unlisted
                }
                Ok(listed) if listed.contains(&address) => Access::Masked,
                Ok(listed) => (self.card(&address).and_then(|card| card.why_not_listed()))
                    .unwrap_or_else(|| sysfs.why_not_listed(&address, listed)),
                // With no NVML, nothing says that the driver should have listed it.
                Err(_) => Access::Hidden,
            };
            let setup = matches!(access, Access::Usable | Access::Masked)
                .then(|| self.gpu(&address).setup());
            BusGpu { pci_address: clip(&address), access, setup: setup.unwrap_or_default() }
        };
        Bus {
            nvswitches: sysfs.nvswitches().len().try_into().unwrap_or(u32::MAX),
            gpus: addresses.into_iter().take(Bus::MOST_GPUS).map(describe).collect(),
        }
    }
}
