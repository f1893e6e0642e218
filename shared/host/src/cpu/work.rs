//! One round of each kind of work. A right result is known by another route than the one under test,
//! so a core is judged alone, and no vote among cores is needed.

use std::hint::black_box;

use crate::mix;
use crate::sys::{self, COLUMNS, ROWS, Step, Sums, VectorUnit};

/// With their factors, these fill half of the smallest L1 cache.
const STEPS: usize = 64;
/// Products are under 2^36, so this many times through the steps moves a sum by under 2^50.
const MOST_REPEATS: u32 = 256;
/// The bits of 1.5 x 2^52. Between 2^52 and 2^53 the floats are exactly the whole numbers.
const MIDDLE: u64 = 0x4338 << 48;
const FACTOR_SCALE: f64 = 1.0 / (1u64 << 35) as f64;
const CHECKSUM_WORDS: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// In floating-point operations.
    Vector,
    /// In cycles. It follows the vector work, whose clock may be the lowest.
    Clock,
    /// In steps.
    Integer,
    /// In bytes.
    Checksum,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mismatch {
    pub expected: u64,
    pub observed: u64,
}

/// The amount of work that was done.
pub type Outcome = Result<u64, Mismatch>;

pub struct Round<'a> {
    pub unit: VectorUnit,
    pub repeats: u32,
    pub seed: u64,
    /// Is given one word of each kind of work as that starts.
    pub disturb: &'a dyn Fn(u64) -> u64,
}

fn compare(expected: u64, observed: u64) -> Result<(), Mismatch> {
    if expected == observed { Ok(()) } else { Err(Mismatch { expected, observed }) }
}

impl Work {
    pub const ALL: [Self; 4] = [Self::Vector, Self::Clock, Self::Integer, Self::Checksum];

    pub fn name(self) -> &'static str {
        match self {
            Self::Vector => "vector multiply-add",
            Self::Clock => "addition",
            Self::Integer => "integer arithmetic",
            Self::Checksum => "copy and checksum",
        }
    }

    /// The series that gives each CPU's rate.
    pub fn metric(self) -> &'static str {
        match self {
            Self::Vector => "cpu_vector_rate",
            Self::Clock => "cpu_clock",
            Self::Integer => "cpu_integer_rate",
            Self::Checksum => "cpu_checksum_rate",
        }
    }
}

