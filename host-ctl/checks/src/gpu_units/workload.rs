//! Each unit test in turn, on a GPU that does nothing else.

use std::sync::mpsc::{self, Receiver};
use std::thread;

use rackqual_gpu::Result;
use rackqual_gpu::units::{Family, Sheet};
use rackqual_model::record::Kind;
use rackqual_shared::wire::Failure;

use super::Units;
use super::exam::{Exam, Strain};
use crate::bench::Bench;

/// The names of the tests that ran, whatever they found.
pub static COVERED: Kind<Vec<String>> = Kind::new("units_covered");

const SHEETS_AHEAD: usize = 16;

/// Each with its metric, and in words.
pub const MEMORIES: [(Family, &str, &str); 4] = [
    (Family::Registers, "registers_tested", "each SM's register file"),
    (Family::SharedMemory, "shared_memory_tested", "each SM's shared memory"),
    (Family::L1, "l1_tested", "each SM's L1 cache"),
    (Family::L2, "l2_tested", "the L2 cache"),
];

pub fn run(bench: &mut Bench, Units { selection, passes }: &Units) -> Result<()> {
    let start = bench.gpu.clock();
    let tests = selection.tests(bench)?;
    let keys: Vec<u64> = (0..*passes).map(|_| selection.next_key(bench)).collect();
    let turns = tests.iter().flat_map(|&test| keys.iter().map(move |&key| (test, key)));
    // The host works out the next answers while the GPU is at the last.
    let reached = thread::scope(|scope| {
        let (dealer, sheets) = mpsc::sync_channel(SHEETS_AHEAD);
        let mut all = turns.map(|(test, key)| Sheet::deal(test, key, selection.cases));
        let deal = move || all.try_for_each(|sheet| dealer.send(sheet)).is_ok();
        thread::Builder::new().spawn_scoped(scope, deal).map_err(Failure::software)?;
        sit_all(bench, sheets, tests.len() * keys.len())
    })?;
    bench.observe(COVERED.with(tests.iter().map(|test| test.name.into()).collect()))?;
    bench.report_value("unit_tests_run", tests.len() as f64)?;
    // A simulated GPU takes no time over them.
    let seconds = Some(bench.gpu.clock() - start).filter(|&seconds| seconds > 0.0);
    seconds.map_or(Ok(()), |seconds| bench.report_value("unit_tests_seconds", seconds))?;
    reached.map_or(Ok(()), |share| bench.report_value("unit_schedulers_reached", share))
}

/// Gives the least share of the schedulers that a test reached. A test that went wrong is not run again.
fn sit_all(bench: &mut Bench, sheets: Receiver<Sheet>, count: usize) -> Result<Option<f64>> {
    let (mut reached, mut last) = (None, None);
    for index in 0..count {
        let sheet = sheets.recv().map_err(Failure::software)?;
        let test = sheet.test;
        if last == Some((test.name, false)) {
            continue;
        }
        bench.progress(test.name, index as f64 / count as f64)?;
        let sat = Exam::set(bench, sheet)?.sit(bench, Strain::Idle)?;
        let is_first = last.replace((test.name, sat.is_right)).is_none_or(|it| it.0 != test.name);
        if sat.is_right {
            reached = Some(sat.reached.min(reached.unwrap_or(f64::MAX)));
        }
        let memory = MEMORIES.iter().find(|row| row.0 == test.family && is_first);
        if let Some(((_, name, _), share)) = memory.zip(sat.share) {
            bench.report_value(name, share)?;
        }
    }
    Ok(reached)
}
