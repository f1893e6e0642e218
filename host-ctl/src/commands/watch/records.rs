//! The folder beside a node's last reading: a log of changes, and the readings that found a failure.
//! Both are bounded.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rackqual_model::journal::Journal;
use rackqual_model::journal::watch::RECORDS_SUFFIX;
use rackqual_model::output::printable;
use rackqual_shared::linux::sysfs::{children, name};

/// Of the log, and of the one before it.
const LOG_BYTES: u64 = 2 << 20;
const FAILURE_BYTES: u64 = 16 << 20;
const FAILURE: &str = "failure-";
const LOCK_TRIES: u32 = 600;
const LOCK_PAUSE: Duration = Duration::from_millis(50);

pub struct Records {
    folder: PathBuf,
    /// Readings of one node take turns.
    _lock: File,
}

fn folder(dir: &Path, node: &str) -> PathBuf {
    dir.join(format!("{node}{RECORDS_SUFFIX}"))
}

impl Records {
    pub fn exist(dir: &Path, node: &str) -> bool {
        folder(dir, node).is_dir()
    }

    pub fn lock(dir: &Path, node: &str) -> Result<Self> {
        let folder = folder(dir, node);
        let lock = fs::create_dir_all(&folder).and_then(|()| File::open(&folder));
        let lock = lock.with_context(|| format!("cannot keep readings in {}", dir.display()))?;
        let mut tries = 0..LOCK_TRIES;
        while matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
            let busy =
                || format!("another rackqual is still taking a reading for {}", dir.display());
            tries.next().with_context(busy)?;
            thread::sleep(LOCK_PAUSE);
        }
        Ok(Self { folder, _lock: lock })
    }

    pub fn set_aside(&self, damaged: &Path) -> Result<()> {
        let moved = fs::rename(damaged, self.folder.join("damaged.jsonl"));
        moved.with_context(|| format!("cannot move the damaged {} away", damaged.display()))
    }

    pub fn log(&self, date: &str, lines: &[String]) -> Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        let path = self.folder.join("changes.log");
        let text: String =
            lines.iter().map(|line| format!("{date} {}\n", printable(line))).collect();
        let write = || {
            if path.metadata().is_ok_and(|it| it.len() > LOG_BYTES) {
                fs::rename(&path, self.folder.join("changes.old.log"))?;
            }
            File::options().create(true).append(true).open(&path)?.write_all(text.as_bytes())
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    /// The oldest make way.
    pub fn keep(&self, journal: &Journal) -> Result<()> {
        let date = journal.history.header.started.replace(':', "");
        let number = journal.history.watch.as_ref().map_or(0, |it| it.readings);
        journal.save_as(&self.folder.join(format!("{FAILURE}{date}-{number:08}.jsonl")))?;
        let mut bytes = 0;
        for path in children(&self.folder).iter().rev().filter(|it| name(it).starts_with(FAILURE)) {
            bytes += path.metadata().map_or(0, |it| it.len());
            if bytes > FAILURE_BYTES {
                fs::remove_file(path)
                    .with_context(|| format!("cannot remove {}", path.display()))?;
            }
        }
        Ok(())
    }
}
