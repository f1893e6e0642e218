//! The tests, parameters and metrics of the checks between GPUs.

use anyhow::{Result, ensure};
use rackqual_shared::wire::peers::{Form, Mover, PeerTest, Sampling};

use super::metrics::{if_available, metric};
use super::parameters::size_between;
use super::{Axis, FABRIC_COPY, MULTICAST, Metric, PEER_COPY, Parameter, Rule};
use crate::names;
use crate::units::{self, Unit};

/// The last figure of a job, so one that has it is whole.
pub const ROUNDS: &str = "peer_rounds";

/// What can be set for one of these checks.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    pub tests: Vec<PeerTest>,
    pub sampling: Sampling,
}

pub fn tests(check: &str) -> Vec<PeerTest> {
    use Form::*;
    use Mover::*;
    let each = |forms: [Form; 2], movers: &[Mover]| {
        let by = |&mover: &Mover| {
            forms.map(|form| [true, false].map(|reads| PeerTest(form, mover, reads)))
        };
        movers.iter().flat_map(by).flatten().collect::<Vec<_>>()
    };
    let broadcasts = vec![PeerTest(Broadcast, Sm, false), PeerTest(BroadcastAll, Sm, false)];
    match check {
        PEER_COPY => [
            each([OneWay, BothWays], &[Ce, Sm, Tma]),
            each([AllToOne, OneToAll], &[Ce, Sm]),
            vec![PeerTest(Latency, Sm, true), PeerTest(Latency, Tma, true)],
        ]
        .concat(),
        MULTICAST => broadcasts,
        FABRIC_COPY => [
            each([OneWay, BothWays], &[Ce, Sm]),
            vec![
                PeerTest(AllToOne, Sm, false),
                PeerTest(AllToOne, Sm, true),
                PeerTest(Bisect, Ce, false),
            ],
            broadcasts,
        ]
        .concat(),
        _ => Vec::new(),
    }
}

/// nvbandwidth's name for the test.
pub fn name(PeerTest(form, mover, reads): PeerTest, fabric: bool) -> String {
    let way = if reads { "read" } else { "write" };
    let stem = match form {
        Form::OneWay => format!("device_to_device_memcpy_{way}"),
        Form::BothWays => format!("device_to_device_bidirectional_memcpy_{way}"),
        Form::AllToOne if fabric => {
            format!("device_to_device_all_{}_one_{way}", if reads { "from" } else { "to" })
        }
        Form::AllToOne => format!("all_to_one_{way}"),
        Form::OneToAll => format!("one_to_all_{way}"),
        Form::Latency => "device_to_device_latency".into(),
        Form::Broadcast => "device_to_device_broadcast_one_to_all".into(),
        Form::BroadcastAll => "device_to_device_broadcast_all_to_all".into(),
        Form::Bisect => format!("bisect_{way}"),
    };
    format!("{}{stem}_{mover:?}", if fabric { "multinode_" } else { "" }).to_lowercase()
}

fn describe(test @ PeerTest(form, mover, reads): PeerTest, fabric: bool) -> Metric {
    let way = if reads { "reads from" } else { "writes to" };
    // Healthy copy engines reach 78% of NVLink's signalling rate, and kernels 69% both ways.
    let (floor, what) = match form {
        Form::OneWay => (0.55, format!("It {way} a peer")),
        Form::BothWays => (0.45, format!("It {way} a peer that does the same")),
        Form::AllToOne => (0.45, format!("Total while every peer {way} it")),
        Form::OneToAll => (0.45, format!("Total while it {way} every peer")),
        Form::Latency => (0.0, "Mean of a dependent load from a peer".into()),
        Form::Broadcast => (0.3, "It stores to every GPU".into()),
        Form::BroadcastAll => (0.3, "Total into it while every GPU stores to every GPU".into()),
        Form::Bisect => (0.45, "Each rank writes to the one half the ring away".into()),
    };
    let (by, floor) = match mover {
        Mover::Ce => ("a copy engine", floor),
        Mover::Sm => ("a kernel", floor),
        // No healthy figure is published.
        Mover::Tma => ("TMA", 0.3),
    };
    let (unit, rule) = match form {
        Form::Latency => (Unit::Seconds, Rule::Unjudged),
        _ => (Unit::BytesPerSecond, Rule::Path { floor }),
    };
    let by_pair = matches!(form, Form::OneWay | Form::BothWays | Form::Latency | Form::Bisect);
    let plain = metric(name(test, fabric), unit, rule, format!("{what}, by {by}"));
    Metric { axis: by_pair.then_some(Axis::Peer), ..if_available(plain) }
}

pub fn metrics(check: &str) -> Vec<Metric> {
    let rounds = metric(
        ROUNDS,
        Unit::Count,
        Rule::Unjudged,
        "Rounds in a test of every pair, or of every sender",
    );
    tests(check)
        .into_iter()
        .map(|test| describe(test, check == FABRIC_COPY))
        .chain([rounds])
        .collect()
}

fn choose(check: &str, text: &str) -> Result<Vec<PeerTest>> {
    let all = tests(check);
    let names: Vec<String> = all.iter().map(|&test| name(test, check == FABRIC_COPY)).collect();
    Ok(names::choose("test", text, &names)?.into_iter().map(|index| all[index]).collect())
}

macro_rules! parameters {
    ($check:ident, $field:ident $(, $more:expr)*) => {
        &[
            Parameter {
                name: "tests",
                meaning: "Names of the metrics to measure. `*` matches any text",
                quick: "*",
                standard: "*",
                set: |all, text| choose($check, text).map(|tests| all.$field.tests = tests),
            },
            Parameter {
                name: "buffer",
                meaning: "One copy, 1 MiB to 16 GiB, cut to 1/256 of the GPU's memory and to what is free",
                quick: "64 MiB",
                standard: "256 MiB",
                set: |all, text| size_between(text, 1 << 20, 16 << 30).map(|bytes| all.$field.sampling.bytes = bytes),
            },
            Parameter {
                name: "samples",
                meaning: "Samples of each figure, 1 to 1000. A sample is up to four copies",
                quick: "3",
                standard: "5",
                set: |all, text| {
                    all.$field.sampling.loops = 4;
                    units::count(text, 1, 1000).map(|count| all.$field.sampling.samples = count)
                },
            },
            $($more),*
        ]
    };
}

pub const PEER_PARAMETERS: &[Parameter] = parameters!(PEER_COPY, peer_copy);
pub const MULTICAST_PARAMETERS: &[Parameter] = parameters!(MULTICAST, multicast);
pub const FABRIC_PARAMETERS: &[Parameter] = parameters!(
    FABRIC_COPY,
    fabric,
    Parameter {
        name: "timeout",
        meaning: "How long a rank is waited for, 1s to 1h",
        quick: "1min",
        standard: "1min",
        set: |all, text| {
            all.rank_timeout = units::duration(text)?;
            ensure!(
                (1..=3600).contains(&all.rank_timeout.as_secs()),
                "`{text}` is not from 1s to 1h"
            );
            Ok(())
        },
    }
);
