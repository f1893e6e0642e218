//! What the disks, their links and the file systems say of themselves.

use rackqual_host::disk::{Disk, Health, Unread, Volume, VolumeTrouble};
use rackqual_judge::Case;
use rackqual_model::codes::Code;
use rackqual_model::record::Fault;
use rackqual_model::results::{CheckResult, Finding};
use rackqual_shared::wire::{Link, Sign};

use super::rules::{
    DISK_FAILING, DISK_LINK_SLOW, DISK_LOST, DISK_SILENT, DISK_SUSPECT, DISK_WORN, VOLUME_FAILED,
    against,
};
use super::{DISK, READING, VOLUME};
use crate::common::host;

pub const DISKS: &str = "disks";
pub const WEAR: &str = "disk_wear";
pub const MEDIA_ERRORS: &str = "disk_media_errors";
pub const NEW_MEDIA_ERRORS: &str = "disk_new_media_errors";
pub const TEMPERATURE: &str = "disk_temperature";

const NEARLY_WORN: std::ops::Range<u8> = 90..100;
const WARNINGS: [(u8, Code, &str); 5] = [
    (Health::FEW_SPARES, DISK_WORN, "its spare blocks are nearly gone"),
    (Health::UNRELIABLE, DISK_FAILING, "it says that it is no longer reliable"),
    (Health::READ_ONLY, DISK_FAILING, "it has made itself read-only"),
    (Health::NO_BACKUP_POWER, DISK_FAILING, "it can no longer save its cache when the power fails"),
    (Health::TEMPERATURE, DISK_SUSPECT, "it is outside its range of temperature"),
];
const GIVEN_UP: [&str; 3] = ["dead", "deleting", "offline"];
const IN_ORDER: [&str; 2] = ["live", "running"];
const UNBOUND: &str = "unbound";

pub fn label(number: u32) -> String {
    format!("disk{number}")
}

fn is_given_up(disk: &Disk) -> bool {
    disk.state.as_ref().is_some_and(|state| GIVEN_UP.iter().any(|it| state.starts_with(it)))
}

pub fn fault(disk: &Disk) -> Option<Fault> {
    (is_given_up(disk) || disk.health.is_ok_and(|it| it.warnings != 0)).then_some(Fault::OfThePart)
}

pub fn signs(disk: &Disk) -> Vec<Sign> {
    let (owner, health) = (&label(disk.number), disk.health.ok());
    let numbers = [
        (if disk.is_virtual { Sign::TRANSIENT } else { "present" }, Some(1)),
        ("media_errors", health.and_then(|it| it.media_errors)),
        ("percent_used", health.map(|it| it.percent_used.into())),
    ];
    let numbers =
        numbers.into_iter().filter_map(|(name, value)| Some(Sign::number(owner, name, value?)));
    numbers.chain(disk.serial.iter().map(|serial| Sign::fact(owner, "serial", serial))).collect()
}

/// As first read. Numbers shift when a disk is lost, so these are the ones that name disks.
pub fn disks<'a>(case: Case<'a>) -> Vec<&'a Disk> {
    case.jobs()
        .find(|job| job.work.is(&READING))
        .into_iter()
        .flat_map(|job| job.seen(&DISK))
        .collect()
}

/// Virtual disks may share a serial number, and a restart may change a name.
fn again<'a>(disk: &Disk, later: impl Iterator<Item = &'a Disk>) -> Option<&'a Disk> {
    let same = later
        .filter(|it| it.serial == disk.serial && (it.serial.is_some() || it.name == disk.name));
    same.max_by_key(|it| it.name == disk.name)
}

fn readings_of<'a>(case: Case<'a>, disk: &'a Disk) -> impl Iterator<Item = &'a Disk> {
    case.jobs().filter_map(move |job| again(disk, job.seen(&DISK)))
}

pub fn figure(case: Case, disk: &Disk, metric: &str) -> Option<f64> {
    let highest = |pick: fn(Health) -> Option<u64>| {
        readings_of(case, disk).filter_map(|it| pick(it.health.ok()?)).max()
    };
    let figure = match metric {
        WEAR => highest(|it| Some(it.percent_used.into())),
        MEDIA_ERRORS => highest(|it| it.media_errors),
        TEMPERATURE => highest(|it| it.celsius.map(Into::into)),
        NEW_MEDIA_ERRORS
            if readings_of(case, disk).all(|it| it.number == disk.number)
                && !has_vanished(case, disk) =>
        {
            case.history.health.get(case.name())?.track(&label(disk.number), "media_errors")?.rise
        }
        _ => None,
    };
    figure.map(|figure| figure as f64)
}

fn has_vanished(case: Case, disk: &Disk) -> bool {
    host::finished(case, &READING).iter().any(|job| again(disk, job.seen(&DISK)).is_none())
}

