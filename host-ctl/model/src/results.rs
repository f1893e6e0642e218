//! What the judge concluded. These types are the JSON report, so their keys never change.

use std::sync::Arc;
use std::time::SystemTime;

use rackqual_shared::wire::net::{MessageRate, QueueSetup};
use rackqual_shared::wire::{Host, Link, Placement, Spread, Step};
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use crate::build::Build;
use crate::codes::{Code, Effect};
use crate::fabric::Rail;
use crate::journal::watch::Recollection;
use crate::journal::{Device, Dpu, Nic, Point};
use crate::machine::{Path, Vendor};
use crate::metric::Axis;
use crate::plan::{Profile, Setting};
use crate::units::Unit;

/// A later one outranks an earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Inconclusive,
    Fail,
}

impl Verdict {
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Pass => 0,
            Self::Fail => 1,
            Self::Inconclusive => 3,
        }
    }

    pub fn of(findings: &[Finding]) -> Self {
        match findings.iter().map(|finding| finding.code.effect()).max() {
            Some(Effect::Fail) => Self::Fail,
            Some(Effect::Inconclusive) => Self::Inconclusive,
            _ => Self::Pass,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Inconclusive => "inconclusive",
            Self::Fail => "fail",
        }
    }

    /// The word for one check, which does not give a verdict on the node.
    pub fn as_status(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Inconclusive => "error",
            Self::Fail => "fail",
        }
    }
}

#[derive(Serialize)]
pub struct NodeReport {
    pub name: String,
    pub verdict: Verdict,
    pub simulated: bool,
    pub program: String,
    pub started: String,
    pub seconds: f64,
    pub profile: Profile,
    pub seed: u64,
    pub host: Option<Host>,
    pub devices: Vec<Device>,
    pub dpus: Vec<Dpu>,
    pub nics: Vec<Nic>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rails: Vec<Rail>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imported: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watch: Option<Watched>,
    /// The nodes of a fleet that are built alike share one.
    #[serde(skip_serializing_if = "Build::is_empty")]
    pub build: Arc<Build>,
    pub overrides: Vec<Setting>,
    /// What could not be known.
    pub unavailable: Vec<String>,
    /// Each part that only a reading knows, such as a disk, with its serial number.
    #[serde(skip)]
    pub other_serials: Vec<(String, String)>,
}

/// Of a reading of `rackqual watch`.
#[derive(Serialize)]
pub struct Watched {
    pub since: String,
    pub readings: u64,
    /// With this reading in it, for a format that gives every number.
    #[serde(skip)]
    pub after: Option<Recollection>,
}

/// A GPU, a DPU or a NIC, as an asset register would list it.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Asset<'a> {
    pub name: &'a str,
    pub model: Option<&'a str>,
    pub serial: Option<&'a str>,
    pub pci_address: Option<&'a str>,
    pub uuid: Option<&'a str>,
}

impl NodeReport {
    pub fn start(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339(&self.started).ok()
    }

    pub fn vendor(&self) -> Vendor {
        self.devices.first().map_or(Vendor::Unknown, |gpu| Vendor::of(&gpu.info))
    }

    pub fn assets(&self) -> impl Iterator<Item = Asset<'_>> {
        let gpus = self.devices.iter().map(|gpu| Asset {
            name: &gpu.name,
            model: Some(&gpu.info.model),
            serial: gpu.info.serial.as_deref(),
            pci_address: Some(&gpu.info.pci_address),
            uuid: Some(&gpu.info.uuid),
        });
        let dpus = self.dpus.iter().map(|dpu| {
            let info = dpu.contact.as_ref().map(|contact| &contact.info);
            Asset {
                name: &dpu.name,
                model: info.map(|info| &*info.model),
                serial: info.and_then(|info| info.serial.as_deref()),
                pci_address: info.map(|info| &*info.pci_address),
                uuid: None,
            }
        });
        let nics = self.nics.iter().map(|nic| Asset {
            name: &nic.name,
            pci_address: nic.ports.as_ref().and_then(|ports| ports.sender.pci_address.as_deref()),
            ..Asset::default()
        });
        let rails = self.rails.iter().map(|rail| Asset {
            name: &rail.name,
            model: rail.model.as_deref(),
            serial: None,
            pci_address: rail.pci_address.as_deref(),
            uuid: rail.guid.as_deref(),
        });
        gpus.chain(dpus).chain(nics).chain(rails)
    }

    /// The assets, and then the other parts that have serial numbers.
    pub fn all_parts(&self) -> impl Iterator<Item = Asset<'_>> {
        let others = self.other_serials.iter();
        let others =
            others.map(|(name, serial)| Asset { name, serial: Some(serial), ..Asset::default() });
        self.assets().chain(others)
    }

    /// That of `gpu0` for `gpu0/sm41` too.
    pub fn serial_of(&self, part: &str) -> Option<&str> {
        let device = part.split('/').next()?;
        self.assets().find(|part| part.name == device)?.serial
    }
}

#[derive(Serialize)]
pub struct CheckResult {
    pub node: String,
    pub check: &'static str,
    pub device: String,
    /// `None` is skipped, for `reason`.
    #[serde(serialize_with = "status")]
    pub status: Option<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub simulated: bool,
    pub attempts: u32,
    pub metrics: Vec<JudgedMetric>,
    pub findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<LinkReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_buffer: Option<HostBufferReport>,
    /// What the agent did last before a job failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<Vec<Step>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueSetup>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sweep: Vec<MessageRate>,
    /// Signals that could not be read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unknown: Vec<&'static str>,
    /// How to make those readable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<Point>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<PeerPath>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coverage: Option<Coverage>,
}

