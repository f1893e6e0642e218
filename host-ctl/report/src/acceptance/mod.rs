//! A fleet's acceptance record: a page with no script, to print and to sign.

mod coverage;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::PathBuf;

use quick_xml::escape::escape;
use rackqual_checks::catalogue;
use rackqual_fleet::FABRIC_ROSTER;
use rackqual_fleet::hostlist::fold;
use rackqual_model::codes::{Code, Effect};
use rackqual_model::output::printable;
use rackqual_model::{journal, waiver};
use rayon::prelude::*;

use self::coverage::{Evidence, Outcome};
use crate::checksum::sha256_of;
use crate::fleet::{Fleet, Source, natural_order};
use crate::text::simulated;
use crate::{Report, faults};

const STYLE: &str = include_str!("record.css");

type Rows = Vec<Vec<String>>;

/// A line break in a cell stays one. Text from users and devices has had its own spelled out.
fn lines<T: AsRef<str>>(all: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(all.into_iter().map(|line| printable(line.as_ref()))).join("\n")
}

fn row<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(printable).into()
}

fn table(id: &str, title: &str, about: &str, headings: &[&str], rows: Rows) -> String {
    let cells = |tag: &str, all: &mut dyn Iterator<Item = &str>| {
        let cells =
            all.map(|cell| format!("<{tag}>{}</{tag}>", escape(cell).replace(',', ",<wbr>")));
        format!("<tr>{}</tr>\n", String::from_iter(cells))
    };
    let about = if about.is_empty() { String::new() } else { format!("<p>{about}</p>") };
    if rows.is_empty() {
        return format!("<h2>{title}</h2>\n<p id=\"{id}\">None.</p>\n");
    }
    let head = cells("th", &mut headings.iter().copied());
    let body = rows.iter().map(|row| cells("td", &mut row.iter().map(String::as_str)));
    let body = String::from_iter(body);
    format!("<h2>{title}</h2>{about}\n<table id=\"{id}\"><thead>{head}</thead>{body}</table>\n")
}

/// `report` must have been gathered with `Keep::Record`. `criteria` are any files that it was judged
/// by, besides the journals.
pub fn write(report: &Report, criteria: &[PathBuf], out: &mut impl Write) -> io::Result<()> {
    let fleet = report.fleet.as_ref().ok_or_else(|| io::Error::other("it is no fleet's report"))?;
    let nodes = Evidence::all(report);
    let mark = if report.simulated { " (SIMULATED: not a test of real hardware)" } else { "" };
    let (verdict, tally) = (report.verdict.name().to_uppercase(), &fleet.tally);
    let starts = BTreeSet::from_iter(fleet.sources.iter().map(|source| &*source.started));
    let period = starts.first().zip(starts.last());
    let period = period
        .map(|(first, last)| format!("The first run began at {first}, and the last at {last}."));
    let signers =
        ["Tested by", "For the supplier", "Accepted by"].map(|who| row([who, "", "", ""]));
    let sections = [
        table("verdicts", "Verdicts", "", &["Verdict", "Count", "Nodes"], verdicts(fleet)),
        table("causes", "Findings that stand", "", &["Finding", "Meaning", "Nodes"], causes(fleet)),
        table("waivers", "Waivers", "", &["Node", "Part", "Waiver"], waivers(&nodes)),
        table("plans", "Plans", "", &["Profile", "Checks and settings", "Nodes"], plans(fleet)),
        table(
            "coverage",
            "What was covered",
            "Counts are of nodes, each by its newest result on the parts that it has now.",
            &["Check", "Tests", "Pass", "Fail", "Inconclusive", "Waived", "Not run"],
            covered(&nodes, tally.nodes),
        ),
        table("gaps", "What was not covered", "", &["Checks", "Why", "Nodes"], gaps(&nodes, fleet)),
        table("versions", "Versions", "", &["Component", "Version", "Nodes"], versions(fleet)),
        table(
            "signatures",
            "Signatures",
            "",
            &["Role", "Name", "Date", "Signature"],
            signers.into(),
        ),
        table(
            "nodes",
            "Nodes",
            "",
            &["Node", "Verdict", "Serial numbers"],
            each_node(&nodes, fleet),
        ),
        table(
            "sums",
            "Checksums",
            "Every journal, and each other file that the verdicts rest on, as sha256sum gives it.",
            &["SHA-256", "File"],
            checksums(fleet, criteria),
        ),
    ];
    write!(
        out,
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Acceptance record: {verdict}{mark}</title>
<style>{STYLE}</style>
</head>
<body>
<h1>Acceptance record</h1>
<p>Made by rackqual {} at {}.</p>
<p>{}</p>
<p class="verdict">{verdict}{mark}: {} of {} nodes passed</p>
{}</body>
</html>
"#,
        env!("CARGO_PKG_VERSION"),
        journal::now(),
        escape(printable(&period.unwrap_or_default())),
        tally.passed.count,
        tally.nodes,
        sections.concat()
    )
}

