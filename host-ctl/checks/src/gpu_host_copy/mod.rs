//! `gpu.host-copy`: the rate and integrity of the link between each GPU and its host.

mod relay;
mod rules;
#[cfg(test)]
mod tests;
mod workload;

use rackqual_judge::Judge;
use rackqual_judge::metrics::missed;
use rackqual_model::catalogue::{Spec, Subject};
use rackqual_model::codes::Code;
use rackqual_model::job::Job;
use rackqual_model::machine::Part;
use rackqual_model::metric::{Axis, Metric, Rule, metric};
use rackqual_model::record::{Kind, Record};
use rackqual_model::results::Verdict;
use rackqual_model::units::{self, Unit};
use rackqual_shared::wire::peers::Sampling;
use rackqual_shared::wire::{HostBuffer, Placement, jobs};
use serde::{Deserialize, Serialize};

use crate::check::Definition;
use crate::parameter::{GIB, MIB, Parameter, size_in, unless};
use crate::workload::Workload;
use crate::{Check, Plan, Turn};

pub const ID: &str = "gpu.host-copy";

/// The GPU has its host link to itself.
static ALONE: Kind<jobs::HostCopy> = Kind::new("host_copy");
/// Every GPU copies at once, in step.
static CONTENDED: Kind<jobs::HostCopy> = Kind::new("contended_copy");
/// With only one GPU, those two are the same measurement. It is made once, and gives the figures of both.
static SOLE: Kind<jobs::HostCopy> = Kind::new("sole_copy");
static EXACT: Kind<Exact> = Kind::new("exact_host");
static HOST_PLACEMENT: Kind<Placement> = Kind::new("host_placement");

/// The bits of `Exact::tests` for the figures of one GPU alone, and for those of all at once.
const ALONE_TESTS: u16 = 0x00ff;
const CONTENDED_TESTS: u16 = 0xff00;

/// Copies of the size and number that the user gave.
#[derive(Serialize, Deserialize)]
struct Exact {
    /// A bit for each metric, in the order of `metrics`.
    tests: u16,
    sampling: Sampling,
}

#[derive(Default)]
pub struct HostCopy {
    pub buffer: HostBuffer,
    work: jobs::HostCopy,
    /// A bit for each metric that is not wanted.
    unwanted: u16,
    pub exact: Option<Sampling>,
}

pub(crate) fn definition() -> Definition<HostCopy> {
    Definition {
        spec: Spec {
            id: ID,
            subjects: &[Subject::Gpu],
            summary: "Rate and integrity of the host link, and its width and speed under load",
            needs: "a GPU, and pinned host memory beyond the CPU's cache",
            metrics: metrics().into_iter().chain([rules::best_sample_metric()]).collect(),
            observations: vec![&HOST_PLACEMENT],
            slowed_by: &[Code::NumaRemote],
            ..Spec::default()
        },
        parameters: parameters(),
        workloads: vec![
            Workload::on_gpu_and_platform(&ALONE, workload::alone),
            Workload::on_gpu_and_platform(&CONTENDED, workload::contended),
            Workload::on_gpu_and_platform(&SOLE, workload::sole),
            Workload::on_gpu(&EXACT, |bench, it| workload::exact(bench, it.tests, &it.sampling)),
        ],
        rules: &rules::LinkRules,
        ..Definition::default()
    }
}

impl HostCopy {
    /// Leaves out the jobs that give none of these metrics.
    pub fn keep_only(&mut self, wanted: &[&str]) {
        let others = metrics().into_iter().zip(0..).filter(|(it, _)| !wanted.contains(&&*it.name));
        self.unwanted = others.map(|(_, bit)| 1u16 << bit).sum();
    }

    fn work(&self, tests: u16, usual: &'static Kind<jobs::HostCopy>) -> Option<Record> {
        let tests = Some(tests & !self.unwanted).filter(|&tests| tests != 0)?;
        let exact = self.exact.map(|sampling| EXACT.with(Exact { tests, sampling }));
        Some(exact.unwrap_or_else(|| usual.with(self.work.clone())))
    }

    fn alone(&self, turn: &Turn) -> Vec<Job> {
        self.work(ALONE_TESTS, &ALONE).map(|work| turn.on_each_host_link(work)).unwrap_or_default()
    }

    fn contended(&self, turn: &Turn) -> Option<Job> {
        let work = self.work(CONTENDED_TESTS, &CONTENDED)?;
        let job = turn.together(turn.parts.iter().map(|&gpu| (gpu, work.clone())));
        Some(Job { remark: " (all GPUs at once)", ..job })
    }
}

impl Check for HostCopy {
    fn host_buffer(&self, _: &Plan) -> Option<HostBuffer> {
        Some(self.buffer)
    }

