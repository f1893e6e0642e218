//! `gpu.peer-copy`: the rate, latency and integrity of every path between two GPUs.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use rackqual_judge::Judge;
use rackqual_model::catalogue::{Scope, Spec, Subject};
use rackqual_model::codes::Effect;
use rackqual_model::job::{Batch, Job};
use rackqual_model::pairs::{Pair, pair};
use rackqual_model::plan::Profile;
use rackqual_model::units::Unit;
use rackqual_shared::wire::peers::{Form, Mover, PeerTest};

use crate::check::Definition;
use crate::common::between_gpus::{self, Choice, EveryGpu, GroupRules, Mesh, each_way};
use crate::{Check, Turn};

pub const ID: &str = "gpu.peer-copy";

pub struct PeerCopy(pub Choice);

impl Default for PeerCopy {
    fn default() -> Self {
        use Form::*;
        use Mover::*;
        let tests = [
            each_way([OneWay, BothWays], &[Ce, Sm, Tma]),
            each_way([AllToOne, OneToAll], &[Ce, Sm]),
            vec![PeerTest(Latency, Sm, true), PeerTest(Latency, Tma, true)],
        ];
        Self(Choice::new(tests.concat(), false))
    }
}

impl AsMut<Choice> for PeerCopy {
    fn as_mut(&mut self) -> &mut Choice {
        &mut self.0
    }
}

pub(crate) fn definition() -> Definition<PeerCopy> {
    Definition {
        spec: Spec {
            id: ID,
            subjects: &[Subject::Gpu],
            summary: "Rate, latency and integrity of every path between two GPUs",
            needs: "two GPUs that can reach each other's memory; Hopper or datacenter Blackwell for the TMA figures",
            metrics: PeerCopy::default().0.metrics(),
            scope: Scope::Gpus,
            observations: between_gpus::observations(),
            ..Spec::default()
        },
        parameters: Choice::parameters(),
        workloads: between_gpus::workloads(),
        rules: &GroupRules(&EveryGpu),
        ..Definition::default()
    }
}

impl Check for PeerCopy {
    fn adapt(&mut self, _: Profile, simulated: bool) {
        self.0.adapt(simulated);
    }

    fn retests(&self, turn: &Turn) -> Vec<Job> {
        self.0.retests(turn, &EveryGpu)
    }

    fn follow_up(&self, turn: &Turn) -> Option<Batch> {
        self.0.follow_up(turn, &EveryGpu)
    }
}

fn mesh<'a>(judge: &'a Judge<'a>) -> Option<Mesh<'a>> {
    judge.history.catalogue.check(ID).map(|check| Mesh::of(judge, check, &EveryGpu))
}

/// The numbers of the GPUs whose paths did not pass.
pub(crate) fn suspects<'a>(judge: &'a Judge<'a>) -> Vec<u16> {
    let blames = mesh(judge).into_iter().flat_map(|mesh| mesh.blames);
    let grave = blames.filter(|blame| blame.finding.code.effect() >= Effect::Inconclusive);
    grave.flat_map(|blame| blame.culprit.members()).collect()
}

/// Each pair's slowest rate of copying, which tells how far apart it is where the paths are hidden.
pub(crate) fn slowest_copies<'a>(judge: &'a Judge<'a>) -> BTreeMap<Pair, f64> {
    let mut slowest = BTreeMap::new();
    for (metric, (a, b), rate) in mesh(judge).iter().flat_map(Mesh::figures) {
        if a != b && metric.unit == Unit::BytesPerSecond {
            slowest.entry(pair(a, b)).and_modify(|it| *it = rate.min(*it)).or_insert(rate);
        }
    }
    slowest
}
