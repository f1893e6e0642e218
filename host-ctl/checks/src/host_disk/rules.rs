//! Every figure is some disk's, so a miss names that disk.

use rackqual_host::disk::Disk;
use rackqual_judge::metrics::Miss;
use rackqual_judge::{Case, Rules, evidence, limits};
use rackqual_model::codes::Code;
use rackqual_model::metric::Metric;
use rackqual_model::own_codes;
use rackqual_model::results::{CheckResult, Finding, JudgedMetric, SeriesReport};
use rackqual_shared::wire::{Failure, FailureKind};

use super::{DISK, IN_FOLDER, READING, health, rates};
use crate::common::host;

own_codes! {
    DISK_WORN "disk-worn" Fail "hardware" "A disk has used up its rated life or its spare blocks"
        "Copy what it holds, and replace it."
    DISK_FAILING "disk-failing" Fail "hardware" "A disk says that it is failing, or could not be read"
        "Copy what it holds, and replace it."
    DISK_LOST "disk-lost" Fail "hardware" "A disk has vanished, or its driver has given it up"
        "Read the kernel log's lines about it; power-cycle, then reseat it."
    DISK_MISCOMPARE "disk-miscompare" Fail "hardware" "A disk gave back wrong bits"
        "Take the node out of service. Run host.memory, and if that passes, replace the disk."
    DISK_LINK_SLOW "disk-link-slow" Fail "hardware" "A disk's PCIe link is narrower or slower than those of its like"
        "Reseat the disk and its cable; if the link stays so, swap bays to see what the fault follows."
    DISK_SLOW "disk-slow" Fail "hardware" "A disk that nothing else was using read far below what its link carries"
        "Check its temperature and its firmware, and let it idle for an hour; replace it if it stays slow."
    VOLUME_FAILED "volume-failed" Fail "hardware" "A file system has turned read-only, or an array has lost a disk"
        "Find the first error in the kernel's log. Replace a disk that failed, and then check the file system."
    DISK_SUSPECT "disk-suspect" Warn "hardware" "A disk or a file system shows signs of age or trouble"
        "Read the disk's SMART log, and watch whether it gets worse."
    DISK_SILENT "disk-silent" Inconclusive "hardware" "A disk did not say how it is within 5 s"
        "Read the kernel's log, and run again. Replace the disk if it stays silent."
    FOLDER_UNUSABLE "folder-unusable" Inconclusive "configuration" "The folder that was named could not be tested"
        "Name a folder that exists, that rackqual may write in, and that has room."
}

pub struct DiskRules;

impl Rules for DiskRules {
    fn derive(&self, case: Case, metric: &Metric) -> Option<f64> {
        if metric.name == health::DISKS {
            let count = host::finished(case, &READING).last()?.seen(&DISK).count();
            return Some(count as f64).filter(|_| case.seen(&DISK).next().is_some());
        }
        let worst = if metric.unit.lower_is_better() { f64::max } else { f64::min };
        figures(case, &metric.name).into_iter().map(|(_, figure)| figure).reduce(worst)
    }

    fn wrong_results(&self, case: Case) -> Vec<Finding> {
        host::merged(rates::findings(case))
    }

    fn failure(&self, case: Case, failure: &Failure) -> Finding {
        let folder =
            case.work(&IN_FOLDER).next().map(|it| format!("in {}: {}", it.path, failure.detail));
        match (failure.kind, folder) {
            (FailureKind::Unusable, Some(message)) => case.finding(FOLDER_UNUSABLE, message),
            (FailureKind::DeviceFault, Some(message)) => case.finding(DISK_FAILING, message),
            _ => evidence::from_failure(case, failure),
        }
    }

    fn examine(&self, case: Case, result: &mut CheckResult) {
        result.findings.extend(host::merged(health::findings(case)));
        if let Some((metric, by)) = result.metrics.iter_mut().find_map(|it| {
            let by = case.check.metric(it.name)?.axis?;
            Some((it, by))
        }) {
            let points = figures(case, metric.name)
                .into_iter()
                .filter_map(|(disk, it)| Some((disk?.into(), it)));
            metric.series = Some(SeriesReport { by, points: points.collect() });
        }
        host::note_unknown(result, &[health::DISKS], "The kernel shows no disk inside the machine");
        health::note_gaps(case, result);
        rates::note_gaps(case, result);
    }

    fn blame(&self, case: Case, miss: Miss) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (metric, limit) in miss.metrics.iter().filter_map(|it| Some((it, it.limit.as_ref()?))) {
            let JudgedMetric { name, unit, .. } = **metric;
            for (disk, figure) in
                figures(case, name).into_iter().filter(|it| !limits::meets(unit, it.1, limit.value))
            {
                let message = format!(
                    "{name} {} ({})",
                    limits::shortfall(unit, figure, limit.value),
                    limit.source
                );
                findings.push(against(case, miss.code, disk, &message).by(limit.layer));
            }
        }
        if findings.is_empty() { vec![miss.with_a_count(case)] } else { host::merged(findings) }
    }

    fn is_complete(&self, case: Case, _: &[JudgedMetric]) -> bool {
        let readings = if host::is_passive(case) { 1 } else { 2 };
        host::has_ended(case) && host::finished(case, &READING).len() >= readings
    }

    fn why_skipped(&self, case: Case, result: &CheckResult) -> Option<String> {
        host::why_skipped(case, result)
    }
}

/// Each disk's own figure of a metric.
fn figures(case: Case, metric: &str) -> Vec<(Option<u32>, f64)> {
    let of_health = health::disks(case)
        .into_iter()
        .filter_map(|disk| Some((Some(disk.number), health::figure(case, disk, metric)?)));
    of_health.chain(rates::figures(case, metric)).collect()
}

/// A finding against the disk of this number in the run's first reading, which says how to find it.
pub(super) fn against(case: Case, code: Code, number: Option<u32>, message: &str) -> Finding {
    let known = health::disks(case).into_iter().find(|disk| Some(disk.number) == number);
    let which = known.map(|Disk { name, serial, .. }| match serial {
        Some(serial) => format!(" ({name}, serial {serial})"),
        None => format!(" ({name})"),
    });
    host::finding(
        case,
        code,
        number.map(health::label),
        format!("{message}{}", which.unwrap_or_default()),
    )
}
