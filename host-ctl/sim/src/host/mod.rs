//! The simulated host: the real tests on real bytes, under a written procfs and sysfs.

mod smbios;
mod tree;

use std::path::{Path, PathBuf};
use std::{fs, io};

use rackqual_dram::Machine;
use rackqual_dram::sim::{FlippedBits, write_tree};

use crate::{Fault, FaultKind};

/// The DPU's own files are beside it.
pub(crate) fn root(files: &Path) -> PathBuf {
    files.join("host")
}

/// `batch` makes its serial numbers its own.
pub fn write_files(files: &Path, batch: u32) -> io::Result<()> {
    let root = root(files);
    write_tree(&root)?;
    tree::of(batch).write(&root)?;
    let tables = root.join("sys/firmware/dmi/tables");
    fs::create_dir_all(&tables)?;
    fs::write(tables.join("DMI"), smbios::table(batch, &[]))
}

pub fn dram(files: &Path, faults: &[Fault]) -> Machine {
    let flips = faults.iter().filter(|fault| fault.kind == FaultKind::DimmFlip);
    let dimms = flips.filter_map(|fault| fault.index.try_into().ok()).collect();
    Machine::simulated(root(files)).with_fault(FlippedBits { root: root(files), dimms })
}
