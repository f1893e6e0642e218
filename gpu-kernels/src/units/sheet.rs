//! One test's operands, with the result that each should give.

use std::ops::RangeInclusive;

use super::catalogue::{Method, UnitTest};
use super::instruction::{Answer, Instruction, Operands, WARP};
use super::numbers::Dice;
use super::tensor::{self, Element, Tiles};

/// How many cases a sheet can have, in steps of `CASES_IN_A_TILE`.
pub const CASES: RangeInclusive<u32> = 64..=8192;
const CASES_IN_A_TILE: u32 = 64;

pub struct Sheet {
    pub test: &'static UnitTest,
    pub key: u64,
    pub cases: u32,
    /// As its kernel reads them. A march has none.
    pub operands: Vec<u64>,
    /// The host's, until `adopt` puts the SMs' own in their place.
    pub answers: Vec<u64>,
    slack: Vec<f64>,
}

impl Sheet {
    pub fn deal(test: &'static UnitTest, key: u64, cases: u32) -> Self {
        let cases = cases.clamp(*CASES.start(), *CASES.end()).next_multiple_of(CASES_IN_A_TILE);
        let own_key =
            test.name.bytes().fold(key, |mixed, byte| mixed.rotate_left(7) ^ u64::from(byte));
        let dice = &mut Dice::new(own_key);
        let Tiles { operands, answers, slack } = match test.method {
            Method::Lanewise(instructions) => lanewise(instructions, cases as usize, dice),
            Method::Tiles(element) => {
                Tiles::deal(element, (cases / CASES_IN_A_TILE) as usize, dice)
            }
            Method::March(_) => Tiles::default(),
        };
        Self { test, key, cases, operands, answers, slack }
    }

    pub(crate) fn tiles(&self) -> u32 {
        self.cases / CASES_IN_A_TILE
    }

    /// Whether the host knows its results only roughly.
    pub fn needs_a_vote(&self) -> bool {
        match self.test.method {
            Method::Lanewise(all) => all.iter().any(|it| matches!(it.answer, Answer::Near(_))),
            Method::Tiles(element) => matches!(element, Element::Float(_)),
            Method::March(_) => false,
        }
    }

    /// Takes each bit of each answer from the majority of three ballots. Gives the place of the first
    /// that the host does not admit, with the host's answer.
    pub fn adopt(&mut self, ballots: &[Vec<u64>]) -> Option<(u32, u64)> {
        let mut doubted = None;
        for (place, change) in (0..).zip(super::majority(ballots)) {
            let own = *self.answers.get(place as usize)?;
            let winner = own ^ change;
            if winner != own && !self.admits(place as usize, winner) {
                doubted = doubted.or(Some((place, own)));
            }
            self.answers[place as usize] = winner;
        }
        doubted
    }

    fn admits(&self, place: usize, result: u64) -> bool {
        match (self.test.method, self.case(place)) {
            (Method::Tiles(Element::Float(format)), _) => {
                let sums = tensor::sums_of(format);
                (sums.decode(result) - sums.decode(self.answers[place])).abs() <= self.slack[place]
            }
            (_, Some((Instruction { answer: Answer::Near(near), .. }, [operand, ..]))) => {
                near.admits(operand, result)
            }
            _ => false,
        }
    }

    fn case(&self, place: usize) -> Option<(&'static Instruction, Operands)> {
        let (Method::Lanewise(all), cases) = (self.test.method, self.cases as usize) else {
            return None;
        };
        let (index, case) = (place / cases, place % cases);
        let operand = |which| self.operands[(index * 3 + which) * cases + case];
        all.get(index).map(|instruction| (instruction, std::array::from_fn(operand)))
    }

    /// What should have given the result at this place. A faulty SM may name any place at all.
    pub fn describe(&self, place: u32) -> String {
        let known = match self.test.method {
            Method::Lanewise(_) => self.case(place as usize).map(|(instruction, operands)| {
                let shown = operands[..instruction.arity].iter().map(|word| format!("{word:#x}"));
                format!("{} of {}", instruction.name, Vec::from_iter(shown).join(", "))
            }),
            Method::Tiles(_) => tensor::describe(&self.operands, place as usize),
            Method::March(_) => Some(format!("word {place}")),
        };
        known.unwrap_or_else(|| format!("case {place}"))
    }
}

/// Each instruction has a row of cases for each operand, and one of answers.
fn lanewise(instructions: &[Instruction], cases: usize, dice: &mut Dice) -> Tiles {
    let mut dealt = Tiles::default();
    for instruction in instructions {
        let mut all: Vec<Operands> = Vec::with_capacity(cases);
        for _ in 0..cases / WARP {
            dice.of_the_warp = dice.word();
            let warp: [Operands; WARP] = std::array::from_fn(|_| (instruction.draw)(dice));
            dealt.answers.extend((0..WARP).map(|own| instruction.result(&warp, own)));
            all.extend(warp);
        }
        dealt.operands.extend((0..3).flat_map(|which| all.iter().map(move |case| case[which])));
    }
    dealt
}
