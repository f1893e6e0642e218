//! A GPU's firmware and lasting settings.

use rackqual_shared::linux::build::{Facts, on_or_off};

use super::field_id::{NVML_FI_DEV_ECC_CURRENT, NVML_FI_DEV_ECC_PENDING};
use super::{Function, Management};

impl Management {
    pub fn driver_version(&self) -> Option<String> {
        self.of_system(Function::DriverVersion).text()
    }

    pub fn gpu_facts(&self, address: &str) -> Facts {
        let gpu = self.gpu(address);
        let text = |function| gpu.ask(function).text();
        let switch = |function| gpu.number(function).map(|mode| on_or_off(mode != 0));
        let gsp = match gpu.number(Function::GspFirmwareMode) {
            Some(0) => Some(on_or_off(false)),
            _ => text(Function::GspFirmwareVersion),
        };
        let [now, next] = [NVML_FI_DEV_ECC_CURRENT, NVML_FI_DEV_ECC_PENDING]
            .map(|id| gpu.field(id).number().map(|mode| on_or_off(mode != 0)));
        let ecc = now.map(|now| match next {
            Some(next) if next != now => format!("{now}, and {next} after a reset"),
            _ => now,
        });
        let attachment = match (gpu.is_virtualised(), gpu.c2c()) {
            (true, _) => "virtual machine",
            (false, Some(_)) => "C2C",
            (false, None) => "PCIe",
        };
        let (own, mig) = match self.card(address) {
            Some(card) => (card.facts(), None),
            None => (Vec::new(), switch(Function::MigMode)),
        };
        let common = vec![
            ("model", text(Function::Name)),
            ("part_number", text(Function::BoardPartNumber)),
            ("vbios", text(Function::VbiosVersion)),
            ("inforom", text(Function::InforomImageVersion)),
            ("gsp", gsp),
            ("ecc", ecc),
            ("mig", mig),
            ("persistence", switch(Function::PersistenceMode)),
            ("power_limit", gpu.watts(Function::EnforcedPowerLimit).map(|it| format!("{it} W"))),
            ("bar1", gpu.number(Function::Bar1MemoryInfo).map(|it| format!("{} MiB", it >> 20))),
            // A GPU that does not answer would seem to be on plain PCIe.
            ("attachment", gpu.number(Function::VirtualizationMode).map(|_| attachment.into())),
            ("iommu", self.sysfs().iommu_mode(address).map(Into::into)),
        ];
        [common, own].concat()
    }
}
