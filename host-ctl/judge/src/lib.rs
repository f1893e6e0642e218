//! From a history to a verdict. The judge is a pure function: the same journal always gives the same
//! report. It knows what all checks have in common, and asks each check's `Rules` for the rest.

#![forbid(unsafe_code)]

mod amd;
pub mod blame;
pub mod build;
mod bus;
mod case;
mod diagnosis;
mod dpus;
pub mod evidence;
pub mod fleet;
pub mod floors;
pub mod imported;
mod inventory;
pub mod limits;
pub mod metrics;
mod rules;
mod tool_log;
mod unchecked;
pub mod watch;

use std::sync::{Arc, OnceLock};

pub use case::Case;
pub use dpus::agent_code;
use rackqual_model::baseline::Reference;
use rackqual_model::build::Build;
use rackqual_model::catalogue::{INVENTORY, Role, Spec, Subject};
use rackqual_model::journal::History;
use rackqual_model::machine::{Machine, NODE, Part};
use rackqual_model::metric::Metric;
use rackqual_model::plan::Expect;
use rackqual_model::results::{CheckResult, Finding, NodeReport, Verdict, Watched};
pub use rules::{Rulebook, Rules, Usual};

/// One journal's history, with the machine that it describes.
pub struct Judge<'a> {
    pub history: &'a History,
    pub machine: Machine<'a>,
    pub rulebook: &'static Rulebook,
    build: OnceLock<Arc<Build>>,
}

impl<'a> Judge<'a> {
    pub fn new(rulebook: &'static Rulebook, history: &'a History) -> Self {
        Self { history, machine: Machine::of(history), rulebook, build: OnceLock::new() }
    }

    pub fn build(&self) -> &Arc<Build> {
        self.build.get_or_init(|| Build::of(self.history).into())
    }

