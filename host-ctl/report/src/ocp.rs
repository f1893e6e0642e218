//! OCP Test & Validation output 2.0: one test run, with a step for each check on each device.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use rackqual_model::codes::Effect;
use rackqual_model::results::{
    Asset, CheckResult, Finding, JudgedMetric, Layer, MetricStatus, NodeReport, Verdict,
};
use rackqual_model::units::Unit;
use serde::Serialize;
use serde_json::{Value, json};

use super::Report;
use super::text::simulated;

struct Stream<W> {
    out: W,
    lines: u64,
    steps: u64,
    timestamp: String,
}

/// The schema allows no nulls.
fn without_nulls(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, value| !value.is_null()));
    object
}

impl<W: Write> Stream<W> {
    /// `inner` writes the value of `artifact`.
    fn line(
        &mut self,
        artifact: &str,
        inner: impl FnOnce(&mut W) -> io::Result<()>,
    ) -> io::Result<()> {
        let Self { out, lines, timestamp, .. } = self;
        write!(out, r#"{{"sequenceNumber":{lines},"timestamp":"{timestamp}","{artifact}":"#)?;
        *lines += 1;
        inner(out)?;
        out.write_all(b"}\n")
    }

    fn of_run(&mut self, artifact: &Value) -> io::Result<()> {
        self.line("testRunArtifact", |out| Ok(serde_json::to_writer(out, artifact)?))
    }

    fn of_step(&mut self, kind: &str, artifact: &impl Serialize) -> io::Result<()> {
        let step = self.steps;
        self.line("testStepArtifact", |out| {
            write!(out, r#"{{"testStepId":"{step}","{kind}":"#)?;
            serde_json::to_writer(&mut *out, artifact)?;
            out.write_all(b"}")
        })
    }

    fn move_to(&mut self, time: Option<SystemTime>) {
        // RFC 3339 ends with the year 9999.
        let last = SystemTime::UNIX_EPOCH + Duration::from_secs(253_402_300_799);
        let time = time.unwrap_or_else(SystemTime::now).min(last);
        self.timestamp = humantime::format_rfc3339_millis(time).to_string();
    }
}

fn end(node: &NodeReport) -> Option<SystemTime> {
    node.start()?.checked_add(Duration::try_from_secs_f64(node.seconds).ok()?)
}

pub fn write(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let mut stream = Stream { out, lines: 0, steps: 0, timestamp: String::new() };
    stream.move_to(report.nodes.iter().filter_map(NodeReport::start).min());
    stream.line("schemaVersion", |out| out.write_all(br#"{"major":2,"minor":0}"#))?;
    stream.of_run(&json!({"testRunStart": start(report)}))?;
    // In the order that they ended, so that time never runs backwards.
    let mut nodes: Vec<_> = report.nodes.iter().zip(&report.results).collect();
    nodes.sort_by_cached_key(|(node, _)| end(node));
    for (node, results) in nodes {
        stream.move_to(end(node));
        results.iter().try_for_each(|result| step(&mut stream, node, result))?;
    }
    let unheard = report.unheard().map(|name| ("unheard", format!("{name} was never heard from")));
    let strays = report.strays().map(|damage| ("damaged", damage.error.clone()));
    for (symptom, message) in unheard.chain(strays) {
        stream.of_run(&json!({"error": {"symptom": symptom, "message": message}}))?;
    }
    let (status, result) = match report.verdict {
        Verdict::Pass => ("COMPLETE", "PASS"),
        Verdict::Fail => ("COMPLETE", "FAIL"),
        Verdict::Inconclusive => ("ERROR", "NOT_APPLICABLE"),
    };
    stream.of_run(&json!({"testRunEnd": {"status": status, "result": result}}))
}

/// A node's name has no slash.
fn hardware_id(node: &NodeReport, device: &str) -> String {
    let is_known = node.assets().any(|part| part.name == device);
    format!("{}/{}", node.name, if is_known { device } else { "node" })
}

fn start(report: &Report) -> Value {
    let (mut hardware, mut software) = (Vec::new(), Vec::new());
    for node in &report.nodes {
        for part in [Asset { name: "node", ..Asset::default() }].into_iter().chain(node.assets()) {
            hardware.push(without_nulls(json!({
                "hardwareInfoId": hardware_id(node, part.name),
                "name": part.name,
                "computerSystem": node.name,
                "partType": part.model,
                "serialNumber": part.serial,
                "location": part.pci_address,
            })));
        }
        let driver = node.host.iter().filter_map(|host| host.driver_version.as_ref());
        software.extend(driver.map(|version| {
            json!({
                "softwareInfoId": format!("{}/driver", node.name),
                "name": node.vendor().words("NVIDIA driver"),
                "softwareType": "SYSTEM",
                "version": version,
                "computerSystem": node.name,
            })
        }));
    }
    let only = report.nodes.first().filter(|_| report.fleet.is_none());
    let id = only.map_or("fleet", |node| &node.name);
    let arguments: Vec<_> =
        std::env::args_os().map(|it| it.to_string_lossy().into_owned()).collect();
    json!({
        "name": "rackqual",
        "version": env!("CARGO_PKG_VERSION"),
        "commandLine": shlex::try_join(arguments.iter().map(String::as_str)).unwrap_or_default(),
        "parameters": only.map_or(json!({}), |node| json!({"profile": node.profile, "seed": node.seed})),
        "metadata": {"simulated": report.simulated},
        "dutInfo": {
            "dutInfoId": id,
            "name": format!("{id}{}", simulated(report.simulated)),
            "hardwareInfos": hardware,
            "softwareInfos": software,
        },
    })
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Measurement<'a> {
    name: &'a str,
    value: f64,
    unit: Unit,
    hardware_info_id: &'a str,
    validators: Vec<Validator<'a>>,
    metadata: Metadata,
}

#[derive(Serialize)]
struct Validator<'a> {
    name: &'a str,
    r#type: &'static str,
    value: f64,
}

#[derive(Serialize)]
struct Metadata {
    simulated: bool,
    status: MetricStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    layer: Option<Layer>,
}

fn measurement<'a>(metric: &'a JudgedMetric, id: &'a str, simulated: bool) -> Measurement<'a> {
    let limit = metric.limit.as_ref().filter(|limit| limit.value.is_finite());
    let validator = limit.map(|limit| Validator {
        name: &limit.source,
        r#type: if limit.bound == "min" { "GREATER_THAN_OR_EQUAL" } else { "LESS_THAN_OR_EQUAL" },
        value: limit.value,
    });
    Measurement {
        name: metric.name,
        value: metric.value,
        unit: metric.unit,
        hardware_info_id: id,
        validators: validator.into_iter().collect(),
        metadata: Metadata { simulated, status: metric.status, layer: limit.map(|it| it.layer) },
    }
}

fn finding(node: &NodeReport, result: &CheckResult, finding: &Finding) -> (&'static str, Value) {
    let Finding { code, device: part, message, .. } = finding;
    let message = format!("{part}: {message}. Next: {}", finding.action());
    let log = |severity| json!({"severity": severity, "message": format!("{} on {message}", code.name())});
    match code.effect() {
        Effect::Info => ("log", log("INFO")),
        Effect::Warn => ("log", log("WARNING")),
        Effect::Inconclusive => ("error", json!({"symptom": code, "message": message})),
        Effect::Fail => {
            // The check that met a fault may be another device's.
            let mut named = part.split([':', '/']);
            let own = named.clone().find(|&device| device == result.device);
            let device = own.or(named.next()).unwrap_or_default();
            let diagnosis = json!({
                "verdict": code,
                "type": "FAIL",
                "message": message,
                "hardwareInfoId": hardware_id(node, device),
                "subcomponent": (device != part).then(|| json!({"name": part})),
            });
            ("diagnosis", without_nulls(diagnosis))
        }
    }
}

fn step(
    stream: &mut Stream<impl Write>,
    node: &NodeReport,
    result: &CheckResult,
) -> io::Result<()> {
    let id = hardware_id(node, &result.device);
    let piece = result.device.find('/').map_or("", |start| &result.device[start..]);
    let name = format!("{} on {id}{piece}{}", result.check, simulated(result.simulated));
    stream.of_step("testStepStart", &json!({"name": name}))?;
    for metric in result.metrics.iter().filter(|metric| metric.value.is_finite()) {
        stream.of_step("measurement", &measurement(metric, &id, result.simulated))?;
    }
    for (kind, artifact) in result.findings.iter().map(|it| finding(node, result, it)) {
        stream.of_step(kind, &artifact)?;
    }
    if let Some(gap) = result.gap() {
        stream.of_step("log", &json!({"severity": "INFO", "message": gap}))?;
    }
    if result.status == Some(Verdict::Pass) {
        let verdict = format!("{}-pass", result.check);
        let diagnosis = json!({"verdict": verdict, "type": "PASS", "hardwareInfoId": id});
        stream.of_step("diagnosis", &diagnosis)?;
    }
    let status = match result.status {
        None => "SKIP",
        Some(Verdict::Inconclusive) => "ERROR",
        Some(_) => "COMPLETE",
    };
    stream.of_step("testStepEnd", &json!({"status": status}))?;
    stream.steps += 1;
    Ok(())
}
