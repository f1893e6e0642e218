//! The login node's end of one follower.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

use super::copy::{open_at, whole_bytes};
use super::{HAVE, STOP, STORED};
use crate::dispatch::{Heard, Submission, complaint_after, lock};
use crate::ledger::Ledger;
use crate::relay::{self, Message};

pub struct Line {
    srun: Child,
    /// The log, and its length when this line was opened.
    log: (PathBuf, u64),
    opened: Instant,
    heard: Arc<Mutex<Heard>>,
    listener: JoinHandle<Result<()>>,
    has_said_stop: bool,
}

pub struct Closed {
    pub heard: Heard,
    /// Why the journal could not be stored.
    pub error: Option<anyhow::Error>,
    pub complaint: String,
    pub srun: Child,
}

impl Line {
    pub fn open(follower: &Submission, ledger: &Ledger) -> Result<Self> {
        let (node, journal) = (follower.node.clone(), ledger.journal(&follower.node));
        let (path, log) = follower.open_log(&ledger.folder)?;
        let logged = log.metadata()?.len();
        let mut srun = follower.start(Stdio::piped(), &log)?;
        let output = srun.stdout.take().context("srun has no output")?;
        let input = srun.stdin.take().map(OwnedFd::from).context("srun has no input")?;
        let to_keeper = File::from(input.try_clone()?);
        srun.stdin = Some(input.into());
        let heard = Arc::<Mutex<Heard>>::default();
        let told = heard.clone();
        let listener = thread::Builder::new().spawn(move || {
            listen(output, to_keeper, &node, &journal, log, &told)
                .with_context(|| format!("cannot store the journal {}", journal.display()))
        })?;
        let opened = Instant::now();
        Ok(Self { srun, log: (path, logged), opened, heard, listener, has_said_stop: false })
    }

    pub fn last_heard(&self) -> Option<Instant> {
        lock(&self.heard).last
    }

    pub fn silent_since(&self) -> Instant {
        self.last_heard().unwrap_or(self.opened)
    }

    pub fn has_ended(&self) -> bool {
        self.listener.is_finished()
    }

    /// Until the keeper has spoken, its input may be taking a journal.
    pub fn stop_the_run(&mut self) {
        if self.last_heard().is_some() && !std::mem::replace(&mut self.has_said_stop, true) {
            self.say(STOP);
        }
    }

    fn say(&mut self, word: &str) {
        let said = self.srun.stdin.as_mut().map(|it| it.write_all(format!("{word}\n").as_bytes()));
        let _the_listener_sees_a_broken_line_too = said;
    }

    /// The job goes on.
    pub fn close(mut self) -> Closed {
        let heard = *lock(&self.heard);
        if heard.exit.is_some() {
            self.say(STORED);
        } else {
            // This ends only the step.
            let _already_gone = kill_process(Pid::from_child(&self.srun), Signal::TERM);
        }
        self.srun.stdin.take();
        let ended = self.has_ended().then(|| self.listener.join().ok()).flatten();
        let (error, complaint) =
            (ended.and_then(Result::err), complaint_after(&self.log.0, self.log.1));
        Closed { heard, error, complaint, srun: self.srun }
    }
}

fn listen(
    output: impl Read,
    mut to_keeper: File,
    node: &str,
    journal: &Path,
    mut log: File,
    heard: &Mutex<Heard>,
) -> Result<()> {
    let (known, mut copy) = (whole_bytes(journal)?, None);
    let _srun_says_why_in_the_log = to_keeper.write_all(format!("{HAVE}{known}\n").as_bytes());
    for line in relay::lines(output) {
        let line = line?;
        match Message::parse(&line).filter(|(from, _)| *from == node).map(|(_, message)| message) {
            None => {
                let _the_journal_matters_more = log.write_all((line + "\n").as_bytes());
                continue;
            }
            Some(Message::Lacks) => {
                let _the_next_follower_tries_again =
                    io::copy(&mut File::open(journal)?.take(known), &mut to_keeper);
                continue;
            }
            Some(Message::Alive) => {}
            Some(Message::Journal(line)) => {
                let file = copy.take().map_or_else(|| open_at(journal, known), Ok)?;
                copy.insert(file).write_all(format!("{line}\n").as_bytes())?;
            }
            Some(Message::Exit(status)) => {
                copy.map(|file| file.sync_data()).transpose()?;
                *lock(heard) = Heard { last: Some(Instant::now()), exit: Some(status) };
                return Ok(());
            }
        }
        lock(heard).last = Some(Instant::now());
    }
    Ok(())
}
