//! What each family of checks has in common.

pub mod between_gpus;
pub mod dpa;
pub mod fabric;
pub mod host;
pub mod traffic;
pub mod trial;

/// The simulated DPU and NIC run in real time, so their timed checks are cut to this share.
pub const SIMULATED_TIME_SCALE: f64 = 0.02;
