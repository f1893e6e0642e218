//! Fused multiply-adds in each instruction set, laid out as the inner loop of a matrix product. The
//! sums stay in registers, and there are enough of them to keep every pipe full.

pub const ROWS: usize = 24;
pub const COLUMNS: usize = 8;

/// Each sum gains the product of its row's factor and its column's.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Step {
    pub rows: [f64; ROWS],
    pub columns: [f64; COLUMNS],
}

#[derive(Clone)]
#[repr(C, align(64))]
pub struct Sums(pub [[f64; ROWS]; COLUMNS]);

#[derive(Clone, Copy)]
pub struct VectorUnit {
    pub name: &'static str,
    /// It works on this many of the first rows and columns.
    pub rows: usize,
    pub columns: usize,
    kernel: unsafe fn(&[Step], u32, &mut Sums),
}

/// The macro unrolls the rows and the columns, so no optimiser has to. A register or two must be left
/// free, or the compiler moves a sum to memory and half of the rate is lost.
macro_rules! unit {
    (
        $name:literal, $(#[$feature:meta])? [$register:ty; $count:literal], $rows:tt x [$($column:literal)+],
        $splat:expr, $multiply_add:expr
    ) => {{
        type Rows = [$register; $count];
        const { assert!(size_of::<Rows>() <= size_of::<[f64; ROWS]>()) };
        $(#[$feature])?
        unsafe fn kernel(steps: &[Step], repeats: u32, sums: &mut Sums) {
            // SAFETY: Rows are aligned to 64 bytes, and have room for these registers of plain numbers.
            let load = |rows: &[f64; ROWS]| unsafe { rows.as_ptr().cast::<Rows>().read() };
            let mut own = [$(load(&sums.0[$column])),+];
            for _ in 0..repeats {
                for step in steps {
                    let rows = load(&step.rows);
                    $(
                        let (factor, column) = ($splat(step.columns[$column]), own[$column]);
                        own[$column] = unit!(@each $rows, $multiply_add, rows, factor, column);
                    )+
                }
            }
            // SAFETY: As for `load`.
            $(unsafe { sums.0[$column].as_mut_ptr().cast::<Rows>().write(own[$column]) };)+
        }
        let (rows, columns) = (size_of::<Rows>() / size_of::<f64>(), [$($column),+].len());
        VectorUnit { name: $name, rows, columns, kernel }
    }};
    (@each [$($row:literal)+], $multiply_add:expr, $rows:ident, $factor:ident, $sums:ident) => {
        [$($multiply_add($rows[$row], $factor, $sums[$row])),+]
    };
}

impl VectorUnit {
    /// Those that this CPU has, the widest first. There is at least one.
    pub fn all() -> Vec<Self> {
        let mut all = Vec::new();
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::*;
            if is_x86_feature_detected!("avx512f") {
                all.push(unit!(
                    "AVX-512", #[target_feature(enable = "avx512f")] [__m512d; 3],
                    [0 1 2] x [0 1 2 3 4 5 6 7], _mm512_set1_pd, _mm512_fmadd_pd
                ));
            }
            if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
                all.push(unit!(
                    "AVX2", #[target_feature(enable = "avx2,fma")] [__m256d; 2],
                    [0 1] x [0 1 2 3 4 5], _mm256_set1_pd, _mm256_fmadd_pd
                ));
            }
        }
        #[cfg(target_arch = "aarch64")]
        {
            use std::arch::aarch64::*;
            #[inline]
            #[target_feature(enable = "neon")]
            fn multiply_add(a: float64x2_t, b: float64x2_t, sum: float64x2_t) -> float64x2_t {
                vfmaq_f64(sum, a, b)
            }
            all.push(unit!(
                "NEON", #[target_feature(enable = "neon")] [float64x2_t; 3],
                [0 1 2] x [0 1 2 3 4 5 6], vdupq_n_f64, multiply_add
            ));
        }
        #[cfg(not(target_arch = "aarch64"))]
        all.push(unit!("scalar", [f64; 3], [0 1 2] x [0], f64::from, f64::mul_add));
        all
    }

    /// Goes through the steps `repeats` times.
    pub fn run(self, steps: &[Step], repeats: u32, sums: &mut Sums) {
        // SAFETY: Only `all` makes a unit, and only for instructions that the CPU has.
        unsafe { (self.kernel)(steps, repeats, sums) }
    }
}
