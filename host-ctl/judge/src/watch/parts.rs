//! The parts that a reading finds, and those of earlier readings that it does not.

use rackqual_model::build::{Build, PCI, SLOTS};
use rackqual_model::codes::Code;
use rackqual_model::journal::SENSED_BY;
use rackqual_model::journal::watch::{KnownPart, Recollection};
use rackqual_model::machine::NODE;
use rackqual_model::names::gpu_label;
use rackqual_model::results::Finding;
use rackqual_shared::wire::{Sign, Unavailable};

use crate::Judge;

const GPU: &str = "gpu";
const SOCKET: &str = "socket";
/// A part that is known by a sensor is missed at the third reading in a row.
const PATIENCE_WITH_A_SENSOR: u8 = 2;

/// The kind and the name of each PCI device, full DIMM slot and socket. A guest's come and go.
fn of_the_build(build: &Build) -> Vec<(&'static str, &str)> {
    if build.get(NODE, "hypervisor") != Some("off") {
        return Vec::new();
    }
    let listed = |list: &'static str, counts: fn(&str) -> bool| {
        let all = build.0.get(list).into_iter().flatten();
        all.filter(move |(_, what)| counts(what)).map(move |(name, _)| (list, &**name))
    };
    let sockets = build.parts_of(SOCKET).into_iter().map(|name| (SOCKET, name));
    let devices = listed(PCI, |what| !what.starts_with("graphics"));
    devices.chain(listed(SLOTS, |state| state == "full")).chain(sockets).collect()
}

/// The GPUs, the rails, every owner of a number in the node's own readings, and the rest of its build.
pub(super) fn present(judge: &Judge) -> Vec<KnownPart> {
    let history = judge.history;
    let part = |name: &str, kind: &str, place: &str, serial: Option<&str>| KnownPart {
        name: name.into(),
        kind: kind.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default().into(),
        place: place.into(),
        serial: serial.map(Into::into),
        last_seen: history.header.started.clone(),
        ..KnownPart::default()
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
        let known = part(&rail.name, &rail.device, &rail.device, rail.guid.as_deref());
        all.push(KnownPart { address: rail.pci_address.clone(), ..known });
    }
    if let Some(node) = history.health.get(NODE) {
        for (owner, numbers) in node.tracks.iter().filter(|(owner, _)| *owner != NODE) {
            if !numbers.contains_key(Sign::TRANSIENT) && all.iter().all(|it| it.place != *owner) {
                let sensor = node.fact(owner, SENSED_BY);
                all.push(KnownPart {
                    address: node.fact(owner, Sign::FUNCTION).map(Into::into),
                    is_sensed: sensor.is_some(),
                    patience: sensor.map_or(0, |_| PATIENCE_WITH_A_SENSOR),
                    ..part(owner, owner, sensor.unwrap_or(owner), node.serial_of(owner))
                });
            }
        }
    }
    let build = judge.build();
    let is_another_name = |kind, name: &str| {
        let is_at = |it: &KnownPart| it.address.as_deref().unwrap_or(&it.place) == name;
        let holds_it = |it: &KnownPart| build.get(&it.name, "address") == Some(name);
        all.iter().any(|it| is_at(it) || holds_it(it) || kind == SLOTS && it.kind == "dimm")
    };
    let rest = of_the_build(build).into_iter().filter(|&(kind, name)| !is_another_name(kind, name));
    let rest = Vec::from_iter(rest.map(|(kind, name)| part(name, kind, name, None)));
    [all, rest].concat()
}

/// Whether a part that nothing answers for is still there: known in another way, in a bond, or lent.
fn is_there_still(judge: &Judge, part: &KnownPart, present: &[KnownPart]) -> bool {
    let Some(address) = &part.address else {
        return of_the_build(judge.build()).contains(&(&*part.kind, &*part.place));
    };
    let card = |function: &str| function.split('.').next().map(String::from);
    let is_its_bond = |it: &KnownPart| {
        it.place.contains("bond") && it.address.as_deref().and_then(card) == card(address)
    };
    let node = judge.history.health.get(NODE);
    present.iter().any(is_its_bond) || node.and_then(|it| it.fact(address, Sign::LENT_BY)).is_some()
}

fn was_looked_for(judge: &Judge, part: &KnownPart, present: &[KnownPart]) -> bool {
    let history = judge.history;
    match &*part.kind {
        GPU => {
            !history.bus.gpus.is_empty()
                || history.host.is_some()
                || history.unavailable == Some(Unavailable::NoGpu)
        }
        PCI => judge.build().get(NODE, "pci_devices").is_some(),
        _ if part.name.starts_with("rail") => history.rails.is_some(),
        // With none of its kind left, it may be their source that is silent, as a busy BMC is.
        kind => {
            history.health.get(NODE).is_none_or(|node| node.failure.is_none())
                && present.iter().any(|it| it.kind == kind)
        }
    }
}

/// Each present part answers for one known part: itself, the one that was in its place, or one of its
/// kind that it has replaced. A part whose label has passed to another is named by its place or serial.
pub(super) fn gone(judge: &Judge, known: &[KnownPart], present: &[KnownPart]) -> Vec<KnownPart> {
    let ways: [fn(&KnownPart, &KnownPart) -> bool; 4] = [
        |then, now| then.serial.is_some() && then.serial == now.serial,
        |then, now| then.address.is_some() && then.address == now.address,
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
    let (checks, terms) = (&judge.history.checks, &judge.history.header.plan);
    gone.retain(|part| {
        let ignores = |check: &&_| judge.rulebook.of(check).ignores_sensor(terms, &part.place);
        let is_ignored = part.is_sensed && checks.iter().any(ignores);
        !part.is_excused && !is_ignored && !is_there_still(judge, part, present)
    });
    for part in &mut gone {
        let is_free = |name: &&String| present.iter().all(|it| it.name != **name);
        let names = [Some(&part.name), Some(&part.place), part.serial.as_ref()];
        let name = names.into_iter().flatten().find(is_free).unwrap_or(&part.name).clone();
        part.name = name;
        part.has_vanished |= part.patience == 0 && was_looked_for(judge, part, present);
    }
    gone
}

pub(super) fn findings(
    judge: &Judge,
    earlier: &Recollection,
    present: &[KnownPart],
) -> Vec<Finding> {
    // A reading that was cut short has said so already.
    if judge.history.end != Some(None) {
        return Vec::new();
    }
    let finding = |part: KnownPart| {
        let place = (part.place != part.name).then(|| format!(" as {}", part.place));
        let serial = part.serial.as_ref().map(|serial| format!(", with serial {serial}"));
        let [place, serial] = [place, serial].map(Option::unwrap_or_default);
        let code = if part.has_vanished { Code::PartVanished } else { Code::PartUnread };
        Finding::new(
            code,
            &part.name,
            format!("it was last seen{place} at {}{serial}", part.last_seen),
        )
    };
    let missed = gone(judge, &earlier.parts, present).into_iter().filter(|it| it.patience == 0);
    missed.map(finding).collect()
}
