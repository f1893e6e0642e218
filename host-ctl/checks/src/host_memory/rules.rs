//! Wrong data and ECC errors, each against its DIMM where EDAC knows it.

use rackqual_judge::evidence::{self, describe_miscompare};
use rackqual_judge::metrics::Miss;
use rackqual_judge::{Case, Rules, Usual};
use rackqual_model::catalogue::Subject;
use rackqual_model::codes::{Code, Definition, Effect};
use rackqual_model::machine::NODE;
use rackqual_model::metric::Metric;
use rackqual_model::results::{CheckResult, Finding, JudgedMetric};
use rackqual_shared::wire::{Failure, FailureKind};

use super::population;
use super::workload::{ECC_ERRORS, EccErrors, GAP, Slot, WRONG_DATA, WrongData};
use crate::common::host;

const MISCOMPARE: Code = Code::Own(&Definition {
    name: "dimm-miscompare",
    effect: Effect::Fail,
    meaning: "The host's memory gave back wrong bits",
    action: "Take the node out of service and replace the DIMM. If none is named, find it in the BMC's event log by the time and address.",
    cause: None,
});
pub const UNCORRECTED: Code = Code::Own(&Definition {
    name: "dimm-uncorrected",
    effect: Effect::Fail,
    meaning: "A DIMM had an error that ECC could not correct",
    action: "Take the node out of service and replace the DIMM.",
    cause: None,
});
pub const CORRECTED: Code = Code::Own(&Definition {
    name: "dimm-corrected",
    effect: Effect::Warn,
    meaning: "ECC corrected errors in a DIMM",
    action: "Run host.memory again with a larger share; if the count keeps rising, replace the DIMM.",
    cause: Some("hardware"),
});
const UNAVAILABLE: Code = Code::Own(&Definition {
    name: "host-memory-held",
    effect: Effect::Inconclusive,
    meaning: "Too little of the host's memory could be had to test it",
    action: "End whatever holds the memory, or raise the job's or the container's limit, and run again.",
    cause: None,
});
const PARTIAL: Code = Code::Own(&Definition {
    name: "host-memory-partial",
    effect: Effect::Warn,
    meaning: "The test did not reach all of the host's DRAM channels",
    action: "Let rackqual use the CPUs and memory of every NUMA node, or raise host.memory.most.",
    cause: None,
});

pub const CODES: [Code; 5] = [MISCOMPARE, UNCORRECTED, CORRECTED, UNAVAILABLE, PARTIAL];

pub struct DimmRules;

impl Rules for DimmRules {
    fn derive(&self, case: Case, metric: &Metric) -> Option<f64> {
        population::derive(case, &metric.name)
    }

    fn wrong_results(&self, case: Case) -> Vec<Finding> {
        let mut findings: Vec<Finding> = case.seen(&WRONG_DATA).map(wrong_data).collect();
        for finding in case.seen(&ECC_ERRORS).map(ecc_errors) {
            if findings
                .iter()
                .all(|earlier| earlier.device != finding.device || earlier.code == CORRECTED)
            {
                findings.push(finding);
            }
        }
        findings
    }

    fn failure(&self, case: Case, failure: &Failure) -> Finding {
        match failure.kind {
            FailureKind::OutOfMemory => case.finding(UNAVAILABLE, failure.detail.as_str()),
            _ => evidence::from_failure(case, failure),
        }
    }

    fn examine(&self, case: Case, result: &mut CheckResult) {
        result.findings.extend(case.seen(&GAP).map(|gap| case.finding(PARTIAL, gap)));
        population::examine(case, result);
    }

    fn blame(&self, case: Case, miss: Miss) -> Vec<Finding> {
        population::blame(case, miss, &self.wrong_results(case))
    }

    fn is_complete(&self, case: Case, metrics: &[JudgedMetric]) -> bool {
        let only_reads = host::is_passive(case) || case.is_on(Subject::Dpu);
        if only_reads { host::has_ended(case) } else { case.gave_its_figures(metrics) }
    }

    fn why_skipped(&self, case: Case, result: &CheckResult) -> Option<String> {
        host::why_skipped(case, result)
    }

    /// An earlier release read no DPU's DIMMs, and its journals keep their verdicts.
    fn judge_all(&self, cases: &[Case]) -> Vec<CheckResult> {
        let reads =
            |case: &&Case| case.history.jobs.iter().any(|job| job.work.is(&population::READING));
        cases
            .iter()
            .filter(|case| case.is_on(Subject::Node) || reads(case))
            .map(|it| it.judge())
            .collect()
    }

    /// The simulated host's memory is this machine's, and runs at whatever speed that has to spare.
    fn figures(&self, cases: &[Case]) -> Vec<(&'static Metric, String, f64)> {
        let real: Vec<Case> =
            cases.iter().copied().filter(|it| !it.history.header.simulated).collect();
        Usual.figures(&real)
    }
}

fn label(dimm: &Slot) -> String {
    format!("dimm{}", dimm.index)
}

fn in_slot(dimm: &Slot) -> String {
    dimm.label.as_ref().map(|label| format!(" in {label}")).unwrap_or_default()
}

fn wrong_data(wrong: &WrongData) -> Finding {
    let address = match wrong.physical_address {
        Some(address) => format!("physical address {address:#x}"),
        None => format!("virtual address {:#x}", wrong.virtual_address),
    };
    let node = wrong.numa_node.map(|node| format!(" on NUMA node {node}")).unwrap_or_default();
    let (part, slot) = match &wrong.dimm {
        Some(dimm) => (label(dimm), format!(", and EDAC counted an error{}", in_slot(dimm))),
        None => (NODE.into(), ", and EDAC names no one DIMM".into()),
    };
    let what = describe_miscompare(&wrong.miscompare);
    Finding::new(MISCOMPARE, &part, format!("{what}; that is {address}{node}{slot}"))
}

fn ecc_errors(EccErrors { dimm, corrected, uncorrected }: &EccErrors) -> Finding {
    let message = format!(
        "EDAC counted {uncorrected} uncorrected and {corrected} corrected errors{} during the test",
        in_slot(dimm)
    );
    Finding::new(if *uncorrected > 0 { UNCORRECTED } else { CORRECTED }, &label(dimm), message)
}
