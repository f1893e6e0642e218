//! RDMA on the simulated node's rails: what each card can do, given its files and its faults.

mod port;
#[cfg(test)]
mod tests;

use std::io;

use rackqual_rdma::{Halt, Port, Result, Verbs};
use rackqual_shared::wire::Failure;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use self::port::SimulatedPort;
use crate::{FaultKind, SimulatedNode};

/// What headers leave of a port's rate: 390 Gb/s of 400.
const OF_LINE: f64 = 0.975;
/// The same of a PCIe link that is busy in both directions.
const OF_PCIE: f64 = 0.8;
const NOISE: f64 = 0.004;
/// A link that keeps training again is up for this share of the time.
const WHILE_FLAPPING: f64 = 0.5;
/// For a recorded port that gave no rate.
const USUAL_LINE_RATE: f64 = 50e9;

/// Rates are in bytes a second.
struct Card {
    node: SimulatedNode,
    device: String,
    is_up: bool,
    cable_rate: f64,
    host_rate: f64,
    gpu_rate: f64,
    latency_seconds: f64,
    has_gpudirect: bool,
    corrupts: bool,
}

impl Card {
    /// Adds what a load on its cable does to its counters.
    fn count_errors(&self) -> io::Result<()> {
        self.node.count_port_errors(&self.device, 1)
    }
}

impl Verbs for SimulatedNode {
    fn open(&self, device: &str, port: u8) -> Result<Box<dyn Port>> {
        let mut rails = self.rails().into_iter().enumerate();
        let (index, rail) = rails
            .find(|(_, rail)| rail.device == device && rail.port == port)
            .ok_or_else(|| Halt::NoVerbs(format!("libibverbs does not list {device}")))?;
        let (has, pace) = (|kind| self.has(index, kind), |kind| self.pace(index, None, kind));
        let mut random = Pcg64Mcg::seed_from_u64(self.seed_of(index) ^ u64::from(self.batch) << 32);
        let mut noisy =
            |figure: f64, noise: f64| figure * (1.0 + random.random_range(-noise..noise));

        let line = rail.bytes_per_second.unwrap_or(USUAL_LINE_RATE);
        let full_line = if has(FaultKind::PortSlow) { 2.0 * line } else { line };
        let pcie = rail.pcie_bytes_per_second.map_or(f64::MAX, |pcie| pcie * OF_PCIE);
        let host_rate = noisy(pcie.min(full_line * OF_LINE), NOISE) * pace(FaultKind::NicSlow);
        let uptime = if has(FaultKind::PortFlaps) { WHILE_FLAPPING } else { 1.0 };
        let card = Card {
            node: self.clone(),
            device: rail.device,
            is_up: rail.is_up,
            cable_rate: line * OF_LINE * uptime * pace(FaultKind::CableDegraded),
            host_rate,
            gpu_rate: noisy(host_rate, NOISE / 2.0) * pace(FaultKind::AcsOn),
            latency_seconds: noisy(1.8e-6, 0.05),
            has_gpudirect: !has(FaultKind::NoGpudirect),
            corrupts: has(FaultKind::RdmaCorrupt),
        };
        Ok(Box::new(SimulatedPort::new(card).map_err(Failure::software)?))
    }
}
