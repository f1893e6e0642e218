//! What rackqual's processes share: the messages between them and the life of a worker.

#![cfg_attr(not(any(feature = "std", test)), no_std)]
#![forbid(unsafe_code)]

#[cfg(feature = "std")]
pub mod channel;
pub mod wire;
#[cfg(feature = "std")]
pub mod worker;
