//! One row a check. It drives `list`, the checking of plans and journals, and the docs' tables.

mod codes;
mod dpu;
mod health;
mod load;
mod metrics;
mod net;
mod parameters;
pub mod peers;
pub mod xids;

use std::sync::LazyLock;

pub use codes::{Code, Effect};
pub use dpu::COUNTERS;
pub use health::{SIGNALS, Signal, Summary};
pub use load::burn_in_seconds;
pub use metrics::{Axis, Metric, Presence, Rule, host_copy_metric, memory_test_metric};
pub use net::TARGETS;
pub use parameters::{Bandwidth, Parameter, Parameters, timed_seconds};
use rackqual_shared::wire::peers::Cells;
use rackqual_shared::wire::{self, Observation, Series, Work};

pub const HOST_COPY: &str = "gpu.host-copy";
pub const HBM: &str = "gpu.hbm";
pub const LATENCY: &str = "gpu.latency";
pub const PEER_COPY: &str = "gpu.peer-copy";
pub const MULTICAST: &str = "gpu.multicast";
pub const FABRIC_COPY: &str = "fabric.copy";
pub const DPU_HEALTH: &str = "dpu.health";
pub const NET_SEND: &str = "net.send";
pub const MESSAGE_RATE: &str = "net.message-rate";
pub const NODE_HEALTH: &str = "node.health";
pub const GPU_STRESS: &str = "gpu.stress";
pub const NODE_STRESS: &str = "node.stress";
/// Not a check to choose: it carries what is found about the node as a whole.
pub const INVENTORY: &str = "node.inventory";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Gpu,
    Dpu,
    Nic,
    /// All that is not one of its devices.
    Node,
}

impl Subject {
    pub const ALL: [Self; 4] = [Self::Gpu, Self::Dpu, Self::Nic, Self::Node];
}

pub struct Check {
    pub id: &'static str,
    pub subjects: &'static [Subject],
    pub summary: &'static str,
    pub needs: &'static str,
    pub parameters: &'static [Parameter],
    pub metrics: Vec<Metric>,
    /// The jobs that make up the check on one device of each of its subjects.
    pub work: fn(&Parameters) -> Vec<Work>,
}

