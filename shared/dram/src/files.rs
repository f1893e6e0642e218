//! The text formats of procfs and sysfs. Whatever is missing or malformed is unknown.

use std::fs;
use std::path::{Path, PathBuf};

pub use rackqual_shared::linux::cpus::id_list;

pub fn text(path: impl AsRef<Path>) -> Option<String> {
    // A mount point or a label need not be UTF-8.
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).trim().into())
}

pub fn number(path: impl AsRef<Path>) -> Option<u64> {
    text(path)?.parse().ok()
}

/// The word that follows the word `key`.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.split_whitespace().skip_while(|&word| word != key).nth(1)
}

pub fn count(text: &str, key: &str) -> Option<u64> {
    field(text, key)?.parse().ok()
}

/// A line of a `meminfo` file, in bytes.
pub fn meminfo_bytes(text: &str, key: &str) -> Option<u64> {
    count(text, key)?.checked_mul(1024)
}

/// The entries of `folder` that are named by a prefix, a number and a suffix, in numeric order.
pub fn numbered(folder: &Path, prefix: &str, suffix: &str) -> Vec<(u32, PathBuf)> {
    let entry = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let number = name.to_str()?.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok()?;
        Some((number, entry.path()))
    };
    let mut entries: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().filter_map(entry).collect();
    entries.sort_unstable_by_key(|&(number, _)| number);
    entries
}

#[cfg(test)]
pub fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files {
        crate::sim::write(&root.path().join(path), text).unwrap();
    }
    root
}
