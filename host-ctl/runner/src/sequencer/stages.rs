//! Which parts are tested when.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use rackqual_checks::Plan;
use rackqual_model::catalogue::Role;
use rackqual_model::journal::History;
use rackqual_model::machine::NODE;

use super::{Step, Track};

fn track(parts: Vec<String>, role: Role, steps: &[&[Step]]) -> Track {
    Track {
        parts,
        role,
        takes: |_| true,
        steps: steps.concat().into(),
        tickets: Vec::new(),
        not_before: Duration::ZERO,
        conclusion: None,
        executors: BTreeSet::new(),
    }
}

fn gpus(history: &History) -> Vec<String> {
    history.selected().map(|gpu| gpu.name.clone()).collect()
}

/// Those that are there.
fn rails(history: &History) -> Vec<String> {
    let present = history.rails().iter().filter(|rail| rail.absence.is_none());
    present.map(|rail| rail.name.clone()).collect()
}

/// All that a passive reading covers.
pub fn whole_node(history: &History) -> Vec<String> {
    [gpus(history), rails(history), vec![NODE.into()]].concat()
}

pub fn of(plan: &Plan, history: &History) -> VecDeque<Vec<Track>> {
    let reading = || vec![track(Vec::new(), Role::Passive, &[&[Step::ReadNode]])];
    if plan.is_passive() {
        return [reading()].into();
    }
    let follow_ups = |role| -> Vec<Step> {
        let checks = plan.chosen().filter(|(check, _)| check.role == role);
        checks.map(|(check, _)| Step::FollowUp { check, round: 0, retests: 0 }).collect()
    };
    let measure =
        [vec![Step::Measure, Step::Retest { done: 0 }], follow_ups(Role::Measurement)].concat();
    let measuring = |parts, steps: &[&[Step]]| track(parts, Role::Measurement, steps);
    let dpus: Vec<String> = history.dpus.iter().map(|dpu| dpu.name.clone()).collect();
    let nics: Vec<String> = history.nics.iter().map(|nic| nic.name.clone()).collect();

    let of_dpu = |dpu: &String| {
        measuring(vec![dpu.clone()], &[&[Step::Contact, Step::Read], &measure, &[Step::Read]])
    };
    let host = |takes| Track { takes, ..measuring(vec![NODE.into()], &[&measure]) };
    let at_once = [measuring(gpus(history), &[&measure]), host(|check| check.runs_beside_gpus)];
    let mut stages = vec![
        reading(),
        vec![host(|check| !check.runs_beside_gpus)],
        at_once.into_iter().chain(dpus.iter().map(of_dpu)).collect(),
    ];
    // A rail is tested with its GPU, which must first have proved sound.
    stages.push(vec![measuring(rails(history), &[&measure])]);
    // NICs come next and in turn, since each needs a sound GPU and may share its receiver's agent.
    let of_nic = |nic: &String| {
        vec![measuring(vec![nic.clone()], &[&[Step::Contact, Step::FindSender], &measure])]
    };
    stages.extend(nics.iter().map(of_nic));
    let everything = [gpus(history), dpus, nics, vec![NODE.into()]].concat();
    stages.extend([vec![track(everything, Role::BurnIn, &[&follow_ups(Role::BurnIn)])], reading()]);
    stages.into()
}
