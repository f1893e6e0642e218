//! How a workload reports its steps and observations. An error means that the job is cancelled.

use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rackqual_shared::channel;
use rackqual_shared::wire::net::Cue;
use rackqual_shared::wire::task::{Awaits, Envelope, Instruction, Update};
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

/// Where a worker's updates go.
pub trait Sink {
    fn send(&mut self, update: Update) -> Result<()>;
}

impl Sink for &UnixStream {
    fn send(&mut self, update: Update) -> Result<()> {
        channel::send(*self, &update).map_err(Failure::software)
    }
}

/// A test's closure is given what a controller of revision 1 would get, which needs no unpacking.
#[cfg(test)]
impl<F: FnMut(&rackqual_shared::wire::agent::Response) -> Result<()>> Sink for F {
    fn send(&mut self, update: Update) -> Result<()> {
        crate::server::Revision::First.response(update).map_or(Ok(()), |response| self(&response))
    }
}

pub struct Reporter<'a> {
    cues: Option<&'a UnixStream>,
    sink: &'a mut dyn Sink,
    last: Option<((&'static str, Awaits), Instant)>,
}

impl<'a> Reporter<'a> {
    pub fn new(sink: &'a mut dyn Sink) -> Self {
        Self { sink, cues: None, last: None }
    }

    pub fn listening_to(self, socket: &'a UnixStream) -> Self {
        Self { cues: Some(socket), ..self }
    }

    /// Tells the job at the traffic's other end.
    pub fn cue(&mut self, cue: Cue) -> Result<()> {
        self.sink.send(Update::Cue(cue))
    }

    /// The other end's next cue, if one has come. It does not wait.
    pub fn heard(&mut self) -> Result<Option<Cue>> {
        let socket = self.cues.ok_or_else(out_of_turn)?;
        if recv(socket, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT) == Err(Errno::AGAIN) {
            return Ok(None);
        }
        match channel::receive(socket).map_err(Failure::software)? {
            Instruction::Cue(cue) => Ok(Some(cue)),
            _ => Err(out_of_turn()),
        }
    }

    pub fn await_cue(&mut self) -> Result<Cue> {
        self.cue_within(CUE_PATIENCE)?.ok_or_else(out_of_turn)
    }

    pub fn cue_within(&mut self, patience: Duration) -> Result<Option<Cue>> {
        let start = Instant::now();
        while start.elapsed() < patience {
            if let Some(cue) = self.heard()? {
                return Ok(Some(cue));
            }
            if start.elapsed() > HEARTBEAT {
                self.progress("waiting for the other end", 0.0)?;
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        self.heard()
    }

    pub fn await_ready(&mut self) -> Result<()> {
        (self.await_cue()? == Cue::Ready).then_some(()).ok_or_else(out_of_turn)
    }

    /// Names the step that is about to start or is going on. Call it as often as you like.
    /// Silence after it is blamed on software.
    pub fn progress(&mut self, step: &'static str, done: f64) -> Result<()> {
        self.step(step, done, Awaits::Software)
    }

    /// As `progress`, for a step in which silence means that the hardware has hung.
    pub fn hardware_progress(&mut self, step: &'static str, done: f64) -> Result<()> {
        self.step(step, done, Awaits::Hardware)
    }

    fn step(&mut self, name: &'static str, done: f64, awaits: Awaits) -> Result<()> {
        let step = (name, awaits);
        if self.last.is_some_and(|(last, when)| last == step && when.elapsed() < HEARTBEAT) {
            return Ok(());
        }
        self.last = Some((step, Instant::now()));
        self.sink.send(Update::Step { name: clip(name), done, awaits })
    }

    pub fn observe(&mut self, observation: Observation) -> Result<()> {
        self.pass_on(Envelope::from(&observation))
    }

    pub fn pass_on(&mut self, observation: Envelope) -> Result<()> {
        self.sink.send(Update::Observed(observation))
    }

    pub fn value(&mut self, name: &str, value: f64) -> Result<()> {
        self.observe(Observation::Metric(Metric { name: clip(name), value, spread: None }))
    }

    pub fn series(&mut self, name: &str, points: &[(u64, f64)]) -> Result<()> {
        Series::in_parts(name, points).try_for_each(|part| self.observe(Observation::Series(part)))
    }
}
