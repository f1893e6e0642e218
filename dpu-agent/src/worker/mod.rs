//! The worker process: the only part of the agent that loads DOCA, rdma-core or CUDA.
//! It does one thing and exits.

mod arm_memory;
mod dpa;
mod net;
mod reporter;
mod thermometer;
mod vet;

use std::path::PathBuf;

use anyhow::Context;
use doca::Doca;
use doca_sys::Library;
pub(crate) use dpa::is_round;
pub use net::{Installed, Network};
use rackqual_shared::wire::agent::{Reason, Request, Response};
use rackqual_shared::wire::{Dpa, DpuInfo, Failure, Job, Observation, Work, clip};
use rackqual_shared::{channel, worker};
pub(crate) use reporter::Reporter;
pub(crate) use vet::{vet, within, workloads};

use self::thermometer::Thermometer;
use crate::card::{Card, Port};

type Result<T> = std::result::Result<T, Failure>;

/// The lowest layer: a file system to find the card in, a DOCA, and what traffic needs.
pub struct Platform {
    pub root: PathBuf,
    pub device: Option<String>,
    pub load: Box<dyn Fn() -> anyhow::Result<Library>>,
    pub net: Box<dyn Network>,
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
        Ok(Request::Port(selector)) => Port::find(&platform.root, &selector).map_or_else(
            |unknown| Response::Refused(Reason::NO_SUCH_PORT.because(unknown)),
            |port| Response::Port(port.info),
        ),
        Ok(Request::Run { job, .. }) => Response::Finished(
            platform.run(&job, &mut Reporter::new(&mut send).listening_to(&socket)),
        ),
        _ => return Ok(()),
    };
    let _cancelled = send(&answer);
    Ok(())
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
        let (root, network) = (&self.root, &*self.net);
        match &job.work {
            Work::Send(work) => net::send(root, network, work, job.seed, reporter),
            Work::Receive(work) => net::receive(root, network, work, job.seed, reporter),
            Work::Writes(work) => net::write(root, network, work, job.seed, reporter),
            Work::WriteTarget(port) => net::target(root, network, port, job.seed, reporter),
            _ => self.run_on_card(job, reporter),
        }
    }

    fn run_on_card(&self, job: &Job, reporter: &mut Reporter) -> Result<()> {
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
