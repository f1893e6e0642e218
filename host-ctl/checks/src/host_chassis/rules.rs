//! Each sensor and event against its part, and what could not be read.

use std::collections::BTreeSet;

use rackqual_host::chassis::{Bmc, Event, Sensor};
use rackqual_judge::{Case, Rules};
use rackqual_model::codes::Effect;
use rackqual_model::journal::SENSED_BY;
use rackqual_model::metric::Metric;
use rackqual_model::plan::Terms;
use rackqual_model::results::{CheckResult, Finding, JudgedMetric};
use rackqual_model::units::Unit;
use rackqual_model::{names, own_codes};
use rackqual_shared::wire::Sign;

use super::words::{self, Family, Grade};
use super::{BMC, EVENT, ID, SENSOR};
use crate::common::host;

own_codes! {
    FAN_FAILED "fan-failed" Fail "hardware" "A fan has stopped or is too slow, or the fans are no longer redundant"
        "Look for anything that blocks it, reseat it, and replace it if it stays so."
    PSU_FAILED "psu-failed" Fail "hardware" "A power supply has failed or lost its input, or the supplies are no longer redundant"
        "Check its cord and its outlet, reseat it, and replace it if it stays so."
    CHASSIS_HOT "chassis-hot" Fail "hardware" "A sensor in the chassis has reached its critical temperature"
        "Take the load off the node, and check the fans, the airflow and the inlet's temperature."
    BOARD_FAULT "board-fault" Fail "hardware" "The BMC reports a fault of the board, or of a part on it"
        "Take the node out of service, and find the part in the BMC's own pages or in its event log."
    CHASSIS_WARNING "chassis-warning" Warn "hardware" "A sensor is near its limit, or the BMC has logged trouble that has passed"
        "Read the BMC's event log, and watch for a repeat."
    BMC_UNREAD "bmc-unread" Warn "configuration" "The machine has a BMC that could not be read, so a failed fan or supply may be missed"
        "Run as root, with ipmitool or FreeIPMI installed; reset a BMC that is silent. To require it, set limits.fans."
}

pub const FANS: &str = "fans";
pub const SUPPLIES: &str = "power_supplies";
pub const TEMPERATURE: &str = "chassis_temperature";
pub const EVENTS: &str = "bmc_events";

pub struct ChassisRules;

impl Rules for ChassisRules {
    fn derive(&self, case: Case, metric: &Metric) -> Option<f64> {
        let count = |family| {
            let present = case.seen(&SENSOR).filter_map(present).filter(|it| it.0 == family);
            Some(BTreeSet::from_iter(present.map(|it| it.1)).len() as f64)
                .filter(|&count| count > 0.0)
        };
        match metric.name.as_str() {
            FANS => count(Family::Fan),
            SUPPLIES => count(Family::Supply),
            TEMPERATURE => {
                heeded(case).filter_map(|it| words::value(it, "degrees C")).reduce(f64::max)
            }
            _ => {
                let were_read =
                    case.seen(&BMC).any(|it| matches!(it, Bmc::Answered { gave_events: true, .. }));
                were_read.then(|| events(case).len() as f64)
            }
        }
    }

    fn examine(&self, case: Case, result: &mut CheckResult) {
        let mut found: Vec<_> = heeded(case).filter_map(|sensor| of_sensor(case, sensor)).collect();
        let untold =
            events(case).into_iter().filter(|&(event, sensor)| !still_shows(case, event, sensor));
        found.extend(untold.map(|(event, sensor)| of_event(case, event, sensor)));
        result.findings.extend(host::merged(fold(case, found)));
        if case.seen(&BMC).any(|it| matches!(it, Bmc::Answered { has_dropped_events: true, .. })) {
            result.findings.push(case.finding(
                CHASSIS_WARNING,
                "the BMC's log is full, or has too many new events to read",
            ));
        }
        let mut troubles = case.seen(&BMC).map(|&bmc| explain(case, bmc));
        if let Some((_, why)) = troubles.find(|(is_a_trouble, _)| *is_a_trouble) {
            result.findings.push(case.finding(BMC_UNREAD, why));
        }
        if let Some(&first) = case.seen(&BMC).next() {
            host::note_unknown(
                result,
                &[FANS, SUPPLIES, TEMPERATURE, EVENTS],
                explain(case, first).1,
            );
        }
    }

