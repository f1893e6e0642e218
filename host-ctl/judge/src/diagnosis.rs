//! Relates the findings of different checks, so that one cause gives one finding.
//!
//! A symptom's finding is replaced by its cause's, which says what else was seen. So a check that
//! met the symptom still does not pass.

use std::collections::{BTreeMap, BTreeSet};

use rackqual_model::catalogue::Subject;
use rackqual_model::codes::Code::{self, *};
use rackqual_model::machine::{NODE, Part};
use rackqual_model::results::{CheckResult, Finding, Verdict};
use rackqual_shared::wire::peers::Wiring;

use crate::Judge;

/// Each cause, with its symptoms on the same device. An earlier row takes them first.
const CAUSES: [(Code, &[Code]); 24] = [
    (
        RailMissing,
        &[
            NotFinished,
            PortDown,
            PortFlaps,
            PortErrors,
            PcieErrors,
            NicError,
            PortUnusable,
            PortBlip,
        ],
    ),
    (PortDown, &[PortFlaps, PortSlow, CableDegraded, PortErrors, PortBlip]),
    (PortFlaps, &[PortSlow, CableDegraded, PortErrors, PortBlip]),
    (CableDegraded, &[PortSlow, PortErrors, PortBlip]),
    (PortErrors, &[PortBlip]),
    (
        OffBus,
        &[
            Hang,
            CollectiveHang,
            DeviceFault,
            SoftwareError,
            WorkerDied,
            WorkerStuck,
            NotFinished,
            XidError,
            XidWarning,
            PcieErrors,
            PcieCorrected,
            RecoveryNeeded,
            LinkUnread,
            NvlinkDown,
            GpuUnlisted,
        ],
    ),
    (GpuUnlisted, &[XidError, XidWarning]),
    (MigOn, &[NotFinished]),
    (RecoveryNeeded, &[HealthUnread]),
    (
        RemapFailed,
        &[EccUncorrectable, EccEarlier, RemapPending, DeviceFault, RecoveryNeeded, XidWarning],
    ),
    (EccUncorrectable, &[EccEarlier, RemapPending, DeviceFault, RecoveryNeeded, XidWarning]),
    (RemapPending, &[EccEarlier, RecoveryNeeded, XidWarning]),
    (XidError, &[Hang, CollectiveHang, DeviceFault, WorkerDied, RecoveryNeeded]),
    (
        Overheating,
        &[
            ThermalThrottle,
            PowerBrake,
            SlowCompute,
            ComputeFading,
            RunsHot,
            HbmSlow,
            LatencyHigh,
            ClocksHeld,
        ],
    ),
    (
        ThermalThrottle,
        &[PowerBrake, SlowCompute, ComputeFading, RunsHot, HbmSlow, LatencyHigh, ClocksHeld],
    ),
    (PowerBrake, &[SlowCompute, ComputeFading, ClocksHeld]),
    (ComputeFading, &[SlowCompute]),
    (
        NvlinkDown,
        &[NvlinkSlow, PeerSlow, CollectiveSlow, PeerThroughHost, NoPeerAccess, NvlinkErrors],
    ),
    (FabricUnregistered, &[PeerThroughHost, NoPeerAccess]),
    (PeerThroughHost, &[NoPeerAccess]),
    (
        LinkNarrow,
        &[LinkSlow, LinkUnsteady, PeerSlow, PcieReplays, PcieCorrected, LinkStalls, NicSlow],
    ),
    (
        LinkDowngraded,
        &[LinkSlow, LinkUnsteady, PeerSlow, PcieReplays, PcieCorrected, LinkStalls, NicSlow],
    ),
    (PcieReplays, &[LinkSlow, LinkUnsteady, PeerSlow, CollectiveSlow, PcieCorrected, LinkStalls]),
    (LinkSlow, &[LinkStalls, PeerSlow]),
];

/// A setting, and the symptom that it explains without any fault in the hardware.
const SETTINGS: [(Code, Code); 4] = [
    (NumaRemote, LinkSlow),
    (NumaRemote, LinkUnsteady),
    (PowerLimitLow, SlowCompute),
    (ClockLow, SlowCompute),
];

/// What another process on the GPU can cause.
const SLOWNESS: [Code; 9] = [
    CollectiveSlow,
    SlowCompute,
    ComputeFading,
    HbmSlow,
    LinkSlow,
    LinkUnsteady,
    NvlinkSlow,
    PeerSlow,
    LimitMissed,
];

/// Under this share of its default power, a GPU lowers its clocks even for copies. An H200 at 200 W of
/// 700 W reads its memory at 57% of its rate.
const POWER_FOR_COPIES: f64 = 0.7;
const SLOW_COPIES: [Code; 3] = [HbmSlow, NvlinkSlow, CollectiveSlow];

