//! The instructions of arithmetic.cuh. Floating point is done in software, so no answer depends on
//! the host's own floating-point unit.

use rustc_apfloat::Float;
use rustc_apfloat::Round::{self, NearestTiesToEven, TowardNegative, TowardPositive, TowardZero};
use rustc_apfloat::ieee::{BFloat, Double, Half, Single};

use super::instruction::{Draw, Instruction, Operands, exact};
use super::numbers::{BF16, FP16, FP32, FP64, low};

pub fn float<F: Float>(bits: u64) -> F {
    F::from_bits(u128::from(bits) & ((1 << F::BITS) - 1))
}

pub fn bits(value: impl Float) -> u64 {
    value.to_bits().try_into().unwrap_or(0)
}

fn fma<F: Float>([a, b, c]: Operands, round: Round) -> u64 {
    bits(float::<F>(a).mul_add_r(float(b), float(c), round).value)
}

pub fn add<F: Float>([a, b, _]: Operands, round: Round) -> u64 {
    bits(float::<F>(a).add_r(float(b), round).value)
}

fn mul<F: Float>([a, b, _]: Operands, round: Round) -> u64 {
    bits(float::<F>(a).mul_r(float(b), round).value)
}

fn min<F: Float>([a, b, _]: Operands) -> u64 {
    bits(float::<F>(a).min(float(b)))
}

fn max<F: Float>([a, b, _]: Operands) -> u64 {
    bits(float::<F>(a).max(float(b)))
}

fn halves(operands: Operands, each: impl Fn(Operands) -> u64) -> u64 {
    each(operands) | each(operands.map(|word| word >> 16)) << 16
}

pub fn signed(word: u64) -> i64 {
    low(word).cast_signed().into()
}

const FACTORS_32: Draw = |dice| dice.factors(FP32);
const ADDENDS_32: Draw = |dice| dice.addends(FP32);
const FACTORS_64: Draw = |dice| dice.factors(FP64);
const ADDENDS_64: Draw = |dice| dice.addends(FP64);
const HALF_FACTORS: Draw = |dice| dice.packed(|dice| dice.factors(FP16));
const HALF_ADDENDS: Draw = |dice| dice.packed(|dice| dice.addends(FP16));
const BRAIN_FACTORS: Draw = |dice| dice.packed(|dice| dice.factors(BF16));
const BRAIN_ADDENDS: Draw = |dice| dice.packed(|dice| dice.addends(BF16));
pub const WORDS: Draw = |dice| dice.three(|dice| dice.integer(32));
const LONG_WORDS: Draw = |dice| dice.three(|dice| dice.integer(64));

pub const FP32_TEST: &[Instruction] = &[
    exact("fma.rn.f32", 3, FACTORS_32, |it| fma::<Single>(it, NearestTiesToEven)),
    exact("fma.rz.f32", 3, FACTORS_32, |it| fma::<Single>(it, TowardZero)),
    exact("fma.rm.f32", 3, FACTORS_32, |it| fma::<Single>(it, TowardNegative)),
    exact("fma.rp.f32", 3, FACTORS_32, |it| fma::<Single>(it, TowardPositive)),
    exact("add.rn.f32", 2, ADDENDS_32, |it| add::<Single>(it, NearestTiesToEven)),
    exact("add.rz.f32", 2, ADDENDS_32, |it| add::<Single>(it, TowardZero)),
    exact("mul.rn.f32", 2, FACTORS_32, |it| mul::<Single>(it, NearestTiesToEven)),
    exact("mul.rp.f32", 2, FACTORS_32, |it| mul::<Single>(it, TowardPositive)),
    exact("min.f32", 2, ADDENDS_32, min::<Single>),
    exact("max.f32", 2, ADDENDS_32, max::<Single>),
];

pub const FP64_TEST: &[Instruction] = &[
    exact("fma.rn.f64", 3, FACTORS_64, |it| fma::<Double>(it, NearestTiesToEven)).wide(),
    exact("fma.rz.f64", 3, FACTORS_64, |it| fma::<Double>(it, TowardZero)).wide(),
    exact("fma.rp.f64", 3, FACTORS_64, |it| fma::<Double>(it, TowardPositive)).wide(),
    exact("add.rn.f64", 2, ADDENDS_64, |it| add::<Double>(it, NearestTiesToEven)).wide(),
    exact("add.rm.f64", 2, ADDENDS_64, |it| add::<Double>(it, TowardNegative)).wide(),
    exact("mul.rn.f64", 2, FACTORS_64, |it| mul::<Double>(it, NearestTiesToEven)).wide(),
    exact("max.f64", 2, ADDENDS_64, max::<Double>).wide(),
];

const HALF_FMA: Instruction = exact("fma.rn.f16x2", 3, HALF_FACTORS, |it| {
    halves(it, |it| fma::<Half>(it, NearestTiesToEven))
});
const HALF_MUL: Instruction = exact("mul.rn.f16x2", 2, HALF_FACTORS, |it| {
    halves(it, |it| mul::<Half>(it, NearestTiesToEven))
});

