//! What NVML answers on a healthy built-in platform. Which generation has which field is from nvml.h.

use rackqual_gpu::management::field_id::*;
use rackqual_gpu::management::{Answer, Function, Refusal};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::Platform;
use super::published::{Board, C2C_MEGABYTES, HOPPER_NVLINK_MEGABYTES, Nvlink, Ports};

pub const CUDA_VERSION: u32 = 12_000;

/// A bridge leaves these idle.
const UNBRIDGED_LINKS: [u32; 6] = [4, 5, 10, 11, 16, 17];
/// A bit error rate of 15e-255, which stands for none.
const NO_BIT_ERRORS: u64 = 0xfff;
/// How a driver gives the address of a switch that is not on the bus.
const NO_ADDRESS: &str = "FFFFFFFF:FF:FF.0";

/// The readings that differ from GPU to GPU, by their places in `DRAWS`.
#[derive(Clone, Copy)]
enum Drawn {
    EccCorrected,
    RowsRemapped,
    PcieReplays,
    PcieRecoveries,
    FreedGibibytes,
    NvlinkReplays,
    Warmth,
    MemoryWarmth,
}

/// The most of each one's past, and of its rise with each reading. A change here would make the counters of a
/// simulated run jump when it is resumed by a later release.
const DRAWS: [(u64, u64); 8] =
    [(40, 2), (2, 0), (500, 6), (300, 8), (20, 0), (30, 0), (12, 0), (12, 0)];

/// When the question is asked, and of which GPU.
#[derive(Clone, Copy)]
pub struct Moment {
    pub seed: u64,
    /// How many readings came before. Counters rise with each.
    pub turn: u64,
}

struct Gpu<'a> {
    board: &'a Board,
    number: usize,
    moment: Moment,
}

pub fn of(platform: &Platform, address: &str, function: Function, moment: Moment) -> Answer {
    let gpu =
        platform.number_of(address).map(|number| Gpu { board: &platform.board, number, moment });
    let answer = match (function, gpu) {
        (Function::DriverVersion, _) => Some("simulated".into()),
        (Function::CudaDriverVersion, _) => Some(u64::from(CUDA_VERSION).into()),
        (Function::Count, _) => Some((platform.addresses.len() as u64).into()),
        (Function::HandleByIndex(index), _) => {
            platform.addresses.get(index as usize).map(|it| spelled(it))
        }
        (_, None) => Some(Refusal::NOT_FOUND.into()),
        (Function::NvLinkRemotePciInfo(link), Some(gpu)) if gpu.is_up(link) => {
            Some(match gpu.board.nvlink {
                Nvlink::Bridged => spelled(&platform.addresses[gpu.number ^ 1]),
                Nvlink::Switch { switches_on_bus: count @ 1.., .. } => {
                    spelled(&super::tree::switch_address(link.to_le_bytes()[0] % count))
                }
                _ => NO_ADDRESS.into(),
            })
        }
        (_, Some(gpu)) => gpu.answer(function),
    };
    answer.unwrap_or(Refusal::NOT_SUPPORTED.into())
}

/// NVML gives the domain eight digits, and uses capitals.
fn spelled(address: &str) -> Answer {
    Answer::Text(format!("0000{}", address.to_uppercase()))
}

