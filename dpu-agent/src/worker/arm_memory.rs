//! The Arm's own memory, from every core at once: write a pattern, copy it, compare both, and again
//! with every bit inverted.

use std::num::NonZero;
use std::path::Path;
use std::thread;
use std::time::Instant;

use rackqual_dpa::expected::{Mismatch, Pattern};
use rackqual_shared::wire::{Failure, Miscompare, Observation, clip, jobs};

use super::{Reporter, Result};
use crate::card;

/// Each half's share of one step, which is short enough to keep the heartbeat going.
const SLAB_WORDS: usize = 16 << 20;

/// One core's part of a slab, in both halves.
struct Stretch<'a> {
    first_word: usize,
    pattern: Pattern,
    source: &'a mut [u64],
    copy: &'a mut [u64],
}

struct Memory {
    words: Vec<u64>,
    cores: usize,
}

pub fn run(
    root: &Path,
    parameters: &jobs::ArmMemory,
    seed: u64,
    reporter: &mut Reporter,
) -> Result<()> {
    // The card's own services need the rest.
    let spare = card::available_memory_bytes(root).map_or(u64::MAX, |bytes| bytes / 2);
    let mut memory = Memory::allocate(parameters.bytes.min(spare), reporter)?;
    memory.test(parameters.passes, seed, reporter, |_| {})
}

impl Memory {
    fn allocate(bytes: u64, reporter: &mut Reporter) -> Result<Self> {
        let (count, mut words) =
            (usize::try_from(bytes / 16 * 2).unwrap_or(usize::MAX), Vec::new());
        if bytes < *jobs::ArmMemory::BYTES.start() || words.try_reserve_exact(count).is_err() {
            let reason =
                format_args!("the Arm has too little free memory to test {} KiB", bytes >> 10);
            return Err(Failure::software(reason));
        }
        while words.len() < count {
            reporter.progress("allocating the Arm's memory", 0.0)?;
            words.resize(count.min(words.len() + SLAB_WORDS), 1);
        }
        Ok(Self { words, cores: thread::available_parallelism().map_or(1, NonZero::get) })
    }

    /// `decay` is what happens to memory between its writing and its reading.
    fn test(
        &mut self,
        passes: u32,
        seed: u64,
        reporter: &mut Reporter,
        decay: fn(&mut [u64]),
    ) -> Result<()> {
        let half = self.words.len() / 2;
        let mut seconds = [0.0; 3];
        for (pass, invert) in (0..passes).flat_map(|pass| [(pass, 0), (pass, !0)]) {
            let (seed, done) =
                (seed.wrapping_add(pass.into()), f64::from(pass) / f64::from(passes));
            let write = |part: Stretch| {
                part.pattern.fill(part.source, invert);
                None
            };
            let copy = |part: Stretch| {
                part.copy.copy_from_slice(part.source);
                None
            };
            let compare = |part: Stretch| {
                let located = |words: &[u64], start: usize| {
                    let wrong = part.pattern.compare(words, invert)?;
                    Some(Mismatch { index: start + wrong.index, ..wrong })
                };
                located(part.source, part.first_word)
                    .or_else(|| located(part.copy, half + part.first_word))
            };
            seconds[0] +=
                self.sweep(seed, || reporter.progress("writing the Arm's memory", done), write)?.0;
            seconds[1] +=
                self.sweep(seed, || reporter.progress("copying the Arm's memory", done), copy)?.0;
            decay(&mut self.words);
            let (time, wrong) =
                self.sweep(seed, || reporter.progress("reading the Arm's memory", done), compare)?;
            seconds[2] += time;
            if let Some(wrong) = wrong {
                return reporter.observe(Observation::ArmMiscompare(miscompare(
                    "the Arm's pattern test",
                    wrong,
                )));
            }
        }
        let moved = (half * 8) as f64 * 2.0 * f64::from(passes);
        reporter.value("arm_memory_tested", (half * 16) as f64)?;
        reporter.value("arm_memory_write", moved / seconds[0])?;
        reporter.value("arm_memory_copy", moved / seconds[1])?;
        reporter.value("arm_memory_read", 2.0 * moved / seconds[2])
    }

