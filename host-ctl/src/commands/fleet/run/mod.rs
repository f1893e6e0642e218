mod burn_in;
mod choice;
mod drained;
mod returning;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use rackqual_fleet::dispatch::{Dispatch, Submission};
use rackqual_fleet::ledger::{Charter, Ledger};
use rackqual_fleet::slurm::Cluster;
use rackqual_fleet::task::HEARTBEAT;
use rackqual_fleet::{Roster, relay};
use rackqual_model::catalogue::Subject;
use rackqual_model::output::note;
use rackqual_model::stop::Stop;
use rackqual_model::units;
use rackqual_report::output::Presentation;
use rackqual_sim::Fault;

use self::choice::{Asked, Choice};
use super::srun::{self, Srun};
use super::{Selection, fresh_folder, placed_fault, present};
use crate::commands::forwarded::Forwarded;
use crate::commands::run::random_seed;
use crate::signals::stop_on_signals_and_tell_ctrl_c;

const USUAL_PARALLEL: usize = 1000;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    hosts: Selection,
    /// The fleet's folder [default: a new one under rackqual-results]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Test again only the nodes in --out that have not passed, under the plan that is stored there
    #[arg(long, requires = "out")]
    rerun: bool,
    /// Join the burn-in in --out, and resume it where it has stopped; or start it, if there is none
    #[arg(long, requires = "out", conflicts_with = "rerun")]
    resume: bool,
    /// The first node's seed; each later node has the next [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Give simulated nodes a fault, such as gpu07:bit-flip@gpu0
    #[arg(long = "fault", value_name = "HOSTLIST:KIND@DEVICE", requires = "simulate", value_parser = fault_on_hosts)]
    faults: Vec<(Roster, Fault)>,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    forwarded: Forwarded,
    #[command(flatten)]
    slurm: Slurm,
}

#[derive(Args)]
#[command(next_help_heading = "Slurm")]
struct Slurm {
    #[command(flatten)]
    srun: Srun,
    /// Test drained nodes too, each in a reservation of its own, and drain them again afterwards.
    /// With no hosts and no fleet in --out, test all that rackqual drained
    #[arg(long)]
    drained: bool,
    /// Leave a node in service if rackqual drained it and it passes
    #[arg(long, requires = "drained")]
    return_to_service: bool,
    /// The most nodes to have submitted at once [default: 1000, or all for a burn-in]
    #[arg(long, value_name = "N")]
    parallel: Option<NonZeroUsize>,
    /// How long a node may be queued before it is given up
    #[arg(long, value_name = "D", default_value = "1h", value_parser = units::duration)]
    wait: Duration,
    /// How long a running node may be silent before it is given up, or in a burn-in is called again
    #[arg(long, value_name = "D", default_value = "5min", value_parser = silence)]
    silence: Duration,
}

/// One call of `fleet run`, once it knows what to test.
struct Campaign<'a> {
    arguments: &'a Arguments,
    asked: Asked,
    cluster: Cluster,
    stop: Stop,
}

fn fault_on_hosts(text: &str) -> Result<(Roster, Fault)> {
    let (hosts, fault) = placed_fault(text)?;
    Ok((hosts.context("name the node too, as in gpu07:bit-flip@gpu0")?, fault))
}

fn silence(text: &str) -> Result<Duration> {
    let (time, least) = (units::duration(text)?, HEARTBEAT * 2);
    ensure!(time >= least, "the least is {}s", least.as_secs());
    Ok(time)
}

pub fn execute(arguments: &Arguments) -> Result<u8> {
    let dir = &arguments.out.clone().unwrap_or_else(fresh_folder);
    let mut ledgers = Ledger::all_in(dir)?;
    let asked = Asked::new(arguments, dir, &ledgers)?;
    let choice = Choice::new(arguments, &asked, dir, &mut ledgers)?;
    let Choice { roster, is_first, fresh, joined } = &choice;
    if fresh.is_empty() && joined.is_empty() {
        return present(dir, &arguments.presentation);
    }
    let faults = faults_by_node(arguments, roster)?;
    let all = fresh.iter().chain(joined.iter().map(|(_, node)| node));
    let cluster = srun::survey(&all.map(String::as_str).collect())?;
    let (stop, ctrl_c) = stop_on_signals_and_tell_ctrl_c()?;
    let campaign = Campaign { arguments, asked, cluster, stop };

    let own_flags = campaign.own_flags(&choice, &faults);
    let (mut wards, mut tethered) = (joined.clone(), Vec::new());
    if *is_first || !own_flags.is_empty() {
        let ledger = campaign.open_ledger(dir, &choice, &own_flags)?;
        match campaign.asked.outlives_us() {
            true => wards.extend(own_flags.iter().map(|(node, _)| (ledgers.len(), node.clone()))),
            false => tethered = own_flags,
        }
        ledgers.push(ledger);
    }
    let outcome = match ledgers.last() {
        Some(ledger) if wards.is_empty() => {
            campaign.dispatch(ledger, tethered).map(|()| HashSet::new())
        }
        _ => campaign.attend(dir, &ledgers, &wards, fresh, ctrl_c),
    };
    let is_over = |ledger: &Ledger, node: &str| match &outcome {
        Ok(left) if wards.iter().any(|(_, ward)| ward == node) => !left.contains(node),
        _ => !ledger.is_owed(node),
    };
    drained::end_holds(dir, &campaign.asked, &ledgers, is_over)?;
    outcome.and_then(|_| present(dir, &arguments.presentation))
}

