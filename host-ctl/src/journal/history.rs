//! Everything that a journal has said so far.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use rackqual_shared::wire::{Failure, Host, Observation, Unavailable, Work};

use serde::Serialize;

use super::{Contact, Device, Event, Header, Nic, SetAside, Survey};
use crate::catalogue::{self, Check, Subject};

pub struct History {
    pub header: Header,
    pub seconds: f64,
    pub unavailable: Option<Unavailable>,
    pub host: Option<Host>,
    pub gpus: Vec<Device>,
    pub survey: Option<Survey>,
    pub dpus: Vec<Dpu>,
    pub nics: Vec<Nic>,
    pub jobs: Vec<JobHistory>,
    pub set_aside: BTreeMap<String, SetAside>,
    /// Once the run has ended: why it did so early, if it did.
    pub end: Option<Option<String>>,
}

#[derive(Clone, Serialize)]
pub struct Dpu {
    pub name: String,
    pub address: String,
    #[serde(flatten)]
    pub contact: Option<Contact>,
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
            survey: None,
            dpus: Vec::new(),
            nics: Vec::new(),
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
            Event::Survey(survey) => {
                ensure!(self.survey.is_none(), "the survey is given twice");
                let named = survey.dpus.iter().cloned();
                self.dpus = named
                    .map(|dpu| Dpu { name: dpu.name, address: dpu.address, contact: None })
                    .collect();
                self.nics.clone_from(&survey.nics);
                self.survey = Some(survey);
            }
            Event::Ports { device, ports } => {
                let nic =
                    self.nics.iter_mut().find(|nic| nic.name == device && nic.ports.is_none());
                nic.with_context(|| format!("`{device}` is not a NIC that is waited for"))?.ports =
                    Some(ports);
            }
            Event::Contact { device, contact } => {
                let dpu =
                    self.dpus.iter_mut().find(|dpu| dpu.name == device && dpu.contact.is_none());
                dpu.with_context(|| format!("`{device}` is not a DPU that is waited for"))?
                    .contact = Some(contact);
            }
            Event::Start { id, check, device, attempt, job } => {
                ensure!(
                    id == self.jobs.len(),
                    "job {id} starts where job {} should",
                    self.jobs.len()
                );
                ensure!(self.header.plan.checks.contains(&check), "`{check}` is not in the plan");
                let (check, work) = (known_check(&check)?, job.work);
                ensure!(
                    check.subjects.contains(&self.kind_of(&device)?),
                    "`{}` is no check for `{device}`",
                    check.id
                );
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
                if let Some(name) = job.check.unknown_metric(&observation) {
                    bail!("this rackqual does not know the metric `{name}`");
                }
                job.observations.push(observation);
            }
            Event::Finish { id, failure } => {
                self.running(id)?.outcome = Some(failure.map_or(Ok(()), Err))
            }
            Event::SetAside { device, reason } => {
                self.kind_of(&device)?;
                self.set_aside.insert(device, reason);
            }
            Event::End { stopped } => self.end = Some(stopped),
        }
        Ok(())
    }

    fn kind_of(&self, name: &str) -> Result<Subject> {
        let gpu = self.selected().any(|gpu| gpu.name == name).then_some(Subject::Gpu);
        let dpu = self.dpus.iter().any(|dpu| dpu.name == name).then_some(Subject::Dpu);
        let nic = self.nics.iter().any(|nic| nic.name == name).then_some(Subject::Nic);
        gpu.or(dpu).or(nic).with_context(|| format!("`{name}` is not among the devices under test"))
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
