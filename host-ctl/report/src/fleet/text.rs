//! A fleet for people: the groups, and last, where it stays on screen, the verdict with its host lists.

use std::collections::{BTreeSet, HashMap};

use rackqual_fleet::hostlist::fold;
use rackqual_judge::fleet::history::{Outcome, PartHistory};
use rackqual_model::codes::{Code, Effect};
use rackqual_model::output::printable;
use rackqual_model::results::Verdict;

use super::groups::Culprit;
use super::{Cable, Cause, Fleet, NearEnd, Skip, Tally};
use crate::text::simulated;
use crate::{Look, Report, table};

/// The host list always has them all.
const MOST_PARTS_SHOWN: usize = 10;
const MOST_FILES_SHOWN: usize = 20;
const MOST_CODES_SHOWN: usize = 3;

/// Gives paragraphs.
pub fn render(report: &Report, fleet: &Fleet, look: Look) -> Vec<Vec<String>> {
    let mut paragraphs = vec![
        peer_groups(fleet),
        firmware(fleet),
        racks(fleet),
        titled("History by serial number", fleet.history.iter().flat_map(history).collect()),
    ];
    paragraphs.extend(fleet.causes.iter().map(|it| cause(it, look)));
    let skip = |it: &Skip| printable(&format!("{} on {}: {}", it.check, it.hosts.hosts, it.reason));
    paragraphs.extend([cables(fleet), titled("Skipped", fleet.skipped.iter().map(skip).collect())]);
    if !fleet.unread.is_empty() {
        paragraphs.insert(0, vec![printable(&unread(&fleet.unread, look.verbose))]);
    }
    let damaged = fleet.damaged.iter().map(|damage| printable(&damage.error));
    paragraphs
        .extend([titled("Damaged journals", damaged.collect()), verdict(report, fleet, look)]);
    paragraphs
}

pub fn unread(files: &[String], verbose: bool) -> String {
    let (shown, rest) =
        files.split_at(files.len().min(if verbose { usize::MAX } else { MOST_FILES_SHOWN }));
    let more = (!rest.is_empty()).then(|| format!(", and {} more", rest.len()));
    format!(
        "Not read, since they are no journals: {}{}",
        shown.join(", "),
        more.unwrap_or_default()
    )
}

fn titled(title: &str, lines: Vec<String>) -> Vec<String> {
    let title = (!lines.is_empty()).then(|| title.to_owned());
    title.into_iter().chain(lines.iter().map(|line| format!("  {line}"))).collect()
}

fn nodes(count: usize) -> String {
    format!("{count} node{}", if count == 1 { "" } else { "s" })
}

fn peer_groups(fleet: &Fleet) -> Vec<String> {
    let line = |group: &super::PeerGroup| {
        let mut line = format!("{}: {}", nodes(group.nodes), group.kind);
        if !group.compared {
            line += &format!("; too few to tell an outlier: {}", group.hosts);
        }
        printable(&line)
    };
    titled("Like hardware", fleet.peer_groups.iter().map(line).collect())
}

fn failures(tally: &Tally, codes: &[(Code, usize)]) -> [String; 2] {
    let mut told: Vec<String> = codes
        .iter()
        .take(MOST_CODES_SHOWN)
        .map(|(code, count)| format!("{count} {}", code.name()))
        .collect();
    told.extend((codes.len() > MOST_CODES_SHOWN).then(|| "others".into()));
    [format!("{} of {} failed", tally.failed.count, tally.nodes), told.join(", ")]
}

fn firmware(fleet: &Fleet) -> Vec<String> {
    let mut rows = Vec::new();
    for versions in fleet.firmware.chunk_by(|a, b| a.component == b.component) {
        for (rank, group) in versions.iter().enumerate() {
            let mut row = vec![group.component.into(), printable(&group.version)];
            let [count, codes] = failures(&group.tally, &group.codes);
            row.push(count);
            // With one version, its failures are the fleet's. The commonest needs no list of its own.
            if versions.len() > 1 {
                let failed = Some(&group.tally.failed.hosts).filter(|hosts| !hosts.is_empty());
                let failed = failed.map(|hosts| format!("failed {hosts}"));
                let all = (rank > 0).then(|| format!("all {}", group.hosts));
                row.extend([codes, Vec::from_iter(failed.into_iter().chain(all)).join("  ")]);
            }
            rows.push(row);
        }
    }
    titled("By firmware", table(&rows, 2..3))
}

fn racks(fleet: &Fleet) -> Vec<String> {
    let troubled = fleet.racks.iter().filter(|rack| rack.tally.passed.count < rack.tally.nodes);
    let row = |rack: &super::Rack| {
        let lists: Vec<String> =
            host_lists(&rack.tally).map(|(word, hosts)| format!("{word} {hosts}")).collect();
        let [count, codes] = failures(&rack.tally, &rack.codes);
        vec![printable(&rack.rack), count, codes, lists.join("  ")]
    };
    let mut lines = table(&troubled.map(row).collect::<Vec<_>>(), 1..2);
    if let clean @ 1.. = fleet.racks.len() - lines.len() {
        lines.push(format!("Every node passed in {clean} of {} racks", fleet.racks.len()));
    }
    titled("By rack", lines)
}

