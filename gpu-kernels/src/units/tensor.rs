//! Tiles for the tensor cores, as tensor.cuh reads them, and the host's answers.
//!
//! A tensor core drops the low digits of small terms in a way of its own, so only integers have an
//! answer to the bit. A floating-point sum gets a bound, from the sizes of its terms.

use super::numbers::{Dice, FP32, FP64, Format, low};

const ROWS: usize = 64;
const COLUMNS: usize = 32;
pub const SUMS: usize = ROWS * COLUMNS;
/// Of a row of A, or a column of B.
const LINE_WORDS: usize = 8;
const TILE_WORDS: usize = (ROWS + COLUMNS) * LINE_WORDS + SUMS;
const _: () = assert!(TILE_WORDS * 8 == 22528);

#[derive(Clone, Copy)]
pub enum Element {
    Int8,
    Float(Format),
}

#[derive(Default)]
pub struct Tiles {
    pub operands: Vec<u64>,
    pub answers: Vec<u64>,
    /// How far each result may lie from its answer. Integers have none.
    pub slack: Vec<f64>,
}

pub fn sums_of(format: Format) -> Format {
    if format == FP64 { FP64 } else { FP32 }
}

/// One row or column.
struct Line {
    /// Its usual exponent, without the bias.
    exponent: i64,
    values: Vec<f64>,
    /// A subnormal number is lined up as if it were the least normal one.
    sizes: Vec<f64>,
}

/// Four running sums let the compiler use vectors.
fn dot(a: &[f64], b: &[f64]) -> f64 {
    let pairs = a.as_chunks::<4>().0.iter().zip(b.as_chunks::<4>().0);
    let add = |sums: [f64; 4], (a, b): (&[f64; 4], &[f64; 4])| {
        std::array::from_fn(|index| sums[index] + a[index] * b[index])
    };
    pairs.fold([0.0; 4], add).iter().sum()
}

impl Tiles {
    pub fn deal(element: Element, count: usize, dice: &mut Dice) -> Self {
        let mut tiles = Self::default();
        for index in 0..count {
            match element {
                Element::Int8 => tiles.add_integers(dice),
                Element::Float(format) => tiles.add_floats(format, index, dice),
            }
        }
        tiles
    }

    fn add_integers(&mut self, dice: &mut Dice) {
        let words: Vec<u64> = (0..TILE_WORDS - SUMS).map(|_| dice.integer(64)).collect();
        let (rows, columns) = bytemuck::cast_slice::<u64, i8>(&words).split_at(ROWS * 64);
        self.operands.extend(&words);
        for row in rows.chunks(64) {
            for column in columns.chunks(64) {
                let terms = row.iter().zip(column).map(|(&a, &b)| i32::from(a) * i32::from(b));
                let addend = dice.integer(32);
                self.operands.push(addend);
                self.answers.push(low(addend).wrapping_add_signed(terms.sum()).into());
            }
        }
    }

    fn add_line(&mut self, format: Format, exponent: i64, jitter: i64, dice: &mut Dice) -> Line {
        // TF32 lies in the upper bits of a word.
        let (room, field) = (format.bits().next_power_of_two(), exponent + format.bias());
        let mut values = Vec::new();
        for _ in 0..LINE_WORDS {
            let place = |at: u32| {
                let bits = dice.float_in(format, field - jitter..=field + jitter);
                values.push(format.decode(bits));
                bits << (at + room - format.bits())
            };
            let word = (0..64).step_by(room as usize).map(place).sum();
            self.operands.push(word);
        }
        let least = format.least_normal();
        Line { exponent, sizes: values.iter().map(|it| it.abs().max(least)).collect(), values }
    }

    /// Terms of very different sizes would hide each other's errors, so only one style in four has them.
    fn add_floats(&mut self, format: Format, style: usize, dice: &mut Dice) {
        let sums = sums_of(format);
        // No sum may overflow.
        let reach = format.bias().min(sums.bias() / 2 - 7);
        let (rows, columns, jitter) = match style % 4 {
            0 => (0..=0, 0..=0, 1),
            1 => (-reach..=reach, -reach..=reach, 1),
            2 => (0..=0, 0..=0, reach),
            _ => (-format.bias()..=-format.bias(), 0..=reach, 1),
        };
        let mut lines = |count, exponents: std::ops::RangeInclusive<i64>| -> Vec<Line> {
            let line = |_| self.add_line(format, dice.within(exponents.clone()), jitter, dice);
            (0..count).map(line).collect()
        };
        let (rows, columns) = (lines(ROWS, rows), lines(COLUMNS, columns));
        // FP8's sums keep 13 bits below their largest term, and the others' at least 23.
        let precision = 2f64.powi(match format.bits() {
            8 => -6,
            64 => -46,
            _ => -16,
        });
        let flushed = sums.least_normal() * 4.0;
        for row in &rows {
            for column in &columns {
                let field = row.exponent + column.exponent + sums.bias();
                let bits = dice.float_in(sums, field - jitter..=field + jitter + 2);
                let addend = sums.decode(bits);
                let size = dot(&row.sizes, &column.sizes) + addend.abs();
                self.operands.push(bits);
                self.answers.push(sums.encode(dot(&row.values, &column.values) + addend));
                self.slack.push(size * precision + flushed);
            }
        }
    }
}

pub fn describe(operands: &[u64], place: usize) -> Option<String> {
    let (tile, row, column) = (place / SUMS, place % SUMS / COLUMNS, place % COLUMNS);
    let words = operands.chunks(TILE_WORDS).nth(tile)?;
    let [a, b] = [row, ROWS + column].map(|line| words[line * LINE_WORDS]);
    let c = words[TILE_WORDS - SUMS + place % SUMS];
    Some(format!(
        "tile {tile}'s row {row} (from {a:#x} on) times its column {column} (from {b:#x} on), added to {c:#x},"
    ))
}
