//! The command line. Each command gives its exit status, or an error if it was used wrongly.

mod acceptance;
mod agent;
mod bandwidth;
mod baseline;
mod bundle;
mod doctor;
mod fleet;
mod forwarded;
mod hook;
mod import;
mod list;
mod manual;
mod plan;
mod ranks;
mod report;
mod run;
mod selftest;
mod send;
mod waive;
mod watch;
mod worker;

use std::ffi::OsString;
use std::path::Path;

use clap::Parser;
use rackqual_shared::wire::PublicKey;

#[derive(Parser)]
#[command(name = "rackqual", version, about, max_term_width = 100)]
#[command(
    after_help = "Exit status: 0 pass, 1 the hardware failed, 2 bad usage or input, 3 inconclusive."
)]
pub enum Command {
    /// Test this node and give a verdict
    Run(run::Arguments),
    /// Take passive readings on a timer, and judge each against the earlier ones
    Watch(watch::Arguments),
    /// Say what this machine has, what can be tested on it, and how to mend the rest
    Doctor(doctor::Arguments),
    /// Send Ethernet frames from a GPU kernel, and account for each at a receiver
    Send(send::Arguments),
    /// Measure copy rates with nvbandwidth's flags, test names and output
    Bandwidth(bandwidth::Arguments),
    /// Show the checks, their parameters and metrics, and the faults that can be simulated
    List(list::Arguments),
    /// Judge saved journals afresh
    Report(report::Arguments),
    /// Write a fleet's acceptance record, as a page to print and sign
    Acceptance(acceptance::Arguments),
    /// Clear what stands against a part, on the record
    Waive(waive::Arguments),
    /// Test many nodes, and read host lists
    #[command(subcommand)]
    Fleet(fleet::Command),
    /// Write a plan that pins the build of a good node
    Plan(plan::Arguments),
    /// Make a baseline from the journals of good nodes
    Baseline(baseline::Arguments),
    /// Plant faults on a GPU, and show that the checks catch and locate each
    Selftest(selftest::Arguments),
    /// Pack a node's evidence into one archive for an RMA
    Bundle(bundle::Arguments),
    /// Make a journal from another tool's saved output, and judge it
    #[command(subcommand)]
    Import(import::Source),
    /// Enrol, question and revoke the agents on DPUs
    Agent(agent::Arguments),
    /// Check this node for Slurm, NHC or node-problem-detector, with the exit status that each needs
    Hook(hook::Arguments),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man {
        /// Write a page for every command in this folder instead
        #[arg(long, value_name = "DIR")]
        out: Option<std::path::PathBuf>,
    },
    #[command(hide = true)]
    Worker(worker::Arguments),
    #[command(hide = true)]
    OwnAgent {
        controller: PublicKey,
        #[arg(last = true)]
        worker: Vec<OsString>,
    },
}

/// Does what this process was started for.
pub fn execute() -> anyhow::Result<u8> {
    watch::as_timer().map_or_else(|| Command::as_invoked().execute(), watch::keep_watch)
}

impl Command {
    /// Under the name `nvbandwidth`, the program is its `bandwidth` command.
    fn as_invoked() -> Self {
        let mut words: Vec<OsString> = std::env::args_os().collect();
        let stands_in = words.first().is_some_and(|name| Path::new(name).ends_with("nvbandwidth"));
        if stands_in && words.get(1).is_none_or(|word| word != "worker") {
            words.insert(1, "bandwidth".into());
        }
        Self::try_parse_from(words).unwrap_or_else(|error| match hook::misused(&error) {
            Some(status) => std::process::exit(status.into()),
            None => error.exit(),
        })
    }

    fn execute(self) -> anyhow::Result<u8> {
        match self {
            Self::Run(arguments) => run::execute(arguments),
            Self::Watch(arguments) => watch::execute(&arguments),
            Self::Doctor(arguments) => doctor::execute(&arguments),
            Self::Send(arguments) => send::execute(arguments),
            Self::Bandwidth(arguments) => bandwidth::execute(&arguments),
            Self::List(arguments) => Ok(list::execute(&arguments)),
            Self::Report(arguments) => report::execute(&arguments),
            Self::Acceptance(arguments) => acceptance::execute(&arguments),
            Self::Waive(arguments) => waive::execute(&arguments),
            Self::Fleet(command) => fleet::execute(command),
            Self::Plan(arguments) => plan::execute(&arguments),
            Self::Baseline(arguments) => baseline::execute(&arguments),
            Self::Selftest(arguments) => selftest::execute(arguments),
            Self::Bundle(arguments) => bundle::execute(&arguments),
            Self::Import(source) => import::execute(source),
            Self::Agent(arguments) => agent::execute(arguments),
            Self::Hook(arguments) => Ok(hook::execute(&arguments)),
            Self::Completions { shell } => manual::completions(shell),
            Self::Man { out } => manual::man(out.as_deref()),
            Self::Worker(arguments) => worker::execute(arguments),
            Self::OwnAgent { controller, worker } => {
                rackqual_agent::serve_parent(controller, worker).map(|()| 0)
            }
        }
    }
}
