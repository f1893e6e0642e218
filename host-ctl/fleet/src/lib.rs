//! Many nodes: which are expected, and how a scheduler is made to test them.

#![forbid(unsafe_code)]

pub mod bounded;
pub mod burn_in;
pub mod dispatch;
pub mod hostlist;
mod inventory;
pub mod ledger;
pub mod relay;
mod roster;
mod scoreboard;
pub mod slurm;
pub mod task;
pub mod text;
pub mod together;
pub mod topology;

pub use roster::{Expected, FABRIC_ROSTER, Roster};

/// Removes each variable by which CUDA or ROCm would hide some GPUs.
pub fn show_every_gpu(command: &mut std::process::Command) -> &mut std::process::Command {
    let variables = [
        "CUDA_VISIBLE_DEVICES",
        "ROCR_VISIBLE_DEVICES",
        "HIP_VISIBLE_DEVICES",
        "GPU_DEVICE_ORDINAL",
    ];
    variables.into_iter().fold(command, std::process::Command::env_remove)
}
