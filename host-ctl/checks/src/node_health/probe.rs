//! Taking one reading, in a worker that creates no CUDA context.

use rackqual_gpu::Result;
use rackqual_model::job::Answer;
use rackqual_model::journal::{Event, History, Reading};
use rackqual_model::kernel_log::Collector;
use rackqual_model::record::Kind;
use rackqual_shared::wire::task::Awaits;
use rackqual_shared::wire::{Name, Sign};
use serde::{Deserialize, Serialize};

use crate::bench::HostBench;

/// A GPU's PCI address, and the count of the run's earlier readings.
pub static GPU: Kind<(Name, u32)> = Kind::new("read_gpu");
pub static REST: Kind<Question> = Kind::new("read_node");
pub static SIGN: Kind<Sign> = Kind::new("sign");

/// About all of the node that is not a GPU.
#[derive(Serialize, Deserialize)]
pub struct Question {
    /// The sequence number of the first kernel line that is wanted.
    pub from_line: u64,
    pub earlier_readings: u32,
    /// Older lines are marked as old. `None` if every line is new since the last reading.
    pub lookback_seconds: Option<f64>,
}

pub fn gpu(bench: &mut HostBench, (address, earlier): &(Name, u32)) -> Result<()> {
    start_the_driver(bench)?;
    report(bench, bench.platform.node.examine_gpu(address, *earlier))
}

pub fn rest(bench: &mut HostBench, question: &Question) -> Result<()> {
    start_the_driver(bench)?;
    report(bench, bench.platform.node.examine_node(question.from_line, question.earlier_readings))
}

/// It may be slow to start, but once it has, a GPU that does not answer has hung.
fn start_the_driver(bench: &mut HostBench) -> Result<()> {
    bench.platform.node.start_management();
    bench.controller.step("the driver", 0.0, Awaits::Hardware)
}

pub fn report(bench: &mut HostBench, signs: Vec<Sign>) -> Result<()> {
    signs.into_iter().try_for_each(|sign| bench.controller.observe(SIGN.with(sign)))
}

pub fn summarise(answers: &[Answer], _: &History) -> std::result::Result<Option<Event>, String> {
    Ok(answers.first().map(|answer| Event::Health(reading(answer))))
}

fn reading(answer: &Answer) -> Reading {
    let lookback = answer.work.get(&REST).and_then(|question| question.lookback_seconds);
    let (mut reading, mut log) = (Reading::default(), Collector::default());
    for sign in answer.observations.iter().filter_map(|observation| observation.get(&SIGN)) {
        reading.add(sign);
        if let Sign::Line { age_seconds, text, .. } = sign {
            log.take(text, lookback.is_some_and(|seconds| *age_seconds > seconds));
        }
    }
    let failure = answer.outcome.clone().err();
    Reading { device: answer.part.clone(), lines: log.finish().lines, failure, ..reading }
}
