//! The instructions of special.cuh. Each may be out by at least four times the error that PTX gives it.

use super::instruction::{Answer, Approximation, Draw, Instruction};
use super::numbers::{FP16, FP32, Format, UPPER_HALF_OF_FP64};

const POSITIVE: u64 = 0x7fff_ffff;
/// The result is at most 1.
const FRACTION: u64 = 0xbfff_ffff;
/// It is also too coarse to be very small.
const COARSE_FRACTION: u64 = 0x83ff_ffff;
/// For no absolute error at all.
const NONE: i32 = -2000;

const fn near(
    name: &'static str,
    format: Format,
    draw: Draw,
    function: fn(f64) -> f64,
    [relative, absolute]: [i32; 2],
) -> Instruction {
    let answer = Answer::Near(Approximation { format, function, relative, absolute });
    Instruction { name, arity: 1, draw, answer, bits: 0xffff_ffff }
}

fn inverse_root(value: f64) -> f64 {
    value.sqrt().recip()
}

/// These flush subnormal numbers to zero, so neither an operand nor a result is one.
const NORMAL: Draw = |dice| [dice.float_in(FP32, 2..=251), 0, 0];
const ABOVE_ZERO: Draw = |dice| [dice.float_in(FP32, 1..=254) & POSITIVE, 0, 0];
const POWERS: Draw = |dice| [dice.float_in(FP32, 112..=132), 0, 0];
const ANGLES: Draw = |dice| [dice.float_in(FP32, 119..=128), 0, 0];
const DOUBLES: Draw = |dice| [dice.float_in(UPPER_HALF_OF_FP64, 3..=2042), 0, 0];
const DOUBLES_ABOVE_ZERO: Draw = |dice| DOUBLES(dice).map(|word| word & POSITIVE);
const SLOPES: Draw = |dice| [dice.mostly_in(FP32, 118..=129), 0, 0];
const HALVES: Draw = |dice| dice.packed(|dice| [dice.float_in(FP16, 0..=17), 0, 0]);

pub const SPECIAL_TEST: &[Instruction] = &[
    near("rcp.approx.ftz.f32", FP32, NORMAL, f64::recip, [-20, NONE]),
    near("rsqrt.approx.ftz.f32", FP32, ABOVE_ZERO, inverse_root, [-20, NONE]).giving(POSITIVE),
    near("sqrt.approx.ftz.f32", FP32, ABOVE_ZERO, f64::sqrt, [-20, NONE]).giving(POSITIVE),
    near("ex2.approx.ftz.f32", FP32, POWERS, f64::exp2, [-20, NONE]).giving(POSITIVE),
    near("lg2.approx.ftz.f32", FP32, ABOVE_ZERO, f64::log2, [-20, -20]),
    near("sin.approx.ftz.f32", FP32, ANGLES, f64::sin, [NONE, -18]).giving(COARSE_FRACTION),
    near("cos.approx.ftz.f32", FP32, ANGLES, f64::cos, [NONE, -18]).giving(COARSE_FRACTION),
    near("rcp.approx.ftz.f64", UPPER_HALF_OF_FP64, DOUBLES, f64::recip, [-17, NONE]),
    near("rsqrt.approx.ftz.f64", UPPER_HALF_OF_FP64, DOUBLES_ABOVE_ZERO, inverse_root, [-17, NONE])
        .giving(POSITIVE),
];

pub const ACTIVATIONS_TEST: &[Instruction] = &[
    near("tanh.approx.f32", FP32, SLOPES, f64::tanh, [-9, -126]).giving(FRACTION),
    near("tanh.approx.f16x2", FP16, HALVES, f64::tanh, [NONE, -8]).giving(0xbfff_bfff),
    near("ex2.approx.f16x2", FP16, HALVES, f64::exp2, [-7, NONE]).giving(0x7fff_7fff),
];
