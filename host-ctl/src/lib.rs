//! The rackqual controller. Data flows one way:
//! plan -> jobs -> workers and agents -> events -> journal -> judge -> report.

#![forbid(unsafe_code)]

mod bundle;
mod catalogue;
mod commands;
mod dpu;
mod fleet;
mod journal;
mod judge;
mod kernel_log;
mod names;
mod output;
mod plan;
mod report;
mod run;
mod selftest;
mod sim;
mod stats;
mod units;
mod worker;
mod workloads;

use std::process::ExitCode;

use clap::Parser;

const BAD_USAGE: u8 = 2;

pub fn main() -> ExitCode {
    let command = match commands::Command::try_parse() {
        Ok(command) => command,
        Err(error) => {
            return commands::hook::misused(&error).unwrap_or_else(|| error.exit()).into();
        }
    };
    ExitCode::from(command.execute().unwrap_or_else(|error| {
        output::note(format_args!("rackqual: {error:#}"));
        BAD_USAGE
    }))
}
