//! What a sensor's or an event's words say: how grave it is, and of which part.

use rackqual_host::chassis::{Event, Sensor};

use self::Grade::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    Fine,
    Warning,
    /// A failure for as long as it lasts.
    Critical,
    /// A failure even if it happened only once.
    Fatal,
}

/// IPMI's states, as ipmitool and FreeIPMI word them. The first phrase that a state holds decides.
const PHRASES: [(Grade, &[&str]); 5] = [
    (Fine, &["deasserted"]),
    (Warning, &["non-critical", "redundancy degraded", "from insufficient", "predictive failure"]),
    (
        Fatal,
        &[
            "uncorrectable",
            "machine check exception",
            "ierr",
            "thermal trip",
            "bus fatal",
            "fatal nmi",
            "pci serr",
            "scrub failed",
            "frb",
        ],
    ),
    (
        Critical,
        &[
            "failure detected",
            "power supply ac lost",
            "ac lost or",
            "supply input lost",
            "redundancy lost",
            "non-redundant",
            "lower critical",
            "upper critical",
            "non-recoverable",
            "transition to critical",
            "drive fault",
            "failed",
            "fault status",
            "critical overtemperature",
        ],
    ),
    // Some boards give these for a cable that is not fitted, or for having been unplugged.
    (
        Warning,
        &[
            "correctable",
            "pci perr",
            "config error",
            "configuration error",
            "ac lost",
            "out-of-range",
            "degraded",
            "throttled",
            "memory device disabled",
            "processor disabled",
            "battery low",
            "in critical array",
            "critical stop",
        ],
    ),
];
/// A sensor with one of these in its name says only whether it is asserted.
const ALARM_NAMES: [&str; 4] = ["fail", "fault", "caterr", " pg"];
/// Their sensors only log events, and some BMCs give noise as their state.
const SOFTWARE: [&str; 2] = ["bios", "operating system"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Fan,
    Supply,
    Other,
}

fn of_states(states: &str, name: &str) -> Grade {
    let grade = |state: &str| match state.trim() {
        "low" => Warning,
        "state asserted" if ALARM_NAMES.iter().any(|it| name.to_lowercase().contains(it)) => {
            Warning
        }
        state => PHRASES
            .iter()
            .find(|row| row.1.iter().any(|it| state.contains(it)))
            .map_or(Fine, |row| row.0),
    };
    states.to_lowercase().split([',', ';']).map(grade).max().unwrap_or(Fine)
}

pub fn title(sensor: &Sensor) -> String {
    format!("{} {}", sensor.owner, sensor.name)
}

/// Its reading, if that is a number in this unit.
pub fn value(sensor: &Sensor, unit: &str) -> Option<f64> {
    let (number, rest) = sensor.reading.split_once(' ')?;
    number.parse().ok().filter(|it: &f64| rest.starts_with(unit) && it.is_finite())
}

pub fn is_a_temperature(sensor: &Sensor) -> bool {
    value(sensor, "degrees").is_some()
}

pub fn of_sensor(sensor: &Sensor) -> Grade {
    let of_threshold = match &*sensor.status {
        // A sensor that has failed reads cold, and a fan that is too fast still cools.
        "lcr" | "lnr" if is_a_temperature(sensor) => Warning,
        "ucr" | "unr" if value(sensor, "RPM").is_some() => Warning,
        "lcr" | "lnr" | "ucr" | "unr" | "cr" | "nr" => Critical,
        "lnc" | "unc" | "nc" => Warning,
        _ => Fine,
    };
    let is_noise = |it: &str| SOFTWARE.iter().any(|owner| it.to_lowercase().starts_with(owner));
    if is_noise(&sensor.owner) || is_noise(&sensor.name) {
        return of_threshold;
    }
    of_threshold.max(of_states(&sensor.reading, &sensor.name))
}

/// Whether a critical state still lasts is for its sensor to say.
pub fn of_event(event: &Event) -> Grade {
    let tells_of_a_loss: &[&str] = match event.is_asserted {
        true => &["device absent"],
        false => &["presence detected", "fully redundant"],
    };
    let what = event.what.to_lowercase();
    // FreeIPMI has another name before the first, and other states end with the last.
    let mut states = what.split([',', ';', '/']).map(str::trim);
    let is_a_loss = states.any(|state| tells_of_a_loss.contains(&state));
    match of_states(&event.what, &event.sensor) {
        Fine if is_a_loss => Warning,
        _ if !event.is_asserted => Fine,
        Critical => Warning,
        grade => grade,
    }
}

/// The last place where one of `words` starts a word, with a number no further than `reach` after it.
fn number_after(text: &str, words: &[&str], reach: usize) -> Option<u32> {
    let numbered = |(start, word): (usize, &str)| {
        let is_a_start = word == "fan" || !text[..start].ends_with(char::is_alphabetic);
        let rest = &text[start + word.len()..];
        let digits = &rest
            [rest.find(|c: char| c.is_ascii_digit()).filter(|&at| at <= reach && is_a_start)?..];
        Some((start, digits.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?))
    };
    words
        .iter()
        .flat_map(|word| text.match_indices(word))
        .filter_map(numbered)
        .max()
        .map(|(_, number)| number)
}

/// A fan or a supply keeps the number that the BMC gives it, since that is the one on the chassis.
pub fn part(title: &str) -> (Family, Option<String>) {
    let text = title.split('#').next().unwrap_or_default().to_lowercase();
    let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let supply = number_after(&text, &["power supply", "psu", "ps"], 1);
    if supply.is_some()
        || has(&["power supply", "power unit", "power management", "psu", "ps redun", "pwr unit"])
    {
        (Family::Supply, supply.map(|number| format!("psu{number}")))
    } else if has(&["fan", "cooling"]) {
        (Family::Fan, number_after(&text, &["fan"], 5).map(|number| format!("fan{number}")))
    } else {
        (Family::Other, None)
    }
}
