//! From a history to a verdict. A pure function: the same journal always gives the same report.

mod diagnosis;
mod dpu;
mod evidence;
mod health;
mod imported;
mod inventory;
mod kernel_log;
mod link;
mod load;
mod metrics;
mod net;
pub mod peers;
mod units;

pub use net::{receivers_rate, safe_rate};
use rackqual_shared::wire::{Dpa, DpuInfo, GpuInfo, Observation, Work};

use self::peers::Mesh;
use crate::baseline::Reference;
use crate::catalogue::{
    Check, Code, DPU_HEALTH, Effect, HOST_COPY, INVENTORY, NODE_HEALTH, NODE_STRESS, Presence,
    Rule, Subject, memory_test_metric,
};
use crate::journal::{Device, Dpu, History, JobHistory, Nic};
use crate::plan::Expect;
use crate::report::{CheckResult, Finding, JudgedMetric, MetricStatus, NodeReport, Verdict};

/// Findings that a passing disturbance can cause, and that are measured again before they count.
const DOUBTFUL: [Code; 8] = [
    Code::SlowCompute,
    Code::LinkSlow,
    Code::LinkUnsteady,
    Code::LinkNarrow,
    Code::LinkDowngraded,
    Code::HbmSlow,
    Code::EuSlow,
    Code::LimitMissed,
];

pub fn judge(history: &History) -> (NodeReport, Vec<CheckResult>) {
    let header = &history.header;
    let mut results = Vec::new();
    let meshes: Vec<Mesh> = header
        .plan
        .checks_on(Subject::Gpu)
        .filter(|check| check.needs_a_crew())
        .map(|check| Mesh::of(history, check))
        .collect();
    let judge = |case: Case| match meshes.iter().find(|mesh| mesh.check.id == case.check.id) {
        Some(mesh) => mesh.judge(case),
        None => case.judge(),
    };
    for subject in Subject::ALL {
        results.extend(cases(history, subject).map(judge));
        if let Some(reason) = inventory::why_none_apply(history, subject) {
            let skip =
                |check: &Check| result(history, check.id, "node", Vec::new()).skipped(&reason);
            results.extend(header.plan.checks_on(subject).map(skip));
        }
    }
    diagnosis::explain(history, &mut results);
    let mut findings =
        inventory::findings(history, results.iter().any(|result| result.status.is_some()));
    findings.extend(imported::findings(history, &results));
    findings.extend(history.baseline.as_ref().and_then(Reference::shortcoming));
    if !findings.is_empty() || header.plan.expect != Expect::default() {
        results.push(result(history, INVENTORY, "node", findings));
    }
    let nvml_error = history.host.iter().filter_map(|host| host.nvml_error.as_ref());
    let node = NodeReport {
        name: header.node.clone(),
        verdict: results
            .iter()
            .filter_map(|result| result.status)
            .max()
            .unwrap_or(Verdict::Inconclusive),
        simulated: header.simulated || results.iter().any(|result| result.simulated),
        program: header.program.clone(),
        started: header.started.clone(),
        seconds: history.seconds,
        profile: header.plan.profile,
        seed: header.seed,
        host: history.host.clone(),
        devices: history.gpus.clone(),
        dpus: history.dpus.clone(),
        nics: history.nics.clone(),
        imported: header.imported.clone(),
        overrides: header.plan.overrides.clone(),
        unavailable: nvml_error
            .map(|error| {
                format!("NVML, and with it serial numbers and the check for other users ({error})")
            })
            .collect(),
    };
    (node, results)
}

/// A result that should be measured again.
pub struct Doubt {
    pub device: String,
    pub check: &'static Check,
    /// The doubt is about the part of the check that all GPUs run together.
    pub contended: bool,
}

pub fn doubts(history: &History, subject: Subject) -> Vec<Doubt> {
    let mut doubts = Vec::new();
    for case in cases(history, subject).filter(|case| case.gets_a_second_look()) {
        let result = case.assess();
        if result.findings.iter().any(|finding| DOUBTFUL.contains(&finding.code)) {
            let contended = |metric: &JudgedMetric| {
                matches!(case.rule(metric), Rule::Link { contended: true, .. })
            };
            let (together, alone): (Vec<_>, Vec<_>) =
                missed(&result.metrics).partition(|metric| contended(metric));
            let bad_link = result.findings.iter().any(|finding| link::is_degraded(finding.code));
            for (contended, doubted) in
                [(false, bad_link || !alone.is_empty()), (true, !together.is_empty())]
            {
                doubts.extend(doubted.then(|| Doubt {
                    device: case.name().into(),
                    check: case.check,
                    contended,
                }));
            }
        }
    }
    doubts
}

