//! The unit tests, taking turns between bursts of load.

use rackqual_gpu::Result;
use rackqual_gpu::units::Sheet;
use rackqual_shared::wire::Failure;

use crate::bench::Bench;
use crate::gpu_units::exam::{Exam, Selection, Strain};

/// A pulse and its pause, in seconds: from the supply's quickest answer to the power limit's.
const PULSES: [f64; 7] = [4e-6, 16e-6, 65e-6, 262e-6, 1e-3, 4e-3, 8e-3];
/// With more, a test would last long enough for the GPU to leave its power limit.
const MOST_CASES: u32 = 512;
/// Only a simulated GPU's bursts are longer than this. Every test follows each of those.
const LONGEST_BURST_SECONDS: f64 = 0.05;
/// The tests get new operands after this many rounds of them all.
const ROUNDS_FOR_A_KEY: usize = 256;

#[derive(Default)]
pub struct Rota {
    exams: Vec<Exam>,
    turns: usize,
    /// The turns when the present load began.
    began: usize,
    /// The least share of the schedulers that a test has run on.
    pub reached: Option<f64>,
}

impl Rota {
    pub fn prepare(&mut self, bench: &mut Bench, selection: &Selection) -> Result<()> {
        let (tests, cases) = (selection.tests(bench)?, selection.cases.min(MOST_CASES));
        if tests.is_empty() {
            return Err(Failure::software("gpu.units.tests has no test that this GPU can run"));
        }
        bench.progress("agreeing the unit tests' answers", 0.0)?;
        let set = |test| {
            let sheet = Sheet::deal(test, selection.next_key(bench), cases);
            Exam::set(bench, sheet)
        };
        self.exams = tests.into_iter().map(set).collect::<Result<_>>()?;
        Ok(())
    }

    pub fn begin_load(&mut self) {
        self.began = self.turns;
    }

    /// Whether every test has run under the present load, and every pulse has come.
    pub fn has_gone_round(&self) -> bool {
        self.turns - self.began >= self.exams.len().max(PULSES.len())
    }

    /// Each test meets another length in each round.
    pub fn pulse_seconds(&self) -> f64 {
        let count = self.exams.len().max(1);
        PULSES[(self.turns % count + self.turns / count) % PULSES.len()]
    }

    /// Runs the tests that are due after a burst. Gives their seconds, and whether all were right.
    pub fn take_turns(
        &mut self,
        bench: &mut Bench,
        selection: &Selection,
        burst_seconds: f64,
        pulses: bool,
    ) -> Result<(f64, bool)> {
        let (count, mut seconds) = (self.exams.len(), 0.0);
        for _ in 0..if burst_seconds > LONGEST_BURST_SECONDS { count } else { 1 } {
            let strain = if pulses { Strain::Pulsed(self.pulse_seconds()) } else { Strain::Hot };
            let sat = self.exams[self.turns % count].sit(bench, strain)?;
            (self.turns, seconds) = (self.turns + 1, seconds + sat.seconds);
            if !sat.is_right {
                return Ok((seconds, false));
            }
            self.reached = Some(sat.reached.min(self.reached.unwrap_or(f64::MAX)));
            if self.turns.is_multiple_of(count * ROUNDS_FOR_A_KEY) {
                self.prepare(bench, selection)?;
            }
        }
        Ok((seconds, true))
    }
}