pub static CHECKS: LazyLock<[Check; 16]> = LazyLock::new(|| {
    [
        Check {
            id: HOST_COPY,
            subjects: &[Subject::Gpu],
            summary: "Rate and integrity of the host link, and its width and speed under load",
            needs: "a GPU, and pinned host memory beyond the CPU's cache",
            parameters: parameters::HOST_COPY,
            metrics: metrics::host_copy(),
            work: Parameters::host_copies,
        },
        Check {
            id: HBM,
            subjects: &[Subject::Gpu],
            summary: "Read, write and copy rates of the GPU's memory",
            needs: "a GPU; sm_90 or later for the TMA figure",
            parameters: parameters::HBM,
            metrics: metrics::hbm(),
            work: |all| {
                vec![all.exact().map_or_else(|| Work::Hbm(all.hbm.clone()), Work::ExactHbm)]
            },
        },
        Check {
            id: LATENCY,
            subjects: &[Subject::Gpu],
            summary: "Load latency to host memory, HBM and L2, from each SM",
            needs: "a GPU",
            parameters: parameters::LATENCY,
            metrics: metrics::latency(),
            work: |all| vec![Work::Latency(all.latency.clone())],
        },
        Check {
            id: "gpu.memory",
            subjects: &[Subject::Gpu],
            summary: "Pattern tests over all free memory",
            needs: "a GPU with its memory free",
            parameters: parameters::MEMORY,
            metrics: metrics::memory(),
            work: |all| vec![Work::Memory(all.memory.clone())],
        },
        Check {
            id: "gpu.queue",
            subjects: &[Subject::Gpu],
            summary: "Searches with known answers on every SM, and dispatch latency",
            needs: "a GPU",
            parameters: parameters::QUEUE,
            metrics: metrics::queue(),
            work: |all| vec![Work::Queue(all.queue.clone())],
        },
        Check {
            id: GPU_STRESS,
            subjects: &[Subject::Gpu],
            summary: "Tensor cores, FP32, FP64 and HBM at full power, with every result checked",
            needs: "a GPU; cuBLAS for its own figure",
            parameters: load::STRESS_PARAMETERS,
            metrics: load::stress_metrics(),
            work: |all| vec![Work::Stress(all.stress.job())],
        },
        Check {
            id: PEER_COPY,
            subjects: &[Subject::Gpu],
            summary: "Rate, latency and integrity of every path between two GPUs",
            needs: "two GPUs that can reach each other's memory; sm_90 or later for the TMA figures",
            parameters: peers::PEER_PARAMETERS,
            metrics: peers::metrics(PEER_COPY),
            // The rest of a crew's work follows from the wiring.
            work: |_| vec![Work::Wiring],
        },
        Check {
            id: MULTICAST,
            subjects: &[Subject::Gpu],
            summary: "Multicast stores from each GPU and from all, verified on every receiver",
            needs: "two GPUs of sm_90 or later on an NVSwitch, and Fabric Manager",
            parameters: peers::MULTICAST_PARAMETERS,
            metrics: peers::metrics(MULTICAST),
            work: |_| vec![Work::Wiring],
        },
        Check {
            id: FABRIC_COPY,
            subjects: &[Subject::Gpu],
            summary: "Copies between the GPUs of several processes and nodes, with no MPI",
            needs: "a process for each GPU, under srun or with --ranks; IMEX between nodes",
            parameters: peers::FABRIC_PARAMETERS,
            metrics: peers::metrics(FABRIC_COPY),
            work: |_| vec![Work::Wiring],
        },
        Check {
            id: DPU_HEALTH,
            subjects: &[Subject::Dpu],
            summary: "Temperatures, new PCIe and port errors, and the Arm's own memory",
            needs: "a BlueField; its Arm's agent for the memory test",
            parameters: dpu::HEALTH_PARAMETERS,
            metrics: dpu::health_metrics(),
            // Its counters are read before and after all of a DPU's other work.
            work: |all| vec![Work::ArmMemory(all.arm_memory.clone())],
        },
        Check {
            id: "dpa.copy",
            subjects: &[Subject::Dpu],
            summary: "Verified byte and word copies on every DPA execution unit",
            needs: "a DPA, and kernels built by `rackqual-agent setup`",
            parameters: dpu::COPY_PARAMETERS,
            metrics: dpu::copy_metrics(),
            work: |all| vec![Work::DpaCopy(all.dpa_copy.clone())],
        },
        Check {
            id: "dpa.compute",
            subjects: &[Subject::Dpu],
            summary: "Arithmetic with a known answer on every unit, alone and beside memory stress",
            needs: "a DPA, and kernels built by `rackqual-agent setup`",
            parameters: dpu::COMPUTE_PARAMETERS,
            metrics: dpu::compute_metrics(),
            work: |all| vec![Work::DpaCompute(all.dpa_compute.clone())],
        },
        Check {
            id: NET_SEND,
            subjects: &[Subject::Nic],
            summary: "Ethernet frames that a GPU kernel posts, each accounted for by a receiver",
            needs: "a GPU, a port named with --nic, a receiver named with --to, and CAP_NET_RAW",
            parameters: net::SEND_PARAMETERS,
            metrics: net::send_metrics(),
            work: |all| vec![Work::Send(all.send.clone())],
        },
        Check {
            id: MESSAGE_RATE,
            subjects: &[Subject::Gpu, Subject::Nic],
            summary: "Verified puts to own, host and peer memory, and RDMA WRITEs through a NIC",
            needs: "a GPU; for RDMA, an mlx5 port named with --nic and a target named with --to",
            parameters: net::RATE_PARAMETERS,
            metrics: net::rate_metrics(),
            work: |all| vec![Work::Puts(all.puts.clone()), Work::Writes(all.writes.clone())],
        },
        Check {
            id: NODE_HEALTH,
            subjects: &[Subject::Gpu, Subject::Node],
            summary: "Error counters, PCIe paths, NIC ports and the kernel log, with no CUDA context",
            needs: "NVML; root or CAP_SYSLOG for the kernel log",
            parameters: health::PARAMETERS,
            metrics: health::metrics(),
            // It is read before and after all other work.
            work: |_| Vec::new(),
        },
        Check {
            id: NODE_STRESS,
            subjects: &[Subject::Gpu, Subject::Dpu, Subject::Nic],
            summary: "Burn-in: GPUs, host links, DPAs and send queues, alone and then together",
            needs: "--profile burn-in, or to be named with --check",
            parameters: load::BURN_IN_PARAMETERS,
            metrics: load::burn_in_metrics(),
            // Its jobs are made phase by phase.
            work: |_| Vec::new(),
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
    /// Whether several GPUs run it together.
    pub fn needs_a_crew(&self) -> bool {
        [PEER_COPY, MULTICAST, FABRIC_COPY].contains(&self.id)
    }

    pub fn metric(&self, name: &str) -> Option<&Metric> {
        self.metrics.iter().find(|metric| metric.name == name)
    }

    /// The name of a figure that this check does not give.
    pub fn unknown_metric<'a>(&self, observation: &'a Observation) -> Option<&'a str> {
        match observation {
            Observation::Metric(wire::Metric { name, .. })
            | Observation::Series(Series { name, .. })
            | Observation::Cells(Cells { name, .. }) => {
                // A burn-in runs the other checks' jobs.
                let borrowed = self.id == NODE_STRESS
                    && all_metrics().any(|metric| metric.name == name.as_str());
                (self.metric(name).is_none() && !borrowed).then_some(name.as_str())
            }
            _ => None,
        }
    }

    /// Whether a journal that held it could be read back. JSON has no NaN.
    pub fn can_record(&self, observation: &Observation) -> bool {
        self.unknown_metric(observation).is_none()
            && serde_json::to_value(observation)
                .and_then(serde_json::from_value::<Observation>)
                .is_ok()
    }
}