    pub fn case(&'a self, check: &'static Spec, part: &'a Part<'a>) -> Case<'a> {
        Case { judge: self, history: self.history, part, check, rules: self.rules_of(check) }
    }

    fn rules_of(&self, check: &Spec) -> &'static dyn Rules {
        self.history.tool_log().map_or_else(|| self.rulebook.of(check), |_| &tool_log::LogRules)
    }

    /// One for each part under test that the check is for.
    pub fn cases(
        &'a self,
        check: &'static Spec,
        subject: Subject,
    ) -> impl Iterator<Item = Case<'a>> {
        self.machine.under_test(subject).map(move |part| self.case(check, part))
    }

    /// One for each of the plan's checks that is for this part.
    pub fn cases_of(&'a self, part: &'a Part<'a>) -> impl Iterator<Item = Case<'a>> {
        let checks = part.subject().into_iter().flat_map(|subject| self.history.checks_on(subject));
        checks.map(move |check| self.case(check, part))
    }

    /// Those that have passed all that they were given so far.
    pub fn sound_gpus(&'a self) -> Vec<&'a Part<'a>> {
        let passes = |case: Case| match case.check.role {
            _ if case.check.is_between_gpus() => true,
            // These go on until the run ends.
            Role::Passive | Role::BurnIn => case.assess().status != Some(Verdict::Fail),
            Role::Measurement => {
                let result = case.assess();
                result.status == Some(Verdict::Pass)
                    || case.rules.why_skipped(case, &result).is_some()
            }
        };
        let is_sound = |gpu: &&'a Part<'a>| {
            !self.history.set_aside.contains_key(gpu.name) && self.cases_of(gpu).all(passes)
        };
        self.machine.under_test(Subject::Gpu).filter(is_sound).collect()
    }

    /// A result that holds only these findings.
    pub fn result(&self, check: &'static str, part: &str, findings: Vec<Finding>) -> CheckResult {
        let header = &self.history.header;
        CheckResult {
            status: Some(Verdict::of(&findings)),
            findings,
            ..CheckResult::new(&header.node, check, part, header.simulated)
        }
    }

    /// Part by part, and within a part in the order of the checks.
    fn results_on(&'a self, subject: Subject) -> Vec<CheckResult> {
        let of_check = |check| {
            let cases: Vec<Case> = self.cases(check, subject).collect();
            self.rules_of(check).judge_all(&cases).into_iter()
        };
        let mut columns: Vec<_> = self.history.checks_on(subject).map(of_check).collect();
        let mut results = Vec::new();
        for _ in self.machine.under_test(subject) {
            results.extend(columns.iter_mut().filter_map(Iterator::next));
        }
        results.extend(columns.into_iter().flatten());
        if let Some(reason) = inventory::why_none_apply(self.history, subject) {
            let skip = |check: &Spec| self.result(check.id, NODE, Vec::new()).skipped(&reason);
            let checks = self.history.checks_on(subject).filter(|check| check.calls_for(subject));
            results.extend(checks.map(skip));
        }
        results
    }

    pub fn report(&'a self) -> (NodeReport, Vec<CheckResult>) {
        let (history, header) = (self.history, &self.history.header);
        let mut results: Vec<CheckResult> =
            Subject::ALL.into_iter().flat_map(|subject| self.results_on(subject)).collect();
        // A GPU that is unlisted takes part in the diagnosis, since the kernel's log may say why.
        results.push(self.result(INVENTORY, NODE, bus::findings(history)));
        watch::add_findings(self, &mut results);
        diagnosis::explain(self, &mut results);
        amd::doubt_what_all_share(self, &mut results);
        let mut findings = results.pop().map(|of_bus| of_bus.findings).unwrap_or_default();
        findings.extend(inventory::findings(
            history,
            results.iter().any(|result| result.status.is_some()),
        ));
        findings.extend(build::without_its_check(history, self.build()));
        findings.extend(unchecked::findings(self, &results));
        findings.extend(imported::findings(history, &results));
        findings.extend(history.baseline.as_ref().and_then(Reference::shortcoming));
        findings.extend(amd::unproved(self));
        if !findings.is_empty() || header.plan.expect != Expect::default() {
            results.push(self.result(INVENTORY, NODE, findings));
        }
        amd::translate(self, &mut results);
        let verdict = results.iter().filter_map(|result| result.status).max();
        let nvml_error = history.host.iter().filter_map(|host| host.nvml_error.as_ref());
        let unavailable = nvml_error.map(|error| {
            format!("NVML, and with it serial numbers and the check for other users ({error})")
        });
        let mut node = NodeReport {
            name: header.node.clone(),
            verdict: verdict.unwrap_or(Verdict::Inconclusive),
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
            rails: history.rails().into(),
            imported: header.imported.clone(),
            watch: history.watch.as_ref().map(|it| Watched {
                since: it.since.clone(),
                readings: it.readings,
                after: None,
            }),
            build: self.build().clone(),
            overrides: header.plan.overrides.clone(),
            unavailable: unavailable.collect(),
            other_serials: Vec::new(),
        };
        node.other_serials = fleet::identity::other_serials(history, &node);
        (node, results)
    }

    /// What a baseline keeps of this node: each figure with its metric and its part.
    pub fn baseline_figures(&'a self) -> Vec<(&'static Metric, String, f64)> {
        // A burn-in's figures bear other checks' names, and a NIC's depend on its receiver.
        let of_subject = |subject| {
            let checks = self.history.checks_on(subject).filter(|check| check.role != Role::BurnIn);
            checks.flat_map(move |check| {
                let cases: Vec<Case> = self.cases(check, subject).collect();
                self.rules_of(check).figures(&cases)
            })
        };
        // A log of perftest seldom has anything else to be judged by.
        let logged = self.history.tool_log().map(|_| Subject::Rail);
        let subjects = [Subject::Gpu, Subject::Dpu, Subject::Node].into_iter().chain(logged);
        subjects.flat_map(of_subject).collect()
    }
}