/// A symptom, and what to suspect when every GPU has it.
const SHARED: [(Code, &str); 3] = [
    (SlowCompute, "power supplies, cooling and clock settings"),
    (HbmSlow, "cooling, firmware and clock settings"),
    (LinkSlow, "host memory, CPUs and firmware settings"),
];
/// Fewer GPUs than this may be alike by chance.
const LEAST_FOR_A_SHARED_CAUSE: usize = 3;

/// A finding, with the device whose check made it.
type Placed<'a> = (&'a str, &'a mut Finding);

pub fn explain(judge: &Judge, results: &mut [CheckResult]) {
    for result in results.iter_mut() {
        blame_other_users(judge, result);
        blame_low_power(judge, result);
    }
    let mut placed: Vec<Placed> = results
        .iter_mut()
        .flat_map(|CheckResult { device, findings, .. }| {
            findings.iter_mut().map(|finding| (device.as_str(), finding))
        })
        .collect();
    blame_bridges(judge, &mut placed);
    // With no inventory, as for an imported log, a device is known only by its address.
    let mut by_device: BTreeMap<String, Vec<&mut Finding>> = BTreeMap::new();
    for (device, finding) in &mut placed {
        by_device
            .entry(if *device == "node" { finding.device.clone() } else { (*device).into() })
            .or_default()
            .push(finding);
    }
    for findings in by_device.values_mut() {
        CAUSES.iter().for_each(|(cause, symptoms)| fold(findings, *cause, symptoms));
        SETTINGS.iter().for_each(|&(setting, symptom)| blame_setting(findings, setting, symptom));
    }
    blame_switches(judge, &mut placed);
    blame_what_all_share(judge, &mut placed);

    for result in results.iter_mut().filter(|result| result.status.is_some()) {
        let mut seen = BTreeSet::new();
        result.findings.retain(|finding| {
            seen.insert((finding.code, finding.device.clone(), finding.message.clone()))
        });
        result.status = Some(Verdict::of(&result.findings));
    }
}

fn blame_other_users(judge: &Judge, result: &mut CheckResult) {
    let others_on = |gpu: &str| {
        let (_, conditions) = judge.history.conditions.get(&(result.check, gpu.into()))?;
        Some((gpu.to_owned(), conditions.other_processes)).filter(|&(_, count)| count > 0)
    };
    if others_on(&result.device).is_some() {
        result.findings.retain(|it| !matches!(it.code, NearFloor | LinkStalls | LatencyHigh));
    }
    for finding in result.findings.iter_mut().filter(|finding| SLOWNESS.contains(&finding.code)) {
        let mut gpus =
            finding.device.split(':').chain((finding.device == NODE).then_some(&*result.device));
        if let Some((gpu, count)) = gpus.find_map(others_on) {
            let message = format!("other processes ({count}) were on it, and {}", finding.message);
            *finding = Finding::new(GpuInUse, &gpu, message);
        }
    }
}

fn blame_low_power(judge: &Judge, result: &mut CheckResult) {
    let starved = |gpu: &str| {
        let (_, conditions) = judge.history.conditions.get(&(result.check, gpu.into()))?;
        let (limit, usual) = conditions.lowered_watts?;
        (f64::from(limit) < f64::from(usual) * POWER_FOR_COPIES)
            .then(|| (gpu.to_owned(), limit, usual))
    };
    for finding in result.findings.iter_mut().filter(|finding| SLOW_COPIES.contains(&finding.code))
    {
        if let Some((gpu, limit, usual)) = finding.device.split(':').find_map(starved) {
            let message = format!(
                "its power limit is {limit} W, and its default {usual} W, so {}",
                finding.message
            );
            *finding = Finding::new(SlowByConfiguration, &gpu, message);
        }
    }
}

fn blame_what_all_share(judge: &Judge, placed: &mut [Placed]) {
    let gpus: Vec<&str> = judge.machine.under_test(Subject::Gpu).map(|gpu| gpu.name).collect();
    let all_have = |code: Code, placed: &[Placed]| {
        let has = |gpu: &&str| placed.iter().any(|(on, it)| on == gpu && it.code == code);
        gpus.len() >= LEAST_FOR_A_SHARED_CAUSE && gpus.iter().all(has)
    };
    for (code, suspects) in SHARED {
        let hint = format!("; every GPU is slow, so look first at what they share: {suspects}");
        if all_have(code, placed) {
            placed.iter_mut().filter(|it| it.1.code == code).for_each(|it| it.1.message += &hint);
        }
    }
    let is_on_a_gpu = |it: &Placed| it.1.code == NvlinkDown && gpus.contains(&&*it.1.device);
    let first = placed.iter().find(|it| is_on_a_gpu(it)).filter(|_| all_have(NvlinkDown, placed));
    let Some((gpu, first)) = first else { return };
    let message = format!(
        "every GPU lacks NVLinks, so suspect an NVSwitch or the baseboard; on {gpu}, {}",
        first.message
    );
    let root = Finding { device: "baseboard".into(), message, ..(*first).clone() };
    placed.iter_mut().filter(|it| is_on_a_gpu(it)).for_each(|it| *it.1 = root.clone());
}

