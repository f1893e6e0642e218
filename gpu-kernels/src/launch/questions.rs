//! Inputs for the stress kernel, with the right results from the CPU's integer and IEEE arithmetic.

use std::array::from_fn;

use rackqual_shared::wire::GpuInfo;

use super::answers::dot;
use crate::pattern::scramble;

const SETS: usize = 2;
const ROWS: usize = 2;
const COLUMNS: usize = 4;
/// The products in each sum, for each set. With more, a sum might not be exact in FP32.
const TERMS: usize = 512;
const ORBITS: usize = 4;
const ORBIT_STEPS: usize = 256;
const TILE_ROWS: usize = 16;

/// How a warp's lanes share the tiles of a product.
#[derive(Clone, Copy)]
pub enum Warp {
    /// As PTX gives it for `mma.m16n8k16`.
    Nvidia,
    /// As for an MFMA of 16 x 16 x 32. Two of half that depth give the same sums.
    Amd,
}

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

macro_rules! orbits {
    ($float:ty, $key:expr, $lanes:expr) => {{
        let coordinate =
            |place| <$float>::from(random($key, place).to_le_bytes()[0]) / 255.0 + 0.25;
        let start = |at| from_fn(|axis| coordinate([4, at / $lanes, at % $lanes, axis]));
        let starts: Vec<[$float; 2]> = (0..ORBITS * $lanes).map(start).collect();
        let shear: $float = 14.0 / 19.0;
        let step = |[x, y]: [$float; 2], _| {
            let x = shear.mul_add(y, x);
            [x, (-shear).mul_add(x, y)]
        };
        let ends = starts.iter().map(|&start| (0..ORBIT_STEPS).fold(start, step)).collect();
        [starts, ends].concat()
    }};
}

impl Warp {
    pub fn of(gpu: &GpuInfo) -> Self {
        if gpu.is_amd() { Self::Amd } else { Self::Nvidia }
    }

    pub fn lanes(self) -> u16 {
        match self {
            Self::Nvidia => 32,
            Self::Amd => 64,
        }
    }

    /// A tile's columns, and their length.
    fn tile(self) -> (usize, usize) {
        match self {
            Self::Nvidia => (8, 16),
            Self::Amd => (16, 32),
        }
    }

    /// The row and the place in it of a lane's `i`th element of A, then the same of a column of B, and
    /// the row and column of its `i`th sum.
    fn places(self, lane: usize, i: usize) -> [(usize, usize); 3] {
        let (group, pair) = (lane / 4, lane % 4 * 2 + i % 2);
        let operand = (lane % 16, lane / 16 * 8 + i);
        match self {
            Self::Nvidia => [
                (group + i / 2 % 2 * 8, pair + i / 4 * 8),
                (group, pair + i / 2 * 8),
                (group + i / 2 * 8, pair),
            ],
            Self::Amd => [operand, operand, (lane / 16 * 4 + i, lane % 16)],
        }
    }

    /// The work in one round of one warp, for each `Unit`. It counts operations, or for HBM bytes.
    pub fn round_work(self) -> [f64; 4] {
        let lanes = usize::from(self.lanes());
        let (tensor, orbit) = (
            SETS * ROWS * COLUMNS * TILE_ROWS * self.tile().0 * TERMS * 2,
            ORBITS * ORBIT_STEPS * 4,
        );
        [tensor, orbit * lanes, orbit * lanes, 2 * 8 * 16 * lanes].map(|work| work as f64)
    }

    /// The bytes of `Questions`, as in stress.cuh.
    pub fn questions(self, key: u64) -> Vec<u8> {
        let (lanes, (columns, depth)) = (usize::from(self.lanes()), self.tile());
        let lines = |matrix, count: usize| -> [Vec<Vec<i8>>; SETS] {
            let line =
                |set, line| (0..depth).map(|k| operand(key, [matrix, set, line, k])).collect();
            from_fn(|set| (0..count).map(|index| line(set, index)).collect())
        };
        let (a, b) = (lines(0, ROWS * TILE_ROWS), lines(1, COLUMNS * columns));
        // Tile by tile, lane by lane, and within a lane element by element.
        let each = |tiles: usize, in_a_tile: usize, which: usize| {
            let own = in_a_tile / lanes;
            let place = move |at| self.places(at % in_a_tile / own, at % own)[which];
            (0..tiles * in_a_tile).map(move |at| (at / in_a_tile, place(at)))
        };
        let mut bytes = Vec::new();
        for (which, matrix, tiles, height) in [(0, &a, ROWS, TILE_ROWS), (1, &b, COLUMNS, columns)]
        {
            for (tile, (line, k)) in each(SETS * tiles, height * depth, which) {
                let value = matrix[tile / tiles][tile % tiles * height + line][k];
                bytes.extend(bf16(value).to_le_bytes());
            }
        }
        for (tile, (row, column)) in each(ROWS * COLUMNS, TILE_ROWS * columns, 2) {
            let (row, column) =
                (tile / COLUMNS * TILE_ROWS + row, tile % COLUMNS * columns + column);
            let turn: i32 = (0..SETS).map(|set| dot(&a[set][row], &b[set][column])).sum();
            bytes.extend((turn as f32 * (TERMS / depth) as f32).to_le_bytes());
        }
        bytes.extend(bytemuck::cast_slice::<[f32; 2], u8>(&orbits!(f32, key, lanes)));
        bytes.extend(bytemuck::cast_slice::<[f64; 2], u8>(&orbits!(f64, key, lanes)));
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::Warp;

    #[test]
    fn the_questions_are_as_long_as_the_kernel_takes_them_to_be() {
        assert_eq!([Warp::Nvidia, Warp::Amd].map(|warp| warp.questions(7).len()), [14_336, 32_768]);
    }
}
