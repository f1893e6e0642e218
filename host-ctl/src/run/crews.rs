//! The checks that GPUs run together: who takes part, in which rounds, and the second looks.

use std::collections::BTreeSet;
use std::time::Duration;

use rackqual_shared::wire::Work;
use rackqual_shared::wire::peers::{Crew, Token};

use super::fabric::Hub;
use super::schedule::Task;
use super::supervisor::Supervisor;
use super::{RETRY_PAUSES, Run, Scene};
use crate::catalogue::peers::Choice;
use crate::catalogue::{Check, FABRIC_COPY, MULTICAST, Subject};
use crate::journal::{Device, History};
use crate::judge::peers::{crew_of, slow_pairs};
use crate::topology::{self, End, Pair, pair};

/// With more, the fault is in what they share, and measuring each alone would take too long.
const MOST_PAIRS_ALONE: usize = 64;

/// An error says why it stopped early.
pub fn measure(run: &Run, scene: &Scene, supervisor: &mut Supervisor) -> Result<(), String> {
    let gpus = scene.journal().history.selected().count();
    for check in scene.plan.terms.checks_on(Subject::Gpu).filter(|check| check.needs_a_crew()) {
        let is_fabric = check.id == FABRIC_COPY;
        if is_fabric && run.place.is_none() || !is_fabric && gpus < 2 {
            continue;
        }
        for gpu in 0..gpus {
            scene.plan.tasks(check, 1).for_each(|task| supervisor.add(gpu, task));
        }
        supervisor.run(Duration::ZERO)?;
        let mut foreman = Foreman { scene, supervisor, check };
        if is_fabric { foreman.across_ranks(run)? } else { foreman.within_the_node()? }
    }
    Ok(())
}

struct Foreman<'a, 'b, 'c, 'd> {
    scene: &'a Scene<'b>,
    supervisor: &'a mut Supervisor<'c, 'd>,
    check: &'static Check,
}

fn is_whole(history: &History, check: &Check, gpu: &Device) -> bool {
    history.jobs_of(check.id, &gpu.name).any(|job| job.rounds().is_some())
}

fn each_alone(pairs: impl IntoIterator<Item = Pair>) -> Vec<Vec<Pair>> {
    pairs
        .into_iter()
        .filter(|(a, b)| a != b)
        .take(MOST_PAIRS_ALONE)
        .map(|pair| vec![pair])
        .collect()
}

impl Foreman<'_, '_, '_, '_> {
    fn within_the_node(&mut self) -> Result<(), String> {
        let (scene, check) = (self.scene, self.check);
        // A GPU that breaks down is left out, and the rest start again.
        let mut earlier = usize::MAX;
        loop {
            let journal = scene.journal();
            let history = &journal.history;
            let crew = crew_of(history, check);
            if crew.len() < 2 || crew.iter().all(|gpu| is_whole(history, check, gpu)) {
                break;
            }
            if std::mem::replace(&mut earlier, crew.len()) == crew.len() {
                return Ok(());
            }
            let end = |rank: u16| {
                let gpu = crew[usize::from(rank)];
                Some(End { info: &gpu.info, wiring: history.wiring_of(&gpu.name)? })
            };
            let shares = |(a, b)| end(a).zip(end(b)).map(|(a, b)| a.shares(b)).unwrap_or_default();
            let count = u16::try_from(crew.len()).unwrap_or(0);
            let jobs = self.local_jobs(
                history,
                &crew,
                &topology::rounds(topology::tournament(count), shares),
                false,
            );
            drop(journal);
            self.carry_out(jobs, Duration::ZERO)?;
        }
        for pause in RETRY_PAUSES.into_iter().filter(|_| !scene.plan.only_measures()) {
            let journal = scene.journal();
            let history = &journal.history;
            let (crew, slow) = (crew_of(history, check), slow_pairs(history, check));
            if crew.len() < 2 || slow.is_empty() {
                break;
            }
            let rank = |number| {
                (0u16..)
                    .zip(&crew)
                    .find(|(_, gpu)| history.number_of(&gpu.name) == Some(number))
                    .map(|(rank, _)| rank)
            };
            let rounds = each_alone(slow.into_iter().filter_map(|(a, b)| rank(a).zip(rank(b))));
            let jobs = self.local_jobs(history, &crew, &rounds, true);
            drop(journal);
            scene.progress.say("Measuring slow pairs again, each alone");
            self.carry_out(jobs, pause)?;
        }
        Ok(())
    }

