use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use rackqual_report::acceptance;
use rackqual_report::fleet::Keep;
use rackqual_report::output::{deliver_to, replaceable};

use super::report::Sources;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    sources: Sources,
    /// Write the record to this file, which is replaced in one step once the record is whole
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(replaceable))]
    output: Option<PathBuf>,
}

pub fn execute(Arguments { sources, output }: &Arguments) -> Result<u8> {
    let report = sources.gather(Keep::Record)?;
    let criteria = sources.other_files();
    let delivered = deliver_to(output.as_deref(), |out| acceptance::write(&report, &criteria, out));
    Ok(report.verdict.max(delivered).exit_status())
}
