//! Reaching DPUs: where each one's agent is, and the keys that we call it with.

mod keyring;
mod target;

pub use keyring::{Credentials, Keyring};
pub use target::{Route, Target, resolve, survey};
