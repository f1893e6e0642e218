//! Worker processes, and the one inbox that they all report to.

use std::collections::HashMap;
use std::io;
use std::process::{self, ExitStatus};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use rackqual_shared::wire::{Command, Reply};
use rackqual_shared::worker::{Patience, Worker};

use crate::output::note;

const TICK: Duration = Duration::from_millis(20);
/// Time for which the controller itself was stopped or starved is not held against a worker.
const LONGEST_TICK: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct WorkerId(u32);

pub enum News {
    Reply(Reply),
    HungUp,
    /// `None` if it outlived SIGKILL.
    Stopped(Option<ExitStatus>),
}

pub struct Pool {
    arguments: Vec<String>,
    workers: HashMap<WorkerId, Worker>,
    started: u32,
    stopping: usize,
    sender: Sender<(WorkerId, News)>,
    inbox: Receiver<(WorkerId, News)>,
    last_poll: Instant,
    /// The time that the controller has spent awake, which deadlines are measured in.
    pub clock: Duration,
}

impl Pool {
    /// Workers are this program again, with `arguments`.
    pub fn new(arguments: Vec<String>) -> Self {
        let (sender, inbox) = mpsc::channel();
        Self {
            arguments,
            workers: HashMap::new(),
            started: 0,
            stopping: 0,
            sender,
            inbox,
            last_poll: Instant::now(),
            clock: Duration::ZERO,
        }
    }

    /// Another of the same workers, with an inbox of its own.
    pub fn sibling(&self) -> Self {
        Self::new(self.arguments.clone())
    }

    pub fn spawn(&mut self) -> io::Result<WorkerId> {
        self.started += 1;
        let (id, sender) = (WorkerId(self.started), self.sender.clone());
        let mut command = process::Command::new(std::env::current_exe()?);
        command.args(&self.arguments);
        let deliver = move |reply: Option<Reply>| {
            drop(sender.send((id, reply.map_or(News::HungUp, News::Reply))))
        };
        self.workers.insert(id, Worker::spawn(command, deliver)?);
        Ok(id)
    }

    pub fn send(&self, id: WorkerId, command: &Command) {
        if let Some(worker) = self.workers.get(&id) {
            worker.send(command);
        }
    }

    /// Returns at once. The only further news of the worker is `Stopped`.
    pub fn stop(&mut self, id: WorkerId) {
        let Some(worker) = self.workers.remove(&id) else { return };
        self.stopping += 1;
        let sender = self.sender.clone();
        let stop = move || drop(sender.send((id, News::Stopped(worker.stop(Patience::USUAL)))));
        if thread::Builder::new().spawn(stop).is_err() {
            drop(self.sender.send((id, News::Stopped(None))));
        }
    }

    /// Waits a moment for news.
    pub fn poll(&mut self) -> Option<(WorkerId, News)> {
        let news = self.inbox.recv_timeout(TICK).ok();
        self.clock += self.last_poll.elapsed().min(LONGEST_TICK);
        self.last_poll = Instant::now();
        let stopped = matches!(news, Some((_, News::Stopped(_))));
        self.stopping -= usize::from(stopped);
        news.filter(|(id, _)| stopped || self.workers.contains_key(id))
    }

    pub fn stop_all(&mut self) {
        for id in self.workers.keys().copied().collect::<Vec<_>>() {
            self.stop(id);
        }
    }
}

impl Drop for Pool {
    /// So that the GPUs are free by the time rackqual exits. `Patience` bounds the wait.
    fn drop(&mut self) {
        self.stop_all();
        while self.stopping > 0 {
            if let Some((_, News::Stopped(None))) = self.poll() {
                note(
                    "rackqual: a worker outlived SIGKILL; the driver is stuck, so restart the node",
                );
            }
        }
    }
}
