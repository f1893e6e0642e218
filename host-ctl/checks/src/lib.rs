//! The checks. Each has a folder with its parameters, metrics, jobs, workload, rules and tests.
//! docs/development.md shows how to add one.

#![forbid(unsafe_code)]

// Each public module is a check. They run, and are reported, in this order.
pub mod gpu_host_copy;
pub mod gpu_units;
pub mod gpu_hbm;
pub mod gpu_latency;
pub mod gpu_memory;
pub mod gpu_queue;
pub mod gpu_stress;
pub mod gpu_peer_copy;
pub mod gpu_multicast;
pub mod gpu_collective;
pub mod fabric_copy;
pub mod dpu_health;
pub mod dpa_copy;
pub mod dpa_compute;
pub mod nic_health;
pub mod net_send;
pub mod net_message_rate;
pub mod nic_loopback;
pub mod host_memory;
pub mod host_cpu;
pub mod host_disk;
pub mod host_chassis;
pub mod node_health;
pub mod node_config;
pub mod node_site;
pub mod node_stress;
pub mod fabric_rails;
pub mod fabric_collective;

#[cfg(test)]
mod amd_tests;
mod bench;
mod check;
mod common;
#[cfg(test)]
mod damage_tests;
mod parameter;
mod plan;
#[cfg(test)]
mod platform_tests;
mod registry;
#[cfg(test)]
mod rehearsal;
mod scan;
mod turn;
mod workload;

pub use bench::Controller;
pub use check::Check;
pub use common::between_gpus::{PAIR_FIGURES, PAIR_MISCOMPARE, rounds_of, test_name};
pub use plan::Plan;
pub use registry::{Entry, catalogue, entries, judge, read_journal, rulebook};
pub use scan::{NodeJournal, Progress, scan_fabric};
pub use turn::Turn;
pub use workload::{Platform, run_task};
