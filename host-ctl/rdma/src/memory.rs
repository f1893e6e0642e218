//! The memory that a card reads and writes: a GPU's or the host's, filled and compared where it lies.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use memmap2::{Advice, MmapMut, MmapRaw};
use rackqual_gpu::pattern::{Pattern, Shape, scramble};
use rackqual_gpu::{Buffer, Exposed, Gpu, Mismatch, Op, Result, Span};
use rackqual_shared::wire::Failure;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// One core compares about 10 GB/s, and a 400G port delivers 50.
const MOST_THREADS: usize = 8;
/// What one thread compares between two looks at the card.
const THREAD_BYTES: usize = 1 << 20;

/// A stretch of the memory, and what it should hold.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Piece {
    pub offset: u64,
    pub bytes: u64,
    pub pattern: Pattern,
}

pub struct Memory<'a>(Place<'a>);

enum Place<'a> {
    Gpu(&'a mut dyn Gpu, Exposed),
    /// With the threads that help the caller to compare.
    Host(MmapRaw, Option<ThreadPool>),
}

impl<'a> Memory<'a> {
    pub(crate) fn on_gpu(gpu: &'a mut dyn Gpu, bytes: u64) -> Result<Self> {
        let exposed = gpu.sharing().allocate_for_nic(bytes)?;
        Ok(Self(Place::Gpu(gpu, exposed)))
    }

    pub(crate) fn on_host(bytes: u64) -> Result<Self> {
        let length = usize::try_from(bytes).map_err(Failure::software)?;
        let map = MmapMut::map_anon(length).map_err(|error| {
            Failure::software(format_args!("mapping {} MiB of host memory: {error}", bytes >> 20))
        })?;
        let _only_a_hint = map.advise(Advice::HugePage);
        let cores = thread::available_parallelism().map_or(1, |cpus| cpus.get() / 2);
        let helpers = cores.min(MOST_THREADS).min(length / THREAD_BYTES).saturating_sub(1);
        let pool = (helpers > 0).then(|| ThreadPoolBuilder::new().num_threads(helpers).build());
        Ok(Self(Place::Host(map.into(), pool.and_then(|built| built.ok()))))
    }

    pub fn is_on_gpu(&self) -> bool {
        matches!(self.0, Place::Gpu(..))
    }

    pub(crate) fn address(&self) -> u64 {
        match &self.0 {
            Place::Gpu(_, exposed) => exposed.address,
            Place::Host(map, _) => map.as_mut_ptr().expose_provenance() as u64,
        }
    }

    pub(crate) fn bytes(&self) -> u64 {
        match &self.0 {
            Place::Gpu(_, exposed) => exposed.span.bytes,
            Place::Host(map, _) => map.len() as u64,
        }
    }

    pub(crate) fn dma_buf(&self) -> Option<BorrowedFd<'_>> {
        let Place::Gpu(_, exposed) = &self.0 else { return None };
        exposed.dma_buf.as_ref().map(AsFd::as_fd)
    }

    /// How much to compare at once, so that the card is not left waiting for more work.
    pub(crate) fn stride(&self) -> u64 {
        match &self.0 {
            Place::Gpu(..) => u64::MAX,
            Place::Host(_, pool) => {
                let helpers = pool.as_ref().map_or(0, ThreadPool::current_num_threads);
                ((1 + helpers) * THREAD_BYTES) as u64
            }
        }
    }

    pub(crate) fn fill(&mut self, pieces: &[Piece]) -> Result<()> {
        match &mut self.0 {
            Place::Gpu(gpu, exposed) => {
                gpu.run_in_order(&ops(Op::fill, exposed.span, pieces)).map(drop)
            }
            Place::Host(map, _) => pieces.iter().try_for_each(|piece| {
                let words = part(map, piece.offset, piece.bytes)?.as_chunks_mut().0;
                for (index, word) in (0..).zip(words) {
                    *word = piece.pattern.word(index).to_le_bytes();
                }
                Ok(())
            }),
        }
    }

    /// Gives the first piece that is wrong, by its place in the list.
    pub(crate) fn compare(&mut self, pieces: &[Piece]) -> Result<Option<(usize, Mismatch)>> {
        let mismatches: Vec<Option<Mismatch>> = match &mut self.0 {
            Place::Gpu(gpu, exposed) => {
                let outcomes = gpu.run_in_order(&ops(Op::compare, exposed.span, pieces))?;
                outcomes.iter().map(|outcome| outcome.mismatch).collect()
            }
            Place::Host(map, pool) => {
                let compare = |piece: &Piece| {
                    let bytes = part(map, piece.offset, piece.bytes)?;
                    Ok(compare_on_host(bytes, piece.pattern, pool.as_ref()))
                };
                pieces.iter().map(compare).collect::<Result<_>>()?
            }
        };
        Ok(mismatches.into_iter().enumerate().find_map(|(index, found)| Some((index, found?))))
    }

    /// For a simulated card.
    pub fn read(&mut self, offset: u64, bytes: u64) -> Result<Vec<u8>> {
        match &mut self.0 {
            Place::Gpu(gpu, exposed) => gpu.download(exposed.span.part(offset, bytes)),
            Place::Host(map, _) => Ok(part(map, offset, bytes)?.to_vec()),
        }
    }

    /// For a simulated card.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let length = bytes.len() as u64;
        match &mut self.0 {
            Place::Gpu(gpu, exposed) => gpu.upload(exposed.span.part(offset, length), bytes),
            Place::Host(map, _) => part(map, offset, length).map(|to| to.copy_from_slice(bytes)),
        }
    }
}

