//! Tests and times a Linux machine's DRAM, on every NUMA node at once. It measures and locates,
//! and leaves judging to its caller.
//!
//! Each node's memory is split in two halves. A pass writes a pattern to the first half, copies it
//! to the second while comparing what it reads, and then reads and compares both. It does all that
//! again with every bit inverted. No two words of a test hold the same value.

mod cgroup;
mod edac;
mod files;
mod oom;
mod outcome;
mod pagemap;
mod passes;
mod pattern;
mod region;
pub mod sim;
mod sizing;
#[allow(unsafe_code, reason = "vector instructions and memory policy have no safe interface")]
mod sys;
mod threads;
mod topology;

use std::path::PathBuf;

use rackqual_shared::wire::Failure;

pub use edac::{Counters, Dimm, EccErrors, dimms};
pub use files::meminfo_bytes;
pub use outcome::{NodeOutcome, Outcome, Placement, Rates, WrongData};
pub use passes::test;
pub use sizing::Limit;
pub use threads::pin_to;
pub use topology::{SkipReason, SkippedNode, affinity};

type Result<T> = std::result::Result<T, Failure>;

/// Hears the step and the share of the test that is done, and cancels by returning an error.
/// It is called on the caller's thread, about every 50 ms for as long as work advances.
pub type Progress<'a> = &'a mut dyn FnMut(Step, f64) -> Result<()>;

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// The share of the available memory to test: above 0, and at most 1.
    pub share: f64,
    pub most_bytes: Option<u64>,
    /// Each pass runs a pattern and its inverse.
    pub passes: u32,
    pub seed: u64,
}

pub struct Machine {
    /// The folder that holds `proc` and `sys`.
    pub root: PathBuf,
    /// The CPUs and nodes under `root` do not exist, so nothing is pinned or bound to them.
    pub simulated: bool,
    pub fault: Option<Box<dyn Fault>>,
}

impl Machine {
    pub fn real(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), simulated: false, fault: None }
    }

    pub fn simulated(root: impl Into<PathBuf>) -> Self {
        Self { simulated: true, ..Self::real(root) }
    }

    pub fn with_fault(self, fault: impl Fault + 'static) -> Self {
        Self { fault: Some(Box::new(fault)), ..self }
    }
}

/// A simulated defect, which alters real bytes while the test is not looking.
pub trait Fault: Send + Sync {
    /// Gets all of a node's memory after [`Step::Write`] and again after [`Step::Copy`].
    fn after(&self, step: Step, node: Option<u32>, words: &mut [u64]);
}

impl<F: Fn(Step, Option<u32>, &mut [u64]) + Send + Sync> Fault for F {
    fn after(&self, step: Step, node: Option<u32>, words: &mut [u64]) {
        self(step, node, words);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Allocate,
    Write,
    Copy,
    Read,
    Release,
    /// After wrong data, EDAC gets a moment to count the error.
    Locate,
}

impl Step {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allocate => "allocating memory",
            Self::Write => "writing memory",
            Self::Copy => "copying memory",
            Self::Read => "reading memory",
            Self::Release => "releasing memory",
            Self::Locate => "reading EDAC's counters",
        }
    }
}
