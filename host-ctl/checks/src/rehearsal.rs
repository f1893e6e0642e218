//! Runs one check on the simulated node, inside the test's own process, so that a check's tests need no
//! other crate to be rebuilt. An agent's part is played by a script.

use std::sync::{Condvar, Mutex};
use std::thread;

use rackqual_gpu::management::recording::Recording;
use rackqual_gpu::{Node, Result};
use rackqual_judge::Judge;
use rackqual_model::barrier::Release;
use rackqual_model::catalogue::Subject;
use rackqual_model::fabric::discovery::discover;
use rackqual_model::job::{Agents, Answer, Executor, Job, NicEnd, NicEnds, Participant, Purpose};
use rackqual_model::journal::{
    Contact, Device, Event, Header, History, Journal, NamedDpu, Nic, Ports, Survey, Task,
};
use rackqual_model::observations::METRIC;
use rackqual_model::plan::{Profile, Setting};
use rackqual_model::record::Record;
use rackqual_model::results::{CheckResult, JudgedMetric, Verdict};
use rackqual_shared::wire::net::PortInfo;
use rackqual_shared::wire::peers::Token;
use rackqual_shared::wire::task::Update;
use rackqual_shared::wire::{Dpa, DpuInfo, DpuMode, Failure, HostBuffer, Metric, clip};
use rackqual_sim::{Fault, SimulatedNode};

use crate::{Check, Controller, Plan, Platform, Turn, catalogue, judge, rulebook, run_task};

/// What an agent observes when it is given this work.
type Script = Box<dyn Fn(&Record) -> Vec<Record> + Sync>;

pub struct Rehearsal {
    settings: Vec<Setting>,
    faults: Vec<Fault>,
    gpus: usize,
    seed: u64,
    script: Option<Script>,
    platform: Option<rackqual_sim::Platform>,
    files: Vec<(String, String)>,
}

pub struct Rehearsed {
    pub journal: Journal,
    pub results: Vec<CheckResult>,
}

pub fn figure(name: &str, value: f64) -> Record {
    METRIC.with(Metric { name: clip(name), value, spread: None })
}

/// The `quick` profile of one check, on one GPU.
pub fn rehearse(check: &str) -> Rehearsal {
    let settings = [("profile", "quick"), ("checks", check)];
    let settings = settings.map(|(key, value)| Setting::new(key, value, "test")).into();
    Rehearsal {
        settings,
        faults: Vec::new(),
        gpus: 1,
        seed: 1,
        script: None,
        platform: None,
        files: Vec::new(),
    }
}

impl Rehearsal {
    pub fn set(mut self, setting: &str) -> Self {
        self.settings.push(Setting::from_flag(setting).unwrap());
        self
    }

    /// For what only a plan file can set.
    pub fn planned(mut self, key: &str, value: &str) -> Self {
        self.settings.push(Setting::new(key, value, "plan.toml:1"));
        self
    }

    pub fn fault(mut self, fault: &str) -> Self {
        self.faults.push(Fault::parse(fault).unwrap());
        self
    }

    /// Writes one of the host's files, by its path from the root.
    pub fn file(mut self, path: &str, text: &str) -> Self {
        self.files.push((path.into(), text.into()));
        self
    }

    pub fn gpus(self, gpus: usize) -> Self {
        Self { gpus, ..self }
    }

    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Replays a recording of the node so far, after `edit` has changed it. Every GPU is under test.
    pub fn edited(self, edit: impl FnOnce(&mut Recording)) -> Self {
        let plan = Plan::new(&self.settings, true).unwrap();
        let platform = rackqual_sim::Platform::new(plan.platform.as_deref(), plan.shape).unwrap();
        let (node, _files) = SimulatedNode::create(platform, 0, self.seed, &self.faults).unwrap();
        let mut recording = Recording::of(&node.idle(), node.cuda(), &node.kernel_log(0));
        edit(&mut recording);
        let platform = Some(rackqual_sim::Platform::replaying(recording).unwrap());
        Self { platform, faults: Vec::new(), gpus: usize::MAX, ..self }
    }

