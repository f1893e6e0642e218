//! Real GPUs, through the CUDA driver and NVML. Both are loaded at run time.

mod arena;
mod batch;
mod error;
mod gpu;
#[cfg(test)]
mod hardware_tests;
mod inventory;
mod kernels;
mod memory;
mod sender;

pub use inventory::CudaNode;
pub use sender::CudaSender;
