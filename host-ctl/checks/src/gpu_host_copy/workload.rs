//! Rates across the host link, under nvbandwidth's names.

use rackqual_gpu::{Engine, Result};
use rackqual_model::observations::LINK_UNDER_LOAD;
use rackqual_model::stats::Sorted;
use rackqual_shared::wire::jobs;
use rackqual_shared::wire::peers::Sampling;

use super::relay::{Mode, Rates, Relay, SLICES, Staging};
use super::{HOST_PLACEMENT, metric_name};
use crate::Platform;
use crate::bench::{Bench, GRAIN_BYTES, round_down, sorted};

const ENGINES: [Engine; 2] = [Engine::Driver, Engine::Sm];

/// Whose figures a measurement gives.
#[derive(Clone, Copy, PartialEq)]
enum Company {
    Alone,
    Contended,
    /// The GPU is alone, and is also all the GPUs.
    Sole,
}

pub fn alone(bench: &mut Bench, platform: &Platform, parameters: &jobs::HostCopy) -> Result<()> {
    by_itself(bench, platform, parameters, Company::Alone)
}

pub fn sole(bench: &mut Bench, platform: &Platform, parameters: &jobs::HostCopy) -> Result<()> {
    by_itself(bench, platform, parameters, Company::Sole)
}

fn by_itself(
    bench: &mut Bench,
    platform: &Platform,
    parameters: &jobs::HostCopy,
    company: Company,
) -> Result<()> {
    bench.observe(HOST_PLACEMENT.with(bench.gpu.host_placement()))?;
    let staging = Staging::allocate(bench)?;
    measure(bench, platform, parameters, staging, company)?;
    if parameters.sweep { sweep(bench, staging) } else { Ok(()) }
}

pub fn contended(
    bench: &mut Bench,
    platform: &Platform,
    parameters: &jobs::HostCopy,
) -> Result<()> {
    let staging = Staging::allocate(bench)?;
    measure(bench, platform, parameters, staging, Company::Contended)
}

/// Each bit of `tests` is a metric, in the catalogue's order.
pub fn exact(bench: &mut Bench, tests: u16, sampling: &Sampling) -> Result<()> {
    let staging = Staging::allocate(bench)?;
    let bytes = match sampling.bytes {
        0 => round_down(staging.bytes() / SLICES, GRAIN_BYTES),
        bytes => bytes,
    };
    let copies = sampling.samples as usize * sampling.loops as usize;
    for first in (0..16).step_by(2).filter(|first| tests >> first & 3 != 0) {
        let [both_ways, sm, contended] = [2, 4, 8].map(|bit| first & bit != 0);
        let engine = ENGINES[usize::from(sm)];
        let mut trial = Trial::new(Mode { engine, both_ways, contended, repeats: true });
        let mut relay = Relay::start(bench, staging, bytes)?;
        relay.keeps_its_slices = sampling.bytes != 0;
        while !trial.settled {
            let fewest = trial.results(&[]).map(|(_, rates)| rates.len()).min().unwrap_or(0);
            bench.progress(trial.mode.metric(false), fewest as f64 / copies as f64)?;
            trial.step(bench, &mut relay)?;
            let enough = trial.results(&[]).all(|(_, rates)| rates.len() >= copies);
            trial.settled = if contended { bench.least(f64::from(enough))? > 0.0 } else { enough };
        }
        let spoiled = relay.finish(bench)?;
        trial
            .results(&spoiled)
            .try_for_each(|(name, rates)| bench.report_sampled(&name, rates, sampling))?;
    }
    Ok(())
}

impl Mode {
    pub(super) fn metric(self, to_host: bool) -> String {
        metric_name(self.contended, to_host, self.both_ways, self.engine == Engine::Sm)
    }
}

struct Trial {
    mode: Mode,
    rates: Rates,
    settled: bool,
}

impl Trial {
    fn new(mode: Mode) -> Self {
        Self { mode, rates: Rates::default(), settled: false }
    }

    fn step(&mut self, bench: &mut Bench, relay: &mut Relay) -> Result<()> {
        let rates = relay.step(bench, self.mode)?;
        self.rates.to_host.extend(rates.to_host);
        self.rates.to_device.extend(rates.to_device);
        Ok(())
    }

