//! A burn-in's batch job on its node. It runs in the node's folder, where job.sh has put it.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use rackqual_model::journal::Journal;
use rackqual_model::output::{draft_beside, note};
use rackqual_model::stop::Stop;
use rustix::process::{Pid, Signal, kill_process};

use super::copy::is_finished;
use super::delivery::{Delivery, Rounds};
use super::{ASSIGNMENT, Assignment, HAVE, SOCKET, STOP, STORED};
use crate::relay::Message;
use crate::task::{HEARTBEAT, RUN_LOG, Tail, start_run, status_of};

const POLL: Duration = Duration::from_millis(250);
/// For a follower to take or give the next bytes.
const PATIENCE: Duration = Duration::from_secs(20);
/// For a follower to bring a journal that the node has lost.
const WAIT_FOR_JOURNAL: Duration = Duration::from_secs(600);
/// A job that has only to hand over a finished journal must not end before its follower arrives.
const WAIT_FOR_FIRST_FOLLOWER: Duration = Duration::from_secs(120);

struct Follower {
    socket: UnixStream,
    journal: Tail,
    log: Tail,
    beat: Instant,
}

/// What followers have told us.
#[derive(Default)]
struct Told {
    stop: AtomicBool,
    stored: AtomicBool,
}

struct Keeper {
    assignment: Assignment,
    folder: PathBuf,
    journal: PathBuf,
    listener: UnixListener,
    follower: Option<Follower>,
    was_followed: bool,
    told: Arc<Told>,
    /// Slurm signals a job that it cancels, preempts or requeues.
    signals: Stop,
    start: Instant,
}

/// Gives the run's exit status.
pub fn keep(signals: Stop) -> Result<u8> {
    let read = || anyhow::Ok(serde_json::from_slice::<Assignment>(&fs::read(ASSIGNMENT)?)?);
    let assignment = read().with_context(|| format!("cannot read {ASSIGNMENT}"))?;
    let _left_by_an_earlier_job = [SOCKET, RUN_LOG].map(fs::remove_file);
    let listener = UnixListener::bind(SOCKET).context("cannot make the socket")?;
    listener.set_nonblocking(true)?;
    let folder = env::current_dir()?;
    let mut keeper = Keeper {
        journal: Journal::path(&folder, &assignment.node),
        assignment,
        folder,
        listener,
        follower: None,
        was_followed: false,
        told: Arc::default(),
        signals,
        start: Instant::now(),
    };
    keeper.wait_for_journal()?;
    let status = keeper.run()?;
    if keeper.hand_over(status) {
        fs::remove_dir_all(&keeper.folder)?;
    }
    Ok(status)
}

impl Keeper {
    fn is_to_stop(&self) -> bool {
        self.signals.reason().is_some() || self.told.stop.load(Ordering::Relaxed)
    }

    /// A restart may have wiped the folder, and then the login node has what is left of the run.
    fn wait_for_journal(&mut self) -> Result<()> {
        let was_requeued = env::var("SLURM_RESTART_COUNT").is_ok_and(|count| count != "0");
        let is_lost = (self.assignment.has_begun || was_requeued) && !self.journal.exists();
        while is_lost && !self.was_followed {
            ensure!(
                self.start.elapsed() < WAIT_FOR_JOURNAL && !self.is_to_stop(),
                "the journal is gone, and no fleet run has brought it"
            );
            thread::sleep(POLL);
            self.serve(None);
        }
        Ok(())
    }

    fn run(&mut self) -> Result<u8> {
        let Assignment { node, flags, orders, .. } = &self.assignment;
        let flags = [flags, &["--resume".into()][..]].concat();
        let mut run = start_run(&self.folder, node, Some(orders), &flags)?;
        let (mut told_to_stop, mut rounds) = (false, Rounds::new(self.delivery()));
        loop {
            if let Some(status) = run.try_wait()? {
                return Ok(status_of(status));
            }
            if self.is_to_stop() && !std::mem::replace(&mut told_to_stop, true) {
                kill_process(Pid::from_child(&run), Signal::TERM)?;
            }
            self.serve(None);
            if self.follower.is_none() {
                rounds.start_one_if_due();
            }
            thread::sleep(POLL);
        }
    }

