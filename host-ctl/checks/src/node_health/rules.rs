//! Counters by their rise, flags by their state, and what could not be read.

use std::collections::{BTreeMap, BTreeSet};

use rackqual_judge::floors::Floor;
use rackqual_judge::metrics::Miss;
use rackqual_judge::{Case, Rules, evidence, limits};
use rackqual_model::codes::{Code, Definition, Effect};
use rackqual_model::journal::{Digest, Track};
use rackqual_model::metric::Metric;
use rackqual_model::results::{CheckResult, Finding, JudgedMetric, Layer};
use rackqual_shared::wire::GpuInfo;
use rackqual_shared::wire::bus::Access;
use rackqual_shared::wire::load::Vitals;

use super::links::{self, NVLINKS_UP};
use super::signals::{OF_SOME_GPUS, SIGNALS, Signal, Summary};
use super::{kernel_log, ports};
use crate::nic_health;

const PORTS_UP: &str = "ports_up";
/// A number that is a failure whenever it is not zero.
const FLAGS: [(&str, Code, &str); 7] = [
    ("lost", Code::OffBus, "the driver can no longer reach it"),
    ("remap_failed", Code::RemapFailed, "NVML says that a row could not be remapped"),
    ("remap_pending", Code::RemapPending, "NVML says that a row is waiting to be remapped"),
    ("retirement_pending", Code::RemapPending, "NVML says that a page is waiting to be retired"),
    (
        "repair_pending",
        Code::RecoveryNeeded,
        "NVML says that a channel of memory or a TPC is waiting for its repair",
    ),
    ("unrepairable", Code::RemapFailed, "NVML says that its memory cannot be repaired"),
    ("sram_worn_out", Code::SramWornOut, "NVML says that its SRAM errors are over the threshold"),
];
const RECOVERIES: [&str; 5] = [
    "a reset of the GPU",
    "a restart of the node",
    "an end to peer traffic",
    "a drain, and then a reset",
    "a recovery of the IMEX domain",
];

const LOG_UNREAD: Code = Code::Own(&Definition {
    name: "log-unread",
    effect: Effect::Warn,
    meaning: "The kernel log could not be read, so of its errors only the run's own Xids would be seen",
    action: "Run as root or with CAP_SYSLOG, and give a container /dev/kmsg. To require it, set limits.kernel_lines to 1.",
    cause: Some("configuration"),
});
const COUNTERS_UNREAD: Code = Code::Own(&Definition {
    name: "counters-unread",
    effect: Effect::Warn,
    meaning: "A GPU's ECC or NVLink errors could not be counted",
    action: "Turn ECC on with nvidia-smi -e 1, or upgrade the driver. To require a counter, give it a limit.",
    cause: Some("configuration"),
});
const ECC_OFF: Code = Code::Own(&Definition {
    name: "ecc-off",
    effect: Effect::Warn,
    meaning: "ECC is turned off, so errors in the GPU's memory are neither corrected nor counted",
    action: "Turn it on with nvidia-smi -e 1, and reset the GPU. To require it, give ecc_uncorrected_errors a limit.",
    cause: Some("configuration"),
});
pub const PAGES_RETIRED: Code = Code::Own(&Definition {
    name: "pages-retired",
    effect: Effect::Fail,
    meaning: "The GPU has retired nearly all the pages of memory that it can",
    action: "Take the GPU out of service and run NVIDIA's Field Diagnostics; it is an RMA candidate.",
    cause: None,
});
pub const CODES: [Code; 4] = [LOG_UNREAD, COUNTERS_UNREAD, ECC_OFF, PAGES_RETIRED];

/// How to make a signal readable, by the start of its name. The rest come from NVML.
const REMEDIES: [(&str, &str); 5] = [
    ("pcie_corrected", "PCIe errors need AER in the kernel, which a virtual machine often hides"),
    ("pcie_uncorrected", "PCIe errors need AER in the kernel, which a virtual machine often hides"),
    ("nvlink", "NVLink signals need a GPU with links that the driver shows"),
    ("port", "Port signals need an RDMA port under /sys/class/infiniband"),
    ("kernel", "The kernel log needs root or CAP_SYSLOG"),
];
const NVML_REMEDY: &str = "NVML's signals need a recent driver, and ECC turned on";

pub struct HealthRules;

impl Rules for HealthRules {
    fn derive(&self, case: Case, metric: &Metric) -> Option<f64> {
        let is_of_nvlinks = metric.name == NVLINKS_UP;
        if is_of_nvlinks
            && case.history.has_nvlinks_turned_off(case.part.gpu()?, links::nvlinks_up(case))
        {
            return None;
        }
        let figures = terms(case, signal(&metric.name)?).map(|(.., figure)| figure as f64);
        let sum = figures.reduce(|sum, figure| sum + figure);
        sum.or_else(|| (is_of_nvlinks && links::lacks_its_nvlinks(case)).then_some(0.0))
    }

