//! `fabric.collective`: NCCL between nodes, in pairs, by rail and over all, to name the GPU that is slow,
//! hung or wrong. docs/fabric.md gives the method.

mod halving;
mod pairs;
mod scan;
mod team;
#[cfg(test)]
mod tests;

use rackqual_model::catalogue::{Scope, Spec, Subject};
use rackqual_model::codes::Code;
use rackqual_model::metric::{Metric, Rule, if_available, metric};
use rackqual_model::units::Unit;

pub(crate) use self::scan::CollectiveScan;
use self::team::Reach;
use crate::Check;
use crate::check::Definition;
use crate::common::fabric::ScanRules;
use crate::gpu_collective::workload::MOST_BYTES;
use crate::parameter::{MIB, Parameter, count_in, library, size_in, some_share, timed_seconds};

pub const ID: &str = "fabric.collective";
const RANKS: &str = "most_ranks";

#[derive(Default)]
pub struct FabricCollective {
    bytes: u64,
    loops: u32,
    like: f64,
    patience_seconds: f64,
    library: Option<String>,
}

pub(crate) fn definition() -> Definition<FabricCollective> {
    Definition {
        spec: Spec {
            id: ID,
            subjects: &[Subject::Gpu],
            summary: "NCCL between nodes, in pairs, by rail and over all, with every element checked",
            needs: "`rackqual fleet fabric`, RDMA ports, and NCCL 2.14 or later on each node",
            scope: Scope::Fabric,
            metrics: metrics(),
            ..Spec::default()
        },
        parameters: parameters(),
        rules: &ScanRules,
        ..Definition::default()
    }
}

impl Check for FabricCollective {}

fn parameters() -> Vec<Parameter<FabricCollective>> {
    vec![
        Parameter {
            name: "buffer",
            meaning: "The whole buffer of an operation, 16 MiB to 8 GiB. It is cut to 1/64 of a GPU's memory",
            quick: "512 MiB",
            standard: "1 GiB",
            set: |check, text| {
                size_in(text, 16 * MIB..=MOST_BYTES).map(|bytes| check.bytes = bytes)
            },
        },
        Parameter {
            name: "repeats",
            meaning: "How many times each operation is timed, 1 to 1000",
            quick: "3",
            standard: "10",
            set: |check, text| count_in(text, 1..=1000).map(|count| check.loops = count),
        },
        Parameter {
            name: "like",
            meaning: "The share of like pairs' all-reduce that a pair must reach",
            quick: "93%",
            standard: "93%",
            set: |check, text| some_share(text).map(|share| check.like = share),
        },
        Parameter {
            name: "patience",
            meaning: "How long a rank waits for the others, once NCCL has connected. Each 100 ranks add a second",
            quick: "10s",
            standard: "20s",
            set: |check, text| timed_seconds(text).map(|seconds| check.patience_seconds = seconds),
        },
        Parameter {
            name: "library",
            meaning: "The path of the nodes' NCCL, or `auto` for the one that the loader finds",
            quick: "auto",
            standard: "auto",
            set: |check, text| library(text).map(|it| check.library = it),
        },
    ]
}

fn metrics() -> Vec<Metric> {
    let rule = Rule::Published { shortfall: Code::CollectiveSlow };
    let meanings =
        ["with one other node's GPU", "with all of its rail's GPUs", "with every GPU of its like"];
    let bus_rate = |(reach, meaning): (Reach, &str)| {
        if_available(metric(
            reach.metric(),
            Unit::BytesPerSecond,
            rule,
            format!("Bus bandwidth of all-reduce {meaning}"),
        ))
    };
    let ranks = metric(RANKS, Unit::Count, Rule::Unjudged, "The most ranks that it ran with");
    Reach::ALL.into_iter().zip(meanings).map(bus_rate).chain([if_available(ranks)]).collect()
}
