//! The host's share of a burn-in: its memory test and its CPUs' work in turn, with every result checked.

use std::time::Instant;

use rackqual_gpu::Result;
use rackqual_host::{Report, cpu};
use rackqual_judge::{Case, Rules};
use rackqual_model::codes::Code;
use rackqual_model::job::Job;
use rackqual_model::record::Kind;
use rackqual_model::results::{CheckResult, Finding};
use rackqual_shared::wire::Failure;
use serde::{Deserialize, Serialize};

use crate::Turn;
use crate::bench::HostBench;
use crate::common::host::Line;
use crate::host_cpu::rules::CpuRules;
use crate::host_cpu::test_of;
use crate::host_memory::rules::DimmRules;
use crate::host_memory::{self, HostMemory, Request};

pub const CPU_ROUNDS: &str = "burn_in_cpu_rounds";
pub const BYTES_VERIFIED: &str = "burn_in_host_bytes";
pub const THROTTLES: &str = "burn_in_cpu_throttles";
/// Each job's own count has another name, since the best of a metric's figures is the one that is judged.
pub const THROTTLES_OF_A_JOB: &str = "cpu_throttles";

/// The GPUs' workers and the NICs' receivers need the rest.
const MOST_SHARE_OF_MEMORY: f64 = 0.5;
/// For each second that is left, so that even one core ends its last pass in time.
const MOST_BYTES_A_SECOND: f64 = 2e8;
const LEAST_BYTES: u64 = 8 << 20;

pub static LOAD: Kind<Load> = Kind::new("host_load");

#[derive(Serialize, Deserialize)]
pub struct Load {
    /// One turn of each is done, however short this is.
    cpus: cpu::Test,
    memory: Request,
}

pub fn jobs(turn: &Turn, seconds: f64) -> Option<Vec<Job>> {
    let usual = turn.plan.check::<HostMemory>()?.0;
    let memory = Request { share: usual.share.min(MOST_SHARE_OF_MEMORY), passes: 1, ..usual };
    let load = Load { cpus: test_of(seconds, turn.history().header.simulated), memory };
    let jobs = turn.on_the_host(LOAD.with(load)).into_iter();
    // A worker cannot take back the priority that it gives up.
    Some(jobs.map(|job| Job { ends_its_workers: true, ..job }).collect())
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
pub fn run(bench: &mut HostBench, &Load { cpus, memory }: &Load) -> Result<()> {
    // The threads that feed the GPUs and the NICs must never wait for these.
    let _best_effort = rustix::process::setpriority_process(None, 19);
    let start = Instant::now();
    let left = || (cpus.seconds - start.elapsed().as_secs_f64()).max(0.0);
    let (mut rounds, mut bytes, mut throttles) = (0, 0, None);
    for turn in 0.. {
        let seed = bench.seed.wrapping_add(turn);
        let (before, most) = (left(), ((left() * MOST_BYTES_A_SECOND) as u64).max(LEAST_BYTES));
        let most_bytes = Some(memory.most_bytes.map_or(most, |own| own.min(most)));
        let tested = host_memory::test(bench, &Request { most_bytes, ..memory }, seed)?;
        let seconds = (before - left()).max(1.0).min(left());
        let line: &mut dyn Report = &mut Line(bench.controller);
        let cores = cpu::run(&bench.platform.host, &cpu::Test { seconds, ..cpus }, seed, line)?;
        let wrong: Vec<_> = cores.iter().flat_map(|core| &core.wrong).collect();
        wrong.iter().try_for_each(|wrong| line.observe(*wrong))?;
        (rounds, bytes) =
            (rounds + cores.iter().map(|it| it.rounds).sum::<u64>(), bytes + tested.verified_bytes);
        if let Some(more) = cores.iter().filter_map(|core| core.throttles).max() {
            throttles = Some(more.saturating_add(throttles.unwrap_or(0)));
        }
        if left() == 0.0 || !wrong.is_empty() || !tested.wrong.is_empty() {
            break;
        }
    }
    if let Some(throttles) = throttles {
        bench.controller.report_value(THROTTLES_OF_A_JOB, throttles as f64)?;
    }
    bench.controller.report_value(CPU_ROUNDS, rounds as f64)?;
    bench.controller.report_value(BYTES_VERIFIED, bytes as f64)
}

pub struct HostRules;

impl Rules for HostRules {
    fn wrong_results(&self, case: Case) -> Vec<Finding> {
        [CpuRules.wrong_results(case), DimmRules.wrong_results(case)].concat()
    }

    fn failure(&self, case: Case, failure: &Failure) -> Finding {
        DimmRules.failure(case, failure)
    }

    /// The host is never loaded alone, so the parts that it is loaded with say why there was no more.
    fn why_skipped(&self, case: Case, result: &CheckResult) -> Option<String> {
        let is_blameless = result.findings.iter().all(|it| it.code == Code::NotFinished);
        (is_blameless && !case.history.burn_in.is_done()).then(|| "the burn-in ended early".into())
    }
}
