//! The simulated host, and the DPU's Arm: the real tests on real bytes, under a written procfs and sysfs.

mod bmc;
pub(crate) mod faults;
mod hardware;
mod smbios;
mod tree;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rackqual_dram::Machine;
use rackqual_dram::sim::{FlippedBits, write_tree};
use rackqual_host::Hardware;

use self::hardware::SimulatedHardware;
use crate::{Fault, FaultKind};

/// The DPU's own files are beside it.
pub fn root(files: &Path) -> PathBuf {
    files.join("host")
}

/// `batch` makes its serial numbers its own.
pub fn write_files(files: &Path, batch: u32, faults: &[Fault]) -> io::Result<()> {
    write_tree(&root(files))?;
    tree::of(batch).write(&root(files))?;
    tree::of_the_arm(batch).write(files)?;
    faults::write(files, batch, faults)
}

pub fn dram(files: &Path, faults: &[Fault]) -> Machine {
    let dimms = faults::numbers(faults, FaultKind::DimmFlip);
    Machine::simulated(root(files)).with_fault(FlippedBits { root: root(files), dimms })
}

pub fn hardware(files: &Path, faults: &[Fault]) -> Arc<dyn Hardware> {
    Arc::new(SimulatedHardware { root: root(files), faults: faults.into(), is_arm: false })
}

pub(crate) fn arm(root: &Path, faults: &[Fault]) -> Arc<dyn Hardware> {
    Arc::new(SimulatedHardware { root: root.into(), faults: faults.into(), is_arm: true })
}