    fn floor(&self, case: Case, metric: &Metric) -> Option<Floor> {
        let bound = match metric.name.as_str() {
            NVLINKS_UP => links::least_nvlinks(case),
            "c2c_links_up" => links::least_c2c_links(case),
            "pcie_replays" => links::most_replays(case),
            _ => None,
        };
        bound.map(Floor::from)
    }

    fn examine(&self, case: Case, result: &mut CheckResult) {
        result.findings.extend(findings(case));
        result.unknown = unknown(case);
        result.remedy = remedy(&result.unknown);
        result.findings.extend(unread(case, &result.unknown));
    }

    fn blame(&self, case: Case, miss: Miss) -> Vec<Finding> {
        let mut found = by_part(case, miss.code, &miss.metrics, &miss.message);
        for finding in found.iter_mut().filter(|it| it.code == Code::PortErrors) {
            let tracks = digest(case).and_then(|digest| digest.tracks.get(&finding.device));
            if let Some(tracks) = tracks.filter(|_| miss.layer != Layer::Override) {
                ports::weigh_by_the_day(finding, tracks);
            }
        }
        if let Some(short) = miss.metrics.iter().find(|metric| metric.name == PORTS_UP) {
            found.retain(|_| miss.metrics.len() > 1);
            found.extend(ports_down(case, short));
        }
        found.into_iter().map(|finding| finding.by(miss.layer)).collect()
    }

    fn is_complete(&self, case: Case, _: &[JudgedMetric]) -> bool {
        digest(case).is_some_and(|digest| digest.is_fresh)
    }

    /// Health is read whether or not a part has been set aside.
    fn why_unfinished(&self, case: Case) -> Finding {
        evidence::why_cut_short(case)
    }
}

pub fn digest<'a>(case: Case<'a>) -> Option<&'a Digest> {
    case.history.health.get(case.name())
}

/// One of the GPU's own numbers.
pub(super) fn own(case: Case, name: &str) -> Option<Track> {
    digest(case)?.track(&case.part.gpu()?.pci_address, name)
}

/// Each owner, number and figure that a signal is the sum of.
fn terms<'a>(
    case: Case<'a>,
    signal: &'static Signal,
) -> impl Iterator<Item = (&'a str, &'static str, u64)> {
    let is_left_out =
        move |owner: &str| signal.summary.is_of_a_counter() && is_left_to_nic_health(case, owner);
    let owners = digest(case).into_iter().flat_map(|digest| &digest.tracks);
    owners.filter(move |(owner, _)| !is_left_out(owner)).flat_map(move |(owner, tracks)| {
        let figure = move |name| signal.summary.of(ports::counting(tracks, name)?);
        signal.numbers.iter().filter_map(move |&name| Some((owner.as_str(), name, figure(name)?)))
    })
}

fn is_left_to_nic_health(case: Case, owner: &str) -> bool {
    case.history.header.plan.has(nic_health::ID) && rail_of(case, owner).is_some()
}

fn rail_of<'a>(case: Case<'a>, owner: &str) -> Option<&'a str> {
    Some(&case.history.rails().iter().find(|rail| rail.device == owner && rail.port == 1)?.name)
}

fn signal(name: &str) -> Option<&'static Signal> {
    SIGNALS.iter().find(|signal| signal.name == name)
}

/// A GPU answers for both ends of its own link. A bridge further up may serve several.
pub(super) fn part<'a>(case: Case<'a>, owner: &'a str) -> &'a str {
    let own_link = |gpu: &GpuInfo| {
        gpu.pci_address == owner || gpu.ports.first().is_some_and(|port| port.name == owner)
    };
    if case.part.gpu().is_some_and(own_link) { case.name() } else { owner }
}

/// A finding for each part whose counters are behind `metrics`, which missed their limits.
fn by_part(case: Case, code: Code, metrics: &[&JudgedMetric], message: &str) -> Vec<Finding> {
    let signals = metrics
        .iter()
        .filter_map(|metric| signal(metric.name))
        .filter(|signal| signal.summary == Summary::Rise);
    let mut rises: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (owner, name, rise) in
        signals.flat_map(|signal| terms(case, signal)).filter(|term| term.2 > 0)
    {
        rises
            .entry(part(case, owner))
            .or_default()
            .push(format!("{name} of {owner} rose by {rise}"));
    }
    if rises.is_empty() {
        return vec![case.finding(code, message)];
    }
    rises
        .into_iter()
        .map(|(part, rises)| Finding::new(code, part, format!("{message}: {}", rises.join(", "))))
        .collect()
}

