//! What the faults do to NVML's answers and to CUDA's list. The readers above see only the table.

use std::sync::Arc;

use rackqual_gpu::management::field_id::*;
use rackqual_gpu::management::recording::stand_in_uuid;
use rackqual_gpu::management::{Amdgpu, Answer, Function, Listing, Management, Refusal, Table};
use rackqual_gpu::pci_address;
use rackqual_shared::wire::bus::FABRIC_NOT_READY;
use rackqual_shared::wire::{GpuInfo, Unavailable, clip};

use crate::FaultKind::{self, *};
use crate::SimulatedNode;
use crate::platform::Moment;

/// The process that is no part of the run.
pub(crate) const STRANGER: u64 = 1;
/// A bit error rate of 3e-9.
const MANY_BIT_ERRORS: u64 = 0x309;
const ECC_COUNTS: [u32; 2] = [NVML_FI_DEV_ECC_SBE_VOL_TOTAL, NVML_FI_DEV_ECC_DBE_VOL_TOTAL];
/// Where each generation counts a link's damaged packets.
const NVLINK_CRC_COUNTS: [u32; 3] = [
    NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL,
    NVML_FI_DEV_NVLINK_ERROR_DL_CRC,
    NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS,
];

struct Nvml {
    node: SimulatedNode,
    turn: u64,
    /// It is asked by the worker that has the GPU open.
    under_load: bool,
}

/// amdgpu's files, as the worker that has a GPU open would find them. They are every worker's, so they
/// cannot show that one's own queues.
struct LoadedAmdgpu {
    node: SimulatedNode,
    files: Amdgpu,
}

impl Table for LoadedAmdgpu {
    fn call(&self, address: &str, function: Function) -> Answer {
        let answer = self.files.call(address, function);
        let Some(gpu) = self.node.platform.number_of(address) else { return answer };
        let (has, own) = (|fault| self.node.has(gpu, fault), u64::from(std::process::id()));
        match (function, answer) {
            (Function::ComputeRunningProcesses, Answer::Numbers(mut all)) => {
                all.extend(has(TenantArrives).then_some(STRANGER).into_iter().chain([own]));
                Answer::Numbers(all)
            }
            (Function::MarginTemperature, _)
                if [Overheat, ThermalThrottle, AtThermalLimit].into_iter().any(has) =>
            {
                0.into()
            }
            (_, answer) => answer,
        }
    }

    fn amdgpu(&self) -> Option<&Amdgpu> {
        Some(&self.files)
    }
}

fn counts_nvlink_errors(id: u32) -> bool {
    matches!(
        id,
        NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL
            | NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL
            | NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL
            | NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY..=NVML_FI_DEV_NVLINK_ERROR_DL_CRC
            | NVML_FI_DEV_NVLINK_COUNT_MALFORMED_PACKET_ERRORS..=NVML_FI_DEV_NVLINK_COUNT_SYMBOL_BER
    )
}

impl SimulatedNode {
    pub(crate) fn management(&self, turn: u32, under_load: bool) -> Management {
        let (node, files) = (self.clone(), Amdgpu::new(&self.root()));
        let table: Arc<dyn Table> = match (self.platform.board.is_amd(), under_load) {
            (false, _) => Arc::new(Nvml { node, turn: turn.into(), under_load }),
            (true, false) => Arc::new(files),
            (true, true) => Arc::new(LoadedAmdgpu { node, files }),
        };
        Management { table, root: self.root() }
    }

    fn is_listed(&self, gpu: usize) -> bool {
        !self.has(gpu, GpuUnlisted) && !self.has(gpu, GpuHidden)
    }

    /// A GPU that it cannot register still works alone. With Fabric Manager down, CUDA does not start.
    fn is_fabric_manager_down(&self) -> bool {
        self.faults.iter().any(|fault| fault.kind == FabricUnregistered && fault.is_on_all())
    }

    /// `old-firmware@all` is on every GPU, and on every rail.
    pub(crate) fn has_old_vbios(&self, gpu: usize) -> bool {
        self.has(gpu, OldVbios)
            || self.faults.iter().any(|it| it.kind == OldFirmware && it.is_on_all())
    }

