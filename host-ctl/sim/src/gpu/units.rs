//! A simulated GPU's units. A sound one gives the sheet's own answers, and a faulty one changes their bits.

use rackqual_gpu::pattern::scramble;
use rackqual_gpu::units::{
    Exercise, Family, Fault, Marks, Method, Mutant, SCHEDULERS, Sheet, TESTS, Tally, UnitTest,
    VOTERS,
};
use rackqual_shared::wire::GpuInfo;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::FaultKind;

const EVERY_SCHEDULER: u32 = (1 << SCHEDULERS) - 1;
const MARCHED_SHARE: f64 = 0.92;
const MARCHED_WORDS: u64 = 64;
/// High in any format's exponent, and so beyond every bound.
const UNLIKE_THE_HOST: u64 = 1 << 26;

struct Flaw {
    test: &'static UnitTest,
    mutant: Mutant,
    needs_load: bool,
}

pub struct Units {
    sm_count: u32,
    flaws: Vec<Flaw>,
    is_unlike_host: bool,
    pub is_under_load: bool,
}

impl Units {
    pub fn tests_of(gpu: &GpuInfo) -> impl Iterator<Item = &'static UnitTest> {
        TESTS.iter().filter(|test| gpu.has_unit_tests() && (test.applies_to)(gpu))
    }

    pub fn new(gpu: &GpuInfo, faults: &[FaultKind], seed: u64) -> Self {
        let random = &mut Pcg64Mcg::seed_from_u64(seed);
        let flaw = |&kind: &FaultKind| {
            let suits = |test: &&UnitTest| match (kind, test.method) {
                (FaultKind::SramStuck, Method::March(_)) => test.family != Family::Copies,
                (_, Method::March(_)) => false,
                _ => matches!(kind, FaultKind::UnitWrong | FaultKind::UnitMarginal),
            };
            let test = Self::tests_of(gpu).filter(suits).choose(random)?;
            let [sm, lane, bit] = [gpu.sm_count, 32, 32].map(|count| random.random_range(0..count));
            let mutant = Mutant { site: 0, sm, lane, bit, fault: Fault::Stuck(random.random()) };
            Some(Flaw { test, mutant, needs_load: kind == FaultKind::UnitMarginal })
        };
        Self {
            sm_count: gpu.sm_count,
            flaws: faults.iter().filter_map(flaw).collect(),
            is_unlike_host: faults.contains(&FaultKind::UnitsUnlikeHost),
            is_under_load: false,
        }
    }

    pub fn run(&self, exercise: &Exercise) -> Marks {
        let sheet = exercise.sheet;
        let own = self.own_results(sheet);
        if exercise.is_poll {
            let differences = own.iter().flatten().zip(&sheet.answers).map(|(a, b)| a ^ b);
            let ballot = Vec::from_iter(differences);
            return Marks { ballots: vec![ballot; VOTERS], ..Marks::default() };
        }
        let sound =
            tally(own.iter().flatten().copied().zip(sheet.answers.iter().copied()), u32::MAX);
        let mut marks = Marks {
            tallies: vec![sound; self.sm_count as usize],
            share: matches!(sheet.test.method, Method::March(_)).then_some(MARCHED_SHARE),
            ..Marks::default()
        };
        let is_due =
            |it: &&Flaw| it.test.name == sheet.test.name && (self.is_under_load || !it.needs_load);
        // A cell of L2 falls to another SM with each key.
        let reader = u32::try_from(scramble(sheet.key) % u64::from(self.sm_count)).unwrap_or(0);
        let in_place = |flaw: &Flaw| match flaw.test.family {
            Family::L2 => Mutant { sm: reader, ..flaw.mutant },
            _ => flaw.mutant,
        };
        for mutant in self.flaws.iter().filter(is_due).map(in_place).chain(exercise.mutant) {
            let marched = (0..MARCHED_WORDS).map(|word| scramble(sheet.key + word));
            let right =
                sheet.answers.iter().copied().chain(marched.filter(|_| sheet.answers.is_empty()));
            let results = right.map(|answer| (spoil(mutant, answer), answer));
            marks.tallies[mutant.sm as usize] = tally(results, 1 << mutant.lane);
        }
        marks
    }

    /// What a sound SM gives, where that may not be what the sheet has.
    fn own_results(&self, sheet: &Sheet) -> Option<Vec<u64>> {
        let hosts = self.is_unlike_host.then(|| Sheet::deal(sheet.test, sheet.key, sheet.cases))?;
        Some(hosts.answers.iter().map(|answer| answer ^ UNLIKE_THE_HOST).collect())
    }
}

fn spoil(Mutant { bit, fault, .. }: Mutant, result: u64) -> u64 {
    match fault {
        Fault::Stuck(value) => result & !(1 << bit) | u64::from(value) << bit,
        Fault::Flips { .. } | Fault::When { .. } => result ^ 1 << bit,
    }
}

/// Each result comes with the right one.
fn tally(results: impl Iterator<Item = (u64, u64)>, lanes: u32) -> Tally {
    let mut tally = Tally { schedulers_done: EVERY_SCHEDULER, ..Tally::default() };
    for (place, (observed, expected)) in (0..).zip(results).filter(|(_, (a, b))| a != b) {
        if tally.wrong == 0 {
            tally = Tally {
                expected,
                observed,
                place,
                wrong_lanes: lanes,
                wrong_schedulers: 1,
                ..tally
            };
        }
        tally.wrong += 1;
        tally.wrong_bits |= observed ^ expected;
    }
    tally
}
