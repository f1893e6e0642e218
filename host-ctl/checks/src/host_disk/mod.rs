//! `host.disk`: each disk's health, link and verified rate, and the file systems on them.

mod health;
mod rates;
mod rules;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::ensure;
use rackqual_gpu::Result;
use rackqual_host::disk::{self, Disk, Rate, Reading, Test, Trouble, Volume, folder};
use rackqual_model::catalogue::Spec;
use rackqual_model::job::Job;
use rackqual_model::metric::{Axis, Metric, Rule, if_available, metric};
use rackqual_model::plan::Profile;
use rackqual_model::record::{Fault, Kind};
use rackqual_model::units::Unit;
use serde::{Deserialize, Serialize};

use self::rules::{DISK_FAILING, DISK_SLOW, DISK_SUSPECT, DISK_WORN};
use crate::bench::HostBench;
use crate::check::Definition;
use crate::common::host::{self, Line, kind};
use crate::parameter::{GIB, MIB, Parameter, count_in, size_in, unless};
use crate::workload::Workload;
use crate::{Check, Turn};

pub const ID: &str = "host.disk";

const LONGEST_PATH: usize = 1024;
const SIMULATED_BYTES: u64 = 4 * MIB;

static READING: Kind<Reading> = kind().only_reads();
static READ_TWICE: Kind<Test> = kind();
/// Only the host's own worker has this one, so no controller can make an agent write.
static IN_FOLDER: Kind<InFolder> = Kind::new("host_folder");
static DISK: Kind<Disk> = kind::<Disk>().showing(health::fault).with_signs(health::signs);
static VOLUME: Kind<Volume> = kind();
static RATE: Kind<Rate> = kind::<Rate>().showing(|rate| {
    let has_failed = matches!(rate.trouble, Some(Trouble::Error(_) | Trouble::Silent));
    (has_failed || rate.differing > 0 && rate.was_unwritten).then_some(Fault::OfThePart)
});
static FOLDER_RATE: Kind<folder::Outcome> =
    kind::<folder::Outcome>().showing(|it| it.wrong.as_ref().map(|_| Fault::OfThePart));

#[derive(Serialize, Deserialize)]
struct InFolder {
    path: String,
    bytes: u64,
    depth: u32,
}

#[derive(Default)]
pub struct HostDisk {
    /// `None` leaves the devices unread.
    seconds: Option<f64>,
    depth: u32,
    folder: Option<String>,
    bytes: u64,
}

pub(crate) fn definition() -> Definition<HostDisk> {
    Definition {
        spec: Spec {
            id: ID,
            subjects: host::SUBJECTS,
            optional: host::OPTIONAL,
            also_reads: true,
            summary: "Each disk's health, link and verified rate, and file systems that have turned read-only",
            needs: "root, for NVMe's health and for the rate",
            metrics: metrics(),
            observations: vec![&DISK, &VOLUME, &RATE, &FOLDER_RATE],
            codes: rules::ALL.into(),
            runs_beside_gpus: true,
            reach: &[health::DISKS],
            ..Spec::default()
        },
        parameters: parameters(),
        workloads: vec![
            Workload::on_host(&READING, read),
            Workload::on_host(&READ_TWICE, read_twice),
            Workload::on_host(&IN_FOLDER, write_and_read),
        ],
        rules: &rules::DiskRules,
        ..Definition::default()
    }
}

impl Check for HostDisk {
    fn adapt(&mut self, _: Profile, simulated: bool) {
        if simulated {
            (self.seconds, self.depth, self.bytes) = (Some(0.0), 1, SIMULATED_BYTES);
        }
    }

    fn readings(&self, turn: &Turn) -> Vec<Job> {
        host::readings(turn, READING.with(Reading))
    }

    fn jobs(&self, turn: &Turn) -> Vec<Job> {
        let (depth, bytes) = (self.depth, self.bytes);
        let reads =
            self.seconds.map(|seconds| host::jobs(turn, READ_TWICE.with(Test { seconds, depth })));
        let writes = self.folder.clone().map(|path| {
            let on_the_host = turn.only(|part| part.dpu().is_none());
            host::jobs(&on_the_host, IN_FOLDER.with(InFolder { path, bytes, depth }))
        });
        host::beside_gpus(reads.into_iter().chain(writes).flatten())
    }

