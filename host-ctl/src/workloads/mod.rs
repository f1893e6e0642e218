//! The checks' measurements. They run in a worker, on any [`Gpu`], and neither print nor judge.

mod crew;
mod hbm;
mod host_copy;
mod latency;
mod memory;
mod puts;
mod queue;
mod stress;

use std::fmt::Display;
use std::time::Duration;

use rackqual_gpu::pattern::{Pattern, Shape, WORD_BYTES};
use rackqual_gpu::{Buffer, Gpu, Mismatch, Op, Result, Span};
use rackqual_shared::wire::peers::{Sampling, Token};
use rackqual_shared::wire::{
    Failure, Job, Metric, Miscompare, Observation, Reply, Series, Work, clip,
};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

pub use self::puts::PUT_HOST_BYTES;
pub use self::stress::LOADING_CUBLAS;
use crate::stats::Sorted;

/// Buffers are cut in multiples of this, which keeps every access aligned.
const GRAIN_BYTES: u64 = 4096;

/// A workload's line to whoever started it. An error means that the job is cancelled.
pub trait Controller {
    fn send(&mut self, reply: &Reply) -> Result<()>;

    /// Waits for the other GPUs on the same job, and gives the least of everyone's values.
    fn least(&mut self, value: f64) -> Result<f64>;

    /// Waits for the rest of a crew.
    fn meet(&mut self, token: Token) -> Result<Meeting>;
}

pub struct Meeting {
    /// How many came.
    pub count: u32,
    pub least: f64,
    /// Each rank's token, unless they are values.
    pub offers: Vec<Token>,
}

impl Meeting {
    pub fn of(mut tokens: Vec<Token>) -> Self {
        let (count, mut least) = (u32::try_from(tokens.len()).unwrap_or(0), f64::MAX);
        tokens.retain(|token| {
            let Token::Value(value) = token else { return true };
            least = least.min(*value);
            false
        });
        Self { count, least, offers: tokens }
    }
}

pub fn run(job: &Job, gpu: &mut dyn Gpu, controller: &mut dyn Controller) -> Result<()> {
    let bench = &mut Bench { gpu, controller, random: Pcg64Mcg::seed_from_u64(job.seed) };
    let outcome = match &job.work {
        Work::HostCopy(parameters) => host_copy::alone(bench, parameters),
        Work::ContendedCopy(parameters) => host_copy::contended(bench, parameters),
        Work::Hbm(parameters) => hbm::run(bench, parameters),
        Work::Latency(parameters) => latency::run(bench, parameters),
        Work::Memory(parameters) => memory::run(bench, parameters),
        Work::Queue(parameters) => queue::run(bench, parameters),
        Work::Puts(parameters) => puts::run(bench, parameters),
        Work::PeerPuts(parameters, peer) => puts::to_peer(bench, parameters, peer),
        Work::Stress(parameters) => stress::run(bench, parameters),
        Work::Wiring => {
            let wiring = bench.gpu.sharing().wiring();
            bench.observe(Observation::Wiring(wiring))
        }
        Work::Crew(parameters) => crew::run(bench, parameters),
        Work::ExactHost { tests, sampling } => host_copy::exact(bench, *tests, sampling),
        Work::ExactHbm(sampling) => hbm::exact(bench, sampling),
        _ => Err(Failure::software("that work is not for a GPU")),
    };
    bench.gpu.release_all();
    outcome
}

struct Bench<'a> {
    gpu: &'a mut dyn Gpu,
    controller: &'a mut dyn Controller,
    random: Pcg64Mcg,
}

