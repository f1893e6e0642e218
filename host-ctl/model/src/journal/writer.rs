//! Writing a journal so that a kill, a crash or a full disk loses as little as possible.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::{Event, Header, History, Line, read_from};
use crate::catalogue::Catalogue;
use crate::output::draft_beside;

/// A journal being written, with its history kept in memory so that a full disk costs no result.
pub struct Journal {
    pub path: PathBuf,
    pub history: History,
    file: Option<File>,
    /// Its lines, if it is written only once it is whole.
    deferred: Option<Vec<u8>>,
    /// Of a journal that was reopened and not yet added to: its length without any torn line.
    reopened: Option<u64>,
    earlier_seconds: f64,
    started: Instant,
    /// The first thing that went wrong. Nothing is written after it, so a torn line is the last.
    pub error: Option<String>,
}

impl Journal {
    fn new(path: PathBuf, history: History, file: Option<File>) -> Self {
        let earlier_seconds = history.seconds;
        Self {
            path,
            history,
            file,
            deferred: None,
            reopened: None,
            earlier_seconds,
            started: Instant::now(),
            error: None,
        }
    }

    pub fn path(folder: &Path, node: &str) -> PathBuf {
        folder.join(format!("{node}.jsonl"))
    }

    /// One that is never stored.
    pub fn in_memory(catalogue: &'static Catalogue, header: Header) -> Result<Self> {
        Ok(Self::new(PathBuf::new(), History::new(catalogue, header)?, None))
    }

    /// One that `save_as` writes, so that it can replace another in one step.
    pub fn deferred(catalogue: &'static Catalogue, path: PathBuf, header: Header) -> Result<Self> {
        let mut text = Vec::new();
        append(&mut text, &header)?;
        Ok(Self { path, deferred: Some(text), ..Self::in_memory(catalogue, header)? })
    }

    pub fn save_as(&self, path: &Path) -> Result<()> {
        let text = self.deferred.as_ref().context("internal error: the journal is on disk")?;
        let write = || -> io::Result<()> {
            let mut draft = draft_beside(path)?;
            draft.write_all(text)?;
            draft.as_file().sync_data()?;
            draft.persist(path).map(drop).map_err(|failure| failure.error)
        };
        write().with_context(|| format!("cannot write the journal {}", path.display()))
    }

    /// It has its header and its lock from the moment that it has its name.
    pub fn create(catalogue: &'static Catalogue, folder: &Path, header: Header) -> Result<Self> {
        let path = Self::path(folder, &header.node);
        let cannot = || format!("cannot create the journal {}", path.display());
        let history = History::new(catalogue, header)?;
        fs::create_dir_all(folder).with_context(cannot)?;
        let mut draft = draft_beside(&path).with_context(cannot)?;
        let _not_every_file_system_locks = draft.as_file().try_lock();
        append(draft.as_file_mut(), &history.header)
            .and_then(|()| draft.as_file().sync_data())
            .with_context(cannot)?;
        let file = match draft.persist_noclobber(&path).map_err(|error| error.error) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!(
                    "{} exists, and a journal is never overwritten; choose another --out",
                    path.display()
                )
            }
            file => file.with_context(cannot)?,
        };
        Ok(Self::new(path, history, Some(file)))
    }

    /// Changes nothing until `resume`.
    pub fn reopen(catalogue: &'static Catalogue, path: PathBuf) -> Result<Self> {
        let file = File::options()
            .read(true)
            .append(true)
            .open(&path)
            .with_context(|| format!("cannot open the journal {}", path.display()))?;
        // A run that was just killed may take a moment to let go.
        let mut tries = 0..50;
        while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            tries
                .next()
                .with_context(|| format!("another rackqual is still writing {}", path.display()))?;
            thread::sleep(Duration::from_millis(20));
        }
        let (history, whole) = read_from(catalogue, &file, &path)?;
        Ok(Self { reopened: Some(whole), ..Self::new(path, history, Some(file)) })
    }

    /// Does nothing to a new journal.
    pub fn resume(&mut self, boot: Option<String>) {
        let Some(whole) = self.reopened.take() else { return };
        self.write(|file| {
            let mut last = [0];
            file.set_len(whole)?;
            file.read_exact_at(&mut last, whole - 1)?;
            if last == *b"\n" { Ok(()) } else { file.write_all(b"\n") }
        });
        self.record(Event::Resume { time: super::now(), boot });
    }

    pub fn record(&mut self, event: Event) {
        let seconds = self.earlier_seconds + self.started.elapsed().as_secs_f64();
        let line = Line { at: (seconds * 1e4).round() / 1e4, event };
        self.write(|file| append(file, &line));
        let _memory_takes_all = self.deferred.as_mut().map(|text| append(text, &line));
        if let Err(error) = self.history.apply(line.at, line.event) {
            self.error.get_or_insert_with(|| format!("internal error: {error}"));
        }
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
        if let (None, Some(file)) = (&self.error, &mut self.file) {
            let describe =
                |error| format!("cannot write the journal {}: {error}", self.path.display());
            self.error = action(file).err().map(describe);
        }
    }

    /// For a run that turned out to be mistyped before it measured anything.
    pub fn discard(self) {
        if self.reopened.is_none() && self.deferred.is_none() {
            let _gone = fs::remove_file(&self.path);
        }
    }
}

/// Writes a journal whose events are all known, in place of any earlier form of it. Each event
/// comes with its seconds from the start.
pub fn write_whole(path: &Path, header: &Header, events: Vec<(f64, Event)>) -> Result<()> {
    let write = || -> Result<()> {
        let mut text = Vec::new();
        append(&mut text, header)?;
        events.into_iter().try_for_each(|(at, event)| append(&mut text, &Line { at, event }))?;
        let mut draft = draft_beside(path)?;
        draft.write_all(&text)?;
        draft.persist(path).map_err(|failure| failure.error)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write the journal {}", path.display()))
}

/// One write a line, with no buffer, so that a kill loses nothing.
fn append(file: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    file.write_all(&line)
}
