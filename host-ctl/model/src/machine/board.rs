//! What a whole baseboard, tray or bridge has: its GPUs, and each one's NVLinks.

use rackqual_shared::wire::GpuInfo;
use rackqual_shared::wire::bus::{Access, Bus, BusGpu};

use super::healthy::{comes_on_boards, whole_nvlinks};
use crate::journal::History;

/// A baseboard with switches has at least this many.
const LEAST_GPUS_ON_SWITCHES: usize = 8;

fn is_on_switches(bus: &Bus, gpu: &GpuInfo) -> bool {
    bus.nvswitches > 0 || bus.setup_of(&gpu.pci_address).clique.is_some()
}

/// A GPU that has left the bus shows only in the count of the others. Says how that falls short, if it does.
pub fn gpus_missing(bus: &Bus, usable: &[&GpuInfo]) -> Option<String> {
    let gpu =
        usable.iter().max_by_key(|own| usable.iter().filter(|it| it.model == own.model).count())?;
    let setup = bus.setup_of(&gpu.pci_address);
    // A virtual machine may be given any number of GPUs, but then none of the switches.
    let is_whole_board = bus.nvswitches > 0 || comes_on_boards(gpu) && !setup.is_virtualised;
    let is_baseboard = is_on_switches(bus, gpu) && !setup.is_virtualised && setup.c2c.is_none();
    let count =
        |wanted: &[Access]| bus.gpus.iter().filter(|it| wanted.contains(&it.access)).count();
    // A GPU that cannot be asked for its model may be a display card.
    let least =
        usable.iter().filter(|it| it.model == gpu.model).count() + count(&[Access::Unlisted]);
    let most = match is_baseboard {
        true => bus.gpus.len(),
        false => least + count(&[Access::Masked, Access::Hidden, Access::Reserved]),
    };
    let whole =
        least.next_power_of_two().max(if is_baseboard { LEAST_GPUS_ON_SWITCHES } else { 1 });
    // With no view of the bus, only the GPUs that this process was given would be counted.
    let can_count = gpu.card_link.is_some() && !bus.gpus.is_empty();
    (is_whole_board && can_count && most < whole)
        .then(|| format!("{most} GPUs are on the bus, and a whole board has {whole}"))
}

impl History {
    /// Whether MIG explains why only `up` are up. It turns off a GPU's NVLinks, and so also those that
    /// other GPUs have straight to it. On AMD's boards only a dead GPU does that.
    pub fn has_nvlinks_turned_off(&self, gpu: &GpuInfo, up: u32) -> bool {
        let all = &self.bus.gpus;
        let takes_links = |it: &&BusGpu| match gpu.is_amd() {
            true => it.access == Access::Unlisted,
            false => it.setup.has_mig_on || it.access == Access::Hidden,
        };
        let sliced = all.iter().filter(takes_links).count();
        let (others, whole) =
            (all.len().saturating_sub(1), whole_nvlinks(gpu, up).unwrap_or(0) as usize);
        // A bridge has one far end, and a board without switches has the same to each other GPU.
        let leaves_these =
            |gone: usize| up == 0 || up as usize * others == whole * others.saturating_sub(gone);
        self.bus.setup_of(&gpu.pci_address).has_mig_on
            || !is_on_switches(&self.bus, gpu) && (1..=sliced).any(leaves_these)
    }

    /// How many NVLinks a whole board gives this GPU, given that `up` are up. `None` if there is no telling.
    pub fn whole_nvlinks(&self, gpu: &GpuInfo, up: u32) -> Option<u32> {
        let is_guest = self.bus.setup_of(&gpu.pci_address).is_virtualised;
        let is_alone = self.gpus.len().max(self.bus.gpus.len()) < 2;
        match up {
            // Without NVML there is no count.
            0 if is_alone || self.host.as_ref()?.nvml_error.is_some() => None,
            _ if is_on_switches(&self.bus, gpu) => {
                whole_nvlinks(gpu, up.max(1)).or((up == 0).then_some(1))
            }
            // A hypervisor turns off the links to the GPUs that it keeps from a guest.
            _ if is_guest && comes_on_boards(gpu) => None,
            _ => whole_nvlinks(gpu, up),
        }
    }
}
