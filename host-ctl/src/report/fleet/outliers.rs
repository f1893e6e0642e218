//! From a node's odd figures to one finding for each part at fault.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::figures::Figure;
use super::norms::{Norm, Norms};
use super::runs::Run;
use crate::catalogue::{Code, GPU_STRESS, HOST_COPY, NODE_STRESS};
use crate::names::gpu_label;
use crate::report::{AppliedLimit, Finding, Layer, MetricStatus, Verdict};
use crate::units::Unit;

/// A setting that the judge has warned of, and a check whose low figures it explains.
const SETTINGS: [(Code, &str); 3] = [
    (Code::NumaRemote, HOST_COPY),
    (Code::PowerLimitLow, GPU_STRESS),
    (Code::PowerLimitLow, NODE_STRESS),
];

/// A figure that is low.
#[derive(Clone, Copy)]
struct Symptom<'a> {
    /// Its place in the run's figures.
    place: usize,
    figure: Figure,
    norm: &'a Norm,
    shortfall: f64,
}

impl Symptom<'_> {
    fn is_steady(&self) -> bool {
        self.figure.compared().is_steady
    }

    fn is_far(&self) -> bool {
        self.shortfall >= self.norm.far
    }

    fn could_fail(&self) -> bool {
        self.is_far() && self.norm.can_fail
    }

    fn check(&self) -> &'static str {
        self.figure.compared().check.id
    }
}

/// What one check saw of one part.
struct Case<'a> {
    /// A device, the two ends of a link, or most of the node's GPUs.
    devices: Vec<String>,
    is_link: bool,
    code: Code,
    /// The most telling first.
    symptoms: Vec<Symptom<'a>>,
    /// The other checks that found the part low.
    also: BTreeSet<&'static str>,
}

impl<'a> Case<'a> {
    /// A journal cannot be measured again, so it takes a second figure to bear the first one out.
    fn new(devices: Vec<String>, mut symptoms: Vec<Symptom<'a>>) -> Option<Self> {
        symptoms.sort_by(|a, b| {
            let weight = |symptom: &Symptom| (symptom.could_fail(), symptom.is_steady());
            weight(b).cmp(&weight(a)).then(b.shortfall.total_cmp(&a.shortfall))
        });
        let steady = symptoms.iter().filter(|symptom| symptom.is_steady()).count();
        let is_odd = |symptom: &Symptom| match symptoms.len() {
            1 => symptom.is_steady() && symptom.is_far(),
            _ => symptom.shortfall >= symptom.norm.odd,
        };
        let code = if steady > 1 && symptoms[0].could_fail() {
            Code::Outlier
        } else {
            symptoms.iter().any(is_odd).then_some(Code::OutlierMild)?
        };
        Some(Self { is_link: devices.len() > 1, devices, code, symptoms, also: BTreeSet::new() })
    }

    fn lead(&self) -> &Symptom<'a> {
        &self.symptoms[0]
    }

    /// Of two checks, the earlier measures less at once, and so is nearer to the cause.
    fn rank(&self) -> (bool, bool, bool, Reverse<u16>) {
        let lead = self.lead();
        (self.code == Code::Outlier, lead.is_steady(), !self.is_link, Reverse(lead.figure.metric))
    }
}

pub fn blame(run: &mut Run, norms: &Norms) {
    let Some(group) = norms.group_of(run) else { return };
    let gpus = run.node.devices.iter().filter(|gpu| gpu.selected).count();
    let cases = cases(run, norms, group);
    let mut cases = one_a_part(blame_shared_ends(cases, gpus));
    // A part at fault drags down whatever is measured with all GPUs at once.
    if run.node.verdict == Verdict::Fail || cases.iter().any(|case| case.code == Code::Outlier) {
        cases.retain(|case| case.lead().is_steady());
    }
    for case in blame_the_node(cases, gpus) {
        record(run, &case);
    }
}

fn cases<'a>(run: &Run, norms: &'a Norms, group: usize) -> Vec<Case<'a>> {
    let explained = run.results.iter().filter(|result| {
        result.status == Some(Verdict::Fail)
            || result.findings.iter().any(|finding| finding.code == Code::SlowByConfiguration)
    });
    let explained: BTreeSet<&str> = explained.map(|result| &*result.device).collect();
    let mut by_part: BTreeMap<(Vec<String>, &str), Vec<Symptom>> = BTreeMap::new();
    for (place, &figure) in run.figures.iter().enumerate() {
        let Some(norm) = norms.get(group, &figure) else { continue };
        let shortfall = norm.shortfall(figure.slot, figure.value.into());
        let result = &run.results[usize::from(figure.result)];
        if shortfall < norm.low || figure.is_exempt || result.status != Some(Verdict::Pass) {
            continue;
        }
        let peer = figure.slot.peer.map(|peer| gpu_label(peer.into()));
        let mut devices: Vec<String> = [result.device.clone()].into_iter().chain(peer).collect();
        devices.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        if !devices.iter().any(|device| explained.contains(&**device)) {
            let symptom = Symptom { place, figure, norm, shortfall };
            by_part.entry((devices, result.check)).or_default().push(symptom);
        }
    }
    by_part
        .into_iter()
        .filter_map(|((devices, _), symptoms)| Case::new(devices, symptoms))
        .collect()
}

