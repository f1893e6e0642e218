//! A scheduler's task on one node: it starts `rackqual run`, and relays the journal as it grows.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rackqual_model::journal;
use rackqual_model::journal::{Journal, MAX_LINE_BYTES};
use rackqual_model::results::Verdict;
use rackqual_model::stop::Stop;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use super::relay::Message;

pub const HEARTBEAT: Duration = Duration::from_secs(2);
pub(crate) const RUN_LOG: &str = "run.log";
const BASELINE: &str = "rackqual-baseline.json";
const POLL: Duration = Duration::from_millis(50);

/// The first line of a tethered task's input. The end of that input stops the run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Orders {
    /// Its file's name, and its text.
    pub plan: Option<(PathBuf, String)>,
    /// Its text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<String>,
}

pub struct Task {
    pub node: String,
    pub scratch: PathBuf,
    /// Leave the journal in a folder under `scratch`.
    pub keep: bool,
    pub tethered: bool,
    /// For `rackqual run`.
    pub flags: Vec<String>,
}

/// Gives the lines of a file that is being written, which need not exist yet.
pub(crate) struct Tail {
    path: PathBuf,
    file: Option<File>,
    /// Where it starts, if it gives only lines that would outlast a crash.
    durable_from: Option<u64>,
    unfinished: Vec<u8>,
}

impl Tail {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None, durable_from: None, unfinished: Vec::new() }
    }

    /// For a journal that may be resumed. It gives a little at a time, and reads a torn line afresh.
    pub fn durable(path: PathBuf, offset: u64) -> Self {
        Self { durable_from: Some(offset), ..Self::new(path) }
    }

    pub fn news(&mut self) -> io::Result<String> {
        self.file = self.file.take().or_else(|| File::open(&self.path).ok());
        let Some(file) = &mut self.file else { return Ok(String::new()) };
        if let Some(offset) = self.durable_from {
            self.unfinished.clear();
            file.seek(SeekFrom::Start(offset))?;
            if Read::by_ref(file).take(MAX_LINE_BYTES).read_to_end(&mut self.unfinished)? > 0 {
                file.sync_data()?;
            }
        } else {
            file.read_to_end(&mut self.unfinished)?;
        }
        let whole = self.unfinished.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        self.durable_from.iter_mut().for_each(|offset| *offset += whole as u64);
        Ok(String::from_utf8_lossy(self.unfinished.drain(..whole).as_slice()).into())
    }
}

impl Task {
    pub fn execute(&self, stop: &Stop) -> Result<u8> {
        let cannot = || format!("cannot make a folder in {}", self.scratch.display());
        fs::create_dir_all(&self.scratch).with_context(cannot)?;
        let folder = tempfile::Builder::new()
            .prefix(&format!("rackqual-{}-", journal::now().replace(':', "")))
            .disable_cleanup(self.keep)
            .tempdir_in(std::path::absolute(&self.scratch)?)
            .with_context(cannot)?;
        let folder = folder.path();
        let orders = self.tethered.then(|| take_orders(stop.clone())).transpose()?;
        let mut child = start_run(folder, &self.node, orders.as_ref(), &self.flags)?;

        let mut journal = Tail::new(Journal::path(folder, &self.node));
        let mut log = Tail::new(folder.join(RUN_LOG));
        let (mut beat, mut told_to_stop) = (Instant::now(), false);
        loop {
            let ended = child.try_wait()?.map(status_of);
            let mut text = String::new();
            if beat <= Instant::now() {
                text += &Message::Alive.line(&self.node);
                beat = Instant::now() + HEARTBEAT;
            }
            text.extend(
                journal.news()?.lines().map(|line| Message::Journal(line).line(&self.node)),
            );
            // After the journal, so that the verdict ends a pod's log.
            text += &log.news()?;
            text.extend(ended.map(|status| Message::Exit(status).line(&self.node)));
            if let Err(error) = io::stdout().write_all(text.as_bytes()) {
                stop.because(error.to_string());
            }
            if let Some(status) = ended {
                return Ok(status);
            }
            if stop.reason().is_some() && !std::mem::replace(&mut told_to_stop, true) {
                kill_process(Pid::from_child(&child), Signal::TERM)?;
            }
            thread::sleep(POLL);
        }
    }
}

fn take_orders(stop: Stop) -> Result<Orders> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let orders = serde_json::from_str(&line).context("no orders came from fleet run")?;
    stop_when_input_ends(stop, "fleet run has gone").map(|()| orders)
}

impl Orders {
    /// Writes its files into `folder`, and gives the name of each with its flag.
    pub fn unpack(&self, folder: &Path) -> Result<Vec<(&'static str, &OsStr)>> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut files = Vec::new();
        if let Some((name, text)) = &self.plan {
            // Under its own name, which the report quotes.
            files.push(("--plan", name.file_name().context("the plan has no name")?, text));
        }
        files.extend(self.baseline.as_ref().map(|it| ("--baseline", BASELINE.as_ref(), it)));
        let mut options = File::options();
        options.write(true).create(true).truncate(true).mode(0o600);
        let write = |(flag, name, text): (_, _, &String)| {
            options.open(folder.join::<&OsStr>(name))?.write_all(text.as_bytes())?;
            Ok((flag, name))
        };
        files.into_iter().map(write).collect()
    }
}

/// Its journal and its log go into `folder`.
pub(crate) fn start_run(
    folder: &Path,
    node: &str,
    orders: Option<&Orders>,
    flags: &[String],
) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("run").arg(format!("--node={node}")).arg("--out").arg(folder);
    let cannot = || format!("cannot write in {}", folder.display());
    if let Some(orders) = orders {
        let plans = folder.join("plan");
        let files = orders.unpack(&plans).with_context(cannot)?;
        command.args(files.iter().map(|(flag, name)| format!("{flag}={}", name.display())));
        command.current_dir(plans);
    }
    let log = File::create(folder.join(RUN_LOG)).with_context(cannot)?;
    command.args(flags).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    command.spawn().context("cannot start the run")
}

pub(crate) fn status_of(run: ExitStatus) -> u8 {
    let code = run.code().and_then(|code| u8::try_from(code).ok());
    code.unwrap_or(Verdict::Inconclusive.exit_status())
}

/// A launcher holds its task's input open for as long as it wants the task.
pub fn stop_when_input_ends(stop: Stop, reason: &'static str) -> Result<()> {
    thread::Builder::new().spawn(move || {
        let _ended_either_way = io::copy(&mut io::stdin(), &mut io::sink());
        stop.because(reason.into());
    })?;
    Ok(())
}