/// The compiler shares these between two pipes, so some come twice.
pub const FP16_TEST: &[Instruction] = &[
    HALF_FMA,
    HALF_FMA,
    exact("add.rn.f16x2", 2, HALF_ADDENDS, |it| {
        halves(it, |it| add::<Half>(it, NearestTiesToEven))
    }),
    exact("sub.rn.f16x2", 2, HALF_ADDENDS, |[a, b, c]| {
        halves([a, b ^ 0x8000_8000, c], |it| add::<Half>(it, NearestTiesToEven))
    }),
    HALF_MUL,
    HALF_MUL,
];

const BRAIN_FMA: Instruction = exact("fma.rn.bf16x2", 3, BRAIN_FACTORS, |it| {
    halves(it, |it| fma::<BFloat>(it, NearestTiesToEven))
});

pub const BF16_TEST: &[Instruction] = &[
    BRAIN_FMA,
    BRAIN_FMA,
    BRAIN_FMA,
    BRAIN_FMA,
    exact("min.bf16x2", 2, BRAIN_ADDENDS, |it| halves(it, min::<BFloat>)),
    exact("max.bf16x2", 2, BRAIN_ADDENDS, |it| halves(it, max::<BFloat>)),
];

fn dot_of_bytes([a, b, c]: Operands) -> u64 {
    let [a, b] = [a, b].map(|word| low(word).to_le_bytes().map(|it| i64::from(it.cast_signed())));
    c.wrapping_add_signed(a.iter().zip(b).map(|(a, b)| a * b).sum())
}

pub const INT32_TEST: &[Instruction] = &[
    exact("mad.lo.u32", 3, WORDS, |[a, b, c]| a * b + c),
    exact("mad.hi.u32", 3, WORDS, |[a, b, c]| ((a * b) >> 32) + c),
    exact("mul.hi.s32", 2, WORDS, |[a, b, _]| ((signed(a) * signed(b)) >> 32).cast_unsigned()),
    exact("add.u32 twice", 3, WORDS, |[a, b, c]| a + b + c),
    exact("sub.u32", 2, WORDS, |[a, b, _]| a.wrapping_sub(b)),
    exact("dp4a.s32.s32", 3, WORDS, dot_of_bytes),
    exact("sad.u32", 3, WORDS, |[a, b, c]| a.abs_diff(b) + c),
    exact("min.s32", 2, WORDS, |[a, b, _]| signed(a).min(signed(b)).cast_unsigned()),
    exact("max.u32", 2, WORDS, |[a, b, _]| a.max(b)),
];

pub const INT64_TEST: &[Instruction] = &[
    exact("add.u64", 2, LONG_WORDS, |[a, b, _]| a.wrapping_add(b)).wide(),
    exact("sub.u64", 2, LONG_WORDS, |[a, b, _]| a.wrapping_sub(b)).wide(),
    exact("mul.lo.u64", 2, LONG_WORDS, |[a, b, _]| a.wrapping_mul(b)).wide(),
    exact("mul.hi.u64", 2, LONG_WORDS, |[a, b, _]| ((u128::from(a) * u128::from(b)) >> 64) as u64)
        .wide(),
    exact("mad.wide.u32", 3, LONG_WORDS, |[a, b, c]| {
        (u64::from(low(a)) * u64::from(low(b))).wrapping_add(c)
    })
    .wide(),
];

/// Each digit of `c` picks a byte, and its top bit asks for that byte's sign in place of the byte.
fn permute([a, b, c]: Operands) -> u64 {
    let pick = |digit: u64| match ((b << 32 | a) >> (digit % 8 * 8) & 0xff, digit & 8) {
        (byte, 0) => byte,
        (byte, _) => (byte >> 7) * 0xff,
    };
    (0..4).map(|place| pick(c >> (place * 4)) << (place * 8)).sum()
}

pub const LOGIC_TEST: &[Instruction] = &[
    exact("lop3 xor", 3, WORDS, |[a, b, c]| a ^ b ^ c),
    exact("lop3 majority", 3, WORDS, |[a, b, c]| a & b | a & c | b & c),
    exact("lop3 select", 3, WORDS, |[a, b, c]| a & b | !a & c),
    exact("shf.l.wrap.b32", 3, WORDS, |[a, b, c]| (b << 32 | a) << (c % 32) >> 32),
    exact("shf.r.wrap.b32", 3, WORDS, |[a, b, c]| (b << 32 | a) >> (c % 32)),
    exact("prmt.b32", 3, WORDS, permute),
    exact("setp and selp", 3, WORDS, |[a, b, c]| if signed(a) < signed(b) { c } else { a }),
    exact("brev.b32", 1, WORDS, |[a, ..]| low(a).reverse_bits().into()),
    exact("popc.b32", 1, WORDS, |[a, ..]| a.count_ones().into()).giving(0x3f),
    exact("clz.b32", 1, WORDS, |[a, ..]| low(a).leading_zeros().into()).giving(0x3f),
];
