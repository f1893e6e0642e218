//! Load on a GPU, and for a burn-in on its host link too, in short slices that are each checked.

use std::time::{Duration, Instant};

use rackqual_gpu::pattern::{Pattern, Shape};
use rackqual_gpu::{Loaded, Op, Result, Slice, Span, Unit, Wrong};
use rackqual_model::observations::{
    CONDITIONS, LINK_MISCOMPARE, MEMORY_MISCOMPARE, SAMPLES, WRONG_SUMS,
};
use rackqual_shared::wire::load::{Load, Vitals};
use rackqual_shared::wire::task::Awaits;
use rackqual_shared::wire::{Failure, FailureKind, WrongSums, clip};
use rand::Rng;

use super::rota::Rota;
use super::rules::LEAST_SAMPLES_OF_A_COURSE;
use super::sampler::Sampler;
use super::settling::{LIBRARY_TOLERANCE, OWN_TOLERANCE, Settling};
use super::{BY_THE_GPU, TOO_HOT, Work};
use crate::bench::{Bench, GRAIN_BYTES, miscompare, round_down};

/// Far beyond any L2 cache, and leaves room for a sender on the same GPU.
const MOST_BYTES: u64 = 2 << 30;
/// The host buffer is cut in this many, and the relays move on to others with each slice.
const HOST_PIECES: u64 = 32;
const LEAST_SLICE_SECONDS: f64 = 1e-4;
/// Slices do not add up to a second exactly.
const SAMPLE_SECONDS: f64 = 0.95;
/// A load that may end early has shorter samples, since its course is judged only from five of them.
const SHORT_SAMPLE_SECONDS: f64 = 0.55;
const LEAST_PULSES: f64 = 8.0;
const LEAST_BURST_SECONDS: f64 = 0.01;
const FULL_POWER: f64 = 0.98;
const WATCH_EVERY_SECONDS: f64 = 0.5;
/// Even a load that ends at once then has a reading of its thermal margin, taken when it was hot.
const SHORT_WATCH_SECONDS: f64 = 0.19;
const PROGRESS_EVERY: Duration = Duration::from_millis(50);

struct Rig<'a> {
    job: &'a Work,
    rota: Rota,
    settling: Settling,
    memory: Span,
    key: u64,
    /// The two ends of each relay.
    ends: [[Span; 2]; 2],
    slices: u64,
    seconds: f64,
    /// The time that earlier loads were spared, by ending early.
    spared: f64,
    /// The most that took part in any slice.
    sms: usize,
    /// On the GPU's clock, until full power is reached.
    started: Option<f64>,
    spoke: Instant,
    /// The seconds of load when its conditions were last read.
    watched_at: f64,
    was_hot: bool,
    was_at_its_limit: bool,
}

enum Held {
    /// This GPU has no such load.
    Absent,
    /// Something was wrong or too hot, which voids the load's rates.
    Stopped,
    Done(Loaded),
}

pub fn run(bench: &mut Bench, work: &Work) -> Result<()> {
    let job = &work.stress;
    bench.wait("its turn in the stagger", job.delay_seconds, 0.0)?;
    let mut rig = Rig::new(bench, work)?;
    let (mut first_run, mut unused_seconds) = (None, 0.0);
    for &(load, seconds) in &job.loads {
        let is_peak = load == Load::Tensor && bench.gpu.info().has_wgmma();
        let load = if is_peak { Load::PeakBf16 } else { load };
        match rig.hold(bench, load, seconds)? {
            Held::Absent => unused_seconds += seconds,
            Held::Stopped => return Ok(()),
            Held::Done(total) => {
                rig.spared += (seconds - total.seconds).max(0.0);
                report_rates(bench, load, &total)?;
                first_run.get_or_insert(load);
            }
        }
    }
    // A time that was asked for is owed, even if this GPU lacks some of the loads.
    if let Some(load) = first_run.filter(|_| unused_seconds > 0.0 && !work.may_end_early)
        && let Held::Stopped = rig.hold(bench, load, unused_seconds)?
    {
        return Ok(());
    }
    // The kernel writes back what it reads, and nothing has yet read its last writes.
    if rig.memory_is_wrong(bench, rig.memory, rig.pattern())? || rig.seconds == 0.0 {
        return Ok(());
    }
    if job.loads.iter().any(|&(load, _)| load != Load::Link && !is_of_cublas(load)) {
        let reached = rig.sms as f64 / f64::from(bench.gpu.info().sm_count);
        bench
            .report_value("stress_sms_reached", reached.min(rig.rota.reached.unwrap_or(reached)))?;
    }
    bench.report_value("stress_seconds", rig.seconds)
}

