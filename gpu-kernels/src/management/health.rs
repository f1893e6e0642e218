//! One passive reading of a GPU, or of the rest of the node.

use rackqual_shared::wire::load::Vitals;
use rackqual_shared::wire::{Sign, clip};

use super::field_id::*;
use super::links::Numbers;
use super::{Answer, Function, Management, Refusal};

const FIELDS: [(&str, u32); 14] = [
    ("ecc_on", NVML_FI_DEV_ECC_CURRENT),
    ("ecc_corrected", NVML_FI_DEV_ECC_SBE_VOL_TOTAL),
    ("ecc_uncorrected", NVML_FI_DEV_ECC_DBE_VOL_TOTAL),
    ("rows_remapped_corrected", NVML_FI_DEV_REMAPPED_COR),
    ("rows_remapped_uncorrected", NVML_FI_DEV_REMAPPED_UNC),
    ("remap_pending", NVML_FI_DEV_REMAPPED_PENDING),
    ("remap_failed", NVML_FI_DEV_REMAPPED_FAILURE),
    ("pages_retired_corrected", NVML_FI_DEV_RETIRED_SBE),
    ("pages_retired_uncorrected", NVML_FI_DEV_RETIRED_DBE),
    ("retirement_pending", NVML_FI_DEV_RETIRED_PENDING),
    ("pcie_replays", NVML_FI_DEV_PCIE_REPLAY_COUNTER),
    ("pcie_recoveries", NVML_FI_DEV_PCIE_L0_TO_RECOVERY_COUNTER),
    ("nvlinks", NVML_FI_DEV_NVLINK_LINK_COUNT),
    ("recovery_action", NVML_FI_DEV_GET_GPU_RECOVERY_ACTION),
];
const FACTS: [(&str, Function); 3] = [
    ("vbios", Function::VbiosVersion),
    ("inforom", Function::InforomImageVersion),
    ("part_number", Function::BoardPartNumber),
];
const GRAVE: [&str; 4] = ["lost", "recovery_action", "remap_failed", "unrepairable"];
/// What a GPU that the driver counts, and cannot reach, gives in place of a handle.
const UNREACHABLE: [Refusal; 4] =
    [Refusal::LOST, Refusal::UNKNOWN, Refusal::INSUFFICIENT_POWER, Refusal::IRQ_ISSUE];

impl Management {
    pub fn examine_gpu(&self, address: &str) -> Vec<Sign> {
        let (gpu, mut signs) = (self.gpu(address), self.sysfs().path_signs(address));
        if let Some(card) = self.card(address) {
            signs = card.adopt_its_ports(signs);
        }
        // A hypervisor's bridges claim any link they like.
        if gpu.is_virtualised() {
            signs.retain(
                |sign| matches!(sign, Sign::Number { name, .. } if name.starts_with("aer")),
            );
        }
        let refusal = gpu.ask(Function::HandleByPciBusId).refusal();
        let numbers: Numbers = match refusal {
            Some(Refusal::NOT_FOUND) => vec![("lost", Some(1))],
            Some(refusal) if UNREACHABLE.contains(&refusal) => vec![("lost", Some(1))],
            Some(Refusal::RESET_REQUIRED) => vec![("recovery_action", Some(1))],
            Some(_) => Vec::new(),
            None => match gpu.ask(Function::MemoryInfo).refusal() {
                Some(Refusal::LOST) => vec![("lost", Some(1))],
                Some(Refusal::RESET_REQUIRED) => {
                    vec![("recovery_action", Some(1))]
                }
                // Under MIG only root is told of memory, and some GPUs have none of their own.
                None | Some(Refusal::NO_PERMISSION | Refusal::NOT_SUPPORTED) => {
                    let fact = |(name, it)| Some(Sign::fact(address, name, gpu.ask(it).text()?));
                    signs.extend(FACTS.into_iter().filter_map(fact));
                    self.numbers(address)
                }
                Some(_) => Vec::new(),
            },
        };
        let known =
            numbers.into_iter().filter_map(|(name, it)| Some(Sign::number(address, name, it?)));
        signs.into_iter().chain(known).collect()
    }

    /// Whether its state explains why it could not be used.
    pub(super) fn is_broken(&self, address: &str) -> bool {
        let is_grave = |sign: &Sign| matches!(sign, Sign::Number { name, value: 1.., .. } if GRAVE.contains(&name.as_str()));
        self.examine_gpu(address).iter().any(is_grave)
    }

    fn numbers(&self, address: &str) -> Numbers {
        let gpu = self.gpu(address);
        let fields = self.table.fields(address, &FIELDS.map(|(_, id)| (id, 0)));
        let fields = FIELDS.iter().map(|row| row.0).zip(fields.iter().map(Answer::number));
        let (Vitals(celsius, _, _, reasons), limit) = self.vitals(address);
        let repairs = gpu.ask(Function::RepairStatus);
        let rest = [
            ("lost", Some(0)),
            ("mig_on", gpu.number(Function::MigMode)),
            ("sram_worn_out", gpu.number(Function::SramEccErrorStatus)),
            ("repair_pending", repairs.numbers().and_then(|both| both.iter().copied().max())),
            ("unrepairable", gpu.number(Function::UnrepairableMemoryFlag)),
            ("celsius", celsius.map(Into::into)),
            ("memory_celsius", gpu.field(NVML_FI_DEV_MEMORY_TEMP).number().filter(|&it| it > 0)),
            ("thermal_margin", gpu.thermal_margin().map(|it| it.max(0).unsigned_abs().into())),
            ("clock_reasons", reasons.map(Into::into)),
            ("watts_limit", limit.map(Into::into)),
            (
                "default_watts_limit",
                gpu.watts(Function::PowerManagementDefaultLimit).map(Into::into),
            ),
        ];
        let all = fields.chain(rest).chain(gpu.link_numbers()).collect();
        match self.card(address) {
            Some(card) => card.complete(all),
            None => all,
        }
    }

    /// `log` is the kernel's. If that could not be read, the Xids since the last reading stand in for it.
    pub fn examine_node(&self, log: Vec<Sign>) -> Vec<Sign> {
        let log = if log.is_empty() { self.new_xids() } else { log };
        let lost = self.indices().ok().map(|all| {
            let refusals =
                all.filter_map(|index| self.of_system(Function::HandleByIndex(index)).refusal());
            let count = refusals.filter(|refusal| UNREACHABLE.contains(refusal)).count();
            Sign::number("node", "gpus_lost", count as u64)
        });
        self.sysfs().node_signs().into_iter().chain(log).chain(lost).collect()
    }

    /// Worded as in the kernel's log. Any user may have them.
    fn new_xids(&self) -> Vec<Sign> {
        let mut lines = Vec::new();
        for address in self.listed().unwrap_or_default() {
            let place = address.trim_end_matches(".0");
            for xid in self.gpu(&address).ask(Function::EventSetWait).numbers().unwrap_or_default()
            {
                let text = clip(format_args!("NVRM: Xid (PCI:{place}): {xid}, from NVML's events"));
                lines.push(Sign::Line { sequence: 0, age_seconds: 0.0, text });
            }
        }
        lines
    }
}
