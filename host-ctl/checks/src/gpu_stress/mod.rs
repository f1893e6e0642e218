//! `gpu.stress`: tensor cores, FP32, FP64 and HBM at full power, with every result checked.

mod rota;
pub(crate) mod rules;
mod sampler;
mod settling;
#[cfg(test)]
mod tests;
mod workload;

use anyhow::ensure;
use rackqual_model::catalogue::{Spec, Subject};
use rackqual_model::codes::Code;
use rackqual_model::job::{Claim, Job};
use rackqual_model::metric::{Metric, Rule, if_available, metric};
use rackqual_model::names;
use rackqual_model::observations::always;
use rackqual_model::record::Kind;
use rackqual_model::units::{self, Unit};
use rackqual_shared::wire::load::{Load, Stress, Vitals};
use serde::{Deserialize, Serialize};

use crate::check::Definition;
use crate::gpu_units::Units;
use crate::gpu_units::exam::Selection;
use crate::parameter::{Parameter, timed_seconds, unless};
use crate::workload::Workload;
use crate::{Check, Plan, Turn};

pub const ID: &str = "gpu.stress";

/// In place of a temperature at which to stop.
const BY_THE_GPU: u16 = 0;

pub(crate) static WORK: Kind<Work> = Kind::new("stress_and_units").succeeding(&PLAIN_WORK);
/// The work in journals that have no unit tests.
static PLAIN_WORK: Kind<Stress> = Kind::new("stress");
/// The load was stopped at these readings.
static TOO_HOT: Kind<Vitals> = Kind::new("too_hot").showing(always);

/// In the order that they run, each with its weight in the check's time. Pulses come last, since
/// the GPU cools in them, and a rate measured next would be too high.
pub(crate) const LOADS: [(&str, &[(Load, f64)]); 7] = [
    ("mixed", &[(Load::Mixed, 5.0)]),
    ("tensor", &[(Load::Tensor, 2.0)]),
    ("fp8", &[(Load::PeakFp8, 2.0)]),
    ("units", &[(Load::Units, 1.0)]),
    ("cublas", &[(Load::Cublas, 1.0), (Load::CublasFp8, 1.0)]),
    ("sweep", &[(Load::Sweep, 1.0)]),
    ("pulsed", &[(Load::Pulsed, 1.0)]),
];

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Work {
    pub stress: Stress,
    units: Selection,
    /// Each load ends once the GPU's heat and rate have settled.
    may_end_early: bool,
}

#[derive(Default)]
pub struct GpuStress {
    seconds: f64,
    may_end_early: bool,
    weights: Vec<(Load, f64)>,
    pulse_seconds: f64,
    hottest: u16,
}

pub(crate) fn definition() -> Definition<GpuStress> {
    Definition {
        spec: Spec {
            id: ID,
            subjects: &[Subject::Gpu],
            summary: "Tensor cores, FP32, FP64 and HBM at full power, with every result checked",
            needs: "a GPU; cuBLASLt for its own figures",
            metrics: metrics(),
            observations: vec![&TOO_HOT],
            slowed_by: &[Code::PowerLimitLow, Code::ClockLow],
            ..Spec::default()
        },
        parameters: parameters(),
        workloads: vec![
            Workload::on_gpu(&WORK, workload::run),
            Workload::on_gpu(&PLAIN_WORK, |bench, stress| {
                workload::run(bench, &Work { stress: stress.clone(), ..Work::default() })
            }),
        ],
        rules: &rules::StressRules,
        ..Definition::default()
    }
}

impl Check for GpuStress {
    fn take_duration(&mut self, seconds: f64, _: &[&Spec]) {
        (self.seconds, self.may_end_early) = (seconds, false);
    }

    fn jobs(&self, turn: &Turn) -> Vec<Job> {
        let work = self.work(turn.plan, &self.weights, self.seconds);
        // The power limit makes the rate swing, so a short load is not enough to call a GPU slow.
        let may_end_early = self.may_end_early && turn.attempt == 1;
        let jobs = turn.on_each_gpu(WORK.with(Work { may_end_early, ..work }));
        // A worker that waited for a core would let the GPU leave its power limit.
        jobs.into_iter().map(|job| job.claiming(Claim::Cores { all: false })).collect()
    }
}

impl GpuStress {
    /// The loads share the time by their weights.
    pub(crate) fn work(&self, plan: &Plan, weights: &[(Load, f64)], seconds: f64) -> Work {
        let whole: f64 = weights.iter().map(|(_, weight)| weight).sum();
        let stress = Stress {
            loads: weights.iter().map(|&(load, weight)| (load, seconds * weight / whole)).collect(),
            delay_seconds: 0.0,
            pulse_seconds: self.pulse_seconds,
            hottest: self.hottest,
        };
        let units = plan.check::<Units>().map(|it| it.selection.clone()).unwrap_or_default();
        Work { stress, units, may_end_early: false }
    }
}

