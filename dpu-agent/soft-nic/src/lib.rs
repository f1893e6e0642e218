//! The NIC's side of an mlx5 send queue, played by a thread: it reads real descriptors from the
//! ring, hands their bytes to a [`Wire`], and writes real completions.

mod descriptor;
mod engine;
mod pages;
mod syndrome;
mod wire;

pub use descriptor::{Descriptor, INLINE_BYTES, Operation, Remote, doorbell};
pub use engine::{Engine, Start};
pub use pages::{Pages, at, completion_ring};
pub use syndrome::Syndrome;
pub use wire::{Tap, Wire};
