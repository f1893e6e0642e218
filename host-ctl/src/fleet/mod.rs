//! Many nodes: which are expected, and how a scheduler is made to test them.

pub mod hostlist;
mod inventory;
mod roster;

pub use roster::{Expected, Roster};
