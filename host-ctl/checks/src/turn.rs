//! What a check is shown when it is asked for jobs.

use rackqual_judge::{Case, Judge};
use rackqual_model::catalogue::{Spec, Subject};
use rackqual_model::codes::Code;
use rackqual_model::job::{Agents, Claim, Executor, Job, Participant, Purpose};
use rackqual_model::journal::{History, JobHistory};
use rackqual_model::machine::{NODE, Part};
use rackqual_model::record::Record;

use crate::Plan;

#[derive(Clone)]
pub struct Turn<'a> {
    /// It has the history and the machine, and says how each result stands so far.
    pub judge: &'a Judge<'a>,
    pub plan: &'a Plan,
    pub agents: &'a Agents,
    pub check: &'static Spec,
    /// Those that the jobs are wanted for.
    pub parts: Vec<&'a Part<'a>>,
    /// 1, and higher for each retest.
    pub attempt: u32,
    /// How many batches of follow-up work the check has given since the run began or was resumed.
    pub round: u32,
}

impl<'a> Turn<'a> {
    pub fn history(&self) -> &'a History {
        self.judge.history
    }

    pub fn case(&self, part: &'a Part<'a>) -> Case<'a> {
        self.judge.case(self.check, part)
    }

    /// The check's jobs so far, on any part.
    pub fn earlier_jobs(&self) -> impl DoubleEndedIterator<Item = &'a JobHistory> + use<'a> {
        let check = self.check;
        self.history().jobs.iter().filter(move |job| job.check.id == check.id)
    }

    pub fn parts_of(&self, subject: Subject) -> impl Iterator<Item = &'a Part<'a>> {
        self.parts.iter().copied().filter(move |part| part.subject() == Some(subject))
    }

    /// The same turn, for fewer parts.
    pub fn only(&self, keep: impl Fn(&'a Part<'a>) -> bool) -> Self {
        Self { parts: self.parts.iter().copied().filter(|part| keep(part)).collect(), ..*self }
    }

    /// The same turn, for the parts whose result is doubtful or has this finding of slowness.
    pub fn only_doubtful_or(&self, slow: Code) -> Self {
        self.only_doubtful_or_any(&[slow])
    }

    pub fn only_doubtful_or_any(&self, slow: &[Code]) -> Self {
        self.only(|part| {
            let case = self.case(part);
            case.doubtful_result().is_some()
                || case.assess().findings.iter().any(|it| slow.contains(&it.code))
        })
    }

    pub fn as_attempt(&self, attempt: u32) -> Self {
        Self { attempt, ..self.clone() }
    }

    pub fn job(&self, participants: Vec<Participant>) -> Job {
        Job::new(Purpose::Check { check: self.check, attempt: self.attempt }, participants)
    }

    /// A job for each GPU. They may all run at once.
    pub fn on_each_gpu(&self, work: Record) -> Vec<Job> {
        let job = |gpu: &Part| self.job(vec![Participant::on_gpu(gpu.name, work.clone())]);
        self.parts_of(Subject::Gpu).map(job).collect()
    }

    /// The same, for work that crosses the host link. GPUs that share a path take turns.
    pub fn on_each_host_link(&self, work: Record) -> Vec<Job> {
        let jobs = self.on_each_gpu(work).into_iter().zip(self.parts_of(Subject::Gpu));
        jobs.map(|(job, gpu)| job.claiming(Claim::HostPath(gpu.numa_node))).collect()
    }

    /// One job that these GPUs start together, each with its own work.
    pub fn together(&self, gpus: impl IntoIterator<Item = (&'a Part<'a>, Record)>) -> Job {
        let participants = gpus.into_iter().map(|(gpu, work)| Participant::on_gpu(gpu.name, work));
        self.job(participants.collect()).claiming(Claim::EveryGpu)
    }

    /// A job for the agent of each DPU.
    pub fn on_each_dpu(&self, work: Record) -> Vec<Job> {
        let job = |dpu: &Part| {
            let executor = self.agents.of_dpu(dpu.name)?.clone();
            Some(self.job(vec![Participant {
                part: dpu.name.into(),
                executor,
                work: work.clone(),
            }]))
        };
        self.parts_of(Subject::Dpu).filter_map(job).collect()
    }

    /// A job for the host, if the host is among the parts.
    pub fn on_the_host(&self, work: Record) -> Vec<Job> {
        let host = Participant { part: NODE.into(), executor: Executor::Host, work };
        self.parts_of(Subject::Node).map(|_| self.job(vec![host.clone()])).collect()
    }
}