    /// Whether each direction is to the host, with its samples, leaving out any whose data came back wrong.
    fn directions(&self, spoiled: &[String]) -> impl Iterator<Item = (bool, &[f64])> {
        [(false, self.rates.to_device.as_slice()), (true, &self.rates.to_host)]
            .into_iter()
            .filter(|&(to_host, _)| !spoiled.contains(&self.mode.metric(to_host)))
    }

    /// The same under the metrics' names.
    fn results(&self, spoiled: &[String]) -> impl Iterator<Item = (String, &[f64])> {
        self.directions(spoiled).map(|(to_host, rates)| (self.mode.metric(to_host), rates))
    }
}

/// The modes take turns, so that a dip in the host's memory costs each of them a few samples
/// rather than one of them all.
fn measure(
    bench: &mut Bench,
    platform: &Platform,
    parameters: &jobs::HostCopy,
    staging: Staging,
    company: Company,
) -> Result<()> {
    let contended = company == Company::Contended;
    bench.progress("warm-up", 0.0)?;
    let mut relay =
        Relay::start(bench, staging, round_down(staging.bytes() / SLICES, GRAIN_BYTES))?;
    if let (false, Some(link)) = (contended, relay.link) {
        bench.observe(LINK_UNDER_LOAD.with(link))?;
    }
    // A verdict needs bytes from DRAM, but a site's thresholds for nvbandwidth need its figures.
    let repeats = platform.only_measures;
    let mode = |engine, both_ways| Mode { engine, both_ways, contended, repeats };
    let modes = ENGINES.map(|engine| [false, true].map(|both_ways| mode(engine, both_ways)));
    let mut trials: Vec<Trial> = modes.into_iter().flatten().map(Trial::new).collect();
    for round in 1..=parameters.max_rounds {
        for trial in trials.iter_mut().filter(|trial| !trial.settled) {
            let done = f64::from(round - 1) / f64::from(parameters.max_rounds);
            bench.progress(trial.mode.metric(false), done)?;
            trial.step(bench, &mut relay)?;
            let steady = |(_, rates): (String, &[f64])| {
                Sorted::new(rates.iter().copied())
                    .is_some_and(|rates| rates.uncertainty() <= parameters.tolerance)
            };
            trial.settled = round >= parameters.min_rounds && trial.results(&[]).all(steady);
            if contended {
                // Whoever stopped early would take its load away from the others.
                trial.settled = bench.least(f64::from(trial.settled))? > 0.0;
            }
        }
    }
    let spoiled = relay.finish(bench)?;
    let mut results = trials.iter().flat_map(|trial| trial.results(&spoiled));
    results.try_for_each(|(name, rates)| bench.report_median(&name, rates))?;
    for trial in trials.iter().filter(|_| company == Company::Sole) {
        let of_all = Mode { contended: true, ..trial.mode };
        for (to_host, rates) in trial.directions(&spoiled) {
            bench.report_median(&of_all.metric(to_host), rates)?;
        }
    }
    Ok(())
}

fn sweep(bench: &mut Bench, staging: Staging) -> Result<()> {
    let sizes = std::iter::successors(Some(GRAIN_BYTES), |size| size.checked_mul(2));
    for size in sizes.take_while(|&size| size <= staging.bytes()) {
        bench.progress(format_args!("copies of {} KiB", size >> 10), 1.0)?;
        let mut relay = Relay::start(bench, staging, size)?;
        let one_way = |engine| Mode { engine, both_ways: false, contended: false, repeats: false };
        let mut trials = ENGINES.map(one_way).map(Trial::new);
        for _ in 0..3 {
            trials.iter_mut().try_for_each(|trial| trial.step(bench, &mut relay))?;
        }
        let spoiled = relay.finish(bench)?;
        for (name, rates) in trials.iter().flat_map(|trial| trial.results(&spoiled)) {
            bench.report_series(&name, &[(size, sorted(&name, rates)?.median())])?;
        }
    }
    Ok(())
}
