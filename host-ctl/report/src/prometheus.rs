//! Prometheus's text format, for node_exporter's textfile collector. Only `watch` gives counters.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use rackqual_checks::catalogue;
use rackqual_model::output::printable;
use rackqual_model::results::{CheckResult, NodeReport, Verdict};
use rackqual_model::units::Unit;

use super::Report;

const VERDICTS: [&str; 4] = ["pass", "fail", "inconclusive", "unheard"];

/// By name: each one's help and samples. The format wants a family's samples together.
#[derive(Default)]
struct Families(BTreeMap<String, String>);

impl Families {
    fn add(&mut self, name: &str, help: impl FnOnce() -> String, labels: &str, value: f64) {
        let family = self.0.entry(name.into()).or_insert_with(|| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            let help = help().replace('\\', r"\\");
            format!("# HELP rackqual_{name} {help}.\n# TYPE rackqual_{name} {kind}\n")
        });
        let _a_string_takes_all = writeln!(family, "rackqual_{name}{{{labels}}} {value}");
    }

    fn plain(&mut self, name: &str, help: &str, labels: &str, value: f64) {
        self.add(name, || help.into(), labels, value);
    }

    /// Every verdict has a sample, so that a rule can tell 0 from absent.
    fn verdict(&mut self, node: &str, verdict: &str) {
        for word in VERDICTS {
            let labels = with(node, &[("verdict", word)]);
            self.plain("verdict", "1 for the node's verdict", &labels, f64::from(word == verdict));
        }
    }
}

fn with(labels: &str, more: &[(&str, &str)]) -> String {
    let pair = |(name, value): &(&str, &str)| {
        format!("{name}=\"{}\"", printable(value).replace('\\', r"\\").replace('"', "\\\""))
    };
    let earlier = (!labels.is_empty()).then(|| labels.to_owned());
    earlier.into_iter().chain(more.iter().map(pair)).collect::<Vec<_>>().join(",")
}

/// The end of a family's name, and what to divide by. Prometheus counts in bytes, never in bits.
fn base_unit(unit: Unit) -> (&'static str, f64) {
    match unit {
        Unit::BytesPerSecond => ("_bytes_per_second", 1.0),
        Unit::BitsPerSecond => ("_bytes_per_second", 8.0),
        Unit::Seconds => ("_seconds", 1.0),
        Unit::Bytes => ("_bytes", 1.0),
        Unit::Ratio => ("_ratio", 1.0),
        Unit::PerSecond => ("_per_second", 1.0),
        Unit::Celsius => ("_celsius", 1.0),
        Unit::Watts => ("_watts", 1.0),
        Unit::Hertz => ("_hertz", 1.0),
        Unit::Flops => ("_flops", 1.0),
        Unit::Count | Unit::Events => ("", 1.0),
    }
}

/// Without `details` there are only verdicts and findings, a few series a node.
pub fn write(report: &Report, details: bool, out: &mut impl Write) -> io::Result<()> {
    let mut families = Families::default();
    for (node, results) in report.nodes.iter().zip(&report.results) {
        let labels = with("", &[("node", &node.name), ("simulated", &node.simulated.to_string())]);
        families.verdict(&labels, node.verdict.name());
        about(&mut families, &labels, node, report.rack_of(&node.name));
        let findings = results.iter().flat_map(|result| &result.findings);
        for (code, part) in BTreeSet::from_iter(findings.map(|it| (it.code, &*it.device))) {
            let severity = code.effect().severity();
            let labels =
                with(&labels, &[("code", code.name()), ("severity", severity), ("part", part)]);
            families.plain("finding", "1 for each finding of the last run", &labels, 1.0);
        }
        let gaps = results.iter().filter_map(|result| Some((result.check, result.gap()?)));
        for (check, gap) in BTreeSet::from_iter(gaps) {
            let labels = with(&labels, &[("check", check), ("why", &gap)]);
            families.plain("not_covered", "1 for what was skipped or unreadable", &labels, 1.0);
        }
        if details {
            devices(&mut families, &labels, node);
            watched(&mut families, &labels, node);
            results.iter().for_each(|result| check(&mut families, &labels, result));
        }
    }
    for name in report.unheard() {
        families.verdict(&with("", &[("node", name)]), "unheard");
    }
    if let Some(fleet) = &report.fleet {
        let count = fleet.damaged.len() as f64;
        families.plain("damaged_journals", "Journals that could not be read", "", count);
    }
    families.0.values().try_for_each(|family| out.write_all(family.as_bytes()))
}