/// A GPU that is slow to most of its peers is at fault itself, and they are not.
fn blame_shared_ends(cases: Vec<Case>, gpus: usize) -> Vec<Case> {
    let (links, mut cases): (Vec<Case>, Vec<Case>) =
        cases.into_iter().partition(|case| case.is_link);
    let mut ends: BTreeMap<&String, Vec<&Case>> = BTreeMap::new();
    for link in &links {
        link.devices.iter().for_each(|end| ends.entry(end).or_default().push(link));
    }
    ends.retain(|_, links| links.len() > 1 && 2 * links.len() >= gpus);
    for (&gpu, links) in &ends {
        let symptoms = links.iter().flat_map(|link| &link.symptoms).copied().collect();
        cases.extend(Case::new(vec![gpu.clone()], symptoms));
    }
    let failed =
        cases.iter().filter(|case| case.code == Code::Outlier).map(|case| &case.devices[0]);
    let blamed: BTreeSet<String> = failed.chain(ends.into_keys()).cloned().collect();
    cases.extend(
        links.into_iter().filter(|link| !link.devices.iter().any(|end| blamed.contains(end))),
    );
    cases
}

fn one_a_part(mut cases: Vec<Case>) -> Vec<Case> {
    cases.sort_by_key(|case| Reverse(case.rank()));
    let mut kept: Vec<Case> = Vec::new();
    for case in cases {
        match kept.iter_mut().find(|first| first.devices == case.devices) {
            Some(first) => first.also.extend([case.lead().check()]),
            None => kept.push(case),
        }
    }
    kept
}

/// What most of a node's GPUs have in common lies in what they share.
fn blame_the_node(cases: Vec<Case>, gpus: usize) -> Vec<Case> {
    let mut by_check: BTreeMap<(bool, &str), Vec<Case>> = BTreeMap::new();
    for case in cases {
        let is_gpu = !case.is_link && case.devices[0].starts_with("gpu");
        by_check.entry((is_gpu, case.lead().check())).or_default().push(case);
    }
    let mut cases = Vec::new();
    for ((are_gpus, _), mut alike) in by_check {
        if are_gpus && alike.len() > 2 && 2 * alike.len() > gpus {
            for other in alike.split_off(1) {
                alike[0].devices.extend(other.devices);
                alike[0].symptoms.extend(other.symptoms);
                alike[0].also.extend(other.also);
            }
            alike[0].devices.sort();
        }
        cases.extend(alike);
    }
    cases
}

fn describe(run: &Run, case: &Case) -> Finding {
    let Symptom { figure, norm, shortfall, .. } = case.lead();
    let (metric, measured_on) = (figure.compared().metric, figure.part(&run.results));
    let (part, mut message) = match &case.devices[..] {
        [device] => (device.clone(), String::new()),
        ends if case.is_link => (ends.join(":"), String::new()),
        gpus => ("node".into(), format!("{} are all low; ", gpus.join(", "))),
    };
    if measured_on != part {
        message += &format!("on {measured_on}, ");
    }
    message += &format!(
        "{} was {}, {} {} the median of {} among {} of its like",
        metric.name,
        metric.unit.show(figure.value.into()),
        Unit::Ratio.show(*shortfall),
        if metric.unit.lower_is_better() { "above" } else { "below" },
        metric.unit.show(norm.centre(figure.slot)),
        norm.count,
    );
    match case.symptoms.len() - 1 {
        0 => message += "; no other figure bears it out",
        1 => message += "; one more figure agrees",
        more => message += &format!("; {more} more figures agree"),
    }
    if !case.also.is_empty() {
        message += &format!("; also low in {}", Vec::from_iter(case.also.clone()).join(", "));
    }
    let of_devices = run.results.iter().filter(|result| case.devices.contains(&result.device));
    let setting = of_devices
        .flat_map(|result| &result.findings)
        .find(|finding| SETTINGS.contains(&(finding.code, case.lead().check())));
    match setting.filter(|_| case.code == Code::Outlier) {
        Some(setting) => Finding::new(
            Code::SlowByConfiguration,
            &part,
            format!("{}, so {message}", setting.message),
        ),
        None => Finding::new(case.code, &part, message),
    }
    .by(Layer::Peers)
}

fn record(run: &mut Run, case: &Case) {
    let finding = describe(run, case);
    let is_own = |symptom: &&Symptom| {
        case.devices.contains(&run.results[usize::from(symptom.figure.result)].device)
    };
    // The far ends of a slow GPU's links stay clear of it, unless only they saw it.
    let (own, seen_by_others): (Vec<&Symptom>, Vec<_>) = case.symptoms.iter().partition(is_own);
    let mut results = BTreeSet::new();
    for symptom in if own.is_empty() { seen_by_others } else { own } {
        let &Symptom { place, figure, norm, .. } = symptom;
        let result = &mut run.results[usize::from(figure.result)];
        results.insert(figure.result);
        if case.code != Code::Outlier || !symptom.could_fail() {
            continue;
        }
        run.figures[place].missed = true;
        let (name, centre) = (&figure.compared().metric.name, norm.centre(figure.slot));
        let limit = norm.limit(centre);
        let mut metrics = result.metrics.iter_mut();
        if let Some(metric) = metrics.find(|metric| metric.name == name && metric.value < limit) {
            let source = format!(
                "{:.1}% of the fleet's {}",
                100.0 * limit / centre,
                metric.unit.show(centre)
            );
            metric.limit =
                Some(AppliedLimit { value: limit, bound: "min", layer: Layer::Peers, source });
            metric.status = MetricStatus::Missed;
        }
    }
    results.into_iter().for_each(|result| run.add_to(result.into(), finding.clone()));
}
