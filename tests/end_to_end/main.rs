//! Tests of the built `rackqual`, as an operator or a script would use it.

#![expect(clippy::unwrap_used, reason = "helpers fail their test by panicking")]

mod docs;
mod dpu;
mod faults;
mod gpu;
mod healthy;
mod input;
mod journals;
mod judging;
mod plans;
mod stopping;
mod support;
mod traffic;
