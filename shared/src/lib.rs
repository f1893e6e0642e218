//! What rackqual's processes share: their messages, the link to an agent and the life of a worker.

#![cfg_attr(not(any(feature = "std", test)), no_std)]
#![forbid(unsafe_code)]

#[cfg(feature = "std")]
pub mod channel;
#[cfg(feature = "link")]
pub mod link;
pub mod wire;
#[cfg(feature = "std")]
pub mod worker;
