use anyhow::Result;
use clap::Args;
use rackqual_gpu::cuda::CudaNode;

use crate::sim::{self, Fault, SimulatedNode};
use crate::worker::serve;

#[derive(Args)]
pub struct Arguments {
    /// The simulated node's seed
    #[arg(long)]
    pub simulate: Option<u64>,
    #[arg(long = "fault", value_parser = Fault::parse)]
    pub faults: Vec<Fault>,
    /// Be the simulated DPU's worker
    #[arg(long, requires = "simulate")]
    pub dpu: bool,
}

impl Arguments {
    pub fn command_line(&self) -> Vec<String> {
        let simulate = self.simulate.map(|seed| format!("--simulate={seed}"));
        let faults = self.faults.iter().map(|fault| format!("--fault={fault}"));
        ["worker".into()]
            .into_iter()
            .chain(simulate)
            .chain(faults)
            .chain(self.dpu.then(|| "--dpu".into()))
            .collect()
    }
}

pub fn execute(arguments: Arguments) -> Result<u8> {
    match arguments.simulate {
        Some(seed) if arguments.dpu => sim::dpu::serve(seed, &arguments.faults)?,
        Some(seed) => serve(&SimulatedNode { seed, faults: arguments.faults })?,
        None => serve(&CudaNode)?,
    }
    Ok(0)
}
