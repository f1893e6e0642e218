//! What a GPU's samples under load come to. A burn-in is judged by the same functions.

use rackqual_judge::floors::{self, Floor};
use rackqual_judge::limits::{Basis, Bound};
use rackqual_judge::metrics::Miss;
use rackqual_judge::{Case, Rules};
use rackqual_model::codes::Code;
use rackqual_model::journal::{Course, Point, Timeline};
use rackqual_model::machine::healthy::{
    Healthy, MMA_BF16_RATE, WGMMA_BF16_RATE, tensor_work_per_cycle,
};
use rackqual_model::metric::Metric;
use rackqual_model::results::{CheckResult, Coverage, Finding, Layer};
use rackqual_model::stats::Sorted;
use rackqual_model::units::Unit;
use rackqual_shared::wire::load::{Conditions, Vitals};

use super::{PLAIN_WORK, TOO_HOT, WORK};
use crate::gpu_units;

/// In an air-cooled node, the back row runs about ten degrees above the front.
const MOST_DEGREES_OVER_PEERS: f64 = 20.0;
/// No passing disturbance explains a load that was slow for this long.
const UNDISTURBED_SECONDS: f64 = 60.0;

/// Of what an architecture should do in a cycle. Most have never been measured, so the floor is loose.
const PER_CYCLE_FLOOR: f64 = 0.4;
const PER_CYCLE_WARNING: f64 = 0.7;
/// Of that work at the highest clock. A healthy PCIe card's power limit can take a third of its clock.
const AT_TOP_CLOCK_WARNING: f64 = 0.5;
/// The default clocks of older cards are 86% of their highest.
const FREE_CLOCK_FLOOR: f64 = 0.75;

/// Of its own rate once warm.
pub const KEPT_FLOOR: f64 = 0.9;
/// In fewer, the GPU has not yet settled at its power limit.
pub const LEAST_SAMPLES_OF_A_COURSE: usize = 5;
const BF16_RATE: &str = "stress_bf16_rate";
const FP8_RATE: &str = "stress_fp8_rate";
pub const PER_CYCLE: &str = "stress_bf16_per_cycle";

pub struct StressRules;

impl Rules for StressRules {
    fn derive(&self, case: Case, metric: &Metric) -> Option<f64> {
        from_samples(case, &metric.name)
    }

    fn floor(&self, case: Case, metric: &Metric) -> Option<Floor> {
        let by_wgmma = timeline(case).is_some_and(|it| it.has_wgmma);
        let usual = tensor_work_per_cycle(case.part.gpu()?, by_wgmma || metric.name == FP8_RATE);
        let reference = if by_wgmma { WGMMA_BF16_RATE } else { MMA_BF16_RATE };
        if let Some(floor) =
            floors::of_model(case, reference, None).filter(|_| metric.name == BF16_RATE)
        {
            return Some(floor);
        }
        match metric.name.as_str() {
            PER_CYCLE => Some(Floor {
                bound: Bound::new(PER_CYCLE_FLOOR, usual, Basis::Architecture),
                warning_below: Some(usual * PER_CYCLE_WARNING),
            }),
            name @ (BF16_RATE | FP8_RATE) => {
                let usual = if name == FP8_RATE { usual * 2.0 } else { usual };
                let hertz = f64::from(case.conditions().top_megahertz?) * 1e6;
                let at_top = usual * f64::from(case.part.gpu()?.sm_count) * hertz;
                Some(Floor {
                    bound: Bound::new(PER_CYCLE_FLOOR, at_top, Basis::Architecture),
                    warning_below: Some(at_top * AT_TOP_CLOCK_WARNING),
                })
            }
            "stress_free_clock" => {
                Some(Bound::fixed(FREE_CLOCK_FLOOR, Layer::Derived, "of its highest clock").into())
            }
            _ => None,
        }
    }

    fn wrong_results(&self, case: Case) -> Vec<Finding> {
        gpu_units::rules::findings(case)
    }

