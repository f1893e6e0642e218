//! Handing a burn-in to Slurm, and joining it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};
use rackqual_fleet::burn_in::{Attendance, Program, Ward};
use rackqual_fleet::hostlist;
use rackqual_fleet::ledger::Ledger;
use rackqual_fleet::slurm::Allocation;
use rackqual_model::output::note;
use rackqual_report::checksum::sha256_of;

use super::{Campaign, Slurm};
use crate::commands::fleet::srun::Srun;

/// Unlike /tmp, it is kept when a node restarts.
const USUAL_SCRATCH: &str = "/var/tmp";

impl Campaign<'_> {
    /// Each of `nodes` comes with its place among the `ledgers`. Gives those that are left unfinished.
    pub(super) fn attend(
        &self,
        dir: &Path,
        ledgers: &[Ledger],
        nodes: &[(usize, String)],
        fresh: &HashSet<String>,
        ctrl_c: Arc<AtomicBool>,
    ) -> Result<HashSet<String>> {
        let path = std::env::current_exe()?;
        let sha256 = sha256_of(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let original = Program::Original { path: path.display().to_string(), sha256 };
        let ward = |(place, node): &(usize, String)| {
            self.ward(&ledgers[*place], node, fresh.contains(node), &original)
        };
        let wards = nodes.iter().map(ward).collect::<Result<_>>()?;

        let dir = dir.to_string_lossy();
        let join = format!("rackqual fleet run --resume --out {}", shlex::try_quote(&dir)?);
        note(format_args!(
            "Slurm has the burn-in, and only Ctrl-C stops it. To join it again: {join}"
        ));
        let Slurm { parallel, wait, silence, .. } = self.arguments.slurm;
        let (parallel, stop) = (parallel.map_or(usize::MAX, Into::into), self.stop.clone());
        let left = Attendance { parallel, wait, silence, stop, ctrl_c }.execute(wards);
        let fold = |nodes: &HashSet<String>| {
            (!nodes.is_empty()).then(|| hostlist::fold(nodes.iter().map(String::as_str)))
        };
        if let Some(hosts) = fold(&left.running) {
            note(format_args!("The burn-in goes on without us on {hosts}. To join it: {join}"));
        }
        if let Some(hosts) = fold(&left.unsubmitted) {
            note(format_args!("No job has been submitted for {hosts}. To submit them: {join}"));
        }
        Ok(&left.running | &left.unsubmitted)
    }

    fn ward<'a>(
        &self,
        ledger: &'a Ledger,
        node: &str,
        is_fresh: bool,
        original: &Program,
    ) -> Result<Ward<'a>> {
        let scratch = ledger.charter.scratch.clone().unwrap_or(USUAL_SCRATCH.into());
        let given =
            self.arguments.slurm.srun.scratch.as_ref().map(std::path::absolute).transpose()?;
        ensure!(
            given.is_none_or(|given| given == scratch),
            "the burn-in on {node} began with --scratch {}",
            scratch.display()
        );
        let srun =
            Srun { scratch: Some(scratch.clone()), ..self.asked.srun.clone().or(&ledger.charter) };
        // Several nodes may share a machine, or a scratch folder.
        let number = ledger.charter.burn_in.keys().take_while(|other| *other != node).count();
        let folder: PathBuf = scratch.join(format!("{}-{number}", ledger.job_name()));
        let request = self.secure(ledger, node, is_fresh, &srun);
        let step = Srun { flags: Vec::new(), ..srun };
        let flags = vec![format!("--folder={}", folder.display())];
        Ok(Ward {
            ledger,
            program: step.program.clone().map_or_else(|| original.clone(), Program::Installed),
            follower: step.submission(node, Allocation::request(node), "follow", flags)?,
            folder,
            request: request.map(|(request, srun)| [request, srun.flags].concat()),
        })
    }
}
