//! A burn-in's totals. Each kind of part is otherwise judged as by the check whose load it ran.

use rackqual_judge::floors::Floor;
use rackqual_judge::metrics::Miss;
use rackqual_judge::{Case, Rules, evidence};
use rackqual_model::catalogue::Subject;
use rackqual_model::codes::Code;
use rackqual_model::metric::Metric;
use rackqual_model::results::{CheckResult, Finding, JudgedMetric};
use rackqual_model::units::Unit;
use rackqual_shared::wire::Failure;

use super::host;
use crate::common::between_gpus::{BYTES_FROM_PEERS, EveryGpu, Mesh};
use crate::common::dpa::{self, DpaRules};
use crate::common::traffic::QUEUE_SETUP;
use crate::gpu_stress::rules::{StressRules, rate_kept, timeline};
use crate::net_send::SendRules;

pub struct BurnInRules;

fn of_the_load(case: Case) -> &'static dyn Rules {
    match case.part.subject() {
        Some(Subject::Dpu) => &DpaRules,
        Some(Subject::Nic) => &SendRules,
        Some(Subject::Node) => &host::HostRules,
        _ => &StressRules,
    }
}

impl Rules for BurnInRules {
    fn derive(&self, case: Case, metric: &Metric) -> Option<f64> {
        let totals = case.history.burn_in.of(case.name());
        match metric.name.as_str() {
            "burn_in_seconds" => Some(totals.seconds).filter(|&seconds| seconds > 0.0),
            "burn_in_dpa_rounds" => totals.sums.get(dpa::ROUNDS).copied(),
            name @ (BYTES_FROM_PEERS | host::CPU_ROUNDS | host::BYTES_VERIFIED) => {
                totals.sums.get(name).copied()
            }
            host::THROTTLES => totals.sums.get(host::THROTTLES_OF_A_JOB).copied(),
            "burn_in_frames" => totals.frames,
            "burn_in_rate" => Some(timeline(case)?.mixed.fifths(0, 5)?.flops),
            "stress_rate_kept" if also_sends(case) => rate_kept(&timeline(case)?.mixed),
            _ => of_the_load(case).derive(case, metric),
        }
    }

    fn floor(&self, case: Case, metric: &Metric) -> Option<Floor> {
        of_the_load(case).floor(case, metric)
    }

    fn wrong_results(&self, case: Case) -> Vec<Finding> {
        let mut findings = of_the_load(case).wrong_results(case);
        if let Some(own) = case.history.number_of(case.name()) {
            let blames = Mesh::of(case.judge, case.check, &EveryGpu).blames.into_iter();
            let wrong =
                blames.filter(|it| it.concerns(own) && it.finding.code == Code::PeerMiscompare);
            findings.extend(wrong.map(|blame| blame.finding));
        }
        findings
    }

    fn failure(&self, case: Case, failure: &Failure) -> Finding {
        match case.part.subject() {
            Some(Subject::Node) => host::HostRules.failure(case, failure),
            _ => evidence::from_failure(case, failure),
        }
    }

    /// An earlier release never loaded the host, and its journals keep their verdicts.
    fn judge_all(&self, cases: &[Case]) -> Vec<CheckResult> {
        let has_a_result = |it: &&Case| !it.is_on(Subject::Node) || it.jobs().next().is_some();
        cases.iter().filter(has_a_result).map(|case| case.judge()).collect()
    }

    fn examine(&self, case: Case, result: &mut CheckResult) {
        of_the_load(case).examine(case, result);
    }

    fn blame(&self, case: Case, miss: Miss) -> Vec<Finding> {
        of_the_load(case).blame(case, miss)
    }

    fn is_complete(&self, case: Case, metrics: &[JudgedMetric]) -> bool {
        let burn_in = &case.history.burn_in;
        burn_in.is_done()
            && burn_in.of(case.name()).missed_seconds == 0.0
            && case.gave_its_figures(metrics)
    }

    fn why_unfinished(&self, case: Case) -> Finding {
        let known = dpa::why_unusable(case).or_else(|| evidence::why_set_aside(case));
        known.unwrap_or_else(|| case.finding(Code::NotFinished, time_so_far(case)))
    }

    fn why_skipped(&self, case: Case, result: &CheckResult) -> Option<String> {
        of_the_load(case).why_skipped(case, result)
    }
}

/// A GPU that drives a NIC gives some of its time to the sending kernel.
fn also_sends(case: Case) -> bool {
    let mut queues = case.history.jobs.iter().flat_map(|job| job.seen(&QUEUE_SETUP));
    queues.any(|queue| case.part.gpu().is_some_and(|gpu| gpu.pci_address == queue.gpu))
}

fn time_so_far(case: Case) -> String {
    let (burn_in, show) = (&case.history.burn_in, |seconds| Unit::Seconds.show(seconds));
    match &burn_in.last {
        None => "the burn-in has not finished its first phase".into(),
        Some(phase) if !burn_in.is_done() => format!(
            "the burn-in has done {}, with {} to go",
            show(burn_in.seconds),
            show(phase.seconds_left)
        ),
        Some(_) if burn_in.of(case.name()).missed_seconds == 0.0 => {
            "the burn-in gave it no load".into()
        }
        Some(_) => {
            format!("it missed {} of the burn-in", show(burn_in.of(case.name()).missed_seconds))
        }
    }
}