fn verdicts(fleet: &Fleet) -> Rows {
    let tally = &fleet.tally;
    let lists = [
        ("Passed", &tally.passed),
        ("Of those, repaired", &fleet.repaired),
        ("Failed", &tally.failed),
        ("Inconclusive", &tally.inconclusive),
        ("Never heard from", &tally.never_heard_from),
        ("Simulated", &tally.simulated),
    ];
    let lists = lists.into_iter().filter(|(_, list)| list.count > 0);
    lists.map(|(word, list)| row([word, &list.count.to_string(), &list.hosts])).collect()
}

fn causes(fleet: &Fleet) -> Rows {
    let causes = fleet.causes.iter().filter(|cause| cause.code != Code::Waived).map(|cause| {
        row([
            &format!("{} ({})", cause.code.name(), cause.effect),
            cause.meaning,
            &cause.hosts.hosts,
        ])
    });
    let damaged = fleet.damaged.iter().map(|damage| {
        row(["A damaged file", &damage.error, damage.node.as_deref().unwrap_or("unknown")])
    });
    causes.chain(damaged).collect()
}

fn waivers(nodes: &[Evidence]) -> Rows {
    let mut rows = Rows::new();
    for evidence in nodes {
        let findings = evidence.results().iter().flat_map(|result| &result.findings);
        let waived =
            findings.filter(|it| it.code == Code::Waived).map(|it| (&it.device, &it.message));
        let waived = BTreeSet::from_iter(waived).into_iter();
        rows.extend(waived.map(|(part, message)| row([&evidence.node.name, part, message])));
    }
    rows
}

/// The same words are one row, with all their nodes.
fn by_words<'a>(all: impl Iterator<Item = ([String; 2], &'a str)>) -> Rows {
    let mut hosts: BTreeMap<[String; 2], BTreeSet<&str>> = BTreeMap::new();
    for (words, node) in all {
        hosts.entry(words).or_default().insert(node);
    }
    let row =
        |([first, second], nodes): ([String; 2], _)| vec![first, second, lines([fold(nodes)])];
    hosts.into_iter().map(row).collect()
}

fn plans(fleet: &Fleet) -> Rows {
    by_words(fleet.sources.iter().map(|source| {
        let Source { terms, node, simulated: is_simulated, has_baseline, .. } = source;
        let settings = terms.overrides.iter().filter(|set| !set.is("profile") && !set.is("checks"));
        let settings = settings.map(|set| format!("{} = {}", set.key, set.value));
        let settings =
            settings.chain(terms.pins_and_commands().map(|(key, it)| format!("{key} = {it}")));
        let baseline = has_baseline.then(|| "Judged against a baseline".into());
        let plan = lines([terms.checks.join(", ")].into_iter().chain(settings).chain(baseline));
        ([format!("{}{}", terms.profile, simulated(*is_simulated)), plan], &**node)
    }))
}

fn covered(nodes: &[Evidence], expected: usize) -> Rows {
    let mut rows = Rows::new();
    for check in &catalogue().checks {
        let all = Vec::from_iter(nodes.iter().filter_map(|node| node.outcome(check.id)));
        let outcomes = [Outcome::Pass, Outcome::Fail, Outcome::Inconclusive, Outcome::Waived];
        let counts = outcomes.map(|outcome| all.iter().filter(|&&it| it == outcome).count());
        let counts = counts.into_iter().chain([expected - all.len()]).map(|it| it.to_string());
        let cells = row([check.id, check.summary]).into_iter().chain(counts);
        rows.extend((!all.is_empty()).then(|| cells.collect()));
    }
    rows
}

