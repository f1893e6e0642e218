//! DOCA's DPA behind owning handles. A child borrows its parent, so teardown cannot run out of
//! order, and an error in a destructor is kept for [`Doca::finish`].

#![allow(unsafe_code)]

pub mod conformance;
mod crew;
mod dpa;
mod handle;

pub use crew::Crew;
pub use dpa::{Device, Dpa};
pub use handle::{Doca, Error, Result};
