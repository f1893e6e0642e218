//! Standard output and report files, neither of which may panic when closed or full.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Args, ValueEnum};
use rackqual_model::output::{draft_beside, note};
use rackqual_model::results::Verdict;
use serde::Serialize;

use crate::fleet::Keep;
use crate::{Look, Report, csv, html, junit, ocp, prometheus, render_text};

const BUFFER_BYTES: usize = 256 << 10;

pub type Out<'a> = BufWriter<&'a mut dyn Write>;

/// For output that is no report on nodes.
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum ReportFormat {
    #[default]
    Text,
    Json,
    Html,
    Junit,
    Ocp,
    Prometheus,
    Csv,
}

#[derive(Args, Default)]
pub struct Presentation {
    /// The report's format
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: ReportFormat,
    /// Write the report to this file, which is replaced in one step once the report is whole
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(replaceable))]
    pub output: Option<PathBuf>,
    /// In text, the figures of every device, SM and unit, not only the worst. For a fleet, in text or
    /// prometheus, each node in full
    #[arg(short, long)]
    pub verbose: bool,
}

impl Presentation {
    /// Delivers the report and gives the exit status.
    pub fn present(&self, report: &Report) -> u8 {
        let delivered = deliver_to(self.file(), |out| self.write(report, out));
        report.verdict.max(delivered).exit_status()
    }

    pub fn is_for_the_screen(&self) -> bool {
        self.format == ReportFormat::Text && self.file().is_none()
    }

    /// What it needs of each node of a fleet.
    pub fn needs(&self) -> Keep {
        match (self.format, self.verbose) {
            (ReportFormat::Json, _) | (ReportFormat::Text, true) => Keep::Everything,
            (ReportFormat::Csv | ReportFormat::Ocp, _) | (ReportFormat::Prometheus, true) => {
                Keep::Metrics
            }
            (ReportFormat::Html, _) => Keep::Page,
            (ReportFormat::Text | ReportFormat::Junit | ReportFormat::Prometheus, _) => {
                Keep::Findings
            }
        }
    }

    fn file(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| *path != Path::new("-"))
    }

    fn write(&self, report: &Report, out: &mut Out) -> io::Result<()> {
        match self.format {
            ReportFormat::Text => {
                let colour = self.file().is_none() && console::colors_enabled();
                let text = render_text(report, Look { colour, verbose: self.verbose });
                out.write_all(text.as_bytes())
            }
            // Indented, a fleet's would be three times as long.
            ReportFormat::Json if report.fleet.is_some() => {
                serde_json::to_writer(&mut *out, report)?;
                writeln!(out)
            }
            ReportFormat::Json => write_json(report, out),
            ReportFormat::Html => html::write(report, out),
            ReportFormat::Junit => junit::write(report, out),
            ReportFormat::Ocp => ocp::write(report, out),
            ReportFormat::Prometheus => {
                prometheus::write(report, self.verbose || report.fleet.is_none(), out)
            }
            ReportFormat::Csv => csv::write(report, out),
        }
    }
}

/// Writes to the file, or else to standard output. Output that was lost is inconclusive.
pub fn deliver_to(file: Option<&Path>, write: impl FnOnce(&mut Out) -> io::Result<()>) -> Verdict {
    let Some(path) = file.filter(|path| *path != Path::new("-")) else { return deliver(write) };
    let lost = |error| {
        note(format_args!("rackqual: cannot write {}: {error:#}", path.display()));
        Verdict::Inconclusive
    };
    replace(path, write).map_or_else(lost, |()| Verdict::Pass)
}

/// Gives the file that a link leads to. It is asked before a run too, so that none is wasted.
pub fn replaceable(path: PathBuf) -> Result<PathBuf> {
    const JOURNAL: &[u8] = br#"{"rackqual_journal""#;
    if path == Path::new("-") {
        return Ok(path);
    }
    if !path.exists() {
        let folder = path.parent().filter(|folder| *folder != Path::new(""));
        ensure!(folder.is_none_or(Path::is_dir), "its folder does not exist");
        return Ok(path);
    }
    ensure!(path.is_file(), "it is not a plain file");
    let mut start = [0; JOURNAL.len()];
    let read = File::open(&path).and_then(|mut file| file.read_exact(&mut start));
    ensure!(read.is_err() || start != JOURNAL, "it is a journal, and those are never overwritten");
    Ok(path.canonicalize()?)
}

fn replace(path: &Path, write: impl FnOnce(&mut Out) -> io::Result<()>) -> Result<()> {
    let path = replaceable(path.into())?;
    let draft = draft_beside(&path)?;
    if let Ok(old) = path.metadata() {
        draft.as_file().set_permissions(old.permissions())?;
    }
    buffered(&mut draft.as_file(), write)?;
    draft.as_file().sync_data()?;
    draft.persist(&path).map_err(|failure| failure.error)?;
    Ok(())
}

/// Output that was lost is inconclusive, unless its reader chose to stop reading.
pub fn print(text: &str) -> Verdict {
    deliver(|stdout| stdout.write_all(text.as_bytes()))
}

/// Replaces the file in one step.
pub fn save_json(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(path, |out| write_json(value, out))
}

pub fn print_json(value: &impl Serialize) -> Verdict {
    deliver(|stdout| write_json(value, stdout))
}

fn write_json(value: &impl Serialize, out: &mut Out) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

fn buffered(to: &mut dyn Write, write: impl FnOnce(&mut Out) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, to);
    write(&mut out).and_then(|()| out.flush())
}

fn deliver(write: impl FnOnce(&mut Out) -> io::Result<()>) -> Verdict {
    match buffered(&mut io::stdout().lock(), write) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            note(format_args!("rackqual: cannot write to standard output: {error}"));
            Verdict::Inconclusive
        }
        _ => Verdict::Pass,
    }
}
