//! One DPU's checks from first to last, through its agent. Each DPU has a thread for this.

use std::process::Command;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use rackqual_shared::link::{self, Client, Identity, LEASE_RENEWAL, LinkError};
use rackqual_shared::wire::agent::{Listening, Reason, Request, Response};
use rackqual_shared::wire::{Dpa, DpuInfo, Failure, FailureKind, Work};
use rackqual_shared::worker::{Patience, Worker};
use tokio::runtime::Runtime;
use tokio::time::sleep;

use super::schedule::Task;
use super::{RETRY_PAUSES, Scene};
use crate::catalogue::{Check, DPU_HEALTH, Subject};
use crate::dpu::{Credentials, Route};
use crate::journal::{AgentTrouble, Contact, Event, SetAside};
use crate::judge;

/// Beyond the deadline, which the agent enforces: time for it to stop a worker and say so.
const AGENT_GRACE: Duration = Duration::from_secs(15);
/// Twenty times what a healthy card sends.
const MOST_OBSERVATIONS: usize = 5000;

pub struct DpuRun<'a> {
    pub scene: &'a Scene<'a>,
    pub name: String,
    /// Of its progress bar.
    pub lane: usize,
}

enum Halt {
    /// The whole run is ending, which says why itself.
    Stopped,
    Link(LinkError),
}

impl From<LinkError> for Halt {
    fn from(error: LinkError) -> Self {
        Self::Link(error)
    }
}

