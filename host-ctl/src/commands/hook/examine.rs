//! A hook's work, in a process that the hook can leave behind. It answers with one line.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use rackqual_checks::{judge, read_journal};
use rackqual_fleet::bounded;
use rackqual_judge::fleet::is_of_wrong_data;
use rackqual_model::codes::{Code, Effect};
use rackqual_model::journal::{self, Journal};
use rackqual_model::output::{draft_beside, note, printable};
use rackqual_model::plan::{Profile, Terms};
use rackqual_model::results::{CheckResult, Finding, NodeReport, Verdict};
use rackqual_report::faults;
use rackqual_report::fleet::gather_node;
use rackqual_report::output::print;

use super::stale::Live;
use super::{Arguments, Caller, scratch};
use crate::commands::run::host_name;

/// What follows it is left out of a drain's reason.
pub const ADVICE: &str = ". Next: ";
const AGE_OF_A_RUN: Duration = Duration::from_secs(7 * 86_400);
const AGE_OF_A_READING: Duration = Duration::from_secs(15 * 60);
/// More would push the finding's code out of a drain's reason.
const MOST_PARTS: usize = 3;
/// The least that a plan may give.
const SHORTEST_DEADLINE: Duration = Duration::from_millis(100);

struct Answer {
    verdict: Verdict,
    words: String,
    /// That of a failure, if it is to be kept.
    journal: Option<Vec<u8>>,
}

pub fn answer(arguments: &Arguments, node: &str) {
    let found = match &arguments.cached {
        Some(dir) => arguments.recall(dir, node, None),
        None => match arguments.measure(node) {
            Ok((own, _)) if own.verdict == Verdict::Fail => Ok(own),
            Ok((own, live)) => Ok(arguments.watched_failure(node, Some(&live)).unwrap_or(own)),
            Err(error) => arguments.watched_failure(node, None).ok_or(error),
        },
    };
    let Answer { verdict, words, journal } = found.unwrap_or_else(|error| Answer {
        verdict: Verdict::Inconclusive,
        words: format!("rackqual: {error:#}"),
        journal: None,
    });
    // It goes first, so that a folder that hangs cannot cost it.
    print(&format!("{} {}\n", verdict.name(), printable(&words.replace('\n', " "))));
    if let Some((journal, dir)) = journal.zip(arguments.keep.as_ref())
        && let Err(error) = keep(&journal, dir, node)
    {
        note(format_args!("rackqual: cannot keep the journal in {}: {error}", dir.display()));
    }
}

/// Reads what `answer` printed.
pub fn parse(output: &str) -> Option<(Verdict, &str)> {
    let (name, words) = output.split_once('\n')?.0.split_once(' ')?;
    let mut all = [Verdict::Pass, Verdict::Inconclusive, Verdict::Fail].into_iter();
    Some((all.find(|verdict| verdict.name() == name)?, words))
}

impl Arguments {
    fn measure(&self, node: &str) -> Result<(Answer, Live)> {
        let start = Instant::now();
        let (mut command, terms) = self.run_command(node)?;
        let folder = scratch::folder()?;
        // No pipe of the hook's, which a worker that hangs would hold open.
        let log = folder.path().join("run.log");
        command.arg("--out").arg(folder.path()).env("TMPDIR", folder.path());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
        let mut run = command.spawn().context("cannot start the run")?;
        let limit = (self.time_to_examine() - self.reserve()).saturating_sub(start.elapsed());
        let status = bounded::wait(&mut run, limit)?;
        if status.is_some_and(|status| status.code() == Some(crate::BAD_USAGE.into())) {
            bail!("{}", fs::read_to_string(&log)?.trim().trim_start_matches("rackqual: "));
        }
        let path = Journal::path(folder.path(), node);
        let found = read_journal(&path).map(|history| judge(&history));
        match found.map(|(node, results)| (self.summary(&node, &results), Live { terms, results }))
        {
            Ok((answer, live)) if answer.verdict == Verdict::Fail => {
                let journal = self.keep.as_ref().and_then(|_| fs::read(path).ok());
                Ok((Answer { journal, ..answer }, live))
            }
            _ if status.is_none() => bail!(self.too_late()),
            other => other,
        }
    }

    fn run_command(&self, node: &str) -> Result<(Command, Terms)> {
        let (plan, flags) = self.forwarded.resolve(Profile::Passive)?;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("run").arg(format!("--node={node}")).args(flags);
        command.args(self.forwarded.plan.iter().map(|path| format!("--plan={}", path.display())));
        let baseline = self.forwarded.baseline.iter();
        command.args(baseline.map(|path| format!("--baseline={}", path.display())));
        command.args(self.faults.iter().map(|fault| format!("--fault={fault}")));
        // A site's command that hangs must be stopped and named while the hook still has time.
        let longest = (self.time_to_examine() - self.reserve()) / 2;
        command.arg(format!("--longest-command={}ms", longest.max(SHORTEST_DEADLINE).as_millis()));
        if matches!(self.caller, Caller::Prolog | Caller::Epilog) {
            // It would hide the GPUs of other jobs, which would then seem to be missing.
            rackqual_fleet::show_every_gpu(&mut command);
            if !plan.is_passive() {
                let gpus = std::env::var("SLURM_JOB_GPUS").ok().filter(|gpus| !gpus.is_empty());
                let prefix = if self.gpus_by_device_file { "/dev/nvidia" } else { "" };
                let gpus = gpus.context("the job has no GPU to test")?;
                command.args(gpus.split(',').map(|number| format!("--gpu={prefix}{number}")));
            }
        }
        Ok((command, plan.terms))
    }