/// Which of a part's units a check has tested.
#[derive(Clone, PartialEq, Serialize)]
pub struct Coverage {
    pub covered: Vec<String>,
    /// Each with its reason.
    pub not_covered: Vec<String>,
    /// On any part of this kind.
    pub without_a_test: &'static [&'static str],
}

#[derive(Clone, Serialize)]
pub struct PeerPath {
    pub to: String,
    #[serde(flatten)]
    pub path: Path,
}

impl CheckResult {
    /// A pass with nothing in it.
    pub fn new(node: &str, check: &'static str, device: &str, simulated: bool) -> Self {
        Self {
            node: node.into(),
            check,
            device: device.into(),
            status: Some(Verdict::Pass),
            reason: None,
            simulated,
            attempts: 1,
            metrics: Vec::new(),
            findings: Vec::new(),
            link: None,
            host_buffer: None,
            trace: None,
            queue: None,
            sweep: Vec::new(),
            unknown: Vec::new(),
            remedy: None,
            timeline: Vec::new(),
            paths: Vec::new(),
            coverage: None,
        }
    }

    /// What this result does not cover: why it was skipped, or what could not be read or tested.
    pub fn gap(&self) -> Option<String> {
        let unread =
            || Some(format!("unknown: {}. {}", self.unknown.join(", "), self.remedy.as_ref()?));
        let untested = self.coverage.as_ref().filter(|it| !it.not_covered.is_empty());
        let untested =
            untested.map(|it| format!("units not covered: {}", it.not_covered.join("; ")));
        self.reason.clone().or_else(unread).or(untested)
    }

    pub fn skipped(self, reason: &str) -> Self {
        Self { status: None, reason: Some(reason.into()), findings: Vec::new(), ..self }
    }
}

fn status<S: Serializer>(verdict: &Option<Verdict>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(verdict.map_or("skipped", Verdict::as_status))
}

#[derive(Clone, Copy, Serialize)]
pub struct LinkReport {
    pub under_load: Option<Link>,
    pub expected: Option<Link>,
}

#[derive(Clone, Copy, Serialize)]
pub struct HostBufferReport {
    pub bytes: u64,
    pub cpu_cache_bytes: Option<u64>,
    pub numa_node: Option<u32>,
    pub share_on_node: Option<f64>,
}

impl From<Placement> for HostBufferReport {
    fn from(placement: Placement) -> Self {
        let (numa_node, share_on_node) = placement.node.unzip();
        Self {
            bytes: placement.bytes,
            cpu_cache_bytes: placement.cache_bytes,
            numa_node,
            share_on_node,
        }
    }
}

#[derive(Clone, Serialize)]
pub struct JudgedMetric {
    pub name: &'static str,
    pub value: f64,
    pub unit: Unit,
    pub status: MetricStatus,
    pub limit: Option<AppliedLimit>,
    pub spread: Option<Spread>,
    /// In the metric's own terms: half the pin rate for a copy's payload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share_of_peak: Option<f64>,
    /// `payload` or `traffic`, for the rates of a GPU's memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counts: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub series: Option<SeriesReport>,
}

impl JudgedMetric {
    pub fn unjudged(name: &'static str, value: f64, unit: Unit) -> Self {
        Self {
            name,
            value,
            unit,
            status: MetricStatus::Unjudged,
            limit: None,
            spread: None,
            peak: None,
            share_of_peak: None,
            counts: None,
            series: None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MetricStatus {
    Met,
    Missed,
    Unjudged,
}

#[derive(Clone, Serialize)]
pub struct AppliedLimit {
    pub value: f64,
    /// `min` or `max`.
    pub bound: &'static str,
    pub layer: Layer,
    pub source: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Layer {
    Absolute,
    Derived,
    Baseline,
    Peers,
    Override,
}

#[derive(Clone, Serialize)]
pub struct SeriesReport {
    pub by: Axis,
    pub points: Vec<(u64, f64)>,
}

#[derive(Clone)]
pub struct Finding {
    pub code: Code,
    pub device: String,
    pub message: String,
    /// The kind of limit that a failure was judged by.
    pub layer: Option<Layer>,
    /// Of the node's GPUs, whose tools the next step names.
    pub vendor: Vendor,
}

impl Finding {
    pub fn new(code: Code, device: &str, message: impl Into<String>) -> Self {
        let layer = (code.effect() == Effect::Fail).then_some(Layer::Absolute);
        Self {
            code,
            device: device.into(),
            message: message.into(),
            layer,
            vendor: Vendor::Unknown,
        }
    }

    pub fn action(&self) -> &'static str {
        self.vendor.action(self.code)
    }

    pub fn by(self, layer: Layer) -> Self {
        Self { layer: Some(layer), ..self }
    }
}

impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut finding = serializer.serialize_struct("Finding", 7)?;
        finding.serialize_field("code", &self.code)?;
        finding.serialize_field("severity", self.code.effect().severity())?;
        finding.serialize_field("device", &self.device)?;
        finding.serialize_field("message", &self.message)?;
        finding.serialize_field("action", self.action())?;
        finding.serialize_field("layer", &self.layer)?;
        finding.serialize_field("cause", self.code.cause())?;
        finding.end()
    }
}
