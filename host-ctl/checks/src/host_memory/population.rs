//! Which DIMMs there are, how fast they run, and what EDAC has counted against them.

use rackqual_host::memory::{Counts, Reading, Slot, Totals};
use rackqual_judge::metrics::Miss;
use rackqual_judge::{Case, limits};
use rackqual_model::journal::SERIAL;
use rackqual_model::machine::NODE;
use rackqual_model::metric::{Metric, Rule, if_available, metric};
use rackqual_model::own_codes;
use rackqual_model::record::{Fault, Kind};
use rackqual_model::results::{CheckResult, Finding};
use rackqual_model::units::Unit;
use rackqual_shared::wire::Sign;

use super::rules::{CORRECTED, UNCORRECTED};
use crate::common::host::{self, kind};

own_codes! {
    MISSING "dimm-missing" Fail "hardware" "A DIMM is missing, or the firmware has turned it off"
        "Find it in the BMC's event log, reseat it, and replace it if it stays off. If the sockets differ on purpose, set limits.dimms_missing to off."
    ODD "dimms-odd" Warn "configuration" "The DIMMs are unevenly placed, slow, or not all in use"
        "Compare their slots and the firmware's memory settings with a good node's."
}

pub static READING: Kind<Reading> = kind().only_reads();
/// EDAC may number the DIMMs in another order, so a serial number goes by its slot's label.
pub static SLOT: Kind<Slot> = kind::<Slot>().with_signs(|slot| {
    Vec::from_iter(slot.serial.iter().map(|serial| Sign::fact(&slot.label, SERIAL, serial)))
});
pub static TOTALS: Kind<Totals> = kind();
pub static COUNTS: Kind<Counts> = kind::<Counts>()
    .showing(|counts| (counts.uncorrected > 0).then_some(Fault::OfThePart))
    .with_signs(|counts| vec![Sign::number(&owner(counts), TRACK, counts.corrected)]);

const TRACK: &str = "dimm_corrected";
pub const DIMMS: &str = "dimms";
const DIMMS_MISSING: &str = "dimms_missing";
const SPEED: &str = "dimm_speed";
const ALL_UNCORRECTED: &str = "dimm_uncorrected_errors";
const ALL_CORRECTED: &str = "dimm_corrected_errors";
const NEW_CORRECTED: &str = "dimm_new_errors";

/// A CPU may hold a DIMM to two thirds of its rating. Firmware falls lower when training fails.
const LEAST_SHARE_OF_RATED_SPEED: f64 = 0.6;
/// The kernel's own record of each page takes the rest.
const USABLE_SHARE: f64 = 0.984;

pub fn metrics() -> Vec<Metric> {
    let at_most = |most, excess| Rule::AtMost { most, excess };
    let rows = [
        (DIMMS, Unit::Count, Rule::Unjudged, "Slots that hold a DIMM"),
        (
            DIMMS_MISSING,
            Unit::Events,
            at_most(0.0, MISSING),
            "DIMMs that should be there, and are not",
        ),
        (SPEED, Unit::PerSecond, Rule::Unjudged, "Transfers of the slowest DIMM"),
        (
            ALL_UNCORRECTED,
            Unit::Events,
            at_most(0.0, UNCORRECTED),
            "The most uncorrected errors of one DIMM since the machine started",
        ),
        (
            ALL_CORRECTED,
            Unit::Events,
            at_most(100.0, CORRECTED),
            "The most corrected errors, likewise",
        ),
        (
            NEW_CORRECTED,
            Unit::Events,
            Rule::NoRise(CORRECTED),
            "The most corrected errors of one DIMM during the run",
        ),
    ];
    rows.map(|(name, unit, rule, meaning)| if_available(metric(name, unit, rule, meaning))).into()
}

fn label(number: u32) -> String {
    format!("dimm{number}")
}

fn owner(counts: &Counts) -> String {
    counts.number.map_or(NODE.into(), label)
}

/// As last read, since a restart may have lost one.
fn slots<'a>(case: Case<'a>) -> (Vec<&'a Slot>, Option<&'a Totals>) {
    let job = case.jobs().rfind(|job| job.seen(&TOTALS).next().is_some());
    (
        job.into_iter().flat_map(|it| it.seen(&SLOT)).collect(),
        job.and_then(|it| it.seen(&TOTALS).next()),
    )
}

fn full<'a>(case: Case<'a>) -> Vec<&'a Slot> {
    slots(case).0.into_iter().filter(|slot| slot.bytes > 0).collect()
}

/// If Linux has a whole DIMM less than the firmware lists: what to say, and whether EDAC lacks it too.
fn shortage(case: Case) -> Option<(String, bool)> {
    let (full, totals) = (full(case), slots(case).1.filter(|totals| !totals.is_virtual)?);
    let (listed, smallest) = (
        full.iter().map(|it| it.bytes as f64).sum::<f64>(),
        full.iter().map(|it| it.bytes).min()? as f64,
    );
    let usable = totals.usable_bytes? as f64;
    // Mirroring halves both figures.
    let is_proved = totals
        .edac_bytes
        .map(|it| it as f64)
        .is_some_and(|it| it <= listed - smallest && it > listed / 2.0);
    let message = format!(
        "the firmware lists {}, and Linux has {}",
        Unit::Bytes.show(listed),
        Unit::Bytes.show(usable)
    );
    (usable < listed * USABLE_SHARE - smallest * 0.75).then_some((message, is_proved))
}

