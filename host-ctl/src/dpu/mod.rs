//! Reaching DPUs and NICs: where each one's agent is, and the keys that we call it with.

mod keyring;
mod path;
mod target;

pub use keyring::{Credentials, Keyring};
pub use path::{End, Path};
pub use target::{Route, Target, resolve, resolve_with_port, survey};
