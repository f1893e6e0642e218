//! Each of NVML's questions, answered from amdgpu's files.

use std::sync::PoisonError;

use nvml_wrapper_sys::bindings as sys;
use rackqual_shared::linux::sysfs::read;
use rackqual_shared::wire::load::Vitals;
use rackqual_shared::wire::{GpuInfo, Link};

use super::ras::{Ras, bad_pages};
use super::sensors::{Hwmon, reasons_between, reasons_now};
use super::topology::MI200_LINK;
use super::{Amdgpu, Card};
use crate::management::field_id::*;
use crate::management::{Answer, Function, Refusal, Table};

/// An idle card has about 300 MB in use, for the driver and the firmware.
const DRIVERS_BYTES: u64 = 512 << 20;

impl Table for Amdgpu {
    fn call(&self, gpu: &str, function: Function) -> Answer {
        let module = |file: &str| read(&self.sysfs.0.join("module/amdgpu").join(file));
        let answer = match function {
            Function::Count if self.listed().is_empty() && module("initstate").is_none() => {
                Some(Refusal::DRIVER_NOT_LOADED.into())
            }
            Function::Count => Some((self.listed().len() as u64).into()),
            Function::HandleByIndex(index) => {
                self.listed().get(index as usize).map(|it| it.as_str().into())
            }
            // Only AMD's own build of the driver has a version.
            Function::DriverVersion => module("version")
                .or_else(|| module("initstate").map(|_| "in-tree".into()))
                .map(Answer::Text),
            _ if gpu.is_empty() => None,
            _ if !self.listed().iter().any(|it| it == gpu) || !self.card(gpu).folder().exists() => {
                Some(Refusal::NOT_FOUND.into())
            }
            _ => self.card(gpu).answer(function),
        };
        answer.unwrap_or(Refusal::NOT_SUPPORTED.into())
    }

    /// The counts are read once for all the fields, since each reading asks the GPU's firmware.
    fn fields(&self, gpu: &str, fields: &[(u32, u32)]) -> Vec<Answer> {
        let (card, ras) =
            (self.card(gpu), std::cell::LazyCell::new(|| Ras::read(&self.card(gpu).folder())));
        let answer = |&(id, _): &(u32, u32)| {
            card.field(id, || &*ras).map_or(Refusal::NOT_SUPPORTED.into(), Answer::from)
        };
        fields.iter().map(answer).collect()
    }

    fn amdgpu(&self) -> Option<&Amdgpu> {
        Some(self)
    }
}

impl<'a> Card<'a> {
    fn hwmon(self) -> Option<Hwmon> {
        Hwmon::of(&self.folder())
    }

    fn milliwatts(self, file: &str) -> Option<u64> {
        Some(self.hwmon()?.number(file)? / 1000)
    }

