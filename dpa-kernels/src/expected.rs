//! Patterns and known answers, worked out without the kernels' code.

use crate::{Kernel, LINE_BYTES};

const BYTE_STEP: u8 = 0x5b;
const WORD_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// A different word at every index, and under every key.
#[derive(Clone, Copy)]
pub struct Pattern(u64);

/// Where a buffer differs from what it should hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mismatch {
    pub words: u64,
    /// The first wrong word.
    pub index: usize,
    pub expected: u64,
    pub observed: u64,
    /// Every bit that differed in any word.
    pub bits: u64,
}

/// The finaliser of SplitMix64, which gives each input its own output.
pub fn scramble(value: u64) -> u64 {
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

impl Pattern {
    pub fn new(seed: u64, unit: u32) -> Self {
        Self(scramble(scramble(seed) ^ u64::from(unit)))
    }

    /// One multiplication, so that an Arm core makes words as fast as its memory takes them.
    fn word(self, index: usize) -> u64 {
        let word = self.0.wrapping_add((index as u64).wrapping_mul(WORD_STEP));
        word ^ (word >> 29)
    }

    /// With `invert` all ones, every bit takes its other value.
    pub fn fill(self, words: &mut [u64], invert: u64) {
        words.iter_mut().enumerate().for_each(|(index, word)| *word = self.word(index) ^ invert);
    }

    pub fn compare(self, words: &[u64], invert: u64) -> Option<Mismatch> {
        compare(words, |index| self.word(index) ^ invert)
    }

    /// `words` is the buffer that `kernel` wrote last, having started from this pattern.
    pub fn compare_after(self, kernel: Kernel, repeats: u64, words: &[u64]) -> Option<Mismatch> {
        let byte_steps = BYTE_STEP.wrapping_mul(repeats.to_le_bytes()[0]);
        let word_steps = WORD_STEP.wrapping_mul(repeats);
        compare(words, |index| {
            let word = self.word(index);
            match kernel {
                Kernel::ByteCopy => {
                    u64::from_le_bytes(word.to_le_bytes().map(|byte| byte.wrapping_add(byte_steps)))
                }
                Kernel::Stride if index % (LINE_BYTES / 8) != 0 => word,
                Kernel::WideCopy | Kernel::Stride => word.wrapping_add(word_steps),
                Kernel::Arithmetic => word,
            }
        })
    }
}

fn compare(words: &[u64], expected: impl Fn(usize) -> u64) -> Option<Mismatch> {
    let mut found: Option<Mismatch> = None;
    for (index, &observed) in words.iter().enumerate() {
        let expected = expected(index);
        if observed != expected {
            let wrong =
                found.get_or_insert(Mismatch { words: 0, index, expected, observed, bits: 0 });
            wrong.words += 1;
            wrong.bits |= observed ^ expected;
        }
    }
    found
}

impl Kernel {
    /// Which of a unit's two buffers the last pass wrote.
    pub fn last_buffer(self, repeats: u64) -> usize {
        usize::from(matches!(self, Self::ByteCopy | Self::WideCopy) && repeats % 2 == 1)
    }

    /// What a unit answers, less its own number. `heartbeat` is called every few milliseconds.
    pub fn answer<E>(
        self,
        seed: u64,
        repeats: u64,
        mut heartbeat: impl FnMut() -> Result<(), E>,
    ) -> Result<u64, E> {
        if self != Self::Arithmetic {
            return Ok(0);
        }
        let [mut a, mut b, mut c, mut d] = [seed, !seed, 0, 0];
        for step in 0..repeats {
            if step % (1 << 20) == 0 {
                heartbeat()?;
            }
            a = a.wrapping_mul(WORD_STEP).wrapping_add(d);
            b ^= a.rotate_left(23);
            c = c.wrapping_add(((u128::from(a) * u128::from(b)) >> 64) as u64);
            d = d.wrapping_sub((b / ((c >> 32) | 1)) ^ step);
        }
        Ok(a ^ b ^ c ^ d)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_address_unit_or_round_never_compares_clean() {
        let mut words = [0; 512];
        Pattern::new(7, 3).fill(&mut words, 0);
        assert_eq!(Pattern::new(7, 3).compare(&words, 0), None);
        assert_eq!(Pattern::new(7, 3).compare(&words[8..], 0).unwrap().words, 504);
        for other in [Pattern::new(7, 4), Pattern::new(8, 3), Pattern::new(3, 7)] {
            assert_eq!(other.compare(&words, 0).unwrap().words, 512);
        }
    }

    #[test]
    fn wrong_bits_are_counted_and_the_first_is_given() {
        let mut words = [0; 64];
        Pattern::new(1, 1).fill(&mut words, !0);
        words[9] ^= 4;
        words[40] ^= 1;
        let wrong = Pattern::new(1, 1).compare(&words, !0).unwrap();
        assert_eq!((wrong.words, wrong.index, wrong.bits), (2, 9, 5));
        assert_eq!(wrong.expected ^ wrong.observed, 4);
    }
}