    /// Gives the node a DPU and a NIC.
    pub fn agents(self, script: impl Fn(&Record) -> Vec<Record> + Sync + 'static) -> Self {
        Self { script: Some(Box::new(script)), ..self }
    }

    pub fn run(self) -> Rehearsed {
        let plan = Plan::new(&self.settings, true).unwrap();
        let header = Header::new(catalogue(), "n1".into(), true, 1, plan.terms.clone());
        let platform = self.platform.unwrap_or_else(|| {
            rackqual_sim::Platform::new(plan.platform.as_deref(), plan.shape).unwrap()
        });
        let (node, _files) = SimulatedNode::create(platform, 0, self.seed, &self.faults).unwrap();
        for (path, text) in self.files {
            std::fs::write(rackqual_sim::host::root(&node.files).join(path), text).unwrap();
        }
        let mut journal = Journal::in_memory(catalogue(), header).unwrap();
        let (host, gpus) = node.discover().unwrap();
        let bus = node.bus(&gpus);
        let mut gpus = Device::all(gpus, &bus);
        gpus.iter_mut().skip(self.gpus).for_each(|gpu| gpu.selected = false);
        journal.record(Event::Inventory { host, gpus });
        journal.record(Event::Bus(bus));
        if plan.covers(Subject::Rail) {
            journal.record(Event::Rails { all: discover(&node.sysfs(), &plan.wanted_rails()) });
        }
        introduce(&mut journal, self.script.is_some());

        let mut runner = Runner { plan: &plan, node, script: self.script, journal };
        runner.ask(1, 0, |check, turn| check.readings(turn));
        if plan.terms.profile != Profile::Passive {
            runner.ask(1, 0, |check, turn| check.jobs(turn));
            runner.ask(2, 0, |check, turn| check.retests(turn));
            runner.follow_up();
            runner.ask(3, 0, |check, turn| check.retests(turn));
            runner.ask(1, 0, |check, turn| check.readings(turn));
        }
        let mut journal = runner.journal;
        journal.end(None);
        assert_eq!(journal.error, None);
        Rehearsed { results: judge(&journal.history).1, journal }
    }
}

fn introduce(journal: &mut Journal, has_agents: bool) {
    if !has_agents {
        return journal.record(Event::Survey(Survey::default()));
    }
    let port = |name: &str| PortInfo {
        name: clip(name),
        driver: Some(clip("mlx5_core")),
        pci_address: None,
        rdma_device: Some(clip("mlx5_0")),
        mac: Some(clip("02:00:00:00:00:01")),
        mtu: 1500,
        up: true,
        bits_per_second: Some(400_000_000_000),
        numa_node: None,
        place: clip(""),
    };
    let ports = Some(Ports { sender: port("p0"), receiver: port("p1") });
    journal.record(Event::Survey(Survey {
        dpus: vec![NamedDpu { name: "dpu0".into(), address: "script".into() }],
        nics: vec![Nic { name: "nic0".into(), from: "p0".into(), to: "p1".into(), ports }],
        ..Survey::default()
    }));
    let info = DpuInfo {
        model: clip("BlueField-3"),
        pci_address: clip("0000:03:00.0"),
        rdma_device: clip("mlx5_0"),
        serial: None,
        part_number: None,
        firmware: None,
        mode: DpuMode::Dpu,
        on_arm: true,
        doca_version: None,
        dpa: Dpa::Ready,
        simulated: true,
    };
    let (agent, key) = (String::new(), String::new());
    let contact = Contact { agent, key, pinned_serial: None, clock_skew_seconds: 0.0, info };
    journal.record(Event::Contact { device: "dpu0".into(), contact });
}

struct Runner<'a> {
    plan: &'a Plan,
    node: SimulatedNode,
    script: Option<Script>,
    journal: Journal,
}

