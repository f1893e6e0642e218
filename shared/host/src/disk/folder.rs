//! Writes a file in a folder that the user has named, and reads it back. The file has no name, so it is
//! gone however the process ends.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rackqual_shared::wire::{Failure, FailureKind, Miscompare, clip};
use rustix::fs::{
    Advice, FallocateFlags, OFlags, fadvise, fallocate, fcntl_setfl, fstatvfs, major, minor,
};
use serde::{Deserialize, Serialize};

use super::blocks::{BLOCK_BYTES, Block, seconds};
use super::disk_at;
use crate::threads::{Pulse, Wait};
use crate::{Hardware, Report, Result};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// The disk that the folder is on, if it is on one alone.
    pub disk: Option<u32>,
    pub bytes: u64,
    pub write_seconds: f64,
    pub read_seconds: f64,
    pub wrong: Option<Miscompare>,
}

/// A file with a pattern that depends on the seed, and the requests to keep in flight on it.
#[derive(Clone)]
pub struct Scratch {
    pub file: Arc<File>,
    pub blocks: u64,
    pub depth: u32,
    pub seed: u64,
}

type WrongWords = Vec<(u64, u64, u64)>;

/// Only a disk's own error is held against the hardware.
fn failure(error: io::Error) -> Failure {
    let is_the_disks = [Some(libc::EIO), Some(libc::ENODATA)].contains(&error.raw_os_error());
    Failure::new(if is_the_disks { FailureKind::DeviceFault } else { FailureKind::Unusable }, error)
}

fn unnamed_file(folder: &Path, seed: u64) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).mode(0o600);
    options.clone().custom_flags(libc::O_TMPFILE).open(folder).or_else(|_| {
        let path = folder.join(format!(".rackqual-{seed:x}-{}", std::process::id()));
        let file = options.create_new(true).open(&path)?;
        fs::remove_file(path).map(|()| file)
    })
}

pub fn test(
    hardware: &Arc<dyn Hardware>,
    folder: &Path,
    (bytes, depth): (u64, u32),
    seed: u64,
    report: &mut dyn Report,
) -> Result<()> {
    report.step("making a file", 0.0)?;
    let (file, blocks) =
        (unnamed_file(folder, seed).map_err(failure)?, bytes.div_ceil(BLOCK_BYTES));
    let room = fstatvfs(&file).map_err(|error| failure(error.into()))?;
    if blocks > room.f_bavail.saturating_mul(room.f_frsize) / BLOCK_BYTES / 2 {
        return Err(Failure::new(
            FailureKind::Unusable,
            "the file would take over half of its free space",
        ));
    }
    // Where a file system has neither, the page cache is emptied between writing and reading.
    let _optional = (
        fcntl_setfl(&file, OFlags::DIRECT),
        fallocate(&file, FallocateFlags::empty(), 0, blocks * BLOCK_BYTES),
    );
    let (device, sysfs) = (file.metadata().map_err(failure)?.dev(), hardware.sysfs());
    let disk = disk_at(
        &sysfs.disks(),
        &sysfs.0.join(format!("dev/block/{}:{}", major(device), minor(device))),
    );
    let scratch = Scratch { file: Arc::new(file), blocks, depth, seed };
    let write_seconds = scratch.write(report)?;
    let (read_seconds, wrong) = scratch.read(report)?;
    report.observe(&Outcome {
        disk,
        bytes: blocks * BLOCK_BYTES,
        write_seconds,
        read_seconds,
        wrong,
    })
}

impl Scratch {
    /// Gives the seconds until all of it was on the disk.
    pub fn write(&self, report: &mut dyn Report) -> Result<f64> {
        let (seconds, _) = self.on_each_block("writing a file", report, |it, block, offset| {
            block.fill(offset, it.seed);
            it.file.write_all_at(block.bytes(), offset).map(|()| Vec::new())
        })?;
        let start = Instant::now();
        self.file.sync_data().map_err(failure)?;
        let flushing = start.elapsed().as_secs_f64();
        let _only_advice = fadvise(&self.file, 0, None, Advice::DontNeed);
        Ok(seconds + flushing)
    }

