//! A workload's line to whoever started it. An error means that the job is cancelled.

use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rackqual_shared::channel;
use rackqual_shared::wire::agent::{Request, Response};
use rackqual_shared::wire::net::Cue;
use rackqual_shared::wire::{Failure, Metric, Observation, Series, clip};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use super::Result;

/// Often enough to notice a cancellation, and seldom enough for the rshim link.
const HEARTBEAT: Duration = Duration::from_millis(100);

/// Longer than the other end may take to start its driver.
pub const CUE_PATIENCE: Duration = Duration::from_secs(150);

pub fn out_of_turn() -> Failure {
    Failure::software("the traffic's other end was silent, or spoke out of turn")
}

pub struct Reporter<'a> {
    cues: Option<&'a UnixStream>,
    send: &'a mut dyn FnMut(&Response) -> Result<()>,
    last: Option<(&'static str, Instant)>,
}

impl<'a> Reporter<'a> {
    pub fn new(send: &'a mut dyn FnMut(&Response) -> Result<()>) -> Self {
        Self { send, cues: None, last: None }
    }

    pub fn listening_to(self, socket: &'a UnixStream) -> Self {
        Self { cues: Some(socket), ..self }
    }

    /// Tells the job at the traffic's other end.
    pub fn cue(&mut self, cue: Cue) -> Result<()> {
        (self.send)(&Response::Cue(cue))
    }

    /// Does not wait.
    pub fn heard(&mut self) -> Result<Option<Cue>> {
        let socket = self.cues.ok_or_else(out_of_turn)?;
        if recv(socket, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT) == Err(Errno::AGAIN) {
            return Ok(None);
        }
        match channel::receive(socket).map_err(Failure::software)? {
            Request::Cue(cue) => Ok(Some(cue)),
            _ => Err(out_of_turn()),
        }
    }

    pub fn await_cue(&mut self) -> Result<Cue> {
        let start = Instant::now();
        while start.elapsed() < CUE_PATIENCE {
            if let Some(cue) = self.heard()? {
                return Ok(cue);
            }
            if start.elapsed() > HEARTBEAT {
                self.progress("waiting for the other end", 0.0)?;
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        Err(out_of_turn())
    }

    pub fn await_ready(&mut self) -> Result<()> {
        (self.await_cue()? == Cue::Ready).then_some(()).ok_or_else(out_of_turn)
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
