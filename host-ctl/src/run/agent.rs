//! Jobs on agents: calling one, keeping its lease, and recording what it says.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::mpsc;
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use rackqual_shared::link::{Client, Identity, Incoming, LEASE_RENEWAL, LinkError, Stream};
use rackqual_shared::wire::agent::{Listening, Reason, Request, Response};
use rackqual_shared::wire::{Failure, FailureKind, Job, Work};
use rackqual_shared::worker::{Patience, Worker};
use tokio::runtime::Runtime;
use tokio::time::sleep;

use super::Scene;
use super::schedule::Task;
use crate::dpu::{Credentials, Route};
use crate::journal::{AgentTrouble, Event, SetAside};

/// Beyond the deadline, which the agent enforces: time for it to stop a worker and say so.
const AGENT_GRACE: Duration = Duration::from_secs(15);
/// Twenty times what a healthy card sends, and twice the largest sweep.
const MOST_OBSERVATIONS: usize = 5000;

/// The work on one device, which may take two agents.
pub struct Caller<'a, 'b> {
    pub scene: &'a Scene<'b>,
    pub name: &'a str,
    /// Of its progress bar.
    pub lane: usize,
    credentials: Option<&'a Credentials>,
    runtime: Runtime,
}

pub enum Halt {
    /// The whole run is ending, which says why itself.
    Stopped,
    Link(LinkError),
    SetAside(SetAside),
}

impl From<LinkError> for Halt {
    fn from(error: LinkError) -> Self {
        Self::Link(error)
    }
}

/// What to do with an agent, and with the keys that it was called with.
type Business<'a> = &'a mut dyn FnMut(&Client, &Credentials) -> Result<(), Halt>;

impl<'a, 'b> Caller<'a, 'b> {
    /// Sets the device aside if `work` halts.
    pub fn execute(
        scene: &'a Scene<'b>,
        name: &'a str,
        lane: usize,
        credentials: Option<&'a Credentials>,
        work: impl FnOnce(&Self) -> Result<(), Halt>,
    ) {
        scene.progress.status(lane, "calling its agent");
        let runtime =
            rackqual_shared::link::runtime().map_err(|error| LinkError::local(error).into());
        let reason = match runtime
            .and_then(|runtime| work(&Self { scene, name, lane, credentials, runtime }))
        {
            Ok(()) => return scene.progress.done(lane),
            Err(Halt::Stopped) => return,
            Err(Halt::SetAside(reason)) => reason,
            Err(Halt::Link(error)) => {
                SetAside::Agent { trouble: AgentTrouble::of(&error), detail: error.to_string() }
            }
        };
        scene.journal().record(Event::SetAside { device: name.into(), reason });
        scene.progress.set_aside(lane);
    }

    pub fn with_agent(&self, route: &Route, business: Business) -> Result<(), Halt> {
        match (route, self.credentials) {
            (Route::Remote(address), Some(credentials)) => {
                self.call(*address, credentials, business)
            }
            (Route::Remote(_), None) => Err(LinkError::local("there are no keys").into()),
            (Route::Own(worker), _) => self.through_own_agent(worker, business),
        }
    }

    fn through_own_agent(&self, worker: &[String], business: Business) -> Result<(), Halt> {
        let identity = Identity::generate().map_err(LinkError::local)?;
        let mut command = Command::new(std::env::current_exe().map_err(LinkError::local)?);
        command.args(["own-agent", &identity.key.to_string(), "--"]).args(worker);
        let (sender, news) = mpsc::channel::<Option<Listening>>();
        let agent = Worker::spawn(command, move |listening| drop(sender.send(listening)))
            .map_err(LinkError::local)?;
        let outcome = match news.recv_timeout(AGENT_GRACE) {
            Ok(Some(Listening { port, key })) => self.call(
                ([127, 0, 0, 1], port).into(),
                &Credentials::only(identity, key),
                business,
            ),
            _ => Err(LinkError::local("the host's agent did not start").into()),
        };
        agent.stop(Patience::USUAL);
        outcome
    }

    fn call(
        &self,
        address: SocketAddr,
        credentials: &Credentials,
        business: Business,
    ) -> Result<(), Halt> {
        let client = self.wait(credentials.connect(address))?;
        let renew = async {
            while client.call(&Request::Lease).await.is_ok() {
                tokio::select! {
                    () = sleep(LEASE_RENEWAL) => {}
                    _ = client.connection.closed() => return,
                }
            }
        };
        thread::scope(|scope| {
            let outcome = self.wait(client.call(&Request::Lease)).and_then(|()| {
                // On a thread of its own, so that a slow disk under the journal costs no lease.
                thread::Builder::new()
                    .spawn_scoped(scope, || self.runtime.block_on(renew))
                    .map_err(LinkError::local)?;
                business(&client, credentials)
            });
            self.runtime.block_on(client.close());
            outcome
        })
    }

