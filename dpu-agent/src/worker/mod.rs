//! The worker process: the only part of the agent that loads DOCA, rdma-core or CUDA.
//! It runs one task and exits.

mod arm;
mod arm_memory;
mod dpa;
mod net;
mod on_card;
mod query;
mod reporter;
mod thermometer;
mod vet;
pub(crate) mod workloads;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use doca::Doca;
use doca_sys::Library;
pub use net::{Installed, Network};
pub(crate) use query::Query;
use rackqual_host::Hardware;
use rackqual_shared::wire::task::{Instruction, Update};
use rackqual_shared::wire::{Dpa, DpuInfo, Failure, clip};
use rackqual_shared::{channel, worker};
pub(crate) use reporter::{Reporter, Sink};
pub(crate) use vet::within;

use crate::card::Card;

type Result<T> = std::result::Result<T, Failure>;

/// All that a worker reaches the machine through: sysfs, DOCA and the network. A simulator replaces it.
pub struct Platform {
    pub root: PathBuf,
    pub device: Option<String>,
    pub load: Box<dyn Fn() -> anyhow::Result<Library>>,
    pub net: Box<dyn Network>,
    pub arm: Arc<dyn Hardware>,
}

pub fn serve(platform: &Platform) -> anyhow::Result<()> {
    let socket = worker::attach().context("a worker is started by an agent")?;
    let Ok(Instruction::Start(task)) = channel::receive(&socket) else { return Ok(()) };
    let mut sink = &socket;
    let outcome = match Query::from_task(&task) {
        Some(query) => query
            .answer(platform)
            .map_err(Failure::software)
            .and_then(|answer| sink.send(Update::Observed(answer))),
        None => {
            workloads::run(platform, &task, &mut Reporter::new(&mut sink).listening_to(&socket))
        }
    };
    let _cancelled = sink.send(Update::Finished(outcome));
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
}
