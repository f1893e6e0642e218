//! What to test and on which nodes, from the command line and from what the folder holds.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rackqual_checks::Plan;
use rackqual_fleet::burn_in::is_finished;
use rackqual_fleet::ledger::{Charter, Ledger};
use rackqual_fleet::slurm::{Allocation, Cluster};
use rackqual_fleet::task::Orders;
use rackqual_fleet::{Roster, hostlist, relay};
use rackqual_model::baseline::Baseline;
use rackqual_model::catalogue::Role;
use rackqual_model::journal::{self, Header, Journal};
use rackqual_model::output::note;
use rackqual_model::plan::Profile;
use rackqual_model::results::{CheckResult, Verdict};
use rackqual_report::fleet::{Gather, Keep, gather, own_journals};
use tempfile::TempDir;

use super::{Arguments, drained};
use crate::commands::fleet::srun::Srun;
use crate::commands::forwarded::Forwarded;

pub struct Asked {
    pub forwarded: Forwarded,
    pub plan: Plan,
    pub flags: Vec<String>,
    pub orders: Orders,
    pub srun: Srun,
    is_in_an_allocation: bool,
    /// The files that a stored `forwarded` names.
    _files: Option<TempDir>,
}

pub struct Choice {
    /// The whole fleet.
    pub roster: Roster,
    /// The folder has no earlier run.
    pub is_first: bool,
    /// To be tested from the beginning.
    pub fresh: HashSet<String>,
    /// Those whose burn-in is to go on, each with its place among the ledgers.
    pub joined: Vec<(usize, String)>,
}

fn recall(charter: &Charter) -> Result<(Forwarded, TempDir)> {
    let files = tempfile::tempdir()?;
    let mut flags = charter.flags.clone();
    for (flag, name) in charter.orders.unpack(files.path())? {
        flags.push(format!("{flag}={}", files.path().join(name).display()));
    }
    Ok((Forwarded::from_flags(&flags)?, files))
}

/// It travels in a batch script, which Slurm limits to 4 MiB.
fn baseline_to_send(path: &Path) -> Result<String> {
    let text = serde_json::to_string(&Baseline::read(path)?)?;
    ensure!(
        text.len() <= 2 << 20,
        "{} is over 2 MiB, the most that is sent to nodes; give it to `rackqual report` instead",
        path.display()
    );
    Ok(text)
}

impl Asked {
    pub fn new(arguments: &Arguments, dir: &Path, ledgers: &[Ledger]) -> Result<Self> {
        let (mut forwarded, mut srun) = (arguments.forwarded.clone(), arguments.slurm.srun.clone());
        let goes_by_the_folder = (arguments.rerun || arguments.resume) && forwarded.names_no_test();
        let mut files = None;
        if let Some(last) = ledgers.last().filter(|_| goes_by_the_folder) {
            let cannot = || format!("cannot use the plan that is stored in {}", dir.display());
            last.ensure_is_ours().with_context(cannot)?;
            let (stored, folder) = recall(&last.charter).with_context(cannot)?;
            ensure!(
                stored.simulate || !forwarded.simulate,
                "the run in {} was not simulated",
                dir.display()
            );
            (forwarded, srun, files) = (stored, srun.or(&last.charter), Some(folder));
        }
        let (plan, flags) = forwarded.resolve(Profile::default())?;
        let read = |path: &PathBuf| fs::read_to_string(path).map(|text| (path.clone(), text));
        // Without it, a node that failed the baseline would be tested against less.
        let stored = ledgers.last().filter(|_| arguments.rerun || arguments.resume);
        let given = arguments.forwarded.baseline.as_deref().map(baseline_to_send).transpose()?;
        let orders = Orders {
            plan: forwarded.plan.as_ref().map(read).transpose()?,
            baseline: given.or_else(|| stored?.charter.orders.baseline.clone()),
        };
        let is_in_an_allocation = Allocation::find()?.is_some();
        let asked =
            Self { forwarded, plan, flags, orders, srun, is_in_an_allocation, _files: files };
        ensure!(
            !arguments.resume || asked.outlives_us(),
            "--resume is for a burn-in that is started outside any job; use --rerun"
        );
        if arguments.slurm.return_to_service {
            drained::ensure_is_thorough(&asked)?;
        }
        Ok(asked)
    }

    /// Inside a job, the nodes are that job's, and new ones would wait for it to end.
    pub fn outlives_us(&self) -> bool {
        !self.is_in_an_allocation && self.plan.chosen().any(|(check, _)| check.role == Role::BurnIn)
    }

    /// The nodes that the folder shows to be sound, with their results.
    pub fn passed(
        &self,
        dir: &Path,
        without_fabric: bool,
    ) -> Result<HashMap<String, Vec<CheckResult>>> {
        let options = Gather { keep: Keep::Findings, without_fabric, ..Gather::default() };
        let report = gather(&[dir.into()], &options)?;
        let all = report.nodes.into_iter().zip(report.results);
        let sound = all.filter(|(node, _)| node.verdict == Verdict::Pass);
        Ok(sound.map(|(node, results)| (node.name, results)).collect())
    }

