//! What only NVIDIA's GPUs have, through the CUDA driver, which is loaded at run time.

pub(crate) mod cublas;
pub(crate) mod examiner;
pub(crate) mod inventory;
mod sender;
#[cfg(test)]
mod unit_tests;
pub(crate) mod windows;

pub use inventory::list;
pub use sender::CudaSender;

pub use crate::installed::InstalledNode as CudaNode;
pub use crate::launch::gpu::run_on;
