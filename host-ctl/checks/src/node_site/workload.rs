//! Running one command, so that neither it nor anything that it starts outlasts its deadline.

use std::io::{self, PipeReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use rackqual_gpu::Result;
use rackqual_model::record::Kind;
use rackqual_shared::wire::Failure;
use rackqual_shared::wire::task::Awaits;
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};
use serde::{Deserialize, Serialize};

use super::leftovers;
use crate::bench::{Controller, HostBench};

pub static RUN: Kind<Request> = Kind::new("site_command");
pub static ENDED: Kind<Ended> = Kind::new("command_ended");

/// The end of its output, where a program says what went wrong.
const KEPT_BYTES: usize = 1000;
const HEARTBEAT: Duration = Duration::from_millis(100);
/// With a heartbeat, this fits in the half second that a cancelled worker has.
const TIME_TO_TIDY_UP: Duration = Duration::from_millis(200);
/// Slurm gives a prolog none.
const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub name: String,
    pub words: Vec<String>,
    pub deadline_seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Ended {
    pub how: Ending,
    /// Both streams, as they came.
    pub output: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Status(i32),
    Signal(i32),
    Deadline,
    NotStarted(String),
}

struct Running {
    child: Child,
    output: PipeReader,
    kept: Vec<u8>,
}

pub fn run(bench: &mut HostBench, request: &Request) -> Result<()> {
    if !bench.platform.may_run_commands {
        return Err(Failure::software("this worker runs no commands"));
    }
    // The worker outlives a controller that is killed by one heartbeat, in order to stop the command.
    let usual = process::parent_process_death_signal().map_err(Failure::software)?;
    process::set_parent_process_death_signal(None).map_err(Failure::software)?;
    let ended = match Running::start(request) {
        Ok(running) => running.supervise(request, bench.controller),
        Err(error) => {
            Ok(Ended { how: Ending::NotStarted(error.to_string()), output: String::new() })
        }
    };
    process::set_parent_process_death_signal(usual).map_err(Failure::software)?;
    bench.controller.observe(ENDED.with(ended?))
}

impl Running {
    fn start(Request { name, words, .. }: &Request) -> io::Result<Self> {
        // Under a timer, each reading would leave one more behind.
        if let Some(process) = leftovers::find("/proc".as_ref(), name) {
            return Err(io::Error::other(format!(
                "process {process} of its last run will not die"
            )));
        }
        let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let (output, input) = io::pipe()?;
        rustix::io::ioctl_fionbio(&output, true)?;
        let mut command = Command::new(program);
        if std::env::var_os("PATH").is_none_or(|path| path.is_empty()) {
            command.env("PATH", USUAL_PATH);
        }
        command.args(arguments).current_dir("/").process_group(0);
        command.stdin(leftovers::input_for(name));
        let child = command.stdout(input.try_clone()?).stderr(input).spawn()?;
        Ok(Self { child, output, kept: Vec::new() })
    }

    fn supervise(mut self, request: &Request, controller: &mut dyn Controller) -> Result<Ended> {
        let (start, deadline) = (Instant::now(), request.deadline_seconds);
        let is_in_time = loop {
            let done = start.elapsed().as_secs_f64() / deadline;
            if done >= 1.0 {
                break Ok(false);
            } else if let Err(cancelled) = controller.step(&request.name, done, Awaits::Software) {
                break Err(cancelled);
            } else if self.ends_within(HEARTBEAT) {
                break Ok(true);
            }
        };
        self.signal(Signal::TERM);
        self.ends_within(TIME_TO_TIDY_UP);
        self.signal(Signal::KILL);
        // One that waits for a dead mount cannot be killed, and is left behind.
        self.ends_within(HEARTBEAT);
        let how = match (self.child.try_wait(), is_in_time?) {
            (Ok(Some(status)), true) => match status.code() {
                Some(code) => Ending::Status(code),
                None => Ending::Signal(status.signal().unwrap_or(0)),
            },
            _ => Ending::Deadline,
        };
        Ok(Ended { how, output: String::from_utf8_lossy(&self.kept).into() })
    }

    fn signal(&self, signal: Signal) {
        let _all_gone = process::kill_process_group(Pid::from_child(&self.child), signal);
    }

    /// It is not reaped, so that its group's number cannot go to another before the group is killed.
    fn ends_within(&mut self, time: Duration) -> bool {
        let (start, own) = (Instant::now(), Pid::from_child(&self.child));
        loop {
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
            let has_ended = !matches!(process::waitid(WaitId::Pid(own), options), Ok(None));
            let had_output = self.take_output();
            if has_ended || start.elapsed() >= time {
                return has_ended;
            } else if !had_output {
                thread::sleep(Duration::from_millis(2));
            }
        }
    }

    /// As much as a pipe holds.
    fn take_output(&mut self) -> bool {
        let mut buffer = [0; 64 << 10];
        let length = self.output.read(&mut buffer).unwrap_or(0);
        self.kept.extend(&buffer[..length]);
        self.kept.drain(..self.kept.len().saturating_sub(KEPT_BYTES));
        length > 0
    }
}
