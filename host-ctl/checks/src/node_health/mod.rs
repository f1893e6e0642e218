//! `node.health`: counters, flags and the kernel's log, read before and after all other work.

mod kernel_log;
mod links;
pub(crate) mod ports;
mod probe;
mod rules;
mod signals;
#[cfg(test)]
mod tests;

use anyhow::ensure;
use rackqual_model::catalogue::{Role, Spec, Subject};
use rackqual_model::job::{Executor, Job, Participant, Purpose};
use rackqual_model::machine::{NODE, Part};
use rackqual_model::units::Unit;

use self::probe::{GPU, Question, REST, SIGN};
pub(crate) use self::probe::{report, summarise};
pub(crate) use self::rules::digest;
pub(crate) use self::signals::Summary;
use crate::check::Definition;
use crate::parameter::Parameter;
use crate::workload::Workload;
use crate::{Check, Turn};

pub const ID: &str = "node.health";

#[derive(Default)]
pub struct NodeHealth {
    /// How old a line of the kernel's log may be, and still count.
    lookback_seconds: f64,
}

pub(crate) fn definition() -> Definition<NodeHealth> {
    Definition {
        spec: Spec {
            id: ID,
            subjects: &[Subject::Gpu, Subject::Node],
            summary: "Error counters, PCIe paths, NIC ports and the kernel log, with no CUDA context",
            needs: "NVML or amdgpu; root or CAP_SYSLOG for the kernel log",
            metrics: signals::metrics(),
            role: Role::Passive,
            observations: vec![&SIGN],
            codes: [
                rackqual_model::kernel_log::codes::ALL,
                &rules::CODES,
                &links::CODES,
                &ports::CODES,
            ]
            .concat(),
            ..Spec::default()
        },
        parameters: parameters(),
        workloads: vec![Workload::on_host(&GPU, probe::gpu), Workload::on_host(&REST, probe::rest)],
        rules: &rules::HealthRules,
        ..Definition::default()
    }
}

impl Check for NodeHealth {
    /// Each GPU is read, and then the node, whose log may tell of what those readings met.
    fn readings(&self, turn: &Turn) -> Vec<Job> {
        let health = &turn.history().health;
        let node = health.get(NODE);
        let earlier = node.map_or(0, |digest| digest.readings);
        let next_line = node.filter(|it| !it.restarted).and_then(|it| it.track(NODE, "next_line"));
        // Unless the node has restarted, a log that was not read before may hold lines of any age.
        let looks_back = next_line.is_none() && node.is_none_or(|it| !it.restarted);
        let job = |part: &&Part| {
            let own = health.get(part.name).map_or(0, |digest| digest.readings);
            let work = match part.gpu() {
                Some(gpu) => GPU.with((gpu.pci_address.clone(), own)),
                None => REST.with(Question {
                    from_line: next_line.map_or(0, |track| track.after),
                    earlier_readings: earlier,
                    lookback_seconds: looks_back.then_some(self.lookback_seconds),
                }),
            };
            let participant =
                Participant { part: part.name.into(), executor: Executor::Probe, work };
            Job::new(Purpose::Probe(summarise), vec![participant])
        };
        // A reading that hung once would only hang again.
        let answers = |part: &&&Part| health.get(part.name).is_none_or(|it| it.failure.is_none());
        turn.parts.iter().filter(answers).map(job).collect()
    }
}

fn parameters() -> Vec<Parameter<NodeHealth>> {
    vec![Parameter {
        name: "lookback",
        meaning: "Kernel lines from this long before the run also count, up to a year. Older ones are only shown",
        quick: "10min",
        standard: "10min",
        set: |check, text| {
            check.lookback_seconds = Unit::Seconds.parse(text)?;
            ensure!(check.lookback_seconds <= 366.0 * 86_400.0, "`{text}` is over a year");
            Ok(())
        },
    }]
}
