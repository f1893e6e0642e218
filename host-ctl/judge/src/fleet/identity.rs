//! Following a part from run to run. Its label will not do, since labels shift when a GPU is lost.

use std::collections::{HashMap, HashSet};

use rackqual_model::journal::{History, Nic, SERIAL};
use rackqual_model::machine::NODE;
use rackqual_model::results::{Asset, NodeReport};

use super::Run;

/// What has become of a part in another run. Each gives a label of that run.
#[derive(Clone, Copy, PartialEq)]
pub enum Whereabouts<'a> {
    Same(&'a str),
    /// Nothing tells it from another part, so its label is taken for it.
    Presumed(&'a str),
    Replaced(&'a str),
    Absent,
}

impl<'a> Whereabouts<'a> {
    pub fn label(self) -> Option<&'a str> {
        match self {
            Self::Same(label) | Self::Presumed(label) | Self::Replaced(label) => Some(label),
            Self::Absent => None,
        }
    }
}

/// Virtual machines give every GPU a serial number of zeros.
fn real(number: Option<&str>) -> Option<&str> {
    number.filter(|number| number.contains(|c| ('1'..='9').contains(&c)))
}

/// Its serial number, or else its UUID.
pub fn number_of(part: Asset<'_>) -> Option<&str> {
    real(part.serial).or(real(part.uuid))
}

/// `None` if there is no telling.
fn is_same(a: &Asset, b: &Asset) -> Option<bool> {
    let numbers = real(a.serial).zip(real(b.serial)).or(real(a.uuid).zip(real(b.uuid)));
    numbers.map(|(a, b)| a == b)
}

/// A NIC's label only counts the ports that a run was given.
fn is_one_port(a: &Nic, b: &Nic) -> bool {
    fn place(nic: &Nic) -> Option<(&str, Option<&str>)> {
        let agent = nic.from.split_once('@').map(|(_, agent)| agent);
        Some((nic.ports.as_ref()?.sender.pci_address.as_deref()?, agent))
    }
    a.from == b.from || place(a).is_some() && place(a) == place(b)
}

/// Looks in `now` for the part that `then` called `label`.
pub fn find<'a>(then: &NodeReport, label: &'a str, now: &'a NodeReport) -> Whereabouts<'a> {
    if let Some(nic) = then.nics.iter().find(|nic| nic.name == label) {
        let same = now.nics.iter().find(|other| is_one_port(nic, other));
        return same.map_or(Whereabouts::Absent, |same| Whereabouts::Presumed(&same.name));
    }
    let known = then.all_parts().find(|part| part.name == label && number_of(*part).is_some());
    let Some(part) = known else { return Whereabouts::Presumed(label) };
    // Two GPUs on one board share a serial number.
    let alike = now.all_parts().filter(|other| is_same(&part, other) == Some(true));
    if let Some(same) = alike.max_by_key(|other| (other.uuid == part.uuid, other.name == label)) {
        return Whereabouts::Same(same.name);
    }
    // Every DPU has the same address on its own Arm's bus.
    let is_in_its_place = |other: &Asset| match part.uuid {
        Some(_) => other.uuid.is_some() && other.pci_address == part.pci_address,
        None => other.name == label,
    };
    match now.all_parts().find(is_in_its_place) {
        Some(other) if is_same(&part, &other).is_none() => Whereabouts::Presumed(other.name),
        Some(other) if then.all_parts().all(|old| is_same(&old, &other) != Some(true)) => {
            Whereabouts::Replaced(other.name)
        }
        _ => Whereabouts::Absent,
    }
}

/// `gpu2` and `gpu5` for `gpu2:gpu5`, and `gpu0` for `gpu0/sm41`.
pub fn devices_in(part: &str) -> impl Iterator<Item = &str> {
    // A PCI address has colons of its own.
    let is_pair = part.starts_with(char::is_alphabetic) && !part.contains('.');
    part.split(move |c| c == ':' && is_pair).filter_map(|end| end.split('/').next())
}

/// Each part under test that can be told from others, with its number.
pub fn serials(node: &NodeReport) -> impl Iterator<Item = (&str, &str)> {
    let is_left_out = |name| node.devices.iter().any(|gpu| gpu.name == name && !gpu.selected);
    let tested = node.assets().filter(move |part| !is_left_out(part.name));
    tested.filter_map(|part| Some((part.name, number_of(part)?)))
}

/// Those that only the readings give, each after its part's name.
pub(crate) fn other_serials(history: &History, node: &NodeReport) -> Vec<(String, String)> {
    let of_node = history.health.get(NODE).and_then(|digest| digest.facts.get(NODE));
    let chassis = of_node.and_then(|facts| facts.get("chassis_serial"));
    let mut all = Vec::from_iter(chassis.map(|serial| ("chassis".to_owned(), serial.clone())));
    for (device, digest) in &history.health {
        let is_a_dpu = node.dpus.iter().any(|dpu| dpu.name == *device);
        let name =
            |owner: &String| if is_a_dpu { format!("{device}/{owner}") } else { owner.clone() };
        let serials = digest.facts.iter().filter_map(|(owner, it)| Some((owner, it.get(SERIAL)?)));
        let others =
            serials.filter(|(_, serial)| node.assets().all(|it| it.serial != Some(serial)));
        all.extend(others.map(|(owner, serial)| (name(owner), serial.clone())));
    }
    all
}

/// A part that has moved is in two nodes' last runs. A number that is in more is many parts'.
pub fn shared_serials(nodes: &[Vec<Run>]) -> HashSet<&str> {
    let mut holders: HashMap<&str, usize> = HashMap::new();
    for (_, serial) in nodes.iter().flat_map(|runs| serials(&runs[0].node)) {
        *holders.entry(serial).or_default() += 1;
    }
    holders.into_iter().filter(|&(_, count)| count > 2).map(|(serial, _)| serial).collect()
}