    fn links(self) -> Option<Vec<Option<&'a str>>> {
        let neighbours = self.driver.topology()?.neighbours_of(self.node()?);
        Some(neighbours.into_iter().flat_map(|(far, count)| vec![far; count]).collect())
    }

    fn answer(self, function: Function) -> Option<Answer> {
        use Function::*;
        let (list, text) = (
            |it: &[u64]| Some(Answer::Numbers(it.into())),
            |file| self.text(file).map(Answer::Text),
        );
        let best_link = || match self.ports() {
            Some([_, outer, slot]) => Some(outer.best_link.shared_with(slot.best_link)),
            // A guest cannot see the slot, but from the MI300 on every board has the same.
            None => {
                (self.gfx_version() > GpuInfo::GFX90A).then_some(Link { generation: 5, width: 16 })
            }
        };
        let number = match function {
            HandleByPciBusId => return list(&[]),
            Name => {
                let known =
                    self.model().map(|model| model.name.into()).or_else(|| text("product_name"));
                return known.or_else(|| {
                    Some(Answer::Text(format!("AMD Instinct {}", self.text("device")?)))
                });
            }
            Uuid => return Some(Answer::Text(self.uuid())),
            Serial => return text("serial_number"),
            VbiosVersion => return text("vbios_version"),
            BoardPartNumber => return text("product_number"),
            CudaComputeCapability => return list(&[0, self.gfx_version().into()]),
            MemoryInfo if self.is_lost() => return Some(Refusal::LOST.into()),
            MemoryInfo => {
                let used = self.number("mem_info_vram_used")?.saturating_sub(DRIVERS_BYTES);
                return list(&[self.number("mem_info_vram_total")?, used]);
            }
            ComputeRunningProcesses => {
                return list(&self.driver.topology()?.processes_on(self.address));
            }
            NvLinkRemotePciInfo(link) => {
                return self.links()?.get(link as usize).copied()?.map(Answer::from);
            }
            FieldValue(id, link) => return self.driver.fields(self.address, &[(id, link)]).pop(),
            Bar1MemoryInfo => self.number("mem_info_vis_vram_total")?,
            MinorNumber => self.node()?.get("drm_render_minor")?,
            MigMode => {
                let cut_up = ["DPX", "TPX", "QPX", "CPX"];
                cut_up.contains(&&*self.text("current_compute_partition")?).into()
            }
            VirtualizationMode if self.ports().is_some() => 0,
            VirtualizationMode => {
                sys::nvmlGpuVirtualizationMode_NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH.into()
            }
            Temperature => self.hwmon()?.celsius("junction")?.0,
            MarginTemperature => self.hwmon()?.margin()?.cast_unsigned(),
            PowerUsage => {
                self.milliwatts("power1_input").or_else(|| self.milliwatts("power1_average"))?
            }
            EnforcedPowerLimit => self.milliwatts("power1_cap")?,
            PowerManagementDefaultLimit => self.milliwatts("power1_cap_default")?,
            ClockInfo => self.hwmon()?.number("freq1_input")? / 1_000_000,
            MaxClockInfo => self.node()?.get("max_engine_clk_fcompute")?,
            CurrentClocksThrottleReasons => self.clock_reasons()?.into(),
            CurrPcieLinkGeneration => self.link()?.generation.into(),
            CurrPcieLinkWidth => self.link()?.width.into(),
            MaxPcieLinkGeneration => best_link()?.generation.into(),
            MaxPcieLinkWidth => best_link()?.width.into(),
            UnrepairableMemoryFlag => bad_pages(&self.folder(), 'F')?,
            NvLinkState(_) => 1,
            NvLinkRemoteDeviceType(_) => {
                sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_GPU.into()
            }
            _ => return None,
        };
        Some(number.into())
    }

    fn field<'r>(self, id: u32, ras: impl Fn() -> &'r Ras) -> Option<u64> {
        match id {
            NVML_FI_DEV_ECC_CURRENT => ras().is_ecc_on.map(Into::into),
            NVML_FI_DEV_ECC_SBE_VOL_TOTAL => Some(ras().errors?.corrected),
            NVML_FI_DEV_ECC_DBE_VOL_TOTAL => Some(ras().errors?.uncorrected),
            NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL => ras().xgmi_errors,
            NVML_FI_DEV_RETIRED_PENDING => bad_pages(&self.folder(), 'P'),
            NVML_FI_DEV_PCIE_REPLAY_COUNTER => self.number("pcie_replay_count"),
            NVML_FI_DEV_PCIE_L0_TO_RECOVERY_COUNTER => self.metrics().pcie_recoveries,
            NVML_FI_DEV_MEMORY_TEMP => Some(self.hwmon()?.celsius("mem")?.0),
            NVML_FI_DEV_NVLINK_LINK_COUNT => Some(self.links()?.len() as u64),
            // From the data sheets, since the topology has given 50 GB/s for them all.
            NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON => match self.gfx_version() {
                GpuInfo::GFX90A => Some(MI200_LINK),
                GpuInfo::GFX942 => Some(64_000),
                GpuInfo::GFX950 => Some(76_800),
                _ => None,
            },
            _ => None,
        }
    }

    /// From the MI300 on, the firmware only counts. So the answer is for the time since the last question.
    fn clock_reasons(self) -> Option<u32> {
        let metrics = self.metrics();
        let held = metrics.throttlers.map(reasons_now).or_else(|| {
            let mut all = self.driver.residencies.lock().unwrap_or_else(PoisonError::into_inner);
            reasons_between(
                all.insert(self.address.into(), metrics.residency?)?,
                metrics.residency?,
            )
        });
        let is_set = self.text("power_dpm_force_performance_level").is_some_and(|it| it != "auto");
        Some(held? | if is_set { Vitals::CLOCKS_SET } else { 0 })
    }
}
