//! `node.stress`: a burn-in, in which each kind of part is loaded alone and then all together.

mod host;
mod phases;
mod rules;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use rackqual_model::catalogue::{Role, Spec, Subject};
use rackqual_model::codes::Code;
use rackqual_model::job::Batch;
use rackqual_model::metric::{Metric, Rule, if_available};
use rackqual_model::plan::Profile;
use rackqual_model::units::Unit;
use rackqual_shared::wire::HostBuffer;

use crate::check::Definition;
use crate::common::between_gpus::BYTES_FROM_PEERS;
use crate::gpu_host_copy::HostCopy;
use crate::gpu_stress::{SIBLINGS, load_metrics};
use crate::host_cpu::rules::CPU_THROTTLED;
use crate::parameter::Parameter;
use crate::workload::Workload;
use crate::{Check, Plan, Turn, net_send};

pub const ID: &str = "node.stress";

/// In the profile of the same name.
const BURN_IN_SECONDS: f64 = 24.0 * 3600.0;

#[derive(Default)]
pub struct BurnIn {
    seconds: f64,
    stagger_seconds: f64,
}

pub(crate) fn definition() -> Definition<BurnIn> {
    Definition {
        spec: Spec {
            id: ID,
            subjects: &[Subject::Gpu, Subject::Dpu, Subject::Nic, Subject::Node],
            summary: "Burn-in: GPUs, host links, NVLinks, DPAs and send queues, alone and then together with the host's CPUs and memory",
            needs: "--profile burn-in, or to be named with --check",
            metrics: metrics(),
            role: Role::BurnIn,
            slowed_by: &[Code::PowerLimitLow, Code::ClockLow],
            ..Spec::default()
        },
        parameters: parameters(),
        workloads: vec![Workload::on_host(&host::LOAD, host::run)],
        rules: &rules::BurnInRules,
        ..Definition::default()
    }
}

impl Check for BurnIn {
    fn adapt(&mut self, profile: Profile, _: bool) {
        if profile == Profile::BurnIn {
            self.seconds = BURN_IN_SECONDS;
        }
    }

    fn planned_seconds(&self) -> Option<f64> {
        Some(self.seconds)
    }

    fn host_buffer(&self, plan: &Plan) -> Option<HostBuffer> {
        plan.check::<HostCopy>().map(|copies| copies.buffer)
    }

    fn follow_up(&self, turn: &Turn) -> Option<Batch> {
        phases::next(self, turn)
    }
}

fn parameters() -> Vec<Parameter<BurnIn>> {
    vec![
        Parameter {
            name: "duration",
            meaning: "The time under load, 1s to 60 days. In the `burn-in` profile it is 24h",
            quick: "1min",
            standard: "10min",
            set: |check, text| burn_in_seconds(text).map(|seconds| check.seconds = seconds),
        },
        Parameter {
            name: "stagger",
            meaning: "From one device's start to the next one's, cut so that all start in a quarter of a phase",
            quick: "1s",
            standard: "1s",
            set: |check, text| {
                Unit::Seconds.parse(text).map(|seconds| check.stagger_seconds = seconds)
            },
        },
    ]
}

fn burn_in_seconds(text: &str) -> Result<f64> {
    let seconds = Unit::Seconds.parse(text)?;
    ensure!((1.0..=60.0 * 86_400.0).contains(&seconds), "`{text}` is not from 1s to 60 days");
    Ok(seconds)
}

fn metrics() -> Vec<Metric> {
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
        (
            BYTES_FROM_PEERS,
            Unit::Bytes,
            Rule::Unjudged,
            "Received from other GPUs, with every byte checked",
        ),
        ("burn_in_dpa_rounds", Unit::Count, Rule::Unjudged, "Rounds that a DPA ran"),
        ("burn_in_frames", Unit::Count, Rule::Unjudged, "Frames received with every byte right"),
        (host::CPU_ROUNDS, Unit::Count, Rule::Unjudged, "Checked rounds that the host's CPUs ran"),
        (
            host::BYTES_VERIFIED,
            Unit::Bytes,
            Rule::Unjudged,
            "Read from the host's memory and compared",
        ),
        (
            host::THROTTLES,
            Unit::Events,
            Rule::NoRise(CPU_THROTTLED),
            "Times that one of the host's CPUs was slowed for heat in those rounds",
        ),
    ];
    let mut metrics = load_metrics("burn_in_seconds", &own);
    let judged = |metric: &Metric| matches!(metric.rule, Rule::NoRise(_) | Rule::Coverage { .. });
    metrics.extend(net_send::metrics().into_iter().filter(judged).map(if_available));
    metrics
}