/// Blames the ports that are down if the limit needs every one, or else the rails among them. A node
/// may also have ports that nobody has cabled, and nothing tells those from the one that has failed.
fn ports_down(case: Case, short: &JudgedMetric) -> Vec<Finding> {
    let Some((signal, limit)) = signal(PORTS_UP).zip(short.limit.as_ref()) else {
        return Vec::new();
    };
    let (down, up): (Vec<_>, Vec<_>) = terms(case, signal).partition(|term| term.2 == 0);
    let [down, up] = [down, up].map(|all| Vec::from_iter(all.into_iter().map(|term| term.0)));
    let lack = limit.value - short.value;
    let shortfall = limits::shortfall(short.unit, short.value, limit.value);
    let message = format!("{PORTS_UP} {shortfall} ({})", limit.source);
    let is_needed = |port: &&&str| down.len() as f64 <= lack || rail_of(case, port).is_some();
    let blame = |port: &&str| {
        let part = rail_of(case, port).unwrap_or(port);
        Finding::new(Code::LimitMissed, part, format!("{port} is down, and {message}"))
    };
    let mut findings = Vec::from_iter(down.iter().filter(is_needed).map(blame));
    if (findings.len() as f64) < lack {
        let [down, up] =
            [down, up].map(|all| if all.is_empty() { "none".into() } else { all.join(", ") });
        findings
            .push(case.finding(Code::LimitMissed, format!("{message}; down: {down}; up: {up}")));
    }
    findings
}

/// Those that nothing gave a number for.
fn unknown(case: Case) -> Vec<&'static str> {
    let Some(digest) = digest(case).filter(|_| case.history.header.imported.is_none()) else {
        return Vec::new();
    };
    let was_read =
        |name: &&str| digest.tracks.values().any(|it| ports::counting(it, name).is_some());
    let signals = SIGNALS
        .iter()
        .filter(|signal| case.is_on(signal.subject))
        .filter(|it| {
            !OF_SOME_GPUS.contains(&it.name)
                || case.history.header.plan.limits.0.contains_key(it.name)
        })
        .map(|signal| (signal.name, signal.numbers));
    let states: [(&str, &[&str]); 5] = [
        ("remap_pending", &["remap_pending"]),
        ("remap_failed", &["remap_failed"]),
        ("sram_worn_out", &["sram_worn_out"]),
        ("recovery_action", &["recovery_action"]),
        ("clock_reasons", &["clock_reasons", "held_by_heat"]),
    ];
    let all = signals.chain(states.into_iter().filter(|_| case.part.gpu().is_some()));
    all.filter(|(_, numbers)| !numbers.iter().any(was_read)).map(|(name, _)| name).collect()
}

fn remedy(unknown: &[&str]) -> Option<String> {
    let remedy = |name: &&str| {
        REMEDIES.iter().find(|row| name.starts_with(row.0)).map_or(NVML_REMEDY, |row| row.1)
    };
    let all = BTreeSet::from_iter(unknown.iter().map(remedy));
    (!all.is_empty()).then(|| Vec::from_iter(all).join(". "))
}

/// Whether NVML answered for the GPU.
pub(super) fn was_read(case: Case) -> bool {
    own(case, "lost").is_some_and(|lost| lost.highest == 0)
}

/// The unknowns that could hide a failing part. Others are normal on some healthy nodes.
fn unread(case: Case, unknown: &[&str]) -> Option<Finding> {
    if case.part.gpu().is_none() {
        let message = "earlier Xids, and errors of other hardware, are unknown";
        return unknown.contains(&"kernel_lines").then(|| case.finding(LOG_UNREAD, message));
    }
    let has_nvlinks = own(case, NVLINKS_UP).is_some_and(|it| it.after > 0);
    // Either of these has a finding of its own.
    let is_explained =
        own(case, "ecc_on").is_some_and(|it| it.after == 0) || case.part.setup.has_mig_on;
    let matters = |name: &&str| {
        *name == "ecc_uncorrected_errors" && !is_explained
            || *name == "nvlink_errors" && has_nvlinks
    };
    let names: Vec<&str> = unknown.iter().copied().filter(matters).collect();
    let message = format!("{} could not be read", names.join(" and "));
    (was_read(case) && !names.is_empty()).then(|| case.finding(COUNTERS_UNREAD, message))
}

