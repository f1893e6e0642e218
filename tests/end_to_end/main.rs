//! Tests of the built `rackqual`, as an operator or a script would use it.

#![expect(clippy::unwrap_used, reason = "helpers fail their test by panicking")]

mod aarch64;
mod amd;
mod bandwidth;
mod baselines;
mod builds;
mod bundle;
mod burn_in;
mod collective;
mod diagnosis;
mod docs;
mod doctor;
mod dpu;
mod fabric;
mod faults;
mod fleet_fabric;
mod gpu;
mod guest;
mod healthy;
mod host;
mod imports;
mod input;
mod journals;
mod judging;
mod kernel_logs;
mod nccl_tests;
mod peers;
mod perftest;
mod plans;
mod platforms;
mod proof;
mod rails;
mod released;
mod reports;
mod selftest;
mod site_checks;
mod sites;
mod stopping;
mod support;
mod traffic;
mod watch;