    /// Gives the seconds, which include comparing every word.
    pub fn read(&self, report: &mut dyn Report) -> Result<(f64, Option<Miscompare>)> {
        let (seconds, wrong) =
            self.on_each_block("reading a file", report, |it, block, offset| {
                it.file.read_exact_at(block.bytes(), offset)?;
                Ok(block.wrong_words(offset, it.seed))
            })?;
        let first = wrong.iter().min().map(|&(offset, expected, observed)| Miscompare {
            step: clip("reading the file back"),
            words: wrong.len() as u64,
            offset,
            expected,
            observed,
            bits: wrong.iter().fold(0, |bits, word| bits | (word.1 ^ word.2)),
            belongs_at: None,
        });
        Ok((seconds, first))
    }

    /// A thread stops at its first wrong block.
    fn on_each_block(
        &self,
        step: &'static str,
        report: &mut dyn Report,
        work: fn(&Self, &mut Block, u64) -> io::Result<WrongWords>,
    ) -> Result<(f64, WrongWords)> {
        let (own, next) = (self.clone(), AtomicU64::new(0));
        let task = move |_, pulse: &Pulse| -> io::Result<_> {
            let (mut block, mut wrong, start) = (Block::new(), Vec::new(), Instant::now());
            while wrong.is_empty() && pulse.beat() {
                let index = next.fetch_add(1, Ordering::Relaxed);
                if index >= own.blocks {
                    break;
                }
                wrong = work(&own, &mut block, index * BLOCK_BYTES)?;
            }
            Ok(((start, Instant::now()), wrong))
        };
        let ended =
            Wait { step, patience: PATIENCE }.for_each(self.depth.max(1) as usize, report, task)?;
        let silence = || {
            Failure::new(FailureKind::Unusable, format_args!("{step} got no answer in a minute"))
        };
        let shares = ended.into_iter().map(|share| share.ok_or_else(silence)?.map_err(failure));
        let (spans, wrong): (Vec<_>, Vec<_>) = shares.collect::<Result<_>>()?;
        Ok((seconds(spans.into_iter()), wrong.concat()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Heard, machine};

    #[test]
    fn a_folder_is_tested_and_left_empty() {
        let ((root, hardware), mut heard) = (machine(&[]), Heard::default());
        test(&hardware, root.path(), (3 * BLOCK_BYTES, 2), 1, &mut heard).unwrap();
        let [Outcome { bytes, wrong: None, .. }] = heard.all()[..] else { panic!() };
        assert_eq!((bytes, fs::read_dir(root.path()).unwrap().count()), (3 * BLOCK_BYTES, 0));
        for (folder, bytes) in [(root.path().join("absent"), 1), (root.path().into(), u64::MAX)] {
            let refusal = test(&hardware, &folder, (bytes, 2), 1, &mut heard).unwrap_err();
            assert_eq!(refusal.kind, FailureKind::Unusable);
        }
    }

    #[test]
    fn a_byte_that_changes_on_the_disk_is_located() {
        let file = Arc::new(tempfile::tempfile().unwrap());
        let (scratch, heard) =
            (Scratch { file, blocks: 3, depth: 2, seed: 5 }, &mut Heard::default());
        scratch.write(heard).unwrap();
        let (mut byte, offset) = ([0], 2 * BLOCK_BYTES + 4096);
        scratch.file.read_exact_at(&mut byte, offset).unwrap();
        scratch.file.write_all_at(&[byte[0] ^ 4], offset).unwrap();
        let wrong = scratch.read(heard).unwrap().1.unwrap();
        assert_eq!((wrong.words, wrong.offset, wrong.bits), (1, offset, 4));
    }
}
