//! What differs in the verdict on AMD's GPUs: its words, and the doubt that code is owed which has never
//! run on the hardware.

use std::collections::BTreeSet;

use rackqual_model::catalogue::{INVENTORY, Role, Subject};
use rackqual_model::codes::Code::{self, *};
use rackqual_model::machine::{NODE, Vendor};
use rackqual_model::results::{CheckResult, Finding, JudgedMetric, Layer, MetricStatus, Verdict};
use rackqual_shared::wire::GpuInfo;

use crate::Judge;

/// What a wrong kernel, floor or reading of ours could cause. The driver's own reports are not among them.
const OF_GPUS: [Code; 24] = [
    MemoryMiscompare,
    MemoryMisplaced,
    LinkMiscompare,
    PeerMiscompare,
    CollectiveMiscompare,
    WrongAnswer,
    Hang,
    CollectiveHang,
    LinkSlow,
    SwitchSlow,
    HbmSlow,
    SlowCompute,
    ComputeFading,
    NvlinkSlow,
    PeerSlow,
    CollectiveSlow,
    LimitMissed,
    LinkNarrow,
    LinkDowngraded,
    NvlinkDown,
    ThermalThrottle,
    PowerBrake,
    Overheating,
    PcieReplays,
];
/// The same for rails, which reach a GPU's memory through our code.
const OF_RAILS: [Code; 3] = [NoGpudirect, RdmaCorrupt, NicSlow];
/// A GPU with less than this share of its best sibling's figure differs from it, whatever the floor.
const OF_THE_BEST: f64 = 0.8;

pub fn unproved(judge: &Judge) -> Option<Finding> {
    let message = "this report comes from code that has run only on stand-ins for AMD's GPUs";
    (judge.history.vendor() == Vendor::Amd).then(|| Finding::new(AmdUnproved, NODE, message))
}

/// Makes inconclusive each failure that every part of a check has, unless a part is worse than the rest.
pub fn doubt_what_all_share(judge: &Judge, results: &mut [CheckResult]) {
    if judge.history.vendor() != Vendor::Amd {
        return;
    }
    for (subject, codes) in [(Subject::Gpu, &OF_GPUS[..]), (Subject::Rail, &OF_RAILS)] {
        for check in judge.history.checks_on(subject) {
            let took_part = |result: &&mut CheckResult| {
                let is_its = judge
                    .machine
                    .part(&result.device)
                    .is_some_and(|it| it.subject() == Some(subject));
                let was_tried = result.status == Some(Verdict::Fail) || !result.metrics.is_empty();
                result.check == check.id && is_its && was_tried
            };
            // A passive check has its overheating from the kernel's log.
            let is_ours = |code: &Code| *code != Overheating || check.role != Role::Passive;
            let codes = Vec::from_iter(codes.iter().copied().filter(is_ours));
            doubt(&mut Vec::from_iter(results.iter_mut().filter(took_part)), &codes);
        }
    }
}

fn doubt(alike: &mut [&mut CheckResult], codes: &[Code]) {
    let is_shared =
        |code: &Code| alike.iter().all(|it| it.findings.iter().any(|it| it.code == *code));
    let shared: BTreeSet<Code> = codes.iter().copied().filter(is_shared).collect();
    let is_far_behind = |own: &JudgedMetric| {
        let mut others = alike.iter().flat_map(|it| &it.metrics).filter(|it| it.name == own.name);
        let is_a_floor = own.limit.as_ref().is_some_and(|limit| limit.bound == "min");
        own.status == MetricStatus::Missed
            && is_a_floor
            && others.any(|it| own.value < it.value * OF_THE_BEST)
    };
    let differs: Vec<bool> = alike.iter().map(|it| it.metrics.iter().any(is_far_behind)).collect();
    let who = if alike.len() > 1 {
        "all that were tested have"
    } else {
        "the only one that was tested has"
    };
    // The site chose its own limits, and a lone GPU's compute units are each other's siblings.
    let is_alone = alike.len() == 1;
    let stands =
        |it: &Finding| it.layer == Some(Layer::Override) || is_alone && it.device.contains("/sm");
    for (result, _) in alike.iter_mut().zip(differs).filter(|(_, differs)| !differs) {
        for finding in
            result.findings.iter_mut().filter(|it| shared.contains(&it.code) && !stands(it))
        {
            let message = format!("{who} {}: {}", finding.code.name(), finding.message);
            *finding = Finding::new(AmdDoubted, &finding.device, message);
        }
        result.status = Some(Verdict::of(&result.findings));
    }
}

/// Gives each finding the next step for the node's vendor, and the GPUs' results that vendor's words.
pub fn translate(judge: &Judge, results: &mut [CheckResult]) {
    let vendor = judge.history.vendor();
    if vendor != Vendor::Amd {
        return;
    }
    for result in results {
        result.findings.iter_mut().for_each(|finding| finding.vendor = vendor);
        // The others may quote a site's commands, or speak of NVIDIA's DPUs.
        if result.check != INVENTORY
            && judge.history.checks_on(Subject::Gpu).all(|it| it.id != result.check)
        {
            continue;
        }
        result.unknown.retain(|signal| vendor.has_signal(signal));
        result.remedy.take_if(|_| result.unknown.is_empty());
        let gpu = judge.machine.part(&result.device).and_then(|part| part.gpu());
        for finding in &mut result.findings {
            finding.message.extend(gpu.and_then(|gpu| place_of(gpu, &finding.device)));
        }
        let messages = result.findings.iter_mut().map(|finding| &mut finding.message);
        for text in messages.chain(&mut result.reason).chain(&mut result.remedy) {
            *text = vendor.words(text);
        }
    }
}

/// For a part such as `gpu0/sm41`, whose number is made as in the kernels' amd.cuh.
fn place_of(gpu: &GpuInfo, part: &str) -> Option<String> {
    let id: u32 = part.split_once("/sm")?.1.parse().ok()?;
    let (unit, engine) = (id & 15, id >> 4);
    Some(match gpu.gfx_version() {
        Some(GpuInfo::GFX90A) => format!(" (compute unit {unit} of shader engine {engine})"),
        _ => {
            format!(" (compute unit {unit} of shader engine {} on die {})", engine & 3, engine >> 2)
        }
    })
}