    /// Gives whether the node may forget the run.
    fn hand_over(&mut self, status: u8) -> bool {
        // If Slurm stopped it, the job may start again, so this is not the end.
        let is_over = self.signals.reason().is_none() || is_finished(&self.journal);
        let is_awaited = |keeper: &Self| {
            !keeper.was_followed
                && keeper.signals.reason().is_none()
                && keeper.start.elapsed() < WAIT_FOR_FIRST_FOLLOWER
        };
        let mut is_delivered = None;
        loop {
            if self.serve(is_over.then_some(status)) {
                if is_over {
                    self.wait_for_receipt();
                }
                self.follower = None;
            }
            if self.told.stored.load(Ordering::Relaxed) {
                return true;
            }
            if self.follower.is_none() {
                let is_delivered =
                    *is_delivered.get_or_insert_with(|| self.delivery().make().is_ok());
                let is_done = is_delivered && is_finished(&self.journal);
                if is_done || !is_awaited(self) {
                    return is_done;
                }
                thread::sleep(POLL);
            }
        }
    }

    fn wait_for_receipt(&self) {
        let start = Instant::now();
        // Each follower's listener holds `told` for as long as its input lasts.
        while Arc::strong_count(&self.told) > 1 && start.elapsed() < PATIENCE {
            thread::sleep(POLL / 10);
        }
    }

    fn delivery(&self) -> Delivery {
        Delivery::new(&self.assignment, self.journal.clone())
    }

    /// Gives whether a follower has all that there is. No trouble with one reaches the run.
    fn serve(&mut self, status: Option<u8>) -> bool {
        if let Ok((socket, _)) = self.listener.accept() {
            match self.greet(socket) {
                Ok(follower) => (self.follower, self.was_followed) = (Some(follower), true),
                Err(error) => note(format_args!("rackqual: a follower was lost: {error:#}")),
            }
        }
        let sent = self.follower.as_mut().map(|it| it.send_news(&self.assignment.node, status));
        self.follower.take_if(|_| matches!(sent, Some(Err(_))));
        matches!(sent, Some(Ok(true)))
    }

    fn greet(&self, mut socket: UnixStream) -> Result<Follower> {
        socket.set_write_timeout(Some(PATIENCE))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let (mut input, mut line) = (BufReader::new(socket.try_clone()?), String::new());
        input.read_line(&mut line)?;
        let known: u64 = line.trim().strip_prefix(HAVE).context("it said nothing")?.parse()?;
        if known > 0 && !self.journal.exists() {
            socket.write_all(Message::Lacks.line(&self.assignment.node).as_bytes())?;
            receive(input.by_ref(), known, &self.journal)?;
        }
        socket.set_read_timeout(None)?;
        let told = self.told.clone();
        thread::Builder::new().spawn(move || {
            for line in input.lines().map_while(Result::ok) {
                told.stop.fetch_or(line == STOP, Ordering::Relaxed);
                told.stored.fetch_or(line == STORED, Ordering::Relaxed);
            }
        })?;
        let journal = Tail::durable(self.journal.clone(), known);
        Ok(Follower { socket, journal, log: Tail::new(RUN_LOG.into()), beat: Instant::now() })
    }
}

fn receive(input: impl Read, bytes: u64, path: &Path) -> Result<()> {
    let mut draft = draft_beside(path)?;
    ensure!(io::copy(&mut input.take(bytes), &mut draft)? == bytes, "the journal was cut short");
    draft.as_file().sync_data()?;
    draft.persist_noclobber(path).map_err(|failure| failure.error)?;
    Ok(())
}

impl Follower {
    /// Gives whether it has caught up. Only then is it told the `status`.
    fn send_news(&mut self, node: &str, status: Option<u8>) -> io::Result<bool> {
        let mut text = String::new();
        if self.beat <= Instant::now() {
            text += &Message::Alive.line(node);
            self.beat = Instant::now() + HEARTBEAT;
        }
        let news = self.journal.news()?;
        text.extend(news.lines().map(|line| Message::Journal(line).line(node)));
        text += &self.log.news()?;
        text.extend(status.filter(|_| news.is_empty()).map(|it| Message::Exit(it).line(node)));
        self.socket.write_all(text.as_bytes()).map(|()| news.is_empty())
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let _it_may_have_gone = self.socket.shutdown(std::net::Shutdown::Both);
    }
}
