//! Everything that a journal has said so far.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use rackqual_shared::wire::peers::Wiring;
use rackqual_shared::wire::{Failure, FailureKind, Host, Observation, Unavailable};

use serde::Serialize;

use super::burn_in::BurnIn;
use super::{
    Contact, Device, Digest, Event, Header, JobHistory, Nic, Rank, SetAside, Survey, Timeline,
};
use crate::baseline::Reference;
use crate::catalogue::{self, Check, NODE_HEALTH, NODE_STRESS, Subject};
use crate::run::Task;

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
    pub jobs_started: usize,
    /// By device.
    pub health: BTreeMap<String, Digest>,
    /// By check and device.
    pub timelines: BTreeMap<(&'static str, String), Timeline>,
    pub burn_in: BurnIn,
    pub ranks: Vec<Rank>,
    pub lost_rank: Option<(u16, String)>,
    pub tool_error: Option<String>,
    /// No part of the journal: it is given for one judging.
    pub baseline: Option<Reference>,
    pub resumptions: Vec<Resumption>,
    boot: Option<String>,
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

pub struct Resumption {
    /// Seconds into the journal.
    pub at: f64,
    pub time: String,
    pub rebooted: bool,
    /// Whether the run had stopped in order.
    pub was_stopped: bool,
    /// The checks that were cut short, each with its device.
    pub running: Vec<String>,
}

fn known_check(id: &str) -> Result<&'static Check> {
    catalogue::check(id).with_context(|| format!("this rackqual does not know the check `{id}`"))
}

