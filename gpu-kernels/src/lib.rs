//! The operations that rackqual asks of a GPU, and their CUDA back end.

pub mod cuda;
mod device;
pub mod pattern;
pub mod send;
mod sysfs;

pub use device::{
    Answers, Buffer, Chase, Engine, Gpu, Mismatch, Node, Op, Outcome, Puts, Result, Span, Sweep,
    Transfer, Turn, Writes,
};
pub use sysfs::pci_address;