fn gaps(nodes: &[Evidence], fleet: &Fleet) -> Rows {
    let words = ["Every check", "There is no journal of the node"].map(String::from);
    let mut all = Vec::from_iter(fleet.unheard.iter().map(|node| (words.clone(), &**node)));
    for evidence in nodes {
        let mut checks_by_gap: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        checks_by_gap.extend(evidence.node.unavailable.iter().map(|it| (it.clone(), Vec::new())));
        for check in &catalogue().checks {
            let gaps = evidence.gaps(check.id);
            let is_left_out = gaps.is_empty() && evidence.outcome(check.id).is_none();
            let told = gaps
                .into_iter()
                .map(|(gap, parts)| format!("On {}, {gap}", Vec::from_iter(parts).join(", ")));
            for gap in told.chain(is_left_out.then(|| "Not run".into())) {
                checks_by_gap.entry(gap).or_default().push(check.id);
            }
        }
        let each =
            checks_by_gap.into_iter().map(|(gap, checks)| [checks.join(", "), printable(&gap)]);
        all.extend(each.map(|words| (words, &*evidence.node.name)));
    }
    by_words(all.into_iter())
}

fn versions(fleet: &Fleet) -> Rows {
    let programs =
        fleet.sources.iter().map(|it| (["rackqual".into(), printable(&it.program)], &*it.node));
    let firmware = fleet.firmware.iter().map(|it| row([it.component, &it.version, &it.hosts]));
    by_words(programs).into_iter().chain(firmware).collect()
}

fn each_node(nodes: &[Evidence], fleet: &Fleet) -> Rows {
    let place = |name: &str| {
        let rack = fleet.rack_of.get(name).map(|rack| format!("rack {rack}"));
        lines([name.to_owned()].into_iter().chain(rack))
    };
    let heard = nodes.iter().map(|evidence| {
        let Evidence { node, extra, .. } = evidence;
        let repaired = if extra.is_repaired { ", after a repair" } else { "" };
        let verdict = node.verdict.name().to_uppercase() + simulated(node.simulated) + repaired;
        let mut told = vec![verdict, format!("Last run: {}", node.profile), node.started.clone()];
        for (finding, parts) in faults(evidence.results()) {
            let line = format!("{} on {}", finding.code.name(), parts.join(", "));
            told.extend((finding.code.effect() > Effect::Info).then_some(line));
        }
        // A part's name stays on one line with its number.
        let serials = evidence.serials().into_iter().map(|(part, it)| format!("{part}\u{a0}{it}"));
        let serials = lines([Vec::from_iter(serials).join(", ")]);
        (&node.name, vec![place(&node.name), lines(told), serials])
    });
    let unheard = fleet.unheard.iter();
    let unheard =
        unheard.map(|name| (name, vec![place(name), "NEVER HEARD FROM".into(), "".into()]));
    let mut rows = Vec::from_iter(heard.chain(unheard));
    rows.sort_by_cached_key(|(name, _)| natural_order(name));
    rows.into_iter().map(|(_, row)| row).collect()
}

fn checksums(fleet: &Fleet, criteria: &[PathBuf]) -> Rows {
    let mut files: BTreeSet<PathBuf> = criteria.iter().cloned().collect();
    files.extend(fleet.damaged.iter().map(|damage| damage.journal.clone().into()));
    for Source { journal, .. } in &fleet.sources {
        files.insert(journal.clone());
        files.extend(Some(waiver::path_beside(journal)).filter(|path| path.exists()));
        files.extend(Some(journal.with_file_name(FABRIC_ROSTER)).filter(|path| path.exists()));
    }
    let sum = |path: &PathBuf| {
        // A pipe would never end.
        let sum = Some(path).filter(|path| path.is_file()).and_then(|path| sha256_of(path).ok());
        row([sum.as_deref().unwrap_or("cannot be read"), &path.to_string_lossy()])
    };
    files.par_iter().map(sum).collect()
}
