//! The parts that a reading finds, and those of earlier readings that it does not.

use rackqual_model::codes::Code;
use rackqual_model::journal::History;
use rackqual_model::journal::watch::{KnownPart, Recollection};
use rackqual_model::machine::NODE;
use rackqual_model::names::gpu_label;
use rackqual_model::results::Finding;
use rackqual_shared::wire::{Sign, Unavailable};

const GPU: &str = "gpu";

/// The GPUs, the rails, and every owner of a number in the node's own readings.
pub(super) fn present(history: &History) -> Vec<KnownPart> {
    let part = |name: &str, kind: &str, place: &str, serial: Option<&str>| KnownPart {
        name: name.into(),
        kind: kind.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default().into(),
        place: place.into(),
        serial: serial.map(Into::into),
        last_seen: history.header.started.clone(),
    };
    let mut all = Vec::new();
    for gpu in &history.gpus {
        let serial = gpu.info.serial.as_deref().unwrap_or(&gpu.info.uuid);
        all.push(part(&gpu.name, GPU, &gpu.info.pci_address, Some(serial)));
    }
    for (number, gpu) in history.bus.gpus.iter().enumerate() {
        if all.iter().all(|it| it.place != *gpu.pci_address) {
            all.push(part(&gpu_label(number), GPU, &gpu.pci_address, None));
        }
    }
    for rail in history.rails().iter().filter(|rail| rail.absence.is_none()) {
        all.push(part(&rail.name, &rail.device, &rail.device, rail.guid.as_deref()));
    }
    if let Some(node) = history.health.get(NODE) {
        for (owner, numbers) in node.tracks.iter().filter(|(owner, _)| *owner != NODE) {
            if !numbers.contains_key(Sign::TRANSIENT) && all.iter().all(|it| it.place != *owner) {
                all.push(part(owner, owner, owner, node.serial_of(owner)));
            }
        }
    }
    all
}

/// Each present part answers for one known part: itself, the one that was in its place, or one of its
/// kind that it has replaced. A part whose label has passed to another is named by its place or serial.
pub(super) fn gone(known: &[KnownPart], present: &[KnownPart]) -> Vec<KnownPart> {
    let ways: [fn(&KnownPart, &KnownPart) -> bool; 3] = [
        |then, now| then.serial.is_some() && then.serial == now.serial,
        |then, now| then.place == now.place,
        |then, now| then.kind == now.kind,
    ];
    let (mut gone, mut free) = (known.to_vec(), Vec::from_iter(present));
    for answers_for in ways {
        gone.retain(|then| {
            let found = free.iter().position(|now| answers_for(then, now));
            found.map(|place| free.remove(place)).is_none()
        });
    }
    for part in &mut gone {
        let is_free = |name: &&String| present.iter().all(|it| it.name != **name);
        let names = [Some(&part.name), Some(&part.place), part.serial.as_ref()];
        let name = names.into_iter().flatten().find(is_free).unwrap_or(&part.name).clone();
        part.name = name;
    }
    gone
}

pub(super) fn findings(
    history: &History,
    earlier: &Recollection,
    present: &[KnownPart],
) -> Vec<Finding> {
    // A reading that was cut short has said so already.
    if history.end != Some(None) {
        return Vec::new();
    }
    let was_looked_for = |part: &KnownPart| match &*part.kind {
        GPU => {
            !history.bus.gpus.is_empty()
                || history.host.is_some()
                || history.unavailable == Some(Unavailable::NoGpu)
        }
        _ if part.name.starts_with("rail") => history.rails.is_some(),
        // With none of its kind left, it may be their source that is silent, as a busy BMC is.
        kind => {
            history.health.get(NODE).is_some_and(|node| node.failure.is_none())
                && present.iter().any(|it| it.kind == kind)
        }
    };
    let finding = |part: KnownPart| {
        let place = (part.place != part.name).then(|| format!(" as {}", part.place));
        let serial = part.serial.as_ref().map(|serial| format!(", with serial {serial}"));
        let [place, serial] = [place, serial].map(Option::unwrap_or_default);
        let code = if was_looked_for(&part) { Code::PartVanished } else { Code::PartUnread };
        Finding::new(
            code,
            &part.name,
            format!("it was last seen{place} at {}{serial}", part.last_seen),
        )
    };
    gone(&earlier.parts, present).into_iter().map(finding).collect()
}