    /// What CUDA or HIP would list.
    pub fn cuda(&self) -> Listing {
        if self.is_fabric_manager_down() {
            let why = format_args!("starting CUDA: system not yet initialized {FABRIC_NOT_READY}");
            return Err(Unavailable::NoDriver(clip(why)));
        }
        let (version, gpus) = self.platform.cuda()?;
        let seen = |gpu: GpuInfo| {
            let number =
                self.platform.number_of(&gpu.pci_address).filter(|&it| self.is_listed(it))?;
            let uuid = match gpu.is_amd() {
                true => format!("GPU-{}", crate::amdgpu::unique_id(self.batch, number)),
                false => stand_in_uuid(self.batch, number),
            };
            let whole = GpuInfo { uuid: clip(uuid), ..gpu };
            let slice =
                GpuInfo { sm_count: 16, memory_bytes: whole.memory_bytes / 8, ..whole.clone() };
            Some(if self.has(number, MigOn) { slice } else { whole })
        };
        let gpus: Vec<GpuInfo> = gpus.into_iter().filter_map(seen).collect();
        if gpus.is_empty() { Err(Unavailable::NoGpu) } else { Ok((version, gpus)) }
    }
}

impl Table for Nvml {
    fn call(&self, address: &str, function: Function) -> Answer {
        match (function, self.node.platform.number_of(address)) {
            (Function::Count, _) => {
                self.handles().map_or_else(Answer::from, |all| (all.len() as u64).into())
            }
            (Function::HandleByIndex(index), _) => {
                let handle =
                    self.handles().ok().and_then(|all| all.into_iter().nth(index as usize));
                handle.unwrap_or(Refusal::INVALID_ARGUMENT.into())
            }
            (_, Some(gpu)) if !self.node.is_listed(gpu) => Refusal::NOT_FOUND.into(),
            (_, Some(gpu)) => self.of_gpu(gpu, function),
            (_, None) => self.node.platform.answer(address, function, self.moment(0)),
        }
    }
}

impl Nvml {
    fn moment(&self, gpu: usize) -> Moment {
        Moment { seed: self.node.seed_of(gpu), turn: self.turn }
    }

    fn healthy(&self, gpu: usize, function: Function) -> Answer {
        let platform = &self.node.platform;
        platform.answer(&platform.addresses[gpu], function, self.moment(gpu))
    }

    fn gpu_named_by(&self, answer: Answer) -> Option<usize> {
        self.node.platform.number_of(&pci_address(&answer.text()?)?)
    }

    fn handles(&self) -> Result<Vec<Answer>, Refusal> {
        let ask = |function| self.node.platform.answer("", function, self.moment(0));
        let count = ask(Function::Count);
        let all = (0..count.small().unwrap_or(0).min(1024))
            .map(|index| ask(Function::HandleByIndex(index)));
        let is_listed =
            |it: &Answer| self.gpu_named_by(it.clone()).is_none_or(|gpu| self.node.is_listed(gpu));
        count.refusal().map_or_else(|| Ok(all.filter(is_listed).collect()), Err)
    }

    /// A link is down at both its ends, and MIG turns all of them off.
    fn is_down(&self, gpu: usize, link: u32) -> bool {
        let far = self.gpu_named_by(self.healthy(gpu, Function::NvLinkRemotePciInfo(link)));
        let is_cut =
            |end: usize| link == 0 && self.node.has(end, NvlinkDown) || self.node.has(end, MigOn);
        is_cut(gpu) || far.is_some_and(is_cut)
    }

