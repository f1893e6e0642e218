//! Everything that a journal has said so far.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use rackqual_shared::wire::{Failure, Host, Metric, Observation, Series, Unavailable, Work};

use super::{Device, Event, Header, SetAside};
use crate::catalogue::{self, Check};

pub struct History {
    pub header: Header,
    pub seconds: f64,
    pub unavailable: Option<Unavailable>,
    pub host: Option<Host>,
    pub gpus: Vec<Device>,
    pub jobs: Vec<JobHistory>,
    pub set_aside: BTreeMap<String, SetAside>,
    /// Once the run has ended: why it did so early, if it did.
    pub end: Option<Option<String>>,
}

pub struct JobHistory {
    pub check: &'static Check,
    pub device: String,
    pub attempt: u32,
    pub work: Work,
    pub observations: Vec<Observation>,
    pub outcome: Option<Result<(), Failure>>,
}

fn known_check(id: &str) -> Result<&'static Check> {
    catalogue::check(id).with_context(|| format!("this rackqual does not know the check `{id}`"))
}

impl History {
    pub fn new(header: Header) -> Result<Self> {
        ensure!(!header.plan.checks.is_empty(), "the plan has no checks");
        header.plan.checks.iter().try_for_each(|id| known_check(id).map(drop))?;
        Ok(Self {
            header,
            seconds: 0.0,
            unavailable: None,
            host: None,
            gpus: Vec::new(),
            jobs: Vec::new(),
            set_aside: BTreeMap::new(),
            end: None,
        })
    }

    /// Refuses an event that the judge would have to pass over.
    pub fn apply(&mut self, at: f64, event: Event) -> Result<()> {
        ensure!(self.end.is_none(), "an event follows the end of the run");
        self.seconds = at;
        match event {
            Event::Unavailable { reason } => self.unavailable = Some(reason),
            Event::Inventory { host, gpus } => {
                ensure!(self.host.is_none(), "the inventory is given twice");
                (self.host, self.gpus) = (Some(host), gpus);
            }
            Event::Start { id, check, device, attempt, job } => {
                ensure!(
                    id == self.jobs.len(),
                    "job {id} starts where job {} should",
                    self.jobs.len()
                );
                ensure!(self.header.plan.checks.contains(&check), "`{check}` is not in the plan");
                self.require_selected(&device)?;
                let (check, work) = (known_check(&check)?, job.work);
                self.jobs.push(JobHistory {
                    check,
                    device,
                    attempt,
                    work,
                    observations: Vec::new(),
                    outcome: None,
                });
            }
            Event::Observation { id, observation } => {
                let job = self.running(id)?;
                if let Observation::Metric(Metric { name, .. })
                | Observation::Series(Series { name, .. }) = &observation
                {
                    ensure!(
                        job.check.metric(name).is_some(),
                        "this rackqual does not know the metric `{name}`"
                    );
                }
                job.observations.push(observation);
            }
            Event::Finish { id, failure } => {
                self.running(id)?.outcome = Some(failure.map_or(Ok(()), Err))
            }
            Event::SetAside { device, reason } => {
                self.require_selected(&device)?;
                self.set_aside.insert(device, reason);
            }
            Event::End { stopped } => self.end = Some(stopped),
        }
        Ok(())
    }

    fn require_selected(&self, name: &str) -> Result<()> {
        ensure!(
            self.selected().any(|gpu| gpu.name == name),
            "`{name}` is not among the GPUs under test"
        );
        Ok(())
    }

    fn running(&mut self, id: usize) -> Result<&mut JobHistory> {
        let job = self.jobs.get_mut(id).filter(|job| job.outcome.is_none());
        job.with_context(|| format!("job {id} is not running"))
    }

    pub fn selected(&self) -> impl Iterator<Item = &Device> {
        self.gpus.iter().filter(|gpu| gpu.selected)
    }

    pub fn jobs_of<'a>(
        &'a self,
        check: &'a str,
        device: &'a str,
    ) -> impl Iterator<Item = &'a JobHistory> {
        self.jobs.iter().filter(move |job| job.check.id == check && job.device == device)
    }
}
