//! What ipmitool and FreeIPMI print. A line that is neither's is passed over.

use rackqual_shared::wire::clip;

use super::{Event, Sensor};

const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
/// IPMI's numbers for the entities whose sensors need them to be understood.
const ENTITIES: [(&str, &str); 8] = [
    ("3", "Processor"),
    ("10", "Power Supply"),
    ("19", "Power Unit"),
    ("21", "Power Management"),
    ("29", "Fan"),
    ("30", "Cooling Unit"),
    ("34", "BIOS"),
    ("35", "Operating System"),
];
/// FreeIPMI's words for a threshold, gravest first, and ipmitool's.
const THRESHOLDS: [(&str, &str); 6] = [
    ("Lower Non-Recoverable Threshold", "lnr"),
    ("Upper Non-Recoverable Threshold", "unr"),
    ("Lower Critical Threshold", "lcr"),
    ("Upper Critical Threshold", "ucr"),
    ("Lower Non-Critical Threshold", "lnc"),
    ("Upper Non-Critical Threshold", "unc"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LogState {
    is_empty: bool,
    last_added: Option<u64>,
    pub has_dropped_events: bool,
}

impl LogState {
    /// Some BMCs never say when they last logged anything.
    pub fn may_have_grown(self, now: u64, lookback: u32) -> bool {
        !self.is_empty && self.last_added.is_none_or(|then| age(then, now, lookback).is_some())
    }
}

fn columns(line: &str) -> Vec<&str> {
    line.split('|').map(str::trim).collect()
}

/// An event that comes after the clock was read is new. One that lies further ahead than the lookback
/// was logged by a clock that has since been set back.
fn age(then: u64, now: u64, lookback: u32) -> Option<u32> {
    (then.abs_diff(now) <= lookback.into())
        .then(|| now.saturating_sub(then).try_into().unwrap_or(0))
}

/// Seconds since 1 March of the year 0, from a month, day, year and time in that order.
fn moment(date_and_time: &str) -> Option<u64> {
    let month =
        |word| MONTHS.iter().zip(1..).find(|(name, _)| **name == word).map(|(_, number)| number);
    let mut words = date_and_time.split(['/', '-', ':', ' ']).filter(|word| !word.is_empty());
    let mut next = |most| {
        words.next().and_then(|it| it.parse().ok().or(month(it))).filter(|&it: &u64| it <= most)
    };
    let (month, day, year) = (next(12)?, next(31)?, next(9999)?);
    let time = (next(23)? * 60 + next(59)?) * 60 + next(60)?;
    let year = if year < 100 { year + 2000 } else { year } - u64::from(month < 3);
    let days =
        365 * year + year / 4 - year / 100 + year / 400 + (153 * ((month + 9) % 12) + 2) / 5 + day;
    Some(days * 86_400 + time)
}

pub fn clock(text: &str) -> Option<u64> {
    text.lines().find_map(|line| moment(line.trim_start_matches("SEL Time")))
}

pub fn log_state(text: &str) -> Option<LogState> {
    let field = |keys: [&str; 2]| {
        let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
        pairs.find(|(key, _)| keys.contains(&key.trim())).map(|(_, value)| value.trim())
    };
    Some(LogState {
        is_empty: field(["Entries", "Number of log entries"])? == "0",
        last_added: field(["Last Add Time", "Recent addition timestamp"]).and_then(moment),
        has_dropped_events: matches!(
            field(["Overflow", "Events dropped due to lack of space"]),
            Some("true" | "Yes")
        ),
    })
}

/// Those that have a reading.
pub fn sensors(text: &str) -> Vec<Sensor> {
    let sensor = |line| match columns(line)[..] {
        [name, number, status, entity, reading] if status != "ns" => {
            let (entity, instance) = entity.split_once('.')?;
            let owner = ENTITIES.iter().find(|row| row.0 == entity);
            Some(Sensor {
                name: clip(name),
                owner: owner
                    .map(|row| clip(format_args!("{} {instance}", row.1)))
                    .unwrap_or_default(),
                number: Some(u8::from_str_radix(number.strip_suffix('h')?, 16).ok()?),
                reading: clip(reading),
                status: clip(status),
            })
        }
        [id, name, kind, value, unit, states] if id.parse::<u32>().is_ok() && states != "N/A" => {
            let crossed = THRESHOLDS.iter().find(|row| states.contains(row.0));
            let reading = match (value, unit) {
                ("N/A", _) => clip(states.trim_matches('\'').replace("' '", ", ")),
                (_, "C") => clip(format_args!("{value} degrees C")),
                _ => clip(format_args!("{value} {unit}")),
            };
            let status = clip(crossed.map_or("ok", |row| row.1));
            Some(Sensor { name: clip(name), owner: clip(kind), number: None, reading, status })
        }
        _ => None,
    };
    text.lines().filter_map(sensor).collect()
}

/// How many of the log's entries a listing has, of any kind and age.
pub fn entries(text: &str) -> usize {
    let ids = text.lines().filter_map(|line| Some(line.split_once('|')?.0.trim()));
    ids.filter(|id| u32::from_str_radix(id, 16).is_ok()).count()
}

/// Those of the last `lookback` seconds. One with no date is as old as the one before it.
pub fn events(text: &str, now: u64, lookback: u32) -> Vec<Event> {
    let mut last_age = None;
    let event = |line| {
        let columns = columns(line);
        let (&[id, date, time, name], rest) = columns.split_first_chunk()?;
        let is_a_direction = |it: &&str| matches!(*it, "Asserted" | "Deasserted");
        let (sensor, what, direction) = match *rest {
            [kind, direction, ref what @ ..] if direction.ends_with("sertion Event") => {
                (clip(format_args!("{kind} {name}")), what, direction)
            }
            // Dell's descriptions have bars of their own, and old versions give no direction.
            _ => match rest.iter().position(is_a_direction) {
                Some(end) => (clip(name), &rest[..end], rest[end]),
                None if name.starts_with("OEM record") => return None,
                None => (clip(name), rest, "Asserted"),
            },
        };
        last_age =
            moment(&format!("{date} {time}")).map_or(last_age, |then| age(then, now, lookback));
        let is_asserted = !direction.starts_with("De");
        Some(Event {
            id: clip(id),
            age_seconds: last_age?,
            sensor,
            what: clip(what.join(", ")),
            is_asserted,
        })
    };
    text.lines().filter_map(event).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tools_dates_are_one_moment_and_a_clock_that_was_never_set_is_unknown() {
        let leap_day = clock("02/29/2024 23:59:50").unwrap();
        for text in
            ["02/29/24 23:59:50 UTC", "SEL Time : 02/29/2024 - 23:59:50", "Feb-29-2024 23:59:50"]
        {
            assert_eq!(clock(text), Some(leap_day), "{text}");
        }
        assert_eq!(clock("03/01/2024 00:00:10"), Some(leap_day + 20));
        assert_eq!(
            clock("01/01/2025 00:00:00").unwrap() - clock("01/01/2024 00:00:00").unwrap(),
            366 * 86_400
        );
        for text in ["", "Pre-Init 0000000042", "S+ 00:01:02", "Unspecified", "13/01/2024 00:00:00"]
        {
            assert_eq!(clock(text), None, "{text}");
        }
    }

    #[test]
    fn only_events_within_the_lookback_are_new() {
        let now = clock("05/04/2026 12:00:00").unwrap();
        let text = "   1 |  Pre-Init  |0000000012| Fan #0x41 | Lower Critical going low  | Asserted
               2 | 05/04/2026 | 11:00:00 | Fan #0x41 | Lower Critical going low  | Asserted
               3 | 05/04/2031 | 11:59:00 | Fan #0x41 | Lower Critical going low  | Asserted
               4 | 05/04/26 | 11:59:00 UTC | Fan #0x41 | Lower Critical going low  | Deasserted
               5 |  Pre-Init  |0000000012| Memory | Uncorrectable ECC | Asserted | CPU 1 DIMM 2
               6 | 05/04/26 | 11:59:30 UTC | OEM record c1 | 000137 | 00ff00ff00ff
               8 | 05/04/26 | 11:59:40 UTC | Processor #0x09 | IERR (CPU 2 | APIC ID 35 ) | Asserted
               9 | 05/04/26 | 11:59:50 UTC | Fan #0x41 | Lower Critical going low
            7 | May-04-2026 | 12:00:01 | PS1 Status | Power Supply | Assertion Event | Power Supply Failure detected";
        let found: Vec<_> = events(text, now, 600)
            .iter()
            .map(|it| format!("{} {} {}", it.id, it.age_seconds, it.is_asserted))
            .collect();
        assert_eq!(found, ["4 60 false", "5 60 true", "8 20 true", "9 10 true", "7 0 true"]);
    }

    #[test]
    fn the_log_is_walked_only_if_it_may_have_something_new() {
        let now = clock("05/04/2026 12:00:00").unwrap();
        let has_grown = |entries, added| {
            let state =
                log_state(&format!("Entries          : {entries}\nLast Add Time    : {added}\n"));
            state.unwrap().may_have_grown(now, 600)
        };
        assert!(has_grown(9, "05/04/2026 11:55:00") && has_grown(9, "Not Available"));
        assert!(!has_grown(9, "05/04/2026 11:45:00") && !has_grown(0, "Not Available"));
        assert_eq!(log_state("Get SEL Info command failed: Timeout"), None);
    }
}
