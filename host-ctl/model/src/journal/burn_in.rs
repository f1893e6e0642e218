//! What a burn-in has done so far. Its jobs are forgotten once they have nothing more to say.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::JobHistory;
use crate::catalogue::Role;
use crate::observations::{METRIC, RECEIVED, TEMPERATURE};
use crate::record::Record;

/// In the order of a cycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Gpus,
    HostLinks,
    PeerLinks,
    Dpas,
    SendQueues,
    Together,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Phase {
    pub stage: Stage,
    pub seconds: f64,
    /// What the burn-in has yet to do.
    pub seconds_left: f64,
    /// Each device that saw its load through, with its seconds.
    pub loaded: Vec<(String, f64)>,
    /// Those that should have, and did not.
    pub absent: Vec<String>,
}

/// One device's, over every phase.
#[derive(Default)]
pub struct Totals {
    pub seconds: f64,
    pub missed_seconds: f64,
    /// The sum of each metric that its jobs gave.
    pub sums: BTreeMap<String, f64>,
    pub frames: Option<f64>,
    pub hottest: Option<f64>,
}

#[derive(Default)]
pub struct BurnIn {
    pub phases: u32,
    pub seconds: f64,
    pub last: Option<Phase>,
    pub totals: BTreeMap<String, Totals>,
}

impl BurnIn {
    pub fn is_done(&self) -> bool {
        self.last.as_ref().is_some_and(|phase| phase.seconds_left <= 0.0)
    }

    pub fn of(&self, device: &str) -> &Totals {
        static NOTHING: Totals = Totals {
            seconds: 0.0,
            missed_seconds: 0.0,
            sums: BTreeMap::new(),
            frames: None,
            hottest: None,
        };
        self.totals.get(device).unwrap_or(&NOTHING)
    }

    pub fn observe(&mut self, device: &str, observation: &Record) {
        let totals = self.totals.entry(device.into()).or_default();
        if let Some(metric) = observation.get(&METRIC) {
            *totals.sums.entry(metric.name.to_string()).or_default() += metric.value;
        } else if let Some(tally) = observation.get(&RECEIVED) {
            *totals.frames.get_or_insert(0.0) += tally.intact as f64;
        } else if let Some(sensor) = observation.get(&TEMPERATURE) {
            totals.hottest = Some(totals.hottest.unwrap_or(f64::MIN).max(sensor.celsius));
        }
    }

    pub fn end_phase(&mut self, phase: Phase, jobs: &mut Vec<JobHistory>) {
        for (device, seconds) in &phase.loaded {
            self.totals.entry(device.clone()).or_default().seconds += seconds;
        }
        for device in &phase.absent {
            self.totals.entry(device.clone()).or_default().missed_seconds += phase.seconds;
        }
        self.seconds += phase.seconds;
        (self.phases, self.last) = (self.phases.saturating_add(1), Some(phase));
        forget_sound_jobs(jobs);
    }
}

/// Keeps each device's last cycle, all that went wrong, and the first and last readings of counters
/// between one resumption and the next.
fn forget_sound_jobs(jobs: &mut Vec<JobHistory>) {
    const CYCLE: u32 = 6;
    let mut turns: HashMap<(&str, u32), Vec<&JobHistory>> = HashMap::new();
    let mut readings: HashMap<(&str, &str, usize), Vec<usize>> = HashMap::new();
    let mut latest: HashMap<&str, u32> = HashMap::new();
    for job in jobs.iter() {
        if job.check.role == Role::BurnIn {
            turns.entry((&job.device, job.attempt)).or_default().push(job);
            latest.insert(&job.device, job.attempt);
        } else if job.work.is_reading() && job.ended_well() && !job.saw_a_fault() {
            readings.entry((job.check.id, &job.device, job.resumes)).or_default().push(job.id);
        }
    }
    let mut done_with: HashSet<usize> =
        readings.values().filter_map(|ids| ids.get(1..ids.len() - 1)).flatten().copied().collect();
    for ((device, attempt), turn) in turns {
        let is_sound = |job: &&JobHistory| {
            job.ended_well() && !job.saw_a_fault() && job.messages() == turn[0].messages()
        };
        if attempt.saturating_add(CYCLE) <= latest[device] && turn.iter().all(is_sound) {
            done_with.extend(turn.iter().map(|job| job.id));
        }
    }
    jobs.retain(|job| !done_with.contains(&job.id));
}