fn fold(findings: &mut [&mut Finding], cause: Code, symptoms: &[Code]) {
    let Some(mut root) =
        findings.iter().find(|finding| finding.code == cause).map(|finding| (*finding).clone())
    else {
        return;
    };
    let is_part = |finding: &Finding| {
        symptoms.contains(&finding.code) || finding.code == cause && finding.device == root.device
    };
    let mut parts: Vec<&mut &mut Finding> =
        findings.iter_mut().filter(|finding| is_part(finding)).collect();
    let mut told = BTreeSet::from([NotFinished]);
    for part in &parts {
        if part.code == cause && !root.message.contains(&part.message) {
            root.message += &format!("; {}", part.message);
        }
    }
    for symptom in parts.iter().filter(|part| part.code != cause && told.insert(part.code)) {
        root.message += &format!("; hence {}: {}", symptom.code.name(), symptom.message);
    }
    parts.iter_mut().for_each(|finding| ***finding = root.clone());
}

fn blame_setting(findings: &mut [&mut Finding], setting: Code, symptom: Code) {
    let [Some(cause), Some(effect)] =
        [setting, symptom].map(|code| findings.iter().find(|finding| finding.code == code))
    else {
        return;
    };
    let message = format!("{}, so {}", cause.message, effect.message);
    let root = Finding { code: SlowByConfiguration, message, ..(*effect).clone() };
    findings
        .iter_mut()
        .filter(|finding| [setting, symptom].contains(&finding.code))
        .for_each(|finding| **finding = root.clone());
}

/// Of a GPU's missing link: its one partner on a bridge, or in a mesh the one GPU that it does not reach.
fn far_end<'a>(judge: &'a Judge, gpu: &str) -> Option<&'a Part<'a>> {
    let (_, Wiring { to_switch: 0, to_gpus, .. }) = judge.machine.nvlinks(gpu)? else {
        return None;
    };
    let is_reached = |other: &Part| {
        to_gpus.iter().any(|it| other.gpu().is_some_and(|gpu| gpu.pci_address == it.0))
    };
    let unreached = judge.machine.gpus().filter(|other| other.name != gpu && !is_reached(other));
    match (&to_gpus[..], &Vec::from_iter(unreached)[..]) {
        ([(address, _)], _) => judge.machine.gpu_at(address),
        ([_, ..], &[only]) => Some(only),
        _ => None,
    }
}

/// A link between two GPUs is down at both its ends.
fn blame_bridges(judge: &Judge, placed: &mut [Placed]) {
    for (device, finding) in placed.iter_mut().filter(|(_, finding)| finding.code == NvlinkDown) {
        if let Some(other) = far_end(judge, device) {
            let mut ends = [*device, other.name];
            ends.sort_by_key(|name| judge.history.number_of(name));
            finding.device = ends.join(":");
        }
    }
}

fn blame_switches(judge: &Judge, placed: &mut [Placed]) {
    let slow: BTreeSet<&str> = placed
        .iter()
        .filter(|(_, finding)| finding.code == LinkSlow)
        .map(|(device, _)| *device)
        .collect();
    let under = |bridge: &str| -> Vec<&str> {
        let gpus = judge.machine.under_test(Subject::Gpu);
        gpus.filter(|gpu| gpu.bridges.contains(&bridge)).map(|gpu| gpu.name).collect()
    };
    // The nearest of the bridges with the most GPUs below, all of them slow.
    let switch_of = |name: &str| {
        let bridges = &judge.machine.part(name)?.bridges;
        let suspects = bridges.iter().rev().map(|&bridge| (bridge, under(bridge)));
        suspects
            .filter(|(_, gpus)| gpus.len() > 1 && gpus.iter().all(|gpu| slow.contains(gpu)))
            .max_by_key(|(_, gpus)| gpus.len())
    };
    let mut roots: BTreeMap<&str, Finding> = BTreeMap::new();
    for (device, finding) in placed.iter_mut().filter(|(_, finding)| finding.code == LinkSlow) {
        let Some((bridge, gpus)) = switch_of(device) else { continue };
        let root = roots.entry(bridge).or_insert_with(|| {
            let speeds = judge.history.health.get(*device).and_then(|digest| {
                digest.track(bridge, "generation").zip(digest.track(bridge, "generation_possible"))
            });
            let uplink =
                speeds.filter(|(now, best)| now.highest < best.highest).map(|(now, best)| {
                    format!(", and its uplink is at PCIe {} of {}", now.highest, best.highest)
                });
            let message = format!(
                "{} are all slow{}; on {device}, {}",
                gpus.join(", "),
                uplink.unwrap_or_default(),
                finding.message
            );
            Finding { layer: finding.layer, ..Finding::new(SwitchSlow, bridge, message) }
        });
        **finding = root.clone();
    }
}