fn parameters() -> Vec<Parameter<GpuStress>> {
    vec![
        Parameter {
            name: "duration",
            meaning: "The time under load, 24 hours at most. With `up to`, each load ends once heat and rate have settled",
            quick: "900ms",
            standard: "up to 14s",
            set: |check, text| {
                let longest = units::upper_bound(text);
                check.may_end_early = longest.is_some();
                timed_seconds(longest.unwrap_or(text)).map(|seconds| check.seconds = seconds)
            },
        },
        Parameter {
            name: "loads",
            meaning: "Any of mixed, tensor, fp8, units, cublas, sweep and pulsed, which share the time as 5, 2, 2, 1, 2, 1 and 1",
            quick: "mixed, tensor, fp8",
            standard: "mixed, tensor, fp8, units, cublas, sweep, pulsed",
            set: |check, text| {
                let chosen = names::choose("load", text, &LOADS.map(|row| row.0))?;
                check.weights = chosen.iter().flat_map(|&index| LOADS[index].1).copied().collect();
                Ok(())
            },
        },
        Parameter {
            name: "pulse",
            meaning: "A pulse and its pause, 1ms to 10s",
            quick: "40ms",
            standard: "40ms",
            set: |check, text| {
                check.pulse_seconds = Unit::Seconds.parse(text)?;
                ensure!(
                    (0.001..=10.0).contains(&check.pulse_seconds),
                    "`{text}` is not from 1ms to 10s"
                );
                Ok(())
            },
        },
        Parameter {
            name: "hottest",
            meaning: "The temperature at which the load stops and the GPU fails, up to 110 °C. `auto` is 90, or 100 at an AMD GPU's hottest spot",
            quick: "auto",
            standard: "auto",
            set: |check, text| {
                let degrees = || units::count(text.trim_end_matches(['C', 'c', '°', ' ']), 1, 110);
                check.hottest =
                    unless("auto", text, degrees)?.map_or(Ok(BY_THE_GPU), u16::try_from)?;
                Ok(())
            },
        },
    ]
}

pub(crate) type Row = (&'static str, Unit, Rule, &'static str);

/// Healthy GPUs at their power limit differ by a few percent.
pub(crate) const SIBLINGS: Rule = Rule::Peers { floor: 0.91, shortfall: Code::SlowCompute };
/// For figures that also vary with a library, a clock reading or the other parts of a load.
const LOOSE_SIBLINGS: Rule = Rule::Peers { floor: 0.8, shortfall: Code::SlowCompute };

const OF_ANY_LOAD: [Row; 9] = [
    (
        "stress_free_clock",
        Unit::Ratio,
        Rule::Peers { floor: 0.75, shortfall: Code::ClockLow },
        "The SMs' clock when neither power nor heat held it back, as a share of their highest",
    ),
    (
        "stress_sms_reached",
        Unit::Ratio,
        Rule::Coverage { floor: 1.0, shortfall: Code::SmsUnreached },
        "Share of SMs that did checked work",
    ),
    (
        "stress_rate_kept",
        Unit::Ratio,
        Rule::Kept { floor: rules::KEPT_FLOOR },
        "The rate in the last fifth of the mixed load, against the second fifth",
    ),
    (
        "stress_power",
        Unit::Watts,
        Rule::Unjudged,
        "Mean power in the mixed load, after its first fifth",
    ),
    ("stress_power_share", Unit::Ratio, Rule::Unjudged, "Its share of the power limit"),
    ("stress_clock", Unit::Hertz, Rule::Unjudged, "The SMs' mean clock meanwhile"),
    ("stress_temperature", Unit::Celsius, Rule::Unjudged, "The hottest sample"),
    (
        "thermal_throttle_samples",
        Unit::Events,
        Rule::NoRise(Code::ThermalThrottle),
        "Samples in which heat lowered the clocks",
    ),
    // A change of clocks can raise the slowdown flag for a moment.
    (
        "power_brake_samples",
        Unit::Events,
        Rule::AtMost { most: 1.0, excess: Code::PowerBrake },
        "Samples in which the board lowered them",
    ),
];

/// The time under load, these rows, and then the metrics that every load has.
pub(crate) fn load_metrics(name: &str, own: &[Row]) -> Vec<Metric> {
    let seconds = metric(name, Unit::Seconds, Rule::Unjudged, "Time under load");
    let rest = own
        .iter()
        .chain(&OF_ANY_LOAD)
        .map(|&(name, unit, rule, meaning)| if_available(metric(name, unit, rule, meaning)));
    [seconds].into_iter().chain(rest).collect()
}

fn metrics() -> Vec<Metric> {
    let own = [
        (
            "stress_bf16_rate",
            Unit::Flops,
            SIBLINGS,
            "Tensor cores alone, from sm_80 on. Hopper uses wgmma",
        ),
        ("stress_fp8_rate", Unit::Flops, SIBLINGS, "The same in FP8, on Hopper"),
        (
            "cublas_bf16_rate",
            Unit::Flops,
            LOOSE_SIBLINGS,
            "cuBLASLt's product of two 8192 x 8192 matrices",
        ),
        ("cublas_fp8_rate", Unit::Flops, LOOSE_SIBLINGS, "The same in FP8, from sm_89 on"),
        (rules::PER_CYCLE, Unit::Count, LOOSE_SIBLINGS, "Tensor operations of one SM in one cycle"),
        ("stress_mixed_rate", Unit::Flops, SIBLINGS, "All arithmetic of the mixed load"),
        ("stress_fp32_rate", Unit::Flops, LOOSE_SIBLINGS, "Its FP32 part"),
        ("stress_fp64_rate", Unit::Flops, LOOSE_SIBLINGS, "Its FP64 part"),
        ("stress_hbm_rate", Unit::BytesPerSecond, Rule::Unjudged, "Its reads and writes (traffic)"),
        (
            "stress_power_rise",
            Unit::Seconds,
            Rule::Unjudged,
            "From the job's start to 98% of the power limit",
        ),
    ];
    load_metrics("stress_seconds", &own)
}
