//! For callers that act on an exit status, each in its own way. Only the hardware's failure may
//! look like one to them, so the work is a process of its own and every error ends here.

mod examine;
mod scratch;
mod stale;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use humantime::format_duration;
use rackqual_checks::catalogue;
use rackqual_fleet::bounded::{self, Output};
use rackqual_fleet::slurm;
use rackqual_model::codes::Code;
use rackqual_model::output::note;
use rackqual_model::results::Verdict;
use rackqual_model::{names, units};
use rackqual_report::output::print;
use rackqual_sim::Fault;

use super::forwarded::Forwarded;
use super::run::node_name;

/// Past its timeout, for a hook to say that it had no time left.
const GRACE: Duration = Duration::from_millis(900);
/// node-problem-detector cuts a message here.
const SHORT_LINE: usize = 80;
/// Of a drain's reason, which sinfo shows beside many others. NHC makes one of the whole line.
const REASON: usize = 110;
const LONG_LINE: usize = 400;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Caller {
    /// Slurm's Prolog
    Prolog,
    /// Slurm's Epilog
    Epilog,
    /// Slurm's HealthCheckProgram
    HealthCheck,
    /// LBNL's Node Health Check
    Nhc,
    /// Kubernetes' node-problem-detector
    #[value(alias = "npd")]
    NodeProblemDetector,
}

#[derive(Args)]
#[command(
    after_help = "Exit status: 1 only if the hardware failed or --fail-on was met, and then only with --drain; \
    never for health-check. For node-problem-detector: 0 pass, 1 fail, 2 unknown."
)]
pub struct Arguments {
    #[arg(value_enum, ignore_case = true)]
    caller: Caller,
    /// Take the node out of service if its hardware fails. Without this, only say so
    #[arg(long)]
    drain: bool,
    /// Take these findings for failures too, such as no-driver,no-gpu
    #[arg(long, value_name = "CODE", value_delimiter = ',', value_parser = finding_code)]
    fail_on: Vec<Code>,
    /// Give up, with no verdict, after this long [default: 60s for prolog and epilog, 40s for
    /// health-check, 20s for nhc, 4s for node-problem-detector]
    #[arg(long, value_name = "D", value_parser = units::duration)]
    timeout: Option<Duration>,
    /// The node's name [default: Slurm's name for it, or else the host name]
    #[arg(long, value_name = "NAME", env = "SLURMD_NODENAME", hide_env = true, value_parser = node_name)]
    node: Option<String>,
    /// Slurm numbers this node's GPUs by their device files, as it does when gres.conf has no AutoDetect
    #[arg(long)]
    gpus_by_device_file: bool,
    /// Keep the journal of each day's first failure here
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Measure nothing, and answer from this node's journals under this folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ["keep", "Forwarded"], group = "saved")]
    cached: Option<PathBuf>,
    /// Also fail if the last reading of rackqual watch in this folder did
    #[arg(long, value_name = "DIR", conflicts_with = "cached", group = "saved")]
    watched: Option<PathBuf>,
    /// If the newest journal is older than this, it gives no verdict [default: 7days, or 15min for a
    /// reading of rackqual watch]
    #[arg(long, value_name = "D", requires = "saved", value_parser = units::duration)]
    max_age: Option<Duration>,
    /// Give the simulated node a fault
    #[arg(long = "fault", value_name = "KIND@DEVICE", requires = "simulate", value_delimiter = ',', value_parser = Fault::parse)]
    faults: Vec<Fault>,
    /// This is the process that a hook starts to do its work
    #[arg(long, hide = true)]
    examine: bool,
    #[command(flatten)]
    forwarded: Forwarded,
}

impl Caller {
    /// Within the caller's own limit.
    fn timeout(self) -> Duration {
        Duration::from_secs(match self {
            Self::Prolog | Self::Epilog => 60,
            Self::HealthCheck => 40,
            Self::Nhc => 20,
            Self::NodeProblemDetector => 4,
        })
    }

    fn status(self, verdict: Verdict, drain: bool) -> u8 {
        match (self, verdict) {
            (Self::NodeProblemDetector, Verdict::Fail) => 1,
            (Self::NodeProblemDetector, Verdict::Inconclusive) => 2,
            (_, Verdict::Fail) => u8::from(drain && self != Self::HealthCheck),
            _ => 0,
        }
    }

    /// Prints one line of ASCII, and gives it as short as a drain's reason.
    fn answer(self, verdict: Verdict, words: &str) -> String {
        let word = match verdict {
            Verdict::Pass => "PASS",
            Verdict::Fail => "FAIL",
            Verdict::Inconclusive => "UNKNOWN",
        };
        let whole = format!("{word} {words}");
        let without_advice = whole.split_once(examine::ADVICE).map_or(&*whole, |(start, _)| start);
        let line = match self {
            Self::NodeProblemDetector => cut(without_advice, SHORT_LINE),
            Self::Nhc if verdict == Verdict::Fail => cut(without_advice, REASON),
            _ => cut(&whole, LONG_LINE),
        };
        if line.len() < whole.len() {
            note(&whole);
        }
        print(&format!("{line}\n"));
        cut(without_advice, REASON)
    }
}

