//! A reading of `rackqual watch`, against the earlier ones.
//!
//! The reading before is the first of a run's two, so each check judges its own counters as in any run.
//! This module adds what two readings cannot show, and knows no check: findings that came of an event
//! in an earlier reading, and parts that are gone.

mod parts;

use std::collections::BTreeSet;

use rackqual_model::catalogue::Subject;
use rackqual_model::codes::{Code, Effect};
use rackqual_model::journal::History;
use rackqual_model::journal::watch::{KnownPart, Recollection, Sighting, Total, outlasts_a_day};
use rackqual_model::results::{CheckResult, Finding};
use rackqual_model::units::Unit;

use crate::{Judge, Rulebook};

/// Past this, warnings make way for failures.
const MOST_SIGHTINGS: usize = 200;

/// The last of `results` is the one for the node as a whole.
pub(crate) fn add_findings(judge: &Judge, results: &mut [CheckResult]) {
    let history = judge.history;
    let (Some(earlier), Some(whole)) = (&history.watch, results.len().checked_sub(1)) else {
        return;
    };
    let present = parts::present(judge);
    let mut gone = parts::findings(judge, earlier, &present);
    // A check that has missed the part itself says more about it.
    gone.retain(|part| {
        let mut found = results.iter().flat_map(|result| &result.findings);
        !found.any(|it| it.device == part.device && it.code.effect() == Effect::Fail)
    });
    results[whole].findings.extend(gone);
    for sighting in earlier.sightings.iter().filter(|it| !is_replaced(it, &present)) {
        let Some(code) = code_of(history, sighting) else { continue };
        let is_its_own = |it: &CheckResult| {
            it.check == sighting.check && it.device == sighting.device && it.status.is_some()
        };
        let findings = &mut results[results.iter().position(is_its_own).unwrap_or(whole)].findings;
        let Sighting { part, message, times, first, last, .. } = sighting;
        let when = match times {
            1 => format!("at {last}"),
            _ => format!("in {times} readings from {first} to {last}"),
        };
        match findings.iter_mut().find(|it| it.code == code && it.device == *part) {
            Some(again) => again.message += &format!(" (also seen {when})"),
            None => findings.push(Finding::new(code, part, format!("{message} (seen {when})"))),
        }
    }
}

fn code_of(history: &History, sighting: &Sighting) -> Option<Code> {
    history.catalogue.codes().find(|code| code.name() == sighting.code)
}

fn serial_of<'a>(part: &str, present: &'a [KnownPart]) -> Option<&'a String> {
    present.iter().find(|it| it.name == part)?.serial.as_ref()
}

fn is_replaced(sighting: &Sighting, present: &[KnownPart]) -> bool {
    sighting.serial.is_some()
        && serial_of(&sighting.part, present).is_some()
        && present.iter().all(|it| it.serial != sighting.serial)
}

/// Before any diagnosis, which would hide an event behind a state that soon passes.
fn plain_results(rulebook: &'static Rulebook, history: &History) -> Vec<CheckResult> {
    let judge = Judge::new(rulebook, history);
    Subject::ALL.into_iter().flat_map(|subject| judge.results_on(subject)).collect()
}

/// What the next reading is to know, if `history` is one of watch's. `history` is left as it was.
pub fn remember(rulebook: &'static Rulebook, history: &mut History) -> Option<Recollection> {
    let mut memory = history.watch.clone()?;
    let results = plain_results(rulebook, history);
    // Whatever is still found with no rise and no kernel line is a state, which each reading sees afresh.
    let states = history.health.iter().map(|(name, it)| (name.clone(), it.states_only())).collect();
    let whole = std::mem::replace(&mut history.health, states);
    history.watch.as_mut()?.asks_only_for_states = true;
    let of_states = plain_results(rulebook, history);
    history.watch.as_mut()?.asks_only_for_states = false;
    history.health = whole;

    let judge = &Judge::new(rulebook, history);
    let present = parts::present(judge);
    let replaced = memory.parts.iter().filter(|known| {
        known.serial.is_some() && serial_of(&known.name, &present) != known.serial.as_ref()
    });
    let replaced = BTreeSet::from_iter(replaced.map(|it| it.name.clone()));
    for (name, digest) in &history.health {
        let device = memory.devices.entry(name.clone()).or_default();
        let is_another =
            |part: &String| replaced.contains(part) && serial_of(part, &present).is_some();
        device.rises.retain(|owner, _| !is_another(name) && !is_another(owner));
        device.take(digest, memory.watched);
    }
    memory.sightings.retain(|it| !is_replaced(it, &present));
    for (result, of_states) in results.iter().zip(&of_states) {
        add_totals(&mut memory.totals, result, of_states);
        let is_an_event = |found: &&Finding| {
            matches!(found.code.effect(), Effect::Warn | Effect::Fail)
                && of_states
                    .findings
                    .iter()
                    .all(|it| (it.code, &it.device) != (found.code, &found.device))
        };
        for finding in result.findings.iter().filter(is_an_event) {
            add_sighting(&mut memory, &history.header.started, result, finding, &present);
        }
    }
    memory
        .sightings
        .sort_by_cached_key(|it| code_of(history, it).map(Code::effect) != Some(Effect::Fail));
    memory.sightings.truncate(MOST_SIGHTINGS);
    let mut gone = parts::gone(judge, &memory.parts, &present);
    gone.iter_mut().for_each(|part| part.patience = part.patience.saturating_sub(1));
    memory.parts = [present, gone].concat();
    Some(memory)
}

fn add_sighting(
    memory: &mut Recollection,
    date: &str,
    result: &CheckResult,
    finding: &Finding,
    present: &[KnownPart],
) {
    let is_the_same = |it: &Sighting| {
        it.check == result.check && it.code == finding.code.name() && it.part == finding.device
    };
    let earlier =
        memory.sightings.iter().position(is_the_same).map(|it| memory.sightings.remove(it));
    let sighting = Sighting {
        check: result.check.into(),
        device: result.device.clone(),
        code: finding.code.name().into(),
        part: finding.device.clone(),
        serial: serial_of(&finding.device, present).cloned(),
        message: finding.message.clone(),
        times: earlier.as_ref().map_or(0, |it| it.times).saturating_add(1),
        first: earlier.map_or(date.into(), |it| it.first),
        last: date.into(),
        seen_at: memory.watched,
        outlasts_a_day: outlasts_a_day(finding.code),
    };
    memory.sightings.insert(0, sighting);
}

/// A metric that takes two readings is a counter's rise.
fn add_totals(totals: &mut Vec<Total>, result: &CheckResult, of_states: &CheckResult) {
    let is_a_rise = |name| of_states.metrics.iter().all(|it| it.name != name);
    for rise in result.metrics.iter().filter(|it| it.unit == Unit::Events && is_a_rise(it.name)) {
        let is_its = |it: &&mut Total| {
            it.metric == rise.name && it.device == result.device && it.check == result.check
        };
        match totals.iter_mut().find(is_its) {
            Some(total) => total.value += rise.value,
            None => totals.push(Total {
                check: result.check.into(),
                device: result.device.clone(),
                metric: rise.name.into(),
                value: rise.value,
            }),
        }
    }
}
