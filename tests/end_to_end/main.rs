//! Tests of the built `rackqual`, as an operator or a script would use it.

#![expect(clippy::unwrap_used, reason = "helpers fail their test by panicking")]

mod bundle;
mod burn_in;
mod diagnosis;
mod docs;
mod dpu;
mod faults;
mod gpu;
mod healthy;
mod input;
mod journals;
mod judging;
mod kernel_logs;
mod plans;
mod selftest;
mod sites;
mod stopping;
mod support;
mod traffic;
