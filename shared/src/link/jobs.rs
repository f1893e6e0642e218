//! Runs tasks on an agent of any revision. With one of revision 1, each message is translated.

use std::time::Duration;

use super::client::{ANSWER_TIMEOUT, explain, out_of_turn};
use super::{Client, Incoming, LinkError, Outgoing, Stream};
use crate::wire::agent::{Request, Response, Workload};
use crate::wire::task::{Awaits, Envelope, Instruction, Task, Update};
use crate::wire::{Job, UNKNOWN_WORKLOAD, Work};

impl Client {
    /// Whether the agent can run the workload of this name and version.
    pub async fn knows(&self, name: &str, version: u16) -> Result<bool, LinkError> {
        if !self.speaks_envelopes() {
            let bit = Work::bit_of(name, version);
            return Ok(bit.is_some_and(|bit| self.hello.workloads & bit != 0));
        }
        let workloads = self.workloads.get_or_try_init(|| self.list_workloads()).await?;
        Ok(workloads.iter().any(|known| known.name == name && known.version == version))
    }

    /// Gives the job's stream, for `update` and `instruct`. Dropping it cancels the job.
    /// The error is `Version` if the agent does not know the workload at this version.
    pub async fn begin(&self, task: &Task, deadline_seconds: u32) -> Result<Stream, LinkError> {
        let Envelope { name, version, .. } = &task.work;
        if !self.knows(name, *version).await? {
            return Err(LinkError::Version(format!(
                "agent {} {UNKNOWN_WORKLOAD} ({name}, version {version})",
                self.hello.program
            )));
        }
        let request = if self.speaks_envelopes() {
            Request::Start { task: task.clone(), deadline_seconds }
        } else {
            Request::Run { job: Job::try_from(task).map_err(LinkError::local)?, deadline_seconds }
        };
        self.open(&request).await
    }

    /// The job's next update. The agent holds its worker to the deadline, and repeats the current
    /// step after each deadline that it goes on waiting, so `patience` must be longer than that.
    ///
    /// After an error, or if the future is dropped part way, drop the stream too.
    pub async fn update(
        &self,
        incoming: &mut Incoming,
        patience: Duration,
    ) -> Result<Update, LinkError> {
        Ok(match self.next(incoming, patience).await? {
            Response::Update(update) => update,
            // Revision 1 does not say what a step awaits. Its agent reports a hang by itself.
            Response::Progress { step, done } => {
                Update::Step { name: step, done, awaits: Awaits::Software }
            }
            Response::Observed(observation) => Update::Observed(Envelope::from(&observation)),
            Response::Cue(cue) => Update::Cue(cue),
            Response::Finished(outcome) => Update::Finished(outcome),
            _ => return Err(out_of_turn()),
        })
    }

    /// Passes an instruction to the job's worker. An agent of revision 1 takes only cues, and the
    /// error for any other is `Version`.
    pub async fn instruct(
        &self,
        outgoing: &mut Outgoing,
        instruction: &Instruction,
    ) -> Result<(), LinkError> {
        let request = match instruction {
            _ if self.speaks_envelopes() => Request::Instruct(instruction.clone()),
            Instruction::Cue(cue) => Request::Cue(cue.clone()),
            _ => {
                let program = &self.hello.program;
                return Err(LinkError::Version(format!("agent {program} has no barriers")));
            }
        };
        outgoing.send(&request).await.map_err(|error| explain(&self.connection, &error))
    }

    fn speaks_envelopes(&self) -> bool {
        self.hello.common_revision() >= Some(2)
    }

    async fn list_workloads(&self) -> Result<Vec<Workload>, LinkError> {
        let mut stream = self.open(&Request::Workloads).await?;
        match self.next(&mut stream.incoming, ANSWER_TIMEOUT).await? {
            Response::Workloads(workloads) => Ok(workloads.to_vec()),
            _ => Err(out_of_turn()),
        }
    }
}
