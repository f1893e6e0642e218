//! `node.stress`: cycles of phases, in which each kind of part is loaded alone and then all together.
//!
//! The journal holds all its state, so a resumed run takes up the phase that was cut short.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use rackqual_shared::wire::load::{Load, Stress};
use rackqual_shared::wire::net::{Frames, Send};
use rackqual_shared::wire::{Dpa, Work, jobs};

use super::agent::{Caller, Halt};
use super::examiner::Examiner;
use super::schedule::Task;
use super::supervisor::Supervisor;
use super::{Pool, Run, Scene, dpu, nic};
use crate::catalogue::{self, Check, NODE_STRESS};
use crate::dpu::{Path, Route, Target};
use crate::journal::{Event, History, Phase, Stage};
use crate::judge;
use crate::units::Unit;

/// Each with its share of a cycle.
const STAGES: [(Stage, f64, &str); 5] = [
    (Stage::Gpus, 0.05, "GPUs alone"),
    (Stage::HostLinks, 0.05, "host links alone"),
    (Stage::Dpas, 0.05, "DPAs alone"),
    (Stage::SendQueues, 0.05, "send queues alone"),
    (Stage::Together, 0.8, "everything together"),
];
/// A kill loses at most one phase.
const LONGEST_CYCLE_SECONDS: f64 = 900.0;
const LEAST_CYCLES: f64 = 4.0;
/// The simulated node's clock runs fast enough to fit any burn-in into this.
const SIMULATED_SECONDS: f64 = 30.0;

#[derive(Clone, Copy)]
enum Kind<'a> {
    Gpu,
    Dpu(&'a Target),
    Nic(&'a Path),
}

struct Member<'a> {
    name: String,
    /// Of its progress bar, and for a GPU of the supervisor.
    lane: usize,
    kind: Kind<'a>,
}

impl Member<'_> {
    fn belongs_in(&self, stage: Stage, history: &History) -> bool {
        let (own_stage, applies) = match self.kind {
            Kind::Gpu => (matches!(stage, Stage::Gpus | Stage::HostLinks), true),
            Kind::Dpu(_) => {
                let contact = history
                    .dpus
                    .iter()
                    .find(|dpu| dpu.name == self.name)
                    .and_then(|dpu| dpu.contact.as_ref());
                (stage == Stage::Dpas, contact.is_none_or(|contact| contact.info.dpa == Dpa::Ready))
            }
            Kind::Nic(_) => {
                let ports = history
                    .nics
                    .iter()
                    .find(|nic| nic.name == self.name)
                    .and_then(|nic| nic.ports.as_ref());
                (
                    stage == Stage::SendQueues,
                    ports
                        .zip(catalogue::check(NODE_STRESS))
                        .is_none_or(|(ports, check)| ports.why_not(check).is_none()),
                )
            }
        };
        applies && (own_stage || stage == Stage::Together)
    }

    /// The agents and ports that it needs to itself.
    fn claims(&self) -> Vec<String> {
        let agent = |route: &Route| match route {
            Route::Remote(address) => Some(address.to_string()),
            Route::Own(_) => None,
        };
        match self.kind {
            Kind::Gpu => Vec::new(),
            Kind::Dpu(target) => agent(&target.route).into_iter().collect(),
            Kind::Nic(path) => {
                path.ends().map(|end| agent(&end.route).unwrap_or_else(|| end.port.clone())).into()
            }
        }
    }
}

/// Members that need the same agent or port take turns, and share the phase's time.
fn queues<'a, 'b>(members: &[&'a Member<'b>]) -> Vec<Vec<&'a Member<'b>>> {
    let mut queues: Vec<Vec<&Member>> = Vec::new();
    for &member in members {
        let claims: HashSet<String> = member.claims().into_iter().collect();
        let clashes = |queue: &Vec<&Member>| {
            queue.iter().flat_map(|other| other.claims()).any(|claim| claims.contains(&claim))
        };
        let (joined, apart): (Vec<_>, Vec<_>) = queues.into_iter().partition(clashes);
        queues = apart;
        queues.push([joined.concat(), vec![member]].concat());
    }
    queues
}

struct BurnIn<'a, 'b> {
    run: &'a Run<'a>,
    scene: &'a Scene<'b>,
    check: &'static Check,
    /// Seconds of this machine's time for each of the burn-in's.
    pace: f64,
}

