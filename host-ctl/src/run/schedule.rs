//! Which job may start now. It knows nothing of processes or clocks.

use std::hash::{DefaultHasher, Hash, Hasher};

use rackqual_shared::wire::{Job, Work};

use crate::catalogue::Check;

#[derive(Clone)]
pub struct Task {
    pub check: &'static Check,
    pub work: Work,
    pub attempt: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    OwnDevice,
    /// No other GPU may use the same path to host memory.
    OwnHostPath,
    /// Starts on every GPU at once, when all else is done.
    Everyone,
}

impl Task {
    pub fn need(&self) -> Need {
        match self.work {
            Work::HostCopy(_) | Work::Latency(_) | Work::Queue(_) | Work::Puts(_) => {
                Need::OwnHostPath
            }
            Work::ExactHost { tests: ..=0xff, .. } => Need::OwnHostPath,
            Work::ContendedCopy(_)
            | Work::PeerPuts(..)
            | Work::ExactHost { .. }
            | Work::Crew(_) => Need::Everyone,
            _ => Need::OwnDevice,
        }
    }

    /// The same for the same `--seed` in whatever order jobs start, and different for every job
    /// but the two ends of some traffic.
    pub fn job(&self, run_seed: u64, device: &str) -> Job {
        let mut hasher = DefaultHasher::new();
        (run_seed, device, self.check.id, self.need() == Need::Everyone, self.attempt)
            .hash(&mut hasher);
        // JSON readers keep 53 bits.
        Job { seed: hasher.finish() >> 11, work: self.work.clone() }
    }
}

/// GPUs on one NUMA node share its memory channels and root complex, and so any switch below
/// them. Where the node is hidden, as in many virtual machines, sharing must be assumed.
pub fn share_host_path(a: Option<u32>, b: Option<u32>) -> bool {
    a.is_none() || b.is_none() || a == b
}

struct Lane {
    numa_node: Option<u32>,
    pending: Vec<Task>,
    running: Option<Need>,
}

pub struct Schedule(Vec<Lane>);

impl Schedule {
    pub fn new(numa_nodes: impl Iterator<Item = Option<u32>>) -> Self {
        Self(
            numa_nodes
                .map(|numa_node| Lane { numa_node, pending: Vec::new(), running: None })
                .collect(),
        )
    }

    pub fn add(&mut self, gpu: usize, task: Task) {
        self.0[gpu].pending.push(task);
    }

    pub fn pending(&self, gpu: usize) -> usize {
        self.0[gpu].pending.len()
    }

    pub fn finish(&mut self, gpu: usize) {
        self.0[gpu].running = None;
    }

    pub fn abandon(&mut self, gpu: usize) {
        self.0[gpu].pending.clear();
    }

    pub fn is_done(&self) -> bool {
        self.0.iter().all(|lane| lane.pending.is_empty() && lane.running.is_none())
    }

    /// Marks as running, and gives, every task that can start on the GPUs that are `ready`.
    pub fn start(&mut self, ready: impl Fn(usize) -> bool) -> Vec<(usize, Task)> {
        let all_together = self.0.iter().enumerate().all(|(gpu, lane)| {
            lane.running.is_none()
                && lane.pending.iter().all(|task| task.need() == Need::Everyone && ready(gpu))
        });
        let mut started = Vec::new();
        for gpu in (0..self.0.len()).filter(|&gpu| ready(gpu)) {
            let lane = &self.0[gpu];
            let path_taken = self.0.iter().any(|other| {
                other.running == Some(Need::OwnHostPath)
                    && share_host_path(other.numa_node, lane.numa_node)
            });
            let next = lane.pending.iter().position(|task| match task.need() {
                Need::OwnDevice => true,
                Need::OwnHostPath => !path_taken,
                Need::Everyone => all_together,
            });
            if let (None, Some(index)) = (lane.running, next) {
                let task = self.0[gpu].pending.remove(index);
                self.0[gpu].running = Some(task.need());
                started.push((gpu, task));
            }
        }
        started
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalogue::{CHECKS, Parameters};

    /// Host copies alone, then together, and the HBM check.
    fn schedule(numa_nodes: &[Option<u32>]) -> Schedule {
        let mut schedule = Schedule::new(numa_nodes.iter().copied());
        for gpu in 0..numa_nodes.len() {
            for check in &CHECKS[..2] {
                for work in (check.work)(&Parameters::default()) {
                    schedule.add(gpu, Task { check, work, attempt: 1 });
                }
            }
        }
        schedule
    }

    /// Starts what can start and finishes it. A letter a GPU: alone, together, HBM or idle.
    fn wave(schedule: &mut Schedule, ready: impl Fn(usize) -> bool) -> String {
        let mut letters = vec!['.'; schedule.0.len()];
        for (gpu, task) in schedule.start(ready) {
            letters[gpu] = match task.need() {
                Need::OwnHostPath => 'a',
                Need::Everyone => 't',
                Need::OwnDevice => 'h',
            };
            schedule.finish(gpu);
        }
        letters.into_iter().collect()
    }

    #[test]
    fn gpus_run_side_by_side_unless_they_share_a_path() {
        let mut schedule = schedule(&[Some(0), Some(0), Some(1), Some(1)]);
        let waves: Vec<String> = (0..3).map(|_| wave(&mut schedule, |_| true)).collect();
        assert_eq!(waves, ["ahah", "haha", "tttt"]);
        assert!(schedule.is_done());
    }

    #[test]
    fn a_hidden_topology_counts_as_shared() {
        assert_eq!(wave(&mut schedule(&[None, None, Some(1)]), |_| true), "ahh");
    }

    #[test]
    fn contention_waits_for_a_late_gpu_but_not_for_a_lost_one() {
        let mut schedule = schedule(&[Some(0), Some(1)]);
        let waves: Vec<String> = (0..3).map(|_| wave(&mut schedule, |gpu| gpu == 0)).collect();
        assert_eq!(waves, ["a.", "h.", ".."]);
        schedule.abandon(1);
        assert_eq!(wave(&mut schedule, |gpu| gpu == 0), "t.");
    }
}
