//! Messages and their framing, with no allocation.
//!
//! These types are encoded by postcard between processes and stored as JSON in journals, so once
//! released:
//! - a struct never changes;
//! - an enum grows only at its end, and no variant or field is renamed;
//! - a capacity is part of the format.
//!
//! A new workload or observation needs no change here: it travels in a [`task::Envelope`].
//!
//! `tests/golden` pins the bytes. When it fails, the change to the type is wrong.

pub mod agent;
pub mod bus;
mod dpu;
mod enveloped;
pub mod frame;
mod inventory;
mod job;
mod key;
pub mod load;
mod message;
pub mod net;
mod observation;
pub mod peers;
pub mod task;

use core::fmt::{self, Display, Write};

pub use dpu::{
    Counter, CounterKind, Dpa, DpuInfo, DpuMode, Step, Temperature, Trace, UnitCensus, UnitFault,
    UnitTrouble,
};
pub use enveloped::EnvelopeError;
pub use inventory::{GpuInfo, Host, Link, Port, Unavailable, Users};
pub use job::{HostBuffer, Job, MemoryTest, Work, jobs};
pub use key::{BadKey, PublicKey};
pub use message::{Command, Failure, FailureKind, Reply, Sign};
pub use observation::{
    Metric, Miscompare, Observation, Placement, Series, Spread, WrongAnswers, WrongSums,
};

/// How a controller words an agent's lack of a workload. Journals hold it, so it never changes.
pub const UNKNOWN_WORKLOAD: &str = "does not know this check";

pub type Name = heapless::String<64>;
pub type Text = heapless::String<240>;
pub type List<T, const N: usize> = heapless::Vec<T, N>;

/// As much of `value` as fits.
pub fn clip<const N: usize>(value: impl Display) -> heapless::String<N> {
    struct Clipped<const N: usize>(heapless::String<N>);

    impl<const N: usize> Write for Clipped<N> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            text.chars().try_for_each(|c| self.0.push(c).map_err(|_| fmt::Error))
        }
    }

    let mut clipped = Clipped(heapless::String::new());
    let _full = write!(clipped, "{value}");
    clipped.0
}

#[cfg(test)]
mod tests {
    #[test]
    fn clipping_keeps_whole_characters() {
        assert_eq!(super::clip::<4>("abcµd"), "abc");
        assert_eq!(super::clip::<8>(format_args!("gpu{}", 7)), "gpu7");
    }
}