/// An error says why it stopped early.
pub fn carry_out(
    run: &Run,
    scene: &Scene,
    pool: &mut Pool,
    examiner: &mut Examiner,
) -> Result<(), String> {
    let Some(check) = catalogue::check(NODE_STRESS).filter(|_| scene.plan.terms.has(NODE_STRESS))
    else {
        return Ok(());
    };
    let whole = scene.plan.parameters.burn_in.seconds;
    let cycle = whole / (whole / LONGEST_CYCLE_SECONDS).ceil().max(LEAST_CYCLES);
    let journal = scene.journal();
    let history = &journal.history;
    let pace = if history.header.simulated { (SIMULATED_SECONDS / whole).min(1.0) } else { 1.0 };
    let gpus = history.selected().map(|gpu| (&gpu.name, Kind::Gpu));
    let dpus =
        history.dpus.iter().zip(&run.dpus).map(|(dpu, target)| (&dpu.name, Kind::Dpu(target)));
    let nics = history.nics.iter().zip(&run.nics).map(|(nic, path)| (&nic.name, Kind::Nic(path)));
    let members: Vec<Member> = gpus
        .chain(dpus)
        .chain(nics)
        .enumerate()
        .map(|(lane, (name, kind))| Member { name: name.clone(), lane, kind })
        .collect();
    let next = history
        .burn_in
        .last
        .as_ref()
        .and_then(|last| STAGES.iter().position(|row| row.0 == last.stage))
        .map_or(0, |index| index + 1);
    drop(journal);

    let burn_in = BurnIn { run, scene, check, pace };
    let mut supervisor = Supervisor::new(scene, pool, None, scene.plan.parameters.host_buffer);
    for &(stage, share, title) in STAGES.iter().cycle().skip(next) {
        let journal = scene.journal();
        let history = &journal.history;
        let is_able = |member: &Member| judge::bears_load(history, &member.name);
        if history.burn_in.is_done()
            || !members
                .iter()
                .any(|member| is_able(member) && member.belongs_in(Stage::Together, history))
        {
            break;
        }
        let (able, unable): (Vec<&Member>, _) = members
            .iter()
            .filter(|member| member.belongs_in(stage, history))
            .partition(|member| is_able(member));
        let (number, left) = (history.burn_in.phases + 1, whole - history.burn_in.seconds);
        drop(journal);
        if able.is_empty() {
            continue;
        }
        // No sliver is left over for a phase of its own.
        let seconds = if left < cycle * (share + 0.01) { left } else { cycle * share };
        scene.progress.say(&format!(
            "Burn-in phase {number}: {title} for {}, of {} to go",
            Unit::Seconds.show(seconds),
            Unit::Seconds.show(left)
        ));
        let turns = burn_in.phase(&mut supervisor, stage, number, seconds, &able)?;

        let mut journal = scene.journal();
        let (loaded, failed): (Vec<_>, Vec<_>) =
            turns.into_iter().partition(|(name, _)| judge::bears_load(&journal.history, name));
        let absent = failed
            .into_iter()
            .map(|(name, _)| name)
            .chain(unable.iter().map(|member| member.name.clone()))
            .collect();
        // Time counts only if something was under load for it.
        if !loaded.is_empty() {
            journal.record(Event::Phase(Phase {
                stage,
                seconds,
                seconds_left: left - seconds,
                loaded,
                absent,
            }));
        }
        drop(journal);
        if stage == Stage::Together && seconds < left {
            examiner.read(scene);
        }
    }
    Ok(())
}

