//! The path between two GPUs, and which pairs can be measured at once.

use std::collections::BTreeSet;
use std::fmt;

use rackqual_shared::wire::GpuInfo;
use rackqual_shared::wire::peers::Wiring;
use serde::Serialize;

/// Two GPUs or ranks, the lower first. One GPU twice stands for its totals.
pub type Pair = (u16, u16);

pub fn pair(a: u16, b: u16) -> Pair {
    (a.min(b), a.max(b))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Nvswitch,
    Nvlink,
    PcieSwitch,
    /// Through the host, and on one socket or an unknown one.
    Host,
    Sockets,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Path {
    pub via: Via,
    pub nvlinks: u32,
    /// Bytes a second, in one direction.
    pub peak: Option<f64>,
}

impl Path {
    pub const UNKNOWN: Self = Self { via: Via::Unknown, nvlinks: 0, peak: None };

    fn of_links(via: Via, nvlinks: u32, wiring: &Wiring) -> Self {
        Self { via, nvlinks, peak: wiring.bytes_per_second.map(|rate| rate * f64::from(nvlinks)) }
    }

    /// From a GPU to all others.
    pub fn to_switch(wiring: &Wiring) -> Option<Self> {
        (wiring.to_switch > 0).then(|| Self::of_links(Via::Nvswitch, wiring.to_switch, wiring))
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.via {
            Via::Nvswitch => write!(f, "over {} NVLinks and a switch", self.nvlinks),
            Via::Nvlink => write!(f, "over {} NVLinks", self.nvlinks),
            Via::PcieSwitch => f.write_str("through a PCIe switch"),
            Via::Host => f.write_str("through the host"),
            Via::Sockets => f.write_str("through the host, across sockets"),
            Via::Unknown => f.write_str("by an unknown path"),
        }
    }
}

#[derive(Clone, Copy)]
pub struct End<'a> {
    pub info: &'a GpuInfo,
    pub wiring: &'a Wiring,
}

/// What two pairs may not use at once, beside their GPUs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shared<'a> {
    Gpu(u16),
    Port(&'a str),
    Socket(Option<u32>),
}

impl<'a> End<'a> {
    /// Those of its ports that are not also above `other`.
    fn own_ports(self, other: Self) -> impl Iterator<Item = &'a rackqual_shared::wire::Port> {
        self.info
            .ports
            .iter()
            .filter(move |port| other.info.ports.iter().all(|theirs| theirs.name != port.name))
    }

    pub fn path_to(self, other: Self) -> Path {
        let direct =
            self.wiring.to_gpus.iter().find(|(address, _)| *address == other.info.pci_address);
        if let Some(&(_, links)) = direct {
            return Path::of_links(Via::Nvlink, links, self.wiring);
        }
        let fewer = std::cmp::min_by_key(self.wiring, other.wiring, |wiring| wiring.to_switch);
        if let Some(path) = Path::to_switch(fewer) {
            return path;
        }
        let via = match self.info.numa_node.zip(other.info.numa_node) {
            _ if self.own_ports(other).count() < self.info.ports.len() => Via::PcieSwitch,
            Some((here, there)) if here != there => Via::Sockets,
            _ => Via::Host,
        };
        let ports = self.own_ports(other).chain(other.own_ports(self)).map(|port| port.best_link);
        let hops = ports.chain(self.info.card_link).chain(other.info.card_link);
        let peak = hops.map(|link| link.bytes_per_second()).reduce(f64::min);
        Path { via, nvlinks: 0, peak: peak.filter(|&peak| peak > 0.0) }
    }

    pub fn shares(self, other: Self) -> Vec<Shared<'a>> {
        let via = self.path_to(other).via;
        let ports =
            self.own_ports(other).chain(other.own_ports(self)).map(|port| Shared::Port(&port.name));
        let sockets = [self, other].map(|end| Shared::Socket(end.info.numa_node));
        match via {
            Via::Nvswitch | Via::Nvlink => Vec::new(),
            Via::PcieSwitch => ports.collect(),
            _ => ports.chain(sockets).collect(),
        }
    }
}

/// Every pair of `count` GPUs, in the order of a round-robin tournament, whose rounds are full.
pub fn tournament(count: u16) -> impl Iterator<Item = Pair> {
    let circle = count.next_multiple_of(2).saturating_sub(1);
    let round = move |turn: u16| {
        let across = (1..=circle / 2)
            .map(move |step| pair((turn + step) % circle, (turn + circle - step) % circle));
        across.chain([(turn, circle)])
    };
    (0..circle).flat_map(round).filter(move |&(_, higher)| higher < count)
}

/// Puts each pair in the first round that has nothing in common with it.
pub fn rounds<'a>(
    pairs: impl Iterator<Item = Pair>,
    shares: impl Fn(Pair) -> Vec<Shared<'a>>,
) -> Vec<Vec<Pair>> {
    let mut rounds: Vec<(Vec<Pair>, BTreeSet<Shared>)> = Vec::new();
    for (a, b) in pairs {
        let needs = [vec![Shared::Gpu(a), Shared::Gpu(b)], shares((a, b))].concat();
        match rounds.iter_mut().find(|(_, taken)| needs.iter().all(|need| !taken.contains(need))) {
            Some((members, taken)) => {
                members.push((a, b));
                taken.extend(needs);
            }
            None => rounds.push((vec![(a, b)], needs.into_iter().collect())),
        }
    }
    rounds.into_iter().map(|(members, _)| members).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_on_a_switch_meet_once_in_the_fewest_rounds() {
        for count in (2..=19).chain([72]) {
            let all = rounds(tournament(count), |_| Vec::new());
            assert_eq!(all.len(), usize::from(count.next_multiple_of(2) - 1));
            let mut pairs = all.concat();
            pairs.sort_unstable();
            let every: Vec<Pair> =
                (0..count).flat_map(|a| (a + 1..count).map(move |b| (a, b))).collect();
            assert_eq!(pairs, every);
        }
    }

    #[test]
    fn pairs_that_cross_between_sockets_take_turns() {
        let socket = |gpu: u16| Shared::Socket(Some(u32::from(gpu / 4)));
        for round in rounds(tournament(8), |(a, b)| vec![socket(a), socket(b)]) {
            let crosses = round.iter().any(|(a, b)| a / 4 != b / 4);
            assert_eq!(round.len(), if crosses { 1 } else { 2 }, "{round:?}");
        }
    }
}
