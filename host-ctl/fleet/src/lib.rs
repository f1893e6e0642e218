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
