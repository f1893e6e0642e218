use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use rackqual_gpu::cuda::CudaNode;

use crate::selftest::Plant;
use crate::sim::{self, Fault, SimulatedNode};
use crate::worker::serve;

#[derive(Args)]
pub struct Arguments {
    /// The simulated node's seed
    #[arg(long)]
    pub simulate: Option<u64>,
    #[arg(long = "fault", value_parser = Fault::parse)]
    pub faults: Vec<Fault>,
    /// Be the simulated DPU's worker, with its files here
    #[arg(long, requires = "simulate")]
    pub dpu: Option<PathBuf>,
    /// For the self-test
    #[arg(long, value_enum)]
    pub plant: Option<Plant>,
}

impl Arguments {
    pub fn command_line(&self) -> Vec<String> {
        let simulate = self.simulate.map(|seed| format!("--simulate={seed}"));
        let faults = self.faults.iter().map(|fault| format!("--fault={fault}"));
        ["worker".into()]
            .into_iter()
            .chain(simulate)
            .chain(faults)
            .chain(self.plant.map(|plant| format!("--plant={plant}")))
            .chain(self.dpu.iter().map(|root| format!("--dpu={}", root.display())))
            .collect()
    }
}

pub fn execute(arguments: Arguments) -> Result<u8> {
    match (arguments.simulate, arguments.dpu) {
        (Some(seed), Some(root)) => sim::dpu::serve(root, seed, &arguments.faults)?,
        (Some(seed), None) => {
            serve(&SimulatedNode { seed, faults: arguments.faults }, arguments.plant)?
        }
        (None, _) => serve(&CudaNode, arguments.plant)?,
    }
    Ok(0)
}