impl Bench<'_> {
    /// Differs in every word from every earlier pattern, so stale data never compares clean.
    fn fresh_pattern(&mut self) -> Pattern {
        Shape::Random { key: self.random.random() }.into()
    }

    fn progress(&mut self, step: impl Display, done: f64) -> Result<()> {
        self.controller.send(&Reply::Progress { step: clip(step), done })
    }

    fn mismatch(&mut self, ops: &[Op]) -> Result<Option<Mismatch>> {
        Ok(self.gpu.run_in_order(ops)?.iter().find_map(|outcome| outcome.mismatch))
    }

    /// Lets time pass without falling silent.
    fn wait(&mut self, what: &str, seconds: f64, done: f64) -> Result<()> {
        let mut left = Duration::try_from_secs_f64(seconds).map_err(Failure::software)?;
        while !left.is_zero() {
            self.progress(format_args!("{what}: {} s to wait", left.as_secs()), done)?;
            let nap = left.min(Duration::from_millis(100));
            std::thread::sleep(nap);
            left -= nap;
        }
        Ok(())
    }

    fn observe(&mut self, observation: Observation) -> Result<()> {
        self.controller.send(&Reply::Observed(observation))
    }

    fn report_value(&mut self, name: impl Display, value: f64) -> Result<()> {
        self.observe(Observation::Metric(Metric { name: clip(name), value, spread: None }))
    }

    fn report_statistic(&mut self, name: impl Display, value: f64, of: &Sorted) -> Result<()> {
        self.observe(Observation::Metric(Metric {
            name: clip(name),
            value,
            spread: Some(of.spread()),
        }))
    }

    fn report_median(&mut self, name: &str, samples: &[f64]) -> Result<()> {
        let samples = sorted(name, samples)?;
        self.report_statistic(name, samples.median(), &samples)
    }

    /// `rates` has one for each copy, and any beyond those asked for are left out.
    fn report_sampled(&mut self, name: &str, rates: &[f64], sampling: &Sampling) -> Result<()> {
        let sample = |copies: &[f64]| {
            copies.len() as f64 / copies.iter().map(|rate| rate.recip()).sum::<f64>()
        };
        let samples =
            rates.chunks_exact(sampling.loops.max(1) as usize).take(sampling.samples as usize);
        let samples = sorted(name, &samples.map(sample).collect::<Vec<_>>())?;
        self.report_statistic(name, centre(&samples, sampling), &samples)
    }

    fn report_percentiles(&mut self, name: &str, samples: &Sorted) -> Result<()> {
        [50, 99].into_iter().try_for_each(|percent| {
            self.report_statistic(
                format_args!("{name}_p{percent}"),
                samples.percentile(percent),
                samples,
            )
        })
    }

    fn report_series(&mut self, name: &str, points: &[(u64, f64)]) -> Result<()> {
        Series::in_parts(name, points).try_for_each(|part| self.observe(Observation::Series(part)))
    }
}

fn sorted(name: &str, samples: &[f64]) -> Result<Sorted> {
    Sorted::new(samples.iter().copied())
        .ok_or_else(|| Failure::software(format_args!("the GPU gave no usable times for {name}")))
}

fn centre(samples: &Sorted, sampling: &Sampling) -> f64 {
    if sampling.mean { samples.mean() } else { samples.median() }
}

fn miscompare(step: impl Display, span: Span, pattern: Pattern, found: Mismatch) -> Miscompare {
    let origin = pattern.index_of(found.observed).filter(|&word| word < span.bytes / WORD_BYTES);
    Miscompare {
        belongs_at: origin.map(|word| span.offset + word * WORD_BYTES),
        ..located(step, span, pattern.word(found.first_word), found)
    }
}

fn located(step: impl Display, span: Span, expected: u64, found: Mismatch) -> Miscompare {
    Miscompare {
        step: clip(step),
        words: found.words,
        offset: span.offset + found.first_word * WORD_BYTES,
        expected,
        observed: found.observed,
        bits: found.bits,
        belongs_at: None,
    }
}

/// Wrong bytes are blamed on the path to wherever they were found.
fn miscompare_in(span: Span, wrong: Miscompare) -> Observation {
    match span.buffer {
        Buffer::Host => Observation::LinkMiscompare(wrong),
        Buffer::Device(_) => Observation::MemoryMiscompare(wrong),
        Buffer::Peer | Buffer::Window(_) => Observation::PeerMiscompare(wrong),
    }
}

fn round_down(bytes: u64, multiple: u64) -> u64 {
    bytes - bytes % multiple
}
