//! `gpu.multicast`: stores that reach every GPU at once, verified on every receiver.

#[cfg(test)]
mod tests;

use rackqual_judge::Judge;
use rackqual_model::catalogue::{Scope, Spec, Subject};
use rackqual_model::job::{Batch, Job};
use rackqual_model::journal::History;
use rackqual_model::machine::{Capability, Part};
use rackqual_model::plan::Profile;
use rackqual_shared::wire::peers::{Form, Mover, PeerTest};

use crate::check::Definition;
use crate::common::between_gpus::{self, Choice, Group, GroupRules, has_its_own_fault};
use crate::{Check, Turn, gpu_peer_copy};

pub const ID: &str = "gpu.multicast";

pub(crate) const TESTS: [PeerTest; 2] =
    [PeerTest(Form::Broadcast, Mover::Sm, false), PeerTest(Form::BroadcastAll, Mover::Sm, false)];

pub struct Multicast(pub Choice);

impl Default for Multicast {
    fn default() -> Self {
        Self(Choice::new(TESTS.into(), false))
    }
}

impl AsMut<Choice> for Multicast {
    fn as_mut(&mut self) -> &mut Choice {
        &mut self.0
    }
}

pub(crate) fn definition() -> Definition<Multicast> {
    Definition {
        spec: Spec {
            id: ID,
            subjects: &[Subject::Gpu],
            summary: "Multicast stores from each GPU and from all, verified on every receiver",
            needs: "two GPUs of sm_90 or later on an NVSwitch, and Fabric Manager",
            metrics: Multicast::default().0.metrics(),
            scope: Scope::Gpus,
            observations: between_gpus::observations(),
            ..Spec::default()
        },
        parameters: Choice::parameters(),
        workloads: between_gpus::workloads(),
        rules: &GroupRules(&Receivers),
        ..Definition::default()
    }
}

impl Check for Multicast {
    fn adapt(&mut self, _: Profile, simulated: bool) {
        self.0.adapt(simulated);
    }

    fn retests(&self, turn: &Turn) -> Vec<Job> {
        self.0.retests(turn, &Receivers)
    }

    fn follow_up(&self, turn: &Turn) -> Option<Batch> {
        self.0.follow_up(turn, &Receivers)
    }
}

struct Receivers;

impl Group for Receivers {
    /// A multicast store goes at the pace of its slowest receiver.
    fn why_left_out<'a>(&self, judge: &'a Judge<'a>, gpu: &Part) -> Option<&'static str> {
        if judge.machine.nvlinks(gpu.name).is_some() && !gpu.can(Capability::Multicast) {
            return gpu.why_unported(Capability::Multicast).or(Some(
                "the driver offers no multicast, which needs sm_90 or later, an NVSwitch and Fabric Manager",
            ));
        }
        has_its_own_fault(judge.history, gpu).or_else(|| {
            let is_suspect =
                gpu_peer_copy::suspects(judge).contains(&judge.history.number_of(gpu.name)?);
            is_suspect
                .then_some("its paths did not pass gpu.peer-copy, and would hold back the others")
        })
    }

    fn reports_links_down(&self, history: &History) -> bool {
        !history.header.plan.has(gpu_peer_copy::ID)
    }
}
