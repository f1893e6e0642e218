//! Carries out a plan. This process holds the deadlines and the journal, and never loads a driver.
//!
//! The sequencer asks the checks for jobs, the dispatcher decides when each runs, and the driver
//! connects those two state machines to worker processes, agents and other controllers.

#![forbid(unsafe_code)]

pub mod agents;
pub mod cluster;
mod dispatcher;
mod driver;
mod probes;
mod progress;
mod ranks;
mod resume;
mod select;
mod sequencer;
pub mod worker;
mod workers;

use std::time::Duration;

use anyhow::Result;
use rackqual_checks::Plan;
use rackqual_model::catalogue::{Role, Subject};
use rackqual_model::fabric::Rail;
use rackqual_model::fabric::discovery::rails_in;
use rackqual_model::job::{Agents, Answer, Job};
use rackqual_model::journal::{Device, Event, Journal, SetAside, Survey};
use rackqual_model::output::note;
use rackqual_model::stop::Stop;
use rackqual_shared::wire::bus::Bus;
use rackqual_shared::wire::{GpuInfo, Host, Unavailable, Users};
pub use ranks::Place;
pub use resume::{boot_id, same_plan};

use self::agents::{Credentials, Path, Target};
use self::dispatcher::Dispatcher;
use self::driver::{Driver, Routes};
use self::progress::Progress;
use self::sequencer::Sequencer;

/// No step takes more than a tenth of a second on healthy hardware.
const DEADLINE: Duration = Duration::from_secs(10);
const SIMULATED_DEADLINE: Duration = Duration::from_secs(3);
/// Less than any CUDA context takes. In a container this is the only sign of an outside process.
const IDLE_MEMORY_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub struct Run {
    /// A worker is this program again, with these arguments.
    pub worker: Vec<String>,
    pub gpu_selectors: Vec<String>,
    /// Test GPUs that others are using.
    pub force: bool,
    pub dpus: Vec<Target>,
    pub nics: Vec<Path>,
    pub survey: Survey,
    /// Among the controllers of a job that spans several.
    pub place: Option<Place>,
    /// For other ranks, and agents that are not our own.
    pub credentials: Option<Credentials>,
    pub stop: Stop,
}

/// The run's workers and agents, as they stop. Dropping it waits for them, so deliver the report first.
#[must_use]
pub struct Stopping {
    _driver: Driver,
}

enum Discovery {
    Found(Host, Vec<Device>),
    Unavailable(Unavailable),
    NotNeeded,
    Stopped(String),
}

impl Run {
    /// An error is the user's, and comes before anything is measured. All else is in the journal.
    pub fn execute(&self, plan: &Plan, journal: &mut Journal) -> Result<Stopping> {
        let usual = if journal.history.header.simulated { SIMULATED_DEADLINE } else { DEADLINE };
        let deadline = plan.deadline.unwrap_or(usual);
        let (agents, routes) = agents::number(&self.dpus, &self.nics);
        let (worker, place, credentials) =
            (self.worker.clone(), self.place.clone(), self.credentials.clone());
        let routes = Routes { worker, agents: routes, place, credentials };
        let mut driver = Driver::new(routes, deadline, self.stop.clone());
        let dispatcher = &mut Dispatcher::new(&journal.history, deadline);

        let rails = self.find_rails(plan, &mut driver, dispatcher, journal);
        let (discovery, bus) =
            self.discover(plan, rails.as_deref(), &mut driver, dispatcher, journal)?;
        resume::same_parts(&journal.history, &discovery, rails.as_deref(), &self.survey)?;
        let boot = resume::boot_id();
        journal.resume(boot.clone());
        dispatcher.resume(&journal.history);
        match &discovery {
            Discovery::Found(host, gpus) if journal.history.host.is_none() => {
                journal.record(Event::Inventory { host: host.clone(), gpus: gpus.clone() });
            }
            Discovery::Unavailable(reason) => {
                journal.record(Event::Unavailable { reason: reason.clone() })
            }
            _ => {}
        }
        if !bus.gpus.is_empty() {
            journal.record(Event::Bus(bus));
        }
        if let Some(all) = rails.filter(|_| journal.history.rails.is_none()) {
            journal.record(Event::Rails { all });
        }
        if journal.history.survey.is_none() {
            journal.record(Event::Survey(Survey { boot, ..self.survey.clone() }));
        }
        if !plan.only_measures && journal.history.watch.is_none() {
            driver.progress = Progress::new(&journal.history);
        }
        let stopped = match discovery {
            Discovery::Stopped(reason) => Some(reason),
            discovery => {
                if let (Discovery::Found(_, gpus), false) =
                    (discovery, plan.is_passive() || plan.only_measures)
                {
                    self.leave_some_alone(&gpus, &journal.history.bus, dispatcher);
                }
                measure(plan, &agents, &mut driver, dispatcher, journal).err()
            }
        };
        driver.close_all();
        if let Some(baseline) = &plan.baseline {
            journal.record(Event::Baseline(baseline.part_for(&journal.history)));
        }
        journal.end(stopped);
        Ok(Stopping { _driver: driver })
    }