fn running(jobs: &mut [JobHistory], id: usize, at: f64) -> Result<&mut JobHistory> {
    let job = jobs.iter_mut().rfind(|job| job.id == id).filter(|job| job.outcome.is_none());
    let job = job.with_context(|| format!("job {id} is not running"))?;
    job.at = at;
    Ok(job)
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
            jobs_started: 0,
            health: BTreeMap::new(),
            timelines: BTreeMap::new(),
            burn_in: BurnIn::default(),
            ranks: Vec::new(),
            lost_rank: None,
            tool_error: None,
            baseline: None,
            resumptions: Vec::new(),
            boot: None,
            set_aside: BTreeMap::new(),
            end: None,
        })
    }

    /// Refuses an event that the judge would have to pass over.
    pub fn apply(&mut self, at: f64, event: Event) -> Result<()> {
        let resumes = matches!(event, Event::Resume { .. }) && self.end != Some(None);
        ensure!(self.end.is_none() || resumes, "an event follows the end of the run");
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
                self.boot.clone_from(&survey.boot);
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
                    id == self.jobs_started,
                    "job {id} starts where job {} should",
                    self.jobs_started
                );
                ensure!(self.header.plan.checks.contains(&check), "`{check}` is not in the plan");
                let (check, work) = (known_check(&check)?, Box::new(job.work));
                ensure!(
                    check.subjects.contains(&self.kind_of(&device)?),
                    "`{}` is no check for `{device}`",
                    check.id
                );
                self.jobs_started += 1;
                self.health.values_mut().for_each(|digest| digest.is_fresh = false);
                self.jobs.push(JobHistory {
                    id,
                    at,
                    sitting: self.resumptions.len(),
                    check,
                    device,
                    attempt,
                    work,
                    metrics: Vec::new(),
                    message_rates: Vec::new(),
                    observations: Vec::new(),
                    outcome: None,
                });
            }
            Event::Observation { id, observation } => {
                let job = running(&mut self.jobs, id, at)?;
                if let Some(name) = job.check.unknown_metric(&observation) {
                    bail!("this rackqual does not know the metric `{name}`");
                }
                if job.check.id == NODE_STRESS {
                    self.burn_in.observe(&job.device, &observation);
                }
                match observation {
                    Observation::Samples(samples) => self
                        .timelines
                        .entry((job.check.id, job.device.clone()))
                        .or_default()
                        .add(&samples),
                    Observation::Metric(metric) => job.metrics.push(metric),
                    Observation::MessageRate(rate) => job.message_rates.push(rate),
                    other => job.observations.push(other),
                }
            }
            Event::Finish { id, failure } => {
                running(&mut self.jobs, id, at)?.outcome = Some(failure.map_or(Ok(()), Err))
            }
            Event::SetAside { device, reason } => {
                self.kind_of(&device)?;
                self.set_aside.insert(device, reason);
            }
            Event::End { stopped } => self.end = Some(stopped),
            Event::Health(reading) => {
                let known =
                    reading.device == "node" || self.kind_of(&reading.device)? == Subject::Gpu;
                ensure!(
                    known && self.header.plan.has(NODE_HEALTH),
                    "the plan has no reading of `{}`",
                    reading.device
                );
                self.health.entry(reading.device.clone()).or_default().take(reading);
            }
            Event::Phase(phase) => {
                ensure!(self.header.plan.has(NODE_STRESS), "`{NODE_STRESS}` is not in the plan");
                self.burn_in.end_phase(phase, &mut self.jobs);
            }
            Event::Ranks { all } => self.ranks = all,
            Event::RankLost { rank, detail } => self.lost_rank = Some((rank, detail)),
            Event::ToolError { text } => self.tool_error = Some(text),
            Event::Resume { time, boot } => self.resume(at, time, boot),
        }
        Ok(())
    }

    fn kind_of(&self, name: &str) -> Result<Subject> {
        let gpu = self.selected().any(|gpu| gpu.name == name).then_some(Subject::Gpu);
        let dpu = self.dpus.iter().any(|dpu| dpu.name == name).then_some(Subject::Dpu);
        let nic = self.nics.iter().any(|nic| nic.name == name).then_some(Subject::Nic);
        gpu.or(dpu).or(nic).with_context(|| format!("`{name}` is not among the devices under test"))
    }

    /// Whatever tells against the hardware stays. What only failed to run is to be tried again.
    fn resume(&mut self, at: f64, time: String, boot: Option<String>) {
        let cut_short = self.jobs.iter().filter(|job| job.outcome.is_none());
        let mut running: Vec<String> =
            cut_short.map(|job| format!("{} on {}", job.check.id, job.device)).collect();
        running.dedup();
        self.jobs.retain_mut(|job| {
            let has_its_count = job.outcome.is_none() && job.messages().is_some();
            let stays = job.ended_well() || job.saw_a_fault() || has_its_count;
            job.outcome.get_or_insert(Ok(()));
            stays
        });
        self.set_aside.retain(|_, reason| {
            matches!(
                reason,
                SetAside::KeepsHanging
                    | SetAside::CannotOpen(Failure { kind: FailureKind::DeviceFault, .. })
            )
        });
        let rebooted = self.boot.is_some() && boot.is_some() && self.boot != boot;
        for digest in self.health.values_mut() {
            digest.failure.take_if(|failure| failure.kind != FailureKind::Hang);
            (digest.is_fresh, digest.restarted) = (false, digest.restarted || rebooted);
        }
        self.resumptions.push(Resumption {
            at,
            time,
            rebooted,
            was_stopped: self.end.take().is_some(),
            running,
        });
        (self.boot, self.unavailable, self.lost_rank) = (boot, None, None);
    }

    /// Whether an earlier sitting saw this task to its end.
    pub fn has_run(&self, device: &str, task: &Task) -> bool {
        self.jobs_of(task.check.id, device).any(|job| {
            job.sitting < self.resumptions.len()
                && job.attempt == task.attempt
                && job.work.bit() == task.work.bit()
        })
    }

    pub fn selected(&self) -> impl Iterator<Item = &Device> {
        self.gpus.iter().filter(|gpu| gpu.selected)
    }

    pub fn rank(&self) -> Option<u16> {
        self.survey.as_ref()?.rank
    }

    /// A GPU's place among all the node's, by which a crew knows it.
    pub fn number_of(&self, device: &str) -> Option<u16> {
        self.gpus.iter().position(|gpu| gpu.name == device)?.try_into().ok()
    }

    /// As it was last read.
    pub fn wiring_of(&self, device: &str) -> Option<&Wiring> {
        let readings =
            self.jobs.iter().filter(|job| job.check.needs_a_crew() && job.device == device);
        readings.rev().find_map(|job| match job.observations.first()? {
            Observation::Wiring(wiring) => Some(wiring),
            _ => None,
        })
    }

    pub fn jobs_of<'a>(
        &'a self,
        check: &'a str,
        device: &'a str,
    ) -> impl Iterator<Item = &'a JobHistory> {
        self.jobs.iter().filter(move |job| job.check.id == check && job.device == device)
    }
}
