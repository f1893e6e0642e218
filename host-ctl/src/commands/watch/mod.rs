//! Passive readings on a timer. Each is a process of its own, so the one that waits stays small, loads
//! no driver, and outlives whatever a reading meets.

mod records;
mod store;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use humantime::format_duration;
use rackqual_fleet::bounded;
use rackqual_model::output::note;
use rackqual_model::plan::{Setting, Terms};
use rackqual_model::units;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use signal_hook::consts::SIGCHLD;
use signal_hook::iterator::Signals;
pub use store::{Store, Telling};

use super::ranks::Ranks;
use super::run::{Common, Request, carry_out};

/// The command that `watch` becomes. The interval in milliseconds follows, and then its own flags.
const TIMER: &str = "watch-timer";
/// Far past a reading's own deadlines. Only a file system that has hung takes this long.
const LONGEST_READING: Duration = Duration::from_secs(1800);
const MOST_FOR_SITE_COMMANDS: Duration = Duration::from_secs(600);
const TIME_TO_STOP: Duration = Duration::from_secs(15);

#[derive(Args)]
#[command(
    mut_arg("out", |it| it.long("state").required(true).help("The folder that keeps what the earlier readings found")),
    mut_arg("force", |it| it.hide(true)),
    after_help = "It says on stderr what changes. With --once, the exit status is the verdict's."
)]
pub struct Arguments {
    /// Take one reading, give its report, and end
    #[arg(long)]
    once: bool,
    /// The time from one reading to the next
    #[arg(long, value_name = "D", default_value = "1min", value_parser = interval, conflicts_with = "once")]
    interval: Duration,
    /// Run only the passive checks that match, such as node.health
    #[arg(long = "check", value_name = "GLOB")]
    checks: Vec<String>,
    /// This is the process that the timer starts for one reading
    #[arg(long, hide = true)]
    timed: bool,
    #[command(flatten)]
    common: Common,
}

fn interval(text: &str) -> Result<Duration> {
    let interval = units::duration(text)?;
    ensure!((1..=86_400).contains(&interval.as_secs()), "`{text}` is not from 1s to 24h");
    Ok(interval)
}

pub fn execute(arguments: &Arguments) -> Result<u8> {
    if !arguments.once && !arguments.timed {
        // Parsing a command line maps much of the program, so the timer starts again without that.
        let mut timer = Command::new(std::env::current_exe()?);
        timer.args([TIMER, &arguments.interval.as_millis().to_string()]);
        return Err(timer.args(std::env::args_os().skip(2)).exec())
            .context("cannot start the timer");
    }
    let mut settings = vec![Setting::new("profile", "passive", "watch")];
    if !arguments.checks.is_empty() {
        settings.push(Setting::new("checks", &arguments.checks.join(","), "--check"));
    }
    let request = Request {
        settings,
        gpus: Vec::new(),
        dpus: Vec::new(),
        nics: Vec::new(),
        destinations: Vec::new(),
        resume: false,
        ranks: Ranks::default(),
        watch: Some(if arguments.timed { Telling::Changes } else { Telling::Report }),
    };
    carry_out(&arguments.common, request)
}

/// A reading that the timer has to stop is lost, with all that it found.
pub fn ensure_fits_a_reading(terms: &Terms) -> Result<()> {
    let seconds: f64 = terms.due_commands().map(|(_, it)| it.deadline_seconds).sum();
    ensure!(
        seconds <= MOST_FOR_SITE_COMMANDS.as_secs_f64(),
        "the deadlines under [site] add up to {seconds}s, and a reading allows {}; shorten them, or give the slow commands a longer profile",
        format_duration(MOST_FOR_SITE_COMMANDS)
    );
    Ok(())
}

/// The interval, if this process was started to be the timer.
pub fn as_timer() -> Option<Duration> {
    let mut words = std::env::args_os().skip(1);
    words.next().filter(|word| word == TIMER)?;
    let milliseconds: u32 = words.next()?.to_str()?.parse().ok()?;
    Some(Duration::from_millis(milliseconds.into()))
}

pub fn keep_watch(interval: Duration) -> Result<u8> {
    // Asked once, since an upgrade leaves this process with a file that has no name.
    let program = std::env::current_exe()?;
    let (sender, signals) = mpsc::channel();
    let mut caught = Signals::new(crate::signals::that_stop().chain([SIGCHLD]))?;
    thread::Builder::new().spawn(move || caught.forever().try_for_each(|it| sender.send(it)))?;
    let mut is_first = true;
    loop {
        let start = Instant::now();
        match take_reading(&program, &signals) {
            Ok(Ending::Stopped) => return Ok(0),
            // Later, the cause may be a plan that somebody is editing.
            Ok(Ending::Refused) if is_first => return Ok(crate::BAD_USAGE),
            Ok(_) => {}
            Err(error) => note(format_args!("rackqual: {error:#}")),
        }
        is_first = false;
        // As a container's first process, this one is given every orphan.
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        // A node whose readings are slow is left alone for at least half the time.
        let next = Instant::now() + interval.saturating_sub(start.elapsed()).max(interval / 2);
        while let Ok(signal) = signals.recv_timeout(next.saturating_duration_since(Instant::now()))
        {
            if signal != SIGCHLD {
                return Ok(0);
            }
        }
    }
}

enum Ending {
    Judged,
    Refused,
    Stopped,
}

fn take_reading(program: &Path, signals: &Receiver<i32>) -> Result<Ending> {
    let mut command = Command::new(program);
    command.args(["watch", "--timed"]).args(std::env::args_os().skip(3)).stdin(Stdio::null());
    let mut reading = command.spawn().context("cannot start a reading")?;
    let limit = Instant::now() + LONGEST_READING;
    loop {
        let signal = signals.recv_timeout(limit.saturating_duration_since(Instant::now()));
        if signal != Ok(SIGCHLD) {
            let _gone = kill_process(Pid::from_child(&reading), Signal::TERM);
            bounded::wait(&mut reading, TIME_TO_STOP)?;
            ensure!(signal.is_ok(), "a reading took over {}", format_duration(LONGEST_READING));
            return Ok(Ending::Stopped);
        }
        if let Some(status) = reading.try_wait()? {
            let code = status.code().with_context(|| format!("a reading ended with {status}"))?;
            return Ok(if code == i32::from(crate::BAD_USAGE) {
                Ending::Refused
            } else {
                Ending::Judged
            });
        }
    }
}
