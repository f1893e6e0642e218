use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use rackqual_shared::wire::Job;
use serde::Serialize;

use super::{Event, Header, History, Line};
use crate::run::Task;

/// A journal being written, with its history kept in memory so that a full disk costs no result.
pub struct Journal {
    pub path: PathBuf,
    pub history: History,
    file: File,
    started: Instant,
    /// The first thing that went wrong. Nothing is written after it, so a torn line is the last.
    pub error: Option<String>,
}

impl Journal {
    pub fn create(folder: &Path, header: Header) -> Result<Self> {
        let path = folder.join(format!("{}.jsonl", header.node));
        let cannot = || format!("cannot create the journal {}", path.display());
        let history = History::new(header)?;
        fs::create_dir_all(folder).with_context(cannot)?;
        let mut file = match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!(
                    "{} exists, and a journal is never overwritten; choose another --out",
                    path.display()
                )
            }
            file => file.with_context(cannot)?,
        };
        if let Err(error) = append(&mut file, &history.header) {
            let _empty = fs::remove_file(&path);
            return Err(error).with_context(cannot);
        }
        Ok(Self { path, history, file, started: Instant::now(), error: None })
    }

    pub fn record(&mut self, event: Event) {
        let line = Line { at: (self.started.elapsed().as_secs_f64() * 1e4).round() / 1e4, event };
        self.write(|file| append(file, &line));
        if let Err(error) = self.history.apply(line.at, line.event) {
            self.error.get_or_insert_with(|| format!("internal error: {error}"));
        }
    }

    /// Gives the job and its id. `sync` before sending it anywhere.
    pub fn start(&mut self, device: &str, task: &Task) -> (usize, Job) {
        let (id, job) = (self.history.jobs.len(), task.job(self.history.header.seed, device));
        let (check, device) = (task.check.id.into(), device.into());
        self.record(Event::Start { id, check, device, attempt: task.attempt, job: job.clone() });
        (id, job)
    }

    /// A run whose journal is not whole did not finish, however well its checks went.
    pub fn end(&mut self, stopped: Option<String>) {
        self.record(Event::End { stopped: stopped.clone() });
        self.sync();
        self.history.end = Some(stopped.or_else(|| self.error.clone()));
    }

    /// Makes what has been recorded outlast a crash of the machine.
    pub fn sync(&mut self) {
        self.write(|file| file.sync_data());
    }

    fn write(&mut self, action: impl FnOnce(&mut File) -> io::Result<()>) {
        if self.error.is_none() {
            let describe =
                |error| format!("cannot write the journal {}: {error}", self.path.display());
            self.error = action(&mut self.file).err().map(describe);
        }
    }

    /// For a run that turned out to be mistyped before it measured anything.
    pub fn discard(self) {
        let _gone = fs::remove_file(&self.path);
    }
}

/// One write a line, with no buffer, so that a kill loses nothing.
fn append(file: &mut File, value: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    file.write_all(&line)
}