/// Those that have passed all that they were given so far.
pub fn sound_gpus(history: &History) -> Vec<Device> {
    let passes = |case: Case| match case.check.id {
        _ if case.check.needs_a_crew() => true,
        // These go on until the run ends.
        NODE_HEALTH | NODE_STRESS => case.assess().status != Some(Verdict::Fail),
        _ => case.assess().status == Some(Verdict::Pass),
    };
    let is_sound = |gpu: &&Device| {
        !history.set_aside.contains_key(&gpu.name)
            && cases(history, Subject::Gpu).filter(|case| case.name() == gpu.name).all(passes)
    };
    history.selected().filter(is_sound).cloned().collect()
}

/// Whether a burn-in may go on loading it: none of its jobs so far went wrong.
pub fn bears_load(history: &History, device: &str) -> bool {
    !history.set_aside.contains_key(device)
        && history
            .jobs_of(NODE_STRESS, device)
            .all(|job| job.outcome.as_ref().is_none_or(Result::is_ok) && !job.saw_a_fault())
}

fn cases(history: &History, subject: Subject) -> impl Iterator<Item = Case<'_>> {
    let parts: Vec<Part> = match subject {
        Subject::Gpu => history.selected().map(Part::Gpu).collect(),
        Subject::Dpu => history.dpus.iter().map(Part::Dpu).collect(),
        Subject::Nic => history.nics.iter().map(Part::Nic).collect(),
        Subject::Node => vec![Part::Node],
    };
    let checks = move |part| {
        history.header.plan.checks_on(subject).map(move |check| Case { history, part, check })
    };
    parts.into_iter().flat_map(checks)
}

fn result(
    history: &History,
    check: &'static str,
    device: &str,
    findings: Vec<Finding>,
) -> CheckResult {
    CheckResult {
        node: history.header.node.clone(),
        check,
        device: device.into(),
        status: Some(Verdict::of(&findings)),
        reason: None,
        simulated: history.header.simulated,
        attempts: 1,
        metrics: Vec::new(),
        findings,
        link: None,
        host_buffer: None,
        trace: None,
        queue: None,
        sweep: Vec::new(),
        unknown: Vec::new(),
        timeline: Vec::new(),
        paths: Vec::new(),
    }
}

fn missed(metrics: &[JudgedMetric]) -> impl Iterator<Item = &JudgedMetric> {
    metrics.iter().filter(|metric| metric.status == MetricStatus::Missed)
}

