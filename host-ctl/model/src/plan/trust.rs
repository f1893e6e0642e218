//! Whether root may take commands from a file.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::{StatVfsMountFlags, statvfs};

const WRITABLE_BY_OTHERS: u32 = 0o022;
/// In such a folder, as in /tmp, only a file's owner can replace it.
const STICKY: u32 = 0o1000;

/// `file` is the one that was read, so that it cannot be swapped after this. Any other user's commands
/// can do only what that user can.
pub fn vet(file: &File, path: &Path) -> Result<()> {
    if !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    let own = file.metadata()?;
    ensure!(own.is_file(), "{} is no regular file", path.display());
    is_roots_alone(path, &own, false)?;
    // Whoever can write a folder on either path can put another of root's files in its place.
    let (typed, real) = (std::path::absolute(path)?, path.canonicalize()?);
    for folder in [&typed, &real].into_iter().flat_map(|path| path.ancestors().skip(1)) {
        let metadata = folder.metadata().with_context(|| folder.display().to_string())?;
        // Kubernetes mounts a ConfigMap's folder read-only, and with every permission.
        let is_read_only =
            statvfs(folder).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY));
        is_roots_alone(folder, &metadata, is_read_only || metadata.mode() & STICKY != 0)?;
    }
    Ok(())
}

fn is_roots_alone(path: &Path, metadata: &Metadata, is_protected: bool) -> Result<()> {
    let (name, owner) = (path.display(), metadata.uid());
    ensure!(
        owner == 0,
        "{name} belongs to user {owner}; put the plan in a folder such as /etc/rackqual, as root's"
    );
    ensure!(
        is_protected || metadata.mode() & WRITABLE_BY_OTHERS == 0,
        "{name} has mode {:o}; chmod go-w mends that",
        metadata.mode() & 0o777
    );
    Ok(())
}
