//! The report for people: the figures, and last, where it stays on screen, the verdict.

use console::Style;
use rackqual_model::build::{FIELDS, Field, Use};
use rackqual_model::codes::Effect;
use rackqual_model::journal::Dpu;
use rackqual_model::machine::NODE;
use rackqual_model::output::printable;
use rackqual_model::results::{CheckResult, Finding, NodeReport, Verdict};
use rackqual_model::units::Unit;

use super::figures::{figures, paths, series};
use super::traffic::{nics, rails, sweeps};
use super::{Report, table};

#[derive(Clone, Copy)]
pub struct Look {
    pub colour: bool,
    /// A row for every device, SM and unit, in place of the worst.
    pub verbose: bool,
}

impl Look {
    pub(super) fn paint(self, verdict: Verdict, text: &str) -> String {
        let style = match verdict {
            Verdict::Pass => Style::new().green(),
            Verdict::Inconclusive => Style::new().yellow().bold(),
            Verdict::Fail => Style::new().red().bold(),
        };
        style.force_styling(self.colour).apply_to(text).to_string()
    }

    pub(super) fn verdict(self, verdict: Verdict) -> String {
        self.paint(verdict, &format!("{verdict:?}").to_uppercase())
    }
}

pub fn render_text(report: &Report, look: Look) -> String {
    let mut paragraphs = Vec::new();
    let in_full = report.fleet.is_none() || look.verbose;
    for (node, results) in report.nodes.iter().zip(&report.results).filter(|_| in_full) {
        paragraphs.extend([
            heading(node),
            build(node, look),
            [devices(node, results), paths(results, node.vendor())].concat(),
            dpus(node),
            rails(node),
            nics(node, results),
            figures(results, look),
            series(results, look),
            sweeps(results, look),
            traces(results, look),
            statuses(|name| node.devices.iter().any(|gpu| gpu.name == name), results, look),
            statuses(|name| node.dpus.iter().any(|dpu| dpu.name == name), results, look),
            statuses(|name| node.nics.iter().any(|nic| nic.name == name), results, look),
            statuses(|name| node.rails.iter().any(|rail| rail.name == name), results, look),
            statuses(|name| name.starts_with("node/"), results, look),
            [coverage(results), skips(results), unknowns(results)].concat(),
            verdict(node, results, look),
        ]);
    }
    if let Some(fleet) = &report.fleet {
        paragraphs.extend(super::fleet::render_text(report, fleet, look));
    }
    let filled = paragraphs.iter().filter(|lines| !lines.is_empty());
    filled.map(|lines| lines.join("\n") + "\n").collect::<Vec<_>>().join("\n")
}

pub(super) fn simulated(is_simulated: bool) -> &'static str {
    if is_simulated { " (simulated)" } else { "" }
}

fn heading(node: &NodeReport) -> Vec<String> {
    let mut lines = vec![match &node.imported {
        Some(source) => {
            format!("Node {}{}, judged only by {source}", node.name, simulated(node.simulated))
        }
        None => format!(
            "Node {}{}, profile {}, seed {}, started {}",
            node.name,
            simulated(node.simulated),
            node.profile,
            node.seed,
            node.started
        ),
    }];
    lines.extend(node.watch.iter().map(|it| format!("Reading {} since {}", it.readings, it.since)));
    lines.extend(node.host.iter().map(|host| {
        let driver = host.driver_version.as_deref().unwrap_or("unknown");
        let (major, minor) = (host.cuda_version / 1000, host.cuda_version % 1000 / 10);
        // A passive run does not start HIP.
        let runtime =
            (major > 0).then(|| format!("{} {major}.{minor}, ", node.vendor().words("CUDA")));
        format!("Driver {driver}, {}rackqual {}", runtime.unwrap_or_default(), node.program)
    }));
    lines.extend(
        node.overrides
            .iter()
            .map(|set| format!("Override: {} = {} ({})", set.key, set.value, set.source)),
    );
    lines.extend(node.unavailable.iter().map(|what| format!("Unavailable: {what}")));
    lines.iter().map(|line| printable(line)).collect()
}

