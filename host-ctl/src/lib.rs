//! The rackqual controller. Data flows one way:
//! plan -> jobs -> workers and agents -> events -> journal -> judge -> report.

#![forbid(unsafe_code)]

mod baseline;
mod bundle;
mod catalogue;
mod commands;
mod dpu;
mod fleet;
mod journal;
mod judge;
mod kernel_log;
mod names;
mod nvbandwidth;
mod output;
mod plan;
mod report;
mod run;
mod selftest;
mod sim;
mod stats;
mod topology;
mod units;
mod worker;
mod workloads;

use std::process::ExitCode;

const BAD_USAGE: u8 = 2;

pub fn main() -> ExitCode {
    ExitCode::from(commands::Command::as_invoked().execute().unwrap_or_else(|error| {
        output::note(format_args!("rackqual: {error:#}"));
        BAD_USAGE
    }))
}
