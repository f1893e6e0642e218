//! One instruction of a test: how its operands are drawn, and what it should give.

use super::numbers::{Dice, Format, ones};

pub const WARP: usize = 32;

pub type Operands = [u64; 3];
pub type Draw = fn(&mut Dice) -> Operands;

#[derive(Clone, Copy)]
pub struct Instruction {
    /// As its kernel marks it.
    pub name: &'static str,
    /// How many operands it reads.
    pub arity: usize,
    pub draw: Draw,
    pub answer: Answer,
    /// The bits of its result that can be either 0 or 1.
    pub bits: u64,
}

#[derive(Clone, Copy)]
pub enum Answer {
    OfLane(fn(Operands) -> u64),
    /// From the operands of a whole warp, and the case's place among them.
    OfWarp(fn(&[Operands], usize) -> u64),
    Near(Approximation),
}

/// A function of the first operand, or of each of its halves.
#[derive(Clone, Copy)]
pub struct Approximation {
    pub format: Format,
    pub function: fn(f64) -> f64,
    /// The error that is allowed is a share of the result, and an amount. Each is a power of two.
    pub relative: i32,
    pub absolute: i32,
}

impl Approximation {
    fn shifts(self) -> impl Iterator<Item = u32> {
        (0..32).step_by(self.format.bits() as usize)
    }

    pub fn estimate(self, operand: u64) -> u64 {
        let Self { format, function, .. } = self;
        self.shifts().map(|at| format.encode(function(format.decode(operand >> at))) << at).sum()
    }

    pub fn admits(self, operand: u64, result: u64) -> bool {
        self.shifts().all(|at| {
            let exact = (self.function)(self.format.decode(operand >> at));
            let slack = exact.abs() * 2f64.powi(self.relative) + f64::from(self.absolute).exp2();
            (self.format.decode(result >> at) - exact).abs() <= slack
        })
    }
}

/// An instruction with a result of 32 bits.
pub const fn exact(
    name: &'static str,
    arity: usize,
    draw: Draw,
    answer: fn(Operands) -> u64,
) -> Instruction {
    Instruction { name, arity, draw, answer: Answer::OfLane(answer), bits: 0xffff_ffff }
}

impl Instruction {
    pub const fn giving(self, bits: u64) -> Self {
        Self { bits, ..self }
    }

    pub const fn wide(self) -> Self {
        self.giving(u64::MAX)
    }

    /// `warp` has the operands of all 32 cases.
    pub fn result(&self, warp: &[Operands], own: usize) -> u64 {
        let width = if self.bits >> 32 == 0 { 32 } else { 64 };
        ones(width)
            & match self.answer {
                Answer::OfLane(answer) => answer(warp[own]),
                Answer::OfWarp(answer) => answer(warp, own),
                Answer::Near(approximation) => approximation.estimate(warp[own][0]),
            }
    }
}
