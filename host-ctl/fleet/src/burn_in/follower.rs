//! A step of a burn-in's job, which connects `fleet run` to the keeper.

use std::fs::{self, DirBuilder};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rackqual_model::stop::Stop;

use super::{PROGRAM, SOCKET};

const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(50);

/// `copy` is this program, if Slurm copied it here for the step. The job may be waiting for it.
pub fn follow(folder: &Path, copy: Option<&Path>, stop: &Stop) -> Result<()> {
    let entered = enter(folder).with_context(|| format!("cannot use {}", folder.display()));
    if let Some(copy) = copy {
        let _the_job_may_have_its_own = entered.is_ok() && fs::hard_link(copy, PROGRAM).is_ok();
        let _nothing_depends_on_it = fs::remove_file(copy);
    }
    entered?;
    let start = Instant::now();
    let keeper = loop {
        if let Ok(keeper) = UnixStream::connect(SOCKET) {
            break keeper;
        }
        ensure!(
            start.elapsed() < PATIENCE && stop.reason().is_none(),
            "the job does not answer; see job.log in the node's {}",
            folder.display()
        );
        thread::sleep(POLL);
    };
    let to_keeper = keeper.try_clone()?;
    thread::Builder::new().spawn(move || {
        let _ended_either_way = pass_on(io::stdin(), &to_keeper);
        let _the_keeper_may_have_gone = to_keeper.shutdown(Shutdown::Both);
    })?;
    pass_on(&keeper, io::stdout()).context("cannot relay the journal")
}

/// `io::copy` would splice, which locks a pipe against its other end while it waits.
fn pass_on(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            length => to.write_all(&buffer[..length])?,
        }
    }
}

/// A socket's whole path could be too long, so it is named from inside its folder.
fn enter(folder: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let found = folder.symlink_metadata()?;
    let is_ours = found.is_dir() && found.uid() == rustix::process::geteuid().as_raw();
    ensure!(is_ours, "it is a link, or another user's");
    Ok(std::env::set_current_dir(folder)?)
}