    fn is_complete(&self, case: Case, _: &[JudgedMetric]) -> bool {
        host::has_ended(case) && case.seen(&BMC).next().is_some()
    }

    fn why_skipped(&self, case: Case, result: &CheckResult) -> Option<String> {
        host::why_skipped(case, result)
    }

    fn ignores_sensor(&self, terms: &Terms, name: &str) -> bool {
        is_ignored(terms, name)
    }
}

/// Whether there is a BMC that should have answered, and why a signal may be unknown.
fn explain(case: Case, bmc: Bmc) -> (bool, &'static str) {
    match bmc {
        Bmc::Answered { .. } => (false, "The BMC gives no such sensor, or no time for its events"),
        Bmc::NotAsked => (false, "The plan leaves the BMC alone"),
        Bmc::NoDevice => {
            (false, "There is no /dev/ipmi0; a BMC needs the modules ipmi_si and ipmi_devintf")
        }
        Bmc::Denied => {
            (case.part.dpu().is_none(), host::remedy_for_denial(case, "The BMC answers only root"))
        }
        Bmc::NoTool => (true, "Neither FreeIPMI nor ipmitool is on the PATH"),
        Bmc::Refused => (true, "The BMC's tool printed no sensors; run it by hand to see why"),
        Bmc::Silent => (true, "The BMC did not answer within host.chassis.timeout"),
    }
}

/// The fan or the supply that this sensor shows to be there.
fn present(sensor: &Sensor) -> Option<(Family, String)> {
    let (family, part) = words::part(&words::title(sensor));
    let has = |unit| words::value(sensor, unit).is_some_and(|value| value > 0.0);
    match family {
        Family::Fan if has("RPM") || has("percent") || has("%") => {
            Some((family, part.unwrap_or(sensor.name.to_string())))
        }
        Family::Supply if has("") || sensor.reading.contains("Presence detected") => {
            Some((family, part?))
        }
        _ => None,
    }
}

/// So that `watch` misses a fan or a supply that no longer gives any reading.
pub fn signs(sensor: &Sensor) -> Vec<Sign> {
    // A fan that only hwmon knows may stand still whenever the machine is cool.
    let is_of_the_bmc = sensor.number.is_some() || !sensor.owner.is_empty();
    let Some((_, part)) = present(sensor).filter(|_| is_of_the_bmc) else { return Vec::new() };
    vec![Sign::number(&part, "present", 1), Sign::fact(&part, SENSED_BY, &sensor.name)]
}

fn is_ignored(terms: &Terms, name: &str) -> bool {
    let key = format!("{ID}.ignore");
    let setting = terms.overrides.iter().rfind(|it| names::plain(&it.key).ends_with(&key));
    let mut patterns =
        setting.iter().flat_map(|it| it.value.split([',', ';', '\n'])).map(str::trim);
    // FreeIPMI puts the owner before the name.
    patterns.any(|it| {
        [it.into(), format!("* {it}")]
            .iter()
            .any(|it| !it.ends_with(' ') && names::matches("", it, &[name]).is_ok())
    })
}

fn heeded<'a>(case: Case<'a>) -> impl Iterator<Item = &'a Sensor> {
    case.seen(&SENSOR).filter(move |it| !is_ignored(&case.history.header.plan, &it.name))
}

/// Each that tells of trouble, once, with its sensor where ipmitool gave only a number.
fn events<'a>(case: Case<'a>) -> Vec<(&'a Event, Option<&'a Sensor>)> {
    let sensor_of = |event: &Event| {
        let number = u8::from_str_radix(event.sensor.split_once("#0x")?.1, 16).ok()?;
        // The firmware numbers its own events' sensors afresh, so a number alone proves nothing.
        let family = words::part(&event.sensor).0;
        case.seen(&SENSOR)
            .find(|it| it.number == Some(number) && words::part(&words::title(it)).0 == family)
    };
    let mut told = BTreeSet::new();
    let all = case
        .seen(&EVENT)
        .filter(|it| words::of_event(it) > Grade::Fine && told.insert((&it.id, &it.what)));
    let all = all.map(|event| (event, sensor_of(event)));
    let counts = |&(event, sensor): &(&Event, Option<&Sensor>)| {
        !is_ignored(&case.history.header.plan, sensor.map_or(&event.sensor, |it| &it.name))
            && !is_left_to_watch(case, event, sensor)
    };
    all.filter(counts).collect()
}

