//! One unit test on one GPU: its answers are agreed, and then every SM is held to them.
//! `gpu.stress` does the same between bursts of load.

use std::collections::BTreeMap;

use rackqual_gpu::Result;
use rackqual_gpu::units::{Exercise, Marks, Method, SCHEDULERS, Sheet, Tally, UnitTest, VOTERS};
use rackqual_model::observations::always;
use rackqual_model::record::Kind;
use rackqual_shared::wire::task::Awaits;
use rand::Rng;
use serde::{Deserialize, Serialize};

use crate::bench::Bench;

pub static WRONG: Kind<Wrong> = Kind::new("unit_wrong").showing(always);
/// Every SM gave the same result, and the host did not agree with it.
pub static DOUBTED: Kind<Doubted> = Kind::new("unit_doubted").showing(always);

const MOST_SMS_GIVEN: usize = 8;
/// The driver places blocks, and now and then puts two on one SM.
const TRIES_TO_REACH_ALL: usize = 3;
/// Each gives the cells of a shared memory to other SMs.
const SECOND_OPINIONS: u64 = 3;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Selection {
    pub left_out: Vec<String>,
    pub cases: u32,
    pub key: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strain {
    Idle,
    Hot,
    /// With the seconds of a pulse and its pause.
    Pulsed(f64),
}

#[derive(Serialize, Deserialize)]
pub struct Wrong {
    pub test: String,
    pub key: u64,
    pub cases: u32,
    pub strain: Strain,
    pub sm_count: u32,
    /// The first few.
    pub sms: Vec<WrongSm>,
}

#[derive(Serialize, Deserialize)]
pub struct WrongSm {
    pub sm: u32,
    pub count: u32,
    /// Each has a bit for every one that is known to have been wrong.
    pub schedulers: u32,
    pub lanes: u32,
    pub bits: u64,
    pub first: Slip,
    pub is_wrong_in_l2: bool,
}

/// One wrong result.
#[derive(Serialize, Deserialize)]
pub struct Slip {
    /// The instruction and its operands, or a place in a memory.
    pub source: String,
    pub expected: u64,
    pub observed: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Doubted {
    pub test: String,
    pub first: Slip,
}

pub struct Exam {
    sheet: Sheet,
    /// Where the SMs' answer first parts from the host's, and the host's.
    doubt: Option<(u32, u64)>,
    /// Voters that were outvoted, and so were wrong even if they never are again.
    dissenters: Vec<WrongSm>,
}

pub struct Sat {
    pub is_right: bool,
    /// The share of all schedulers that took part.
    pub reached: f64,
    /// The share of its memory that a march covered.
    pub share: Option<f64>,
    pub seconds: f64,
}

impl Selection {
    /// Those that are wanted, and that this GPU and its driver can run.
    pub fn tests(&self, bench: &mut Bench) -> Result<Vec<&'static UnitTest>> {
        bench.controller.step("loading the unit tests", 0.0, Awaits::Software)?;
        let mut tests = bench.gpu.unit_tests()?;
        tests.retain(|test| self.left_out.iter().all(|name| name != test.name));
        Ok(tests)
    }

    pub fn next_key(&self, bench: &mut Bench) -> u64 {
        self.key.unwrap_or_else(|| bench.random.random()).into()
    }
}

fn exercise(bench: &mut Bench, sheet: &Sheet, is_poll: bool, strain: Strain) -> Result<Marks> {
    let pulse_seconds = if let Strain::Pulsed(seconds) = strain { Some(seconds) } else { None };
    bench.gpu.exercise(&Exercise { sheet, is_poll, pulse_seconds, mutant: None })
}

impl Exam {
    pub fn set(bench: &mut Bench, sheet: Sheet) -> Result<Self> {
        let mut exam = Self { sheet, doubt: None, dissenters: Vec::new() };
        if exam.sheet.needs_a_vote() {
            exam.poll(bench)?;
        }
        Ok(exam)
    }

    pub fn test(&self) -> &'static UnitTest {
        self.sheet.test
    }

    fn poll(&mut self, bench: &mut Bench) -> Result<()> {
        let marks = exercise(bench, &self.sheet, true, Strain::Idle)?;
        self.doubt = self.sheet.adopt(&marks.ballots);
        for (sm, place, bits) in marks.dissent() {
            let (source, expected) =
                (self.sheet.describe(place), self.sheet.answers[place as usize]);
            let first = Slip { source, expected, observed: expected ^ bits };
            let [count, schedulers, lanes] = [1, 0, 0];
            self.dissenters.push(WrongSm {
                sm,
                count,
                schedulers,
                lanes,
                bits,
                first,
                is_wrong_in_l2: false,
            });
        }
        Ok(())
    }

    /// Observes whatever was wrong.
    pub fn sit(&mut self, bench: &mut Bench, strain: Strain) -> Result<Sat> {
        let (sm_count, test) = (bench.gpu.info().sm_count, self.test());
        let mut sat = Sat { is_right: true, reached: 0.0, share: None, seconds: 0.0 };
        let (mut done, mut wrong) = (Vec::new(), BTreeMap::new());
        for _ in 0..TRIES_TO_REACH_ALL {
            let marks = exercise(bench, &self.sheet, false, strain)?;
            let schedulers = marks.add_schedulers(&mut done);
            sat.reached = f64::from(schedulers) / f64::from(sm_count * SCHEDULERS);
            (sat.share, sat.seconds) = (marks.share, sat.seconds + marks.seconds);
            self.gather(&marks, &mut wrong);
            if sat.reached >= 1.0 || !wrong.is_empty() {
                break;
            }
        }
        let took_part = done.iter().filter(|&&mask| mask != 0).count();
        if wrong.len() == took_part && took_part > VOTERS && self.all_agree(bench)? {
            wrong.clear();
        }
        // If other SMs then go wrong in its place, the first was only the messenger.
        if wrong.len() == 1 && test.reaches_out() && matches!(test.method, Method::March(_)) {
            for turn in 1..=SECOND_OPINIONS {
                let sheet =
                    Sheet::deal(test, self.sheet.key + turn * 0x9e37_79b9, self.sheet.cases);
                self.gather(&exercise(bench, &sheet, false, strain)?, &mut wrong);
            }
        }
        for dissenter in self.dissenters.drain(..) {
            wrong.entry(dissenter.sm).or_insert(dissenter);
        }
        sat.is_right = wrong.is_empty() && self.doubt.is_none();
        self.tell(bench, strain, wrong).map(|()| sat)
    }

    fn gather(&self, marks: &Marks, wrong: &mut BTreeMap<u32, WrongSm>) {
        for (sm, tally) in marks.wrong() {
            let Tally { expected, observed, place, .. } = tally;
            wrong.entry(sm).or_insert_with(|| WrongSm {
                sm,
                count: tally.wrong,
                schedulers: tally.wrong_schedulers,
                lanes: tally.wrong_lanes,
                bits: tally.wrong_bits,
                first: Slip { source: self.sheet.describe(place), expected, observed },
                is_wrong_in_l2: tally.is_wrong_in_l2 != 0,
            });
        }
    }

    /// Faults do not strike every SM alike. If all give one result, it is the host's that is in doubt.
    fn all_agree(&mut self, bench: &mut Bench) -> Result<bool> {
        if self.sheet.needs_a_vote() || self.sheet.answers.is_empty() {
            return Ok(false);
        }
        self.poll(bench)?;
        let again = exercise(bench, &self.sheet, false, Strain::Idle)?;
        Ok(self.doubt.is_some() && again.wrong().is_empty())
    }

    fn tell(&self, bench: &mut Bench, strain: Strain, wrong: BTreeMap<u32, WrongSm>) -> Result<()> {
        let Sheet { test, key, cases, ref answers, .. } = self.sheet;
        let test = test.name.into();
        if !wrong.is_empty() {
            let sm_count = wrong.len().try_into().unwrap_or(u32::MAX);
            let sms = wrong.into_values().take(MOST_SMS_GIVEN).collect();
            return bench.observe(WRONG.with(Wrong { test, key, cases, strain, sm_count, sms }));
        }
        let Some((place, expected)) = self.doubt else { return Ok(()) };
        let source = self.sheet.describe(place);
        let first = Slip { source, expected, observed: answers[place as usize] };
        bench.observe(DOUBTED.with(Doubted { test, first }))
    }
}
