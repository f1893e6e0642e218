//! What ipmitool 1.8.19 and FreeIPMI 1.6 print of the simulated BMC.

use super::faults::numbers;
use crate::Fault;
use crate::FaultKind::*;

pub const FANS: u32 = 8;
pub const SUPPLIES: u32 = 6;

/// The BMC's clock, which nobody has set. Its last healthy event was two days before, and a fault's a minute.
const NOW: &str = "08:00:00";
const TODAY: u32 = 15;

/// ipmitool's words for a state, and FreeIPMI's.
type Words = (&'static str, &'static str);

const REDUNDANT: Words = ("Fully Redundant", "Fully Redundant");
const NOT_REDUNDANT: Words = ("Redundancy Lost", "Redundancy Lost");
const GOING_LOW: Words = ("Lower Critical going low ", "Lower Critical - going low");
const INPUT_LOST: Words = ("Power Supply AC lost", "Power Supply input lost (AC/DC)");
const BATTERY_LOW: Words = ("Low", "battery low");
const MACHINE_CHECK: Words = ("Uncorrectable machine check exception", "Machine Check Exception");

enum Value {
    /// A number with its unit, and whether it is under its lower critical limit.
    Analog(f64, Words, bool),
    States(Vec<Words>),
}

struct Sensor {
    name: String,
    kind: &'static str,
    /// IPMI's number for what it belongs to, FreeIPMI's name for that, and which one it is.
    entity: (u8, &'static str, u32),
    value: Value,
    /// What it has just logged.
    event: Option<Words>,
}

fn sensors(faults: &[Fault]) -> Vec<Sensor> {
    const BOARD: (u8, &str, u32) = (7, "System Board", 1);
    let [fans, supplies] = [FanFailed, PsuLost].map(|kind| numbers(faults, kind));
    let has = |kind| !numbers(faults, kind).is_empty();
    let analog = |name: &str, kind, entity, value, unit, is_low: bool| Sensor {
        name: name.into(),
        kind,
        entity,
        value: Value::Analog(value, unit, is_low),
        event: is_low.then_some(GOING_LOW),
    };
    let discrete = |name: &str, kind, entity, usual: Option<Words>, event: Option<Words>| {
        let value = Value::States(usual.into_iter().chain(event).collect());
        Sensor { name: name.into(), kind, entity, value, event }
    };
    let redundancy = |name, kind, is_lost: bool| {
        discrete(
            name,
            kind,
            BOARD,
            (!is_lost).then_some(REDUNDANT),
            is_lost.then_some(NOT_REDUNDANT),
        )
    };
    let volts = if has(VoltageLow) { 10.25 } else { 12.06 };
    let mut all = vec![
        analog("Inlet Temp", "Temperature", BOARD, 24.0, ("degrees C", "C"), false),
        analog("12V", "Voltage", BOARD, volts, ("Volts", "V"), has(VoltageLow)),
        discrete("CMOS Battery", "Battery", BOARD, None, has(BatteryLow).then_some(BATTERY_LOW)),
        discrete(
            "CPU Machine Chk",
            "Processor",
            (3, "Processor", 1),
            None,
            has(MachineCheck).then_some(MACHINE_CHECK),
        ),
        redundancy("Fan Redundancy", "Fan", !fans.is_empty()),
        redundancy("PS Redundancy", "Power Supply", !supplies.is_empty()),
    ];
    all.extend((0..FANS).map(|fan| {
        let speed = if fans.contains(&fan) { 0.0 } else { 8400.0 };
        analog(
            &format!("FAN{fan}"),
            "Fan",
            (29, "Fan", fan + 1),
            speed,
            ("RPM", "RPM"),
            fans.contains(&fan),
        )
    }));
    all.extend((0..SUPPLIES).map(|supply| {
        let (present, lost) = (
            ("Presence detected", "Presence detected"),
            supplies.contains(&supply).then_some(INPUT_LOST),
        );
        discrete(
            &format!("PS{supply} Status"),
            "Power Supply",
            (10, "Power Supply", supply + 1),
            Some(present),
            lost,
        )
    }));
    all
}

impl Sensor {
    fn full_name(&self) -> String {
        format!("{} {} {}", self.entity.1, self.entity.2, self.name)
    }

