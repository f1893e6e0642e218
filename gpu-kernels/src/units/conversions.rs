//! The instructions of conversions.cuh.

use rustc_apfloat::Round::{self, NearestTiesToEven, TowardNegative, TowardZero};
use rustc_apfloat::ieee::{BFloat, Double, Float8E4M3FN, Float8E5M2, Half, Single};
use rustc_apfloat::{Float, FloatConvert};

use super::arithmetic::{bits, float, signed};
use super::instruction::{Draw, Instruction, Operands, exact};
use super::numbers::{Dice, E4M3, E5M2, FP16, FP32, FP64, Format};

fn convert<From: FloatConvert<To>, To: Float>(operand: u64, round: Round) -> u64 {
    bits(float::<From>(operand).convert_r(round, &mut false).value)
}

fn nearest<From: FloatConvert<To>, To: Float>(operand: u64) -> u64 {
    convert::<From, To>(operand, NearestTiesToEven)
}

/// The first operand goes in the upper half.
fn pair<To: Float>([a, b, _]: Operands, round: Round) -> u64
where
    Single: FloatConvert<To>,
{
    convert::<Single, To>(a, round) << 16 | convert::<Single, To>(b, round)
}

/// A number that is too large becomes the largest.
fn four_bytes<To: Float + FloatConvert<Single>>([a, b, c]: Operands) -> u64
where
    Single: FloatConvert<To>,
{
    let largest: Single = To::largest().convert(&mut false).value;
    let byte = |word| nearest::<Single, To>(bits(float::<Single>(word).min(largest).max(-largest)));
    byte(c) << 24 | byte(a) << 16 | byte(a) << 8 | byte(b)
}

fn two_halves<From: FloatConvert<Half>>([a, ..]: Operands) -> u64 {
    nearest::<From, Half>(a >> 8) << 16 | nearest::<From, Half>(a)
}

fn whole<F: Float>(operand: u64, round: Round) -> u64 {
    bits(float::<F>(operand).round_to_integral(round).value)
}

fn of_integer<F: Float>(integer: i64, round: Round) -> u64 {
    bits(F::from_i128_r(integer.into(), round).value)
}

/// A number beyond the range becomes its nearer end.
fn to_integer<F: Float>(operand: u64, round: Round, range: [i64; 2]) -> u64 {
    let integer = float::<F>(operand).to_i128_r(128, round, &mut false).value;
    i64::try_from(integer.clamp(range[0].into(), range[1].into())).unwrap_or(0).cast_unsigned()
}

fn bytes(dice: &mut Dice, format: Format) -> Operands {
    dice.three(|dice| (0..4).map(|at| dice.float_in(format, 0..=format.top()) << (at * 8)).sum())
}

const ANY_32: Draw = |dice| dice.three(|dice| dice.float_in(FP32, 0..=254));
/// From below the narrow types' least numbers to above their largest.
const NARROWED: Draw = |dice| dice.three(|dice| dice.mostly_in(FP32, 102..=144));
/// From fractions to beyond the largest integer.
const ROUNDED_32: Draw = |dice| dice.three(|dice| dice.mostly_in(FP32, 124..=159));
const ROUNDED_64: Draw = |dice| dice.three(|dice| dice.mostly_in(FP64, 1020..=1087));
const INTEGERS_32: Draw = |dice| dice.three(|dice| dice.short_integer(32));

pub const CONVERT32_TEST: &[Instruction] = &[
    exact("cvt.rn.f16.f32", 2, NARROWED, |[a, b, c]| pair::<Half>([b, a, c], NearestTiesToEven)),
    exact(
        "cvt.f32.f16",
        1,
        |dice| dice.packed(|dice| dice.addends(FP16)),
        |[a, ..]| nearest::<Half, Single>(a),
    )
    .giving(0xffff_e000),
    exact("cvt.rni.s32.f32", 1, ROUNDED_32, |[a, ..]| {
        to_integer::<Single>(a, NearestTiesToEven, [i32::MIN.into(), i32::MAX.into()])
    }),
    exact("cvt.rzi.u32.f32", 1, ROUNDED_32, |[a, ..]| {
        to_integer::<Single>(a, TowardZero, [0, u32::MAX.into()])
    }),
    exact("cvt.rn.f32.s32", 1, INTEGERS_32, |[a, ..]| {
        of_integer::<Single>(signed(a), NearestTiesToEven)
    }),
    exact("cvt.rz.f32.s32", 1, INTEGERS_32, |[a, ..]| of_integer::<Single>(signed(a), TowardZero)),
    exact("cvt.rmi.f32.f32", 1, ROUNDED_32, |[a, ..]| whole::<Single>(a, TowardNegative)),
];

pub const CONVERT64_TEST: &[Instruction] = &[
    exact("cvt.f64.f32", 1, ANY_32, |[a, ..]| nearest::<Single, Double>(a)).giving(!0 << 29),
    exact(
        "cvt.rn.f32.f64",
        2,
        |dice| dice.three(|dice| dice.mostly_in(FP64, 870..=1152)),
        |[a, b, _]| nearest::<Double, Single>(a) | nearest::<Double, Single>(b) << 32,
    )
    .wide(),
    exact(
        "cvt.rn.f64.s64",
        1,
        |dice| dice.three(|dice| dice.short_integer(64)),
        |[a, ..]| of_integer::<Double>(a.cast_signed(), NearestTiesToEven),
    )
    .wide(),
    exact("cvt.rzi.s64.f64", 1, ROUNDED_64, |[a, ..]| {
        to_integer::<Double>(a, TowardZero, [i64::MIN, i64::MAX])
    })
    .wide(),
    exact("cvt.rni.f64.f64", 1, ROUNDED_64, |[a, ..]| whole::<Double>(a, NearestTiesToEven)).wide(),
];

pub const CONVERT16_TEST: &[Instruction] = &[
    exact("cvt.rn.bf16x2.f32", 2, ANY_32, |it| pair::<BFloat>(it, NearestTiesToEven)),
    exact("cvt.rz.bf16x2.f32", 2, ANY_32, |it| pair::<BFloat>(it, TowardZero)),
    exact("cvt.rn.f16x2.f32", 2, NARROWED, |it| pair::<Half>(it, NearestTiesToEven)),
    exact("cvt.rz.f16x2.f32", 2, NARROWED, |it| pair::<Half>(it, TowardZero)),
];

pub const CONVERT8_TEST: &[Instruction] = &[
    exact("cvt.rn.satfinite.e4m3x2.f32", 3, NARROWED, four_bytes::<Float8E4M3FN>),
    exact("cvt.rn.satfinite.e5m2x2.f32", 3, NARROWED, four_bytes::<Float8E5M2>),
    exact("cvt.rn.f16x2.e4m3x2", 1, |dice| bytes(dice, E4M3), two_halves::<Float8E4M3FN>)
        .giving(0xff80_ff80),
    exact("cvt.rn.f16x2.e5m2x2", 1, |dice| bytes(dice, E5M2), two_halves::<Float8E5M2>)
        .giving(0xff00_ff00),
];
