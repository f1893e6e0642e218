//! Finding journals, and accounting for every other file on the way.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, ensure};
use rackqual_fleet::{FABRIC_ROSTER, ledger};
use rackqual_model::journal::watch::RECORDS_SUFFIX;
use rackqual_model::output::note;
use rackqual_model::{journal, waiver};
use walkdir::{DirEntry, WalkDir};

/// Ways to pack a journal that we do not undo.
const PACKED: [&str; 6] = ["zst", "xz", "bz2", "lz4", "zip", "7z"];

#[derive(Default)]
pub struct Found {
    /// Each once, however many paths lead to it.
    pub journals: Vec<PathBuf>,
    /// What may hold a run and cannot be read.
    pub refused: Vec<(PathBuf, Error)>,
    /// Files that are neither journals nor rackqual's own.
    pub others: Vec<String>,
    /// Whether a whole folder of a test of the fabric is among them.
    pub has_fabric_roster: bool,
}

/// Names on stderr what may be a journal and cannot be read.
pub fn journals(path: &Path) -> Result<Vec<PathBuf>> {
    let mut found = find(&[path.into()], false)?;
    if found.journals.is_empty() && !found.refused.is_empty() {
        return Err(found.refused.swap_remove(0).1);
    }
    found.refused.iter().for_each(|(_, error)| note(format_args!("Left out {error:#}")));
    Ok(found.journals)
}

/// The same without the tests of the fabric.
pub fn own_journals(path: &Path) -> Result<Vec<PathBuf>> {
    Ok(journals(path)?.into_iter().filter(|it| !super::runs::is_of_the_fabric(it)).collect())
}

pub fn find(paths: &[PathBuf], may_be_empty: bool) -> Result<Found> {
    let mut all = Found::default();
    for path in paths {
        if !fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?.is_dir()
        {
            all.journals.push(path.clone());
            continue;
        }
        let found = Found::under(path);
        ensure!(may_be_empty || !found.is_empty(), "{} holds no journal (*.jsonl)", path.display());
        all.journals.extend(found.journals);
        all.refused.extend(found.refused);
        all.others.extend(found.others);
        all.has_fabric_roster |= found.has_fabric_roster;
    }
    let mut seen = HashSet::new();
    all.journals.retain(|path| seen.insert(real_path(path)));
    all.refused.retain(|(path, _)| seen.insert(real_path(path)));
    all.others.retain(|path| seen.insert(real_path(Path::new(path))));
    Ok(all)
}

fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

impl Found {
    pub fn is_empty(&self) -> bool {
        self.journals.is_empty() && self.refused.is_empty()
    }

    fn under(dir: &Path) -> Self {
        let (mut found, mut folders) = (Self::default(), HashSet::new());
        let is_new = |entry: &DirEntry| {
            let holds_old_readings =
                entry.depth() > 0 && entry.file_name().to_string_lossy().ends_with(RECORDS_SUFFIX);
            !entry.file_type().is_dir()
                || !holds_old_readings && folders.insert(real_path(entry.path()))
        };
        for entry in WalkDir::new(dir)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_new)
        {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) => found.sort(entry),
                // It leads back to a folder that is being read.
                Err(error) if error.loop_ancestor().is_some() => {}
                Err(error) => {
                    let path = error.path().unwrap_or(dir).to_owned();
                    let why = error.io_error().map_or(error.to_string(), ToString::to_string);
                    found.refuse(path, &why);
                }
            }
        }
        found
    }

    fn sort(&mut self, entry: DirEntry) {
        let (is_plain, path) = (entry.file_type().is_file(), entry.into_path());
        let is_packed = PACKED.iter().any(|packed| path.extension() == Some(packed.as_ref()));
        match journal::stem(&path) {
            // The search would wait for ever at a pipe that nothing writes to.
            Some(_) if !is_plain => self.refuse(path, "it is not a plain file"),
            Some(_) => self.journals.push(path),
            None if path.ends_with(FABRIC_ROSTER) => self.has_fabric_roster = true,
            None if is_our_own(&path) || ledger::owns(&path) => {}
            None if is_packed && journal::stem(&path.with_extension("")).is_some() => {
                self.refuse(path, "only gzip is read, so unpack it");
            }
            None if is_plain && starts_as_a_journal(&path) => {
                self.refuse(path, "it is a journal, so end its name in .jsonl or move it away");
            }
            None => self.others.push(path.display().to_string()),
        }
    }

    fn refuse(&mut self, path: PathBuf, why: &str) {
        let error = anyhow!("{}: not read: {why}", path.display());
        self.refused.push((path, error));
    }
}

/// A roster, waivers, a node's log, or a file that is still being written.
fn is_our_own(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_a_log = name.ends_with(".log") && path.parent().is_some_and(|it| it.ends_with("logs"));
    name == "fleet.json" || name.ends_with(waiver::SUFFIX) || name.starts_with(".tmp") || is_a_log
}

fn starts_as_a_journal(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(64).read_to_end(&mut start));
    read.is_ok() && start.starts_with(br#"{"rackqual_journal""#)
}
