use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use rackqual_gpu::cuda::CudaNode;

use crate::selftest::Plant;
use crate::sim::{self, Fault, Shape, SimulatedNode};
use crate::worker::serve;

#[derive(Args, Default)]
pub struct Arguments {
    /// The simulated node's seed
    #[arg(long)]
    pub simulate: Option<u64>,
    #[arg(long = "fault", value_parser = Fault::parse)]
    pub faults: Vec<Fault>,
    /// Be the simulated DPU's worker, with its files here
    #[arg(long, requires = "simulate")]
    pub dpu: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    pub shape: Shape,
    #[arg(long, default_value_t)]
    pub batch: u32,
    /// Leave CPUs and host memory where they are
    #[arg(long)]
    pub unplaced: bool,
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
            .chain(self.simulate.map(|_| format!("--shape={}", self.shape.name())))
            .chain(self.simulate.map(|_| format!("--batch={}", self.batch)))
            .chain(self.unplaced.then(|| "--unplaced".into()))
            .chain(faults)
            .chain(self.plant.map(|plant| format!("--plant={plant}")))
            .chain(self.dpu.iter().map(|root| format!("--dpu={}", root.display())))
            .collect()
    }
}

pub fn execute(arguments: Arguments) -> Result<u8> {
    match (arguments.simulate, arguments.dpu) {
        (Some(seed), Some(root)) => sim::dpu::serve(root, seed, &arguments.faults)?,
        (Some(seed), None) => serve(
            &SimulatedNode {
                shape: arguments.shape,
                batch: arguments.batch,
                seed,
                faults: arguments.faults,
            },
            arguments.plant,
        )?,
        (None, _) => serve(&CudaNode { unplaced: arguments.unplaced }, arguments.plant)?,
    }
    Ok(0)
}