/// Never cut short, since it is a list of work.
fn cables(fleet: &Fleet) -> Vec<String> {
    let row = |cable: &Cable| {
        let far = cable.far_end.as_ref().map_or("switch unknown".into(), ToString::to_string);
        let near = match &cable.near_end {
            Some(NearEnd { node, rack, rail, device, port, .. }) => {
                let rack = rack.as_ref().map(|rack| format!(" in {rack}")).unwrap_or_default();
                [
                    format!("{node}{rack}{}", simulated(cable.simulated)),
                    format!("{rail} ({device} port {port})"),
                ]
            }
            None => [format!("its uplinks{}", simulated(cable.simulated)), String::new()],
        };
        [&far, &near[0], &near[1], cable.code.name()].map(printable).into()
    };
    titled("Cables", table(&fleet.cables.iter().map(row).collect::<Vec<_>>(), 0..0))
}

fn history(part: &PartHistory) -> Vec<String> {
    let offence = match part.failures {
        1 => "failed once".into(),
        times => format!("repeat offender, failed {times} times"),
    };
    let outcome = match part.outcome {
        Outcome::Failing => "still failing",
        Outcome::Unproven => "not cleared since",
        Outcome::Waived => "waived",
        Outcome::Mended => "passes now",
        Outcome::Replaced => "replaced",
    };
    let mut title = format!("{}{}: {offence}; {outcome}", part.serial, simulated(part.simulated));
    if let Some(change) = &part.change {
        let [before, after] = [change.before, change.after].map(|it| change.unit.show(it.into()));
        title += &format!("; {} went from {before} to {after}", change.metric);
    }
    let row = |run: &super::history::Sighting| {
        let codes: Vec<&str> = run.codes.iter().map(|code| code.name()).collect();
        let other = if run.serial == part.serial { "" } else { &run.serial };
        let cells =
            [&run.started, &run.node, &run.device, run.verdict.name(), &codes.join(", "), other];
        cells.map(printable).into()
    };
    titled(&printable(&title), table(&part.runs.iter().map(row).collect::<Vec<_>>(), 0..0))
}

/// A node's parts with one message share a row, and so do the nodes behind one leaf or path.
fn rows_of(culprits: &[Culprit]) -> Vec<Vec<&Culprit>> {
    let (mut rows, mut places) = (Vec::<Vec<&Culprit>>::new(), HashMap::new());
    for culprit in culprits {
        let owner = if culprit.is_shared { &culprit.part } else { &culprit.node };
        let place = *places.entry((owner, &culprit.message)).or_insert(rows.len());
        rows.extend((place == rows.len()).then(Vec::new));
        rows[place].push(culprit);
    }
    rows
}

fn cause(cause: &Cause, look: Look) -> Vec<String> {
    let colour =
        if cause.code.effect() == Effect::Fail { Verdict::Fail } else { Verdict::Inconclusive };
    let check = cause.check.map(|check| format!(" in {check}")).unwrap_or_default();
    let title = format!(
        "{} {}{check}, {}: {}",
        look.paint(colour, cause.effect),
        cause.code.name(),
        nodes(cause.hosts.count),
        cause.hosts.hosts
    );
    let shown = if look.verbose { usize::MAX } else { MOST_PARTS_SHOWN };
    let alike = rows_of(&cause.parts);
    let rows = alike.iter().take(shown).map(|alike| {
        let hosts = fold(BTreeSet::from_iter(alike.iter().map(|it| &*it.node)));
        let mut parts: Vec<&str> = alike.iter().map(|it| &*it.part).collect();
        parts.dedup();
        let hosts = hosts + simulated(alike[0].simulated);
        [&hosts, &parts.join(", "), &alike[0].message].map(|cell| printable(cell)).into()
    });
    let mut lines = table(&rows.collect::<Vec<_>>(), 0..0);
    if let more @ 1.. = alike.len() - lines.len() {
        lines.push(format!("and {more} more, which --verbose shows"));
    }
    lines.push(format!("Next: {}", cause.action));
    titled(&title, lines)
}

/// Of the nodes that did not pass.
fn host_lists(tally: &Tally) -> impl Iterator<Item = (&'static str, &str)> {
    let lists = [
        ("failed", &tally.failed),
        ("inconclusive", &tally.inconclusive),
        ("never heard from", &tally.never_heard_from),
    ];
    lists.into_iter().filter(|(_, list)| list.count > 0).map(|(word, list)| (word, &*list.hosts))
}

fn verdict(report: &Report, fleet: &Fleet, look: Look) -> Vec<String> {
    let Tally { passed, failed, inconclusive, never_heard_from, .. } = &fleet.tally;
    let mut title = format!(
        "{}{}: {} passed, {} failed, {} inconclusive, {} never heard from",
        look.verdict(report.verdict),
        simulated(report.simulated),
        passed.count,
        failed.count,
        inconclusive.count,
        never_heard_from.count
    );
    match fleet.damaged.len() {
        0 => {}
        1 => title += "; 1 journal is damaged",
        count => title += &format!("; {count} journals are damaged"),
    }
    let is_mixed = report.simulated && fleet.tally.simulated.count < report.nodes.len();
    let lists = (passed.count > 0)
        .then_some(("passed", &*passed.hosts))
        .into_iter()
        .chain((fleet.repaired.count > 0).then_some(("repaired", &*fleet.repaired.hosts)))
        .chain(host_lists(&fleet.tally))
        .chain(is_mixed.then_some(("simulated", &*fleet.tally.simulated.hosts)));
    let rows: Vec<_> = lists.map(|(word, hosts)| format!("{word}: {hosts}")).collect();
    titled(&title, rows)
}
