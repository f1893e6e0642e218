//! The login node's copy of a journal, which is always a beginning of the node's own.

use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rackqual_model::journal::{Event, MAX_LINE_BYTES};

/// Far more than the line that ends a run.
const END_BYTES: u64 = 4096;

/// Up to `most` of the file's last bytes, and where they start.
fn tail_of(path: &Path, most: u64) -> io::Result<(u64, Vec<u8>)> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    let mut bytes = vec![0; usize::try_from(length.min(most)).unwrap_or_default()];
    let start = length - bytes.len() as u64;
    file.read_exact_at(&mut bytes, start).map(|()| (start, bytes))
}

/// Whether the run went to its end, and so cannot be resumed.
pub fn is_finished(journal: &Path) -> bool {
    let Ok((_, tail)) = tail_of(journal, END_BYTES) else { return false };
    let last = tail.strip_suffix(b"\n").and_then(|it| it.rsplit(|&byte| byte == b'\n').next());
    matches!(last.map(serde_json::from_slice), Some(Ok(Event::End { stopped: None })))
}

/// Its length without any torn line, and 0 if there is no such file.
pub fn whole_bytes(journal: &Path) -> io::Result<u64> {
    match tail_of(journal, MAX_LINE_BYTES) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
        tail => tail.map(|(start, tail)| {
            start + tail.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at as u64 + 1)
        }),
    }
}

/// Not for appending: the node may deliver the same bytes too, and they must land in the same place.
pub fn open_at(journal: &Path, offset: u64) -> io::Result<File> {
    let mut file = File::options().create(true).write(true).truncate(false).open(journal)?;
    file.seek(SeekFrom::Start(offset)).map(|_| file)
}
