//! What Linux says of a machine's hardware, read in the same way by controllers and agents.

pub mod build;
pub mod cpus;
pub mod dimms;
pub mod disks;
pub mod instinct;
pub mod kmsg;
pub mod nvidia;
pub mod rdma;
pub mod sysfs;
pub mod trace;

pub use sysfs::pci_address;