    /// An error says why the run was stopped first.
    fn ask(
        &self,
        probe: Job,
        driver: &mut Driver,
        dispatcher: &mut Dispatcher,
        journal: &mut Journal,
    ) -> Result<Answer, String> {
        dispatcher.submit(probe);
        loop {
            driver.act(dispatcher, journal);
            if let Some(answer) = driver.answers.pop() {
                return Ok(answer);
            }
            self.stop.reason().map_or(Ok(()), Err)?;
            driver.listen(dispatcher, journal);
        }
    }

    /// `None` if no check needs them, or if the search did not end.
    fn find_rails(
        &self,
        plan: &Plan,
        driver: &mut Driver,
        dispatcher: &mut Dispatcher,
        journal: &mut Journal,
    ) -> Option<Vec<Rail>> {
        let probe = plan.covers(Subject::Rail).then(|| probes::rails(plan.wanted_rails()))?;
        let answer = self.ask(probe, driver, dispatcher, journal).ok()?;
        let failed =
            |failure: &_| note(format_args!("rackqual: cannot list the RDMA ports: {failure}"));
        answer.outcome.inspect_err(failed).ok().map(|()| rails_in(&answer.observations))
    }

    /// An error is a selector that matches nothing.
    fn discover(
        &self,
        plan: &Plan,
        rails: Option<&[Rail]>,
        driver: &mut Driver,
        dispatcher: &mut Dispatcher,
        journal: &mut Journal,
    ) -> Result<(Discovery, Bus)> {
        let sends_from_here = self.nics.iter().any(|path| !path.from.route.is_remote());
        let loads_rails = plan.chosen().any(|(check, _)| {
            check.role != Role::Passive && check.subjects.contains(&Subject::Rail)
        });
        let serves_a_rail = loads_rails && rails.into_iter().flatten().any(|it| it.gpu.is_some());
        if !plan.covers(Subject::Gpu) && !sends_from_here && !serves_a_rail {
            return Ok((Discovery::NotNeeded, Bus::default()));
        }
        let answer =
            match self.ask(probes::discovery(!plan.is_passive()), driver, dispatcher, journal) {
                Ok(answer) => answer,
                Err(reason) => return Ok((Discovery::Stopped(reason), Bus::default())),
            };
        let bus = probes::bus(&answer);
        let (host, gpus) = match probes::discovered(&answer) {
            Ok(found) => found,
            Err(reason) => return Ok((Discovery::Unavailable(reason), bus)),
        };
        if !plan.is_passive() {
            driver.keep_probe_as_spare();
        }
        // nvbandwidth's output numbers the GPUs as CUDA does.
        let bus = if plan.only_measures { Bus::default() } else { bus };
        Ok((Discovery::Found(host, self.choose(gpus, &bus)?), bus))
    }

    fn choose(&self, gpus: Vec<GpuInfo>, bus: &Bus) -> Result<Vec<Device>> {
        let mut gpus = Device::all(gpus, bus);
        let mut chosen = select::select_gpus(&self.gpu_selectors, &gpus, bus)?;
        if let Some(place) = self.place.as_ref().filter(|_| chosen.len() > 1) {
            chosen = chosen.iter().copied().cycle().skip(place.on_host.into()).take(1).collect();
        }
        gpus.iter_mut().enumerate().for_each(|(index, gpu)| gpu.selected = chosen.contains(&index));
        Ok(gpus)
    }

    fn leave_some_alone(&self, gpus: &[Device], bus: &Bus, dispatcher: &mut Dispatcher) {
        for gpu in gpus.iter().filter(|gpu| gpu.selected) {
            if let Some(reason) = reason_to_leave_alone(gpu, bus, self.force) {
                dispatcher.set_aside(&gpu.name, reason);
            }
        }
    }
}

fn reason_to_leave_alone(gpu: &Device, bus: &Bus, force: bool) -> Option<SetAside> {
    let setup = bus.setup_of(&gpu.info.pci_address);
    // On Grace, Linux keeps the pages of a process that has ended, so they say nothing.
    let holds_memory =
        |users: &Users| users.memory_bytes > IDLE_MEMORY_BYTES && setup.c2c.is_none();
    let users = gpu.info.users.filter(|it| !force && (it.processes > 0 || holds_memory(it)));
    setup.has_mig_on.then_some(SetAside::MigOn).or(users.map(SetAside::InUse))
}

/// An error says why it stopped early.
fn measure(
    plan: &Plan,
    agents: &Agents,
    driver: &mut Driver,
    dispatcher: &mut Dispatcher,
    journal: &mut Journal,
) -> Result<(), String> {
    let mut sequencer = Sequencer::new(plan, agents, &journal.history);
    loop {
        // The sequencer goes by the journal, so it waits until the dispatcher has nothing to record.
        while driver.act(dispatcher, journal) {}
        driver.reason_to_stop(journal).map_or(Ok(()), Err)?;
        // A figure that misses the baseline is measured again. Its part depends on the DPUs met so far.
        plan.baseline.iter().for_each(|baseline| baseline.apply(&mut journal.history));
        sequencer.advance(journal, dispatcher);
        sequencer.announcements.drain(..).for_each(|line| driver.progress.say(&line));
        let Some(role) = sequencer.role() else {
            driver.act(dispatcher, journal);
            return driver.reason_to_stop(journal).map_or(Ok(()), Err);
        };
        driver.host_buffer = plan.host_buffer(role);
        if !driver.act(dispatcher, journal) {
            driver.listen(dispatcher, journal);
        }
    }
}
