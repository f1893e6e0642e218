//! What `fleet run` writes down beside a run's journals, so that a later one can repeat the run, join
//! its burn-in, or finish what it left undone. See docs/formats.md.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rackqual_model::journal::Journal;
use rackqual_model::output::draft_beside;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::burn_in::is_finished;
use crate::relay;
use crate::slurm::hold::Hold;
use crate::task::Orders;

const FOLDER: &str = "slurm";
const CHARTER: &str = "run.json";
const COLLECTED: &str = "collected";
const HELD: &str = "held";
const FORMAT: u32 = 1;
const MOST_BYTES: u64 = 256 << 20;

/// What was asked for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Charter {
    /// Names its jobs, and its folders on the nodes.
    pub id: String,
    /// Those of `rackqual run` that every node gets.
    pub flags: Vec<String>,
    pub orders: Orders,
    pub program: Option<String>,
    pub scratch: Option<PathBuf>,
    pub slurm_flags: Vec<String>,
    /// The nodes whose jobs belong to Slurm, each with its further flags.
    pub burn_in: BTreeMap<String, Vec<String>>,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    rackqual_ledger: u32,
    #[serde(flatten)]
    rest: T,
}

pub struct Ledger {
    /// That of the run's journals.
    pub folder: PathBuf,
    pub charter: Charter,
    lock: Option<File>,
}

/// Whether this file is part of a ledger.
pub fn owns(path: &Path) -> bool {
    let is_a_mark = [COLLECTED, HELD].iter().any(|end| path.extension() == Some(end.as_ref()));
    path.parent().is_some_and(|it| it.ends_with(FOLDER)) && (is_a_mark || path.ends_with(CHARTER))
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let read = || {
        match path.metadata() {
            Err(it) if matches!(it.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            found => ensure!(found?.is_file(), "it is not a plain file"),
        }
        let mut bytes = Vec::new();
        File::open(path)?.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MOST_BYTES, "it is over the limit of 256 MiB");
        let version = serde_json::from_slice::<Stored<()>>(&bytes)?.rackqual_ledger;
        ensure!(version <= FORMAT, "it is format {version}; this rackqual reads up to {FORMAT}");
        Ok(Some(serde_json::from_slice(&bytes)?))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    let write = || -> Result<()> {
        path.parent().map(fs::create_dir_all).transpose()?;
        let mut draft = draft_beside(path)?;
        let mode = draft.as_file().metadata()?.mode() & 0o644;
        draft.as_file().set_permissions(Permissions::from_mode(mode))?;
        let stored = Stored { rackqual_ledger: FORMAT, rest: value };
        draft.write_all((serde_json::to_string_pretty(&stored)? + "\n").as_bytes())?;
        draft.as_file().sync_data()?;
        draft.persist_noclobber(path).map_err(|failure| failure.error)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// These files name programs to run and nodes to resume, so nobody else may have a say in them.
fn ensure_is_ours(path: &Path) -> Result<()> {
    let file = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
    let is_ours = [0, rustix::process::geteuid().as_raw()].contains(&file.uid());
    ensure!(
        is_ours && file.mode() & 0o022 == 0,
        "{} is another user's, or others can write it, so it is not obeyed",
        path.display()
    );
    Ok(())
}

fn read_hold(path: &Path) -> Result<Option<Hold>> {
    read(path)?.map(|hold| ensure_is_ours(path).map(|()| hold)).transpose()
}

impl Ledger {
    /// Those of a fleet's folder, the oldest first.
    pub fn all_in(dir: &Path) -> Result<Vec<Self>> {
        let folders = relay::run_folders(dir).take_while(|folder| folder.exists());
        folders.filter_map(|folder| Self::read(folder).transpose()).collect()
    }

    pub fn read(folder: PathBuf) -> Result<Option<Self>> {
        let charter = read(&folder.join(FOLDER).join(CHARTER))?;
        Ok(charter.map(|charter| Self { folder, charter, lock: None }))
    }

    pub fn create(folder: PathBuf, charter: Charter) -> Result<Self> {
        let mut ledger = Self { folder, charter, lock: None };
        write(&ledger.path(), &ledger.charter)?;
        ensure!(ledger.lock()?, "another fleet run is using {}", ledger.folder.display());
        Ok(ledger)
    }

    fn path(&self) -> PathBuf {
        self.folder.join(FOLDER).join(CHARTER)
    }

    fn mark(&self, node: &str, kind: &str) -> PathBuf {
        self.folder.join(FOLDER).join(format!("{node}.{kind}"))
    }

    pub fn ensure_is_ours(&self) -> Result<()> {
        ensure_is_ours(&self.path())
    }

    /// `false` if another `fleet run` is attending to this run.
    pub fn lock(&mut self) -> Result<bool> {
        if self.lock.is_none() {
            // On NFS, an exclusive lock takes a file that is open for writing.
            let file = File::options().append(true).open(self.path());
            let file = file.with_context(|| format!("cannot lock {}", self.path().display()))?;
            let is_taken = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
            self.lock = (!is_taken).then_some(file);
        }
        Ok(self.is_locked())
    }

    pub fn is_locked(&self) -> bool {
        self.lock.is_some()
    }

    pub fn job_name(&self) -> String {
        format!("rackqual-{}", self.charter.id)
    }

    pub fn journal(&self, node: &str) -> PathBuf {
        Journal::path(&self.folder, node)
    }

    /// Whether the node may have more of this run's burn-in than we do.
    pub fn is_owed(&self, node: &str) -> bool {
        self.charter.burn_in.contains_key(node)
            && !self.mark(node, COLLECTED).exists()
            && !is_finished(&self.journal(node))
    }

    pub(crate) fn set_collected(&self, node: &str, is_collected: bool) -> Result<()> {
        let path = self.mark(node, COLLECTED);
        let changed = match is_collected {
            true => fs::write(&path, ""),
            false if path.exists() => fs::remove_file(&path),
            false => Ok(()),
        };
        changed.with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn hold(&self, node: &str) -> Result<Option<Hold>> {
        read_hold(&self.mark(node, HELD))
    }

    pub fn holds(&self) -> Result<Vec<Hold>> {
        let mut paths = Vec::new();
        for entry in fs::read_dir(self.folder.join(FOLDER))? {
            paths.extend(Some(entry?.path()).filter(|it| it.extension() == Some(HELD.as_ref())));
        }
        paths.sort();
        paths.iter().filter_map(|path| read_hold(path).transpose()).collect()
    }

    /// It is written down before it begins, so that no kill can lose a node's reason.
    pub fn add_hold(&self, hold: &Hold) -> Result<()> {
        write(&self.mark(&hold.node, HELD), hold)
    }

    pub fn remove_hold(&self, hold: &Hold) -> Result<()> {
        let path = self.mark(&hold.node, HELD);
        fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))
    }
}