    fn across_ranks(&mut self, run: &Run) -> Result<(), String> {
        let (scene, check) = (self.scene, self.check);
        let own = crew_of(&scene.journal().history, check).first().map(|&gpu| gpu.clone());
        let (Some(gpu), Some(place), Some(keys)) = (own, &run.place, &run.credentials) else {
            return Ok(());
        };
        scene.progress.status(0, "waiting for the other ranks");
        let Some((hub, ranks)) = Hub::join(scene, place, keys, &gpu.info.uuid) else {
            return Ok(());
        };
        self.supervisor.hub = Some(hub);
        let across_hosts = ranks.iter().any(|rank| rank.host != ranks[0].host);
        let labels: Vec<u16> = (0..place.ranks).collect();
        let mut rounds = topology::rounds(topology::tournament(place.ranks), |_| Vec::new());
        for (look, pause) in [Duration::ZERO].into_iter().chain(RETRY_PAUSES).enumerate() {
            let job = Crew {
                fabric: true,
                across_hosts,
                ..self.job(place.rank, &labels, &rounds, look > 0)
            };
            self.carry_out(vec![(0, job)], pause)?;
            match self.slow_on_any_rank(place.rank, &labels) {
                Some(slow) if !slow.is_empty() => rounds = each_alone(slow),
                _ => break,
            }
        }
        self.supervisor.hub = None;
        Ok(())
    }

    /// Ranks may have different limits, and must still agree on what to measure again.
    fn slow_on_any_rank(&mut self, own: u16, labels: &[u16]) -> Option<BTreeSet<Pair>> {
        let journal = self.scene.journal();
        journal.history.jobs.last()?.rounds()?;
        let slow = slow_pairs(&journal.history, self.check);
        drop(journal);
        let row = labels.iter().map(|&other| slow.contains(&pair(own, other)).into()).collect();
        let meeting = self.supervisor.hub.as_mut()?.meet(self.scene, Token::Row(row));
        let flagged = |(&rank, token): (&u16, Token)| -> Vec<Pair> {
            let Token::Row(row) = token else { return Vec::new() };
            labels
                .iter()
                .zip(row)
                .filter(|&(_, flag)| flag > 0.0)
                .map(|(&other, _)| pair(rank, other))
                .collect()
        };
        Some(labels.iter().zip(meeting.offers).flat_map(flagged).collect())
    }

    /// Each with its GPU's lane.
    fn local_jobs(
        &self,
        history: &History,
        crew: &[&Device],
        rounds: &[Vec<Pair>],
        second_look: bool,
    ) -> Vec<(usize, Crew)> {
        let labels: Vec<u16> = crew.iter().filter_map(|gpu| history.number_of(&gpu.name)).collect();
        let lanes = crew
            .iter()
            .filter_map(|gpu| history.selected().position(|other| other.name == gpu.name));
        lanes
            .zip(0..)
            .map(|(lane, rank)| (lane, self.job(rank, &labels, rounds, second_look)))
            .collect()
    }

    fn job(&self, rank: u16, labels: &[u16], rounds: &[Vec<Pair>], second_look: bool) -> Crew {
        let all = &self.scene.plan.parameters;
        let Choice { tests, sampling } = match self.check.id {
            FABRIC_COPY => &all.fabric,
            MULTICAST => &all.multicast,
            _ => &all.peer_copy,
        };
        let round_with = |(other, _)| {
            (0..)
                .zip(rounds)
                .find(|(_, pairs)| pairs.contains(&pair(rank, other)))
                .map(|(round, _)| round)
        };
        Crew {
            tests: tests.iter().copied().collect(),
            sampling: *sampling,
            rank,
            labels: labels.iter().copied().collect(),
            rounds: (0..).zip(labels).map(round_with).collect(),
            round_count: rounds.len().try_into().unwrap_or(u16::MAX),
            second_look,
            ..Crew::default()
        }
    }

    fn carry_out(&mut self, jobs: Vec<(usize, Crew)>, pause: Duration) -> Result<(), String> {
        let (check, journal) = (self.check, self.scene.journal());
        let earlier = journal
            .history
            .jobs
            .iter()
            .filter(|job| job.check.id == check.id && *job.work != Work::Wiring);
        let attempt = earlier.map(|job| job.attempt).max().unwrap_or(0).saturating_add(1);
        drop(journal);
        for (lane, job) in jobs {
            self.supervisor.add(lane, Task { check, work: Work::Crew(job), attempt });
        }
        self.supervisor.run(pause)
    }
}
