//! Which DIMM slots are full, and what EDAC has counted since the machine started.

use std::sync::Arc;

use rackqual_dram::Counters;
use rackqual_shared::wire::{Name, clip};
use serde::{Deserialize, Serialize};

use crate::hardware::text;
use crate::{Hardware, Report, Result, named};

named!(Reading = "read_dimms", Slot = "dimm_slot", Counts = "dimm_counts", Totals = "dimm_totals");

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reading {
    /// Slots do not change while the machine runs, so one reading of them is enough.
    pub with_slots: bool,
}

/// One that is full, or that should be.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slot {
    pub number: u32,
    pub label: Name,
    pub bytes: u64,
    /// In millions of transfers a second.
    pub rated_speed: Option<u64>,
    pub speed: Option<u64>,
    /// If it is empty, the full slot that is in its place at another socket.
    pub twin: Option<Name>,
    #[serde(default)]
    pub serial: Option<Name>,
}

/// One DIMM's errors.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Counts {
    /// `None` for the errors that EDAC could not place.
    pub number: Option<u32>,
    pub label: Option<Name>,
    pub corrected: u64,
    pub uncorrected: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Totals {
    pub is_virtual: bool,
    pub sockets: u32,
    /// What Linux can use, and what EDAC's DIMMs add up to.
    pub usable_bytes: Option<u64>,
    pub edac_bytes: Option<u64>,
}

pub fn read(
    hardware: &Arc<dyn Hardware>,
    reading: &Reading,
    _seed: u64,
    report: &mut dyn Report,
) -> Result<()> {
    report.step("reading the DIMMs", 0.0)?;
    let (sysfs, counters) = (hardware.sysfs(), Counters::read(hardware.root()));
    for errors in &counters.dimms {
        let (number, label) = (Some(errors.dimm.index), errors.dimm.label.as_ref().map(clip));
        report.observe(&Counts {
            number,
            label,
            corrected: errors.corrected,
            uncorrected: errors.uncorrected,
        })?;
    }
    if !counters.dimms.is_empty() {
        let (corrected, uncorrected) = (counters.unplaced_corrected, counters.unplaced_uncorrected);
        report.observe(&Counts { number: None, label: None, corrected, uncorrected })?;
    }
    if !reading.with_slots {
        return Ok(());
    }
    for slot in sysfs.dimm_slots() {
        let Some(number) = slot.number else { continue };
        let (label, twin) = (clip(slot.label), slot.twin.map(clip));
        report.observe(&Slot {
            number,
            label,
            bytes: slot.bytes,
            rated_speed: slot.rated_speed,
            speed: slot.speed,
            twin,
            serial: slot.serial.map(clip),
        })?;
    }
    let meminfo = text(hardware.root(), "proc/meminfo").unwrap_or_default();
    let sizes = counters.dimms.iter().map(|errors| errors.dimm.bytes);
    report.observe(&Totals {
        is_virtual: sysfs.is_virtual(),
        sockets: sysfs.sockets().len().try_into().unwrap_or(0),
        usable_bytes: rackqual_dram::meminfo_bytes(&meminfo, "MemTotal:"),
        edac_bytes: sizes.reduce(|sum, bytes| sum?.checked_add(bytes?)).flatten(),
    })
}
