//! Every figure that a check reports, with the rule that gives its limit.

use rackqual_shared::wire::MemoryTest;
use serde::Serialize;

use crate::names;
use crate::units::Unit;

pub struct Metric {
    pub name: String,
    pub unit: Unit,
    pub meaning: String,
    pub rule: Rule,
    pub presence: Presence,
    /// What its series, if it has one, runs over.
    pub axis: Option<Axis>,
}

/// Floors are shares of a peak that is derived from the hardware.
#[derive(Clone, Copy)]
pub enum Rule {
    Unjudged,
    /// When `contended`, the floor is split between the GPUs that share the path to host memory.
    Link {
        floor: f64,
        contended: bool,
    },
    /// A copy's figure is payload, and each byte of it crosses the memory's pins twice.
    Memory {
        floor: Option<f64>,
        payload: bool,
    },
    /// Below this, too little was tested to say anything.
    Coverage {
        floor: f64,
        shortfall: super::Code,
    },
    /// Each execution unit against the median of those that did the same work.
    Siblings {
        floor: f64,
    },
    /// A counter, and what it means when it rises.
    NoRise(super::Code),
    /// A count, of which a few are normal.
    AtMost {
        most: f64,
        excess: super::Code,
    },
    /// A share of the median of the node's other GPUs.
    Peers {
        floor: f64,
        shortfall: super::Code,
    },
    /// The end of a load against its first warm window.
    Kept {
        floor: f64,
    },
    /// Shown against the port's line rate. What is within reach depends on frames and back end.
    Line,
    /// Between GPUs. The floor is for NVLink; like paths give the tight limit.
    Path {
        floor: f64,
    },
}

impl Rule {
    pub fn describe(self) -> String {
        let percent = |share: f64| format!("{:.0}%", share * 100.0);
        match self {
            Self::Unjudged | Self::Line | Self::Memory { floor: None, .. } => "unjudged".into(),
            Self::Link { floor, contended: false } => format!("{} of the link", percent(floor)),
            Self::Link { floor, contended: true } => {
                format!("{} of the link, shared", percent(floor))
            }
            Self::Memory { floor: Some(floor), .. } => {
                format!("{} of the pin rate, and peers", percent(floor))
            }
            Self::Path { floor } => format!("{} of NVLink, and like paths", percent(floor)),
            Self::Coverage { floor, .. } => format!("{}, or inconclusive", percent(floor)),
            Self::Siblings { floor } | Self::Kept { floor } => percent(floor),
            Self::Peers { floor, .. } => format!("{} of peers", percent(floor)),
            Self::AtMost { most, excess } => format!("{most}, or {}", excess.effect().name()),
            Self::NoRise(code) => format!("none, or {}", code.effect().name()),
        }
    }
}

/// A check cannot pass without the metrics that it always gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Always,
    WithTma,
    IfChosen,
    OnArm,
    On(super::Subject),
    IfAvailable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Axis {
    Sm,
    Bytes,
    Eu,
    /// The other GPU's index, or its rank.
    Peer,
}

pub fn metric(
    name: impl Into<String>,
    unit: Unit,
    rule: Rule,
    meaning: impl Into<String>,
) -> Metric {
    let (name, meaning) = (name.into(), meaning.into());
    Metric { name, unit, meaning, rule, presence: Presence::Always, axis: None }
}

pub fn if_available(metric: Metric) -> Metric {
    Metric { presence: Presence::IfAvailable, ..metric }
}

/// nvbandwidth's name for the test.
pub fn host_copy_metric(contended: bool, to_host: bool, both_ways: bool, sm: bool) -> String {
    let gpus = if contended { "all" } else { "device" };
    let route = if to_host { format!("{gpus}_to_host") } else { format!("host_to_{gpus}") };
    let ways = if both_ways { "_bidirectional" } else { "" };
    format!("{route}{ways}_memcpy_{}", if sm { "sm" } else { "ce" })
}

pub fn memory_test_metric(test: MemoryTest) -> String {
    format!("memory_test_{}", names::plain(test.name()))
}

