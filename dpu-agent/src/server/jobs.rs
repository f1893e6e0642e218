//! A worker process for each job, held to its deadline and stopped when nobody wants its results.

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use rackqual_shared::link::{Outgoing, Stream};
use rackqual_shared::wire::agent::{Reason, Refusal, Request, Response};
use rackqual_shared::wire::{Failure, FailureKind, Job, Name, Observation, clip};
use rackqual_shared::worker::{self, Patience, Worker};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::replies::Replies;
use super::trail::Trail;
use crate::worker::is_round;

const INVENTORY_DEADLINE: Duration = Duration::from_secs(30);
/// Enough for the worker of a controller that has just gone to be stopped.
const HANDOVER: Duration = Duration::from_secs(2);
const SET_UP_DEADLINES: u32 = 12;
const LEASE_CHECK: Duration = Duration::from_millis(100);

pub struct Jobs {
    worker_arguments: Vec<OsString>,
    job_turn: Mutex<()>,
    inventory_turn: Mutex<()>,
    /// A worker has outlived SIGKILL, and more would only pile up behind it.
    stuck: Cell<bool>,
    trail: RefCell<Trail>,
}

impl Jobs {
    pub fn new(worker_arguments: Vec<OsString>) -> Self {
        Self {
            worker_arguments,
            job_turn: Mutex::new(()),
            inventory_turn: Mutex::new(()),
            stuck: Cell::new(false),
            trail: Trail::new().into(),
        }
    }

    pub async fn wait_until_idle(&self) {
        drop(self.job_turn.lock().await);
    }

    /// For a request that changes nothing, and has one answer.
    pub async fn ask(&self, request: &Request) -> Result<Response, Refusal> {
        let busy = |_| Reason::BUSY.because("the card is busy with another inventory");
        let _turn =
            timeout(INVENTORY_DEADLINE / 3, self.inventory_turn.lock()).await.map_err(busy)?;
        let (worker, mut replies) = self.spawn(request)?;
        let answer = timeout(INVENTORY_DEADLINE, replies.recv()).await;
        let status = self.stop(worker).await;
        match answer {
            Ok(Some(response)) => Ok(response),
            Ok(None) => Err(Reason::FAILED.because(worker::died("the agent's", status))),
            Err(_) => Err(Reason::FAILED.because("DOCA or the driver gave no answer in 30 s")),
        }
    }

    /// Sends all but the outcome on `stream`.
    pub async fn run(
        &self,
        name: &str,
        job: Job,
        deadline_seconds: u32,
        stream: &mut Stream,
        leased: impl Fn() -> bool,
    ) -> Result<Result<(), Failure>, Refusal> {
        let busy = |_| Reason::BUSY.because("the card is busy with another job");
        let turn = timeout(HANDOVER, self.job_turn.lock()).await.map_err(busy)?;
        self.trail.borrow_mut().record(format_args!("job: {name}"));
        let (worker, mut replies) = self.spawn(&Request::Run { job, deadline_seconds })?;
        let Stream { outgoing: stream, incoming } = stream;
        let (cancelled, mut whole) = (stream.quic.stopped(), true);
        let pass_cues = async {
            while let Ok(cue @ Request::Cue(_)) = incoming.receive().await {
                worker.send(&cue);
            }
            std::future::pending().await
        };
        let lapse = async {
            while leased() {
                sleep(LEASE_CHECK).await;
            }
        };
        let outcome = tokio::select! {
            outcome = self.relay(&mut replies, deadline_seconds, stream, &mut whole) => outcome,
            never = pass_cues => never,
            _ = cancelled => Some(Err(Failure::software("the controller cancelled the job"))),
            () = lapse => Some(Err(Failure::new(FailureKind::AgentLost, "the lease lapsed"))),
        };
        if !whole {
            let _closed = stream.quic.reset(Reason::NO_LEASE.0.into());
        }
        let status = self.stop(worker).await;
        drop(turn);

        let outcome = outcome.unwrap_or_else(|| Err(worker::died("the agent's", status)));
        if let Err(failure) = &outcome {
            self.trail.borrow_mut().record(failure);
            let trace = self.trail.borrow().trace();
            let _gone = stream.send(&Response::Observed(Observation::Trace(trace))).await;
        }
        Ok(outcome)
    }

    /// `None` if the worker hung up. `whole` is false while the stream is in the middle of a frame.
    async fn relay(
        &self,
        replies: &mut Replies,
        deadline_seconds: u32,
        stream: &mut Outgoing,
        whole: &mut bool,
    ) -> Option<Result<(), Failure>> {
        let deadline = Duration::from_secs(deadline_seconds.into());
        let (mut step, mut done, mut missed): (Name, f64, u32) = (clip("starting"), 0.0, 0);
        loop {
            let reply = match timeout(deadline, replies.recv()).await {
                Ok(reply) => {
                    missed = 0;
                    reply?
                }
                Err(_) => {
                    missed += 1;
                    if let Some(failure) = silence(&step, missed, deadline_seconds) {
                        return Some(Err(failure));
                    }
                    // So that the controller knows that we are still waiting.
                    Response::Progress { step: step.clone(), done }
                }
            };
            match &reply {
                Response::Finished(outcome) => return Some(outcome.clone()),
                Response::Progress { step: next, done: share } => {
                    self.trail.borrow_mut().record(next);
                    (step, done) = (next.clone(), *share);
                }
                _ => {}
            }
            *whole = false;
            if let Err(error) = stream.send(&reply).await {
                return Some(Err(Failure::software(error)));
            }
            *whole = true;
        }
    }

    fn spawn(&self, request: &Request) -> Result<(Worker, Replies), Refusal> {
        if self.stuck.get() {
            return Err(Reason::FAILED
                .because("a worker outlived SIGKILL: the driver is stuck, so restart the card"));
        }
        // By the name that we were started under, which a launcher such as qemu can set.
        let mut command = Command::new(std::env::args_os().next().unwrap_or_default());
        command.args(&self.worker_arguments);
        let launched = Worker::launch(command)
            .and_then(|(worker, socket)| Ok((worker, Replies::new(socket)?)));
        let (worker, replies) = launched.map_err(|error| {
            Reason::FAILED.because(format_args!("cannot start a worker: {error}"))
        })?;
        worker.send(request);
        Ok((worker, replies))
    }

    async fn stop(&self, mut worker: Worker) -> Option<ExitStatus> {
        for pause in worker.stopping(Patience::USUAL) {
            sleep(pause).await;
        }
        let status = worker.status();
        self.stuck.set(self.stuck.get() || status.is_none());
        status
    }
}

/// Only silence in the middle of a round is evidence against the card. Drivers and tools may be slow.
fn silence(step: &str, missed: u32, deadline_seconds: u32) -> Option<Failure> {
    let kind = if is_round(step) { FailureKind::Hang } else { FailureKind::Software };
    let detail = format_args!("{step} gave no answer in {} s", missed * deadline_seconds);
    (is_round(step) || missed >= SET_UP_DEADLINES).then(|| Failure::new(kind, detail))
}
