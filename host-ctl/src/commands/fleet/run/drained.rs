//! Testing nodes that are drained, and what becomes of them afterwards.

use std::path::Path;

use anyhow::{Result, ensure};
use rackqual_checks::Plan;
use rackqual_fleet::burn_in::is_finished;
use rackqual_fleet::ledger::Ledger;
use rackqual_fleet::slurm::Cluster;
use rackqual_fleet::slurm::hold::{Hold, is_our_reason};
use rackqual_fleet::{Expected, Roster};
use rackqual_model::output::note;
use rackqual_model::plan::Setting;
use rackqual_report::fleet::natural_order;

use super::Campaign;
use super::choice::Asked;
use super::returning::bar_to_return;
use crate::commands::fleet::srun::{self, Srun};
use crate::commands::run::random_seed;

pub fn by_us() -> Result<Roster> {
    let mut all = Cluster::survey()?.nodes;
    all.retain(|_, node| node.drained_for().is_some_and(is_our_reason));
    ensure!(!all.is_empty(), "rackqual has drained no node; to test others, name them");
    let mut names: Vec<String> = all.into_keys().collect();
    names.sort_by_cached_key(|name| natural_order(name));
    let expected = |name| Expected { name, ..Expected::default() };
    Ok(Roster { nodes: names.into_iter().map(expected).collect() })
}

/// A reason does not say which check failed, so all of them must pass.
pub fn ensure_is_thorough(asked: &Asked) -> Result<()> {
    ensure!(
        !asked.plan.is_passive(),
        "--return-to-service needs a test under load, since errors are counted under it"
    );
    let whole = Plan::new(&[Setting::new("profile", "quick", "")], asked.forwarded.simulate)?;
    let left_out = whole.terms.checks.iter().find(|id| !asked.plan.terms.has(id));
    left_out.map_or(Ok(()), |id| {
        anyhow::bail!("--return-to-service needs every check, and the plan leaves out {id}")
    })
}

impl Campaign<'_> {
    /// The reason of a drained node that we may test.
    fn drain_to_lift(&self, node: &str) -> Option<&str> {
        self.cluster.nodes.get(node)?.drained_for().filter(|_| self.arguments.slurm.drained)
    }

    /// Slurm's flags for a job on the node. An error says why none would start.
    pub(super) fn request(&self, node: &str) -> Result<Vec<String>, String> {
        let is_drained = self.cluster.nodes.get(node).is_some_and(|it| it.drained_for().is_some());
        let hint = if is_drained { "; --drained tests it" } else { "" };
        let mut request = match self.drain_to_lift(node) {
            Some(_) => self.cluster.request_once_resumed(node)?,
            None => self.cluster.request(node).map_err(|reason| reason + hint)?,
        };
        request.extend(srun::time_limit(&self.asked.plan, 0.0));
        Ok(request)
    }

    /// The same, once the node can take the job. A hold's reservation wins over any of the user's.
    pub(super) fn secure(
        &self,
        ledger: &Ledger,
        node: &str,
        is_fresh: bool,
        srun: &Srun,
    ) -> Result<(Vec<String>, Srun), String> {
        let (request, mut srun) = (self.request(node)?, srun.clone());
        let hold = self.hold(ledger, node, is_fresh).map_err(|error| format!("{error:#}"))?;
        srun.flags.extend(hold.map(|hold| format!("--reservation={}", hold.reservation)));
        Ok((request, srun))
    }

    fn hold(&self, ledger: &Ledger, node: &str, is_fresh: bool) -> Result<Option<Hold>> {
        let earlier = ledger.hold(node)?;
        let Some(reason) = self.drain_to_lift(node) else { return Ok(earlier) };
        let mut reason = reason.to_owned();
        if let Some(earlier) = earlier {
            reason = earlier.end(false)?.unwrap_or(reason);
            ledger.remove_hold(&earlier)?;
        }
        let hold = Hold {
            node: node.into(),
            reservation: format!("rackqual-{:08x}{:08x}", random_seed(), random_seed()),
            reason,
            // A run that began before the drain does not answer it.
            may_return: self.arguments.slurm.return_to_service && is_fresh,
        };
        ledger.add_hold(&hold)?;
        hold.begin()?;
        note(format_args!(
            "{node}: drained, so it is tested in the reservation {}",
            hold.reservation
        ));
        Ok(Some(hold))
    }
}

/// Those of a `fleet run` that was killed.
pub fn end_forgotten_holds(dir: &Path, asked: &Asked, ledgers: &mut [Ledger]) -> Result<()> {
    for ledger in ledgers.iter_mut() {
        if ledger.ensure_is_ours().is_ok() && !ledger.holds()?.is_empty() {
            ledger.lock()?;
        }
    }
    end_holds(dir, asked, ledgers, |ledger, node| !ledger.is_owed(node))
}

pub fn end_holds(
    dir: &Path,
    asked: &Asked,
    ledgers: &[Ledger],
    is_over: impl Fn(&Ledger, &str) -> bool,
) -> Result<()> {
    let mut holds = Vec::new();
    for ledger in ledgers.iter().filter(|ledger| ledger.is_locked()) {
        let over = ledger.holds()?.into_iter().filter(|hold| is_over(ledger, &hold.node));
        holds.extend(over.map(|hold| (ledger, hold)));
    }
    if holds.is_empty() {
        return Ok(());
    }
    // If the folder cannot be judged, the nodes must still be drained.
    let passed = asked.passed(dir, false).unwrap_or_default();
    for (ledger, hold) in holds {
        let node = &hold.node;
        let results = passed.get(node).filter(|_| is_finished(&ledger.journal(node)));
        let has_passed = results.is_some();
        let bar = results.and_then(|results| bar_to_return(&hold, asked, results));
        let ended = hold.end(has_passed && bar.is_none());
        note(match (ended.and_then(|it| ledger.remove_hold(&hold).map(|()| it)), bar) {
            (Ok(None), _) => format!("{node}: returned to service"),
            (Ok(Some(reason)), Some(bar)) if reason == hold.reason => {
                format!("{node}: passed, and stays drained, since {bar}")
            }
            (Ok(Some(reason)), _) => format!("{node}: stays drained: {reason}"),
            (Err(error), _) => format!(
                "rackqual: {node} may still be in the reservation {}, until the next --rerun: {error:#}",
                hold.reservation
            ),
        });
    }
    Ok(())
}