pub fn findings(case: Case) -> Vec<Finding> {
    let (all, mut findings) = (disks(case), Vec::new());
    for &first in &all {
        let mut found: Vec<(Code, String)> = Vec::new();
        if has_vanished(case, first) {
            let code = if first.is_virtual { DISK_SUSPECT } else { DISK_LOST };
            found.push((code, "it vanished during the run".into()));
        }
        for disk in readings_of(case, first) {
            found.extend(
                state(disk, &all).into_iter().chain(link(disk, &all)).chain(warnings(disk)),
            );
        }
        // One mention of the disk's name serves all its troubles of one kind.
        let troubles =
            host::merged(found.into_iter().map(|(code, message)| case.finding(code, message)));
        findings.extend(
            troubles.iter().map(|it| against(case, it.code, Some(first.number), &it.message)),
        );
    }
    for Volume { name, disk, trouble } in case.seen(&VOLUME) {
        let (code, what) = match trouble {
            VolumeTrouble::ReadOnly => {
                (VOLUME_FAILED, "has turned read-only, or has shut down".into())
            }
            VolumeTrouble::Degraded => (VOLUME_FAILED, "has lost a disk".into()),
            VolumeTrouble::Rebuilding => (DISK_SUSPECT, "is being rebuilt".into()),
            VolumeTrouble::Inactive => (DISK_SUSPECT, "is inactive, and may lack a disk".into()),
            VolumeTrouble::HostUnseen => continue,
            VolumeTrouble::Errors(count) => {
                (DISK_SUSPECT, format!("has had errors ({count}) since it was last checked"))
            }
        };
        findings.push(against(case, code, *disk, &format!("{name} {what}")));
    }
    findings
}

fn state(disk: &Disk, all: &[&Disk]) -> Option<(Code, String)> {
    let state = disk.state.as_deref().filter(|state| !IN_ORDER.contains(state))?;
    let has_driver = |it: &&Disk| it.is_nvme && it.state.as_deref() != Some(UNBOUND);
    Some(match state {
        UNBOUND if all.iter().any(has_driver) => {
            (DISK_LOST, "it is on the bus, and the NVMe driver has not started it".into())
        }
        UNBOUND => (DISK_SUSPECT, "it is on the bus, and has no driver".into()),
        _ => (
            if is_given_up(disk) { DISK_LOST } else { DISK_SUSPECT },
            format!("its driver calls it {state}"),
        ),
    })
}

/// A backplane may give every disk less than its port has, so only a like disk proves a fault.
fn link(disk: &Disk, all: &[&Disk]) -> Option<(Code, String)> {
    let is_below =
        |own: Link, other: Link| own.width < other.width || own.generation < other.generation;
    let (own, best) = disk.link.zip(disk.best_link).filter(|&(own, best)| is_below(own, best))?;
    let mut like = all.iter().filter(|it| it.model == disk.model && it.best_link == disk.best_link);
    let is_alone = like.any(|it| it.link.is_some_and(|theirs| is_below(own, theirs)));
    Some((
        if is_alone { DISK_LINK_SLOW } else { DISK_SUSPECT },
        format!("its link is {own}, and both ends can do {best}"),
    ))
}

fn warnings(disk: &Disk) -> Vec<(Code, String)> {
    let health = match disk.health {
        Ok(health) => health,
        Err(Unread::Silent) => return vec![(DISK_SILENT, "its SMART log never came".into())],
        Err(_) => return Vec::new(),
    };
    let raised = WARNINGS.iter().filter(|row| health.warnings & row.0 != 0);
    // Many disks call themselves unreliable as soon as their rated life is over.
    let code_of = |bit, code| {
        if bit == Health::UNRELIABLE && health.percent_used >= 100 { DISK_WORN } else { code }
    };
    let mut found: Vec<_> =
        raised.map(|&(bit, code, words)| (code_of(bit, code), words.into())).collect();
    if NEARLY_WORN.contains(&health.percent_used) {
        found.push((
            DISK_SUSPECT,
            format!("it has used {}% of its rated life", health.percent_used),
        ));
    }
    found
}

pub fn note_gaps(case: Case, result: &mut CheckResult) {
    let reasons = [
        (
            Unread::Denied,
            host::remedy_for_denial(
                case,
                "NVMe's health needs root, and a container needs /dev/nvme*",
            ),
        ),
        (Unread::Refused, "Some disks refused to give a SMART log"),
        (Unread::NoLog, "Only NVMe and eMMC disks tell rackqual their health"),
    ];
    let all = disks(case);
    let remedies = reasons.into_iter().filter_map(|(reason, remedy)| {
        let unread: Vec<String> =
            all.iter().filter(|it| it.health == Err(reason)).map(|it| label(it.number)).collect();
        (!unread.is_empty()).then(|| format!("{remedy} (unread: {})", unread.join(", ")))
    });
    let remedies: Vec<String> = remedies.collect();
    if !remedies.is_empty() {
        host::note_gap(result, &[WEAR, MEDIA_ERRORS], &remedies.join(". "));
    }
    // This tells a run that was denied the logs from one that only has a disk with none.
    if all.iter().any(|it| matches!(it.health, Err(Unread::Denied | Unread::Refused))) {
        result.unknown.push("nvme_warnings");
    }
    if case.seen(&VOLUME).any(|it| it.trouble == VolumeTrouble::HostUnseen) {
        let remedy = "A container sees only the file systems that are mounted into it";
        host::note_gap(result, &["host_file_systems"], remedy);
    }
}
