//! Fans, power supplies and temperatures, from the BMC and from hwmon, and the BMC's recent events.
//! Each is passed on in the words of its source.

mod bmc;
mod hwmon;
pub mod output;

use std::sync::Arc;

use rackqual_shared::wire::{Name, Text};
use serde::{Deserialize, Serialize};

use crate::{Hardware, Report, Result, named};

named!(Reading = "read_chassis", Sensor = "sensor", Event = "bmc_event", Bmc = "bmc");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Suite {
    FreeIpmi,
    Ipmitool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    /// Whether each suite may be used. FreeIPMI goes first, since it keeps the list of sensors.
    pub freeipmi: bool,
    pub ipmitool: bool,
    /// Otherwise the BMC's sensors, which can take seconds, are read only if it has logged an event.
    pub with_sensors: bool,
    /// Older events are left out.
    pub lookback_seconds: u32,
    /// For all of the BMC's answers together.
    pub timeout_seconds: u32,
    /// On a machine that has just started, the lookback reaches to before it went down.
    #[serde(default)]
    pub covers_a_restart: bool,
}

impl Reading {
    pub const MOST_TIMEOUT_SECONDS: u32 = 600;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sensor {
    pub name: Name,
    /// What it belongs to, such as `Power Supply 2`, where the source says.
    pub owner: Name,
    /// By which ipmitool's events refer to it.
    pub number: Option<u8>,
    /// Such as `5400 RPM`, or `Presence detected, Failure detected`.
    pub reading: Text,
    /// The threshold that it has crossed, as ipmitool abbreviates it, or `ok`.
    pub status: Name,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub id: Name,
    /// By the BMC's own clock.
    pub age_seconds: u32,
    /// Such as `Fan #0x41`.
    pub sensor: Name,
    pub what: Text,
    pub is_asserted: bool,
}

/// How the BMC answered. It comes last in a reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Bmc {
    Answered {
        suite: Suite,
        gave_events: bool,
        has_dropped_events: bool,
    },
    NotAsked,
    NoDevice,
    Denied,
    NoTool,
    /// A tool ran, and printed nothing that could be used.
    Refused,
    Silent,
}

pub fn read(
    hardware: &Arc<dyn Hardware>,
    reading: &Reading,
    _seed: u64,
    report: &mut dyn Report,
) -> Result<()> {
    hwmon::sensors(hardware.root(), report)?
        .iter()
        .try_for_each(|sensor| report.observe(sensor))?;
    let bmc = bmc::ask(&**hardware, reading, report)?;
    report.observe(&bmc)
}
