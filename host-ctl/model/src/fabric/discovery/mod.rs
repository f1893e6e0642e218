//! Finds a node's rails in sysfs: which RDMA ports carry its GPUs' traffic, and in what order.

mod choice;
mod order;
#[cfg(test)]
mod tests;

use rackqual_shared::linux::rdma::RdmaPort;
use rackqual_shared::linux::sysfs::Sysfs;
use rackqual_shared::wire::Link;
use serde::{Deserialize, Serialize};

use self::order::Place;
use super::{LinkLayer, Rail};
use crate::names::{gpu_label, rail_label};
use crate::record::{Kind, Record};

/// Work for any worker. It needs no GPU and no driver.
pub static FIND_RAILS: Kind<Wanted> = Kind::new("find_rails");
/// One for each rail, in order.
pub static RAIL_FOUND: Kind<Rail> = Kind::new("rail_found");

/// What a plan says of the rails. The default leaves everything to discovery.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wanted {
    /// Globs, for an RDMA device, the same with `:PORT`, an interface or a PCI address.
    pub ports: Vec<String>,
    pub count: Option<u32>,
}

/// The rails among the observations of `FIND_RAILS`.
pub fn rails_in(observations: &[Record]) -> Vec<Rail> {
    observations.iter().filter_map(|it| it.get(&RAIL_FOUND)).cloned().collect()
}

/// Where a PCI function is.
#[derive(Clone, Default)]
struct Location {
    address: String,
    /// From the root port down.
    bridges: Vec<String>,
    numa_node: Option<u32>,
}

impl Location {
    fn of(sysfs: &Sysfs, address: &str) -> Self {
        let (bridges, numa_node) = (sysfs.bridges_above(address), sysfs.numa_node(address));
        Self { address: address.into(), bridges, numa_node }
    }

    /// Greater is nearer.
    fn nearness(&self, other: &Self) -> (usize, bool) {
        let shared = self.bridges.iter().zip(&other.bridges).take_while(|(a, b)| a == b).count();
        (shared, self.numa_node.is_some() && self.numa_node == other.numa_node)
    }
}

struct Gpu {
    label: String,
    location: Location,
}

/// Those of the commonest model, so that a display card has no say.
fn compute_gpus(sysfs: &Sysfs) -> Vec<Gpu> {
    let addresses = sysfs.gpus();
    let models: Vec<_> = addresses.iter().map(|it| sysfs.attribute(it, "device")).collect();
    let usual = models.iter().max_by_key(|own| models.iter().filter(|it| it == own).count());
    let alike = addresses.iter().enumerate().filter(|&(number, _)| Some(&models[number]) == usual);
    let gpu = |(number, address): (usize, &String)| Gpu {
        label: gpu_label(number),
        location: Location::of(sysfs, address),
    };
    alike.map(gpu).collect()
}

#[derive(Clone)]
struct Port {
    rdma: RdmaPort,
    location: Location,
    /// The GPUs that none is nearer than, by their places in the list.
    nearest: Vec<usize>,
    /// It shares a PCIe switch with them.
    is_beside_a_gpu: bool,
}

impl Port {
    fn new(sysfs: &Sysfs, gpus: &[Gpu], rdma: RdmaPort) -> Self {
        let location = rdma.function.as_ref().map(|it| Location::of(sysfs, it)).unwrap_or_default();
        let nearness = |gpu: &Gpu| location.nearness(&gpu.location);
        let best = gpus.iter().map(nearness).max().filter(|_| rdma.function.is_some());
        let nearest = (0..gpus.len()).filter(|&it| Some(nearness(&gpus[it])) == best).collect();
        let is_beside_a_gpu = best.is_some_and(|(bridges, _)| bridges > 0);
        Self { rdma, location, nearest, is_beside_a_gpu }
    }

    /// The way from its root port to its card, which a board repeats under each of its switches.
    fn seat(&self) -> Vec<&str> {
        let below = self.location.bridges.iter().skip(1);
        below.filter_map(|bridge| bridge.rsplit(':').next()).collect()
    }