impl Runner<'_> {
    fn turns<T>(&self, attempt: u32, round: u32, ask: impl Fn(&dyn Check, &Turn) -> T) -> Vec<T> {
        let end = |index, port: &str| NicEnd {
            agent: Executor::Agent(index),
            port: port.into(),
            is_on_this_host: true,
        };
        let ends = NicEnds { sender: end(1, "p0"), receiver: end(2, "p1"), remote_gpu: None };
        let agents = &Agents {
            dpus: vec![("dpu0".into(), Executor::Agent(0))],
            nics: vec![("nic0".into(), ends)],
        };
        let (judge, plan) = (&Judge::new(rulebook(), &self.journal.history), self.plan);
        let answers = plan.chosen().map(|(spec, check)| {
            let subjects =
                Subject::ALL.into_iter().filter(|subject| spec.subjects.contains(subject));
            let all = subjects.flat_map(|subject| judge.machine.under_test(subject));
            let parts =
                all.filter(|it| it.rail().is_none_or(|rail| rail.absence.is_none())).collect();
            ask(check, &Turn { judge, plan, agents, check: spec, parts, attempt, round })
        });
        answers.collect()
    }

    fn ask(&mut self, attempt: u32, round: u32, ask: impl Fn(&dyn Check, &Turn) -> Vec<Job>) {
        self.turns(attempt, round, ask).concat().iter().for_each(|job| self.carry_out(job));
    }

    fn follow_up(&mut self) {
        for index in 0..self.plan.chosen().count() {
            for round in 0.. {
                let mut batches = self.turns(1, round, |check, turn| check.follow_up(turn));
                let Some(batch) = batches.swap_remove(index) else { break };
                batch.jobs.iter().for_each(|job| self.carry_out(job));
                let event = batch.conclusion.and_then(|conclude| conclude(&self.journal.history));
                event.into_iter().for_each(|event| self.journal.record(event));
            }
        }
    }

    fn carry_out(&mut self, job: &Job) {
        let barrier = &Barrier::new(job.participants.len());
        let (node, gpus, script) = (&self.node, &self.journal.history.gpus, &self.script);
        let task = |it: &Participant| Task { seed: job.seed(1, &it.part), work: it.work.clone() };
        let answers: Vec<Answer> = thread::scope(|scope| {
            let play = |(place, it): (usize, &Participant)| {
                let (task, it) = (task(it), it.clone());
                scope.spawn(move || {
                    let mut line = Line { barrier, place, observations: Vec::new() };
                    let outcome = match (&it.executor, script) {
                        (Executor::Agent(_), Some(script)) => {
                            line.observations.extend(script(&it.work));
                            Ok(())
                        }
                        _ => work(node, gpus, &it.executor, &task, &mut line),
                    };
                    barrier.leave();
                    Answer {
                        part: it.part,
                        work: it.work,
                        observations: line.observations,
                        outcome,
                    }
                })
            };
            let threads: Vec<_> = job.participants.iter().enumerate().map(play).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        let journal = &mut self.journal;
        let (check, attempt) = match job.purpose {
            Purpose::Check { check, attempt } => (check.id, attempt),
            Purpose::Probe(summarise) => {
                return summarise(&answers, &journal.history)
                    .unwrap()
                    .into_iter()
                    .for_each(|it| journal.record(it));
            }
        };
        for (participant, answer) in job.participants.iter().zip(answers) {
            let (id, job) = (journal.history.jobs_started, task(participant));
            journal.record(Event::Start {
                id,
                check: check.into(),
                device: answer.part,
                attempt,
                job,
            });
            for observation in answer.observations {
                journal.record(Event::Observation { id, observation });
            }
            journal.record(Event::Finish { id, failure: answer.outcome.err() });
        }
    }
}

fn work(
    node: &SimulatedNode,
    gpus: &[Device],
    executor: &Executor,
    task: &Task,
    line: &mut Line,
) -> Result<()> {
    let own = gpus.iter().find(|gpu| *executor == Executor::Gpu(gpu.name.clone()));
    let mut gpu = own.map(|gpu| node.open(&gpu.info.uuid, HostBuffer::Minimal)).transpose()?;
    run_task(&task.pack()?, &platform_of(node), gpu.as_mut().map(|gpu| &mut **gpu as _), line)
}

pub fn platform_of(node: &SimulatedNode) -> Platform {
    let dram = rackqual_sim::host::dram(&node.files, &node.faults);
    let verbs = Box::new(node.clone());
    Platform {
        node: Box::new(node.clone()),
        dram,
        host: rackqual_sim::host::hardware(&node.files, &node.faults),
        verbs,
        only_measures: false,
        may_run_commands: true,
    }
}

struct Barrier(Mutex<Arrivals>, Condvar);

struct Arrivals {
    present: usize,
    tokens: Vec<(usize, Token)>,
    releases: Vec<Release>,
}

impl Barrier {
    fn new(present: usize) -> Self {
        Self(
            Mutex::new(Arrivals { present, tokens: Vec::new(), releases: Vec::new() }),
            Condvar::new(),
        )
    }

    fn release_if_all_are_here(&self, arrivals: &mut Arrivals) {
        if arrivals.tokens.len() == arrivals.present {
            arrivals.tokens.sort_by_key(|&(place, _)| place);
            let tokens = arrivals.tokens.drain(..).map(|(_, token)| token).collect();
            arrivals.releases.push(Release::of(tokens));
            self.1.notify_all();
        }
    }

    fn leave(&self) {
        let mut arrivals = self.0.lock().unwrap();
        arrivals.present -= 1;
        self.release_if_all_are_here(&mut arrivals);
    }
}

struct Line<'a> {
    barrier: &'a Barrier,
    place: usize,
    observations: Vec<Record>,
}