impl Round<'_> {
    pub fn run(&self, work: Work) -> Outcome {
        match work {
            Work::Vector => self.vector(),
            Work::Clock => {
                let loops = u64::from(self.repeats).div_ceil(2);
                let cycles = (self.disturb)(sys::count_cycles(loops));
                compare(loops * 64, cycles).map(|()| cycles)
            }
            Work::Integer => self.integer(),
            Work::Checksum => self.checksum(),
        }
    }

    fn random(&self) -> impl FnMut() -> u64 {
        let mut state = mix(self.seed);
        move || {
            state = state.wrapping_add(1);
            mix(state)
        }
    }

    /// Every sum stays between 2^52 and 2^53, so each multiply-add gains exactly its product rounded to
    /// a whole number. Integers can therefore predict the sum, and a wrong bit is never rounded away.
    fn vector(&self) -> Outcome {
        let (VectorUnit { rows, columns, .. }, mut random) = (self.unit, self.random());
        let mut steps = [Step { rows: [0.0; ROWS], columns: [0.0; COLUMNS] }; STEPS];
        let mut gains = [[0i64; ROWS]; COLUMNS];
        for step in &mut steps {
            // All 53 bits are in use. Odd factors have no product that lies halfway.
            let mut factor = |float: &mut f64| {
                let whole = random().cast_signed() >> 10 | 1;
                *float = whole as f64 * FACTOR_SCALE;
                whole
            };
            let of_rows = step.rows.each_mut().map(&mut factor);
            for (gains, column) in gains.iter_mut().zip(&mut step.columns).take(columns) {
                let column = i128::from(factor(column));
                for (gain, &row) in gains.iter_mut().zip(&of_rows).take(rows) {
                    *gain += (((column * i128::from(row)) >> 64) as i64 + 32) >> 6;
                }
            }
        }
        let start = Sums(
            [[0; ROWS]; COLUMNS].map(|it| it.map(|_| f64::from_bits(MIDDLE + (random() >> 15)))),
        );
        let mut left = self.repeats;
        while left > 0 {
            let (repeats, mut sums) = (left.min(MOST_REPEATS), start.clone());
            let chosen = usize::from(random().to_le_bytes()[0]);
            let word = &mut sums.0[chosen / rows % columns][chosen % rows];
            *word = f64::from_bits((self.disturb)(word.to_bits()));
            self.unit.run(&steps, repeats, &mut sums);
            for ((sums, starts), gains) in sums.0.iter().zip(&start.0).zip(&gains) {
                for ((sum, start), gain) in sums.iter().zip(starts).zip(gains) {
                    let expected = start.to_bits().wrapping_add_signed(gain * i64::from(repeats));
                    compare(expected, sum.to_bits())?;
                }
            }
            left -= repeats;
        }
        Ok(u64::from(self.repeats) * (2 * STEPS * rows * columns) as u64)
    }

    /// A word is scrambled, and then unscrambled by other instructions. Every step can be undone, so no
    /// wrong bit is ever lost.
    fn integer(&self) -> Outcome {
        let mut random = self.random();
        let (start, factor, divisor) = (random(), random() | 1, random() >> 30 | 1);
        let newton =
            |guess: u64, _| guess.wrapping_mul(2u64.wrapping_sub(factor.wrapping_mul(guess)));
        let (inverse, steps) = ((0..5).fold(factor, newton), 2 * self.repeats);
        let mut word = (self.disturb)(start);
        for step in 0..steps {
            word = word.wrapping_mul(factor).rotate_left(step).wrapping_add(divisor);
            word ^= word >> 32;
            word = black_box(word / divisor).wrapping_mul(divisor).wrapping_add(word % divisor);
        }
        for step in (0..steps).rev() {
            word ^= word >> 32;
            word = word.wrapping_sub(divisor).rotate_right(step).wrapping_mul(inverse);
        }
        compare(start, word).map(|()| 2 * u64::from(steps))
    }

    fn checksum(&self) -> Outcome {
        let (mut random, copies) = (self.random(), self.repeats.div_ceil(32));
        let original = [0; CHECKSUM_WORDS].map(|_| random());
        let expected = sys::crc32c_by_bits(self.repeats, &original);
        for _ in 0..copies {
            let mut copy = *black_box(&original);
            copy[0] = (self.disturb)(copy[0]);
            compare(expected, sys::crc32c(self.repeats, black_box(&copy)))?;
        }
        Ok(u64::from(copies) * size_of_val(&original) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sound_work_is_right_in_every_instruction_set_however_long_it_runs() {
        for (unit, seed) in
            VectorUnit::all().into_iter().flat_map(|unit| (0..20).map(move |it| (unit, it)))
        {
            let round = Round { unit, repeats: MOST_REPEATS + 3, seed, disturb: &|word| word };
            for work in Work::ALL {
                assert!(round.run(work).is_ok(), "{work:?} in {}", unit.name);
            }
        }
    }

    #[test]
    fn any_one_wrong_bit_at_the_start_is_still_there_at_the_end() {
        for (unit, bit) in
            VectorUnit::all().into_iter().flat_map(|unit| (0..64).map(move |it| (unit, it)))
        {
            let round =
                Round { unit, repeats: MOST_REPEATS, seed: bit, disturb: &|it| it ^ 1 << bit };
            for work in Work::ALL {
                assert!(round.run(work).is_err(), "bit {bit} of {work:?} in {}", unit.name);
            }
        }
    }
}
