//! What we ask of Slurm, through its commands and never through a shell.

pub mod batch;
pub mod hold;

use std::collections::HashMap;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::Roster;
use crate::bounded::{self, Output};

/// Longer than Slurm's commands go on retrying by themselves.
const SURVEY_LIMIT: Duration = Duration::from_secs(300);
/// Starts every reason that we write.
const OUR_REASON: &str = "rackqual:";
/// In these, a job would wait for a person.
const OUT_OF_SERVICE: [&str; 7] =
    ["DOWN", "DRAIN", "FAIL", "FUTURE", "INVALID_REG", "NOT_RESPONDING", "UNKNOWN"];

#[derive(Debug, PartialEq)]
pub struct Node {
    state: String,
    reason: Option<String>,
    cpus: u32,
    gpus: u32,
    partitions: Vec<String>,
}

pub struct Cluster {
    pub nodes: HashMap<String, Node>,
    /// Those that are up, the default first.
    partitions: Vec<String>,
}

fn ask(program: &str, arguments: &[&str], limit: Duration) -> Result<String> {
    answer_of(Command::new(program).args(arguments), limit)
}

/// Out of the reach of Ctrl-C, so that we know what became of the request.
fn undisturbed(program: &str) -> Command {
    let mut command = Command::new(program);
    command.process_group(0);
    command
}

fn answer_of(command: &mut Command, limit: Duration) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = bounded::output(command, limit);
    let Output { status, stdout, stderr } =
        output.with_context(|| format!("cannot run Slurm's {program}"))?;
    let status = status
        .with_context(|| format!("{program} gave no answer within {:.1} s", limit.as_secs_f64()))?;
    // After a bad flag, the last line only points to the help.
    let last = stderr
        .lines()
        .rfind(|line| !line.starts_with("Try "))
        .or(stdout.lines().last())
        .unwrap_or_default();
    ensure!(status.success(), "{program} failed: {last}");
    Ok(stdout)
}

/// Slurm puts `[user@time]` after a reason, which may have brackets of its own.
fn unsigned(reason: &str) -> &str {
    let is_signature = |&at: &usize| {
        let word = reason[at + 1..].split(' ').next().unwrap_or_default();
        word.contains('@') && word.ends_with(']')
    };
    let end = reason.match_indices(" [").map(|(at, _)| at).find(is_signature);
    &reason[..end.unwrap_or(reason.len())]
}

impl Node {
    fn show(name: &str, limit: Duration) -> Result<Self> {
        let shown = ask("scontrol", &["--oneliner", "show", "node", name], limit)?;
        let found = shown.lines().filter_map(Self::parse).find(|(shown, _)| shown == name);
        Ok(found.with_context(|| format!("Slurm has no node `{name}`"))?.1)
    }

    /// From a line of `scontrol --oneliner show nodes`.
    fn parse(line: &str) -> Option<(String, Self)> {
        let field = |key| line.split(' ').find_map(|word| word.strip_prefix(key));
        let reason = line.split_once(" Reason=").map(|(_, rest)| unsigned(rest));
        let gpus = field("Gres=").unwrap_or_default().split(',').filter_map(|gres| {
            gres.strip_prefix("gpu:")?.split('(').next()?.rsplit(':').next()?.parse::<u32>().ok()
        });
        let node = Self {
            state: field("State=")?.into(),
            reason: reason.map(Into::into),
            cpus: field("CPUEfctv=").or(field("CPUTot="))?.parse().ok()?,
            gpus: gpus.fold(0, u32::saturating_add),
            partitions: field("Partitions=")
                .unwrap_or_default()
                .split(',')
                .map(Into::into)
                .collect(),
        };
        Some((field("NodeName=")?.into(), node))
    }

    fn condition(&self) -> String {
        let reason = self.reason.as_ref().map(|reason| format!(" ({reason})"));
        format!("{}{}", self.state, reason.unwrap_or_default())
    }

    fn is_set_aside(&self) -> bool {
        self.reason.is_some() || self.is(&["DOWN", "DRAIN", "FAIL"])
    }

    /// Its reason, if a drain is all that keeps jobs from it.
    pub fn drained_for(&self) -> Option<&str> {
        let has_more = OUT_OF_SERVICE.iter().any(|&state| state != "DRAIN" && self.is(&[state]));
        self.reason.as_deref().filter(|_| self.is(&["DRAIN"]) && !has_more)
    }

    fn is(&self, states: &[&str]) -> bool {
        self.state.split('+').any(|flag| states.contains(&flag.trim_end_matches('*')))
    }
}

