//! What every element of a collective operation should hold. `cuda/collective.cu` is the device's copy.
//!
//! Elements are FP32, as in real jobs and in a switch's adders. At each index, every rank has a positive
//! whole number, times a signed power of two that they share. The whole numbers total less than 2^24,
//! so sums are exact in any order, and a missing or doubled one always shows. Each is the difference of
//! two hashes, and the next rank's begins where it ends. So a total costs no more to work out than a term.

use super::{Exchange, Lap};
use crate::pattern::scramble;

pub const ELEMENT_BYTES: u64 = 4;

/// One rank's place in its group. A whole buffer has a piece for each rank.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    pub rank: u32,
    pub ranks: u32,
    /// In elements.
    pub piece: u32,
}

/// A buffer's contents. In its first piece, each element is the total of `ranks` ranks from `from` on.
/// Each later piece has the same indices, one rank further on.
#[repr(C)]
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Elements {
    key: u64,
    first: u32,
    piece: u32,
    from: u32,
    ranks: u32,
    /// Of each hash.
    bits: u32,
    pub count: u32,
}

const _: () = assert!(size_of::<Elements>() == 32 && std::mem::offset_of!(Elements, count) == 28);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrongElements {
    pub count: u64,
    /// The lowest wrong index, and the bits that it held.
    pub first: u32,
    pub observed: u32,
}

impl Exchange {
    pub fn adds(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter)
    }
}

impl Place {
    /// With this many, each hash still has eight bits.
    pub const MOST_RANKS: u32 = 32_768;

    /// The elements of a whole buffer.
    pub fn count(self) -> u32 {
        self.piece.saturating_mul(self.ranks)
    }

    pub fn input(self, lap: &Lap) -> Elements {
        let count = if lap.exchange == Exchange::AllGather { self.piece } else { self.count() };
        let terms = if lap.exchange.adds() { self.ranks } else { 1 };
        let bits = f32::MANTISSA_DIGITS - 1 - terms.ilog2();
        Elements { key: lap.key, first: 0, piece: count, from: self.rank, ranks: 1, bits, count }
    }

    pub fn output(self, lap: &Lap) -> Elements {
        let Self { rank, ranks, piece } = self;
        let (input, first) = (Elements { from: 0, ..self.input(lap) }, rank * piece);
        match lap.exchange {
            Exchange::AllReduce => Elements { ranks, ..input },
            Exchange::ReduceScatter => Elements { ranks, first, count: piece, ..input },
            Exchange::AllGather => Elements { count: self.count(), ..input },
            Exchange::AllToAll => Elements { first, piece, ..input },
        }
    }
}

impl Elements {
    #[expect(clippy::cast_possible_truncation, reason = "only some bits of each hash are wanted")]
    pub fn at(&self, index: u32) -> f32 {
        let from = self.from + index / self.piece;
        let place = scramble(self.key.wrapping_add(u64::from(self.first + index % self.piece)));
        let hash =
            |rank: u32| (scramble(place.wrapping_add(rank.into())) >> (64 - self.bits)) as u32;
        let whole = (self.ranks << self.bits) + hash(from + self.ranks) - hash(from);
        let scale = place as u32 & 0x8000_0000 | (63 + (place as u32 & 127)) << 23;
        whole as f32 * f32::from_bits(scale)
    }

    /// Writes them on the CPU.
    pub fn all(&self) -> Vec<f32> {
        (0..self.count).map(|index| self.at(index)).collect()
    }

    /// Compares on the CPU.
    pub fn compare(&self, buffer: &[f32]) -> Option<WrongElements> {
        let all = (0..).zip(buffer.iter().map(|element| element.to_bits()));
        let mut wrong = all.filter(|&(index, bits)| bits != self.at(index).to_bits());
        let (first, observed) = wrong.next()?;
        Some(WrongElements { count: 1 + wrong.count() as u64, first, observed })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PIECE: u32 = 64;

    fn lap(exchange: Exchange, key: u64) -> Lap {
        Lap { exchange, key, planted: None }
    }

    #[test]
    fn sums_are_exact_in_either_order_and_every_term_counts() {
        for ranks in [2, 3, 7, 8, 255, 4096, Place::MOST_RANKS - 1, Place::MOST_RANKS] {
            let (lap, place) =
                (lap(Exchange::AllReduce, u64::MAX - 9), Place { rank: 0, ranks, piece: PIECE });
            for index in 0..PIECE {
                let term = |rank| Place { rank, ..place }.input(&lap).at(index);
                let (terms, total): (Vec<f32>, _) =
                    ((0..ranks).map(term).collect(), place.output(&lap).at(index));
                assert_eq!([terms.iter().sum::<f32>(), terms.iter().rev().sum()], [total; 2]);
                assert!(terms.iter().all(|term| total - term != total));
            }
        }
    }

    #[test]
    fn stale_and_misplaced_pieces_are_wrong_and_every_bit_is_used() {
        for exchange in [Exchange::AllReduce, Exchange::AllGather, Exchange::AllToAll] {
            let place = Place { rank: 1, ranks: 4, piece: PIECE };
            let expected = place.output(&lap(exchange, 1));
            let (right, stale) = (expected.all(), place.output(&lap(exchange, 1 << 40)).all());
            let mut misplaced = right.clone();
            misplaced.rotate_left(PIECE as usize);
            let counts =
                [&right, &stale, &misplaced].map(|it| expected.compare(it).map(|it| it.count));
            assert_eq!(counts, [None, Some(256), Some(256)]);
            let bits = || right.iter().map(|element| element.to_bits());
            assert_eq!((bits().fold(0, |a, b| a | b), bits().fold(!0, |a, b| a & b)), (!0, 0));
        }
    }
}
