//! Finding a command that an earlier run could not kill, as one that waits for a dead mount.
//!
//! Each command's input is an empty file with its name. Unlike its arguments or its environment, that
//! can be read without waiting for the process.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use rackqual_shared::linux::sysfs::{children, name};
use rustix::fs::{MemfdFlags, memfd_create};

/// In a mask of signals.
const SIGKILL: u64 = 1 << 8;

fn mark(command: &str) -> String {
    format!("rackqual-site-{command}")
}

pub fn input_for(command: &str) -> Stdio {
    memfd_create(mark(command), MemfdFlags::CLOEXEC).map_or(Stdio::null(), Stdio::from)
}

/// The number of a process of this command that has been killed, and has yet to die.
pub fn find(proc: &Path, command: &str) -> Option<String> {
    let input = format!("/memfd:{} (deleted)", mark(command));
    let is_doomed = |process: &Path| {
        let status = fs::read_to_string(process.join("status")).ok()?;
        let pending = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"))?;
        Some(u64::from_str_radix(pending.trim(), 16).ok()? & SIGKILL != 0)
    };
    let is_its =
        |process: &Path| process.join("fd/0").read_link().is_ok_and(|it| it == Path::new(&input));
    children(proc).iter().find(|it| is_its(it) && is_doomed(it) == Some(true)).map(|it| name(it))
}
