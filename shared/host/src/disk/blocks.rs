//! The unit of reading and writing, and what is done with its bytes.

use std::time::Instant;

use crate::mix;

pub const BLOCK_BYTES: u64 = 1 << 20;

const BYTES: usize = 1 << 20;
/// Direct I/O needs no more than this, on any disk and with any size of page.
const ALIGNMENT: usize = 64 << 10;
const ODD: u64 = 0x9e37_79b9_7f4a_7c15;

pub struct Block(Vec<u8>);

impl Block {
    pub fn new() -> Self {
        Self(vec![0; BYTES + ALIGNMENT])
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        let start = self.0.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        &mut self.0[start..start + BYTES]
    }

    fn words(&mut self) -> &mut [[u8; 8]] {
        self.bytes().as_chunks_mut().0
    }

    /// It differs if any one word does. Four sums run side by side, to keep the multiplier busy.
    pub fn checksum(&mut self) -> u64 {
        let add =
            |sum: u64, word| (sum ^ u64::from_le_bytes(word)).wrapping_mul(ODD).rotate_left(23);
        let mut sums = [0; 4];
        for &[a, b, c, d] in self.words().as_chunks().0 {
            sums = [add(sums[0], a), add(sums[1], b), add(sums[2], c), add(sums[3], d)];
        }
        sums.into_iter().fold(0, |all, sum| add(all, sum.to_le_bytes()))
    }

    pub fn fill(&mut self, offset: u64, seed: u64) {
        for (word, expected) in self.words().iter_mut().zip(pattern(offset, seed)) {
            *word = expected.to_le_bytes();
        }
    }

    /// Each word that `fill` did not write: its offset, what it should be and what it is.
    pub fn wrong_words(&mut self, offset: u64, seed: u64) -> Vec<(u64, u64, u64)> {
        let words = self.words();
        let pairs =
            || pattern(offset, seed).zip(words.iter().map(|word| u64::from_le_bytes(*word)));
        if pairs().fold(0, |bits, (expected, observed)| bits | (expected ^ observed)) == 0 {
            return Vec::new();
        }
        let placed = pairs().zip((offset..).step_by(8));
        placed
            .filter(|((a, b), _)| a != b)
            .map(|((expected, observed), at)| (at, expected, observed))
            .collect()
    }
}

/// No two words of a file are the same, and no disk can compress them.
fn pattern(offset: u64, seed: u64) -> impl Iterator<Item = u64> {
    let first = mix(seed).wrapping_add(offset / 8);
    (0..BLOCK_BYTES / 8).map(move |index| {
        let product = first.wrapping_add(index).wrapping_mul(ODD);
        product ^ product >> 32
    })
}

/// From the first start to the last end.
pub fn seconds(spans: impl Iterator<Item = (Instant, Instant)>) -> f64 {
    let whole = spans.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
    whole.map_or(0.0, |(start, end)| (end - start).as_secs_f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_bit_changes_the_checksum_and_is_located() {
        let mut block = Block::new();
        block.fill(BLOCK_BYTES, 7);
        let sound = block.checksum();
        assert!(block.wrong_words(BLOCK_BYTES, 7).is_empty());
        assert_eq!(block.wrong_words(0, 7).len(), BYTES / 8);
        assert_eq!(block.wrong_words(BLOCK_BYTES, 8).len(), BYTES / 8);
        for byte in [0, 4103, BYTES - 1] {
            block.bytes()[byte] ^= 0x80;
            assert_ne!(block.checksum(), sound);
            let [(at, expected, observed)] = block.wrong_words(BLOCK_BYTES, 7)[..] else {
                panic!()
            };
            assert_eq!(
                (at, expected ^ observed),
                (BLOCK_BYTES + byte as u64 / 8 * 8, 0x80 << (byte % 8 * 8))
            );
            block.bytes()[byte] ^= 0x80;
        }
    }
}
