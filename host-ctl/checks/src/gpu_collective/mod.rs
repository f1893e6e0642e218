//! `gpu.collective`: collective operations among the node's GPUs, through the site's own NCCL.

mod floors;
mod likeness;
mod rules;
mod search;
#[cfg(test)]
mod tests;
mod trials;
pub(crate) mod workload;

use std::time::Duration;

use rackqual_model::catalogue::{Scope, Spec, Subject};
use rackqual_model::fabric::collective::{COLLECTIVE, Collective, Operation};
use rackqual_model::job::{Batch, Job};
use rackqual_model::names;
use rackqual_model::plan::Profile;

use self::floors::Links;
pub use self::floors::{metric_name, nvlink_floor};
use self::likeness::Likeness;
use self::search::{Search, Standing, Symptom};
use self::trials::{Trials, gpu};
pub use self::workload::STALLED;
use crate::check::Definition;
use crate::common::between_gpus::{self, read_nvlinks};
use crate::parameter::{MIB, Parameter, count_in, library, size_in};
use crate::workload::Workload;
use crate::{Check, Turn};

pub const ID: &str = "gpu.collective";

/// Each is under the usual deadline.
const PATIENCE: Duration = Duration::from_secs(8);
const SIMULATED_PATIENCE: Duration = Duration::from_secs(2);
/// Of a deadline that the plan sets.
const PATIENCE_SHARE: f64 = 0.8;
/// The buffer is cut by this where any of the data crosses PCIe.
const PCIE_CUT: u64 = 8;

#[derive(Default)]
pub struct Collectives {
    operations: Vec<Operation>,
    bytes: u64,
    loops: u32,
    library: Option<String>,
    patience: Duration,
}

pub(crate) fn definition() -> Definition<Collectives> {
    let mut workloads = between_gpus::workloads();
    workloads.push(Workload::on_gpu(&COLLECTIVE, workload::run));
    Definition {
        spec: Spec {
            id: ID,
            subjects: &[Subject::Gpu],
            summary: "All-reduce, all-gather, reduce-scatter and all-to-all through NCCL, every element checked",
            needs: "two GPUs, and NCCL or RCCL 2.14 or later",
            metrics: Operation::ALL.map(floors::metric_of).into(),
            scope: Scope::Gpus,
            observations: vec![&workload::STALLED],
            ..Spec::default()
        },
        parameters: parameters(),
        workloads,
        rules: &rules::Collectively,
        ..Definition::default()
    }
}

fn parameters() -> Vec<Parameter<Collectives>> {
    vec![
        Parameter {
            name: "operations",
            meaning: "Of `all_reduce`, `all_gather`, `reduce_scatter` and `all_to_all`. `*` matches any text",
            quick: "*",
            standard: "*",
            set: |check, text| {
                let chosen =
                    names::choose("operation", text, &Operation::ALL.map(Operation::name))?;
                check.operations = chosen.into_iter().map(|index| Operation::ALL[index]).collect();
                Ok(())
            },
        },
        Parameter {
            name: "buffer",
            meaning: "The whole buffer, 1 MiB to 8 GiB, cut to 1/64 of the GPU's memory, and to an eighth of that over PCIe",
            quick: "1 GiB",
            standard: "1 GiB",
            set: |check, text| size_in(text, MIB..=workload::MOST_BYTES).map(|it| check.bytes = it),
        },
        Parameter {
            name: "loops",
            meaning: "Times that each operation is timed, 1 to 10000",
            quick: "3",
            standard: "16",
            set: |check, text| count_in(text, 1..=10_000).map(|loops| check.loops = loops),
        },
        Parameter {
            name: "library",
            meaning: "The path of NCCL or RCCL. `auto` is the `libnccl.so.2` or `librccl.so.1` that the loader finds",
            quick: "auto",
            standard: "auto",
            set: |check, text| library(text).map(|it| check.library = it),
        },
    ]
}

impl Collectives {
    fn jobs_for(&self, turn: &Turn, groups: &[Vec<u16>]) -> Vec<Job> {
        let attempts = turn.earlier_jobs().filter(|job| job.work.is(&COLLECTIVE));
        let turn =
            turn.as_attempt(attempts.map(|job| job.attempt).max().unwrap_or(0).saturating_add(1));
        let patience = turn.plan.deadline.map_or(self.patience, |it| it.mul_f64(PATIENCE_SHARE));
        let job = |group: &Vec<u16>| {
            let gpus: Vec<_> = group.iter().filter_map(|&it| gpu(turn.judge, it)).collect();
            let memory = gpus.iter().filter_map(|gpu| Some(gpu.gpu()?.memory_bytes)).min()?;
            let cut = if Links::of(turn.judge, group).is_nvlink { 1 } else { PCIE_CUT };
            let task = Collective {
                ranks: gpus.len().try_into().ok()?,
                operations: self.operations.clone(),
                bytes: self.bytes.min(memory / workload::BUFFERS_IN_MEMORY) / cut,
                loops: self.loops,
                patience_seconds: patience.as_secs_f64(),
                library: self.library.clone(),
                ..Collective::default()
            };
            let work = |rank| COLLECTIVE.with(Collective { rank, ..task.clone() });
            let job = turn.together(gpus.into_iter().zip((0..).map(work)));
            Some(Job { ends_its_workers: true, ..job })
        };
        groups.iter().filter_map(job).collect()
    }
}

impl Check for Collectives {
    fn adapt(&mut self, _: Profile, simulated: bool) {
        self.patience = if simulated { SIMULATED_PATIENCE } else { PATIENCE };
        // The simulator's times are worked out, so one says as much as many.
        if simulated {
            self.loops = 1;
        }
    }

    fn retests(&self, turn: &Turn) -> Vec<Job> {
        let trials = Trials::of(turn.judge, turn.check);
        let slow = trials.all.iter().filter(|it| it.standing == Standing::Bad(Symptom::Slow));
        let groups = slow.map(|trial| trial.gpus.clone());
        let is_there = |group: &Vec<u16>| group.iter().all(|gpu| !trials.gone.contains(gpu));
        self.jobs_for(turn, &groups.filter(is_there).collect::<Vec<_>>())
    }

    fn follow_up(&self, turn: &Turn) -> Option<Batch> {
        let unread = turn.only(|gpu| turn.judge.machine.nvlinks(gpu.name).is_none());
        if turn.round == 0 && turn.parts.len() > 1 && !unread.parts.is_empty() {
            return Some(read_nvlinks(&unread));
        }
        let trials = Trials::of(turn.judge, turn.check);
        if turn.parts.len() < 2 || trials.no_nccl.is_some() {
            return None;
        }
        let fit = trials.fit(turn.judge, turn.check);
        let via = |a, b| Links::of(turn.judge, &[a, b]).via;
        let (search, likeness) = (Search::of(&trials.all, &trials.gone), Likeness::new(turn.judge));
        let jobs =
            self.jobs_for(turn, &search.next(&fit, &via, &|pair| likeness.is_comparable(pair)));
        (!jobs.is_empty()).then(|| jobs.into())
    }
}
