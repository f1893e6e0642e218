mod agent;
mod collect;
mod fabric;
mod run;
mod srun;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand, ValueEnum};
use rackqual_fleet::task::Task;
use rackqual_fleet::{Expected, Roster, burn_in, hostlist};
use rackqual_model::journal;
use rackqual_report::fleet::{Gather, gather};
use rackqual_report::output::{Presentation, print, print_json};
use rackqual_sim::Fault;

use super::run::node_name;
use crate::signals::stop_on_signals;

#[derive(Subcommand)]
pub enum Command {
    /// Test nodes through Slurm, gather their journals, and report on them all
    Run(run::Arguments),
    /// Test the network between nodes, and add the results to a fleet's report
    Fabric(fabric::Arguments),
    /// Show the hosts of a host list or an inventory, one a line
    Hosts {
        #[command(flatten)]
        hosts: Selection,
        /// How to show them
        #[arg(long, value_enum, default_value_t, ignore_case = true)]
        format: Listing,
    },
    /// Take journals from the logs of `fleet task` on standard input, and report on them all
    Collect(collect::Arguments),
    /// Test this node, and print its journal in a form that `fleet collect` reads
    Task(TaskArguments),
    /// Be this node's agent for `fleet fabric`
    #[command(hide = true)]
    Agent(agent::Arguments),
    /// Run a burn-in as a batch job, in the folder that its script has made
    #[command(hide = true)]
    Keep,
    /// Connect `fleet run` to the burn-in in a folder of this node
    #[command(hide = true)]
    Follow {
        #[arg(long)]
        node: String,
        #[arg(long)]
        folder: PathBuf,
        #[arg(long)]
        remove: Option<PathBuf>,
    },
    /// Print a folder's journals in the form that `fleet collect` reads
    #[command(hide = true)]
    Relay { dir: PathBuf },
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Listing {
    /// One a line
    #[default]
    Text,
    /// As one Slurm host list
    Folded,
    /// As a roster, with racks and DPUs
    Json,
}

#[derive(Args)]
pub struct Selection {
    /// Such as 'gpu[001-016,020]'. With --inventory, it chooses among the file's hosts
    #[arg(value_name = "HOSTLIST")]
    lists: Vec<String>,
    /// A plain list, an MPI host file, or CSV with the columns host, rack and dpu
    #[arg(long, value_name = "FILE")]
    inventory: Option<PathBuf>,
}

#[derive(Args)]
pub struct TaskArguments {
    /// The node's name in the fleet
    #[arg(long, value_name = "NAME", value_parser = one_word)]
    node: String,
    /// Where the journal is written, in a new folder
    #[arg(long, value_name = "DIR", default_value = "/tmp")]
    scratch: PathBuf,
    /// Leave that folder behind
    #[arg(long)]
    keep: bool,
    #[arg(long, hide = true)]
    tethered: bool,
    /// This program is a copy that was made for the task
    #[arg(long, hide = true, value_name = "FILE")]
    remove: Option<PathBuf>,
    /// For `rackqual run`
    #[arg(last = true, value_name = "FLAGS")]
    flags: Vec<String>,
}

fn one_word(name: &str) -> Result<String> {
    ensure!(!name.contains(char::is_whitespace), "a node's name in a fleet is one word");
    node_name(name)
}

/// `[HOSTLIST:]KIND@DEVICE`.
fn placed_fault(text: &str) -> Result<(Option<Roster>, Fault)> {
    match text.split_once(':').filter(|(hosts, _)| !hosts.contains('@')) {
        Some((hosts, fault)) => Ok((Some(Roster::from_hostlist(hosts)?), Fault::parse(fault)?)),
        None => Ok((None, Fault::parse(text)?)),
    }
}

impl Selection {
    fn is_empty(&self) -> bool {
        self.lists.is_empty() && self.inventory.is_none()
    }

    fn roster(&self) -> Result<Roster> {
        ensure!(!self.is_empty(), "name the hosts: give a host list, or --inventory FILE");
        let listed = || Roster::from_hostlist(&self.lists.join(","));
        let Some(path) = &self.inventory else { return listed() };
        let all = Roster::from_inventory(path)?;
        if self.lists.is_empty() {
            return Ok(all);
        }
        let listed = listed()?;
        let by_name: HashMap<&str, &Expected> = all.names().zip(&all.nodes).collect();
        let find = |name| {
            let found = by_name.get(name).map(|&node| node.clone());
            found.with_context(|| format!("`{name}` is not in {}", path.display()))
        };
        Ok(Roster { nodes: listed.names().map(find).collect::<Result<_>>()? })
    }
}

pub fn execute(command: Command) -> Result<u8> {
    match command {
        Command::Run(arguments) => run::execute(&arguments),
        Command::Fabric(arguments) => fabric::execute(&arguments),
        Command::Hosts { hosts, format } => Ok(show(&hosts.roster()?, format)),
        Command::Collect(arguments) => collect::execute(&arguments),
        Command::Relay { dir } => collect::relay(&dir),
        Command::Agent(arguments) => agent::execute(&arguments),
        Command::Keep => burn_in::keep(stop_on_signals()?),
        Command::Follow { node, folder, remove } => {
            let followed = burn_in::follow(&folder, remove.as_deref(), &stop_on_signals()?);
            followed.map(|()| 0).with_context(|| format!("cannot follow {node}"))
        }
        Command::Task(TaskArguments { node, scratch, keep, tethered, remove, flags }) => {
            let status = Task { node, scratch, keep, tethered, flags }.execute(&stop_on_signals()?);
            let _nothing_depends_on_it = remove.map(fs::remove_file);
            status
        }
    }
}

fn show(roster: &Roster, format: Listing) -> u8 {
    let delivered = match format {
        Listing::Text => print(&roster.names().flat_map(|name| [name, "\n"]).collect::<String>()),
        Listing::Folded => print(&(hostlist::fold(roster.names()) + "\n")),
        Listing::Json => print_json(&roster.stored()),
    };
    delivered.exit_status()
}

fn fresh_folder() -> PathBuf {
    format!("rackqual-results/{}-fleet-{}", journal::now().replace(':', ""), std::process::id())
        .into()
}

fn present(dir: &Path, presentation: &Presentation) -> Result<u8> {
    let options = Gather { keep: presentation.needs(), ..Gather::default() };
    Ok(presentation.present(&gather(&[dir.into()], &options)?))
}