    fn into_rail(self, sysfs: &Sysfs, gpu: Option<String>) -> Rail {
        let Self { rdma, location, is_beside_a_gpu, .. } = self;
        let card = rdma.derived_from.as_ref().or(rdma.function.as_ref());
        Rail {
            pcie_bytes_per_second: card.and_then(|it| pcie_peak(sysfs, it)),
            link_layer: if rdma.is_infiniband {
                LinkLayer::Infiniband
            } else {
                LinkLayer::Ethernet
            },
            bytes_per_second: rdma.bits_per_second.map(|bits| bits as f64 / 8.0),
            numa_node: location.numa_node,
            shares_a_switch: is_beside_a_gpu && gpu.is_some(),
            gpu,
            device: rdma.device,
            port: rdma.number,
            is_up: rdma.is_up,
            pci_address: rdma.function,
            model: rdma.model,
            firmware: rdma.firmware,
            guid: rdma.guid,
            interface: rdma.interface,
            ..Rail::default()
        }
    }
}

fn pcie_peak(sysfs: &Sysfs, address: &str) -> Option<f64> {
    sysfs.slot_link(address).or_else(|| sysfs.current_link(address)).map(Link::bytes_per_second)
}

/// The rails in the order of their labels. One that should be there, and is not, keeps its place.
pub fn discover(sysfs: &Sysfs, wanted: &Wanted) -> Vec<Rail> {
    if wanted.count == Some(0) {
        return Vec::new();
    }
    let gpus = &compute_gpus(sysfs);
    let mut ports: Vec<Port> =
        sysfs.rdma_ports().into_iter().map(|it| Port::new(sysfs, gpus, it)).collect();
    ports.sort_by_cached_key(|Port { rdma, .. }| {
        (rdma.function.clone(), rdma.device.len(), rdma.device.clone(), rdma.number)
    });
    let expected = wanted.count.map(|count| count as usize);
    let places = if wanted.ports.is_empty() {
        let idle =
            if expected.is_none() { choice::idle_cards(sysfs, gpus, &ports) } else { Vec::new() };
        let (mut regular, further) = choice::for_gpus(sysfs, ports, gpus.len());
        let are_for_storage = choice::may_be_for_storage(&regular, gpus.len());
        regular.retain(|port| port.rdma.has_had_link || !are_for_storage || expected.is_some());
        let is_of_cards = regular.iter().all(|port| port.rdma.function.is_some());
        let whole = match expected {
            Some(count) => count.saturating_sub(further.len()),
            None if is_of_cards && !are_for_storage => {
                order::whole_count(regular.len(), gpus.len())
            }
            None => regular.len(),
        };
        let mut places = order::arrange(regular, gpus, whole);
        places.extend(order::arrange(further, gpus, 0));
        // So many cards have failed to start that the rest look like a whole node.
        let gaps = places.iter().filter(|place| matches!(place, Place::Empty(_))).count();
        let room = gpus.len().saturating_sub(places.len());
        places.extend(idle.into_iter().skip(gaps).take(room).map(Place::Idle));
        places
    } else {
        let (named, unmatched) = choice::by_name(ports, &wanted.ports);
        let whole = expected.unwrap_or(0).saturating_sub(unmatched.len());
        let mut places = order::arrange(named, gpus, whole);
        places.extend(unmatched.into_iter().map(|glob| Place::Unmatched(glob.clone())));
        places
    };
    let found = places.iter().filter(|place| matches!(place, Place::Filled(..))).count();
    let shortfall = match expected {
        Some(count) => format!("{found} rails were found, and the plan expects {count}"),
        None => format!("{found} rails were found, and a whole node has {}", places.len()),
    };
    let label = |gpu: usize| gpus[gpu].label.clone();
    let missing = |why: String, gpu| Rail { absence: Some(why), gpu, ..Rail::default() };
    let rail = |place| match place {
        Place::Filled(port, gpu) => Port::into_rail(port, sysfs, gpu.map(label)),
        Place::Unmatched(glob) => {
            missing(format!("no RDMA port matches `{glob}` of nic.ports"), None)
        }
        Place::Idle(card) => missing(
            format!("the card at {} has no RDMA device, since {}", card.address, card.why),
            None,
        ),
        Place::Empty(near) => match near[..] {
            [gpu] => missing(
                format!("{shortfall}; the one for {} is gone", label(gpu)),
                Some(label(gpu)),
            ),
            [first, .., last] if near.len() < gpus.len() => {
                let [first, last] = [first, last].map(label);
                missing(format!("{shortfall}; one of those for {first} to {last} is gone"), None)
            }
            _ => missing(
                format!("{shortfall}; nothing says which is gone, so labels may have moved"),
                None,
            ),
        },
    };
    let rails = places.into_iter().map(rail).enumerate();
    rails.map(|(index, rail)| Rail { name: rail_label(index), ..rail }).collect()
}
