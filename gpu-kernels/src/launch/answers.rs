//! Matrices for `wgmma` and for cuBLASLt, with their products from the CPU's integer arithmetic.

use std::array::from_fn;

use bytemuck::{Pod, Zeroable};

use crate::units::numbers::{BF16, Dice, E4M3};

pub fn dot<T: Copy + Into<i32>>(a: &[T], b: &[T]) -> i32 {
    a.iter().zip(b).map(|(&a, &b)| a.into() * b.into()).sum()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    Bf16,
    Fp8,
}

impl Precision {
    pub fn bytes(self) -> usize {
        if self == Self::Fp8 { 1 } else { 2 }
    }

    /// Each must be exact in this type. FP8 has every whole number up to 16.
    fn encode(self, values: impl Iterator<Item = i16>) -> Vec<u8> {
        let format = if self == Self::Fp8 { E4M3 } else { BF16 };
        let bytes = |value: i16| format.encode(value.into()).to_le_bytes();
        values.flat_map(|value| bytes(value).into_iter().take(self.bytes())).collect()
    }
}

fn whole_numbers(count: usize, largest: i16, dice: &mut Dice) -> Vec<i16> {
    let range = i64::from(-largest)..=largest.into();
    (0..count).map(|_| dice.within(range.clone()).try_into().unwrap_or(0)).collect()
}

/// As in peak.cu.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Matrices {
    a: [[[u32; 4]; 128]; Matrices::STEPS + 1],
    b: [[[[u32; 4]; 256]; 2]; 2],
    product: [[[f32; 4]; 128]; 32],
}

const _: () = assert!(size_of::<Matrices>() == 96256);

impl Matrices {
    const STEPS: usize = 6;

    /// The operations in one round of one warpgroup.
    pub fn round_work(precision: Precision, turns: u32) -> f64 {
        ((turns as usize * Self::STEPS + 1) * 2 * 64 * 256 * 32 / precision.bytes()) as f64
    }

    /// The even steps multiply one B and the odd steps the other, and the three A of each add up to nothing.
    pub fn new(key: u64, precision: Precision) -> Box<Self> {
        let (dice, depth) = (&mut Dice::new(key), 32 / precision.bytes());
        let [largest_a, largest_b] = if precision == Precision::Fp8 { [8, 15] } else { [127, 127] };
        let mut a: [Vec<i16>; Self::STEPS + 1] =
            from_fn(|_| whole_numbers(64 * depth, largest_a, dice));
        for step in [4, 5] {
            a[step] = a[step - 4].iter().zip(&a[step - 2]).map(|(x, y)| -x - y).collect();
        }
        let b: [Vec<i16>; 2] = from_fn(|_| whole_numbers(256 * depth, largest_b, dice));
        let words = |values: &Vec<i16>| -> Vec<u32> {
            bytemuck::pod_collect_to_vec(&precision.encode(values.iter().copied()))
        };
        let sum = |row: usize, column: usize| {
            dot(&a[Self::STEPS][row * depth..][..depth], &b[0][column * depth..][..depth]) as f32
        };
        // A thread has two rows, eight apart, and a place in its quad.
        let row = |thread: usize, lower: usize| thread / 32 * 16 + thread % 32 / 4 + lower * 8;
        Box::new(Self {
            a: a.each_ref().map(words).map(|words| {
                from_fn(|thread| {
                    from_fn(|i| words[row(thread, i % 2) * 8 + i / 2 * 4 + thread % 4])
                })
            }),
            b: b.each_ref().map(words).map(|words| {
                from_fn(|half| from_fn(|column| from_fn(|i| words[column * 8 + half * 4 + i])))
            }),
            product: from_fn(|block| {
                from_fn(|thread| {
                    from_fn(|i| sum(row(thread, i / 2), block * 8 + thread % 4 * 2 + i % 2))
                })
            }),
        })
    }
}

/// The distinct rows of two square matrices, and the product of each with each.
pub struct Product {
    pub rows: [Vec<u8>; 2],
    /// Indexed by the second matrix's row, and then by the first's.
    pub answers: Vec<f32>,
}

impl Product {
    pub const SIDE: usize = 8192;
    /// Primes, so that no tile of the product is like its neighbour.
    pub const PERIODS: [usize; 2] = [61, 67];

    pub fn new(key: u64, precision: Precision) -> Self {
        // FP8's sums are exact up to 16,384, which is then 18 standard deviations.
        let (dice, largest) =
            (&mut Dice::new(key), if precision == Precision::Fp8 { 5 } else { 127 });
        let [a, b] = Self::PERIODS.map(|rows| whole_numbers(rows * Self::SIDE, largest, dice));
        let answers = b
            .chunks(Self::SIDE)
            .flat_map(|b| a.chunks(Self::SIDE).map(move |a| dot(a, b) as f32))
            .collect();
        Self { rows: [a, b].map(|rows| precision.encode(rows.into_iter())), answers }
    }
}
