//! Real GPUs, through the CUDA driver, which is loaded at run time.

mod answers;
mod arena;
mod batch;
mod communicator;
mod cublas;
mod error;
mod examiner;
mod gpu;
#[cfg(test)]
mod hardware_tests;
mod inventory;
mod kernels;
mod memory;
mod sender;
mod stress;
#[cfg(test)]
mod unit_tests;
mod windows;

pub use gpu::run_on;
pub use inventory::{CudaNode, list};
pub use sender::CudaSender;
