//! The driver and the GPUs, with whatever keeps a run from testing them.

use rackqual_gpu::management::{Listing, Management};
use rackqual_model::codes::Code;
use rackqual_model::machine::Vendor;
use rackqual_model::machine::board::gpus_missing;
use rackqual_model::names::gpu_label;
use rackqual_model::units::Unit;
use rackqual_shared::wire::bus::{Access, Bus, BusGpu, ComputeMode, FABRIC_NOT_READY};
use rackqual_shared::wire::{GpuInfo, Sign, Unavailable};

use super::{Item, State};

/// Gives the rows, and how many GPUs CUDA can use.
pub fn examine(machine: &Management, cuda: &Listing) -> (Vec<Item>, usize) {
    let survey = machine.survey();
    let usable =
        machine.discover(cuda.clone()).or(survey.clone()).map(|(_, gpus)| gpus).unwrap_or_default();
    let bus = machine.bus(&usable);
    let vendor = if machine.is_amd() { Vendor::Amd } else { Vendor::Nvidia };
    let blocked = |subject, found: String, code: Code| {
        Item::new(subject, State::Blocked, found, vendor.action(code))
    };
    let mut items = vec![match cuda {
        Ok((version, _)) => {
            Item::ok("CUDA", format!("version {}.{}", version / 1000, version % 1000 / 10))
        }
        Err(Unavailable::NoGpu) => blocked("CUDA", "it sees no GPU".into(), Code::NoGpu),
        Err(Unavailable::NoDriver(why)) if why.ends_with(FABRIC_NOT_READY) => {
            blocked("CUDA", why.to_string(), Code::FabricUnregistered)
        }
        Err(Unavailable::NoDriver(why)) => blocked(
            "CUDA",
            format!("{why}; NVIDIA GPUs on the bus: {}", bus.gpus.len()),
            Code::NoDriver,
        ),
    }];
    items.extend(match survey {
        Ok((host, _)) => {
            Some(Item::ok("NVML", format!("driver {}", host.driver_version.unwrap_or_default())))
        }
        Err(Unavailable::NoDriver(why)) if cuda.is_ok() => {
            Some(blocked("NVML", why.to_string(), Code::HealthUnread))
        }
        Err(_) => None,
    });
    let rows = bus.gpus.iter().flat_map(|gpu| {
        let info = usable.iter().find(|info| info.pci_address == gpu.pci_address);
        let own = info.map(|info| rows_of(machine, gpu, info));
        own.unwrap_or_else(|| {
            Vec::from_iter(
                absence(gpu, vendor)
                    .filter(|_| !usable.is_empty() || gpu.access == Access::Unlisted),
            )
        })
    });
    items.extend(merged(&bus, rows));
    let missing = gpus_missing(&bus, &Vec::from_iter(&usable));
    items.extend(missing.map(|found| blocked("board", found, Code::GpuMissing)));
    for item in &mut items {
        (item.subject, item.found) = (vendor.words(&item.subject), vendor.words(&item.found));
    }
    let unproved = Code::AmdUnproved;
    items.extend(
        machine
            .is_amd()
            .then(|| Item::new("AMD", State::Limited, unproved.meaning(), unproved.action())),
    );
    (items, cuda.as_ref().map_or(0, |(_, gpus)| gpus.len()))
}

/// Each row's subject is a GPU's address. GPUs that say the same share one row, under their labels.
fn merged(bus: &Bus, rows: impl Iterator<Item = Item>) -> Vec<Item> {
    let mut items: Vec<(Vec<usize>, Item)> = Vec::new();
    for row in rows {
        let number = bus.number_of(&row.subject).unwrap_or(0);
        match items.iter_mut().find(|(_, earlier)| earlier.found == row.found) {
            Some((numbers, _)) => numbers.push(number),
            None => items.push((vec![number], row)),
        }
    }
    let label = |run: &[usize]| match *run {
        [first, .., last] => format!("{}-{last}", gpu_label(first)),
        _ => gpu_label(run[0]),
    };
    let labelled = |(numbers, item): (Vec<usize>, Item)| {
        let runs: Vec<String> = numbers.chunk_by(|a, b| a + 1 == *b).map(label).collect();
        Item { subject: runs.join(","), ..item }
    };
    items.into_iter().map(labelled).collect()
}

