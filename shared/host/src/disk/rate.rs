//! Reads a stretch of every disk twice, all disks at once, and compares the two readings.

use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rackqual_shared::linux::disks::Block as Device;
use rackqual_shared::linux::sysfs::{children, name};
use rackqual_shared::wire::{Failure, Name, clip};
use serde::{Deserialize, Serialize};

use super::blocks::{BLOCK_BYTES, Block, seconds};
use crate::hardware::text;
use crate::threads::{Pulse, Wait};
use crate::{Hardware, Report, Result, Timed, mix};

/// The kernel's own patience with a read.
const WAIT: Wait = Wait { step: "reading the disks", patience: Duration::from_secs(30) };
const SECTOR_BYTES: u64 = 512;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Test {
    /// Each reader reads one block twice, however short this is.
    pub seconds: f64,
    /// The reads in flight on each disk.
    pub depth: u32,
}

impl Test {
    pub const MOST_SECONDS: f64 = 3600.0;
    pub const DEPTH: RangeInclusive<u32> = 1..=64;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rate {
    pub disk: u32,
    /// Both readings together.
    pub bytes: u64,
    pub seconds: f64,
    /// The blocks whose two readings differed, and the offset of one.
    pub differing: u64,
    pub differing_offset: u64,
    /// Whether the kernel's counters prove that nothing else wrote to it, and that little else read.
    pub was_unwritten: bool,
    pub was_idle: bool,
    pub trouble: Option<Trouble>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Trouble {
    /// This process cannot open it, or the kernel will not let it be read as asked.
    Denied,
    Error(Name),
    Silent,
}

struct Target {
    disk: u32,
    device: Device,
    /// Counts blocks from a random place, and wraps at the disk's end.
    next: AtomicU64,
    before: Option<Counters>,
}

/// What one reader did.
struct Share {
    blocks: u64,
    span: (Instant, Instant),
    differing: Vec<u64>,
}

/// In bytes, but for the requests in flight.
#[derive(Clone, Copy)]
struct Counters {
    read: u64,
    changed: u64,
    in_flight: u64,
}

/// With multipath, every kernel counts on the paths `nvme1cXn2`, and only newer ones on `nvme1n2` too.
fn counters(root: &Path, device: &str) -> Option<Counters> {
    let (blocks, ends) = (root.join("sys/block"), device.rsplit_once('n'));
    let mut paths = children(&blocks);
    paths.retain(|path| {
        ends.is_some_and(|(subsystem, namespace)| {
            name(path).starts_with(&format!("{subsystem}c"))
                && name(path).ends_with(&format!("n{namespace}"))
        })
    });
    paths.extend(paths.is_empty().then(|| blocks.join(device)));
    let each: Option<Vec<Counters>> = paths.iter().map(|path| counters_in(path)).collect();
    each?.into_iter().reduce(|sum, it| Counters {
        read: sum.read.saturating_add(it.read),
        changed: sum.changed.saturating_add(it.changed),
        in_flight: sum.in_flight.saturating_add(it.in_flight),
    })
}

fn counters_in(folder: &Path) -> Option<Counters> {
    let line = text(folder, "stat")?;
    let field = |index| line.split_whitespace().nth(index)?.parse::<u64>().ok();
    let bytes = |index| field(index)?.checked_mul(SECTOR_BYTES);
    let changed = bytes(6)?.saturating_add(bytes(13).unwrap_or(0));
    Some(Counters { read: bytes(2)?, changed, in_flight: field(8)? })
}

pub fn test(
    hardware: &Arc<dyn Hardware>,
    test: &Test,
    seed: u64,
    report: &mut dyn Report,
) -> Result<()> {
    let half = Duration::try_from_secs_f64(test.seconds / 2.0).map_err(Failure::software)?;
    let mut targets = Vec::new();
    for disk in hardware.sysfs().disks() {
        let largest = disk.blocks.into_iter().max_by_key(|device| device.bytes);
        if let Some(device) = largest.filter(|device| device.bytes >= BLOCK_BYTES) {
            let (next, before) =
                (AtomicU64::new(mix(seed) >> 1), counters(hardware.root(), &device.name));
            targets.push(Target { disk: disk.number, device, next, before });
        }
    }
    let (targets, depth): (Arc<[Target]>, _) = (targets.into(), test.depth.max(1) as usize);
    let (own, all) = (hardware.clone(), targets.clone());
    let task =
        move |index: usize, pulse: &Pulse| read_twice(&*own, &all[index / depth], half, pulse);
    let shares = WAIT.for_each(targets.len() * depth, report, task)?;
    let mut each = targets.iter().zip(shares.chunks(depth));
    each.try_for_each(|(target, shares)| report.observe(&sum_up(&**hardware, target, shares)))
}

fn read_twice(
    hardware: &dyn Hardware,
    target: &Target,
    half: Duration,
    pulse: &Pulse,
) -> std::result::Result<Share, Trouble> {
    let medium = hardware.open_disk(&target.device.name).map_err(|_| Trouble::Denied)?;
    let trouble = |error: io::Error| match error.kind() {
        ErrorKind::InvalidInput | ErrorKind::PermissionDenied | ErrorKind::OutOfMemory => {
            Trouble::Denied
        }
        _ => Trouble::Error(clip(error)),
    };
    let mut block = Block::new();
    let mut checksum_at =
        |offset| medium.read(block.bytes(), offset).map_err(trouble).map(|()| block.checksum());
    let next = || {
        target.next.fetch_add(1, Ordering::Relaxed) % (target.device.bytes / BLOCK_BYTES)
            * BLOCK_BYTES
    };
    // The first read wakes the disk and maps the buffer.
    checksum_at(next())?;
    let (start, mut seen, mut differing) = (Instant::now(), Vec::new(), Vec::new());
    while seen.is_empty() || pulse.beat() && start.elapsed() < half {
        let offset = next();
        seen.push((offset, checksum_at(offset)?));
    }
    for &(offset, checksum) in seen.iter().take_while(|_| pulse.beat()) {
        if checksum_at(offset)? != checksum {
            differing.push(offset);
        }
    }
    Ok(Share { blocks: 2 * seen.len() as u64, span: (start, Instant::now()), differing })
}

fn sum_up(
    hardware: &dyn Hardware,
    target: &Target,
    shares: &[Option<std::result::Result<Share, Trouble>>],
) -> Rate {
    let (disk, done) = (target.disk, || shares.iter().flatten().flatten());
    let bytes = done().map(|share| share.blocks * BLOCK_BYTES).sum();
    let mut rate = Rate {
        disk,
        bytes,
        seconds: hardware.seconds(Timed::Disk { disk, bytes }, seconds(done().map(|it| it.span))),
        differing: done().map(|share| share.differing.len() as u64).sum(),
        differing_offset: done().find_map(|share| share.differing.first().copied()).unwrap_or(0),
        trouble: shares.iter().find_map(|share| match share {
            Some(share) => share.as_ref().err().cloned(),
            None => Some(Trouble::Silent),
        }),
        ..Rate::default()
    };
    // Counters that missed our own reads, as some kernels' do for NVMe, prove nothing.
    if let Some((before, after)) = target.before.zip(counters(hardware.root(), &target.device.name))
        && let Some(others) = after.read.checked_sub(before.read.saturating_add(bytes))
    {
        let written = after.changed.abs_diff(before.changed);
        let warming = shares.len() as u64 * BLOCK_BYTES;
        rate.was_unwritten = written == 0 && after.in_flight == 0;
        rate.was_idle = others.saturating_sub(warming).saturating_add(written) <= bytes / 20;
    }
    rate
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::machine;

    #[test]
    fn a_namespace_with_paths_is_counted_on_all_of_them() {
        let (root, _) = machine(&[
            ("sys/block/nvme1n1/stat", "0 0 0 0 0 0 0 0 0"),
            ("sys/block/nvme1c1n1/stat", "0 0 2 0 0 0 0 0 0"),
            ("sys/block/nvme1c2n1/stat", "0 0 4 0 0 0 1 0 0"),
            ("sys/block/nvme1c1n11/stat", "0 0 8 0 0 0 0 0 0"),
            ("sys/block/nvme2n1/stat", "0 0 16 0 0 0 0 0 0"),
        ]);
        let counted = |device| counters(root.path(), device).map(|it| (it.read, it.changed));
        assert_eq!(["nvme1n1", "nvme2n1"].map(counted), [Some((3072, 512)), Some((8192, 0))]);
    }
}
