//! Real GPUs, through the CUDA driver and NVML. Both are loaded at run time.

mod answers;
mod arena;
mod batch;
mod cublas;
mod error;
mod gpu;
#[cfg(test)]
mod hardware_tests;
mod health;
mod inventory;
mod kernels;
mod memory;
mod sender;
mod stress;
mod windows;

pub use inventory::CudaNode;
pub use sender::CudaSender;