    /// Otherwise a lighter plan could turn a node that failed into one that passed.
    fn ensure_is_as_in(&self, dir: &Path, ledgers: &[Ledger]) -> Result<()> {
        let header = |path: PathBuf| {
            let line = relay::lines(journal::open(&path).ok()?).next()?.ok()?;
            let Header { plan, simulated, known_checks, .. } = serde_json::from_str(&line).ok()?;
            Some((plan, simulated, Some(known_checks)))
        };
        // Its jobs may be running, though no journal has come yet.
        let of_burn_in = || {
            let ledger = ledgers.iter().find(|it| !it.charter.burn_in.is_empty())?;
            let (stored, _files) = recall(&ledger.charter).ok()?;
            Some((stored.resolve(Profile::default()).ok()?.0.terms, stored.simulate, None))
        };
        let of_journal = own_journals(dir).unwrap_or_default().into_iter().find_map(header);
        let Some((terms, simulated, known)) = of_journal.or_else(of_burn_in) else { return Ok(()) };
        ensure!(simulated == self.forwarded.simulate, "only one of the two runs has --simulate");
        // A later release may have more checks.
        let mut now = self.plan.terms.clone();
        now.checks.retain(|id| known.as_ref().is_none_or(|known| known.contains(id)));
        if let Some(change) = now.change_from(&terms) {
            bail!("{change}");
        }
        Ok(())
    }
}

impl Choice {
    pub fn new(
        arguments: &Arguments,
        asked: &Asked,
        dir: &Path,
        ledgers: &mut [Ledger],
    ) -> Result<Self> {
        let earlier = Roster::in_folder(dir)?;
        if !(arguments.rerun || arguments.resume && earlier.is_some()) {
            return Self::first(arguments, dir, earlier.is_some(), ledgers);
        }
        let mut roster =
            earlier.with_context(|| format!("{} holds no fleet to run again", dir.display()))?;
        let named =
            if arguments.hosts.is_empty() { roster.clone() } else { arguments.hosts.roster()? };
        roster.absorb(&named);
        asked
            .ensure_is_as_in(dir, ledgers)
            .with_context(|| format!("cannot run {} again", dir.display()))?;
        drained::end_forgotten_holds(dir, asked, ledgers)?;

        // A run of its own cannot clear what a test of the fabric found.
        let mut passed = asked.passed(dir, true)?;
        if arguments.slurm.drained && arguments.rerun {
            // It may have been drained since it passed.
            let nodes = Cluster::survey()?.nodes;
            passed
                .retain(|name, _| nodes.get(name).is_none_or(|node| node.drained_for().is_none()));
        }
        let (mut fresh, mut joined, mut followed) = (HashSet::new(), Vec::new(), Vec::new());
        for node in named.names() {
            let place = ledgers.iter().rposition(|it| it.charter.burn_in.contains_key(node));
            match place.map(|place| (place, &mut ledgers[place])) {
                // What the node has and we have not may hold a failure, so it is never started afresh.
                Some((place, ledger))
                    if ledger.is_owed(node)
                        || arguments.resume && !is_finished(&ledger.journal(node)) =>
                {
                    ensure!(asked.outlives_us(), "a burn-in is joined from outside any job");
                    ledger.ensure_is_ours()?;
                    match ledger.lock()? {
                        true => joined.push((place, node.into())),
                        false => followed.push(node),
                    }
                }
                Some(_) if arguments.resume => {}
                _ => fresh.extend((!passed.contains_key(node)).then(|| node.into())),
            }
        }
        if !followed.is_empty() {
            note(format_args!("Another fleet run is following {}", hostlist::fold(followed)));
        } else if fresh.is_empty() && joined.is_empty() {
            let state = if arguments.resume { "finished" } else { "passed" };
            note(format_args!("Every one of these nodes has {state} already"));
        }
        Ok(Self { roster, is_first: false, fresh, joined })
    }

    fn first(arguments: &Arguments, dir: &Path, is_used: bool, ledgers: &[Ledger]) -> Result<Self> {
        let roster = match arguments.hosts.is_empty() && arguments.slurm.drained && !is_used {
            true => drained::by_us()?,
            false => arguments.hosts.roster()?,
        };
        let has_burn_in = ledgers.iter().any(|ledger| !ledger.charter.burn_in.is_empty());
        ensure!(
            !is_used && !roster.names().any(|name| Journal::path(dir, name).exists()),
            "{} holds a run, which is never overwritten; add --rerun{}, or choose another --out",
            dir.display(),
            if has_burn_in { " or --resume" } else { "" }
        );
        let fresh = roster.names().map(String::from).collect();
        Ok(Self { roster, is_first: true, fresh, joined: Vec::new() })
    }
}