fn is_of_cublas(load: Load) -> bool {
    matches!(load, Load::Cublas | Load::CublasFp8)
}

fn has_unit_tests(load: Load) -> bool {
    matches!(load, Load::Units | Load::Sweep)
}

fn name(load: Load) -> &'static str {
    match load {
        Load::Mixed => "the mixed load",
        Load::Tensor | Load::PeakBf16 => "the tensor load",
        Load::PeakFp8 => "the FP8 load",
        Load::Units => "the unit tests under load",
        Load::Sweep => "the unit tests in pulses",
        Load::Pulsed => "the pulsed load",
        Load::Link => "the link's load",
        Load::MixedAndLink => "the mixed load with the link's",
        Load::Cublas | Load::CublasFp8 => "cuBLASLt's load",
    }
}

impl<'a> Rig<'a> {
    fn new(bench: &mut Bench, job: &'a Work) -> Result<Self> {
        let started = Some(bench.gpu.clock());
        bench.progress("allocating", 0.0)?;
        bench.gpu.give_back_memory();
        let bytes = round_down(MOST_BYTES.min(bench.gpu.free_bytes()? / 8), GRAIN_BYTES);
        if bytes < bench.gpu.info().l2_bytes {
            return Err(Failure::new(
                FailureKind::OutOfMemory,
                "there is no room for a load on memory",
            ));
        }
        let memory = bench.gpu.allocate(bytes)?;
        let piece = round_down(bench.gpu.host_buffer().bytes / HOST_PIECES, GRAIN_BYTES);
        let ends = bench.gpu.allocate(piece * 4)?;
        let ends = [[0, 1], [2, 3]].map(|relay| relay.map(|index| ends.part(index * piece, piece)));
        let mut rig = Self {
            job,
            rota: Rota::default(),
            settling: Settling::default(),
            memory,
            key: bench.random.random(),
            ends,
            slices: 0,
            seconds: 0.0,
            spared: 0.0,
            sms: 0,
            started,
            spoke: Instant::now(),
            watched_at: 0.0,
            was_hot: false,
            was_at_its_limit: false,
        };
        bench.gpu.run_in_order(&[Op::fill(memory, rig.pattern())])?;
        // The answers are agreed while the GPU is still cool.
        if bench.gpu.info().has_unit_tests()
            && job.stress.loads.iter().any(|&(load, _)| has_unit_tests(load))
        {
            rig.rota.prepare(bench, &job.units)?;
        }
        Ok(rig)
    }

    fn pattern(&self) -> Pattern {
        Shape::Random { key: self.key }.into()
    }

    fn hold(&mut self, bench: &mut Bench, load: Load, seconds: f64) -> Result<Held> {
        if has_unit_tests(load) && !bench.gpu.info().has_unit_tests() {
            return Ok(Held::Absent);
        }
        let asked = self.job.stress.hottest;
        let hottest = if asked == BY_THE_GPU { bench.gpu.info().hottest_celsius() } else { asked };
        let planned: f64 = self.job.stress.loads.iter().map(|(_, seconds)| seconds).sum();
        let sample = if self.job.may_end_early { SHORT_SAMPLE_SECONDS } else { SAMPLE_SECONDS };
        let (mut sampler, mut total) = (Sampler::new(load, sample), Loaded::default());
        self.settling.begin_load();
        self.rota.begin_load();
        // cuBLASLt's first slice has to load the library.
        let awaits = if is_of_cublas(load) { Awaits::Software } else { Awaits::Hardware };
        bench.controller.step(name(load), (self.seconds / planned).min(1.0), awaits)?;
        loop {
            let least = if has_unit_tests(load) { LEAST_BURST_SECONDS } else { 0.0 };
            let Some((slice, right)) =
                self.slice(bench, load, (seconds - total.seconds).max(least))?
            else {
                return Ok(Held::Absent);
            };
            total.seconds += slice.seconds;
            total.link_bytes += slice.link_bytes;
            total.work = std::array::from_fn(|unit| total.work[unit] + slice.work[unit]);
            let Vitals(celsius, ..) = slice.vitals;
            self.settling.add(&slice, hottest);
            let too_hot = celsius >= Some(hottest) || slice.vitals.has(Vitals::HARDWARE_THERMAL);
            self.watch(bench, too_hot || slice.vitals.has(Vitals::SOFTWARE_THERMAL))?;
            if too_hot {
                bench.observe(TOO_HOT.with(slice.vitals))?;
            }
            // Whether the rate fades is judged from the mixed load.
            let is_judged =
                load != Load::Mixed || sampler.count_with(&slice) >= LEAST_SAMPLES_OF_A_COURSE;
            let is_over = total.seconds >= seconds - LEAST_SLICE_SECONDS
                || is_judged && self.has_settled(load, total.seconds, seconds);
            // No test is left out, however short the time.
            let is_over = is_over && (!has_unit_tests(load) || self.rota.has_gone_round());
            let last = is_over || too_hot || !right;
            if let Some(samples) = sampler.add(&slice, last) {
                bench.observe(SAMPLES.with(samples))?;
            }
            if last {
                return Ok(if too_hot || !right { Held::Stopped } else { Held::Done(total) });
            }
            if self.spoke.elapsed() >= PROGRESS_EVERY {
                bench.progress(name(load), (self.seconds / planned).min(1.0))?;
                self.spoke = Instant::now();
            }
        }
    }

