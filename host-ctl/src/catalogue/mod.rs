//! One row a check. It drives `list`, the checking of plans and journals, and the docs' tables.

mod codes;
mod metrics;
mod parameters;

use std::sync::LazyLock;

pub use codes::{Code, Effect};
pub use metrics::{Axis, Metric, Presence, Rule, host_copy_metric, memory_test_metric};
pub use parameters::{Parameter, Parameters};
use rackqual_shared::wire::Work;

pub const HOST_COPY: &str = "gpu.host-copy";
/// Not a check to choose: it carries what is found about the node as a whole.
pub const INVENTORY: &str = "node.inventory";

pub struct Check {
    pub id: &'static str,
    pub summary: &'static str,
    pub needs: &'static str,
    pub parameters: &'static [Parameter],
    pub metrics: Vec<Metric>,
    /// The jobs that make up the check on one GPU.
    pub work: fn(&Parameters) -> Vec<Work>,
}

pub static CHECKS: LazyLock<[Check; 5]> = LazyLock::new(|| {
    [
        Check {
            id: HOST_COPY,
            summary: "Rate and integrity of the host link, and its width and speed under load",
            needs: "a GPU, and pinned host memory beyond the CPU's cache",
            parameters: parameters::HOST_COPY,
            metrics: metrics::host_copy(),
            work: |all| {
                vec![
                    Work::HostCopy(all.host_copy.clone()),
                    Work::ContendedCopy(all.host_copy.clone()),
                ]
            },
        },
        Check {
            id: "gpu.hbm",
            summary: "Read, write and copy rates of the GPU's memory",
            needs: "a GPU; sm_90 or later for the TMA figure",
            parameters: parameters::HBM,
            metrics: metrics::hbm(),
            work: |all| vec![Work::Hbm(all.hbm.clone())],
        },
        Check {
            id: "gpu.latency",
            summary: "Load latency to host memory, HBM and L2, from each SM",
            needs: "a GPU",
            parameters: parameters::LATENCY,
            metrics: metrics::latency(),
            work: |all| vec![Work::Latency(all.latency.clone())],
        },
        Check {
            id: "gpu.memory",
            summary: "Pattern tests over all free memory",
            needs: "a GPU with its memory free",
            parameters: parameters::MEMORY,
            metrics: metrics::memory(),
            work: |all| vec![Work::Memory(all.memory.clone())],
        },
        Check {
            id: "gpu.queue",
            summary: "Searches with known answers on every SM, and dispatch latency",
            needs: "a GPU",
            parameters: parameters::QUEUE,
            metrics: metrics::queue(),
            work: |all| vec![Work::Queue(all.queue.clone())],
        },
    ]
});

pub fn check(id: &str) -> Option<&'static Check> {
    CHECKS.iter().find(|check| check.id == id)
}

pub fn all_metrics() -> impl Iterator<Item = &'static Metric> {
    CHECKS.iter().flat_map(|check| &check.metrics)
}

impl Check {
    pub fn metric(&self, name: &str) -> Option<&Metric> {
        self.metrics.iter().find(|metric| metric.name == name)
    }
}