    fn examine(&self, case: Case, result: &mut CheckResult) {
        result.findings.extend(low_power_limit(case));
        result.findings.extend(overheating(case));
        result.findings.extend(hotter_than_peers(case).or_else(|| at_thermal_limit(case)));
        result.coverage = newer_tensor_paths(case, result);
        result.timeline = timeline(case).map(|it| it.main().points.clone()).unwrap_or_default();
    }

    fn blame(&self, case: Case, miss: Miss) -> Vec<Finding> {
        if miss.code == Code::ThermalThrottle {
            return vec![miss.with(case, &(conditions(case).unwrap_or_default() + &margin(case)))];
        }
        vec![match conditions(case) {
            Some(conditions) => miss.with(case, &conditions),
            None => miss.with_a_count(case),
        }]
    }

    fn is_comparable(&self, case: Case, metric: &Metric) -> bool {
        metric.name != BF16_RATE
            || case.part.gpu().is_some_and(|gpu| !gpu.has_wgmma())
            || timeline(case).is_some_and(|timeline| timeline.has_wgmma)
    }

    fn may_be_disturbed(&self, case: Case) -> bool {
        let all = case.work(&WORK).map(|work| &work.stress).chain(case.work(&PLAIN_WORK));
        let mut lengths = all.map(|it| it.loads.iter().map(|load| load.1).sum::<f64>());
        // A GPU that fades would cool down in the pause, and look well at first.
        let has_faded = from_samples(case, "stress_rate_kept").is_some_and(|it| it < KEPT_FLOOR);
        lengths.all(|seconds| seconds < UNDISTURBED_SECONDS)
            && (!has_faded || case.conditions().other_processes > 0)
    }
}

/// After Hopper, only cuBLASLt reaches the instructions that training uses.
fn newer_tensor_paths(case: Case, result: &CheckResult) -> Option<Coverage> {
    case.part.gpu().filter(|gpu| gpu.has_newer_tensor_paths() && case.check.id == super::ID)?;
    case.work(&WORK).next()?;
    let was_run = |(name, _): &(&str, _)| result.metrics.iter().any(|metric| metric.name == *name);
    let paths = [("cublas_bf16_rate", "cublas-bf16"), ("cublas_fp8_rate", "cublas-fp8")];
    let (covered, rest): (Vec<_>, Vec<_>) = paths.into_iter().partition(was_run);
    let why = |(_, path)| format!("{path} (it takes the load cublas, and cuBLASLt)");
    Some(Coverage {
        covered: covered.into_iter().map(|(_, path)| path.into()).collect(),
        not_covered: rest.into_iter().map(why).collect(),
        without_a_test: &[],
    })
}

pub fn timeline<'a>(case: Case<'a>) -> Option<&'a Timeline> {
    case.history.timelines.get(&(case.check.id, case.name().into()))
}

fn warm(case: Case) -> Option<Point> {
    timeline(case)?.main().fifths(1, 5)
}

pub fn rate_kept(course: &Course) -> Option<f64> {
    let is_long_enough = course.points.len() >= LEAST_SAMPLES_OF_A_COURSE;
    let [first, last] =
        [1, 4].map(|fifth| course.fifths(fifth, fifth + 1).filter(|_| is_long_enough));
    Some(last?.flops / first?.flops).filter(|share| share.is_finite())
}