fn absence(gpu: &BusGpu, vendor: Vendor) -> Option<Item> {
    let (state, found, code) = match gpu.access {
        Access::Unlisted => {
            (State::Blocked, "on the bus, and not listed by the driver", Code::GpuUnlisted)
        }
        Access::Masked if gpu.setup.has_mig_on => (State::Blocked, "MIG is on", Code::MigOn),
        Access::Masked | Access::Hidden => {
            (State::Limited, "hidden from this process", Code::GpuHidden)
        }
        Access::Reserved => {
            return Some(Item::ok(&gpu.pci_address, "kept for a virtual machine or a display"));
        }
        Access::Usable => return None,
    };
    Some(Item::new(&gpu.pci_address, state, found, vendor.action(code)))
}

fn rows_of(machine: &Management, gpu: &BusGpu, info: &GpuInfo) -> Vec<Item> {
    let (address, setup) = (&gpu.pci_address, gpu.setup);
    let (signs, wiring) = (machine.examine_gpu(address), machine.wiring(address));
    let number = |wanted: &str| {
        signs.iter().find_map(|sign| match sign {
            Sign::Number { name, value, .. } if name == wanted => Some(*value),
            _ => None,
        })
    };
    let slot = info.ports.first().map(|port| port.best_link);
    let pcie = info.card_link.into_iter().chain(slot).reduce(|card, slot| card.shared_with(slot));
    let facts = [
        Some(info.model.to_string()),
        (info.memory_bytes > 0).then(|| Unit::Bytes.show(info.memory_bytes as f64)),
        setup
            .c2c
            .map(|c2c| format!("{} C2C links", c2c.links_up))
            .or(pcie.map(|link| link.to_string())),
        Some(match (wiring.to_switch, wiring.links_up()) {
            (_, 0) => "no NVLink, so no multicast".into(),
            (0, links) => format!("{links} NVLinks with no switch, so no multicast"),
            (links, _) => format!("{links} NVLinks to switches"),
        }),
        setup.is_virtualised.then(|| "in a virtual machine".into()),
    ];
    let is_unregistered = number("fabric_state").is_some() && setup.clique.is_none();
    let is_readable = number("lost") == Some(0);
    let obstacles = [
        (
            number("lost") == Some(1),
            State::Blocked,
            "the driver cannot reach it",
            Code::OffBus.action(),
        ),
        (setup.has_mig_on, State::Blocked, "MIG is on", Vendor::of(info).action(Code::MigOn)),
        (
            is_unregistered,
            State::Blocked,
            "not registered with the fabric",
            Code::FabricUnregistered.action(),
        ),
        (
            info.users.is_some_and(|it| it.processes > 0),
            State::Blocked,
            "in use, so only its health can be read",
            Vendor::of(info).action(Code::GpuInUse),
        ),
        (
            setup.compute_mode == ComputeMode::Prohibited,
            State::Blocked,
            "its compute mode is prohibited",
            "Run nvidia-smi -c 0.",
        ),
        (
            setup.compute_mode == ComputeMode::Exclusive,
            State::Limited,
            "in exclusive-process mode, so it takes no puts from a peer, and cannot drive a NIC in a burn-in",
            "Run nvidia-smi -c 0 for the test.",
        ),
        (
            is_readable && number("ecc_uncorrected").is_none(),
            State::Limited,
            "its ECC errors are not counted",
            if info.is_amd() {
                "See amd-smi static --ras."
            } else {
                "Turn ECC on with nvidia-smi -e 1."
            },
        ),
        (
            is_readable && number("aer_correctable").is_none(),
            State::Limited,
            "the kernel does not count its PCIe errors",
            "None in a virtual machine; otherwise let the firmware hand AER to the kernel.",
        ),
    ];
    let found = obstacles
        .into_iter()
        .filter(|row| row.0)
        .map(|(_, state, found, remedy)| Item::new(address, state, found, remedy));
    let facts: Vec<String> = facts.into_iter().flatten().collect();
    [Item::ok(address, facts.join(", "))].into_iter().chain(found).collect()
}
