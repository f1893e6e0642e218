//! `--gpu`: a label, an index, a PCI address, a UUID, a serial number or a device file.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use rackqual_gpu::pci_address;
use rackqual_model::journal::Device;
use rackqual_model::names::{self, gpu_label};
use rackqual_shared::wire::bus::{Access, Bus};

/// Gives places in `gpus`. No selector chooses them all.
pub fn select_gpus(selectors: &[String], gpus: &[Device], bus: &Bus) -> Result<BTreeSet<usize>> {
    if selectors.is_empty() {
        return Ok((0..gpus.len()).collect());
    }
    let mut owners = Vec::new();
    let mut aliases = Vec::new();
    for (index, Device { name, info, .. }) in gpus.iter().enumerate() {
        aliases.extend([
            name.clone(),
            info.pci_address.to_string(),
            info.uuid.to_string(),
            "all".into(),
        ]);
        aliases.extend(info.serial.as_ref().map(ToString::to_string));
        aliases.extend(bus.setup_of(&info.pci_address).minor.map(|minor| {
            format!("{}{minor}", rackqual_model::machine::Vendor::of(info).device_file())
        }));
        owners.resize(aliases.len(), Some(index));
    }
    // Naming a dead GPU is no slip, and the report will say what is wrong with it.
    for (number, gpu) in
        bus.gpus.iter().enumerate().filter(|(_, gpu)| gpu.access == Access::Unlisted)
    {
        aliases.extend([gpu_label(number), gpu.pci_address.to_string()]);
        owners.resize(aliases.len(), None);
    }
    let mut chosen = BTreeSet::new();
    for selector in selectors.iter().map(|selector| selector.trim()) {
        ensure!(!selector.is_empty(), "no GPU is named");
        let selector = match selector.parse::<u16>().map(usize::from) {
            // As in nvidia-smi, an index counts only the GPUs that can be used.
            Ok(index) if index < gpus.len() => gpus[index].name.clone(),
            Ok(index) => {
                let label = gpu_label(index);
                ensure!(
                    gpus.iter().all(|gpu| gpu.name != label),
                    "there is no GPU of index {index}, since only {} can be used; is it `{label}`?",
                    gpus.len()
                );
                label
            }
            Err(_) => pci_address(selector).unwrap_or_else(|| selector.into()),
        };
        chosen.extend(
            names::matches("GPU", &selector, &aliases)?
                .into_iter()
                .filter_map(|alias| owners[alias]),
        );
    }
    Ok(chosen)
}