fn from_samples(case: Case, name: &str) -> Option<f64> {
    match name {
        "stress_rate_kept" => rate_kept(timeline(case)?.main()),
        PER_CYCLE => {
            let gpu = case.part.gpu().filter(|gpu| gpu.has_bf16())?;
            let samples = timeline(case)?.tensor.points.iter();
            let work =
                samples.filter_map(|it| Some(it.flops / it.hertz? / f64::from(gpu.sm_count)));
            work.filter(|work| work.is_finite()).reduce(f64::max).map(f64::round)
        }
        "stress_free_clock" => {
            let top = case.conditions().top_megahertz.filter(|&top| top > 0)?;
            Some(f64::from(timeline(case)?.free_megahertz?) / f64::from(top))
        }
        "stress_power" => warm(case)?.watts,
        "stress_power_share" => {
            Some(warm(case)?.watts? / f64::from(timeline(case)?.watts_limit?.max(1)))
        }
        "stress_clock" => warm(case)?.hertz,
        "stress_temperature" => timeline(case)?.hottest.map(Into::into),
        "thermal_throttle_samples" => Some(timeline(case)?.slowed?[0] as f64),
        "power_brake_samples" => Some(timeline(case)?.slowed?[1] as f64),
        _ => None,
    }
}

/// The GPU's clock, power and temperature, to follow a figure that missed.
fn conditions(case: Case) -> Option<String> {
    let hottest = timeline(case)?.hottest.map(|celsius| format!("up to {celsius} °C"));
    let means = [("stress_clock", Unit::Hertz), ("stress_power", Unit::Watts)]
        .map(|(name, unit)| Some(unit.show(from_samples(case, name)?)));
    let known: Vec<String> = means.into_iter().chain([hottest]).flatten().collect();
    Some(if known.is_empty() { String::new() } else { format!(", at {}", known.join(", ")) })
}

/// Under its default, or under the limit that its model's healthy figures are for.
fn low_power_limit(case: Case) -> Option<Finding> {
    let (limit, usual) = case.conditions().lowered_watts.or_else(|| {
        let (limit, usual) = (timeline(case)?.watts_limit?, Healthy::of(case.part.gpu()?)?.watts);
        (limit < usual).then_some((limit, usual))
    })?;
    let message = format!("its power limit is {limit} W, and its default {usual} W");
    Some(case.finding(Code::PowerLimitLow, message))
}

/// The core's temperature alone may look harmless, when another sensor has reached its limit.
fn margin(case: Case) -> String {
    let Conditions { thermal_margin, memory_celsius, .. } = case.conditions();
    let margin =
        thermal_margin.map(|it| format!("; its least margin to a sensor's limit was {it} °C"));
    let memory = memory_celsius.map(|it| format!("; its memory's sensor read {it} °C"));
    margin.into_iter().chain(memory).collect()
}

/// Such a GPU is slowed in some runs and not in others, so its clock alone would let it pass in silence.
fn at_thermal_limit(case: Case) -> Option<Finding> {
    case.conditions().is_at_thermal_limit().then(|| {
        let at = conditions(case).unwrap_or_default();
        case.finding(Code::RunsHot, format!("it reached its thermal limit{at}{}", margin(case)))
    })
}

fn hotter_than_peers(case: Case) -> Option<Finding> {
    let hottest = |case| Some(f64::from(timeline(case)?.hottest?));
    // A GPU whose load was cut short never warmed up.
    let was_loaded = |peer: &Case| peer.jobs().all(|it| it.has_not_failed() && !it.saw_a_fault());
    let peers = Vec::from_iter(case.peers().filter(was_loaded).filter_map(hottest));
    let own = hottest(case)?;
    let median = (peers.len() >= 2).then(|| Sorted::new(peers))??.median();
    let message = format!("it reached {own:.0} °C, and its peers {median:.0} °C");
    (own > median + MOST_DEGREES_OVER_PEERS)
        .then(|| case.finding(Code::RunsHot, message).by(Layer::Peers))
}

fn overheating(case: Case) -> Option<Finding> {
    let vitals @ Vitals(celsius, ..) = *case.seen(&TOO_HOT).next()?;
    let at =
        celsius.map(|celsius| format!(" at {celsius} °C on the core's sensor")).unwrap_or_default();
    let why = if vitals.has(Vitals::HARDWARE_THERMAL) {
        "the GPU's own protection had set in"
    } else {
        "that is gpu.stress.hottest"
    };
    Some(
        case.finding(Code::Overheating, format!("the load was stopped{at}: {why}{}", margin(case))),
    )
}