/// Parts that are built alike share a line.
fn build(node: &NodeReport, look: Look) -> Vec<String> {
    let mut kinds = Vec::from_iter(FIELDS.iter().map(|field| field.kind));
    kinds.dedup();
    let mut lines = Vec::new();
    for kind in kinds.into_iter().filter(|&kind| look.verbose || kind == NODE) {
        let is_shown = |field: &&Field| match look.verbose {
            true => field.usage != Use::Place,
            false => ["product", "bios", "bmc", "kernel"].contains(&field.name),
        };
        let facts = |part: &str| {
            let fields = FIELDS.iter().filter(|field| field.kind == kind).filter(is_shown);
            let known = fields
                .filter_map(|it| Some(format!("{} {}", it.name, node.build.get(part, it.name)?)));
            Vec::from_iter(known).join("; ")
        };
        for alike in node.build.parts_of(kind).chunk_by(|a, b| facts(a) == facts(b)) {
            let last = alike[1..].last().map(|last| format!(" to {last}")).unwrap_or_default();
            let facts = Some(facts(alike[0])).filter(|facts| !facts.is_empty());
            lines.extend(facts.map(|it| printable(&format!("Build of {}{last}: {it}", alike[0]))));
        }
    }
    lines
}

fn devices(node: &NodeReport, results: &[CheckResult]) -> Vec<String> {
    let row = |gpu: &rackqual_model::journal::Device| {
        let mine = || results.iter().filter(|result| result.device == gpu.name);
        let link = mine().find_map(|result| result.link?.under_load);
        let buffer = mine().find_map(|result| result.host_buffer).map(|buffer| {
            let place =
                buffer.numa_node.map_or("an unknown node".into(), |node| format!("node {node}"));
            format!("{} pinned on {place}", Unit::Bytes.show(buffer.bytes as f64))
        });
        let cells = [
            gpu.name.clone(),
            gpu.info.model.to_string(),
            gpu.info.pci_address.to_string(),
            format!("serial {}", gpu.info.serial.as_deref().unwrap_or("unknown")),
            gpu.info.uuid.to_string(),
            link.map(|link| link.to_string()).unwrap_or_default(),
            if gpu.selected { buffer.unwrap_or_default() } else { "not selected".into() },
        ];
        cells.iter().map(|cell| printable(cell)).collect()
    };
    table(&node.devices.iter().map(row).collect::<Vec<_>>(), 0..0)
}

fn dpus(node: &NodeReport) -> Vec<String> {
    let row =
        |dpu: &Dpu| {
            let mut cells = vec![dpu.name.clone(), dpu.address.clone()];
            if let Some(contact) = &dpu.contact {
                let info = &contact.info;
                let known = [
                    ("serial", &info.serial),
                    ("firmware", &info.firmware),
                    ("DOCA", &info.doca_version),
                ];
                cells.extend([info.model.to_string(), info.mode.name().into()]);
                cells.extend(known.map(|(what, value)| {
                    format!("{what} {}", value.as_deref().unwrap_or("unknown"))
                }));
            }
            cells.iter().map(|cell| printable(cell)).collect()
        };
    table(&node.dpus.iter().map(row).collect::<Vec<_>>(), 0..0)
}

fn traces(results: &[CheckResult], look: Look) -> Vec<String> {
    let mut lines = Vec::new();
    for result in results.iter().filter(|_| look.verbose) {
        let Some(trace) = &result.trace else { continue };
        lines.push(format!("The last steps of {}'s agent in {}", result.device, result.check));
        lines.extend(
            trace
                .iter()
                .map(|step| format!("  {:10.3} s  x{:<4} {}", step.seconds, step.times, step.name)),
        );
    }
    lines.iter().map(|line| printable(line)).collect()
}

/// A row a device, and a column a check.
fn statuses(is_of_kind: impl Fn(&str) -> bool, results: &[CheckResult], look: Look) -> Vec<String> {
    let results: Vec<&CheckResult> =
        results.iter().filter(|result| is_of_kind(&result.device)).collect();
    let mut rows = Vec::new();
    for own in results.chunk_by(|a, b| a.device == b.device) {
        if rows.is_empty() {
            rows.push(
                [String::new()]
                    .into_iter()
                    .chain(own.iter().map(|result| result.check.into()))
                    .collect(),
            );
        }
        let status = |result: &&CheckResult| {
            result.status.map_or("skipped".into(), |status| look.paint(status, status.as_status()))
        };
        rows.push([printable(&own[0].device)].into_iter().chain(own.iter().map(status)).collect());
    }
    table(&rows, 0..0)
}

fn skips(results: &[CheckResult]) -> Vec<String> {
    let mut groups: Vec<(&str, Vec<&str>, Vec<&str>)> = Vec::new();
    for (result, reason) in
        results.iter().filter_map(|result| Some((result, result.reason.as_deref()?)))
    {
        if groups.iter().all(|group| group.0 != reason) {
            groups.push((reason, Vec::new(), Vec::new()));
        }
        for (_, checks, devices) in groups.iter_mut().filter(|group| group.0 == reason) {
            checks.extend(Some(result.check).filter(|check| !checks.contains(check)));
            devices.extend(
                Some(&*result.device)
                    .filter(|device| *device != "node" && !devices.contains(device)),
            );
        }
    }
    let line = |(reason, checks, devices): (&str, Vec<&str>, Vec<&str>)| {
        let on =
            if devices.is_empty() { String::new() } else { format!(" on {}", devices.join(", ")) };
        printable(&format!("Skipped {}{on}: {reason}", checks.join(", ")))
    };
    groups.into_iter().map(line).collect()
}

