//! `fleet fabric`: tests the network between nodes, and adds each node's results to a fleet's folder.

mod folder;
mod launch;
mod model;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use rackqual_checks::{Plan, catalogue, scan_fabric};
use rackqual_fleet::{Roster, topology};
use rackqual_model::catalogue::Scope;
use rackqual_model::fabric::Topology;
use rackqual_model::fabric::cluster::Cluster;
use rackqual_model::names;
use rackqual_model::output::note;
use rackqual_model::plan::{Profile, Setting};
use rackqual_model::results::Verdict;
use rackqual_model::units::Unit;
use rackqual_report::output::Presentation;
use rackqual_sim::Fault;
use rackqual_sim::fat_tree::FatTree;

use self::folder::Folder;
use self::launch::{Job, Launch};
use super::{Selection, fresh_folder, placed_fault, present};
use crate::commands::forwarded;
use crate::commands::run::random_seed;

/// Four times the largest cluster that has been modelled.
const MOST_NODES: usize = 16_384;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    hosts: Selection,
    /// Slurm's topology.conf or topology.yaml, or the output of ibnetdiscover
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// How thorough to be [default: standard]
    #[arg(long, value_enum, ignore_case = true)]
    profile: Option<Profile>,
    /// Run only fabric.rails, or only fabric.collective
    #[arg(long = "check", value_name = "GLOB")]
    checks: Vec<String>,
    /// How long to go on trying every pair [default: 4h in a burn-in, and otherwise not at all]
    #[arg(long, value_name = "D")]
    duration: Option<String>,
    /// A TOML file of expected hardware, parameters and limits
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Set any key of a plan, such as fabric.rails.uplink_share=50%
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = Setting::from_flag)]
    settings: Vec<Setting>,
    /// The fleet's folder, which may hold the nodes' own runs [default: a new one under rackqual-results]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Test a model of the whole cluster, which needs no scheduler
    #[arg(long, group = "simulation")]
    simulate: bool,
    /// Decides the pairs and the data [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Give the model a fault, such as gpu07:cable-degraded@rail3 or uplink-degraded@leaf9
    #[arg(long = "fault", value_name = "[HOSTLIST:]KIND@DEVICE", requires = "simulation", value_parser = placed_fault)]
    faults: Vec<(Option<Roster>, Fault)>,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    launch: Launch,
}

impl Arguments {
    fn plan(&self) -> Result<Plan> {
        let of_the_fabric = catalogue().checks.iter().filter(|check| check.scope == Scope::Fabric);
        let (ids, chosen): (Vec<&str>, _) =
            (of_the_fabric.map(|it| it.id).collect(), self.checks.join(","));
        if !chosen.is_empty() {
            names::choose("check of the fabric", &chosen, &ids).context("--check")?;
        }
        let flags = (self.profile, self.duration.as_deref(), &self.checks[..]);
        let settings = forwarded::in_order(self.plan.as_deref(), &self.settings, flags)?;
        Plan::for_fabric(&settings, self.is_simulated())
    }

    fn is_simulated(&self) -> bool {
        self.simulate || self.launch.simulate_nodes
    }

    /// Each fault with its node's place in the roster, if it names any.
    fn faults(&self, roster: &Roster) -> Result<Vec<(Option<usize>, Fault)>> {
        let (places, mut faults) =
            (std::collections::HashMap::<_, _>::from_iter(roster.names().zip(0..)), Vec::new());
        for (hosts, fault) in &self.faults {
            let Some(hosts) = hosts else {
                faults.push((None, *fault));
                continue;
            };
            for name in hosts.names() {
                let place = places
                    .get(name)
                    .with_context(|| format!("--fault: `{name}` is not among the hosts"))?;
                faults.push((Some(*place), *fault));
            }
        }
        Ok(faults)
    }
}

/// A file for another cluster, or with other names for the nodes, would be ignored without a word.
fn say_what_the_file_lacks(path: &Path, topology: &Topology, cluster: &dyn Cluster) {
    let lacks_a_port = |member: &&rackqual_model::fabric::cluster::Member| {
        let mut rails = member.equipment.iter().flat_map(|it| &it.rails).filter(|rail| rail.is_up);
        topology.group_of(&member.name).is_none()
            && rails.any(|rail| topology.far_end(&member.name, rail).is_none())
    };
    let nodes: Vec<&str> =
        cluster.members().iter().filter(lacks_a_port).map(|it| &*it.name).collect();
    if !nodes.is_empty() {
        let nodes = rackqual_fleet::hostlist::fold(nodes);
        note(format_args!(
            "rackqual: {} lacks ports of {nodes}, so their switches cannot be named",
            path.display()
        ));
    }
}

enum Nodes {
    Model(FatTree),
    Real(launch::Ready),
}

pub fn execute(arguments: &Arguments) -> Result<u8> {
    let (plan, roster) = (arguments.plan()?, arguments.hosts.roster()?);
    ensure!(
        roster.nodes.len() <= MOST_NODES,
        "a fabric is tested {MOST_NODES} nodes at a time, at most"
    );
    let given = arguments.topology.as_deref().map(topology::read).transpose()?;
    let (faults, seed) = (arguments.faults(&roster)?, arguments.seed.unwrap_or_else(random_seed));
    let dir = arguments.out.clone().unwrap_or_else(fresh_folder);
    let nodes = if arguments.simulate {
        Nodes::Model(model::build(&plan, &roster, &faults, seed)?)
    } else {
        Nodes::Real(arguments.launch.prepare(&Job {
            plan: &plan,
            roster: &roster,
            faults: &faults,
            seed,
        })?)
    };
    let mut folder = Folder::create(&dir, &roster)?;
    let mark = if arguments.is_simulated() { " (simulated)" } else { "" };
    note(format_args!(
        "Testing the fabric of {} nodes{mark}; journals go to {}",
        roster.nodes.len(),
        folder.path.display()
    ));

    let (mut cluster, its_own): (Box<dyn Cluster>, Topology) = match nodes {
        Nodes::Model(mut model) => {
            let topology = std::mem::take(&mut model.topology);
            (Box::new(model), topology)
        }
        Nodes::Real(ready) => (ready.start(&folder.path)?, Topology::default()),
    };
    if let Some((path, topology)) = arguments.topology.as_ref().zip(given.as_ref()) {
        say_what_the_file_lacks(path, topology, &*cluster);
    }
    let rounds = scan_fabric(&plan, &given.unwrap_or(its_own), &mut *cluster, seed, &mut folder)?;
    let on_paper = if arguments.simulate { " on paper" } else { "" };
    note(format_args!("Rounds: {rounds}, in {}{on_paper}", Unit::Seconds.show(cluster.seconds())));
    // This lets the nodes go, while the report is made.
    drop(cluster);
    let status = present(&dir, &arguments.presentation)?;
    // A journal that was lost may have held a failure.
    Ok(if status == 0 && folder.has_lost_some {
        Verdict::Inconclusive.exit_status()
    } else {
        status
    })
}
