//! `node.config`: the node's build, held to its plan, to its like and to what is known to work.

mod probe;
mod rules;
mod settings;
#[cfg(test)]
mod tests;

use rackqual_model::build::BUILT;
use rackqual_model::catalogue::{Role, Spec, Subject};
use rackqual_model::job::{Executor, Job, Participant};
use rackqual_model::machine::NODE;

use self::probe::{Question, READ, Rails};
use crate::check::Definition;
use crate::workload::Workload;
use crate::{Check, Turn};

pub const ID: &str = "node.config";

#[derive(Default)]
pub struct NodeConfig;

pub(crate) fn definition() -> Definition<NodeConfig> {
    Definition {
        spec: Spec {
            id: ID,
            subjects: &[Subject::Node],
            summary: "Firmware, drivers, CPUs, DIMMs, disks, the PCI tree and settings, against the plan and like parts",
            needs: "only Linux; NVML for the GPUs, and root for ACS",
            role: Role::Passive,
            observations: vec![&BUILT],
            codes: settings::CODES.into(),
            ..Spec::default()
        },
        workloads: vec![Workload::on_host(&READ, probe::read)],
        rules: &rules::BuildRules,
        ..Definition::default()
    }
}

impl Check for NodeConfig {
    /// It is read once, and again whenever the run is resumed.
    fn readings(&self, turn: &Turn) -> Vec<Job> {
        let history = turn.history();
        if turn.earlier_jobs().any(|job| job.resumes == history.resumptions.len()) {
            return Vec::new();
        }
        let left_out = history.gpus.iter().filter(|gpu| !gpu.selected);
        let rails = match &history.rails {
            Some(all) => {
                let there = all.iter().filter(|rail| rail.absence.is_none());
                Rails::Known(
                    there
                        .filter_map(|it| Some((it.name.clone(), it.pci_address.clone()?)))
                        .collect(),
                )
            }
            None => Rails::ToFind(turn.plan.wanted_rails()),
        };
        let gpus_left_out = left_out.map(|gpu| gpu.name.clone()).collect();
        let work = READ.with(Question { gpus_left_out, rails });
        let reader = Participant { part: NODE.into(), executor: Executor::Probe, work };
        vec![Job { is_quiet: true, ..turn.job(vec![reader]) }]
    }
}
