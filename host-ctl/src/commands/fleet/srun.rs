//! How this program gets onto a node under Slurm, for each command that starts it there.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use rackqual_checks::Plan;
use rackqual_fleet::dispatch::Submission;
use rackqual_fleet::hostlist;
use rackqual_fleet::ledger::Charter;
use rackqual_fleet::slurm::Cluster;

use crate::commands::run::random_seed;

/// For the checks that come before a burn-in.
const SPARE_MINUTES: f64 = 60.0;

#[derive(Args, Clone)]
#[command(next_help_heading = "Slurm")]
pub struct Srun {
    /// The rackqual that is installed on the nodes [default: Slurm copies this one to each]
    #[arg(long, value_name = "PATH")]
    pub program: Option<String>,
    /// A folder on each node, for that copy and for what it writes there [default: /tmp, or
    /// /var/tmp for a burn-in]
    #[arg(long, value_name = "DIR")]
    pub scratch: Option<PathBuf>,
    /// For srun or sbatch, such as --partition, --reservation or --account. They win over rackqual's
    #[arg(last = true, value_name = "SRUN_FLAGS")]
    pub flags: Vec<String>,
}

/// Slurm must know at least one of the nodes.
pub fn survey(nodes: &HashSet<&str>) -> Result<Cluster> {
    let cluster = Cluster::survey()?;
    ensure!(
        nodes.iter().any(|&name| cluster.nodes.contains_key(name)),
        "Slurm knows none of {}",
        hostlist::fold(nodes.iter().copied())
    );
    Ok(cluster)
}

/// srun's flag, if the plan has a length. `waiting` is any time that a task spends before it begins.
pub fn time_limit(plan: &Plan, waiting_seconds: f64) -> Option<String> {
    let planned = plan.chosen().filter_map(|(_, check)| check.planned_seconds());
    let seconds = planned.reduce(|sum, seconds| sum + seconds)? * 1.1 + waiting_seconds;
    Some(format!("--time={:.0}", seconds / 60.0 + SPARE_MINUTES))
}

impl Srun {
    /// What is not given now is as it was in an earlier run.
    pub fn or(self, earlier: &Charter) -> Self {
        Self {
            program: self.program.or(earlier.program.clone()),
            scratch: self.scratch.or(earlier.scratch.clone()),
            flags: if self.flags.is_empty() { earlier.slurm_flags.clone() } else { self.flags },
        }
    }

    pub fn scratch(&self) -> Result<String> {
        Ok(std::path::absolute(self.scratch.as_deref().unwrap_or(Path::new("/tmp")))?
            .display()
            .to_string())
    }

    /// Runs `rackqual fleet COMMAND --node=NODE FLAGS` with the `request` of srun's flags. The command
    /// must take `--remove`.
    pub fn submission(
        &self,
        node: &str,
        mut request: Vec<String>,
        command: &str,
        flags: Vec<String>,
    ) -> Result<Submission> {
        // The folder that we are in may not be on the node.
        request.push("--chdir=/".into());
        let mut task = vec!["fleet".into(), command.into(), format!("--node={node}")];
        let program = match &self.program {
            Some(installed) => installed.clone(),
            None => {
                let (scratch, [high, low]) = (self.scratch()?, [random_seed(), random_seed()]);
                let copy = format!("{scratch}/rackqual-{high:08x}{low:08x}");
                request.push(format!("--bcast={copy}"));
                task.push(format!("--remove={copy}"));
                std::env::current_exe()?.display().to_string()
            }
        };
        let arguments = [request, self.flags.clone(), vec![program], task, flags].concat();
        Ok(Submission { node: node.into(), arguments })
    }
}
