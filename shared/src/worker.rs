//! Child processes that may hang or die without taking their parent along.
//!
//! A worker's standard input is a socket that carries frames both ways, so nothing that a vendor
//! library prints can be taken for a message.

use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

use crate::channel;
use crate::wire::frame::Message;
use crate::wire::{Failure, FailureKind};

/// How long each step of stopping a worker may take.
#[derive(Clone, Copy)]
pub struct Patience {
    pub after_cancel: Duration,
    pub after_sigterm: Duration,
    pub after_sigkill: Duration,
}

impl Patience {
    pub const USUAL: Self = Self {
        after_cancel: Duration::from_millis(500),
        after_sigterm: Duration::from_millis(500),
        after_sigkill: Duration::from_secs(10),
    };
}

pub struct Worker {
    child: Child,
    socket: UnixStream,
}

impl Worker {
    /// Starts `command` and hands each of its messages to `deliver`, then `None` when it has no
    /// more. The worker is killed when the calling *thread* ends.
    pub fn spawn<M: Message>(
        command: Command,
        deliver: impl Fn(Option<M>) + Send + 'static,
    ) -> io::Result<Self> {
        let (worker, replies) = Self::launch(command)?;
        let mut replies = BufReader::new(replies);
        thread::Builder::new().spawn(move || {
            while let Ok(message) = channel::receive(&mut replies) {
                deliver(Some(message));
            }
            deliver(None);
        })?;
        Ok(worker)
    }

    /// The same, for a caller that reads the worker's messages itself.
    pub fn launch(mut command: Command) -> io::Result<(Self, UnixStream)> {
        let (socket, theirs) = UnixStream::pair()?;
        let replies = socket.try_clone()?;
        // Job scripts often set these. Either would put the two directions of a copy in series, and
        // the first would keep a doorbell's proxy from running beside its kernel.
        command.env_remove("CUDA_LAUNCH_BLOCKING").env_remove("CUDA_DEVICE_MAX_CONNECTIONS");
        command.env_remove("HIP_LAUNCH_BLOCKING").env_remove("AMD_SERIALIZE_KERNEL");
        // RCCL refuses to start without it on older ROCm or firmware, and HIP reads it only once.
        if std::env::var_os("HSA_NO_SCRATCH_RECLAIM").is_none() {
            command.env("HSA_NO_SCRATCH_RECLAIM", "1");
        }
        // In a group of its own, a worker does not see Ctrl-C: the parent decides how it stops.
        let child =
            command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).process_group(0).spawn()?;
        Ok((Self { child, socket }, replies))
    }

    /// An error is ignored: it means that the worker has gone, which the end of its messages shows.
    pub fn send<M: Message>(&self, message: &M) {
        let _gone = channel::send(&self.socket, message);
    }

    /// Gives the exit status, or `None` if the process outlived SIGKILL.
    pub fn stop(mut self, patience: Patience) -> Option<ExitStatus> {
        self.stopping(patience).for_each(thread::sleep);
        self.status()
    }

    /// Closes the socket, then sends SIGTERM, then SIGKILL, until the worker has gone. The caller
    /// sleeps for each pause that this yields, so that it can be synchronous or not.
    pub fn stopping(&mut self, patience: Patience) -> impl Iterator<Item = Duration> {
        let _gone = self.socket.shutdown(Shutdown::Both);
        let mut steps =
            [(Signal::TERM, patience.after_sigterm), (Signal::KILL, patience.after_sigkill)]
                .into_iter();
        let mut until = Instant::now() + patience.after_cancel;
        std::iter::from_fn(move || {
            self.child.try_wait().ok().filter(Option::is_none)?;
            if Instant::now() >= until {
                let (signal, limit) = steps.next()?;
                let _gone = kill_process(Pid::from_child(&self.child), signal);
                until = Instant::now() + limit;
            }
            Some(Duration::from_millis(2))
        })
    }

    /// The failure of a worker that a signal or a debugger holds still. Its silence is no hang.
    pub fn suspension(&self) -> Option<Failure> {
        let status = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id())).ok()?;
        let is_stopped = status.rsplit_once(") ")?.1.starts_with(['T', 't']);
        is_stopped.then(|| Failure::new(FailureKind::WorkerDied, "its worker was suspended"))
    }

    /// `None` while it runs.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }
}

/// The worker's end of the socket. From here on, the process dies with its parent; a parent that
/// died earlier shows as a closed socket.
pub fn attach() -> io::Result<UnixStream> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.peer_addr()?;
    Ok(socket)
}

/// `status` is that of a worker that has been stopped, and `None` if it would not go.
pub fn died(whose: &str, status: Option<ExitStatus>) -> Failure {
    let how = status.map_or("it stopped answering".into(), |status| status.to_string());
    Failure::new(FailureKind::WorkerDied, format_args!("{whose} worker died ({how})"))
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::sync::mpsc;

    use super::*;
    use crate::wire::Reply;

    /// Runs `script`, which reports that it is ready with one frame, and stops it.
    fn stop(setup: &str, body: &str) -> ExitStatus {
        let mut command = Command::new("sh");
        let ready = r"printf '\2\0\0\0\2\0\5\0' >&0";
        command.args(["-c", &format!("{setup}; {ready}; exec {body}")]);
        let (sender, replies) = mpsc::channel::<Option<Reply>>();
        let worker = Worker::spawn(command, move |reply| drop(sender.send(reply))).unwrap();
        assert_eq!(replies.recv().unwrap(), Some(Reply::Finished(Ok(()))));
        let short = Duration::from_millis(500);
        let patience =
            Patience { after_cancel: short, after_sigterm: short, after_sigkill: short * 20 };
        worker.stop(patience).unwrap()
    }

    #[test]
    fn a_willing_worker_ends_on_cancel() {
        assert!(stop(":", "cat").success());
    }

    #[test]
    fn a_stuck_worker_gets_sigterm() {
        assert_eq!(stop(":", "sleep 60").signal(), Some(15));
    }

    #[test]
    fn a_worker_that_ignores_sigterm_gets_sigkill() {
        assert_eq!(stop("trap '' TERM", "sleep 60").signal(), Some(9));
    }
}