    fn jobs(&self, turn: &Turn) -> Vec<Job> {
        // `bandwidth` runs each test as nvbandwidth does, and a resumed run goes on as it began.
        let began_apart = turn.earlier_jobs().any(|job| job.attempt == 1 && job.work.is(&ALONE));
        let is_apart = turn.plan.only_measures || began_apart;
        if turn.parts.len() == 1 && !is_apart {
            return turn.on_each_host_link(SOLE.with(self.work.clone()));
        }
        self.alone(turn).into_iter().chain(self.contended(turn)).collect()
    }

    /// A figure that was low under contention needs every GPU again.
    fn retests(&self, turn: &Turn) -> Vec<Job> {
        let (mut low_alone, mut any_low_together) = (Vec::new(), false);
        for &gpu in &turn.parts {
            let case = turn.case(gpu);
            let Some(result) = case.doubtful_result() else { continue };
            let (together, alone): (Vec<_>, Vec<_>) = missed(&result.metrics).partition(|metric| {
                matches!(case.rule(metric), Rule::Link { contended: true, .. })
            });
            any_low_together |= !together.is_empty();
            if !alone.is_empty() || rules::trained_low(&result.findings) {
                low_alone.push(gpu.name);
            }
        }
        let alone = self.alone(&turn.only(|gpu| low_alone.contains(&gpu.name)));
        alone.into_iter().chain(self.contended(turn).filter(|_| any_low_together)).collect()
    }
}

/// Whether this check has found the GPU's host link to be bad.
pub(crate) fn has_failed<'a>(judge: &'a Judge<'a>, gpu: &'a Part<'a>) -> bool {
    let check = judge.history.catalogue.check(ID);
    check.is_some_and(|check| judge.case(check, gpu).assess().status == Some(Verdict::Fail))
}

fn parameters() -> Vec<Parameter<HostCopy>> {
    vec![
        Parameter {
            name: "buffer",
            meaning: "Pinned host memory for each GPU, 2 MiB to 16 GiB. `auto` is 1.25 times the CPU's cache, and at least 384 MiB",
            quick: "auto",
            standard: "auto",
            set: |check, text| {
                let bytes = unless("auto", text, || size_in(text, 2 * MIB..=16 * GIB))?;
                check.buffer = bytes.map_or(HostBuffer::BeyondCache, HostBuffer::Bytes);
                Ok(())
            },
        },
        Parameter {
            name: "min_rounds",
            meaning: "Rounds before a figure may settle, 1 to 1000. A round gives up to six samples",
            quick: "4",
            standard: "16",
            set: |check, text| {
                units::count(text, 1, 1000).map(|count| check.work.min_rounds = count)
            },
        },
        Parameter {
            name: "max_rounds",
            meaning: "Rounds after which sampling stops regardless, 1 to 1000",
            quick: "8",
            standard: "64",
            set: |check, text| {
                units::count(text, 1, 1000).map(|count| check.work.max_rounds = count)
            },
        },
        Parameter {
            name: "tolerance",
            meaning: "A figure has settled when the standard error of its median is this share of it",
            quick: "1%",
            standard: "0.5%",
            set: |check, text| units::share(text).map(|share| check.work.tolerance = share),
        },
        Parameter {
            name: "sweep",
            meaning: "Also time one-way copies of each power of two from 4 KiB to half the buffer",
            quick: "false",
            standard: "false",
            set: |check, text| units::switch(text).map(|on| check.work.sweep = on),
        },
    ]
}

/// nvbandwidth's name for the test.
pub fn metric_name(contended: bool, to_host: bool, both_ways: bool, sm: bool) -> String {
    let gpus = if contended { "all" } else { "device" };
    let route = if to_host { format!("{gpus}_to_host") } else { format!("host_to_{gpus}") };
    let ways = if both_ways { "_bidirectional" } else { "" };
    format!("{route}{ways}_memcpy_{}", if sm { "sm" } else { "ce" })
}

fn metrics() -> Vec<Metric> {
    let describe = |index: u8| {
        let [to_host, both_ways, sm, contended] = [1, 2, 4, 8].map(|bit| index & bit != 0);
        // One way, a link of half the rate reaches 44% at best. Healthy links on a busy host have
        // been seen at 55% one way and 32% both ways.
        let floor = if both_ways { 0.25 } else { 0.5 };
        let meaning = format!(
            "{} by {}{}{}",
            if to_host { "GPU to host" } else { "Host to GPU" },
            if sm { "a kernel" } else { "a copy engine" },
            if both_ways { ", with the other direction busy" } else { "" },
            if contended { ", all GPUs at once" } else { "" },
        );
        let name = metric_name(contended, to_host, both_ways, sm);
        Metric {
            axis: (!contended && !both_ways).then_some(Axis::Bytes),
            ..metric(name, Unit::BytesPerSecond, Rule::Link { floor, contended }, meaning)
        }
    };
    (0..16).map(describe).collect()
}
