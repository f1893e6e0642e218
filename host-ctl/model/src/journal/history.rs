//! Everything that a journal has said so far.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use rackqual_shared::wire::bus::Bus;
use rackqual_shared::wire::load::Conditions;
use rackqual_shared::wire::{Failure, FailureKind, Host, Unavailable};
use serde::Serialize;

use super::burn_in::BurnIn;
use super::watch::{self, Recollection};
use super::{
    Contact, Device, Digest, Event, Header, JobHistory, Nic, Rank, SetAside, Survey, Timeline,
};
use crate::baseline::Reference;
use crate::catalogue::{Catalogue, Role, Spec, Subject};
use crate::fabric::Rail;
use crate::machine::NODE;
use crate::observations::{CONDITIONS, METRIC, SAMPLES};
use crate::record::Record;

pub struct History {
    pub catalogue: &'static Catalogue,
    pub header: Header,
    /// Those of the plan, in the catalogue's order.
    pub checks: Vec<&'static Spec>,
    pub seconds: f64,
    pub unavailable: Option<Unavailable>,
    pub host: Option<Host>,
    pub gpus: Vec<Device>,
    pub bus: Bus,
    pub survey: Option<Survey>,
    pub dpus: Vec<Dpu>,
    pub nics: Vec<Nic>,
    /// `None` until they have been looked for.
    pub rails: Option<Vec<Rail>>,
    pub jobs: Vec<JobHistory>,
    pub jobs_started: usize,
    /// By device.
    pub health: BTreeMap<String, Digest>,
    /// By check and device.
    pub timelines: BTreeMap<(&'static str, String), Timeline>,
    /// By check and device: the worst of its latest attempt, with that attempt's number.
    pub conditions: BTreeMap<(&'static str, String), (u32, Conditions)>,
    pub burn_in: BurnIn,
    pub ranks: Vec<Rank>,
    pub lost_rank: Option<(u16, String)>,
    pub tool_error: Option<String>,
    /// The run's own, or one that is given for this judging.
    pub baseline: Option<Reference>,
    pub watch: Option<Recollection>,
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

fn running(jobs: &mut [JobHistory], id: usize, at: f64) -> Result<&mut JobHistory> {
    let job = jobs.iter_mut().rfind(|job| job.id == id).filter(|job| job.outcome.is_none());
    let job = job.with_context(|| format!("job {id} is not running"))?;
    job.at = at;
    Ok(job)
}

impl History {
    pub fn new(catalogue: &'static Catalogue, header: Header) -> Result<Self> {
        ensure!(!header.plan.checks.is_empty(), "the plan has no checks");
        if let Some(id) = header.plan.checks.iter().find(|id| catalogue.check(id).is_none()) {
            bail!("this rackqual does not know the check `{id}`");
        }
        Ok(Self {
            catalogue,
            checks: catalogue.checks.iter().filter(|check| header.plan.has(check.id)).collect(),
            header,
            seconds: 0.0,
            unavailable: None,
            host: None,
            gpus: Vec::new(),
            bus: Bus::default(),
            survey: None,
            dpus: Vec::new(),
            nics: Vec::new(),
            rails: None,
            jobs: Vec::new(),
            jobs_started: 0,
            health: BTreeMap::new(),
            timelines: BTreeMap::new(),
            conditions: BTreeMap::new(),
            burn_in: BurnIn::default(),
            ranks: Vec::new(),
            lost_rank: None,
            tool_error: None,
            baseline: None,
            watch: None,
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
            Event::Bus(bus) => self.bus = bus,
            Event::Rails { all } => {
                ensure!(self.rails.is_none(), "the rails are given twice");
                self.rails = Some(all);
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
                let planned = self.checks.iter().copied().find(|planned| planned.id == check);
                let check = planned.with_context(|| format!("`{check}` is not in the plan"))?;
                ensure!(
                    check.subjects.contains(&self.kind_of(&device)?),
                    "`{}` is no check for `{device}`",
                    check.id
                );
                self.jobs_started += 1;
                if check.role != Role::Passive && !job.work.is_reading() {
                    self.health.values_mut().for_each(|digest| digest.is_fresh = false);
                }
                self.jobs.push(JobHistory {
                    id,
                    at,
                    resumes: self.resumptions.len(),
                    check,
                    device,
                    attempt,
                    work: job.work,
                    metrics: Vec::new(),
                    observations: Vec::new(),
                    outcome: None,
                });
            }
            Event::Observation { id, observation } => self.observe(at, id, observation)?,
            Event::Finish { id, failure } => {
                running(&mut self.jobs, id, at)?.outcome = Some(failure.map_or(Ok(()), Err))
            }
            Event::SetAside { device, reason } => {
                self.kind_of(&device)?;
                self.set_aside.insert(device, reason);
            }
            Event::End { stopped } => {
                self.health.retain(|_, digest| digest.drop_what_was_only_recalled());
                self.end = Some(stopped);
            }
            Event::Watch(earlier) => {
                let (version, known) = (earlier.rackqual_watch, watch::FORMAT);
                ensure!(
                    version <= known,
                    "this reading is format {version}; this rackqual reads up to {known}"
                );
                ensure!(self.health.is_empty(), "the earlier readings come after a later one");
                for (name, device) in &earlier.devices {
                    let read_at = at - (earlier.watched - device.read_at);
                    self.health.insert(name.clone(), Digest::recalling(device, read_at));
                }
                self.watch = Some(earlier);
            }
            Event::Health(reading) => {
                let subject = self.kind_of(&reading.device)?;
                ensure!(
                    self.checks_on(subject).any(|check| check.role == Role::Passive),
                    "the plan has no reading of `{}`",
                    reading.device
                );
                self.health.entry(reading.device.clone()).or_default().take(at, reading);
            }
            Event::Phase(phase) => {
                ensure!(self.has(Role::BurnIn), "the plan has no burn-in");
                self.burn_in.end_phase(phase, &mut self.jobs);
            }
            Event::Ranks { all } => self.ranks = all,
            Event::RankLost { rank, detail } => self.lost_rank = Some((rank, detail)),
            Event::ToolError { text } => self.tool_error = Some(text),
            Event::Baseline(reference) => self.baseline = Some(reference),
            Event::Resume { time, boot } => self.resume(at, time, boot),
        }
        Ok(())
    }

    fn observe(&mut self, at: f64, id: usize, observation: Record) -> Result<()> {
        let job = running(&mut self.jobs, id, at)?;
        if let Some(name) = self.catalogue.unknown_metric(job.check, &observation) {
            bail!("this rackqual does not know the metric `{name}`");
        }
        if job.check.role == Role::BurnIn {
            self.burn_in.observe(&job.device, &observation);
        }
        let signs = observation.signs();
        if !signs.is_empty() {
            self.health.entry(job.device.clone()).or_default().take_signs(&signs);
        }
        if let Some(metric) = observation.get(&METRIC) {
            job.metrics.push(metric.clone());
        } else if let Some(samples) = observation.get(&SAMPLES) {
            let (key, start, end) =
                ((job.check.id, job.device.clone()), self.clock(0.0), self.clock(at));
            self.timelines.entry(key).or_insert(Timeline::since(start)).add(samples, end);
        } else if let Some(&now) = observation.get(&CONDITIONS) {
            let key = (job.check.id, job.device.clone());
            let (attempt, worst) = self.conditions.entry(key).or_default();
            // A burn-in's attempts are its phases, which are judged as one.
            let goes_on = *attempt == job.attempt || job.check.role == Role::BurnIn;
            (*attempt, *worst) = (job.attempt, if goes_on { worst.and(now) } else { now });
        } else {
            job.observations.push(observation);
        }
        Ok(())
    }

    fn kind_of(&self, name: &str) -> Result<Subject> {
        let gpu = self.selected().any(|gpu| gpu.name == name).then_some(Subject::Gpu);
        let dpu = self.dpus.iter().any(|dpu| dpu.name == name).then_some(Subject::Dpu);
        let nic = self.nics.iter().any(|nic| nic.name == name).then_some(Subject::Nic);
        let rail = self.rails().iter().any(|rail| rail.name == name).then_some(Subject::Rail);
        let host = (name == NODE).then_some(Subject::Node);
        gpu.or(dpu)
            .or(nic)
            .or(rail)
            .or(host)
            .with_context(|| format!("`{name}` is not among the devices under test"))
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

    /// Whether this work was seen to its end before the run was last resumed.
    pub fn has_run(&self, check: &Spec, attempt: u32, device: &str, work: &Record) -> bool {
        self.jobs_of(check, device).any(|job| {
            job.resumes < self.resumptions.len()
                && job.attempt == attempt
                && work.repeats(&job.work)
        })
    }

    /// The seconds since 1970 at a moment of the journal, whose own clock stands still while the run does.
    pub fn clock(&self, at: f64) -> Option<f64> {
        let resumed = self.resumptions.iter().rfind(|resumption| resumption.at <= at);
        let (since, began) = resumed.map_or((0.0, &self.header.started), |it| (it.at, &it.time));
        let began = humantime::parse_rfc3339(began).ok()?.duration_since(std::time::UNIX_EPOCH);
        Some(began.ok()?.as_secs_f64() + at - since)
    }

    pub fn checks_on(&self, subject: Subject) -> impl Iterator<Item = &'static Spec> {
        self.checks.iter().copied().filter(move |check| check.subjects.contains(&subject))
    }

    pub fn covers(&self, subject: Subject) -> bool {
        self.checks.iter().any(|check| check.calls_for(subject))
    }

    /// Whether the run looked for GPUs in vain, and was given no DPU or NIC either.
    pub fn found_no_device(&self) -> bool {
        self.unavailable.is_some() && self.dpus.is_empty() && self.nics.is_empty()
    }

    pub fn has(&self, role: Role) -> bool {
        self.checks.iter().any(|check| check.role == role)
    }

    pub fn selected(&self) -> impl Iterator<Item = &Device> {
        self.gpus.iter().filter(|gpu| gpu.selected)
    }

    pub fn rails(&self) -> &[Rail] {
        self.rails.as_deref().unwrap_or_default()
    }

    pub fn rank(&self) -> Option<u16> {
        self.survey.as_ref()?.rank
    }

    /// The number in a GPU's label.
    pub fn number_of(&self, device: &str) -> Option<u16> {
        device.strip_prefix("gpu")?.parse().ok()
    }

    pub fn jobs_of<'a>(
        &'a self,
        check: &'a Spec,
        device: &'a str,
    ) -> impl DoubleEndedIterator<Item = &'a JobHistory> {
        // This runs for every figure of every node, and an address is quicker to compare than an id.
        self.jobs.iter().filter(move |job| std::ptr::eq(job.check, check) && job.device == device)
    }
}
