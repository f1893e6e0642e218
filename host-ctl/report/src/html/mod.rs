//! One page that needs no network. Its script draws it from the data inside it, and sets all text as
//! text.

mod detail;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
pub use detail::pack;
use rackqual_checks::catalogue;
use rackqual_model::catalogue::Role;
use rackqual_model::codes::Effect;
use rackqual_model::metric::Axis;
use rackqual_model::results::{CheckResult, NodeReport, Verdict};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::fleet::{Earlier, Extra};
use super::text::simulated;
use super::{Report, faults};

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = concat!(
    include_str!("common.js"),
    include_str!("view.js"),
    include_str!("finder.js"),
    include_str!("charts.js"),
    include_str!("timeline.js"),
    include_str!("fleet.js"),
    include_str!("racks.js"),
    include_str!("fabric.js"),
    include_str!("parts.js"),
    include_str!("figures.js"),
    include_str!("node.js"),
    include_str!("start.js"),
);
/// Past this, the figures of the nodes that least need a look are left out.
const MOST_BYTES: usize = 14_500_000;
const MOST_EARLIER_RUNS: usize = 12;

pub fn write(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let hash = BASE64_STANDARD.encode(digest(&SHA256, SCRIPT.as_bytes()));
    let verdict = report.verdict.name().to_uppercase() + simulated(report.simulated);
    write!(
        out,
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{hash}'">
<title>{verdict}: rackqual</title>
<style>{STYLE}</style>
</head>
<body>
<main><noscript>{verdict}. The rest of this report needs JavaScript.</noscript></main>
<script id="data" type="application/json">"#
    )?;
    // Only a `<` can end the element early, and in JSON it can only be inside a string.
    out.write_all(data(report).to_string().replace('<', r"\u003c").as_bytes())?;
    write!(out, "</script>\n<script>{SCRIPT}</script>\n</body>\n</html>\n")
}

fn data(report: &Report) -> Value {
    let codes: BTreeMap<&str, Value> = catalogue()
        .codes()
        .map(|code| (code.name(), json!({"effect": code.effect().name(), "action": code.action()})))
        .collect();
    let burn_ins = catalogue().checks.iter().filter(|check| is_a_burn_in(check.id));
    let metrics = catalogue().checks.iter().flat_map(|check| &check.metrics).map(|metric| {
        json!({
            "name": metric.name,
            "unit": metric.unit,
            "meaning": metric.meaning,
            "axis": metric.axis,
            "isByUnit": matches!(metric.axis, Some(Axis::Units(_))),
            "lowerIsBetter": metric.unit.lower_is_better(),
        })
    });
    let mut nodes: Vec<Value> = report
        .nodes
        .iter()
        .zip(&report.results)
        .map(|(node, results)| summary(node, results))
        .collect();
    for (node, extra) in nodes.iter_mut().zip(report.fleet.iter().flat_map(|fleet| &fleet.extras)) {
        add_history(node, extra);
    }
    let racks = report.fleet.as_ref().map(|fleet| BTreeMap::from_iter(&fleet.rack_of));
    let mut data = json!({
        "verdict": report.verdict,
        "simulated": report.simulated,
        "fleet": report.fleet,
        "racks": racks.map(Vec::from_iter),
        "codes": codes,
        "burnIns": Value::from_iter(burn_ins.map(|check| check.id)),
        "metrics": metrics.collect::<Vec<_>>(),
    });
    data["nodes"] = nodes.into();
    add_details(report, &mut data);
    data
}

/// What the fleet's verdicts may have changed since the node's figures were packed.
fn summary(node: &NodeReport, results: &[CheckResult]) -> Value {
    let findings = faults(results).into_iter().map(|(finding, parts)| {
        let mut own = json!({"code": finding.code, "parts": parts, "message": finding.message});
        if finding.action() != finding.code.action() {
            own["action"] = finding.action().into();
        }
        own
    });
    let failed = results.iter().filter_map(|result| {
        let status = result.status.filter(|&status| status != Verdict::Pass)?;
        Some((result.check, &result.device, status.as_status()))
    });
    json!({
        "name": node.name,
        "verdict": node.verdict,
        "simulated": node.simulated,
        "started": node.started,
        "profile": node.profile,
        "hasBurnIn": results.iter().any(|result| is_a_burn_in(result.check)),
        "rails": Value::from_iter(node.rails.iter().map(|rail| &*rail.name)),
        "findings": findings.collect::<Vec<_>>(),
        "statuses": failed.collect::<Vec<_>>(),
    })
}

