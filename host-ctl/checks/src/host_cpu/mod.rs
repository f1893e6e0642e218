//! `host.cpu`: checked vector, integer and checksum work on each CPU, with its rate and its clock.

pub(crate) mod rules;
#[cfg(test)]
mod tests;

use anyhow::ensure;
use rackqual_gpu::Result;
use rackqual_host::cpu::{self, Census, Clocks, Test, USUAL_REPEATS, Work, WrongResult};
use rackqual_model::catalogue::Spec;
use rackqual_model::job::Job;
use rackqual_model::metric::{Axis, Metric, Rule, if_available, metric};
use rackqual_model::observations::always;
use rackqual_model::record::Kind;
use rackqual_model::units::Unit;

use self::rules::{CLOCK_OF_TOP, CLOCK_SHARE, CPU_LAGS, CPU_SLOW, CPU_THROTTLED, RATE_SHARE};
use crate::bench::HostBench;
use crate::check::Definition;
use crate::common::host::{self, Line, kind};
use crate::parameter::Parameter;
use crate::workload::Workload;
use crate::{Check, Turn};

pub const ID: &str = "host.cpu";

/// A governor may take this long to raise an idle core's clock.
const LEAST_RETEST_SECONDS: f64 = 0.3;
const SIMULATED: Test = Test { seconds: 0.0, repeats: 2 };

static WORK: Kind<Test> = kind();
static CENSUS: Kind<Census> = kind();
static CLOCKS: Kind<Clocks> = kind();
static WRONG_RESULT: Kind<WrongResult> = kind().showing(always);

#[derive(Default)]
pub struct HostCpu {
    seconds: f64,
}

pub(crate) fn definition() -> Definition<HostCpu> {
    Definition {
        spec: Spec {
            id: ID,
            subjects: host::SUBJECTS,
            optional: host::OPTIONAL,
            summary: "Checked vector, integer and checksum work on each CPU, with its rate and clock",
            needs: "only Linux",
            metrics: metrics(),
            observations: vec![&CENSUS, &CLOCKS, &WRONG_RESULT],
            codes: rules::ALL.into(),
            runs_beside_gpus: true,
            reach: &["cpus_tested"],
            ..Spec::default()
        },
        parameters: vec![Parameter {
            name: "time",
            meaning: "The time under load, up to 1h. The threads of a core share it",
            quick: "100ms",
            standard: "800ms",
            set: |check, text| {
                check.seconds = Unit::Seconds.parse(text)?;
                ensure!(check.seconds <= Test::MOST_SECONDS, "`{text}` is over an hour");
                Ok(())
            },
        }],
        workloads: vec![Workload::on_host(&WORK, run)],
        rules: &rules::CpuRules,
        ..Definition::default()
    }
}

/// A simulated CPU does one short round of the real work.
pub(crate) fn test_of(seconds: f64, is_simulated: bool) -> Test {
    if is_simulated { SIMULATED } else { Test { seconds, repeats: USUAL_REPEATS } }
}

impl Check for HostCpu {
    fn jobs(&self, turn: &Turn) -> Vec<Job> {
        let least = if turn.attempt > 1 { LEAST_RETEST_SECONDS } else { 0.0 };
        let test = test_of(self.seconds.max(least), turn.history().header.simulated);
        host::beside_gpus(host::jobs(turn, WORK.with(test)))
    }

    fn retests(&self, turn: &Turn) -> Vec<Job> {
        self.jobs(&turn.only_doubtful_or_any(&[CPU_SLOW, CPU_LAGS]))
    }
}

fn run(bench: &mut HostBench, test: &Test) -> Result<()> {
    cpu::test(&bench.platform.host, test, bench.seed, &mut Line(bench.controller))
}

fn metrics() -> Vec<Metric> {
    let by_cpu = |work: Work, unit, meaning: &str| Metric {
        axis: Some(Axis::Units("cpu")),
        ..metric(work.metric(), unit, Rule::Unjudged, format!("{meaning}, on the median CPU"))
    };
    let share = |name, least, meaning| {
        if_available(metric(
            name,
            Unit::Ratio,
            Rule::AtLeast { least, shortfall: CPU_SLOW },
            meaning,
        ))
    };
    vec![
        metric("cpus_tested", Unit::Count, Rule::Unjudged, "CPUs that ran the work"),
        by_cpu(Work::Vector, Unit::Flops, "FP64 multiply-adds in the widest vectors"),
        by_cpu(Work::Integer, Unit::PerSecond, "Steps of multiplying, dividing and shifting"),
        by_cpu(Work::Checksum, Unit::BytesPerSecond, "Bytes copied and summed by CRC-32C"),
        by_cpu(Work::Clock, Unit::Hertz, "The clock, counted just after the vector work"),
        // Another task on the core's other thread can take half of its rate, and little of its clock.
        share(
            RATE_SHARE,
            0.4,
            "The lowest of any CPU's three rates, against the faster of its like",
        ),
        share(CLOCK_SHARE, 0.6, "The lowest clock, against the faster of its like"),
        // A board that asserts PROCHOT holds every core at a quarter of its top clock or less.
        share(
            CLOCK_OF_TOP,
            0.3,
            "The lowest clock, against that CPU's top clock, or 3 GHz without cpufreq",
        ),
        if_available(metric(
            "cpu_throttles",
            Unit::Events,
            Rule::NoRise(CPU_THROTTLED),
            "Times that a core or its package was slowed for heat, where the kernel counts them",
        )),
    ]
}