    /// Gives the time taken, and all that was wrong, told by the first.
    fn sweep(
        &mut self,
        seed: u64,
        mut heartbeat: impl FnMut() -> Result<()>,
        action: impl Fn(Stretch) -> Option<Mismatch> + Sync,
    ) -> Result<(f64, Option<Mismatch>)> {
        let half = self.words.len() / 2;
        let (source, copy) = self.words.split_at_mut(half);
        let length = half.min(SLAB_WORDS).div_ceil(self.cores);
        let mut stretches =
            (0..).zip(source.chunks_mut(length).zip(copy.chunks_mut(length))).peekable();
        let (mut seconds, mut found) = (0.0, None::<Mismatch>);
        while stretches.peek().is_some() {
            heartbeat()?;
            let start = Instant::now();
            thread::scope(|scope| -> Result<()> {
                let mut threads = Vec::new();
                for (number, (source, copy)) in stretches.by_ref().take(self.cores) {
                    let (first_word, pattern) =
                        (number as usize * length, Pattern::new(seed, number));
                    let (part, action) = (Stretch { first_word, pattern, source, copy }, &action);
                    threads.push(
                        thread::Builder::new()
                            .spawn_scoped(scope, move || action(part))
                            .map_err(Failure::software)?,
                    );
                }
                for thread in threads {
                    let Some(wrong) =
                        thread.join().map_err(|_| Failure::software("a thread failed"))?
                    else {
                        continue;
                    };
                    let first = found.get_or_insert(Mismatch { words: 0, ..wrong });
                    (first.words, first.bits) =
                        (first.words + wrong.words, first.bits | wrong.bits);
                }
                Ok(())
            })?;
            seconds += start.elapsed().as_secs_f64();
        }
        Ok((seconds, found))
    }
}

pub fn miscompare(step: &str, wrong: Mismatch) -> Miscompare {
    let Mismatch { words, index, expected, observed, bits } = wrong;
    Miscompare {
        step: clip(step),
        words,
        offset: index as u64 * 8,
        expected,
        observed,
        bits,
        belongs_at: None,
    }
}

#[cfg(test)]
mod tests {
    use rackqual_shared::wire::agent::Response;

    use super::*;

    fn observations(decay: fn(&mut [u64])) -> Vec<Observation> {
        let mut seen = Vec::new();
        let mut send = |response: &Response| {
            if let Response::Observed(observation) = response {
                seen.push(observation.clone());
            }
            Ok(())
        };
        let reporter = &mut Reporter::new(&mut send);
        let mut memory = Memory { cores: 3, ..Memory::allocate(1 << 20, reporter).unwrap() };
        memory.test(1, 9, reporter, decay).unwrap();
        seen
    }

    #[test]
    fn sound_memory_gives_rates() {
        let seen = observations(|_| {});
        assert_eq!(seen.len(), 4);
        assert!(
            seen.iter()
                .all(|seen| matches!(seen, Observation::Metric(metric) if metric.value > 0.0))
        );
    }

    #[test]
    fn a_bit_stuck_either_way_in_either_half_is_located_and_gives_no_rate() {
        type Decay = fn(&mut [u64]);
        let faults: [(Decay, u64); 3] = [
            (|words| words[50_000] |= 32, 50_000),
            (|words| words[50_000] &= !32, 50_000),
            (|words| words[131_071] |= 32, 131_071),
        ];
        for (decay, word) in faults {
            let [Observation::ArmMiscompare(wrong)] = &observations(decay)[..] else {
                panic!("{word}")
            };
            assert_eq!((wrong.words, wrong.offset, wrong.bits), (1, word * 8, 32));
        }
    }
}