#[derive(Clone, Copy)]
enum Part<'a> {
    Gpu(&'a Device),
    Dpu(&'a Dpu),
    Nic(&'a Nic),
    Node,
}

/// One check on one device, over all its attempts.
#[derive(Clone, Copy)]
struct Case<'a> {
    history: &'a History,
    part: Part<'a>,
    check: &'static Check,
}

impl<'a> Case<'a> {
    fn name(self) -> &'a str {
        match self.part {
            Part::Gpu(Device { name, .. })
            | Part::Dpu(Dpu { name, .. })
            | Part::Nic(Nic { name, .. }) => name,
            Part::Node => "node",
        }
    }

    fn subject(self) -> Subject {
        match self.part {
            Part::Gpu(_) => Subject::Gpu,
            Part::Dpu(_) => Subject::Dpu,
            Part::Nic(_) => Subject::Nic,
            Part::Node => Subject::Node,
        }
    }

    fn gpu(self) -> Option<&'a GpuInfo> {
        let Part::Gpu(gpu) = self.part else { return None };
        Some(&gpu.info)
    }

    /// Once its agent has answered.
    fn dpu(self) -> Option<&'a DpuInfo> {
        let Part::Dpu(dpu) = self.part else { return None };
        Some(&dpu.contact.as_ref()?.info)
    }

    /// For a check that needs the DPA.
    fn dpa(self) -> Option<&'a Dpa> {
        Some(&self.dpu().filter(|_| self.check.id != DPU_HEALTH)?.dpa)
    }

    fn jobs(self) -> impl Iterator<Item = &'a JobHistory> {
        // This runs for every figure of every node, and an address is quicker to compare than a name.
        let is_own = move |job: &&JobHistory| {
            std::ptr::eq(job.check, self.check) && job.device == self.name()
        };
        self.history.jobs.iter().filter(is_own)
    }

    fn observations(self) -> impl Iterator<Item = &'a Observation> {
        self.jobs().flat_map(|job| &job.observations)
    }

    fn rule(self, metric: &JudgedMetric) -> Rule {
        self.check.metric(metric.name).map_or(Rule::Unjudged, |metric| metric.rule)
    }

    fn finding(self, code: Code, message: impl Into<String>) -> Finding {
        Finding::new(code, self.name(), message)
    }

    /// The same check on each other GPU of this one's model.
    fn peers(self) -> impl Iterator<Item = Self> {
        let is_peer = move |gpu: &&Device| {
            gpu.name != self.name() && self.gpu().is_some_and(|own| own.model == gpu.info.model)
        };
        self.history
            .selected()
            .filter(is_peer)
            .map(move |gpu| Self { part: Part::Gpu(gpu), ..self })
    }

    fn is_imported(self) -> bool {
        self.jobs().next().is_some_and(|job| *job.work == Work::Imported)
    }

    /// No passing disturbance explains a counter, or a minute of load.
    fn gets_a_second_look(self) -> bool {
        let is_long = |job: &JobHistory| matches!(&*job.work, Work::Stress(stress) if stress.loads.iter().map(|load| load.1).sum::<f64>() >= 60.0);
        ![NODE_HEALTH, NODE_STRESS].contains(&self.check.id)
            && !self.check.needs_a_crew()
            && !self.is_imported()
            && !self.jobs().any(is_long)
    }

    fn judge(self) -> CheckResult {
        let mut result = self.assess();
        if self.dpa() == Some(&Dpa::Absent) && self.history.header.plan.expect.dpa_units.is_none() {
            return result.skipped("the card has no DPA");
        }
        if let Part::Nic(Nic { ports: Some(ports), .. }) = self.part
            && let Some(reason) = ports.why_not(self.check)
        {
            return result.skipped(&reason);
        }
        if self.is_imported() && result.metrics.is_empty() {
            return result.skipped(imported::NO_FIGURE);
        }
        if let Some(reason) = health::why_skipped(self, &result) {
            return result.skipped(reason);
        }
        // A run that was cut short may never have got to its second look.
        let looked_twice = self.jobs().any(|job| job.attempt > 1 && job.outcome.is_some());
        if self.history.end != Some(None) && !looked_twice && self.gets_a_second_look() {
            for finding in
                result.findings.iter_mut().filter(|finding| DOUBTFUL.contains(&finding.code))
            {
                *finding = self
                    .finding(Code::NotFinished, format!("not measured again: {}", finding.message));
            }
        }
        result.status = Some(Verdict::of(&result.findings));
        result
    }

    fn assess(self) -> CheckResult {
        let metrics = metrics::judge(self);
        let mut findings = evidence::findings(self);
        let (link, host_buffer) = match self.check.id {
            HOST_COPY if !self.is_imported() => link::judge(self, &metrics, &mut findings),
            _ => (None, None),
        };
        findings.extend(dpu::health_findings(self, &metrics));
        findings.extend(net::findings(self));
        findings.extend(health::findings(self));
        findings.extend(load::findings(self));
        findings.extend(units::incomparable(self, &metrics));
        // A link that trained low is the cause, and its rates only the symptom.
        if self.check.id != HOST_COPY
            || !findings.iter().any(|finding| link::is_degraded(finding.code))
        {
            findings.extend(metrics::findings(self, &metrics));
        }
        let explained = findings.iter().any(|finding| {
            finding.code.effect() >= Effect::Inconclusive && !DOUBTFUL.contains(&finding.code)
        });
        if !explained && !self.is_complete(&metrics) {
            findings.push(evidence::why_unfinished(self));
        }
        let trace = self.observations().find_map(|observation| match observation {
            Observation::Trace(trace) => Some(trace.to_vec()),
            _ => None,
        });
        let queue = net::setup(self).cloned();
        let stand_in = self.dpu().is_some_and(|dpu| dpu.simulated)
            || queue.as_ref().is_some_and(|queue| queue.simulated);
        CheckResult {
            simulated: self.history.header.simulated || stand_in,
            trace,
            queue,
            sweep: net::sweep(self),
            unknown: health::unknown(self),
            timeline: load::timeline(self)
                .map(|timeline| timeline.main().points.clone())
                .unwrap_or_default(),
            attempts: match self.check.id {
                NODE_HEALTH | NODE_STRESS => 1,
                _ => self.jobs().map(|job| job.attempt).max().unwrap_or(0),
            },
            metrics,
            link,
            host_buffer,
            ..result(self.history, self.check.id, self.name(), findings)
        }
    }

    fn is_complete(self, metrics: &[JudgedMetric]) -> bool {
        match self.check.id {
            NODE_HEALTH => return health::is_complete(self),
            _ if self.is_imported() => return true,
            NODE_STRESS if !load::saw_it_through(self) => return false,
            _ => {}
        }
        let tests = self.jobs().flat_map(|job| match &*job.work {
            Work::Memory(memory) => &memory.tests[..],
            _ => &[],
        });
        let tests: Vec<String> = tests.map(|&test| memory_test_metric(test)).collect();
        let chosen = |name: &str| tests.iter().any(|test| test == name);
        let mut required = self.check.metrics.iter().filter(|metric| match metric.presence {
            Presence::Always => true,
            Presence::WithTma => self.gpu().is_some_and(GpuInfo::has_tma),
            Presence::OnArm => self.dpu().is_some_and(|dpu| dpu.on_arm),
            Presence::On(subject) => subject == self.subject(),
            Presence::IfAvailable => false,
            Presence::IfChosen => chosen(&metric.name),
        });
        self.jobs().all(|job| job.outcome.is_some())
            && !metrics.is_empty()
            && (self.check.id != DPU_HEALTH || dpu::was_read_twice(self))
            && (self.subject() != Subject::Dpu || self.dpu().is_some())
            && required.all(|required| metrics.iter().any(|metric| metric.name == required.name))
    }
}
