//! Lines for stderr and files that appear whole. Neither panics on a closed pipe or a full disk.

use std::fmt::Display;
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::NamedTempFile;

/// Text from a user or a device, with anything that a terminal would obey spelled out.
pub fn printable(text: &str) -> String {
    let escape =
        |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect()
}

/// One line on stderr.
pub fn note(line: impl Display) {
    let _nowhere_left_to_say_so =
        io::stderr().write_all((printable(&line.to_string()) + "\n").as_bytes());
}

/// A file to be given the name `path` once it is whole.
pub fn draft_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
}

/// A new file that only its owner can write. One that exists is an error.
pub fn create_whole(path: &Path, text: &str) -> io::Result<()> {
    let mut draft = draft_beside(path)?;
    let mode = draft.as_file().metadata()?.permissions().mode() & 0o644;
    draft.as_file().set_permissions(Permissions::from_mode(mode))?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_data()?;
    draft.persist_noclobber(path).map(drop).map_err(|failure| failure.error)
}
