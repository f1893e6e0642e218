//! The code that carries out each kind of work. It runs in a worker, and neither prints nor judges.

use std::sync::Arc;

use rackqual_gpu::{Gpu, Node, Result};
use rackqual_model::record::{Kind, Record, Schema};
use rackqual_shared::wire::Failure;
use rackqual_shared::wire::task::Task;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bench::{Bench, HostBench};
use crate::{Controller, entries};

/// The lowest layer of a worker's machine, which the simulator replaces.
pub struct Platform {
    pub node: Box<dyn Node>,
    pub dram: rackqual_dram::Machine,
    pub host: Arc<dyn rackqual_host::Hardware>,
    pub verbs: Box<dyn rackqual_rdma::Verbs>,
    /// Nothing will be blamed, so no time is spent on reading a GPU's conditions.
    pub only_measures: bool,
    /// Its controller is on this machine, and has vetted a plan that names commands.
    pub may_run_commands: bool,
}

type OnGpu = Box<dyn Fn(&mut Bench, &Platform, &Record) -> Option<Result<()>> + Send + Sync>;
type OnHost = Box<dyn Fn(&mut HostBench, &Record) -> Option<Result<()>> + Send + Sync>;

enum Code {
    OnGpu(OnGpu),
    OnHost(OnHost),
    /// The agent has it, under the same name.
    InAgent,
    /// No worker runs it. It stands in a journal for all that a scan of the fabric did with one part.
    OfAScan,
}

pub struct Workload {
    pub schema: &'static dyn Schema,
    code: Code,
}

/// What a kind of work's parameters must be.
pub trait Parameters: Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Parameters for T {}

impl Workload {
    pub fn on_gpu<T: Parameters>(
        kind: &'static Kind<T>,
        run: fn(&mut Bench, &T) -> Result<()>,
    ) -> Self {
        let run: OnGpu = Box::new(move |bench, _, work| Some(run(bench, work.get(kind)?)));
        Self { schema: kind, code: Code::OnGpu(run) }
    }

    /// For work between a GPU and another part of its machine.
    pub fn on_gpu_and_platform<T: Parameters>(
        kind: &'static Kind<T>,
        run: fn(&mut Bench, &Platform, &T) -> Result<()>,
    ) -> Self {
        let run: OnGpu =
            Box::new(move |bench, platform, work| Some(run(bench, platform, work.get(kind)?)));
        Self { schema: kind, code: Code::OnGpu(run) }
    }

    pub fn on_host<T: Parameters>(
        kind: &'static Kind<T>,
        run: fn(&mut HostBench, &T) -> Result<()>,
    ) -> Self {
        let run: OnHost = Box::new(move |bench, work| Some(run(bench, work.get(kind)?)));
        Self { schema: kind, code: Code::OnHost(run) }
    }

    pub fn of_a_scan(schema: &'static dyn Schema) -> Self {
        Self { schema, code: Code::OfAScan }
    }

    pub fn in_agent(schema: &'static dyn Schema) -> Self {
        Self { schema, code: Code::InAgent }
    }
}

/// `gpu` is the one that the worker has open, if any.
pub fn run_task(
    task: &Task,
    platform: &Platform,
    gpu: Option<&mut dyn Gpu>,
    controller: &mut dyn Controller,
) -> Result<()> {
    let (name, seed) = (task.work.name.as_str(), task.seed);
    let misplaced = || Failure::software(format_args!("this worker cannot run `{name}`"));
    let mut workloads = entries().flat_map(|(_, entry)| &entry.workloads);
    let workload = workloads.find(|it| it.schema.name() == name).ok_or_else(misplaced)?;
    let work = workload.schema.unpack(&task.work).map_err(Failure::software)?;
    let outcome = match (&workload.code, gpu) {
        (Code::OnGpu(run), Some(gpu)) => {
            let bench = &mut Bench::new(gpu, controller, seed);
            let outcome = run(bench, platform, &work);
            bench.gpu.release_all();
            // Whatever else was using the GPU is looked for now, before anything is blamed.
            match outcome {
                Some(Ok(())) if !platform.only_measures => Some(bench.report_conditions()),
                outcome => outcome,
            }
        }
        (Code::OnHost(run), _) => run(&mut HostBench { platform, controller, seed }, &work),
        _ => None,
    };
    outcome.ok_or_else(misplaced)?
}