    fn has_settled(&self, load: Load, seconds: f64, planned: f64) -> bool {
        let is_enough = match load {
            Load::Units | Load::Sweep => true,
            // Its rate depends on where the slices cut the pulses.
            Load::Pulsed => seconds >= self.job.stress.pulse_seconds * LEAST_PULSES,
            Load::Cublas | Load::CublasFp8 => self.settling.is_rate_steady(LIBRARY_TOLERANCE),
            _ => self.settling.is_rate_steady(OWN_TOLERANCE),
        };
        let spared = self.spared + planned - seconds;
        self.job.may_end_early && is_enough && self.settling.is_heat_steady(spared)
    }

    /// Another process may come and go during a load, and heat is gone by the end of it.
    fn watch(&mut self, bench: &mut Bench, is_hot: bool) -> Result<()> {
        let is_newly_hot = is_hot && !std::mem::replace(&mut self.was_hot, true);
        let pause = if self.job.may_end_early { SHORT_WATCH_SECONDS } else { WATCH_EVERY_SECONDS };
        if !is_newly_hot && self.seconds < self.watched_at + pause {
            return Ok(());
        }
        self.watched_at = self.seconds;
        let Some(now) = bench.gpu.conditions() else { return Ok(()) };
        self.settling.note_margin(now.thermal_margin);
        let reached_its_limit =
            now.is_at_thermal_limit() && !std::mem::replace(&mut self.was_at_its_limit, true);
        if is_hot || reached_its_limit || now.other_processes > 0 {
            bench.observe(CONDITIONS.with(now))?;
        }
        Ok(())
    }

    /// With whether all of it was right. `None` if there is no such load here.
    fn slice(
        &mut self,
        bench: &mut Bench,
        load: Load,
        seconds: f64,
    ) -> Result<Option<(Loaded, bool)>> {
        let (host, piece) = (bench.gpu.host_buffer(), self.ends[0][0].bytes);
        let relay = |(index, [first, last]): (u64, [Span; 2])| {
            [first, host.part((self.slices * 2 + index) % HOST_PIECES * piece, piece), last]
        };
        let on_link = matches!(load, Load::Link | Load::MixedAndLink);
        let relays: Vec<[Span; 3]> = (0..).zip(self.ends).map(relay).filter(|_| on_link).collect();
        let cargo: Vec<Pattern> = relays.iter().map(|_| bench.fresh_pattern()).collect();
        if on_link {
            let lay = |(&[first, _, last], &pattern): (&[Span; 3], &Pattern)| {
                [Op::fill(first, pattern), Op::fill(last, pattern.inverse())]
            };
            bench.gpu.run_in_order(&relays.iter().zip(&cargo).flat_map(lay).collect::<Vec<_>>())?;
        }

        let slice = Slice {
            load,
            seconds,
            pulse_seconds: match load {
                Load::Sweep => self.rota.pulse_seconds(),
                _ => self.job.stress.pulse_seconds,
            },
            memory: self.memory,
            key: self.key,
            relays: &relays,
            planted: None,
            cublas_follows: self.job.stress.loads.iter().any(|&(load, _)| is_of_cublas(load)),
        };
        let Some(mut loaded) = bench.gpu.stress(&slice)? else { return Ok(None) };
        if loaded.seconds <= 0.0 {
            return Err(Failure::software("the GPU gave no usable time for its load"));
        }
        let mut right = loaded.wrong.is_empty();
        if has_unit_tests(load) {
            let pulses = load == Load::Sweep;
            let tested = self.rota.take_turns(bench, &self.job.units, loaded.seconds, pulses)?;
            (loaded.seconds, right) = (loaded.seconds + tested.0, right && tested.1);
        }
        (self.slices, self.seconds, self.sms) =
            (self.slices + 1, self.seconds + loaded.seconds, self.sms.max(loaded.sms));
        let at_full_power = loaded
            .vitals
            .1
            .zip(loaded.watts_limit)
            .is_some_and(|(watts, limit)| f64::from(watts) >= f64::from(limit) * FULL_POWER);
        if let Some(started) = self.started.take_if(|_| at_full_power) {
            bench.report_value("stress_power_rise", bench.gpu.clock() - started)?;
        }

        self.blame(bench, load, &loaded.wrong)?;
        for (&relay, &pattern) in relays.iter().zip(&cargo) {
            right &= self.arrived(bench, relay, pattern)?;
        }
        Ok(Some((loaded, right)))
    }

