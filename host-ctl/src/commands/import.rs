use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use rackqual_checks::{Plan, catalogue, judge};
use rackqual_import::{Import, kernel_log as saved, nccl_tests, nvbandwidth, perftest};
use rackqual_model::baseline::Baseline;
use rackqual_model::fabric::collective::Operation;
use rackqual_model::journal::{Event, Header, Journal, Reading};
use rackqual_model::names;
use rackqual_model::output::note;
use rackqual_model::plan::{Setting, Terms};
use rackqual_model::units::Unit;
use rackqual_report::Report;
use rackqual_report::output::Presentation;

use super::run::{new_journal, node_name};

#[derive(Subcommand)]
pub enum Source {
    /// The errors of GPUs, NICs, PCIe, memory and disks, as dmesg, journalctl or syslog wrote them
    KernelLog(Arguments),
    /// The text or JSON of nvbandwidth v0.2 to v0.11
    Nvbandwidth(Measured),
    /// The text or JSON of all_reduce_perf and its like
    NcclTests {
        #[command(flatten)]
        measured: Measured,
        /// For a run on several hosts, the rate of each GPU's own port, such as 400Gb/s
        #[arg(long, value_name = "RATE", value_parser = line_rate)]
        line_rate: Option<f64>,
        /// all_reduce, all_gather, reduce_scatter or all_to_all, for a run that does not show which
        #[arg(long, value_name = "NAME", value_parser = operation)]
        operation: Option<Operation>,
    },
    /// The text or JSON of ib_write_bw, ib_read_lat and their like
    Perftest {
        #[command(flatten)]
        measured: Measured,
        /// The rate of each port's link, such as 400Gb/s
        #[arg(long, value_name = "RATE", value_parser = line_rate)]
        line_rate: Option<f64>,
    },
}

#[derive(Args)]
pub struct Arguments {
    /// The saved output, or - for standard input
    file: PathBuf,
    /// The node's name; in a log of several hosts, the one to judge [default: as the file has it]
    #[arg(long, value_name = "NAME", value_parser = node_name)]
    node: Option<String>,
    /// The journal's folder [default: a new one under rackqual-results]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// A plan file, for its [limits] and [xid]
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Set a limit or a response, such as xid.63=fail
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = Setting::from_flag)]
    settings: Vec<Setting>,
    #[command(flatten)]
    presentation: Presentation,
}

#[derive(Args)]
pub struct Measured {
    #[command(flatten)]
    arguments: Arguments,
    /// Also judge by this file from `rackqual baseline`
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
}

/// In bytes a second.
fn line_rate(text: &str) -> Result<f64> {
    // ibstat and perftest write Gb/sec.
    Ok(Unit::BitsPerSecond.parse(&text.replace("b/sec", "b/s"))? / 8.0)
}

fn operation(text: &str) -> Result<Operation> {
    let text = text.replace("alltoall", "all_to_all");
    let chosen = names::choose("operation", &text, &Operation::ALL.map(Operation::name))?;
    let only = chosen.first().filter(|_| chosen.len() == 1);
    only.map(|&index| Operation::ALL[index]).context("give one operation")
}

fn open(path: &Path) -> Result<Box<dyn BufRead>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    Ok(Box::new(BufReader::new(
        File::open(path).with_context(|| format!("cannot read {}", path.display()))?,
    )))
}

pub fn execute(source: Source) -> Result<u8> {
    match source {
        Source::KernelLog(arguments) => kernel_log(&arguments),
        Source::Nvbandwidth(measured) => measured.judge("nvbandwidth's", |file, name| {
            Ok(nvbandwidth::journal::events(&nvbandwidth::read::read(file, name)?))
        }),
        Source::NcclTests { measured, line_rate, operation } => {
            let given = nccl_tests::Given { line_rate, operation };
            measured.judge("nccl-tests'", |file, name| nccl_tests::read(file, name, given))
        }
        Source::Perftest { measured, line_rate } => {
            measured.judge("perftest's", |file, name| perftest::read(file, name, line_rate))
        }
    }
}

fn kernel_log(arguments: &Arguments) -> Result<u8> {
    let mut terms = Plan::new(&[Setting::new("profile", "passive", "import")], false)?.terms;
    // The other passive checks read what no log holds.
    terms.checks = vec![rackqual_checks::node_health::ID.into()];
    let source = arguments.file.display().to_string();
    let saved = saved::read(open(&arguments.file)?, &source, arguments.node.as_deref())?;
    if let Some((host, node)) = saved.host.as_ref().zip(arguments.node.as_ref())
        && saved.is_renamed
    {
        note(format_args!("{source} calls its one host {host}, which is taken to be {node}"));
    }
    let mut journal =
        arguments.journal(format!("the kernel log {source}"), saved.host, false, terms)?;
    let numbers = [("node".into(), [("next_line".into(), saved.kernel_lines)].into())].into();
    journal.record(Event::Health(Reading {
        device: "node".into(),
        numbers,
        lines: saved.log.lines,
        ..Reading::default()
    }));
    journal.end(None);
    Ok(arguments.present(&journal))
}

impl Measured {
    fn judge(
        &self,
        whose: &str,
        read: impl Fn(Box<dyn BufRead>, &str) -> Result<Import>,
    ) -> Result<u8> {
        let arguments = &self.arguments;
        let baseline = self.baseline.as_deref().map(Baseline::read).transpose()?;
        let source = arguments.file.display().to_string();
        let import = read(open(&arguments.file)?, &source)?;
        if !import.left_out.is_empty() {
            note(format_args!(
                "rackqual does not know these tests, and left them out: {}",
                import.left_out.join(", ")
            ));
        }
        let terms = Terms { checks: import.checks, ..Terms::default() };
        let source = format!("{whose} output {source}");
        let mut journal = arguments.journal(source, import.host, import.simulated, terms)?;
        import.events.into_iter().for_each(|event| journal.record(event));
        journal.end(import.cut_short);
        baseline.iter().for_each(|baseline| baseline.apply(&mut journal.history));
        Ok(arguments.present(&journal))
    }
}

impl Arguments {
    fn journal(
        &self,
        source: String,
        host: Option<String>,
        simulated: bool,
        mut terms: Terms,
    ) -> Result<Journal> {
        let from_file = self.plan.as_deref().map_or(Ok(Vec::new()), Setting::from_file)?;
        terms.adopt_limits(&Plan::new(&[&from_file[..], &self.settings].concat(), false)?.terms);
        let stem = self
            .file
            .file_stem()
            .map(|stem| stem.to_string_lossy().into_owned())
            .filter(|stem| stem != "-");
        let node = [self.node.clone(), host, stem]
            .into_iter()
            .flatten()
            .find_map(|name| node_name(&name).ok());
        let header = Header::new(catalogue(), node.unwrap_or("node".into()), simulated, 0, terms);
        new_journal(self.out.as_deref(), Header { imported: Some(source), ..header })
    }

    fn present(&self, journal: &Journal) -> u8 {
        match &journal.error {
            Some(error) => note(format_args!("rackqual: {error}")),
            None => note(format_args!("Journal: {}", journal.path.display())),
        }
        self.presentation.present(&Report::new(vec![judge(&journal.history)]))
    }
}
