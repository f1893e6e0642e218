//! The launchers of the kernels, and the memory that they work on. They are the same for every vendor.

pub mod answers;
pub mod arena;
mod batch;
mod communicator;
pub mod gpu;
#[cfg(test)]
mod hardware_tests;
pub mod kernels;
pub mod memory;
mod questions;
mod stress;
