//! Judging many runs together: each node against its like, and each part against its earlier runs.

pub mod builds;
pub mod clock;
mod concern;
mod figures;
pub mod history;
pub(crate) mod identity;
mod marks;
pub mod norms;
pub mod outliers;
mod run;
pub mod standing;
pub mod waivers;

pub use concern::{AsThorough, is_of_wrong_data};
pub use figures::{Compared, Figure, Slot};
pub use run::Run;