impl Cluster {
    pub fn survey() -> Result<Self> {
        let nodes = ask("scontrol", &["--all", "--oneliner", "show", "nodes"], SURVEY_LIMIT)?;
        let listing = ask("sinfo", &["--all", "--noheader", "--format=%P %a"], SURVEY_LIMIT)?;
        let mut up: Vec<&str> =
            listing.lines().filter_map(|line| line.strip_suffix(" up")).collect();
        up.sort_by_key(|partition| !partition.ends_with('*'));
        Ok(Self {
            nodes: nodes.lines().filter_map(Node::parse).collect(),
            partitions: up.iter().map(|partition| partition.trim_end_matches('*').into()).collect(),
        })
    }

    /// srun's flags for the whole of one node. An error says why no job would start there.
    pub fn request(&self, name: &str) -> Result<Vec<String>, String> {
        match self.nodes.get(name).filter(|node| node.is(&OUT_OF_SERVICE)) {
            Some(node) => Err(format!("Slurm has it as {}", node.condition())),
            None => self.request_once_resumed(name),
        }
    }

    pub fn request_once_resumed(&self, name: &str) -> Result<Vec<String>, String> {
        let node = self.nodes.get(name).ok_or("Slurm has no node of this name")?;
        let mut flags: Vec<String> = ["--exclusive", "--mem=0"].map(Into::into).into();
        flags.extend(one_task_on(name));
        // --exclusive gives the job every CPU and GPU, but its task only those that are asked for.
        flags.push(format!("--cpus-per-task={}", node.cpus));
        flags.extend((node.gpus > 0).then(|| format!("--gres=gpu:{}", node.gpus)));
        if std::env::var_os("SLURM_PARTITION").is_none() {
            let partition =
                self.partitions.iter().find(|partition| node.partitions.contains(partition));
            flags.push(format!(
                "--partition={}",
                partition.ok_or("it is in no partition that is up")?
            ));
        }
        Ok(flags)
    }
}

/// The nodes of the job that this process is in, as under sbatch or salloc.
pub struct Allocation(pub Roster);

impl Allocation {
    pub fn find() -> Result<Option<Self>> {
        let list = std::env::var_os("SLURM_JOB_ID").and(std::env::var("SLURM_JOB_NODELIST").ok());
        let read = |list: String| Roster::from_hostlist(&list).context("in SLURM_JOB_NODELIST");
        Ok(list.map(read).transpose()?.map(Self))
    }

    /// srun's flags for a step with all that the job has of one node.
    pub fn request(name: &str) -> Vec<String> {
        let step = ["--ntasks-per-node=1", "--overlap", "--whole"];
        one_task_on(name).chain(step.map(Into::into)).collect()
    }
}

fn one_task_on(name: &str) -> impl Iterator<Item = String> {
    // A login node's limit on locked memory is too low for RDMA, so its limits are not passed on.
    let flags =
        ["--job-name=rackqual", "--nodes=1", "--ntasks=1", "--cpu-bind=none", "--propagate=NONE"];
    flags.map(Into::into).into_iter().chain([format!("--nodelist={name}")])
}

/// Leaves alone a node that is out of service already, or has a reason. Says what it did.
pub fn drain(name: &str, why: &str, limit: Duration) -> Result<String> {
    let start = Instant::now();
    let node = Node::show(name, limit)?;
    if node.is_set_aside() {
        return Ok(format!("{name} is left as it is: {}", node.condition()));
    }
    let (node, reason) = (format!("NodeName={name}"), format!("Reason={OUR_REASON} {why}"));
    ask(
        "scontrol",
        &["update", &node, "State=DRAIN", &reason],
        limit.saturating_sub(start.elapsed()),
    )?;
    Ok(format!("{name} is drained"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_asked_for_whole_unless_it_is_out_of_service() {
        let lines = [
            "NodeName=a CPUEfctv=108 CPUTot=112 Gres=gpu:h100:6(S:0,1),shard:9,gpu:l4:2 State=MIXED Partitions=slow,main",
            "NodeName=b CPUTot=8 Gres=(null) State=IDLE+DRAIN Partitions=main Reason=new fan [2] State=IDLE [root@2026-01-01]",
        ];
        let cluster = Cluster {
            nodes: lines.into_iter().filter_map(Node::parse).collect(),
            partitions: vec!["main".into(), "slow".into()],
        };
        let flags = cluster.request("a").unwrap().join(" ");
        assert!(flags.contains("--nodelist=a --cpus-per-task=108 --gres=gpu:8"), "{flags}");
        assert_eq!(
            cluster.request("b").unwrap_err(),
            "Slurm has it as IDLE+DRAIN (new fan [2] State=IDLE)"
        );
    }
}