    fn by_ipmitool(&self, number: usize) -> Option<String> {
        let (status, reading) = match &self.value {
            Value::Analog(value, unit, is_low) => {
                (if *is_low { "lcr" } else { "ok" }, format!("{value} {}", unit.0))
            }
            Value::States(all) => ("ok", all.iter().map(|it| it.0).collect::<Vec<_>>().join(", ")),
        };
        Some(format!(
            "{:16} | {number:02X}h | {status:3} | {:2}.{} | {reading}",
            self.name, self.entity.0, self.entity.2
        ))
    }

    fn by_freeipmi(&self, number: usize) -> Option<String> {
        let reading = match &self.value {
            Value::Analog(value, unit, true) => {
                format!("{value:.2} | {} | 'At or Below (<=) Lower Critical Threshold'", unit.1)
            }
            Value::Analog(value, unit, false) => format!("{value:.2} | {} | 'OK'", unit.1),
            Value::States(all) if all.is_empty() => "N/A | N/A | 'OK'".into(),
            Value::States(all) => format!(
                "N/A | N/A | '{}'",
                all.iter().map(|it| it.1).collect::<Vec<_>>().join("' '")
            ),
        };
        Some(format!("{number:<3} | {} | {} | {reading}", self.full_name(), self.kind))
    }

    fn logged_by_ipmitool(&self, number: usize) -> Option<String> {
        Some(format!(
            "{number:4x} | 03/{TODAY}/21 | 07:59:00 UTC | {} #0x{number:02x} | {} | Asserted",
            self.kind, self.event?.0
        ))
    }

    fn logged_by_freeipmi(&self, number: usize) -> Option<String> {
        let (name, kind) = (self.full_name(), self.kind);
        Some(format!(
            "{number} | Mar-{TODAY}-2021 | 07:59:00 | {name} | {kind} | Assertion Event | {}",
            self.event?.1
        ))
    }
}

/// `None` for a command that neither suite has.
pub fn output(program: &str, arguments: &[&str], faults: &[Fault]) -> Option<String> {
    let all = sensors(faults);
    let lines = |line: fn(&Sensor, usize) -> Option<String>| {
        all.iter()
            .zip(1..)
            .filter_map(|(sensor, number)| line(sensor, number))
            .collect::<Vec<_>>()
            .join("\n")
    };
    let new = all.iter().filter(|sensor| sensor.event.is_some()).count();
    let (entries, day) = (new + 1, if new > 0 { TODAY } else { TODAY - 2 });
    Some(match (program, arguments) {
        ("ipmitool", [.., "sel", "time", "get"]) => format!("03/{TODAY}/21 {NOW} UTC"),
        ("ipmitool", [.., "sel", "info"]) => {
            format!(
                "Entries          : {entries}\nLast Add Time    : 03/{day}/21 07:59:00 UTC\nOverflow         : false"
            )
        }
        ("ipmitool", [.., "sel", "list", "last", _]) => {
            let old = format!("0 | 03/{}/21 | 07:59:00 UTC | System Event #0xff | Boot", TODAY - 2);
            old + "\n" + &lines(Sensor::logged_by_ipmitool)
        }
        ("ipmitool", [.., "sdr", "elist"]) => lines(Sensor::by_ipmitool),
        ("bmc-device", [.., "--get-sel-time"]) => format!("SEL Time : 03/{TODAY}/2021 - {NOW}"),
        ("ipmi-sel", [.., "--info"]) => {
            format!(
                "Number of log entries : {entries}\nRecent addition timestamp : 03/{day}/2021 - 07:59:00"
            )
        }
        ("ipmi-sel", _) => {
            let old = format!("0 | Mar-{}-2021 | 07:59:00 | BIOS | System Event | Boot", TODAY - 2);
            old + "\n" + &lines(Sensor::logged_by_freeipmi)
        }
        ("ipmi-sensors", _) => lines(Sensor::by_freeipmi),
        _ => return None,
    })
}
