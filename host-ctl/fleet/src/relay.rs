//! Journals carried in a task's standard output, which every scheduler brings home.
//!
//! Lines are marked, since a site's own scripts may print there too. See docs/fleets.md.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rackqual_model::journal::Journal;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const MARK: &str = "@rackqual1 ";
/// Above a journal's own limit.
const MAX_LINE_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Message<'a> {
    Alive,
    Journal(&'a str),
    Exit(u8),
    /// The node has lost the journal of a burn-in, and asks for the copy.
    Lacks,
}

impl<'a> Message<'a> {
    pub fn line(self, node: &str) -> String {
        match self {
            Self::Alive => format!("{MARK}{node} alive -\n"),
            Self::Journal(line) => format!("{MARK}{node} journal {line}\n"),
            Self::Exit(status) => format!("{MARK}{node} exit {status}\n"),
            Self::Lacks => format!("{MARK}{node} lacks -\n"),
        }
    }

    /// With its node. A prefix, such as a time stamp, is passed over.
    pub fn parse(line: &'a str) -> Option<(&'a str, Self)> {
        let (node, rest) = line.split_once(MARK)?.1.trim_end().split_once(' ')?;
        let message = match rest.split_once(' ')? {
            ("alive", _) => Self::Alive,
            ("journal", line) => Self::Journal(line),
            ("exit", status) => Self::Exit(status.parse().ok()?),
            ("lacks", _) => Self::Lacks,
            _ => return None,
        };
        Some((node, message))
    }
}

/// Whole lines only: a last one that was cut short is dropped.
pub fn lines(input: impl Read) -> impl Iterator<Item = io::Result<String>> {
    let mut input = BufReader::new(input);
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        match input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
            Ok(length) if length as u64 == MAX_LINE_BYTES => {
                Some(Err(io::Error::other("a line is over the limit of 8 MiB")))
            }
            Ok(_) => line.strip_suffix(b"\n").map(|line| Ok(String::from_utf8_lossy(line).into())),
            Err(error) => Some(Err(error)),
        }
    })
}

/// The first run's journals are in the folder itself, and later ones' in `run-2` and so on.
pub fn run_folders(dir: &Path) -> impl Iterator<Item = PathBuf> {
    [dir.into()].into_iter().chain((2u32..).map(|run| dir.join(format!("run-{run}"))))
}

/// The first test of the fabric has `fabric`, and later ones `fabric-2` and so on.
pub fn fabric_folders(dir: &Path) -> impl Iterator<Item = PathBuf> {
    [dir.join("fabric")].into_iter().chain((2u32..).map(|run| dir.join(format!("fabric-{run}"))))
}

/// Each node that is being heard from holds some open.
pub fn allow_many_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _a_low_limit_is_reported_when_it_is_met =
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// One journal, stored as it arrives.
pub struct Inbox {
    path: PathBuf,
    file: File,
    /// How much of what is yet to arrive is in the file already.
    known_bytes: u64,
}

impl Inbox {
    /// In the first of `folders` that has no other run of the node. The same run is added to.
    pub fn open(
        folders: impl IntoIterator<Item = PathBuf>,
        node: &str,
        header: &str,
    ) -> Result<Self> {
        for folder in folders {
            let path = Journal::path(&folder, node);
            let cannot = || format!("cannot write the journal {}", path.display());
            let is_free = match File::open(&path) {
                Ok(file) => {
                    lines(file).next().is_some_and(|line| line.is_ok_and(|line| line == header))
                }
                Err(error) if error.kind() == ErrorKind::NotFound => true,
                Err(error) => return Err(error).with_context(cannot),
            };
            if is_free {
                fs::create_dir_all(&folder).with_context(cannot)?;
                let file =
                    File::options().create(true).append(true).open(&path).with_context(cannot)?;
                let known_bytes = file.metadata().with_context(cannot)?.len();
                let mut inbox = Self { path, file, known_bytes };
                return inbox.add(header).map(|()| inbox);
            }
        }
        anyhow::bail!("{node} has a journal already, and a journal is never overwritten")
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub fn add(&mut self, line: &str) -> Result<()> {
        let line = format!("{line}\n");
        let known = usize::try_from(self.known_bytes).unwrap_or(usize::MAX).min(line.len());
        self.known_bytes -= known as u64;
        let written = self.file.write_all(&line.as_bytes()[known..]);
        written.with_context(|| format!("cannot write the journal {}", self.path.display()))
    }
}