impl Gpu<'_> {
    fn generation(&self) -> u32 {
        self.board.capability.0
    }

    fn drawn(&self, wanted: Drawn) -> u64 {
        let random = &mut Pcg64Mcg::seed_from_u64(self.moment.seed);
        let draw = |(past, step)| {
            random.random_range(0..=past) + self.moment.turn * random.random_range(0..=step)
        };
        DRAWS.map(draw)[wanted as usize]
    }

    fn celsius(&self, sensor: Drawn, least: u64) -> u64 {
        least + self.drawn(sensor) + self.moment.turn.min(1) * 9
    }

    /// How many links it has, used or not, and the rate of each.
    fn nvlinks(&self) -> Option<(u32, u64)> {
        match self.board.nvlink {
            Nvlink::None | Nvlink::Mesh => None,
            Nvlink::Switch { links, megabytes, .. } => Some((links, megabytes)),
            Nvlink::Bridged => Some((18, HOPPER_NVLINK_MEGABYTES)),
        }
    }

    fn is_up(&self, link: u32) -> bool {
        let is_idle = self.board.nvlink == Nvlink::Bridged && UNBRIDGED_LINKS.contains(&link);
        self.nvlinks().is_some_and(|(links, _)| link < links) && !is_idle
    }

    /// Every other link of an idle Blackwell is asleep, which only the newer call tells from down.
    fn is_asleep(&self, link: u32) -> bool {
        self.generation() >= 10 && link % 2 == 1
    }

    fn answer(&self, function: Function) -> Option<Answer> {
        use Function::*;
        let (board, list) = (self.board, |numbers: &[u64]| Some(Answer::Numbers(numbers.into())));
        let is_switched = board.has_switches();
        let number = match function {
            HandleByPciBusId | ComputeRunningProcesses | EventSetWait => return list(&[]),
            Name => return Some(board.model.into()),
            Uuid | Serial | VbiosVersion | InforomImageVersion | BoardPartNumber
            | GspFirmwareVersion => {
                return Some("simulated".into());
            }
            CudaComputeCapability => {
                return list(&[board.capability.0.into(), board.capability.1.into()]);
            }
            // Linux keeps the pages that an earlier process had on a Grace GPU.
            MemoryInfo if board.c2c_links > 0 => {
                return list(&[board.memory_mib << 20, self.drawn(Drawn::FreedGibibytes) << 30]);
            }
            MemoryInfo => return list(&[board.memory_mib << 20, 0]),
            MigMode if board.capability != (8, 9) => return list(&[0, 0]),
            GspFirmwareMode => return list(&[1, 1]),
            PersistenceMode => 1,
            Bar1MemoryInfo => board.memory_mib.next_power_of_two() << 20,
            RepairStatus if self.generation() >= 9 => return list(&[0, 0]),
            GpuFabricInfo if self.generation() >= 9 && is_switched => {
                let (mask, summary) = if self.generation() >= 10 { (0x1aa, 1) } else { (0, 0) };
                return list(&[3, 0, 1, mask, summary, 0, u64::from(board.c2c_links > 0)]);
            }
            GpuFabricInfo if self.generation() >= 9 => return list(&[0; 7]),
            // Device files are not numbered in PCI order on every board.
            MinorNumber => (board.places.len() - 1 - self.number) as u64,
            ComputeMode | SramEccErrorStatus => 0,
            UnrepairableMemoryFlag if self.generation() >= 9 => 0,
            VirtualizationMode => (board.ports == Ports::Hidden).into(),
            Temperature => self.celsius(Drawn::Warmth, 28),
            MarginTemperature if self.generation() >= 9 => 87 - self.celsius(Drawn::Warmth, 28),
            PowerUsage => board.watts * 100,
            EnforcedPowerLimit | PowerManagementDefaultLimit => board.watts * 1000,
            ClockInfo => 345,
            MaxClockInfo => board.top_megahertz,
            // Idle.
            CurrentClocksThrottleReasons => 1,
            CurrPcieLinkGeneration | MaxPcieLinkGeneration => board.pcie.generation.into(),
            CurrPcieLinkWidth => board.pcie.width.into(),
            MaxPcieLinkWidth => 16,
            NvLinkState(link) if self.is_up(link) => (!self.is_asleep(link)).into(),
            NvLinkRemoteDeviceType(link) if self.is_up(link) => 2 * u64::from(is_switched),
            FieldValue(id, link) => self.field(id, link)?,
            _ => return None,
        };
        Some(number.into())
    }

    fn field(&self, id: u32, link: u32) -> Option<u64> {
        let (c2c_links, generation) = (self.board.c2c_links, self.generation());
        Some(match id {
            NVML_FI_DEV_ECC_CURRENT | NVML_FI_DEV_ECC_PENDING => 1,
            NVML_FI_DEV_ECC_SBE_VOL_TOTAL => self.drawn(Drawn::EccCorrected),
            NVML_FI_DEV_REMAPPED_COR => self.drawn(Drawn::RowsRemapped),
            NVML_FI_DEV_ECC_DBE_VOL_TOTAL
            | NVML_FI_DEV_REMAPPED_UNC
            | NVML_FI_DEV_REMAPPED_PENDING
            | NVML_FI_DEV_REMAPPED_FAILURE
            | NVML_FI_DEV_GET_GPU_RECOVERY_ACTION => 0,
            NVML_FI_DEV_PCIE_REPLAY_COUNTER => self.drawn(Drawn::PcieReplays),
            NVML_FI_DEV_PCIE_L0_TO_RECOVERY_COUNTER => self.drawn(Drawn::PcieRecoveries),
            NVML_FI_DEV_POWER_INSTANT => self.board.watts * 100,
            // GDDR has no sensor.
            NVML_FI_DEV_MEMORY_TEMP if self.board.bus_bits >= 1024 => {
                self.celsius(Drawn::MemoryWarmth, 33)
            }
            NVML_FI_DEV_C2C_LINK_COUNT if c2c_links > 0 => c2c_links.into(),
            NVML_FI_DEV_C2C_LINK_GET_STATUS if link < c2c_links => 1,
            NVML_FI_DEV_C2C_LINK_GET_MAX_BW if link < c2c_links => C2C_MEGABYTES,
            NVML_FI_DEV_C2C_LINK_ERROR_INTR..=NVML_FI_DEV_C2C_LINK_ERROR_REPLAY_B2B
                if link < c2c_links =>
            {
                0
            }
            NVML_FI_DEV_NVLINK_LINK_COUNT => self.nvlinks()?.0.into(),
            _ if !self.is_up(link) => return None,
            NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON if generation < 9 => self.nvlinks()?.1,
            NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL
            | NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL
            | NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL
                if generation < 9 =>
            {
                self.drawn(Drawn::NvlinkReplays)
            }
            NVML_FI_DEV_NVLINK_GET_SPEED if generation >= 9 => self.nvlinks()?.1,
            NVML_FI_DEV_NVLINK_GET_STATE if generation >= 9 => 1 + u64::from(self.is_asleep(link)),
            NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY..=NVML_FI_DEV_NVLINK_ERROR_DL_CRC
                if generation == 9 =>
            {
                u64::from((id, link) == (NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY, 1))
                    * self.drawn(Drawn::NvlinkReplays)
            }
            NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_BER | NVML_FI_DEV_NVLINK_COUNT_SYMBOL_BER
                if generation >= 10 =>
            {
                NO_BIT_ERRORS
            }
            NVML_FI_DEV_NVLINK_COUNT_MALFORMED_PACKET_ERRORS
                ..=NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS
                if generation >= 10 =>
            {
                0
            }
            _ => return None,
        })
    }
}