    /// An SM that read a word which is wrong in memory did nothing wrong itself.
    fn blame(&self, bench: &mut Bench, load: Load, all: &[Wrong]) -> Result<()> {
        let in_memory = all.iter().any(|wrong| wrong.unit == Unit::Hbm)
            && self.memory_is_wrong(bench, self.memory, self.pattern())?;
        for wrong in all.iter().filter(|wrong| !in_memory || wrong.unit != Unit::Hbm) {
            let unit = match wrong.unit {
                Unit::Tensor if is_of_cublas(load) => "cuBLASLt's product",
                Unit::Tensor => "the tensor cores",
                Unit::Fp32 => "FP32 arithmetic",
                Unit::Fp64 => "FP64 arithmetic",
                Unit::Hbm => "the count of wrong bits in its loads",
            };
            let [expected, observed] =
                [wrong.expected, wrong.observed].map(|value| clip(format_args!("{value:?}")));
            bench.observe(WRONG_SUMS.with(WrongSums {
                unit: clip(unit),
                sm: wrong.sm,
                count: wrong.count,
                expected,
                observed,
            }))?;
        }
        Ok(())
    }

    fn memory_is_wrong(&self, bench: &mut Bench, span: Span, pattern: Pattern) -> Result<bool> {
        let Some(found) = bench.mismatch(&[Op::compare(span, pattern)])? else { return Ok(false) };
        bench.observe(MEMORY_MISCOMPARE.with(miscompare(
            "a compare under load",
            span,
            pattern,
            found,
        )))?;
        Ok(true)
    }

    fn arrived(
        &self,
        bench: &mut Bench,
        [first, _, last]: [Span; 3],
        pattern: Pattern,
    ) -> Result<bool> {
        let Some(found) = bench.mismatch(&[Op::compare(last, pattern)])? else { return Ok(true) };
        bench.gpu.run_in_order(&[Op::fill(first, pattern), Op::fill(last, pattern)])?;
        if !self.memory_is_wrong(bench, first, pattern)?
            && !self.memory_is_wrong(bench, last, pattern)?
        {
            bench.observe(LINK_MISCOMPARE.with(miscompare(
                "copies to and from the host under load",
                last,
                pattern,
                found,
            )))?;
        }
        Ok(false)
    }
}

fn report_rates(bench: &mut Bench, load: Load, total: &Loaded) -> Result<()> {
    let [tensor, fp32, fp64, hbm] = total.work;
    let amounts: &[(&str, f64)] = match load {
        Load::Mixed => &[
            ("stress_mixed_rate", total.operations()),
            ("stress_fp32_rate", fp32),
            ("stress_fp64_rate", fp64),
            ("stress_hbm_rate", hbm),
        ],
        Load::Tensor | Load::PeakBf16 => &[("stress_bf16_rate", tensor)],
        Load::PeakFp8 => &[("stress_fp8_rate", tensor)],
        Load::CublasFp8 => &[("cublas_fp8_rate", tensor)],
        Load::Cublas => &[("cublas_bf16_rate", tensor)],
        Load::Link => &[("stress_link_rate", total.link_bytes as f64)],
        Load::Pulsed | Load::MixedAndLink | Load::Units | Load::Sweep => &[],
    };
    // A GPU before sm_80 does no BF16.
    let mut done = amounts.iter().filter(|(_, amount)| *amount > 0.0);
    done.try_for_each(|(name, amount)| bench.report_value(name, amount / total.seconds))
}
