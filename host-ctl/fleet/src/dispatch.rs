//! One srun a node, so that none waits for another and the loss of one costs no other.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use humantime::format_duration;
use rackqual_model::results::Verdict;
use rackqual_model::stop::Stop;
use rustix::process::{Pid, Signal, kill_process};

use super::relay::{self, Inbox, Message};
use super::scoreboard::Scoreboard;

/// Also the time between submissions, which spares the controller a burst.
pub(crate) const TICK: Duration = Duration::from_millis(20);

pub struct Submission {
    pub node: String,
    /// All of srun's.
    pub arguments: Vec<String>,
}

impl Submission {
    pub(crate) fn open_log(&self, folder: &Path) -> Result<(PathBuf, File)> {
        let path = folder.join("logs").join(format!("{}.log", self.node));
        let log = fs::create_dir_all(folder.join("logs"))
            .and_then(|()| File::options().create(true).append(true).open(&path))
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok((path, log))
    }

    /// Its srun, whose input is a pipe.
    pub(crate) fn start(&self, output: Stdio, log: &File) -> Result<Child> {
        let mut command = Command::new("srun");
        command.args(&self.arguments);
        crate::show_every_gpu(&mut command).env_remove("SLURM_LABELIO");
        // Out of the reach of Ctrl-C, which would have srun kill its task outright.
        command.process_group(0).stdin(Stdio::piped()).stdout(output).stderr(log.try_clone()?);
        command.spawn().context("cannot run Slurm's srun")
    }
}

pub struct Dispatch<'a> {
    /// For this run's journals and logs.
    pub folder: &'a Path,
    /// The first line of each task's input.
    pub orders: Arc<str>,
    pub parallel: usize,
    /// How long a node may be queued.
    pub wait: Duration,
    /// How long a node that has started may be silent.
    pub silence: Duration,
    pub stop: Stop,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Heard {
    pub last: Option<Instant>,
    pub exit: Option<u8>,
}

struct Job {
    node: String,
    srun: Child,
    log: PathBuf,
    submitted: Instant,
    heard: Arc<Mutex<Heard>>,
    listener: JoinHandle<Result<()>>,
}

pub(crate) fn lock(heard: &Mutex<Heard>) -> MutexGuard<'_, Heard> {
    heard.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Dispatch<'_> {
    pub fn execute(&self, submissions: Vec<Submission>) {
        relay::allow_many_files();
        let (total, mut queue) = (submissions.len(), submissions.into_iter());
        let (mut board, mut jobs, mut ending) = (Scoreboard::new(total), Vec::new(), Vec::new());
        while !jobs.is_empty() || queue.len() > 0 && self.stop.reason().is_none() {
            if jobs.len() < self.parallel
                && self.stop.reason().is_none()
                && let Some(submission) = queue.next()
            {
                match self.submit(&submission) {
                    Ok(job) => jobs.push(job),
                    Err(error) => board.done(&submission.node, &format!("not started: {error:#}")),
                }
            }
            for mut job in std::mem::take(&mut jobs) {
                if self.stop.reason().is_some() {
                    // Its task then ends the run in order, and sends the rest of the journal.
                    job.srun.stdin.take();
                }
                if job.listener.is_finished() {
                    let (node, outcome, srun) = job.finish();
                    board.done(&node, &outcome);
                    ending.push(srun);
                } else if let Some(reason) = self.reason_to_give_up(&job) {
                    let _already_gone = kill_process(Pid::from_child(&job.srun), Signal::TERM);
                    board.done(&job.node, &reason);
                    ending.push(job.srun);
                } else {
                    jobs.push(job);
                }
            }
            // The srun of a dead node takes half a minute to give up, and nothing waits for that.
            ending.retain_mut(|srun| matches!(srun.try_wait(), Ok(None)));
            let running = jobs.iter().filter(|job| lock(&job.heard).last.is_some()).count();
            board.show(running, jobs.len() - running + queue.len());
            thread::sleep(TICK);
        }
    }

    fn reason_to_give_up(&self, job: &Job) -> Option<String> {
        match lock(&job.heard).last {
            Some(last) => (last.elapsed() > self.silence)
                .then(|| format!("lost: it was silent for {}", format_duration(self.silence))),
            None if job.submitted.elapsed() > self.wait => {
                Some(format!("not started: it was queued for {}", format_duration(self.wait)))
            }
            None => self.stop.reason().map(|reason| format!("not started: {reason}")),
        }
    }

    fn submit(&self, submission: &Submission) -> Result<Job> {
        let (node, (path, log)) = (&submission.node, submission.open_log(self.folder)?);
        let mut srun = submission.start(Stdio::piped(), &log)?;

        let output = srun.stdout.take().context("srun has no output")?;
        let input = srun.stdin.take().map(OwnedFd::from).context("srun has no input")?;
        let mut first = File::from(input.try_clone()?);
        srun.stdin = Some(input.into());
        let heard = Arc::<Mutex<Heard>>::default();
        let (name, folder) = (node.clone(), self.folder.to_owned());
        let (orders, told) = (self.orders.clone(), heard.clone());
        let listener = thread::Builder::new().spawn(move || {
            // This can block until the job starts.
            let _srun_says_why_in_the_log = first.write_all(orders.as_bytes());
            drop(first);
            listen(output, &name, &folder, log, &told)
        })?;
        Ok(Job { node: node.clone(), srun, log: path, submitted: Instant::now(), heard, listener })
    }
}

