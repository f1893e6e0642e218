//! Standard output and error, neither of which may panic when it is closed or full.

use std::fmt::Display;
use std::fs::Permissions;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use clap::{Args, ValueEnum};
use serde::Serialize;
use tempfile::NamedTempFile;

use crate::report::{Look, Report, Verdict, printable, render_text};

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Args)]
pub struct Presentation {
    /// The report's format
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    /// Show the figures of every device, SM and unit in the text report, not only the worst
    #[arg(short, long)]
    pub verbose: bool,
}

impl Presentation {
    /// Prints the report and gives the exit status.
    pub fn present(&self, report: &Report) -> u8 {
        let delivered = match self.format {
            Format::Text => print(&render_text(
                report,
                Look { colour: console::colors_enabled(), verbose: self.verbose },
            )),
            Format::Json => print_json(report),
        };
        report.verdict.max(delivered).exit_status()
    }
}

/// A file to be given the name `path` once it is whole.
pub fn draft_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
}

/// One line on stderr.
pub fn note(line: impl Display) {
    let _nowhere_left_to_say_so =
        io::stderr().write_all((printable(&line.to_string()) + "\n").as_bytes());
}

/// Output that was lost is inconclusive, unless its reader chose to stop reading.
pub fn print(text: &str) -> Verdict {
    deliver(|stdout| stdout.write_all(text.as_bytes()))
}

pub fn print_json(value: &impl Serialize) -> Verdict {
    deliver(|stdout| {
        serde_json::to_writer_pretty(&mut *stdout, value)?;
        writeln!(stdout)
    })
}

fn deliver(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Verdict {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            note(format_args!("rackqual: cannot write to standard output: {error}"));
            Verdict::Inconclusive
        }
        _ => Verdict::Pass,
    }
}
