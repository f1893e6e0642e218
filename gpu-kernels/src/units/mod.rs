//! Tests of each unit of an SM: their operands, their right results, and what a GPU makes of them.
//! docs/units.md gives the method.

mod arithmetic;
mod catalogue;
mod conversions;
mod instruction;
pub(crate) mod modules;
mod mutant;
pub(crate) mod numbers;
mod sheet;
mod special;
mod tensor;
#[cfg(test)]
mod tests;
mod warp;

use bytemuck::{Pod, Zeroable};

pub use self::catalogue::{
    Family, Memory, Method, TESTS, UnitTest, WITHOUT_A_TEST, beyond_the_tests,
};
pub(crate) use self::mutant::MUTATIONS;
pub use self::mutant::{Fault, Mutant};
pub use self::sheet::{CASES, Sheet};

pub const SCHEDULERS: u32 = 4;
/// One faulty SM is outvoted, and two that were wrong alike would be found by the rest.
pub const VOTERS: usize = 3;

/// One launch of a test's kernel.
#[derive(Clone, Copy)]
pub struct Exercise<'a> {
    pub sheet: &'a Sheet,
    /// Only a few SMs run it, once, and give their results.
    pub is_poll: bool,
    /// The length of a pulse and its pause together, if the work comes in pulses.
    pub pulse_seconds: Option<f64>,
    /// For the self-test, and the benchmark of coverage.
    pub mutant: Option<Mutant>,
}

/// What one SM did, as in exam.cuh. A mask has a bit for each scheduler, lane or bit.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Tally {
    pub schedulers_done: u32,
    /// It stops counting at about a thousand.
    pub wrong: u32,
    pub wrong_schedulers: u32,
    pub wrong_lanes: u32,
    pub wrong_bits: u64,
    /// This and the rest are of the first wrong result.
    pub expected: u64,
    pub observed: u64,
    /// In a poll, the ballot that is this SM's.
    pub place: u32,
    /// Not 0 if the SM read faithfully what L2 held.
    pub is_wrong_in_l2: u32,
}

const _: () = assert!(size_of::<Tally>() == 48);

#[derive(Debug, Default)]
pub struct Marks {
    /// By SM. That of one which took no part is empty.
    pub tallies: Vec<Tally>,
    /// Of a poll: for each voter, its results XORed with the sheet's answers.
    pub ballots: Vec<Vec<u64>>,
    /// How much of its memory a march covered.
    pub share: Option<f64>,
    pub seconds: f64,
    /// How many results the mutant changed. No check reads this.
    pub mutations: u64,
}

/// Bit by bit. There is none unless there are three ballots.
fn majority(ballots: &[Vec<u64>]) -> impl Iterator<Item = u64> {
    let all = <&[Vec<u64>; VOTERS]>::try_from(ballots).into_iter();
    all.flat_map(|[a, b, c]| a.iter().zip(b).zip(c)).map(|((a, b), c)| a & b | a & c | b & c)
}

impl Marks {
    /// Each SM that gave a wrong result.
    pub fn wrong(&self) -> Vec<(u32, Tally)> {
        (0..).zip(self.tallies.iter().copied()).filter(|(_, tally)| tally.wrong > 0).collect()
    }

    /// Each voter that differs from the majority: its SM, and its first such result's place and wrong bits.
    pub fn dissent(&self) -> Vec<(u32, u32, u64)> {
        let voters = (0..).zip(&self.tallies).filter(|(_, tally)| tally.schedulers_done != 0);
        let dissent = |(sm, tally): (u32, &Tally)| {
            let own = self.ballots.get(tally.place as usize)?;
            let differences = own.iter().zip(majority(&self.ballots)).map(|(a, b)| a ^ b);
            (0..)
                .zip(differences)
                .find(|&(_, bits)| bits != 0)
                .map(|(place, bits)| (sm, place, bits))
        };
        voters.filter_map(dissent).collect()
    }

    /// Adds the schedulers that finished to `done`, which has a mask for each SM. Gives their number so far.
    pub fn add_schedulers(&self, done: &mut Vec<u32>) -> u32 {
        done.resize(done.len().max(self.tallies.len()), 0);
        done.iter_mut().zip(&self.tallies).for_each(|(mask, it)| *mask |= it.schedulers_done);
        done.iter().map(|mask| mask.count_ones()).sum()
    }
}