fn faults_by_node<'a>(
    arguments: &Arguments,
    roster: &'a Roster,
) -> Result<HashMap<&'a str, Vec<String>>> {
    let mut by_node: HashMap<&str, Vec<String>> =
        roster.names().map(|name| (name, Vec::new())).collect();
    for (hosts, fault) in &arguments.faults {
        for name in hosts.names() {
            let flags = by_node.get_mut(name);
            flags
                .with_context(|| format!("--fault: `{name}` is not among the hosts"))?
                .push(format!("--fault={fault}"));
        }
    }
    Ok(by_node)
}

impl Campaign<'_> {
    /// Each node that can start afresh, with the flags that only it gets.
    fn own_flags(
        &self,
        choice: &Choice,
        faults: &HashMap<&str, Vec<String>>,
    ) -> Vec<(String, Vec<String>)> {
        let first_seed = self.arguments.seed.unwrap_or_else(random_seed);
        let mut all = Vec::new();
        for (index, node) in (0..).zip(&choice.roster.nodes) {
            if !choice.fresh.contains(&node.name) {
                continue;
            }
            let mut flags = vec![format!("--seed={}", first_seed.wrapping_add(index))];
            flags.extend(faults.get(node.name.as_str()).into_iter().flatten().cloned());
            if self.asked.plan.covers(Subject::Dpu) && !self.asked.forwarded.simulate {
                flags.extend(node.dpus.iter().map(|address| format!("--dpu={address}")));
            }
            match self.request(&node.name) {
                Ok(_) => all.push((node.name.clone(), flags)),
                Err(reason) => note(format_args!("{}: not started: {reason}", node.name)),
            }
        }
        all
    }

    fn open_ledger(
        &self,
        dir: &Path,
        choice: &Choice,
        own_flags: &[(String, Vec<String>)],
    ) -> Result<Ledger> {
        let folder = relay::run_folders(dir).find(|folder| choice.is_first || !folder.exists());
        let folder = folder.context("there have been too many runs")?;
        let Asked { flags, orders, srun, forwarded, .. } = &self.asked;
        let charter = Charter {
            id: format!("{:08x}{:08x}", random_seed(), random_seed()),
            flags: flags.clone(),
            orders: orders.clone(),
            program: srun.program.clone(),
            scratch: srun.scratch.as_ref().map(std::path::absolute).transpose()?,
            slurm_flags: srun.flags.clone(),
            burn_in: match self.asked.outlives_us() {
                true => own_flags.iter().cloned().collect(),
                false => BTreeMap::new(),
            },
        };
        choice.roster.save(dir)?;
        let ledger = Ledger::create(folder, charter)?;
        note(format_args!(
            "Testing {} of {} nodes{}; journals and logs go to {}",
            own_flags.len(),
            choice.roster.nodes.len(),
            if forwarded.simulate { " (simulated)" } else { "" },
            ledger.folder.display()
        ));
        Ok(ledger)
    }

    /// For a run that ends when we do.
    fn dispatch(&self, ledger: &Ledger, own_flags: Vec<(String, Vec<String>)>) -> Result<()> {
        let Asked { flags, orders, srun, .. } = &self.asked;
        let task = ["--tethered".into(), format!("--scratch={}", srun.scratch()?), "--".into()];
        let mut submissions: Vec<Submission> = Vec::new();
        for (node, own) in own_flags {
            match self.secure(ledger, &node, true, srun) {
                Ok((request, srun)) => {
                    let flags = [&task, &flags[..], &own].concat();
                    submissions.push(srun.submission(&node, request, "task", flags)?);
                }
                Err(reason) => note(format_args!("{node}: not started: {reason}")),
            }
        }
        let Slurm { parallel, wait, silence, .. } = self.arguments.slurm;
        let orders = (serde_json::to_string(orders)? + "\n").into();
        let (parallel, stop) = (parallel.map_or(USUAL_PARALLEL, Into::into), self.stop.clone());
        Dispatch { folder: &ledger.folder, orders, parallel, wait, silence, stop }
            .execute(submissions);
        Ok(())
    }
}
