//! The simulated DPU: the real agent's worker, over the stand-in for DOCA and a written sysfs.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use doca_sim::Card;
use doca_sim::sysfs::{View, lay_out};
use nic_sim::Cable;
use rackqual_agent::worker::{self, Platform};
use rustix::process::{Signal, getppid, kill_process};

use super::nic::{SimulatedNetwork, cable_fault};
use super::{Fault, FaultKind};

pub fn write_files(files: &Path) -> io::Result<()> {
    lay_out(files, View::Arm, "SIM0100")
}

pub fn serve(root: PathBuf, seed: u64, faults: &[Fault]) -> Result<()> {
    let mut card = Card { seed, ..Card::default() };
    for fault in faults {
        match fault.kind {
            FaultKind::EuSlow => card.faults.push(doca_sim::Fault::Slow),
            FaultKind::EuDead => card.faults.push(doca_sim::Fault::Dead),
            FaultKind::EuCorrupt => card.faults.push(doca_sim::Fault::Corrupt),
            FaultKind::DpaHang => card.faults.push(doca_sim::Fault::Hang),
            FaultKind::AgentLost => card.on_wake = kill_agent,
            _ => {}
        }
    }
    let load = move || Ok(doca_sim::link(card.clone())?);
    let arm = crate::host::arm(&root, faults);
    let faults = faults.iter().filter_map(|fault| cable_fault(fault.kind)).collect();
    let net = Box::new(SimulatedNetwork(Cable { root: root.clone(), faults, seed }));
    worker::serve(&Platform { root, device: None, load: Box::new(load), net, arm })
}

/// A worker dies with its agent, so it never sees another parent.
fn kill_agent() {
    let _gone = getppid().map(|agent| kill_process(agent, Signal::KILL));
    std::thread::park();
}
