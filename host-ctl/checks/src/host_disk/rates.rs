//! The rates of the devices and of the folder. A rate counts only with a clean compare.

use rackqual_host::disk::{Disk, Rate, Trouble, folder};
use rackqual_judge::evidence::describe_miscompare;
use rackqual_judge::{Case, metrics};
use rackqual_model::results::{CheckResult, Finding};

use super::rules::{DISK_FAILING, DISK_MISCOMPARE, DISK_SUSPECT, against};
use super::{FOLDER_RATE, RATE, health};
use crate::common::host;

pub const READ: &str = "disk_read_rate";
pub const OF_LIKE: &str = "disk_rate_share";
pub const OF_LINK: &str = "disk_link_share";
pub const FOLDER_WRITE: &str = "folder_write_rate";
pub const FOLDER_READ: &str = "folder_read_rate";

/// Whether a rate missed its limit or two readings differed, as a passing disturbance can make them.
pub fn is_doubtful(case: Case) -> bool {
    metrics::missed(&case.assess().metrics)
        .any(|it| [READ, OF_LIKE, OF_LINK, FOLDER_WRITE, FOLDER_READ].contains(&it.name))
        || health::disks(case).into_iter().any(|disk| is_unverified(case, disk))
}

/// Whether its readings differed in every attempt, and another's writes may explain that.
fn is_unverified(case: Case, disk: &Disk) -> bool {
    attempts(case, disk).next().is_some()
        && attempts(case, disk).all(|rate| rate.differing > 0 && !rate.was_unwritten)
}

fn attempts<'a>(case: Case<'a>, disk: &'a Disk) -> impl Iterator<Item = &'a Rate> {
    case.seen(&RATE).filter(|rate| rate.disk == disk.number)
}

fn best(case: Case, disk: &Disk) -> Option<f64> {
    let is_clean = |it: &&Rate| it.trouble.is_none() && it.differing == 0;
    let clean = attempts(case, disk).filter(is_clean).filter(|it| it.seconds > 0.0);
    clean.map(|it| it.bytes as f64 / it.seconds).reduce(f64::max)
}

fn was_ever_idle(case: Case, disk: &Disk) -> bool {
    attempts(case, disk).any(|rate| rate.was_idle)
}

pub fn figures(case: Case, metric: &str) -> Vec<(Option<u32>, f64)> {
    let of_folder = |seconds: fn(&folder::Outcome) -> f64| {
        let clean = case.seen(&FOLDER_RATE).filter(|it| it.wrong.is_none() && seconds(it) > 0.0);
        Vec::from_iter(
            clean
                .map(|it| (it.disk, it.bytes as f64 / seconds(it)))
                .max_by(|a, b| a.1.total_cmp(&b.1)),
        )
    };
    let all = health::disks(case);
    let figure = |disk: &Disk| {
        let reference = match metric {
            READ => 1.0,
            _ if !was_ever_idle(case, disk) => return None,
            OF_LINK => disk.best_link?.bytes_per_second(),
            OF_LIKE => {
                let like = all.iter().filter(|it| {
                    it.model.is_some() && it.model == disk.model && it.best_link == disk.best_link
                });
                // A cloud sells volumes of one model at many rates.
                like.filter(|it| it.best_link.is_some())
                    .filter_map(|it| best(case, it))
                    .reduce(f64::max)?
            }
            _ => return None,
        };
        Some((Some(disk.number), best(case, disk)? / reference)).filter(|it| it.1.is_finite())
    };
    match metric {
        FOLDER_WRITE => of_folder(|it| it.write_seconds),
        FOLDER_READ => of_folder(|it| it.read_seconds),
        _ => all.iter().filter_map(|disk| figure(disk)).collect(),
    }
}

pub fn findings(case: Case) -> Vec<Finding> {
    let (all, mut findings) = (health::disks(case), Vec::new());
    for rate in case.seen(&RATE) {
        let mut add =
            |code, message: &str| findings.push(against(case, code, Some(rate.disk), message));
        match &rate.trouble {
            Some(Trouble::Error(error)) => add(DISK_FAILING, &format!("a read failed: {error}")),
            Some(Trouble::Silent) => add(DISK_FAILING, "a read got no answer in 30 s"),
            Some(Trouble::Denied) | None => {}
        }
        if rate.differing > 0 && rate.was_unwritten {
            // Another machine may write to a virtual disk, and SATA lets trimmed blocks read as anything.
            let is_proof =
                all.iter().any(|disk| disk.number == rate.disk && disk.best_link.is_some());
            let message = format!(
                "with nothing written meanwhile, a second reading differed in {} of {} MiB, as at offset {:#x}",
                rate.differing,
                rate.bytes >> 21,
                rate.differing_offset
            );
            add(if is_proof { DISK_MISCOMPARE } else { DISK_SUSPECT }, &message);
        }
    }
    // Each attempt reads another stretch, and a writer seldom meets them all.
    for disk in all.iter().filter(|disk| is_unverified(case, disk)) {
        if let tries @ 2.. = attempts(case, disk).count() {
            let message = format!(
                "a second reading differed in each of {tries} stretches, and something else may have written to them"
            );
            findings.push(against(case, DISK_SUSPECT, Some(disk.number), &message));
        }
    }
    for (disk, wrong) in
        case.seen(&FOLDER_RATE).filter_map(|it| Some((it.disk, it.wrong.as_ref()?)))
    {
        findings.push(against(case, DISK_MISCOMPARE, disk, &describe_miscompare(wrong)));
    }
    findings
}

pub fn note_gaps(case: Case, result: &mut CheckResult) {
    let all = health::disks(case);
    let labels = |is_meant: &dyn Fn(&Disk) -> bool| {
        let meant: Vec<String> = all
            .iter()
            .filter(|disk| is_meant(disk))
            .map(|disk| health::label(disk.number))
            .collect();
        (!meant.is_empty()).then(|| meant.join(", "))
    };
    let is_denied =
        |disk: &Disk| attempts(case, disk).any(|it| it.trouble == Some(Trouble::Denied));
    if let Some(disks) = labels(&is_denied) {
        let remedy = host::remedy_for_denial(
            case,
            "Reading a disk needs root, and a container needs its device file",
        );
        host::note_gap(result, &[READ], &format!("{remedy} (unread: {disks})"));
    }
    if let Some(disks) = labels(&|disk| is_unverified(case, disk)) {
        let remedy = format!("A rate counts only if both readings agree (in use: {disks})");
        host::note_gap(result, &[READ], &remedy);
    }
    if let Some(disks) = labels(&|disk| {
        disk.best_link.is_some() && best(case, disk).is_some() && !was_ever_idle(case, disk)
    }) {
        host::note_gap(
            result,
            &[OF_LINK],
            &format!("A rate is judged only if nothing else used the disk (in use: {disks})"),
        );
    }
}