fn findings(case: Case) -> Vec<Finding> {
    let Some(digest) = digest(case) else { return Vec::new() };
    let mut findings: Vec<Finding> =
        digest.failure.iter().map(|failure| evidence::from_failure(case, failure)).collect();
    match case.part.gpu() {
        Some(gpu) => {
            findings.extend(states(case, |name| digest.track(&gpu.pci_address, name)));
            findings.extend(links::narrow_links(case, digest));
            findings.extend(links::fabric(case));
            if digest.track(&gpu.pci_address, "lost").is_none() && digest.failure.is_none() {
                findings
                    .push(case.finding(Code::HealthUnread, "its counters and sensors are unknown"));
            }
        }
        None => {
            findings.extend(lost_gpus(case, digest));
            let own = digest.tracks.iter().filter(|(owner, _)| !is_left_to_nic_health(case, owner));
            let names = Vec::from_iter(own.clone().map(|(owner, _)| owner.as_str()));
            findings.extend(own.flat_map(|(owner, tracks)| ports::doubts(owner, owner, tracks)));
            findings.extend(ports::lagging(digest, &names));
        }
    }
    for logged in kernel_log::findings(case) {
        match findings.iter_mut().find(|found| {
            found.code == logged.code && (found.device == logged.device || found.device == "node")
        }) {
            Some(found) => found.message += &format!("; {}", logged.message),
            None => findings.push(logged),
        }
    }
    findings
}

fn states(case: Case, track: impl Fn(&str) -> Option<Track>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut add = |code, message: String| findings.push(case.finding(code, message));
    let raised = |name| track(name).filter(|track| track.highest > 0);
    for (_, code, message) in FLAGS.into_iter().filter(|(name, ..)| raised(name).is_some()) {
        add(code, message.into());
    }
    if let Some(Track { highest, .. }) = raised("recovery_action") {
        let known = usize::try_from(highest - 1).ok().and_then(|index| RECOVERIES.get(index));
        add(
            Code::RecoveryNeeded,
            format!(
                "the driver asks for {}",
                known.map_or(format!("recovery action {highest}"), |words| (*words).into())
            ),
        );
    }
    if let Some(Track { before: count @ 1.., .. }) = track("ecc_uncorrected") {
        add(Code::EccEarlier, format!("its count of uncorrectable errors was already {count}"));
    }
    if track("ecc_on").is_some_and(|it| it.after == 0) {
        add(ECC_OFF, "NVML says that ECC is off".into());
    }
    let reasons = track("clock_reasons").map_or(0, |track| track.bits);
    let slowdowns = [
        (Vitals::HARDWARE_THERMAL, Code::ThermalThrottle, "heat"),
        (Vitals::POWER_BRAKE, Code::PowerBrake, "the board"),
        // A hook reads these beside a job, where they come and go on healthy GPUs.
        (Vitals::SOFTWARE_THERMAL, Code::ClocksHeld, "heat"),
        (Vitals::SLOWDOWN, Code::ClocksHeld, "the board"),
    ];
    for (_, code, why) in slowdowns.into_iter().filter(|&(bits, ..)| reasons & u64::from(bits) != 0)
    {
        let margin = track("thermal_margin").filter(|_| why == "heat");
        let margin =
            margin.map(|it| format!(", {} °C from a sensor's limit", it.before.min(it.after)));
        let margin = margin.unwrap_or_default();
        add(
            code,
            format!(
                "when it was read, its clocks were held down by {why} (reasons {reasons:#x}){margin}"
            ),
        );
    }
    if let (Some(Track { after: limit, .. }), Some(Track { after: usual, .. })) =
        (track("watts_limit"), track("default_watts_limit"))
        && limit < usual
    {
        add(
            Code::PowerLimitLow,
            format!("its power limit is {limit} W, and its default {usual} W"),
        );
    }
    if let Some(Track { highest, after, .. }) =
        track("nvlinks_up").filter(|links| links.after < links.highest)
    {
        add(
            Code::NvlinkDown,
            format!("{after} NVLinks are up, and {highest} were earlier in the run"),
        );
    }
    findings
}

/// Those that were gone before the run could list them.
fn lost_gpus(case: Case, digest: &Digest) -> Option<Finding> {
    let gpus = &case.history.gpus;
    let is_lost = |name: &str, address: &str| {
        Some(case.history.health.get(name)?.track(address, "lost")?.highest > 0)
    };
    let listed = gpus
        .iter()
        .filter(|gpu| !gpu.selected || is_lost(&gpu.name, &gpu.info.pci_address) == Some(true))
        .count();
    let unlisted =
        case.history.bus.gpus.iter().filter(|gpu| gpu.access == Access::Unlisted).count();
    let count =
        digest.track("node", "gpus_lost")?.highest.saturating_sub((listed + unlisted) as u64);
    (count > 0).then(|| {
        case.finding(Code::OffBus, format!("the driver can no longer reach {count} of its GPUs"))
    })
}