impl DpuRun<'_> {
    pub fn execute(&self, route: &Route, credentials: Option<&Credentials>) {
        self.scene.progress.status(self.lane, "calling its agent");
        let outcome = match (route, credentials) {
            (Route::Remote(address), Some(credentials)) => self.call(*address, credentials),
            (Route::Remote(_), None) => Err(LinkError::local("there are no keys").into()),
            (Route::Own(worker), _) => self.through_own_agent(worker),
        };
        if let Err(Halt::Link(error)) = outcome {
            let reason =
                SetAside::Agent { trouble: AgentTrouble::of(&error), detail: error.to_string() };
            self.scene.journal().record(Event::SetAside { device: self.name.clone(), reason });
            self.scene.progress.set_aside(self.lane);
        }
    }

    fn through_own_agent(&self, worker: &[String]) -> Result<(), Halt> {
        let identity = Identity::generate().map_err(LinkError::local)?;
        let mut command = Command::new(std::env::current_exe().map_err(LinkError::local)?);
        command.args(["own-agent", &identity.key.to_string(), "--"]).args(worker);
        let (sender, news) = mpsc::channel::<Option<Listening>>();
        let agent = Worker::spawn(command, move |listening| drop(sender.send(listening)))
            .map_err(LinkError::local)?;
        let outcome = match news.recv_timeout(AGENT_GRACE) {
            Ok(Some(Listening { port, key })) => {
                self.call(([127, 0, 0, 1], port).into(), &Credentials::only(identity, key))
            }
            _ => Err(LinkError::local("the host's agent did not start").into()),
        };
        agent.stop(Patience::USUAL);
        outcome
    }

    fn call(&self, address: std::net::SocketAddr, credentials: &Credentials) -> Result<(), Halt> {
        let runtime = link::runtime().map_err(LinkError::local)?;
        let client = self.wait(&runtime, credentials.connect(address))?;
        let renew = async {
            while client.call(&Request::Lease).await.is_ok() {
                tokio::select! {
                    () = sleep(LEASE_RENEWAL) => {}
                    _ = client.connection.closed() => return,
                }
            }
        };
        thread::scope(|scope| {
            let outcome = self.wait(&runtime, client.call(&Request::Lease)).and_then(|()| {
                // On a thread of its own, so that a slow disk under the journal costs no lease.
                thread::Builder::new()
                    .spawn_scoped(scope, || runtime.block_on(renew))
                    .map_err(LinkError::local)?;
                self.qualify(&runtime, &client, credentials)
            });
            runtime.block_on(client.close());
            outcome
        })
    }

    fn qualify(
        &self,
        runtime: &Runtime,
        client: &Client,
        credentials: &Credentials,
    ) -> Result<(), Halt> {
        let info = self.wait(runtime, client.inventory())?;
        let contact = Contact {
            agent: client.hello.program.to_string(),
            key: client.agent_key.to_string(),
            pinned_serial: credentials.serial_of(client.agent_key),
            clock_skew_seconds: client.clock_skew_seconds,
            info: info.clone(),
        };
        self.scene.journal().record(Event::Contact { device: self.name.clone(), contact });

        let plan = self.scene.plan;
        let tasks = |check: &'static Check, attempt| {
            plan.tasks(check, attempt).filter(|task| applies(&task.work, &info))
        };
        let health = plan.terms.checks_on(Subject::Dpu).find(|check| check.id == DPU_HEALTH);
        let signals = health.map(|check| Task { check, work: Work::DpuSignals, attempt: 1 });
        let run = |task: Task| self.run_job(runtime, client, &task);

        signals
            .clone()
            .into_iter()
            .chain(plan.terms.checks_on(Subject::Dpu).flat_map(|check| tasks(check, 1)))
            .try_for_each(run)?;
        for (attempt, pause) in (2..).zip(RETRY_PAUSES) {
            let mut doubts = judge::doubts(&self.scene.journal().history, Subject::Dpu);
            doubts.retain(|doubt| doubt.device == self.name);
            if doubts.is_empty() {
                break;
            }
            self.wait(runtime, async {
                sleep(pause).await;
                Ok(())
            })?;
            doubts.iter().flat_map(|doubt| tasks(doubt.check, attempt)).try_for_each(run)?;
        }
        signals.map_or(Ok(()), run)?;
        self.scene.progress.done(self.lane);
        Ok(())
    }

    fn run_job(&self, runtime: &Runtime, client: &Client, task: &Task) -> Result<(), Halt> {
        let Scene { deadline, progress, .. } = *self.scene;
        let (id, job) = self.scene.journal().start(&self.name, task);
        self.scene.journal().sync();
        let started = Instant::now();
        let follow = || -> Result<Result<(), Failure>, Halt> {
            let seconds = deadline.as_secs().try_into().unwrap_or(u32::MAX);
            let mut stream = self.wait(runtime, client.start(job, seconds))?;
            let mut observations = 0..MOST_OBSERVATIONS;
            loop {
                match self.wait(runtime, client.next(&mut stream, deadline + AGENT_GRACE))? {
                    Response::Progress { step, done } => {
                        progress.step(self.lane, task, &step, done)
                    }
                    Response::Observed(observation)
                        if observations.next().is_some() && task.check.can_record(&observation) =>
                    {
                        self.scene.journal().record(Event::Observation { id, observation });
                    }
                    Response::Finished(outcome) => return Ok(outcome),
                    _ => {
                        return Ok(Err(Failure::software(
                            "the agent sent what this rackqual cannot record",
                        )));
                    }
                }
            }
        };
        let (failure, halt) = match follow() {
            // Its other checks would only get in the way of whoever has the card.
            Ok(Err(failure)) if failure.kind == FailureKind::Busy => {
                let refusal = Reason::BUSY.because(&failure);
                (Some(failure), Some(refusal.into()))
            }
            Ok(outcome) => (outcome.err(), None),
            Err(Halt::Stopped) => return Err(Halt::Stopped),
            Err(Halt::Link(LinkError::Refused(refusal))) if refusal.code != Reason::NO_LEASE => {
                (Some(Failure::software(refusal)), None)
            }
            Err(Halt::Link(error @ LinkError::Version(_))) => {
                (Some(Failure::software(error)), None)
            }
            Err(Halt::Link(error)) => {
                (Some(Failure::new(FailureKind::AgentLost, &error)), Some(error))
            }
        };
        progress.finished(self.lane, task, started.elapsed().as_secs_f64(), failure.as_ref());
        self.scene.journal().record(Event::Finish { id, failure });
        halt.map_or(Ok(()), |error| Err(error.into()))
    }

    /// Gives up when the run is stopped.
    fn wait<T>(
        &self,
        runtime: &Runtime,
        action: impl Future<Output = Result<T, LinkError>>,
    ) -> Result<T, Halt> {
        let stopped = async {
            while self.scene.reason_to_stop().is_none() {
                sleep(Duration::from_millis(50)).await;
            }
        };
        runtime.block_on(async {
            tokio::select! {
                biased;
                () = stopped => Err(Halt::Stopped),
                outcome = action => Ok(outcome?),
            }
        })
    }
}

/// The judge gives the reason for what is left out.
fn applies(work: &Work, info: &DpuInfo) -> bool {
    match work {
        Work::ArmMemory(_) => info.on_arm,
        _ => info.dpa == Dpa::Ready,
    }
}