fn is_a_burn_in(check: &str) -> bool {
    catalogue().check(check).is_some_and(|check| check.role == Role::BurnIn)
}

fn add_history(node: &mut Value, extra: &Extra) {
    node["journal"] = extra.journal.to_string_lossy().into();
    node["group"] = extra.peer_group.into();
    if let Some(journal) = &extra.fabric_journal {
        node["fabricJournal"] = journal.to_string_lossy().into();
    }
    let is_current =
        |journal| journal == &extra.journal || Some(journal) == extra.fabric_journal.as_ref();
    let mut told = BTreeSet::new();
    let standing = extra.open.iter().filter(|it| !is_current(&it.journal));
    let standing = standing.filter(|it| told.insert((it.check, it.code, &it.part_now))).map(|it| {
        let journal = it.journal.to_string_lossy();
        json!({"check": it.check, "code": it.code, "part": it.part_now, "fails": it.fails, "journal": journal})
    });
    let standing = Vec::from_iter(standing);
    if !standing.is_empty() {
        node["standing"] = standing.into();
    }
    if !extra.earlier.is_empty() {
        node["earlierCount"] = extra.earlier.len().into();
        node["repaired"] = extra.is_repaired.into();
    }
}

/// A year of passive runs must not crowd out a burn-in or a failure. So runs that are unlike any
/// newer one are taken first, and before them those that found what stands.
fn worth_showing(extra: &Extra) -> Vec<&Earlier> {
    let mut kinds = BTreeSet::new();
    let mut ranked =
        Vec::from_iter(extra.earlier.iter().enumerate().map(|(age, Earlier { run, .. })| {
            let findings = faults(&run.results).into_iter().map(|(it, parts)| (it.code, parts));
            let is_a_repeat = !kinds.insert((&run.terms.checks, Vec::from_iter(findings)));
            let is_settled = is_a_repeat || extra.open.iter().all(|it| it.journal != run.path);
            (is_a_repeat, is_settled, age)
        }));
    ranked.sort_unstable();
    let ages: BTreeSet<usize> = ranked.iter().take(MOST_EARLIER_RUNS).map(|it| it.2).collect();
    ages.into_iter().map(|age| &extra.earlier[age]).collect()
}

fn earlier_runs(extra: &Extra) -> Value {
    let each = worth_showing(extra).into_iter().map(|Earlier { run, page }| {
        let mut entry = summary(&run.node, &run.results);
        entry["journal"] = run.path.to_string_lossy().into();
        entry["detail"] = page.as_deref().into();
        entry
    });
    each.collect()
}

/// Room goes first to the nodes that most need a look, and last to the earlier runs of sound ones.
fn add_details(report: &Report, data: &mut Value) {
    let extra = |index: usize| report.fleet.as_ref().map(|fleet| &fleet.extras[index]);
    let mut order = Vec::new();
    for (index, results) in report.results.iter().enumerate() {
        let findings = results.iter().flat_map(|result| &result.findings);
        let gravest = findings.map(|it| it.code.effect()).max().unwrap_or(Effect::Info);
        let is_repaired = extra(index).is_some_and(|extra| extra.is_repaired);
        let need = Reverse(gravest.max(if is_repaired { Effect::Warn } else { Effect::Info }));
        order.push((need, false, index));
        order.extend(extra(index).filter(|it| !it.earlier.is_empty()).map(|_| (need, true, index)));
    }
    order.sort_unstable();
    let mut bytes = data.to_string().len();
    for (_, is_of_earlier_runs, index) in order {
        let mut entries = Vec::new();
        if let Some(extra) = extra(index).filter(|_| is_of_earlier_runs) {
            entries.push(("earlier", earlier_runs(extra)));
        } else {
            let packed = extra(index).and_then(|extra| extra.page.clone());
            let packed =
                packed.unwrap_or_else(|| pack(&report.nodes[index], &report.results[index]));
            entries.push(("detail", packed.into()));
            let of_fabric = extra(index).and_then(|extra| extra.fabric_page.as_deref());
            entries.extend(of_fabric.map(|packed| ("fabricDetail", packed.into())));
        }
        let size = |entry: &Value| entry.as_str().map_or_else(|| entry.to_string().len(), str::len);
        bytes += entries.iter().map(|(_, entry)| size(entry)).sum::<usize>();
        if bytes > MOST_BYTES {
            break;
        }
        entries.into_iter().for_each(|(key, entry)| data["nodes"][index][key] = entry);
    }
}