/// Each DIMM's own count for a metric of errors.
fn counts<'a>(case: Case<'a>, metric: &str) -> Vec<(&'a Counts, f64)> {
    let count = |it: &Counts| match metric {
        ALL_UNCORRECTED => Some(it.uncorrected),
        ALL_CORRECTED => Some(it.corrected),
        NEW_CORRECTED => case.history.health.get(case.name())?.track(&owner(it), TRACK)?.rise,
        _ => None,
    };
    let mut all: Vec<_> = case.seen(&COUNTS).filter_map(|it| Some((it, count(it)?))).collect();
    all.sort_by_key(|&(it, count)| (it.number, std::cmp::Reverse(count)));
    all.dedup_by_key(|(it, _)| it.number);
    all.into_iter().map(|(it, count)| (it, count as f64)).collect()
}

fn missing(case: Case) -> Vec<Finding> {
    let (all, totals) = slots(case);
    // A hypervisor fills its slots from the first on, whatever the sockets.
    let is_real = totals.is_some_and(|totals| !totals.is_virtual);
    let empty = all.into_iter().filter(|_| is_real).filter_map(|slot| {
        let message = format!(
            "{} is empty, and {} in its place at another socket is full",
            slot.label,
            slot.twin.as_ref()?
        );
        Some(host::finding(case, MISSING, Some(label(slot.number)), message))
    });
    let unused =
        shortage(case).filter(|it| it.1).map(|(message, _)| case.finding(MISSING, message));
    empty.chain(unused).collect()
}

pub fn derive(case: Case, metric: &str) -> Option<f64> {
    match metric {
        DIMMS => Some(full(case).len() as f64).filter(|&count| count > 0.0),
        DIMMS_MISSING => (!full(case).is_empty()).then(|| missing(case).len() as f64),
        SPEED => Some(full(case).iter().filter_map(|slot| slot.speed).min()? as f64 * 1e6),
        _ => counts(case, metric).into_iter().map(|(_, count)| count).reduce(f64::max),
    }
}

/// `told` are the findings that the test itself gave.
pub fn blame(case: Case, miss: Miss, told: &[Finding]) -> Vec<Finding> {
    if miss.code == MISSING {
        return missing(case).into_iter().map(|finding| finding.by(miss.layer)).collect();
    }
    let mut findings = Vec::new();
    for (name, limit) in miss.metrics.iter().filter_map(|it| Some((it.name, it.limit.as_ref()?))) {
        for (dimm, count) in counts(case, name).into_iter().filter(|it| it.1 > limit.value) {
            let place = dimm.label.as_ref().map(|label| format!(" in {label}")).unwrap_or_default();
            let message =
                format!("{name} {}{place}", limits::shortfall(Unit::Events, count, limit.value));
            findings.push(
                host::finding(case, miss.code, dimm.number.map(label), message).by(limit.layer),
            );
        }
    }
    if findings.is_empty() {
        return vec![miss.with_a_count(case)];
    }
    let is_told = |it: &Finding| {
        told.iter().any(|own| own.device == it.device && own.code.effect() >= it.code.effect())
    };
    host::merged(findings.into_iter().filter(|finding| !is_told(finding)))
}

pub fn examine(case: Case, result: &mut CheckResult) {
    let ((all, totals), full) = (slots(case), full(case));
    let Some(totals) = totals else { return };
    let mut odd = Vec::from_iter(
        shortage(case).filter(|it| !it.1).map(|(message, _)| case.finding(ODD, message)),
    );
    let each = all.len().checked_div(totals.sockets as usize).unwrap_or(0);
    if !totals.is_virtual && each > 1 && each % 2 == 1 {
        odd.push(case.finding(ODD, format!("each socket has {each} DIMMs, an odd number")));
    }
    let fastest = full.iter().filter_map(|slot| slot.speed).max().unwrap_or(0);
    for (slot, speed) in full.iter().filter_map(|slot| Some((slot, slot.speed?))) {
        let rated = slot
            .rated_speed
            .filter(|&rated| (fastest as f64) < rated as f64 * LEAST_SHARE_OF_RATED_SPEED);
        if speed < fastest {
            let message = format!("{} runs at {speed} MT/s, and others at {fastest}", slot.label);
            odd.push(host::finding(case, ODD, Some(label(slot.number)), message));
        } else if let Some(rated) = rated {
            odd.push(
                case.finding(ODD, format!("DIMMs that are rated for {rated} MT/s run at {speed}")),
            );
        }
    }
    result.findings.extend(host::merged(odd));
    // A DPU's memory is soldered on.
    if case.part.dpu().is_none() {
        host::note_unknown(result, &[DIMMS], "The DIMMs' slots need SMBIOS, and root or udev");
    }
    host::note_unknown(
        result,
        &[ALL_UNCORRECTED, ALL_CORRECTED],
        "A DIMM's errors need an EDAC driver, which a virtual machine lacks",
    );
}