/// Each reading of `watch` meets a whole day's events again, and those that were waived too.
fn is_left_to_watch(case: Case, event: &Event, sensor: Option<&Sensor>) -> bool {
    let Some(earlier) = &case.history.watch else { return false };
    let time = case.history.clock(case.history.seconds - f64::from(event.age_seconds));
    let waived = earlier.waived.get(&of_event(case, event, sensor).1.device);
    time.zip(waived).is_some_and(|(time, &until)| time <= until)
        || earlier.asks_only_for_states && words::of_event(event) == Grade::Fatal
}

/// Whether the event's sensor has a finding of its own that is at least as grave.
fn still_shows(case: Case, event: &Event, known: Option<&Sensor>) -> bool {
    let is_its = |it: &Sensor| match known {
        Some(known) => (known.number, &known.name) == (it.number, &it.name),
        None => *event.sensor == words::title(it),
    };
    heeded(case).any(|it| is_its(it) && words::of_sensor(it) >= words::of_event(event))
}

fn of_sensor(case: Case, sensor: &Sensor) -> Option<(Family, Finding)> {
    let (family, part) = words::part(&words::title(sensor));
    let code = match (words::of_sensor(sensor), family) {
        (Grade::Fine, _) => return None,
        (Grade::Warning, _) => CHASSIS_WARNING,
        _ if words::is_a_temperature(sensor) => CHASSIS_HOT,
        (_, Family::Fan) => FAN_FAILED,
        (_, Family::Supply) => PSU_FAILED,
        (_, Family::Other) => BOARD_FAULT,
    };
    let side = if sensor.status.starts_with('l') {
        "under"
    } else if sensor.status.starts_with('u') {
        "over"
    } else {
        "past"
    };
    let limit = match &*sensor.status {
        "ok" => String::new(),
        status if status.ends_with("nc") => format!(", {side} its warning limit"),
        _ => format!(", {side} its critical limit"),
    };
    Some((
        family,
        host::finding(
            case,
            code,
            part,
            format!("{} reads `{}`{limit}", sensor.name, sensor.reading),
        ),
    ))
}

fn of_event(case: Case, event: &Event, sensor: Option<&Sensor>) -> (Family, Finding) {
    let (family, part) = words::part(&sensor.map_or(event.sensor.to_string(), words::title));
    let code = if words::of_event(event) == Grade::Fatal { BOARD_FAULT } else { CHASSIS_WARNING };
    let name = sensor.map(|it| format!(" ({})", it.name)).unwrap_or_default();
    let age = Unit::Seconds.show(f64::from(event.age_seconds.max(1)));
    let message = format!(
        "the BMC logged `{}` for {}{name}, {age} before it was read",
        event.what, event.sensor
    );
    (family, host::finding(case, code, part, message))
}

/// A failed part answers for its own warnings, and for the redundancy that its family has lost.
fn fold(case: Case, mut found: Vec<(Family, Finding)>) -> Vec<Finding> {
    found.sort_by_key(|(_, it)| (it.code.effect() != Effect::Fail, it.device == case.name()));
    let mut findings: Vec<(Family, Finding)> = Vec::new();
    for (family, finding) in found {
        let is_unplaced = finding.device == case.name() && family != Family::Other;
        let is_lesser = finding.code.effect() < Effect::Fail;
        let explains = |(theirs, cause): &&(Family, Finding)| {
            *theirs == family
                && cause.code.effect() == Effect::Fail
                && cause.device != case.name()
                && (is_unplaced && (is_lesser || cause.code == finding.code)
                    || is_lesser && cause.device == finding.device)
        };
        let folded = findings
            .iter()
            .find(explains)
            .map(|(_, cause)| Finding { message: finding.message.clone(), ..cause.clone() });
        findings.push((family, folded.unwrap_or(finding)));
    }
    findings.into_iter().map(|(_, finding)| finding).collect()
}
