//! Tests a Linux machine's CPUs and disks, and reads its DIMMs, fans and power supplies. A host's
//! worker and the agent on a DPU's Arm both run this code. It measures and locates, and never judges.
//!
//! The parameters and observations here cross the wire and are kept in journals, so once released
//! a struct never changes and an enum grows only at its end.

pub mod chassis;
pub mod cpu;
pub mod disk;
mod hardware;
pub mod memory;
#[allow(unsafe_code, reason = "vector instructions and NVMe commands have no safe interface")]
mod sys;
mod threads;

pub use hardware::{Hardware, Linux, Medium, Timed, Tool};
use rackqual_shared::wire::Failure;
use rackqual_shared::wire::task::Envelope;
use serde::Serialize;

pub type Result<T> = std::result::Result<T, Failure>;

/// A workload's parameters, or an observation.
pub trait Named: Serialize {
    /// Of its envelope, whose version is 1.
    const NAME: &str;
}

macro_rules! named {
    ($($kind:ty = $name:literal),+ $(,)?) => {
        $(impl $crate::Named for $kind {
            const NAME: &str = $name;
        })+
    };
}
use named;

named!(rackqual_shared::wire::Series = "series");

/// A workload's line to its controller. An error means that the job is cancelled.
pub trait Report {
    /// Names the step that is going on. Each has a deadline of its own, so silence blames no hardware.
    fn step(&mut self, name: &'static str, done: f64) -> Result<()>;

    fn send(&mut self, observation: Envelope) -> Result<()>;
}

impl dyn Report + '_ {
    pub fn observe<T: Named>(&mut self, observation: &T) -> Result<()> {
        self.send(Envelope::pack(T::NAME, 1, observation).map_err(Failure::software)?)
    }
}

/// Spreads a number's bits, and gives a different result for each number.
fn mix(number: u64) -> u64 {
    let product = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (product ^ product >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9).rotate_left(31)
}

#[cfg(test)]
mod testing;