fn ops(op: fn(Span, Pattern) -> Op, whole: Span, pieces: &[Piece]) -> Vec<Op> {
    pieces.iter().map(|piece| op(whole.part(piece.offset, piece.bytes), piece.pattern)).collect()
}

#[allow(unsafe_code, reason = "a card writes to the rest of the mapping meanwhile")]
fn part(map: &mut MmapRaw, offset: u64, bytes: u64) -> Result<&mut [u8]> {
    let range = Span { buffer: Buffer::Host, offset, bytes }.within(Some(map.len()))?;
    // SAFETY: the range lies in the mapping, and no card is asked to write to a slot that is in use here.
    Ok(unsafe { std::slice::from_raw_parts_mut(map.as_mut_ptr().add(range.start), range.len()) })
}

fn compare_on_host(bytes: &[u8], pattern: Pattern, pool: Option<&ThreadPool>) -> Option<Mismatch> {
    let is_doubtful = &AtomicBool::new(false);
    let check = move |(index, share): (usize, &[u8])| {
        if !is_surely_intact(share, pattern.skip((index * THREAD_BYTES) as u64)) {
            is_doubtful.store(true, Ordering::Relaxed);
        }
    };
    let mut shares = bytes.chunks(THREAD_BYTES).enumerate();
    match pool {
        None => shares.for_each(check),
        Some(pool) => pool.in_place_scope(|scope| {
            let own = shares.next();
            shares.for_each(|share| scope.spawn(move |_| check(share)));
            own.into_iter().for_each(check);
        }),
    }
    if is_doubtful.load(Ordering::Relaxed) { pattern.compare(bytes) } else { None }
}

/// With the shape known, this keeps up with a core's reads from memory. Stopping at a wrong word keeps
/// the compiler from using vectors, whose 64-bit products are slower than plain ones.
fn is_surely_intact(bytes: &[u8], pattern: Pattern) -> bool {
    let Shape::Random { key } = pattern.shape else { return false };
    let first = key.wrapping_add(pattern.first_cell * 2);
    let inversion = if pattern.inverted { u64::MAX } else { 0 };
    let is_right = |(index, word): (usize, &[u8; 8])| {
        u64::from_le_bytes(*word) ^ inversion == scramble(first.wrapping_add(index as u64))
    };
    bytes.as_chunks().0.iter().enumerate().all(is_right)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flipped_bit_is_found_in_any_threads_share() {
        let pattern = Pattern::from(Shape::Random { key: 7 }).skip(4096);
        let words = (3 * THREAD_BYTES + 16) / 8;
        let mut bytes: Vec<u8> =
            (0..words as u64).flat_map(|index| pattern.word(index).to_le_bytes()).collect();
        let inverse: Vec<u8> = bytes.iter().map(|byte| !byte).collect();
        assert!(is_surely_intact(&bytes, pattern) && is_surely_intact(&inverse, pattern.inverse()));
        let pool = ThreadPoolBuilder::new().num_threads(2).build().unwrap();
        for pool in [None, Some(&pool)] {
            assert_eq!(compare_on_host(&bytes, pattern, pool), None);
            for word in [0, THREAD_BYTES / 8 - 1, THREAD_BYTES / 8, words / 2, words - 1] {
                bytes[word * 8 + 7] ^= 0x80;
                let found = compare_on_host(&bytes, pattern, pool).unwrap();
                assert_eq!((found.words, found.first_word, found.bits), (1, word as u64, 1 << 63));
                bytes[word * 8 + 7] ^= 0x80;
            }
        }
    }
}
