//! The parameters and metrics of `gpu.stress` and `node.stress`.

use anyhow::{Result, ensure};
use rackqual_shared::wire::load::{Load, Stress};

use super::metrics::{if_available, metric};
use super::{Code, Metric, Parameter, Rule, timed_seconds};
use crate::names;
use crate::units::{self, Unit};

/// In the order that they run, each with its weight in the check's time.
const LOADS: [(&str, Load, f64); 4] = [
    ("mixed", Load::Mixed, 5.0),
    ("tensor", Load::Tensor, 2.0),
    ("pulsed", Load::Pulsed, 1.0),
    ("cublas", Load::Cublas, 2.0),
];

#[derive(Clone, Debug, Default)]
pub struct GpuStress {
    pub seconds: f64,
    weights: Vec<(Load, f64)>,
    pulse_seconds: f64,
    hottest: u16,
}

impl GpuStress {
    pub fn job(&self) -> Stress {
        self.job_of(&self.weights, self.seconds)
    }

    pub fn job_of(&self, weights: &[(Load, f64)], seconds: f64) -> Stress {
        let whole: f64 = weights.iter().map(|(_, weight)| weight).sum();
        Stress {
            loads: weights.iter().map(|&(load, weight)| (load, seconds * weight / whole)).collect(),
            delay_seconds: 0.0,
            pulse_seconds: self.pulse_seconds,
            hottest: self.hottest,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct BurnIn {
    pub seconds: f64,
    pub stagger_seconds: f64,
}

pub const STRESS_PARAMETERS: &[Parameter] = &[
    Parameter {
        name: "duration",
        meaning: "The time under load, up to 24 hours",
        quick: "700ms",
        standard: "10s",
        set: |all, text| timed_seconds(text).map(|seconds| all.stress.seconds = seconds),
    },
    Parameter {
        name: "loads",
        meaning: "Any of mixed, tensor, pulsed and cublas, which share the time as 5, 2, 1 and 2",
        quick: "mixed, tensor",
        standard: "mixed, tensor, pulsed, cublas",
        set: |all, text| {
            let chosen = names::choose("load", text, &LOADS.map(|row| row.0))?;
            all.stress.weights =
                chosen.into_iter().map(|index| (LOADS[index].1, LOADS[index].2)).collect();
            Ok(())
        },
    },
    Parameter {
        name: "pulse",
        meaning: "A pulse and its pause, 1ms to 10s",
        quick: "40ms",
        standard: "40ms",
        set: |all, text| {
            all.stress.pulse_seconds = Unit::Seconds.parse(text)?;
            ensure!(
                (0.001..=10.0).contains(&all.stress.pulse_seconds),
                "`{text}` is not from 1ms to 10s"
            );
            Ok(())
        },
    },
    Parameter {
        name: "hottest",
        meaning: "The temperature at which the load stops and the GPU fails, up to 110 °C",
        quick: "90",
        standard: "90",
        set: |all, text| {
            all.stress.hottest =
                units::count(text.trim_end_matches(['C', 'c', '°', ' ']), 1, 110)?.try_into()?;
            Ok(())
        },
    },
];

pub fn burn_in_seconds(text: &str) -> Result<f64> {
    let seconds = Unit::Seconds.parse(text)?;
    ensure!((1.0..=60.0 * 86_400.0).contains(&seconds), "`{text}` is not from 1s to 60 days");
    Ok(seconds)
}

pub const BURN_IN_PARAMETERS: &[Parameter] = &[
    Parameter {
        name: "duration",
        meaning: "The time under load, 1s to 60 days. In the `burn-in` profile it is 24h",
        quick: "1min",
        standard: "10min",
        set: |all, text| burn_in_seconds(text).map(|seconds| all.burn_in.seconds = seconds),
    },
    Parameter {
        name: "stagger",
        meaning: "From one device's start to the next one's, cut so that all start in a quarter of a phase",
        quick: "1s",
        standard: "1s",
        set: |all, text| {
            Unit::Seconds.parse(text).map(|seconds| all.burn_in.stagger_seconds = seconds)
        },
    },
];

type Row = (&'static str, Unit, Rule, &'static str);

/// Healthy GPUs at their power limit differ by a few percent.
const SIBLINGS: Rule = Rule::Peers { floor: 0.9, shortfall: Code::SlowCompute };

const OF_ANY_LOAD: [Row; 8] = [
    (
        "stress_sms_reached",
        Unit::Ratio,
        Rule::Coverage { floor: 1.0, shortfall: Code::SmsUnreached },
        "Share of SMs that did checked work",
    ),
    (
        "stress_rate_kept",
        Unit::Ratio,
        Rule::Kept { floor: 0.9 },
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

fn with_seconds(name: &str, rest: impl Iterator<Item = Row>) -> Vec<Metric> {
    let seconds = metric(name, Unit::Seconds, Rule::Unjudged, "Time under load");
    let rest =
        rest.map(|(name, unit, rule, meaning)| if_available(metric(name, unit, rule, meaning)));
    [seconds].into_iter().chain(rest).collect()
}

pub fn stress_metrics() -> Vec<Metric> {
    let own = [
        ("stress_bf16_rate", Unit::Flops, SIBLINGS, "Tensor cores alone, from sm_80 on"),
        (
            "cublas_bf16_rate",
            Unit::Flops,
            Rule::Unjudged,
            "cuBLAS's product of two 8192 x 8192 matrices",
        ),
        ("stress_mixed_rate", Unit::Flops, SIBLINGS, "All arithmetic of the mixed load"),
        ("stress_fp32_rate", Unit::Flops, Rule::Unjudged, "Its FP32 part"),
        ("stress_fp64_rate", Unit::Flops, Rule::Unjudged, "Its FP64 part"),
        ("stress_hbm_rate", Unit::BytesPerSecond, Rule::Unjudged, "Its reads and writes (traffic)"),
        (
            "stress_power_rise",
            Unit::Seconds,
            Rule::Unjudged,
            "From the job's start to 98% of the power limit",
        ),
    ];
    with_seconds("stress_seconds", own.into_iter().chain(OF_ANY_LOAD))
}

pub fn burn_in_metrics() -> Vec<Metric> {
    let own = [
        (
            "burn_in_rate",
            Unit::Flops,
            SIBLINGS,
            "All arithmetic of the mixed load, with GPUs alone",
        ),
        (
            "stress_link_rate",
            Unit::BytesPerSecond,
            Rule::Unjudged,
            "Copies both ways, with host links alone",
        ),
        ("burn_in_dpa_rounds", Unit::Count, Rule::Unjudged, "Rounds that a DPA ran"),
        ("burn_in_frames", Unit::Count, Rule::Unjudged, "Frames received with every byte right"),
    ];
    let mut metrics = with_seconds("burn_in_seconds", own.into_iter().chain(OF_ANY_LOAD));
    let judged = |metric: &Metric| matches!(metric.rule, Rule::NoRise(_) | Rule::Coverage { .. });
    metrics.extend(super::net::send_metrics().into_iter().filter(judged).map(if_available));
    metrics
}