impl BurnIn<'_, '_> {
    /// Gives each member with the seconds that it was given.
    fn phase(
        &self,
        supervisor: &mut Supervisor,
        stage: Stage,
        number: u32,
        seconds: f64,
        members: &[&Member],
    ) -> Result<Vec<(String, f64)>, String> {
        let (scene, began, queues) = (self.scene, Instant::now(), queues(members));
        let stagger =
            scene.plan.parameters.burn_in.stagger_seconds.min(seconds / 4.0 / queues.len() as f64)
                * self.pace;
        thread::scope(|scope| {
            for (place, queue) in queues.iter().enumerate() {
                let delay_seconds = place as f64 * stagger;
                if let [Member { kind: Kind::Gpu, lane, .. }] = queue[..] {
                    let job = Stress {
                        delay_seconds,
                        ..scene.plan.parameters.stress.job_of(loads(stage), seconds)
                    };
                    supervisor.add(
                        *lane,
                        Task { check: self.check, work: Work::Stress(job), attempt: number },
                    );
                    continue;
                }
                let take_turns = move || {
                    let each = seconds / queue.len() as f64 * self.pace;
                    for (member, delay) in
                        queue.iter().zip([delay_seconds].into_iter().chain(std::iter::repeat(0.0)))
                    {
                        Caller::execute(
                            scene,
                            &member.name,
                            member.lane,
                            self.run.credentials.as_ref(),
                            |caller| {
                                caller.pause(Duration::from_secs_f64(delay))?;
                                self.through_agents(caller, member.kind, number, each)
                            },
                        );
                    }
                };
                if let Err(error) = thread::Builder::new().spawn_scoped(scope, take_turns) {
                    scene.stop.because(format!("cannot start a thread: {error}"));
                }
            }
            supervisor.run(Duration::ZERO)
        })?;
        // A simulated GPU takes no time of its own.
        let simulated = scene.journal().history.header.simulated;
        while simulated
            && began.elapsed().as_secs_f64() < seconds * self.pace
            && scene.reason_to_stop().is_none()
        {
            thread::sleep(Duration::from_millis(5));
        }
        let turns = queues.iter().flat_map(|queue| {
            queue.iter().map(|member| (member.name.clone(), seconds / queue.len() as f64))
        });
        scene.reason_to_stop().map_or_else(|| Ok(turns.collect()), Err)
    }

    fn through_agents(
        &self,
        caller: &Caller,
        kind: Kind,
        attempt: u32,
        seconds: f64,
    ) -> Result<(), Halt> {
        let plan = self.scene.plan;
        let (task, least) =
            (|work| Task { check: self.check, work, attempt }, *jobs::Dpa::SECONDS.start());
        match kind {
            Kind::Gpu => Ok(()),
            Kind::Dpu(target) => caller.with_agent(&target.route, &mut |client, _| {
                let half = |job: &jobs::Dpa| jobs::Dpa {
                    seconds: (seconds / 2.0).max(least),
                    ..job.clone()
                };
                let work = [
                    Work::DpaCopy(half(&plan.parameters.dpa_copy)),
                    Work::DpaCompute(half(&plan.parameters.dpa_compute)),
                ];
                work.map(task)
                    .into_iter()
                    .chain(dpu::signals(plan))
                    .try_for_each(|task| caller.run(&[(client, task)]))
            }),
            Kind::Nic(path) => {
                let send = plan.parameters.send.clone();
                nic::load(
                    caller,
                    path,
                    &task(Work::Send(Send {
                        frames: Frames { seconds: seconds.max(least), ..send.frames },
                        count: None,
                        ..send
                    })),
                )
            }
        }
    }
}

/// A GPU's, each with its weight.
fn loads(stage: Stage) -> &'static [(Load, f64)] {
    match stage {
        Stage::Gpus => &[(Load::Mixed, 2.0), (Load::Pulsed, 1.0)],
        Stage::HostLinks => &[(Load::Link, 1.0)],
        _ => &[(Load::MixedAndLink, 1.0)],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_parts_that_need_the_same_agent_take_turns() {
        let text = |all: &[&str]| all.iter().map(ToString::to_string).collect::<Vec<_>>();
        let paths = Path::all(
            &text(&["eth0", "eth1", "eth2"]),
            &text(&["p0@127.0.0.1", "eth3", "p1@127.0.0.1"]),
        )
        .unwrap();
        let card = Target { address: String::new(), route: paths[0].to.route.clone() };
        let kinds =
            [Kind::Gpu, Kind::Gpu, Kind::Dpu(&card)].into_iter().chain(paths.iter().map(Kind::Nic));
        let members: Vec<Member> = kinds
            .enumerate()
            .map(|(lane, kind)| Member { name: String::new(), lane, kind })
            .collect();
        let queues = queues(&members.iter().collect::<Vec<_>>());
        let lanes: Vec<Vec<usize>> =
            queues.iter().map(|queue| queue.iter().map(|member| member.lane).collect()).collect();
        assert_eq!(lanes, [vec![0], vec![1], vec![4], vec![2, 3, 5]]);
    }
}
