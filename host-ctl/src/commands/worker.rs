use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use rackqual_checks::Platform;
use rackqual_dram::Machine;
use rackqual_gpu::InstalledNode;
use rackqual_host::Linux;
use rackqual_model::plan::Shape;
use rackqual_runner::worker::serve;
use rackqual_sim::selftest::{Plant, Planted};
use rackqual_sim::{Fault, SimulatedNode};
use tempfile::TempDir;

#[derive(Args, Clone, Default)]
pub struct Arguments {
    /// The simulated node's seed
    #[arg(long)]
    pub simulate: Option<u64>,
    #[arg(long = "fault", value_parser = Fault::parse)]
    pub faults: Vec<Fault>,
    /// The simulated host's procfs and sysfs
    #[arg(long, requires = "simulate")]
    pub files: Option<PathBuf>,
    /// Be the simulated DPU's worker, with its files here
    #[arg(long, requires = "simulate")]
    pub dpu: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    pub shape: Shape,
    #[arg(long)]
    pub platform: Option<String>,
    #[arg(long, default_value_t)]
    pub batch: u32,
    /// Leave CPUs and host memory where they are
    #[arg(long)]
    pub unplaced: bool,
    /// Nothing will be judged
    #[arg(long)]
    pub only_measures: bool,
    /// Run the site's commands when asked. No agent gives its workers this
    #[arg(long)]
    pub may_run_commands: bool,
    /// For the self-test
    #[arg(long, value_enum)]
    pub plant: Option<Plant>,
}

impl Arguments {
    /// Writes the simulated node's files, if it is to be simulated. They last as long as what it gives.
    pub fn write_files(&mut self) -> Result<Option<TempDir>> {
        let Some(seed) = self.simulate else { return Ok(None) };
        let platform = rackqual_sim::Platform::new(self.platform.as_deref(), self.shape)?;
        let (node, files) = SimulatedNode::create(platform, self.batch, seed, &self.faults)?;
        (self.platform, self.files) = (Some(node.keep_platform()?), Some(node.files));
        Ok(Some(files))
    }

    /// Gives `None` for the real node.
    pub fn simulated_node(&self) -> Result<Option<SimulatedNode>> {
        let Some(seed) = self.simulate else { return Ok(None) };
        let platform = rackqual_sim::Platform::new(self.platform.as_deref(), self.shape)?;
        let files = self.files.clone().unwrap_or_default();
        Ok(Some(SimulatedNode::new(platform, self.batch, seed, self.faults.clone(), &files)))
    }

    pub fn command_line(&self) -> Vec<String> {
        let simulate = self.simulate.map(|seed| format!("--simulate={seed}"));
        let faults = self.faults.iter().map(|fault| format!("--fault={fault}"));
        ["worker".into()]
            .into_iter()
            .chain(simulate)
            .chain(self.simulate.map(|_| format!("--shape={}", self.shape.name())))
            .chain(self.simulate.map(|_| format!("--batch={}", self.batch)))
            .chain(self.platform.iter().map(|platform| format!("--platform={platform}")))
            .chain(self.unplaced.then(|| "--unplaced".into()))
            .chain(self.only_measures.then(|| "--only-measures".into()))
            .chain(self.may_run_commands.then(|| "--may-run-commands".into()))
            .chain(faults)
            .chain(self.plant.map(|plant| format!("--plant={plant}")))
            .chain(self.files.iter().map(|files| format!("--files={}", files.display())))
            .chain(self.dpu.iter().map(|root| format!("--dpu={}", root.display())))
            .collect()
    }
}

pub fn execute(arguments: Arguments) -> Result<u8> {
    let Arguments { unplaced, only_measures, may_run_commands, plant, .. } = arguments;
    if let (Some(seed), Some(root)) = (arguments.simulate, &arguments.dpu) {
        return rackqual_sim::dpu::serve(root.clone(), seed, &arguments.faults).map(|()| 0);
    }
    let platform = match arguments.simulated_node()? {
        Some(node) => Platform {
            dram: rackqual_sim::host::dram(&node.files, &node.faults),
            host: rackqual_sim::host::hardware(&node.files, &node.faults),
            verbs: Box::new(node.clone()),
            node: Box::new(node),
            only_measures,
            may_run_commands,
        },
        None => Platform {
            node: Box::new(InstalledNode { unplaced }),
            dram: Machine::real("/"),
            host: Arc::new(Linux { root: "/".into() }),
            verbs: Box::new(rackqual_rdma::Ibverbs),
            only_measures,
            may_run_commands,
        },
    };
    serve(&platform, |gpu| Planted::over(gpu, plant)).map(|()| 0)
}