    /// One job, or the two ends of some traffic. When one fails, the other is cancelled.
    pub fn run(&self, ends: &[(&Client, Task)]) -> Result<(), Halt> {
        // Counters are read afresh in every sitting.
        let is_done = |(_, task): &(_, Task)| {
            task.work != Work::DpuSignals && self.scene.journal().history.has_run(self.name, task)
        };
        if ends.iter().all(is_done) {
            return Ok(());
        }
        let start = |(_, task): &(_, Task)| self.scene.journal().start(self.name, task);
        let jobs: Vec<(usize, Job)> = ends.iter().map(start).collect();
        self.scene.journal().sync();
        let (started, mut speaker) = (Instant::now(), 0);
        let (failure, halt) = match self.follow(ends, &jobs, &mut speaker) {
            // Its other checks would only get in the way of whoever has the card.
            Ok(Err(failure)) if failure.kind == FailureKind::Busy => {
                let refusal = Reason::BUSY.because(&failure);
                (Some(failure), Some(refusal.into()))
            }
            Ok(outcome) => (outcome.err(), None),
            Err(Halt::Link(LinkError::Refused(refusal))) if refusal.code != Reason::NO_LEASE => {
                (Some(Failure::software(refusal)), None)
            }
            Err(Halt::Link(error @ LinkError::Version(_))) => {
                (Some(Failure::software(error)), None)
            }
            Err(Halt::Link(error)) => {
                (Some(Failure::new(FailureKind::AgentLost, &error)), Some(error))
            }
            Err(halt) => return Err(halt),
        };
        self.scene.progress.finished(
            self.lane,
            &ends[speaker].1,
            started.elapsed().as_secs_f64(),
            failure.as_ref(),
        );
        for (end, &(id, _)) in jobs.iter().enumerate() {
            self.scene
                .journal()
                .record(Event::Finish { id, failure: failure.clone().filter(|_| end == speaker) });
        }
        halt.map_or(Ok(()), |error| Err(error.into()))
    }

    /// `speaker` is left at the end that the outcome came from.
    fn follow(
        &self,
        ends: &[(&Client, Task)],
        jobs: &[(usize, Job)],
        speaker: &mut usize,
    ) -> Result<Result<(), Failure>, Halt> {
        let Scene { deadline, progress, .. } = *self.scene;
        // Kept between turns, since a frame that is half read cannot be given up.
        let listen = |end: usize, mut incoming: Incoming| {
            Box::pin(async move {
                (ends[end].0.next(&mut incoming, deadline + AGENT_GRACE).await, incoming)
            })
        };
        let (mut mouths, mut ears) = (Vec::new(), Vec::new());
        for (end, ((client, _), (_, job))) in ends.iter().zip(jobs).enumerate() {
            *speaker = end;
            let seconds = deadline.as_secs().try_into().unwrap_or(u32::MAX);
            let Stream { outgoing, incoming } = self.wait(client.start(job.clone(), seconds))?;
            mouths.push(outgoing);
            ears.push((end, listen(end, incoming)));
        }
        let mut observations = 0..MOST_OBSERVATIONS;
        while !ears.is_empty() {
            let (index, (response, incoming)) = self.wait(poll_fn(|context| {
                let heard = ears.iter_mut().enumerate().find_map(|(index, (_, ear))| {
                    match ear.as_mut().poll(context) {
                        Poll::Ready(heard) => Some((index, heard)),
                        Poll::Pending => None,
                    }
                });
                heard.map_or(Poll::Pending, |heard| Poll::Ready(Ok(heard)))
            }))?;
            *speaker = ears.remove(index).0;
            let (task, id) = (&ends[*speaker].1, jobs[*speaker].0);
            match response? {
                Response::Progress { step, done } if *speaker == 0 => {
                    progress.step(self.lane, task, &step, done)
                }
                Response::Progress { .. } => {}
                Response::Observed(observation)
                    if observations.next().is_some() && task.check.can_record(&observation) =>
                {
                    self.scene.journal().record(Event::Observation { id, observation });
                }
                // If the other end has gone, its own stream says why.
                Response::Cue(cue) if ends.len() == 2 => {
                    let _gone = self
                        .wait(async { Ok(mouths[1 - *speaker].send(&Request::Cue(cue)).await) })?;
                }
                Response::Finished(Ok(())) => continue,
                Response::Finished(failed) => return Ok(failed),
                _ => {
                    return Ok(Err(Failure::software(
                        "the agent sent what this rackqual cannot record",
                    )));
                }
            }
            ears.push((*speaker, listen(*speaker, incoming)));
        }
        Ok(Ok(()))
    }

    pub fn pause(&self, time: Duration) -> Result<(), Halt> {
        self.wait(async {
            sleep(time).await;
            Ok(())
        })
    }

    /// Gives up when the run is stopped.
    pub fn wait<T>(&self, action: impl Future<Output = Result<T, LinkError>>) -> Result<T, Halt> {
        let stopped = async {
            while self.scene.reason_to_stop().is_none() {
                sleep(Duration::from_millis(50)).await;
            }
        };
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = stopped => Err(Halt::Stopped),
                outcome = action => Ok(outcome?),
            }
        })
    }
}
