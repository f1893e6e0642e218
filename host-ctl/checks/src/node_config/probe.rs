//! Reading the build, in a worker that creates no CUDA context.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rackqual_gpu::Result;
use rackqual_model::build::{self, BUILT, Facts, PCI, SLOTS, facts};
use rackqual_model::fabric::discovery::{Wanted, discover};
use rackqual_model::machine::NODE;
use rackqual_model::names::gpu_label;
use rackqual_model::record::Kind;
use rackqual_shared::linux::build::{Acs, on_or_off};
use rackqual_shared::linux::sysfs::Sysfs;
use rackqual_shared::wire::task::Awaits;
use serde::{Deserialize, Serialize};

use crate::bench::HostBench;

pub static READ: Kind<Question> = Kind::new("read_build");

/// So that the longest facts fit one message.
const FACTS_IN_A_MESSAGE: usize = 18;
/// A sound BMC answers in a few hundredths of a second.
const PATIENCE_WITH_THE_BMC: Duration = Duration::from_secs(2);
/// Two devices that share this many bridges, a root port and a switch's upper port, share a switch.
const BRIDGES_TO_A_SWITCH: usize = 2;

#[derive(Serialize, Deserialize)]
pub struct Question {
    /// By label.
    pub gpus_left_out: Vec<String>,
    pub rails: Rails,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rails {
    /// Each one's label and PCI address.
    Known(Vec<(String, String)>),
    /// No other check of the run has looked for them.
    ToFind(Wanted),
}

pub fn read(bench: &mut HostBench, question: &Question) -> Result<()> {
    let (sysfs, (sender, bmc)) = (bench.platform.node.sysfs(), mpsc::channel());
    let own = Sysfs(sysfs.0.clone());
    let _or_it_stays_unknown =
        thread::Builder::new().spawn(move || sender.send(own.bmc_firmware()));

    bench.controller.step("the host's build", 0.0, Awaits::Software)?;
    report(bench, NODE, facts(sysfs.host_facts()))?;
    processors(bench, &sysfs)?;
    dimms(bench, &sysfs)?;
    // A guest's volumes are attached and detached in normal use.
    let has_fixed_storage = !sysfs.is_virtual();
    if has_fixed_storage {
        disks(bench, &sysfs)?;
    }
    if let Some(mut devices) = sysfs.pci_tree() {
        devices.retain(|(_, what)| has_fixed_storage || !what.starts_with("storage"));
        report(bench, PCI, facts(devices.iter().map(|(address, it)| (address, Some(it)))))?;
        count(bench, "pci_devices", devices.len())?;
    }
    let rails = rails_and_cards(bench, &sysfs, &question.rails)?;
    gpus(bench, &sysfs, question, &rails)?;

    bench.controller.step("Fabric Manager and the BMC", 0.9, Awaits::Software)?;
    let said = bench.platform.node.output_of("nv-fabricmanager", &["--version"]);
    let version = said.as_ref().and_then(|it| it.split_once("version is")?.1.split(':').nth(1));
    let version = version.and_then(|it| it.split_whitespace().next());
    let bmc = bmc.recv_timeout(PATIENCE_WITH_THE_BMC).ok().flatten();
    report(bench, NODE, facts([("fabric_manager", version), ("bmc", bmc.as_deref())]))
}

fn report(bench: &mut HostBench, part: &str, facts: Facts) -> Result<()> {
    let mut each = facts.into_iter().peekable();
    while each.peek().is_some() {
        let some = each.by_ref().take(FACTS_IN_A_MESSAGE).collect();
        bench.controller.observe(BUILT.with((part.into(), some)))?;
    }
    Ok(())
}

/// It follows the parts that it counts, and so says that none was left out.
fn count(bench: &mut HostBench, name: &str, parts: usize) -> Result<()> {
    report(bench, NODE, facts([(name, Some(parts.to_string()))]))
}

fn processors(bench: &mut HostBench, sysfs: &Sysfs) -> Result<()> {
    let sockets = sysfs.sockets();
    for (number, (socket, cpu)) in sockets.iter().zip(sysfs.processors(&sockets)).enumerate() {
        let threads = Some(socket.cpus.len().to_string());
        let all = [("cpu", cpu.model), ("microcode", cpu.microcode), ("threads", threads)];
        report(bench, &format!("socket{number}"), facts(all))?;
    }
    let filled = (!sockets.is_empty()).then(|| sockets.len().to_string());
    report(bench, NODE, facts([("sockets", filled), ("smt", sysfs.has_smt().map(on_or_off))]))
}

fn in_gibibytes(bytes: u64) -> String {
    format!("{} GiB", (bytes >> 20) as f64 / 1024.0)
}

fn dimms(bench: &mut HostBench, sysfs: &Sysfs) -> Result<()> {
    let slots = sysfs.dimm_slots();
    if slots.is_empty() {
        return Ok(());
    }
    for (number, slot) in slots.iter().filter_map(|slot| Some((slot.number?, slot))) {
        let mut all = vec![("slot", Some(slot.label.clone())), ("size", Some("empty".into()))];
        if slot.bytes > 0 {
            all.extend([
                ("size", Some(in_gibibytes(slot.bytes))),
                ("type", slot.kind.clone()),
                ("speed", slot.speed.map(|speed| format!("{speed} MT/s"))),
                ("part_number", slot.part_number.clone()),
            ]);
        }
        report(bench, &format!("dimm{number}"), facts(all))?;
    }
    let states =
        slots.iter().map(|it| (&it.label, Some(if it.bytes > 0 { "full" } else { "empty" })));
    report(bench, SLOTS, facts(states))?;
    let bytes = slots.iter().fold(0, |sum: u64, slot| sum.saturating_add(slot.bytes));
    let full = slots.iter().filter(|slot| slot.bytes > 0).count();
    report(
        bench,
        NODE,
        facts([("dimms", Some(full.to_string())), ("memory", Some(in_gibibytes(bytes)))]),
    )
}

fn disks(bench: &mut HostBench, sysfs: &Sysfs) -> Result<()> {
    let disks = sysfs.disks();
    for disk in &disks {
        let size = Some(format!("{:.0} GB", disk.bytes() as f64 / 1e9));
        let all = [
            ("address", &disk.pci_address),
            ("model", &disk.model),
            ("firmware", &disk.firmware),
            ("size", &size),
        ];
        report(
            bench,
            &format!("disk{}", disk.number),
            facts(all.map(|(name, it)| (name, it.as_ref()))),
        )?;
    }
    count(bench, "disks", disks.len())
}

/// Gives each rail's label and PCI address.
fn rails_and_cards(
    bench: &mut HostBench,
    sysfs: &Sysfs,
    rails: &Rails,
) -> Result<Vec<(String, String)>> {
    let mut placed = Vec::new();
    match rails {
        Rails::Known(all) => placed.clone_from(all),
        Rails::ToFind(wanted) => {
            for rail in discover(sysfs, wanted).into_iter().filter(|rail| rail.absence.is_none()) {
                report(bench, &rail.name, build::of_rail(&rail))?;
                placed.extend(rail.pci_address.map(|address| (rail.name, address)));
            }
        }
    }
    let card_of = |function: &str| function.split('.').next().unwrap_or_default().to_owned();
    let mut cards = BTreeMap::new();
    for (address, own) in sysfs.rdma_functions() {
        for (rail, _) in placed.iter().filter(|rail| rail.1 == address) {
            report(bench, rail, facts(own.clone()))?;
        }
        if placed.iter().all(|rail| card_of(&rail.1) != card_of(&address)) {
            let place = ("address", Some(address.clone()));
            cards.entry(card_of(&address)).or_insert(facts(own.into_iter().chain([place])));
        }
    }
    let all = cards.len();
    for (number, card) in cards.into_values().enumerate() {
        report(bench, &format!("card{number}"), card)?;
    }
    count(bench, "cards", all).map(|()| placed)
}

fn gpus(
    bench: &mut HostBench,
    sysfs: &Sysfs,
    question: &Question,
    rails: &[(String, String)],
) -> Result<()> {
    bench.controller.step("the driver", 0.5, Awaits::Software)?;
    let management = bench.platform.node.readers();
    bench.controller.step("the GPUs' build", 0.6, Awaits::Hardware)?;
    report(bench, NODE, facts([("driver", management.driver_version())]))?;
    let gpus = management.numbered();
    let of_gpus: Vec<_> = gpus.iter().map(|(_, address)| sysfs.bridges_above(address)).collect();
    let of_rails: Vec<_> = rails.iter().map(|(_, address)| sysfs.bridges_above(address)).collect();
    for ((rail, _), own) in rails.iter().zip(&of_rails) {
        report(bench, rail, facts([("acs", acs(sysfs, own, of_gpus.iter()))]))?;
    }
    for ((number, address), own) in gpus.iter().zip(&of_gpus) {
        let label = gpu_label(*number);
        if !question.gpus_left_out.contains(&label) {
            let acs = acs(sysfs, own, of_gpus.iter().chain(&of_rails));
            let place = [("address", Some(address.clone())), ("acs", acs)];
            report(bench, &label, facts(management.gpu_facts(address).into_iter().chain(place)))?;
        }
    }
    Ok(())
}

/// On the bridges between a device and each switch that it shares with a peer. Above that switch,
/// traffic is on its way to the CPU anyway. A device is given as the bridges above it.
fn acs<'a>(
    sysfs: &Sysfs,
    own: &[String],
    peers: impl Iterator<Item = &'a Vec<String>>,
) -> Option<String> {
    let shared = peers.map(|peer| own.iter().zip(peer).take_while(|(a, b)| a == b).count());
    let Some(first) = shared.filter(|it| (BRIDGES_TO_A_SWITCH..own.len()).contains(it)).min()
    else {
        return Some("no shared switch".into());
    };
    let each = own[first..].iter().map(|bridge| Some((sysfs.acs(bridge)?, bridge)));
    Some(match each.collect::<Option<Vec<_>>>()?.into_iter().max()? {
        (Acs::Off, _) => on_or_off(false),
        (Acs::DirectWithAts, _) => "direct with ATS".into(),
        (Acs::Redirects, bridge) => format!("redirects at {bridge}"),
    })
}
