//! A commented plan that pins what one good node has.

use std::collections::BTreeSet;
use std::fmt::Display;

use rackqual_judge::Judge;
use rackqual_model::build::{Build, FIELDS, PCI, SLOTS, Use, is_numbered, tidy};
use rackqual_model::catalogue::Subject;
use rackqual_model::machine::{NODE, Part};
use rackqual_model::results::CheckResult;
use rackqual_shared::linux::pci_address;

use crate::text::simulated;

const ABOUT: &str = "\
# Test others with:        rackqual run --plan FILE, or rackqual fleet run --plan FILE
# Judge saved runs with:   rackqual report DIR --limits FILE
#
# A node that differs fails, and one on which a pinned value cannot be read is inconclusive.
# Delete a line to let it vary. Under [build], a value may have * in it, or be a list of choices.
";
const ABOUT_PCI: &str = "\
# Every storage, network and graphics device. Delete this table and pci_devices if the nodes number
# their buses differently, as virtual machines may.
";
/// Comments start here, unless a line is longer.
const COLUMN: usize = 44;

/// A TOML string, which nothing that a device says can end.
fn quoted(text: &str) -> String {
    format!("\"{}\"", tidy(text).replace('\\', "\\\\").replace('"', "\\\""))
}

fn line(key: &str, value: impl Display, comment: &str) -> String {
    format!("{:COLUMN$} # {comment}\n", format!("{key} = {value}"))
}

fn table(comment: &str, name: &str, lines: String) -> String {
    if lines.is_empty() { lines } else { format!("\n{comment}[{name}]\n{lines}") }
}

/// The value that all have, if they have one.
fn common<T: PartialEq>(mut values: impl Iterator<Item = Option<T>>) -> Option<T> {
    let first = values.next()??;
    values.all(|value| value.as_ref() == Some(&first)).then_some(first)
}

/// `warnings` are the node's own, which pinning would otherwise hide.
pub fn write(judge: &Judge, results: &[CheckResult], warnings: &[String]) -> String {
    let (header, build) = (&judge.history.header, judge.build());
    let mut text = format!(
        "# The build of {}{}, as its run of {} found it.\n{ABOUT}",
        tidy(&header.node),
        simulated(header.simulated),
        tidy(&header.started)
    );
    text.extend(warnings.iter().map(|it| format!("#\n# That node had a warning: {}\n", tidy(it))));
    text += "\nversion = 1\n";
    // The rails' count and labels depend on it.
    let ports = header.plan.overrides.iter().rfind(|it| it.key.ends_with("ports"));
    text.extend(
        ports.map(|it| line("nic.ports", quoted(&it.value), "the rails, as that run named them")),
    );
    text += &table("", "expect", expectations(judge, results));
    let mut kinds = Vec::from_iter(FIELDS.iter().map(|field| field.kind));
    kinds.dedup();
    text.extend(kinds.into_iter().map(|kind| of_kind(build, kind)));

    let listed = |list, is_pinned: fn(&str, &str) -> bool| -> String {
        let all = build.0.get(list).into_iter().flatten().filter(|(key, it)| is_pinned(key, it));
        all.map(|(key, value)| format!("{} = {}\n", quoted(key), quoted(value))).collect()
    };
    let slots = listed(SLOTS, |_, state| state != "empty");
    text += &table("# The slots that have a DIMM.\n", "build.slots", slots);
    text + &table(ABOUT_PCI, "build.pci", listed(PCI, |address, _| pci_address(address).is_some()))
}

fn expectations(judge: &Judge, results: &[CheckResult]) -> String {
    let (history, machine) = (judge.history, &judge.machine);
    let figure = |part: &Part, name: &str| {
        let own = results.iter().filter(|result| result.device == part.name);
        Some(format!("{:.0}", own.flat_map(|it| &it.metrics).find(|it| it.name == name)?.value))
    };
    // Under MIG, the sizes are a slice's.
    let of_gpus = |value: &dyn Fn(&Part) -> Option<String>| {
        common(
            machine
                .under_test(Subject::Gpu)
                .map(|gpu| value(gpu).filter(|_| !gpu.setup.has_mig_on)),
        )
    };
    // Beside C2C, the PCIe link is narrow by design and carries no copies.
    let link = |gpu: &Part| machine.pcie(gpu.name).filter(|_| gpu.setup.c2c.is_none())?.expected();
    let nvlinks = |gpu: &Part| {
        figure(gpu, "nvlinks_up").or_else(|| Some(machine.nvlinks(gpu.name)?.0.seen.to_string()))
    };
    let units = machine.under_test(Subject::Dpu).map(|dpu| figure(dpu, "dpa_units_started"));
    let memory = |gpu: &Part| Some(gpu.gpu()?.memory_bytes >> 20).filter(|&it| it > 0);
    let all = [
        ("gpus", Some(history.gpus.len().to_string()), "how many the driver lists"),
        ("model", of_gpus(&|gpu| Some(quoted(&gpu.gpu()?.model))), "each one's"),
        (
            "memory",
            of_gpus(&|gpu| Some(format!("\"{} MiB\"", memory(gpu)?))),
            "each must have 90% of this",
        ),
        ("sms", of_gpus(&|gpu| Some(gpu.gpu()?.sm_count.to_string())), "on each GPU"),
        ("pcie_generation", of_gpus(&|gpu| Some(link(gpu)?.generation.to_string())), "under load"),
        ("pcie_width", of_gpus(&|gpu| Some(link(gpu)?.width.to_string())), "lanes"),
        ("nvlinks", of_gpus(&nvlinks), "up on each GPU"),
        ("rails", Some(history.rails().len().to_string()), "RDMA ports for the GPUs"),
        ("dpus", Some(history.dpus.len().to_string()), "each must be named with --dpu"),
        ("dpa_units", common(units), "on each DPU"),
    ];
    let known = all.into_iter().filter_map(|(key, value, comment)| Some((key, value?, comment)));
    known
        .filter(|row| row.1 != "0")
        .map(|(key, value, comment)| line(key, value, comment))
        .collect()
}

/// One table for what all parts of the kind share, and one for each part that has more.
fn of_kind(build: &Build, kind: &str) -> String {
    let mut parts = build.parts_of(kind);
    parts.retain(|part| *part == NODE || is_numbered(part));
    let fields =
        || FIELDS.iter().filter(move |field| field.kind == kind && field.usage != Use::Place);
    let (mut shared, mut told) = (String::new(), BTreeSet::new());
    for field in fields() {
        if let Some(value) = common(parts.iter().map(|part| build.get(part, field.name))) {
            shared += &line(field.name, quoted(value), field.meaning);
            told.insert(field.name);
        }
    }
    let every = if kind == NODE { String::new() } else { format!("# Every {kind}.\n") };
    let mut text = table(&every, &format!("build.{kind}"), shared);
    for part in &parts {
        let own = fields().filter(|field| !told.contains(field.name)).filter_map(|field| {
            Some(line(field.name, quoted(build.get(part, field.name)?), field.meaning))
        });
        let place = build.place_of(part).map(|place| format!("# At {}.\n", tidy(place)));
        text += &table(&place.unwrap_or_default(), &format!("build.{part}"), own.collect());
    }
    text
}