/// As ASCII, and ending with a whole word if one ends near the limit.
fn cut(text: &str, most: usize) -> String {
    const MORE: &str = "...";
    let plain: String = text.chars().map(|c| if c.is_ascii_graphic() { c } else { ' ' }).collect();
    if plain.len() <= most {
        return plain;
    }
    let room = most - MORE.len();
    let end = plain[..=room].rfind(' ').filter(|&end| end > room * 3 / 4).unwrap_or(room);
    plain[..end].to_owned() + MORE
}

/// The exit status for a command line that did not parse, if it was meant for a hook.
pub fn misused(error: &clap::Error) -> Option<u8> {
    let words: Vec<OsString> = std::env::args_os().collect();
    if !error.use_stderr() || words.get(1)? != "hook" {
        return None;
    }
    let named = words.iter().skip(2).find_map(|word| Caller::from_str(word.to_str()?, true).ok());
    let caller = named.or(std::env::var_os("SLURMD_NODENAME").map(|_| Caller::Prolog))?;
    let text = error.render().to_string();
    let cause: Vec<&str> =
        text.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
    caller.answer(Verdict::Inconclusive, &format!("rackqual: {}", cause.join(" ")));
    Some(caller.status(Verdict::Inconclusive, false))
}

pub fn execute(arguments: &Arguments) -> u8 {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let (caller, node) = (arguments.caller, arguments.node.as_ref().unwrap_or(&host));
    let start = Instant::now();
    if arguments.examine {
        examine::answer(arguments, node);
        return 0;
    }
    let status = Arc::new(AtomicU8::new(caller.status(Verdict::Inconclusive, false)));
    exit_after(arguments.timeout().saturating_add(GRACE), status.clone());
    let (verdict, words, notes) = arguments.ask_the_examiner().unwrap_or_else(|error| {
        (Verdict::Inconclusive, format!("rackqual: {error:#}"), String::new())
    });
    status.store(caller.status(verdict, arguments.drain), Ordering::Relaxed);
    let reason = caller.answer(verdict, &words);
    notes.lines().for_each(note);
    if verdict == Verdict::Fail && arguments.drains_itself() {
        match slurm::drain(node, &reason, arguments.timeout().saturating_sub(start.elapsed())) {
            Ok(done) => note(done),
            Err(error) => note(format_args!("rackqual: cannot drain {node}: {error:#}")),
        }
    }
    status.load(Ordering::Relaxed)
}

/// The last resort, as when nobody reads our output.
fn exit_after(limit: Duration, status: Arc<AtomicU8>) {
    let _every_wait_has_its_own_limit_too = thread::Builder::new().spawn(move || {
        thread::sleep(limit);
        std::process::exit(status.load(Ordering::Relaxed).into())
    });
}

fn finding_code(name: &str) -> Result<Code> {
    let codes: Vec<Code> = catalogue().codes().collect();
    let all: Vec<&str> = codes.iter().map(|code| code.name()).collect();
    Ok(codes[names::position("finding", name, &all)?])
}

impl Arguments {
    fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(self.caller.timeout())
    }

    fn drains_itself(&self) -> bool {
        self.drain && matches!(self.caller, Caller::Prolog | Caller::Epilog | Caller::HealthCheck)
    }

    /// What is kept back for each step after the run: judging it, and draining the node.
    fn reserve(&self) -> Duration {
        (self.timeout() / 10).min(Duration::from_secs(5))
    }

    fn time_to_examine(&self) -> Duration {
        self.timeout() - self.reserve() * u32::from(self.drains_itself())
    }

    fn too_late(&self) -> String {
        format!("no verdict within {}", format_duration(self.timeout()))
    }

    /// Any file may be on a mount that has hung, and a thread that waits for one cannot always be
    /// ended. So this process opens none. Gives the verdict, its words, and any notes for stderr.
    fn ask_the_examiner(&self) -> Result<(Verdict, String, String)> {
        ensure!(
            !self.drain || self.caller != Caller::NodeProblemDetector,
            "--drain is not for this caller, which only sets a condition"
        );
        ensure!(!self.timeout().is_zero(), self.too_late());
        let mut examiner = Command::new(std::env::current_exe()?);
        examiner.args(["hook", "--examine"]).args(std::env::args_os().skip(2));
        let said = bounded::output(&mut examiner, self.time_to_examine());
        let Output { status, stdout, stderr } = said.context("cannot start the check")?;
        match (examine::parse(&stdout), status) {
            (Some((verdict, words)), _) => Ok((verdict, words.into(), stderr)),
            (None, None) => bail!(self.too_late()),
            (None, Some(status)) => bail!("the check ended with {status}: {}", stderr.trim()),
        }
    }
}
