//! The examination itself, of all but the GPUs' own rows.

use std::path::{Path, PathBuf};

use rackqual_agent::card::{self, Card};
use rackqual_checks::catalogue;
use rackqual_gpu::kmsg;
use rackqual_gpu::management::recording::Recording;
use rackqual_gpu::management::{Listing, Management};
use rackqual_model::catalogue::{Scope, Spec, Subject};
use rackqual_model::fabric::Rail;
use rackqual_model::fabric::discovery::{Wanted, discover};
use rackqual_shared::linux::sysfs::Sysfs;
use rackqual_shared::wire::{DpuMode, Sign};
use rackqual_sim::SimulatedNode;

use super::{Diagnosis, Item, Prospect, State, gpus};

pub fn real() -> Diagnosis {
    let cards = PathBuf::from(std::env::var_os(card::ROOT_VARIABLE).unwrap_or("/".into()));
    let listing = rackqual_gpu::list();
    of(Management::real(), listing, &kmsg::read(u64::MAX), &cards)
}

pub fn simulated(node: &SimulatedNode) -> Diagnosis {
    Diagnosis { simulated: true, ..of(&node.idle(), node.cuda(), &node.kernel_log(0), &node.files) }
}

fn of(machine: &Management, cuda: Listing, log: &[Sign], cards_root: &Path) -> Diagnosis {
    let (cards, bluefields) = (Card::all(cards_root), card::bluefields_on_bus(cards_root).len());
    let (mut items, gpus) = gpus::examine(machine, &cuda);
    items.push(match log.is_empty() {
        false => Item::ok("kernel log", "it can be read"),
        true => Item::new(
            "kernel log",
            State::Limited,
            "it cannot be read, so earlier Xids and the host's own errors are not seen",
            "Run as root or with CAP_SYSLOG, and give a container /dev/kmsg.",
        ),
    });
    let rails = discover(&Sysfs(machine.root.join("sys")), &Wanted::default());
    items.extend(rails_item(&rails));
    items.extend(network(&cards, bluefields, &rails));
    let lacks = |check: &Spec| {
        let has = |subject: &Subject| match subject {
            Subject::Gpu if check.is_between_gpus() => gpus > 1 && check.scope != Scope::Cluster,
            Subject::Gpu => gpus > 0,
            Subject::Dpu => cards.iter().any(Card::is_bluefield),
            Subject::Rail => {
                check.scope != Scope::Fabric && rails.iter().any(|it| it.absence.is_none())
            }
            Subject::Nic => gpus > 0 && !cards.is_empty(),
            Subject::Node => !check.subjects.contains(&Subject::Gpu),
        };
        (!check.subjects.iter().any(has)).then(|| check.needs.into())
    };
    let checks = catalogue()
        .checks
        .iter()
        .map(|check| Prospect { check: check.id.into(), lacks: lacks(check) });
    let recording = Some(Recording::of(machine, cuda, log));
    Diagnosis { schema: 1, simulated: false, items, checks: checks.collect(), recording }
}

fn rails_item(rails: &[Rail]) -> Option<Item> {
    let describe = |rail: &Rail| match (&rail.absence, rail.is_up) {
        (Some(_), _) => format!("{} is missing", rail.name),
        (None, true) => format!("{} is {}", rail.name, rail.device),
        (None, false) => format!("{} is {} (down)", rail.name, rail.device),
    };
    let found = rails.iter().map(describe).collect::<Vec<_>>().join(", ");
    let remedy =
        "Run nic.health. If these are not the ports that jobs use, name those in nic.ports.";
    (!rails.is_empty()).then(|| match rails.iter().all(|rail| rail.is_up) {
        true => Item::ok("rails", found),
        false => Item::new("rails", State::Limited, found, remedy),
    })
}

fn network(cards: &[Card], bluefields_on_bus: usize, rails: &[Rail]) -> Vec<Item> {
    let describe = |card: &Card| {
        let place = format!("{} at {}", card.rdma_device, card.pci_address);
        match card.is_bluefield().then(|| card.mode()) {
            Some(DpuMode::Nic) => {
                Item::ok("BlueField", format!("{place}, in NIC mode, is tested through this host"))
            }
            Some(_) => Item::new(
                "BlueField",
                State::Limited,
                format!("{place} is tested only if it is named"),
                "Install rackqual-agent on its Arm and give --dpu ADDR, or give --dpu local.",
            ),
            None => Item::new(
                "NIC",
                State::Limited,
                format!("{place} carries traffic only if it is named"),
                "Give it with --nic, and a port that receives with --to.",
            ),
        }
    };
    let is_a_rail = |card: &Card| rails.iter().any(|rail| rail.device == card.rdma_device);
    let others = cards.iter().filter(|card| card.is_bluefield() || !is_a_rail(card));
    let mut items: Vec<Item> = others.map(describe).collect();
    let driven = cards.iter().filter(|card| card.is_bluefield()).count();
    if bluefields_on_bus > driven {
        let found = format!("{} on the bus have no RDMA device", bluefields_on_bus - driven);
        items.push(Item::new(
            "BlueField",
            State::Limited,
            found,
            "Load mlx5_ib, and look for mlx5 lines in the kernel's log.",
        ));
    } else if cards.is_empty() {
        items.push(Item::ok("network", "there is no BlueField or ConnectX"));
    }
    items
}
