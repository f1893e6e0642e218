//! `host.memory`: the integrity and bandwidth of the host's DRAM, on every NUMA node at once.

mod population;
pub(crate) mod rules;
#[cfg(test)]
mod tests;
mod workload;

use rackqual_host::memory::Reading;
use rackqual_model::catalogue::{Spec, Subject};
use rackqual_model::job::Job;
use rackqual_model::metric::{Axis, Metric, Presence, Rule, if_available, metric};
use rackqual_model::plan::Profile;
use rackqual_model::record::Kind;
use rackqual_model::units::{self, Unit};

use self::population::{COUNTS, READING, SLOT, TOTALS};
use self::workload::{ECC_ERRORS, GAP, WRONG_DATA};
pub(crate) use self::workload::{Request, test};
use crate::check::Definition;
use crate::common::host;
use crate::parameter::{GIB, MIB, Parameter, size_in, some_share, unless};
use crate::workload::Workload;
use crate::{Check, Turn};

pub const ID: &str = "host.memory";

/// A burn-in has the time to reach most cells, and leaves room for the rest of the system.
const BURN_IN_SHARE: f64 = 0.8;
const SIMULATED_BYTES: u64 = 8 * MIB;

static WORK: Kind<Request> = Kind::new("host_memory");

#[derive(Default)]
pub struct HostMemory(pub(crate) Request);

pub(crate) fn definition() -> Definition<HostMemory> {
    Definition {
        spec: Spec {
            id: ID,
            subjects: host::SUBJECTS,
            optional: host::OPTIONAL,
            also_reads: true,
            summary: "The host's DIMMs and their errors, and pattern tests and bandwidth on every NUMA node",
            needs: "only Linux; EDAC to name a DIMM, and root for a physical address",
            metrics: metrics(),
            observations: vec![&WRONG_DATA, &ECC_ERRORS, &GAP, &SLOT, &COUNTS, &TOTALS],
            codes: [&rules::CODES, population::ALL].concat(),
            runs_beside_gpus: true,
            reach: &[population::DIMMS],
            ..Spec::default()
        },
        parameters: parameters(),
        workloads: vec![
            Workload::on_host(&WORK, workload::run),
            Workload::on_host(&READING, workload::read),
        ],
        rules: &rules::DimmRules,
        ..Definition::default()
    }
}

impl Check for HostMemory {
    fn adapt(&mut self, profile: Profile, simulated: bool) {
        if profile == Profile::BurnIn {
            (self.0.share, self.0.most_bytes) = (BURN_IN_SHARE, None);
        }
        if simulated {
            self.0.most_bytes = Some(SIMULATED_BYTES);
        }
    }

    fn readings(&self, turn: &Turn) -> Vec<Job> {
        // A restart may have lost a DIMM.
        let resumes = turn.history().resumptions.len();
        let has_slots = |part| turn.case(part).jobs().any(|job| job.resumes == resumes);
        let of_parts = |with_slots| {
            let parts = turn.only(|part| has_slots(part) != with_slots);
            host::readings(&parts, READING.with(Reading { with_slots }))
        };
        [true, false].into_iter().flat_map(of_parts).collect()
    }

    fn jobs(&self, turn: &Turn) -> Vec<Job> {
        // Such a run cannot pass, and its user should hear why at once.
        if turn.judge.history.found_no_device() {
            return Vec::new();
        }
        host::beside_gpus(turn.on_the_host(WORK.with(self.0)))
    }
}

fn parameters() -> Vec<Parameter<HostMemory>> {
    vec![
        Parameter {
            name: "share",
            meaning: "How much of the available memory to test. In the `burn-in` profile it is 80%",
            quick: "25%",
            standard: "25%",
            set: |check, text| some_share(text).map(|share| check.0.share = share),
        },
        Parameter {
            name: "most",
            meaning: "The most to test, from 8 MiB up, or `unlimited` as in the `burn-in` profile",
            quick: "2 GiB",
            standard: "16 GiB",
            set: |check, text| {
                let most = unless("unlimited", text, || size_in(text, 8 * MIB..=65_536 * GIB));
                most.map(|bytes| check.0.most_bytes = bytes)
            },
        },
        Parameter {
            name: "passes",
            meaning: "Times to run the pattern and its inverse, 1 to 1000",
            quick: "1",
            standard: "2",
            set: |check, text| units::count(text, 1, 1000).map(|count| check.0.passes = count),
        },
    ]
}

fn metrics() -> Vec<Metric> {
    // An Arm's memory is tested by dpu.health.
    let plain = |name: &str, unit, meaning: &str| Metric {
        presence: Presence::On(Subject::Node),
        ..metric(name, unit, Rule::Unjudged, meaning)
    };
    let by_node = |name, meaning| Metric {
        axis: Some(Axis::Units("numa")),
        ..plain(name, Unit::BytesPerSecond, meaning)
    };
    let of_the_test = [
        plain("host_memory_tested", Unit::Bytes, "Memory under test"),
        if_available(plain("host_memory_share", Unit::Ratio, "Its share of what was available")),
        by_node("host_memory_write", "Write, by all NUMA nodes at once (traffic)"),
        by_node("host_memory_copy", "Copy, comparing the source on the way (payload)"),
        by_node("host_memory_read", "Read and compare (traffic)"),
        plain(
            "host_memory_verified",
            Unit::BytesPerSecond,
            "Bytes compared, over the whole test's time",
        ),
    ];
    of_the_test.into_iter().chain(population::metrics()).collect()
}