/// Devices with the same units share their lines.
fn coverage(results: &[CheckResult]) -> Vec<String> {
    let mut known: Vec<&CheckResult> = results.iter().filter(|it| it.coverage.is_some()).collect();
    known.sort_by_key(|result| result.check);
    let mut lines = Vec::new();
    for group in known.chunk_by(|a, b| (a.check, &a.coverage) == (b.check, &b.coverage)) {
        let Some(units) = &group[0].coverage else { continue };
        let devices = Vec::from_iter(group.iter().map(|result| &*result.device)).join(", ");
        let untested = units.without_a_test.join(", ");
        let missing = units.not_covered.iter().cloned();
        let missing =
            missing.chain((!untested.is_empty()).then(|| format!("{untested} (no test)")));
        let lists = [
            ("covered", units.covered.join(", ")),
            ("not covered", Vec::from_iter(missing).join("; ")),
        ];
        for (what, list) in lists.into_iter().filter(|(_, list)| !list.is_empty()) {
            lines.push(printable(&format!(
                "Units {what} by {} on {devices}: {list}",
                group[0].check
            )));
        }
    }
    lines
}

/// Devices that lack the same signals share a line.
fn unknowns(results: &[CheckResult]) -> Vec<String> {
    let lacking: Vec<&CheckResult> = results
        .iter()
        .filter(|result| !result.unknown.is_empty() && result.status.is_some())
        .collect();
    let line = |group: &[&CheckResult]| {
        let devices: Vec<&str> = group.iter().map(|result| &*result.device).collect();
        let (signals, remedy) = (group[0].unknown.join(", "), group[0].remedy.as_deref());
        printable(&format!(
            "Unknown on {}: {signals}. {}",
            devices.join(", "),
            remedy.unwrap_or("")
        ))
    };
    lacking.chunk_by(|a, b| a.unknown == b.unknown).map(line).collect()
}

fn not_covered(results: &[CheckResult]) -> String {
    let skipped = results.iter().filter(|result| result.status.is_none()).count();
    let unknown: usize = results.iter().map(|result| result.unknown.len()).sum();
    match (skipped, unknown) {
        (0, 0) => String::new(),
        _ => format!(" (checks skipped: {skipped}; signals unknown: {unknown})"),
    }
}

fn verdict(node: &NodeReport, results: &[CheckResult], look: Look) -> Vec<String> {
    let passed = results.iter().filter(|result| result.status == Some(Verdict::Pass)).count();
    let mut lines = vec![format!(
        "{}{}: {}, {passed} of {} checks passed in {:.1} s{}",
        look.verdict(node.verdict),
        simulated(node.simulated),
        printable(&node.name),
        results.iter().filter(|result| result.status.is_some()).count(),
        node.seconds,
        not_covered(results)
    )];
    for (finding, parts) in faults(results) {
        let effect = finding.code.effect();
        let label = match effect {
            Effect::Fail => look.paint(Verdict::Fail, effect.name()),
            Effect::Inconclusive | Effect::Warn => look.paint(Verdict::Inconclusive, effect.name()),
            Effect::Info => effect.name().into(),
        };
        let (code, action) = (finding.code.name(), finding.action());
        let what = printable(&format!("{} {code}: {}", parts.join(", "), finding.message));
        lines.push(format!("  {label} {what}. Next: {action}"));
    }
    lines
}

/// One line a fault, the gravest first: a part's fault counts once however many checks met it,
/// and parts with the very same finding share a line.
pub fn faults(results: &[CheckResult]) -> Vec<(&Finding, Vec<&str>)> {
    let mut faults: Vec<(&Finding, Vec<&str>)> = Vec::new();
    for finding in results.iter().flat_map(|result| &result.findings) {
        let same_code = |first: &Finding| first.code == finding.code;
        if faults.iter().any(|(first, parts)| same_code(first) && parts.contains(&&*finding.device))
        {
            continue;
        }
        match faults
            .iter_mut()
            .find(|(first, _)| same_code(first) && first.message == finding.message)
        {
            Some((_, parts)) => parts.push(&finding.device),
            None => faults.push((finding, vec![&finding.device])),
        }
    }
    faults.sort_by_key(|(finding, _)| std::cmp::Reverse(finding.code.effect()));
    faults
}
