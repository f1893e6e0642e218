//! Files that only their owner may read, and that are never seen half written.

use std::fs::{DirBuilder, File};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// Room for the keys of 30,000 cards.
const MOST_BYTES: u64 = 4 << 20;

/// Makes `folder` if need be, and keeps other writers out of it until the result is dropped.
pub fn lock_folder(folder: &Path) -> Result<File> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .and_then(|()| File::open(folder))
        .and_then(|handle| handle.lock().map(|()| handle))
        .with_context(|| format!("cannot use the folder {}", folder.display()))
}

pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let write = || -> std::io::Result<()> {
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<String>> {
    let mut text = String::new();
    match File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_string(&mut text)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    ensure!(text.len() as u64 <= MOST_BYTES, "{} is over the limit of 4 MiB", path.display());
    Ok(Some(text))
}
