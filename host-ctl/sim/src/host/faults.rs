//! The host's faults: the parts that each can be on, and what it does to the files.

use std::path::Path;
use std::{fs, io};

use rackqual_dram::sim::{CPUS, DIMMS, dimm_folder};

use super::bmc::{FANS, SUPPLIES};
use super::tree::{ARM_CPUS, DISKS};
use super::{root, smbios};
use crate::FaultKind::{self, *};
use crate::{Fault, Platform};

/// The names of the parts that a fault of the host can be on, and how the manual puts them.
pub fn parts(kind: FaultKind) -> Option<(Vec<String>, &'static str)> {
    let numbered =
        |name: &str, count: u32| (0..count).map(|it| format!("{name}{it}")).collect::<Vec<_>>();
    Some(match kind {
        DimmFlip | DimmMissing => (numbered("dimm", DIMMS), "dimm0 to dimm7"),
        CoreWrong | CoreSlow => (
            [numbered("cpu", CPUS), numbered("dpu0/cpu", ARM_CPUS)].concat(),
            "cpu0 to cpu31, or dpu0/cpu3",
        ),
        DiskWorn | DiskDead | DiskSlow | DiskCorrupt | DiskReadOnly => {
            (numbered("disk", DISKS), "disk0 to disk3")
        }
        FanFailed => (numbered("fan", FANS), "fan0 to fan7"),
        PsuLost => (numbered("psu", SUPPLIES), "psu0 to psu5"),
        VoltageLow | BatteryLow | MachineCheck | BmcSilent => (vec!["board".into()], "board"),
        _ => return None,
    })
}

/// The numbers of the parts that have this fault.
pub fn numbers(faults: &[Fault], kind: FaultKind) -> Vec<u32> {
    faults.iter().filter(|it| it.kind == kind).filter_map(|it| it.index.try_into().ok()).collect()
}

pub fn write(files: &Path, batch: u32, faults: &[Fault]) -> io::Result<()> {
    let (root, missing) = (root(files), numbers(faults, DimmMissing));
    let tables = root.join("sys/firmware/dmi/tables");
    fs::create_dir_all(&tables)?;
    fs::write(tables.join("DMI"), smbios::table(batch, &missing))?;
    for dimm in (0..DIMMS).filter(|dimm| missing.contains(dimm)) {
        fs::remove_dir_all(dimm_folder(&root, dimm))?;
    }
    for disk in numbers(faults, DiskDead) {
        Platform::write_file(&root.join(format!("sys/class/nvme/nvme{disk}/state")), "dead")?;
    }
    let stopped = numbers(faults, DiskReadOnly);
    let mount = |disk| {
        let mode = if stopped.contains(&disk) { "ro" } else { "rw" };
        format!(
            "3{disk} 1 259:{disk} / /data{disk} rw,relatime - ext4 /dev/nvme{disk}n1 {mode},errors=remount-ro"
        )
    };
    Platform::write_file(
        &root.join("proc/self/mountinfo"),
        &(0..DISKS).map(mount).collect::<Vec<_>>().join("\n"),
    )
}
