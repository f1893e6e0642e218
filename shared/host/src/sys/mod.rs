//! All of the crate's `unsafe`, behind safe functions.

mod nvme;
mod scalar;
mod vector;

pub use nvme::{HEALTH_LOG_BYTES, nvme_health};
pub use scalar::{count_cycles, crc32c, crc32c_by_bits};
pub use vector::{COLUMNS, ROWS, Step, Sums, VectorUnit};