fn about(families: &mut Families, labels: &str, node: &NodeReport, rack: Option<&str>) {
    let driver = node.host.as_ref().and_then(|host| host.driver_version.as_deref());
    let facts = [
        ("version", &*node.program),
        ("profile", &node.profile.to_string()),
        ("driver", driver.unwrap_or_default()),
        ("rack", rack.unwrap_or_default()),
    ];
    families.plain("node_info", "The node and its last run", &with(labels, &facts), 1.0);
    families.plain("last_run_duration_seconds", "How long the last run took", labels, node.seconds);
    if let Some(start) = node.start().and_then(|start| start.duration_since(UNIX_EPOCH).ok()) {
        let help = "When the last run began";
        families.plain("last_run_timestamp_seconds", help, labels, start.as_secs_f64());
    }
}

fn devices(families: &mut Families, labels: &str, node: &NodeReport) {
    for part in node.assets() {
        let facts = [
            ("device", part.name),
            ("model", part.model.unwrap_or_default()),
            ("serial", part.serial.unwrap_or_default()),
            ("pci_address", part.pci_address.unwrap_or_default()),
            ("uuid", part.uuid.unwrap_or_default()),
        ];
        families.plain(
            "device_info",
            "What a device's label stands for",
            &with(labels, &facts),
            1.0,
        );
    }
}

fn watched(families: &mut Families, labels: &str, node: &NodeReport) {
    let Some(watch) = &node.watch else { return };
    families.plain(
        "readings_total",
        "Readings that watch has taken",
        labels,
        watch.readings as f64,
    );
    let Some(after) = &watch.after else { return };
    for total in &after.totals {
        let labels = with(labels, &[("check", &total.check), ("device", &total.device)]);
        let help = || format!("The sum of rackqual_{} over all readings", total.metric);
        families.add(&format!("{}_total", total.metric), help, &labels, total.value);
    }
    for (device, followed) in after.devices.iter().filter(|(_, it)| it.read_at >= after.watched) {
        for (owner, numbers) in &followed.numbers {
            let is_fresh =
                |name: &String| !followed.unread.contains(&(owner.clone(), name.clone()));
            for (name, &value) in numbers.iter().filter(|(name, _)| is_fresh(name)) {
                let labels = with(labels, &[("device", device), ("owner", owner), ("name", name)]);
                let help = "A counter, flag or sensor, as the hardware gave it";
                families.plain("reading", help, &labels, value as f64);
            }
        }
    }
}

fn check(families: &mut Families, labels: &str, result: &CheckResult) {
    let labels = with(labels, &[("check", result.check), ("device", &result.device)]);
    let status = with(&labels, &[("status", result.status.map_or("skipped", Verdict::as_status))]);
    families.plain("check_status", "1 for the status of a check on a device", &status, 1.0);
    for metric in result.metrics.iter().filter(|metric| metric.value.is_finite()) {
        let (unit, divisor) = base_unit(metric.unit);
        let stem = metric.name.strip_suffix(unit).unwrap_or(metric.name);
        // The first meaning, since help must agree between the files of one collector.
        let meaning = || {
            let known = catalogue().metrics().find(|known| known.name == metric.name);
            known.map_or(metric.name, |known| &known.meaning).to_owned()
        };
        families.add(&format!("{stem}{unit}"), meaning, &labels, metric.value / divisor);
        if let Some(limit) = metric.limit.as_ref().filter(|limit| limit.value.is_finite()) {
            let help = || format!("The {} allowed for rackqual_{stem}{unit}", limit.bound);
            families.add(&format!("{stem}_limit{unit}"), help, &labels, limit.value / divisor);
        }
    }
}
