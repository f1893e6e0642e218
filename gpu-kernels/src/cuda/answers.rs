//! Inputs for the stress kernels, with the right results from the CPU's integer and IEEE arithmetic.

use std::array::from_fn;

use bytemuck::{Pod, Zeroable};

use crate::pattern::scramble;
use crate::units::numbers::{BF16, Dice, E4M3};

const SETS: usize = 2;
const ROWS: usize = 2;
const COLUMNS: usize = 4;
const TENSOR_TURNS: i32 = 32;
const ORBITS: usize = 4;
const ORBIT_STEPS: usize = 256;

/// The work in one round of one warp, for each `Unit`. It counts operations, or for HBM bytes.
pub const ROUND_WORK: [f64; 4] = [
    (SETS * ROWS * COLUMNS * 2 * 16 * 8 * 16) as f64 * TENSOR_TURNS as f64,
    (ORBITS * ORBIT_STEPS * 4 * 32) as f64,
    (ORBITS * ORBIT_STEPS * 4 * 32) as f64,
    (2 * 8 * 16 * 32) as f64,
];

/// As in stress.cuh.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Questions {
    a: [[[[u16; 8]; 32]; ROWS]; SETS],
    b: [[[[u16; 4]; 32]; COLUMNS]; SETS],
    product: [[[[f32; 4]; 32]; COLUMNS]; ROWS],
    orbit32: [[[[f32; 2]; 32]; ORBITS]; 2],
    orbit64: [[[[f64; 2]; 32]; ORBITS]; 2],
}

const _: () = assert!(size_of::<Questions>() == 14336);

fn random(key: u64, place: [usize; 4]) -> u64 {
    scramble(place.iter().fold(key, |mixed, &index| scramble(mixed) ^ index as u64))
}

/// It fills all eight bits of a BF16's significand.
fn operand(key: u64, place: [usize; 4]) -> i8 {
    random(key, place).to_le_bytes()[0].cast_signed()
}

fn bf16(value: i8) -> u16 {
    let [_, _, low, high] = f32::from(value).to_le_bytes();
    u16::from_le_bytes([low, high])
}

fn dot<T: Copy + Into<i32>>(a: &[T], b: &[T]) -> i32 {
    a.iter().zip(b).map(|(&a, &b)| a.into() * b.into()).sum()
}

macro_rules! orbits {
    ($float:ty, $key:expr) => {{
        let coordinate =
            |place| <$float>::from(random($key, place).to_le_bytes()[0]) / 255.0 + 0.25;
        let starts: [[[$float; 2]; 32]; ORBITS] =
            from_fn(|orbit| from_fn(|lane| from_fn(|axis| coordinate([4, orbit, lane, axis]))));
        let shear: $float = 14.0 / 19.0;
        let step = |[x, y]: [$float; 2], _| {
            let x = shear.mul_add(y, x);
            [x, (-shear).mul_add(x, y)]
        };
        [starts, starts.map(|lanes| lanes.map(|start| (0..ORBIT_STEPS).fold(start, step)))]
    }};
}

impl Questions {
    /// A lane's share of each tile is as PTX gives it for `mma.m16n8k16`.
    pub fn new(key: u64) -> Self {
        let a: [[[i8; 16]; ROWS * 16]; SETS] =
            from_fn(|set| from_fn(|row| from_fn(|k| operand(key, [0, set, row, k]))));
        let b: [[[i8; 16]; COLUMNS * 8]; SETS] =
            from_fn(|set| from_fn(|column| from_fn(|k| operand(key, [1, set, column, k]))));
        let sum = |row: usize, column: usize| {
            (0..SETS).map(|set| dot(&a[set][row], &b[set][column])).sum::<i32>() * TENSOR_TURNS
        };
        let pair = |lane: usize, index: usize| lane % 4 * 2 + index % 2;
        Self {
            a: from_fn(|set| {
                from_fn(|tile| {
                    from_fn(|lane| {
                        from_fn(|i| {
                            bf16(
                                a[set][tile * 16 + lane / 4 + i / 2 % 2 * 8]
                                    [pair(lane, i) + i / 4 * 8],
                            )
                        })
                    })
                })
            }),
            b: from_fn(|set| {
                from_fn(|tile| {
                    from_fn(|lane| {
                        from_fn(|i| bf16(b[set][tile * 8 + lane / 4][pair(lane, i) + i / 2 * 8]))
                    })
                })
            }),
            product: from_fn(|row| {
                from_fn(|column| {
                    from_fn(|lane| {
                        from_fn(|i| {
                            sum(row * 16 + lane / 4 + i / 2 * 8, column * 8 + pair(lane, i)) as f32
                        })
                    })
                })
            }),
            orbit32: orbits!(f32, key),
            orbit64: orbits!(f64, key),
        }
    }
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