    /// A watch that has stopped, or was never started, leaves the answer to the hook's own reading.
    fn watched_failure(&self, node: &str, live: Option<&Live>) -> Option<Answer> {
        let dir = self.watched.as_ref()?;
        // The service goes by the host name, which Slurm's name for the node need not be.
        let names = [node.into(), host_name(self.forwarded.simulate)];
        let name = names.iter().find(|name| Journal::path(dir, name).exists())?;
        let recalled = self.recall(dir, name, live);
        let unused =
            |error: &_| note(format_args!("rackqual: {} is left out: {error:#}", dir.display()));
        recalled.inspect_err(unused).ok().filter(|answer| answer.verdict == Verdict::Fail)
    }

    fn recall(&self, dir: &Path, node: &str, live: Option<&Live>) -> Result<Answer> {
        let mut report = gather_node(dir, node)?;
        let own = report.nodes.first_mut().zip(report.results.first_mut());
        if let Some((live, (own, results))) = live.zip(own) {
            live.drop_what_is_over(&Journal::path(dir, node), own, results)?;
        }
        let extras = report.fleet.iter().flat_map(|fleet| &fleet.extras);
        let ((node, results), extra) =
            report.nodes.iter().zip(&report.results).zip(extras).next().context("no journal")?;
        let (answer, started) = (self.summary(node, results), &node.started);
        let has_failed = answer.verdict == Verdict::Fail;
        if let Some(why) = extra.doubt {
            ensure!(
                has_failed,
                "a clock was wrong: the last run is dated {started}, which is {why}"
            );
        } else {
            let age = node.start().and_then(|start| SystemTime::now().duration_since(start).ok());
            let usual = if node.watch.is_some() { AGE_OF_A_READING } else { AGE_OF_A_RUN };
            ensure!(
                age.unwrap_or_default() <= self.max_age.unwrap_or(usual),
                "the last run, of {started}, is too old"
            );
        }
        if let Some(stray) = report.strays().next().filter(|_| !has_failed) {
            bail!("{}", stray.error);
        }
        let (found, advice) =
            answer.words.split_at(answer.words.find(ADVICE).unwrap_or(answer.words.len()));
        Ok(Answer { words: format!("{found}, on {}{advice}", day(started)), ..answer })
    }

    /// The part and its fault come first, since a caller may keep little of the line.
    fn summary(&self, node: &NodeReport, results: &[CheckResult]) -> Answer {
        let effect = |finding: &Finding| match finding.code {
            code if self.fail_on.contains(&code) => Effect::Fail,
            code => code.effect(),
        };
        let mut faults = faults(results);
        let waived = faults.iter().filter(|(finding, _)| finding.code == Code::Waived);
        let waived: Vec<&str> = waived.flat_map(|(_, parts)| parts).copied().collect();
        faults.retain(|(finding, _)| effect(finding) >= Effect::Inconclusive);
        // A drain's reason names only the first, and no node that gave wrong data may be returned.
        faults.sort_by_key(|(it, _)| (effect(it) != Effect::Fail, !is_of_wrong_data(it.code)));
        let mut words = String::from(if node.simulated { "(simulated) " } else { "" });
        let Some((finding, parts)) = faults.first() else {
            let passed = results.iter().filter(|result| result.status == Some(Verdict::Pass));
            words += &format!("{} {} checks passed", passed.count(), node.profile);
            if !waived.is_empty() {
                words += &format!("; waived: {}", waived.join(","));
            }
            return Answer { verdict: node.verdict, words, journal: None };
        };
        let (named, others) = parts.split_at(parts.len().min(MOST_PARTS));
        words += &named.join(",");
        words.extend((!others.is_empty()).then(|| format!(",+{}", others.len())));
        words += &format!(" {}", finding.code.name());
        if faults.len() > 1 {
            words += &format!(" and {} more", faults.len() - 1);
        }
        words += &format!(": {}{ADVICE}{}", finding.message, finding.action());
        let verdict = if effect(finding) == Effect::Fail { Verdict::Fail } else { node.verdict };
        Answer { verdict, words, journal: None }
    }
}

fn day(time: &str) -> &str {
    time.split('T').next().unwrap_or(time)
}

/// One a day, since a hook may fail every minute until the node is repaired.
fn keep(journal: &[u8], dir: &Path, node: &str) -> io::Result<()> {
    let folder = dir.join(day(&journal::now()));
    let path = Journal::path(&folder, node);
    if !path.exists() {
        fs::create_dir_all(folder)?;
        let mut draft = draft_beside(&path)?;
        draft.write_all(journal)?;
        draft.persist_noclobber(path)?;
    }
    Ok(())
}
