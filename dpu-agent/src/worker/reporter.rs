//! A workload's line to whoever started it. An error means that the job is cancelled.

use std::time::{Duration, Instant};

use rackqual_shared::wire::agent::Response;
use rackqual_shared::wire::{Metric, Observation, Series, clip};

use super::Result;

/// Often enough to notice a cancellation, and seldom enough for the rshim link.
const HEARTBEAT: Duration = Duration::from_millis(100);

pub struct Reporter<'a> {
    send: &'a mut dyn FnMut(&Response) -> Result<()>,
    last: Option<(&'static str, Instant)>,
}

impl<'a> Reporter<'a> {
    pub fn new(send: &'a mut dyn FnMut(&Response) -> Result<()>) -> Self {
        Self { send, last: None }
    }

    /// Names the step that is about to start or is going on. Call it as often as you like.
    pub fn progress(&mut self, step: &'static str, done: f64) -> Result<()> {
        if self.last.is_some_and(|(last, when)| last == step && when.elapsed() < HEARTBEAT) {
            return Ok(());
        }
        self.last = Some((step, Instant::now()));
        (self.send)(&Response::Progress { step: clip(step), done })
    }

    pub fn observe(&mut self, observation: Observation) -> Result<()> {
        (self.send)(&Response::Observed(observation))
    }

    pub fn value(&mut self, name: &str, value: f64) -> Result<()> {
        self.observe(Observation::Metric(Metric { name: clip(name), value, spread: None }))
    }

    pub fn series(&mut self, name: &str, points: &[(u64, f64)]) -> Result<()> {
        Series::in_parts(name, points).try_for_each(|part| self.observe(Observation::Series(part)))
    }
}
