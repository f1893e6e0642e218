//! The page to paste into a ticket: plain text, with what is at fault first.

use std::time::{Duration, UNIX_EPOCH};

use rackqual_checks::catalogue;
use rackqual_model::catalogue::Role;
use rackqual_model::codes::Effect;
use rackqual_model::journal::{History, JobHistory};
use rackqual_model::output::printable;
use rackqual_model::results::{CheckResult, Finding, Layer, NodeReport};

use crate::traffic::describe_rail;
use crate::{Report, faults};

const UNKNOWN: &str = "unknown";

pub fn heading(node: &NodeReport) -> String {
    let mark = if node.simulated { " (SIMULATED: no real hardware was tested)" } else { "" };
    format!("Node {}: {}{mark}", node.name, node.verdict.name().to_uppercase())
}

/// A line that starts a paragraph starts with a line break.
pub fn of_run(history: &History, report: &Report) -> Vec<String> {
    let (header, results, mut lines) = (&history.header, &report.results[0], Vec::new());
    let mut suspects: Vec<&str> = Vec::new();
    for (finding, parts) in
        faults(results).into_iter().filter(|(finding, _)| finding.code.effect() > Effect::Info)
    {
        let met_it = |result: &&CheckResult| {
            result
                .findings
                .iter()
                .any(|other| other.code == finding.code && parts.contains(&&*other.device))
        };
        let met: Vec<&CheckResult> = results.iter().filter(met_it).collect();
        lines.push(format!(
            "\n{} on {} ({}, {})",
            finding.code.name(),
            parts.join(", "),
            finding.code.effect().name(),
            finding.code.cause()
        ));
        lines.extend([
            format!("  What: {}", finding.message),
            format!("  Next: {}", finding.action()),
        ]);
        if let Some(first) = met.iter().find(|result| !is_passive(result)).or(met.first()) {
            lines.push(format!(
                "  Seen: in {} by {}; attempts: {}",
                first.check,
                time_of(history, first),
                first.attempts
            ));
            lines.extend(
                command(history, first, finding).map(|command| format!("  Reproduce: {command}")),
            );
        }
        suspects.extend(met.iter().map(|result| result.device.as_str()));
    }
    // With nothing at fault, the page describes every part.
    let is_shown = |name: &str| suspects.is_empty() || suspects.contains(&name) || name == "node";

    lines.push("\nIdentity and versions".into());
    lines.push(format!(
        "  rackqual {}, profile {}, seed {}, started {}",
        header.program, header.plan.profile, header.seed, header.started
    ));
    lines.extend(history.host.iter().map(|host| {
        format!(
            "  driver {}, {} {}.{}",
            host.driver_version.as_deref().unwrap_or(UNKNOWN),
            history.vendor().words("CUDA"),
            host.cuda_version / 1000,
            host.cuda_version % 1000 / 10
        )
    }));
    for gpu in history.selected().filter(|gpu| is_shown(&gpu.name)) {
        let info = &gpu.info;
        lines.push(format!(
            "  {}: {}, serial {}, {}, at {}",
            gpu.name,
            info.model,
            info.serial.as_deref().unwrap_or(UNKNOWN),
            info.uuid,
            info.pci_address
        ));
    }
    for (dpu, info) in history
        .dpus
        .iter()
        .filter(|dpu| is_shown(&dpu.name))
        .filter_map(|dpu| Some((dpu, &dpu.contact.as_ref()?.info)))
    {
        let [serial, part, firmware, doca] =
            [&info.serial, &info.part_number, &info.firmware, &info.doca_version]
                .map(|fact| fact.as_deref().unwrap_or(UNKNOWN));
        lines.push(format!(
            "  {}: {}, serial {serial}, part {part}, firmware {firmware}, DOCA {doca}, at {}",
            dpu.name, info.model, dpu.address
        ));
    }
    lines.extend(
        history
            .nics
            .iter()
            .filter(|nic| is_shown(&nic.name))
            .map(|nic| format!("  {}: {} to {}", nic.name, nic.from, nic.to)),
    );
    for rail in history.rails().iter().filter(|rail| is_shown(&rail.name)) {
        let mut facts = describe_rail(rail);
        facts.retain(|fact| !fact.is_empty());
        lines.push(format!("  {}: {}", rail.name, facts.join(", ")));
    }
    let digests = || history.health.iter().filter(|(device, _)| is_shown(device));
    for (owner, facts) in digests().flat_map(|(_, digest)| &digest.facts) {
        lines.push(format!(
            "  {owner}: {}",
            facts
                .iter()
                .map(|(name, text)| format!("{name} {text}"))
                .collect::<Vec<_>>()
                .join(", ")
        ));
    }

    lines.push("\nCounters that changed, before and after (counters.json has all)".into());
    for (owner, tracks) in digests().flat_map(|(_, digest)| &digest.tracks) {
        let changed = tracks.iter().filter(|(_, track)| track.before != track.after);
        lines.extend(
            changed.map(|(name, track)| {
                format!("  {owner} {name}: {} to {}", track.before, track.after)
            }),
        );
    }
    for (device, counters) in
        super::dpu_counters(history).into_iter().filter(|(device, _)| is_shown(device))
    {
        let changed = counters.into_iter().filter(|(_, [before, after])| before != after);
        lines.extend(
            changed
                .map(|(name, [before, after])| format!("  {device} {name}: {before} to {after}")),
        );
    }
    lines
}