    fn retests(&self, turn: &Turn) -> Vec<Job> {
        self.jobs(&turn.only(|part| rates::is_doubtful(turn.case(part))))
    }
}

fn read(bench: &mut HostBench, reading: &Reading) -> Result<()> {
    disk::read(&bench.platform.host, reading, bench.seed, &mut Line(bench.controller))
}

fn read_twice(bench: &mut HostBench, test: &Test) -> Result<()> {
    disk::test(&bench.platform.host, test, bench.seed, &mut Line(bench.controller))
}

fn write_and_read(bench: &mut HostBench, InFolder { path, bytes, depth }: &InFolder) -> Result<()> {
    let line = &mut Line(bench.controller);
    folder::test(&bench.platform.host, Path::new(path), (*bytes, *depth), bench.seed, line)
}

fn parameters() -> Vec<Parameter<HostDisk>> {
    vec![
        Parameter {
            name: "time",
            meaning: "How long to read the disks, all at once: up to 1h, or `off`",
            quick: "100ms",
            standard: "800ms",
            set: |check, text| {
                check.seconds = unless("off", text, || Unit::Seconds.parse(text))?;
                ensure!(check.seconds <= Some(Test::MOST_SECONDS), "`{text}` is over an hour");
                Ok(())
            },
        },
        Parameter {
            name: "depth",
            meaning: "Requests of 1 MiB in flight on each disk, 1 to 64",
            quick: "8",
            standard: "8",
            set: |check, text| count_in(text, Test::DEPTH).map(|depth| check.depth = depth),
        },
        Parameter {
            name: "folder",
            meaning: "A folder of the host in which to write a file and read it back, or `none`",
            quick: "none",
            standard: "none",
            set: |check, text| {
                ensure!(
                    (1..=LONGEST_PATH).contains(&text.len()),
                    "a folder's path has 1 to {LONGEST_PATH} bytes"
                );
                unless("none", text, || Ok(text.into())).map(|folder| check.folder = folder)
            },
        },
        Parameter {
            name: "size",
            meaning: "That file's size, 1 MiB to 1024 GiB. It may take half of the free space",
            quick: "256 MiB",
            standard: "2 GiB",
            set: |check, text| size_in(text, MIB..=1024 * GIB).map(|bytes| check.bytes = bytes),
        },
    ]
}

fn metrics() -> Vec<Metric> {
    use Unit::*;
    let at_most = |most, excess| Rule::AtMost { most, excess };
    let at_least = |least, shortfall| Rule::AtLeast { least, shortfall };
    let rows = [
        (health::DISKS, Count, Rule::Unjudged, "Disks inside the machine"),
        (
            health::WEAR,
            Events,
            at_most(99.0, DISK_WORN),
            "The most that a disk has used of its rated life, in percent",
        ),
        (
            health::MEDIA_ERRORS,
            Events,
            at_most(0.0, DISK_SUSPECT),
            "The most media errors that a disk has ever had",
        ),
        (
            health::NEW_MEDIA_ERRORS,
            Events,
            Rule::NoRise(DISK_FAILING),
            "The most that one had during the run",
        ),
        (health::TEMPERATURE, Celsius, Rule::Unjudged, "The hottest disk"),
        (rates::READ, BytesPerSecond, Rule::Unjudged, "Reading and comparing, on the slowest disk"),
        // An empty disk can read at twice the rate of a full one.
        (
            rates::OF_LIKE,
            Ratio,
            at_least(0.4, DISK_SUSPECT),
            "The lowest rate, against the best disk of the same model",
        ),
        (
            rates::OF_LINK,
            Ratio,
            at_least(0.05, DISK_SLOW),
            "The lowest rate of an NVMe disk, against its PCIe link",
        ),
        (
            rates::FOLDER_WRITE,
            BytesPerSecond,
            Rule::Unjudged,
            "Writing the file, until all of it is on the disk",
        ),
        (
            rates::FOLDER_READ,
            BytesPerSecond,
            Rule::Unjudged,
            "Reading it back and comparing every word",
        ),
    ];
    let by_disk = |name| (name == rates::READ).then_some(Axis::Units("disk"));
    rows.map(|(name, unit, rule, meaning)| Metric {
        axis: by_disk(name),
        ..if_available(metric(name, unit, rule, meaning))
    })
    .into()
}
