//! The Arm's CPUs, disks, DIMMs and sensors, under the same code as a host's.

use std::sync::Arc;

use rackqual_host::{Hardware, Report};
use rackqual_shared::wire::task::Envelope;

use super::{Platform, Reporter, Result};

type Workload<P> = fn(&Arc<dyn Hardware>, &P, u64, &mut dyn Report) -> Result<()>;

pub fn run<P>(
    workload: Workload<P>,
    platform: &Platform,
    parameters: &P,
    seed: u64,
    reporter: &mut Reporter,
) -> Result<()> {
    workload(&platform.arm, parameters, seed, reporter)
}

impl Report for Reporter<'_> {
    fn step(&mut self, name: &'static str, done: f64) -> Result<()> {
        self.progress(name, done)
    }

    fn send(&mut self, observation: Envelope) -> Result<()> {
        self.pass_on(observation)
    }
}
