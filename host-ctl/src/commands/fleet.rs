use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand, ValueEnum};

use crate::fleet::{Roster, hostlist};
use crate::output::{print, print_json};

#[derive(Subcommand)]
pub enum Command {
    /// Show the hosts of a host list or an inventory, one a line
    Hosts {
        #[command(flatten)]
        hosts: Hosts,
        /// How to show them
        #[arg(long, value_enum, default_value_t, ignore_case = true)]
        format: Listing,
    },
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
pub struct Hosts {
    /// Such as 'gpu[001-016,020]'. With --inventory, it chooses among the file's hosts
    hostlist: Option<String>,
    /// A plain list, an MPI host file, or CSV with the columns host, rack and dpu
    #[arg(long, value_name = "FILE")]
    inventory: Option<PathBuf>,
}

pub fn execute(command: Command) -> Result<u8> {
    let Command::Hosts { hosts, format } = command;
    let roster = match (hosts.hostlist, hosts.inventory) {
        (_, Some(path)) => Roster::from_inventory(&path)?,
        (list, None) => Roster::from_hostlist(&list.unwrap_or_default())?,
    };
    ensure!(!roster.nodes.is_empty(), "no host is named");
    let delivered = match format {
        Listing::Text => print(&roster.names().flat_map(|name| [name, "\n"]).collect::<String>()),
        Listing::Folded => print(&(hostlist::fold(roster.names()) + "\n")),
        Listing::Json => print_json(&roster.stored()),
    };
    Ok(delivered.exit_status())
}
