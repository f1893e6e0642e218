//! `host.chassis`: fans, power supplies, temperatures and the BMC's new events.

mod rules;
#[cfg(test)]
mod tests;
mod words;

use anyhow::{Context, ensure};
use rackqual_gpu::Result;
use rackqual_host::chassis::{self, Bmc, Event, Reading, Sensor};
use rackqual_model::catalogue::{Role, Spec};
use rackqual_model::job::{Executor, Job};
use rackqual_model::metric::{Metric, Rule, if_available, metric};
use rackqual_model::record::{Fault, Kind};
use rackqual_model::units::{self, Unit};

use self::words::Grade;
use crate::bench::HostBench;
use crate::check::Definition;
use crate::common::host::{self, Line, kind};
use crate::parameter::{Parameter, one_of};
use crate::workload::Workload;
use crate::{Check, Turn};

pub const ID: &str = "host.chassis";

const DAY_SECONDS: u32 = 86_400;
const YEAR_SECONDS: u32 = 366 * DAY_SECONDS;
const LONGEST_LIST: usize = 4096;

static READING: Kind<Reading> = kind().only_reads();
static SENSOR: Kind<Sensor> = kind::<Sensor>()
    .showing(|sensor| (words::of_sensor(sensor) >= Grade::Critical).then_some(Fault::OfThePart))
    .with_signs(rules::signs);
static EVENT: Kind<Event> = kind::<Event>()
    .showing(|event| (words::of_event(event) == Grade::Fatal).then_some(Fault::OfThePart));
static BMC: Kind<Bmc> = kind();

#[derive(Default)]
pub struct HostChassis(Reading);

pub(crate) fn definition() -> Definition<HostChassis> {
    Definition {
        spec: Spec {
            id: ID,
            subjects: host::SUBJECTS,
            optional: host::OPTIONAL,
            summary: "Fans, power supplies, temperatures and the BMC's new events",
            needs: "a BMC, root, and ipmitool or FreeIPMI; or else only what hwmon has",
            role: Role::Passive,
            metrics: metrics(),
            observations: vec![&SENSOR, &EVENT, &BMC],
            codes: rules::ALL.into(),
            runs_beside_gpus: true,
            reach: &[rules::FANS, rules::SUPPLIES],
            ..Spec::default()
        },
        parameters: parameters(),
        workloads: vec![Workload::on_host(&READING, read)],
        rules: &rules::ChassisRules,
        ..Definition::default()
    }
}

impl HostChassis {
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
    fn read(&self, turn: &Turn, with_sensors: bool) -> Vec<Job> {
        // Under `watch`, an event counts for as long as any other does.
        let least = if turn.history().watch.is_some() { DAY_SECONDS } else { 0 };
        let lookback_seconds =
            self.0.lookback_seconds.max(least).saturating_add(turn.history().seconds.ceil() as u32);
        let covers_a_restart = self.0.lookback_seconds > 0;
        let reading = Reading { with_sensors, lookback_seconds, covers_a_restart, ..self.0 };
        host::readings(turn, READING.with(reading))
    }
}

impl Check for HostChassis {
    /// A BMC can take seconds over its sensors, so a run that has other work does not wait for them first.
    fn readings(&self, turn: &Turn) -> Vec<Job> {
        if turn.plan.is_passive() {
            return self.read(turn, true);
        }
        let begun = turn.only(|part| turn.case(part).jobs().next().is_some());
        self.read(&begun, turn.history().burn_in.phases > 0)
    }

    /// The probe's worker is idle while the others measure.
    fn jobs(&self, turn: &Turn) -> Vec<Job> {
        let mut jobs = self.read(turn, true);
        let all = jobs.iter_mut().flat_map(|job| &mut job.participants);
        all.filter(|it| it.executor == Executor::Host).for_each(|it| it.executor = Executor::Probe);
        jobs
    }
}

fn read(bench: &mut HostBench, reading: &Reading) -> Result<()> {
    chassis::read(&bench.platform.host, reading, bench.seed, &mut Line(bench.controller))
}

fn seconds(text: &str, least: u32, most: u32, range: &str) -> anyhow::Result<u32> {
    let seconds = u32::try_from(units::duration(text)?.as_secs()).ok();
    seconds
        .filter(|it| (least..=most).contains(it))
        .with_context(|| format!("`{text}` is not {range}"))
}

fn parameters() -> Vec<Parameter<HostChassis>> {
    vec![
        Parameter {
            name: "tool",
            meaning: "How to ask the BMC: `freeipmi`, `ipmitool`, `none`, or `auto` for the first of those that works",
            quick: "auto",
            standard: "auto",
            set: |check, text| {
                let choices = [
                    ("auto", (true, true)),
                    ("freeipmi", (true, false)),
                    ("ipmitool", (false, true)),
                    ("none", (false, false)),
                ];
                one_of("tool", text, &choices).map(|it| (check.0.freeipmi, check.0.ipmitool) = it)
            },
        },
        Parameter {
            name: "timeout",
            meaning: "How long one reading waits for the BMC, 1s to 10min",
            quick: "15s",
            standard: "60s",
            set: |check, text| {
                let timeout = seconds(text, 1, Reading::MOST_TIMEOUT_SECONDS, "from 1s to 10min");
                timeout.map(|seconds| check.0.timeout_seconds = seconds)
            },
        },
        Parameter {
            name: "lookback",
            meaning: "The BMC's events from this long before the run also count, up to a year",
            quick: "10min",
            standard: "10min",
            set: |check, text| {
                seconds(text, 0, YEAR_SECONDS, "within a year")
                    .map(|it| check.0.lookback_seconds = it)
            },
        },
        Parameter {
            name: "ignore",
            meaning: "Sensors that are wrong by design, by name or pattern, as in `PS2 Status, FAN7*`",
            quick: "none",
            standard: "none",
            // The rules take it from the journal's plan.
            set: |_, text| {
                ensure!(text.len() <= LONGEST_LIST, "the list is over {LONGEST_LIST} bytes");
                Ok(())
            },
        },
    ]
}

fn metrics() -> Vec<Metric> {
    let rows = [
        (rules::FANS, Unit::Count, "Fans that give a reading"),
        (rules::SUPPLIES, Unit::Count, "Power supplies that are present"),
        (rules::TEMPERATURE, Unit::Celsius, "The hottest sensor"),
        (rules::EVENTS, Unit::Events, "New events in the BMC's log that tell of trouble"),
    ];
    rows.map(|(name, unit, meaning)| if_available(metric(name, unit, Rule::Unjudged, meaning)))
        .into()
}
