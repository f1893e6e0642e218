//! Batch jobs, which go on without the process that submitted them.

use std::collections::HashMap;
use std::env;
use std::io::Write;
use std::process::Command;

use anyhow::Result;

use super::{SURVEY_LIMIT, answer_of, undisturbed};

/// srun reads these with `SLURM_` before them, and sbatch with `SBATCH_`.
const SRUN_VARIABLES: [&str; 4] = ["PARTITION", "ACCOUNT", "QOS", "RESERVATION"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Pending,
    Running,
    /// On its way out of the queue, or back to pending.
    Ending,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Job {
    pub id: u32,
    pub state: State,
}

/// `flags` may be srun's. The name comes last, since jobs are found again by it.
pub fn submit(name: &str, flags: &[String], script: &str) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(script.as_bytes())?;
    let mut sbatch = undisturbed("sbatch");
    sbatch.args(["--requeue", "--output=/dev/null", "--chdir=/"]);
    sbatch.args(flags.iter().filter(|flag| !flag.starts_with("--cpu-bind=")));
    sbatch.arg(format!("--job-name={name}")).arg(file.path());
    crate::show_every_gpu(&mut sbatch).env_remove("SBATCH_WAIT");
    for variable in SRUN_VARIABLES {
        let value = env::var_os(format!("SLURM_{variable}"));
        sbatch.envs(value.map(|value| (format!("SBATCH_{variable}"), value)));
    }
    answer_of(&mut sbatch, SURVEY_LIMIT).map(drop)
}

/// This user's jobs of that name, by the node that each asked for.
pub fn queue(name: &str) -> Result<HashMap<String, Job>> {
    let mut squeue = unfiltered("squeue");
    squeue.args(["--all", "--noheader", "--format=%i %T %n", &format!("--name={name}")]);
    squeue.arg(format!("--user={}", rustix::process::getuid().as_raw()));
    Ok(answer_of(&mut squeue, SURVEY_LIMIT)?.lines().filter_map(parse).collect())
}

pub fn cancel(job: Job) -> Result<()> {
    answer_of(unfiltered("scancel").arg(job.id.to_string()), SURVEY_LIMIT).map(drop)
}

/// A user's own filters, such as `SQUEUE_STATES`, would hide our jobs.
fn unfiltered(program: &str) -> Command {
    let (mut command, prefix) = (undisturbed(program), program.to_uppercase() + "_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with(&prefix))
    {
        command.env_remove(name);
    }
    command
}

fn parse(line: &str) -> Option<(String, Job)> {
    let mut words = line.split_whitespace();
    let id = words.next()?.parse().ok()?;
    let state = match words.next()? {
        "RUNNING" => State::Running,
        "COMPLETING" | "STAGE_OUT" => State::Ending,
        _ => State::Pending,
    };
    Some((words.next()?.into(), Job { id, state }))
}
