//! rackqual's command line. The crates in the folders beside `src` do the work.

#![forbid(unsafe_code)]

mod commands;
mod signals;

use std::process::ExitCode;

const BAD_USAGE: u8 = 2;

pub fn main() -> ExitCode {
    ExitCode::from(commands::execute().unwrap_or_else(|error| {
        rackqual_model::output::note(format_args!("rackqual: {error:#}"));
        BAD_USAGE
    }))
}