pub fn host_copy() -> Vec<Metric> {
    let describe = |index: u8| {
        let [to_host, both_ways, sm, contended] = [1, 2, 4, 8].map(|bit| index & bit != 0);
        // One way, a link of half the rate reaches 44% at best. Healthy links on a busy host have
        // been seen at 55% one way and 32% both ways.
        let floor = if both_ways { 0.25 } else { 0.5 };
        let meaning = format!(
            "{} by {}{}{}",
            if to_host { "GPU to host" } else { "Host to GPU" },
            if sm { "a kernel" } else { "a copy engine" },
            if both_ways { ", with the other direction busy" } else { "" },
            if contended { ", all GPUs at once" } else { "" },
        );
        let name = host_copy_metric(contended, to_host, both_ways, sm);
        Metric {
            axis: (!contended && !both_ways).then_some(Axis::Bytes),
            ..metric(name, Unit::BytesPerSecond, Rule::Link { floor, contended }, meaning)
        }
    };
    (0..16).map(describe).collect()
}

pub fn hbm() -> Vec<Metric> {
    // Low enough for GDDR, which spends part of its pin rate on ECC. Peers give the tight limit.
    let one_way = Rule::Memory { floor: Some(0.7), payload: false };
    let copy = Rule::Memory { floor: Some(0.6), payload: true };
    let rate = |name: &str, rule, meaning: &str| metric(name, Unit::BytesPerSecond, rule, meaning);
    vec![
        rate("device_local_read_sm", one_way, "Read and compare by a kernel (traffic)"),
        rate("device_local_write_sm", one_way, "Write by a kernel (traffic)"),
        rate("device_local_copy", copy, "Copy by the driver (payload)"),
        rate("device_local_copy_sm", copy, "Copy by a kernel (payload)"),
        Metric {
            presence: Presence::WithTma,
            ..rate("device_local_copy_tma", copy, "Copy by TMA (payload)")
        },
    ]
}

fn percentiles(name: &str, what: &str) -> [Metric; 2] {
    [(50, "Median"), (99, "99th percentile")].map(|(percent, word)| {
        metric(
            format!("{name}_p{percent}"),
            Unit::Seconds,
            Rule::Unjudged,
            format!("{word} of {what}"),
        )
    })
}

pub fn latency() -> Vec<Metric> {
    let places =
        [("host_device_latency_sm", "host memory"), ("hbm_latency", "HBM"), ("l2_latency", "L2")];
    let describe = |(name, place): (&str, &str)| {
        let what = format!("a dependent load from {place}");
        let mean = metric(name, Unit::Seconds, Rule::Unjudged, format!("Mean of {what}"));
        [Metric { axis: Some(Axis::Sm), ..mean }].into_iter().chain(percentiles(name, &what))
    };
    places.into_iter().flat_map(describe).collect()
}

pub fn memory() -> Vec<Metric> {
    let coverage = Rule::Coverage { floor: 0.9, shortfall: super::Code::MemoryHeld };
    let traffic = Rule::Memory { floor: None, payload: false };
    let time = |test: MemoryTest| Metric {
        presence: Presence::IfChosen,
        ..metric(
            memory_test_metric(test),
            Unit::Seconds,
            Rule::Unjudged,
            format!("One pass of `{}`", test.name()),
        )
    };
    [
        metric("memory_tested", Unit::Bytes, Rule::Unjudged, "Memory under test"),
        metric("memory_covered", Unit::Ratio, coverage, "Its share of all the GPU's memory"),
        metric("free_memory_covered", Unit::Ratio, Rule::Unjudged, "Its share of what was free"),
        metric(
            "memory_test_traffic",
            Unit::BytesPerSecond,
            traffic,
            "Rate of the tests' traversals (traffic)",
        ),
    ]
    .into_iter()
    .chain(MemoryTest::ALL.map(time))
    .collect()
}

pub fn queue() -> Vec<Metric> {
    let coverage = Rule::Coverage { floor: 1.0, shortfall: super::Code::SmsUnreached };
    [
        metric("answers_checked", Unit::Count, Rule::Unjudged, "Answers compared with the host's"),
        metric("sms_reached", Unit::Ratio, coverage, "Share of SMs that answered"),
    ]
    .into_iter()
    .chain(percentiles("dispatch_latency", "launch to completion of the smallest kernel"))
    .collect()
}