impl Controller for Line<'_> {
    fn send(&mut self, update: &Update) -> Result<()> {
        if let Update::Observed(envelope) = update {
            self.observations
                .push(catalogue().unpack_observation(envelope).map_err(Failure::software)?);
        }
        Ok(())
    }

    fn barrier(&mut self, token: Token) -> Result<Release> {
        let mut arrivals = self.barrier.0.lock().unwrap();
        let own = arrivals.releases.len();
        arrivals.tokens.push((self.place, token));
        self.barrier.release_if_all_are_here(&mut arrivals);
        Ok(self.barrier.1.wait_while(arrivals, |it| it.releases.len() == own).unwrap().releases
            [own]
            .clone())
    }
}

impl Rehearsed {
    /// Judges it again, with something in its history that no simulated fault gives.
    pub fn amended(mut self, amend: impl FnOnce(&mut History)) -> Self {
        amend(&mut self.journal.history);
        Self { results: judge(&self.journal.history).1, ..self }
    }

    /// Each different finding, as `code@part`, but for the notice that every AMD node has.
    pub fn blames(&self) -> Vec<String> {
        let findings = self.results.iter().flat_map(|result| &result.findings);
        let findings = findings.filter(|it| it.code != rackqual_model::codes::Code::AmdUnproved);
        let mut blames: Vec<_> =
            findings.map(|it| format!("{}@{}", it.code.name(), it.device)).collect();
        blames.sort();
        blames.dedup();
        blames
    }

    pub fn message(&self) -> &str {
        &self.results.iter().flat_map(|result| &result.findings).next().unwrap().message
    }

    pub fn metric(&self, part: &str, name: &str) -> Option<&JudgedMetric> {
        let own = self.results.iter().filter(|result| result.device == part);
        own.flat_map(|result| &result.metrics).find(|metric| metric.name == name)
    }

    /// Something was tested, and nothing at all was found.
    #[track_caller]
    pub fn passes(self) -> Self {
        assert_eq!(self.blames(), [""; 0]);
        assert!(self.results.iter().any(|result| result.status == Some(Verdict::Pass)));
        self
    }
}
