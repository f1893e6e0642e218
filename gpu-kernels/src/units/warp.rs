//! The instructions of warp.cuh. Where a kernel undoes an instruction's work, the answer is the operand.

use rustc_apfloat::Round;
use rustc_apfloat::ieee::Single;

use super::arithmetic::{WORDS, add, signed};
use super::instruction::{Answer, Draw, Instruction, Operands, exact};
use super::numbers::{FP32, low};

const fn across(
    name: &'static str,
    draw: Draw,
    answer: fn(&[Operands], usize) -> u64,
) -> Instruction {
    Instruction { answer: Answer::OfWarp(answer), ..undone(name, draw) }
}

const fn undone(name: &'static str, draw: Draw) -> Instruction {
    exact(name, 1, draw, |[a, ..]| a)
}

fn firsts(warp: &[Operands]) -> impl Iterator<Item = u64> {
    warp.iter().map(|[a, ..]| *a)
}

const EVEN_ODDS: Draw = |dice| dice.three(|dice| dice.word() >> 32);
/// A warp's operands share their upper bits, or else their least and greatest would hardly vary.
const CLOSE: Draw = |dice| {
    dice.three(|dice| low(dice.of_the_warp ^ dice.word() >> (32 + (dice.of_the_warp >> 60))).into())
};

pub const SHUFFLE_TEST: &[Instruction] = &[
    Instruction {
        arity: 2,
        ..across("shfl.idx", WORDS, |warp, own| warp[own ^ (warp[own][1] % 32) as usize][0])
    },
    across("shfl.bfly", WORDS, |warp, own| warp[own ^ 21][0]),
    undone("shfl.up", WORDS),
    undone("shfl.down", WORDS),
];

pub const VOTE_TEST: &[Instruction] = &[
    undone("vote.ballot", WORDS),
    undone("match.any", WORDS),
    across("vote.any", EVEN_ODDS, |warp, _| firsts(warp).any(|a| a % 32 == 0).into()).giving(1),
    across("vote.all", EVEN_ODDS, |warp, _| firsts(warp).all(|a| a % 32 != 0).into()).giving(1),
];

pub const REDUCE_TEST: &[Instruction] = &[
    across("redux.sync.add.u32", WORDS, |warp, _| firsts(warp).sum()),
    across("redux.sync.xor.b32", WORDS, |warp, _| firsts(warp).fold(0, |all, a| all ^ a)),
    across("redux.sync.min.s32", CLOSE, |warp, _| {
        firsts(warp).min_by_key(|&a| signed(a)).unwrap_or(0)
    }),
    across("redux.sync.max.u32", CLOSE, |warp, _| firsts(warp).max().unwrap_or(0)),
];

/// An atomic sum flushes subnormal numbers in one memory and not in the other, so none comes near one.
const NORMAL_ADDENDS: Draw = |dice| {
    let field = dice.within(60..=220);
    dice.three(|dice| dice.float_in(FP32, field - 12..=field + 12))
};

pub const ATOMICS_TEST: &[Instruction] = &[
    exact("atom.add.u32", 2, WORDS, |[a, b, _]| a + b),
    exact("atom.min.s32", 2, WORDS, |[a, b, _]| signed(a).min(signed(b)).cast_unsigned()),
    exact("atom.max.u32", 2, WORDS, |[a, b, _]| a.max(b)),
    exact("atom.xor.b32", 2, WORDS, |[a, b, _]| a ^ b),
    exact("atom.cas.b32", 3, WORDS, |[a, b, c]| if c % 2 == 0 { b } else { a }),
    exact("atom.add.f32", 2, NORMAL_ADDENDS, |it| add::<Single>(it, Round::NearestTiesToEven)),
    across("atom.add by all lanes", WORDS, |warp, _| firsts(warp).sum()),
];