pub fn page(heading: &str, rack: Option<&str>, body: &[String]) -> String {
    let mut lines = vec![heading.to_owned()];
    lines.extend(rack.map(|rack| format!("Rack {rack}")));
    lines.extend(body.iter().cloned());
    lines.push("\nTo add by hand".into());
    let place = if rack.is_some() { "Its slot in the rack" } else { "Rack and slot" };
    lines.push(format!("  {place}; what was tried (reset, power cycle, reseat, swap), and whether the fault followed the part."));
    lines.push(
        "  For one of its GPUs, NVIDIA also asks for its Field Diagnostics log and nvidia-bug-report.log.gz."
            .into(),
    );
    lines.push(
        "  For an AMD GPU, add the output of amd-smi static, amd-smi metric and amd-smi bad-pages."
            .into(),
    );
    let clean = |line: &String| {
        line.strip_prefix('\n')
            .map_or_else(|| printable(line), |rest| format!("\n{}", printable(rest)))
            + "\n"
    };
    lines.iter().map(clean).collect()
}

/// In UTC.
fn time_of(history: &History, result: &CheckResult) -> String {
    let jobs = || {
        history
            .jobs
            .iter()
            .filter(|job| job.check.id == result.check && job.device == result.device)
    };
    let at = jobs()
        .find(|job| job.saw_a_fault())
        .or(jobs().next_back())
        .map_or(history.seconds, |job: &JobHistory| job.at);
    let since_1970 = history.clock(at).and_then(|it| Duration::try_from_secs_f64(it.ceil()).ok());
    let time = since_1970.and_then(|since| UNIX_EPOCH.checked_add(since));
    let mut text = String::new();
    let known = time.is_some_and(|time| {
        std::fmt::write(&mut text, format_args!("{}", humantime::format_rfc3339_seconds(time)))
            .is_ok()
    });
    if known { text } else { "an unknown time".into() }
}

fn is_passive(result: &CheckResult) -> bool {
    catalogue().check(result.check).is_some_and(|check| check.role == Role::Passive)
}

/// The narrowest run that gives the same jobs the same seeds.
fn command(history: &History, result: &CheckResult, finding: &Finding) -> Option<String> {
    let header = &history.header;
    if header.imported.is_some() {
        return None;
    }
    // Counters rise under the other checks' load, which may also be what explains a symptom.
    let alone = history
        .catalogue
        .check(result.check)
        .filter(|check| check.role != Role::Passive && !finding.message.contains("; hence "));
    let checks = alone.map_or(header.plan.checks.join(","), |check| check.id.into());
    let mut words: Vec<String> = ["rackqual", "run"].map(Into::into).into();
    let mut flag = |name: &str, value: &str| words.extend([format!("--{name}"), value.into()]);
    flag("profile", &header.plan.profile.to_string());
    flag("check", &checks);
    flag("seed", &header.seed.to_string());
    let everything = alone.is_none_or(|check| check.role == Role::BurnIn);
    let needs_company = everything
        || alone.is_some_and(|check| check.is_between_gpus())
        || finding.layer == Some(Layer::Peers)
        || !finding.device.starts_with(&result.device)
        || finding.device.contains(':');
    let gpus: Vec<&str> = history
        .selected()
        .filter(|gpu| needs_company || gpu.name == result.device)
        .map(|gpu| gpu.info.uuid.as_str())
        .collect();
    if !gpus.is_empty() && gpus.len() < history.gpus.len() {
        flag("gpu", &gpus.join(","));
    }
    let is_in = |name: &str| !header.simulated && (everything || name == result.device);
    for dpu in history.dpus.iter().filter(|dpu| is_in(&dpu.name)) {
        flag("dpu", dpu.address.split(' ').next()?);
    }
    for nic in history.nics.iter().filter(|nic| is_in(&nic.name)) {
        flag("nic", &nic.from);
        flag("to", &nic.to);
    }
    // Pins are too many to list, and commands are only ever taken from their file.
    let pins = header.plan.pins.all().map(|(.., pin)| &pin.source);
    let mut sources = header.plan.site.0.values().map(|command| &command.source).chain(pins);
    if let Some((file, _line)) = sources.find_map(|source| source.rsplit_once(':')) {
        flag("plan", file);
    }
    // That of a burn-in would otherwise become the one check's.
    let applies = |setting: &&rackqual_model::plan::Setting| {
        everything || !(setting.is("duration") && history.has(Role::BurnIn))
    };
    for setting in header.plan.overrides.iter().filter(applies) {
        flag("set", &format!("{}={}", setting.key, setting.value));
    }
    // A simulated node's UUIDs follow from its name.
    if header.simulated {
        words.extend(["--node", &header.node, "--simulate"].map(Into::into));
    }
    shlex::try_join(words.iter().map(String::as_str)).ok()
}