fn listen(
    output: impl Read,
    node: &str,
    folder: &Path,
    mut log: File,
    heard: &Mutex<Heard>,
) -> Result<()> {
    let mut inbox: Option<Inbox> = None;
    for line in relay::lines(output) {
        let line = line?;
        let Some((_, message)) = Message::parse(&line).filter(|(from, _)| *from == node) else {
            let _the_journal_matters_more = log.write_all((line + "\n").as_bytes());
            continue;
        };
        match (message, &mut inbox) {
            (Message::Alive | Message::Lacks, _) => {}
            (Message::Journal(line), Some(inbox)) => inbox.add(line)?,
            (Message::Journal(header), None) => {
                inbox = Some(Inbox::open([folder.into()], node, header)?)
            }
            (Message::Exit(status), _) => lock(heard).exit = Some(status),
        }
        lock(heard).last = Some(Instant::now());
    }
    Ok(())
}

impl Job {
    /// Gives its node, what became of it, and its srun.
    fn finish(mut self) -> (String, String, Child) {
        self.srun.stdin.take();
        let stored = self.listener.join();
        let Heard { last, exit } = *lock(&self.heard);
        let outcome = match (stored, exit.and_then(verdict_of)) {
            (Ok(Err(error)), _) => format!("lost: {error:#}"),
            (_, Some(verdict)) => verdict,
            _ if last.is_some() && exit.is_none() => format!("lost: {}", complaint_in(&self.log)),
            _ => format!("not started: {}", complaint_in(&self.log)),
        };
        (self.node, outcome, self.srun)
    }
}

/// The word for a run's exit status, if that is a verdict.
pub(crate) fn verdict_of(status: u8) -> Option<String> {
    let mut all = [Verdict::Pass, Verdict::Inconclusive, Verdict::Fail].into_iter();
    Some(all.find(|verdict| verdict.exit_status() == status)?.name().into())
}

pub(crate) fn complaint_in(log: &Path) -> String {
    complaint_after(log, 0)
}

/// The first complaint names the cause, and later ones only its effects.
pub(crate) fn complaint_after(log: &Path, offset: u64) -> String {
    let file =
        File::open(log).and_then(|mut file| file.seek(SeekFrom::Start(offset)).map(|_| file));
    let lines = file.into_iter().flat_map(relay::lines).map_while(Result::ok);
    let is_complaint = |line: &String| line.starts_with("rackqual: ") || line.contains("error: ");
    let complaint = lines.filter(is_complaint).find(|line| !line.contains("Exited with exit code"));
    let see = format!("see {}", log.display());
    complaint.map_or(see.clone(), |complaint| format!("{complaint}; {see}"))
}