    fn of_gpu(&self, gpu: usize, function: Function) -> Answer {
        use Function::*;
        let (healthy, has) =
            (self.healthy(gpu, function), |fault: FaultKind| self.node.has(gpu, fault));
        let changed = |change: &dyn Fn(&mut Vec<u64>)| {
            let mut numbers = healthy.numbers().unwrap_or_default().to_vec();
            change(&mut numbers);
            Answer::Numbers(numbers)
        };
        let set = |changes: &[(usize, u64)]| {
            changed(&|all| {
                changes
                    .iter()
                    .for_each(|&(at, new)| all.iter_mut().skip(at).take(1).for_each(|it| *it = new))
            })
        };
        let (number, is_hot) = (
            healthy.number().unwrap_or(0),
            self.under_load && (has(Overheat) || has(ThermalThrottle)),
        );
        let is_on_c2c =
            || self.healthy(gpu, FieldValue(NVML_FI_DEV_C2C_LINK_COUNT, 0)).number() > Some(0);
        match function {
            _ if healthy.refusal().is_some() => healthy,
            Uuid => Answer::Text(stand_in_uuid(self.node.batch, gpu)),
            Serial => Answer::Text(serial(self.node.batch, gpu)),
            // The driver has these in its own memory.
            HandleByPciBusId | Name | CudaComputeCapability => healthy,
            _ if has(OffBus) => Refusal::LOST.into(),
            VbiosVersion if self.node.has_old_vbios(gpu) => "simulated-older".into(),
            MemoryInfo if has(MigOn) => Refusal::NO_PERMISSION.into(),
            MemoryInfo if has(InUse) => set(&[(1, 1 << 20)]),
            ComputeRunningProcesses => changed(&|all| {
                all.extend(
                    (has(InUse) || self.under_load && has(TenantArrives)).then_some(STRANGER),
                );
                all.extend(self.under_load.then(|| u64::from(std::process::id())));
            }),
            MigMode if has(MigOn) => Answer::Numbers(vec![1, 1]),
            ComputeMode if has(ExclusiveProcess) => 3.into(),
            EnforcedPowerLimit if has(PowerCapped) => (number / 2).into(),
            MarginTemperature if is_hot => (-2i64).cast_unsigned().into(),
            MarginTemperature if self.under_load && has(AtThermalLimit) => 0.into(),
            // An idle link may have lowered its speed.
            CurrPcieLinkGeneration if self.under_load => self.healthy(gpu, MaxPcieLinkGeneration),
            CurrPcieLinkWidth if has(NarrowLink) && !is_on_c2c() => (number / 2).into(),
            GpuFabricInfo if self.node.is_fabric_manager_down() => set(&[(0, 2)]),
            GpuFabricInfo if has(FabricUnregistered) => set(&[(1, Refusal::TIMEOUT.0.into())]),
            GpuFabricInfo if has(FabricDegraded) => set(&[(3, 0x1a9), (4, 3)]),
            NvLinkState(link) | FieldValue(NVML_FI_DEV_NVLINK_GET_STATE, link)
                if self.is_down(gpu, link) =>
            {
                0.into()
            }
            FieldValue(NVML_FI_DEV_MEMORY_TEMP, _) if is_hot => 96.into(),
            FieldValue(id, link) => self.field(gpu, id, link, number).unwrap_or(healthy),
            _ => healthy,
        }
    }

    /// `None` if no fault changes it.
    fn field(&self, gpu: usize, id: u32, link: u32, healthy: u64) -> Option<Answer> {
        let (has, turn) = (|fault: FaultKind| self.node.has(gpu, fault), self.turn);
        let is_hidden = ECC_COUNTS.contains(&id) && (has(CountersHidden) || has(EccOff))
            || counts_nvlink_errors(id) && has(CountersHidden);
        let number = match id {
            _ if is_hidden => return Some(Refusal::NOT_SUPPORTED.into()),
            NVML_FI_DEV_ECC_CURRENT | NVML_FI_DEV_ECC_PENDING if has(EccOff) => 0,
            NVML_FI_DEV_ECC_DBE_VOL_TOTAL if has(EccUncorrectable) => 1 + turn,
            NVML_FI_DEV_GET_GPU_RECOVERY_ACTION if has(EccUncorrectable) => 1,
            NVML_FI_DEV_REMAPPED_PENDING if has(RemapPending) || has(EccUncorrectable) => 1,
            NVML_FI_DEV_REMAPPED_FAILURE if has(RemapFailed) => 1,
            NVML_FI_DEV_PCIE_REPLAY_COUNTER if has(PcieReplays) => {
                healthy.saturating_add(turn * 4000)
            }
            NVML_FI_DEV_C2C_LINK_GET_STATUS if has(NarrowLink) => (link % 2).into(),
            _ if link != 0 || !has(NvlinkErrors) => return None,
            NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_BER => MANY_BIT_ERRORS,
            _ if NVLINK_CRC_COUNTS.contains(&id) => healthy.saturating_add(turn * 900),
            _ => return None,
        };
        Some(number.into())
    }
}

pub(crate) fn serial(batch: u32, gpu: usize) -> String {
    format!("SIM{batch:08X}{gpu:04}")
}
