//! The operations that rackqual asks of a GPU, and their back ends for CUDA and HIP.

pub mod collective;
pub mod cuda;
mod device;
mod driver;
mod hip;
mod installed;
mod launch;
pub mod lending;
mod load;
pub mod management;
pub mod pattern;
pub mod send;
mod sharing;
pub mod units;

pub use device::{
    Answers, Buffer, Chase, Engine, Gpu, Mismatch, Node, Op, Outcome, Puts, Result, Span, Sweep,
    Transfer, Turn, Writes,
};
pub use installed::{InstalledNode, list};
pub use load::{Loaded, Slice, Unit, Wrong};
use rackqual_shared::linux::sysfs;
pub use rackqual_shared::linux::{kmsg, pci_address};
pub use sharing::{Exposed, Joint, Sharing};
