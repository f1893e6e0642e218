//! The worker process: the only part of the agent that loads DOCA. It does one thing and exits.

mod arm_memory;
mod dpa;
mod reporter;
mod thermometer;

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::Context;
use doca::Doca;
use doca_sys::Library;
pub(crate) use dpa::is_round;
use rackqual_shared::wire::agent::{Reason, Refusal, Request, Response};
use rackqual_shared::wire::{Dpa, DpuInfo, Failure, Job, Observation, Work, clip, jobs};
use rackqual_shared::{channel, worker};
pub(crate) use reporter::Reporter;

use self::thermometer::Thermometer;
use crate::card::Card;

type Result<T> = std::result::Result<T, Failure>;

/// The lowest layer: a file system to find the card in, and a DOCA.
pub struct Platform {
    pub root: PathBuf,
    pub device: Option<String>,
    pub load: Box<dyn Fn() -> anyhow::Result<Library>>,
}

pub fn serve(platform: &Platform) -> anyhow::Result<()> {
    let socket = worker::attach().context("a worker is started by an agent")?;
    let mut send =
        |response: &Response| channel::send(&socket, response).map_err(Failure::software);
    let answer = match channel::receive(&socket) {
        Ok(Request::Inventory) => platform.inventory().map_or_else(
            |error| Response::Refused(Reason::FAILED.because(error)),
            Response::Inventory,
        ),
        Ok(Request::Run { job, .. }) => {
            Response::Finished(platform.run(&job, &mut Reporter::new(&mut send)))
        }
        _ => return Ok(()),
    };
    let _cancelled = send(&answer);
    Ok(())
}

/// For a `Hello`.
pub(crate) fn workloads() -> u64 {
    let dpa = jobs::Dpa::default;
    let all = [
        Work::DpuSignals,
        Work::ArmMemory(Default::default()),
        Work::DpaCopy(dpa()),
        Work::DpaCompute(dpa()),
    ];
    all.iter().map(Work::bit).sum()
}

/// Gives the work's name, if the agent can run it as asked.
pub(crate) fn vet(work: &Work) -> std::result::Result<&'static str, Refusal> {
    let (name, dpa) = match work {
        Work::DpuSignals => return Ok("signals"),
        Work::ArmMemory(memory) => {
            within("bytes", memory.bytes, &jobs::ArmMemory::BYTES)?;
            return within("passes", memory.passes, &jobs::ArmMemory::PASSES)
                .map(|()| "arm-memory");
        }
        Work::DpaCopy(dpa) => ("dpa.copy", dpa),
        Work::DpaCompute(dpa) => ("dpa.compute", dpa),
        _ => return Err(Reason::UNSUPPORTED.because("an agent does not run this work")),
    };
    within("seconds", dpa.seconds, &jobs::Dpa::SECONDS)?;
    within("watchdog_share", dpa.watchdog_share, &jobs::Dpa::WATCHDOG_SHARE)?;
    within("buffer_bytes", dpa.buffer_bytes, &jobs::Dpa::BUFFER_BYTES)?;
    for &(first, last) in &dpa.excluded {
        within("an excluded unit", last, &(first..=jobs::Dpa::MOST_UNITS - 1))?;
    }
    Ok(name)
}

pub(crate) fn within<T: PartialOrd + Display>(
    name: &str,
    value: T,
    range: &RangeInclusive<T>,
) -> std::result::Result<(), Refusal> {
    let (least, most) = (range.start(), range.end());
    let refusal = || {
        Reason::OUT_OF_RANGE
            .because(format_args!("{name} is {value}, and not from {least} to {most}"))
    };
    range.contains(&value).then_some(()).ok_or_else(refusal)
}

impl Platform {
    pub(crate) fn card(&self) -> anyhow::Result<Card> {
        Card::find(&self.root, self.device.as_deref())
    }

    pub(crate) fn inventory(&self) -> anyhow::Result<DpuInfo> {
        let card = self.card()?;
        let doca = match (self.load)() {
            Ok(library) => Doca::new(library),
            Err(error) => return Ok(card.describe(Dpa::Unusable(clip(error)))),
        };
        let dpa = match doca.open(&card.rdma_device) {
            Ok(Some(_)) => Dpa::Ready,
            Ok(None) if card.should_have_dpa() => Dpa::Unusable(clip(
                "DOCA offers no DPA, though every BlueField-3 has one: check its firmware, its mode and the agent's privileges",
            )),
            Ok(None) => Dpa::Absent,
            Err(error) => Dpa::Unusable(clip(error)),
        };
        let (doca_version, simulated) =
            (Some(clip(doca.library.version())), doca.library.is_simulated());
        Ok(DpuInfo { doca_version, simulated, ..card.describe(dpa) })
    }

    pub(crate) fn run(&self, job: &Job, reporter: &mut Reporter) -> Result<()> {
        let card = self.card().map_err(Failure::software)?;
        let (parameters, phases) = match &job.work {
            Work::DpuSignals => {
                reporter.progress("reading counters", 0.0)?;
                let counters = card.counters().into_iter().map(Observation::Counter);
                let temperatures = card.temperatures().into_iter().map(Observation::Temperature);
                return counters.chain(temperatures).try_for_each(|seen| reporter.observe(seen));
            }
            Work::ArmMemory(parameters) => {
                return arm_memory::run(&self.root, parameters, job.seed, reporter);
            }
            Work::DpaCopy(parameters) => (parameters, dpa::COPY),
            Work::DpaCompute(parameters) => (parameters, dpa::COMPUTE),
            _ => return Err(Failure::software("an agent does not run this work")),
        };
        let _alone = card.claim()?;
        reporter.progress("loading DOCA", 0.0)?;
        let doca = Doca::new((self.load)().map_err(Failure::software)?);
        let mut thermometer = Thermometer::new(&card);
        let watch = &mut |reporter: &mut Reporter| thermometer.watch(reporter);
        dpa::run(&doca, &card.rdma_device, parameters, phases, job.seed, reporter, watch)?;
        doca.finish().map_err(Failure::software)
    }
}
