//! What a GPU's samples and a burn-in's totals come to.

use rackqual_shared::wire::Observation;
use rackqual_shared::wire::load::Vitals;

use super::{Case, cases, net};
use crate::catalogue::{Code, NODE_STRESS, Subject};
use crate::journal::{Point, Timeline};
use crate::report::{Finding, Layer};
use crate::stats::Sorted;
use crate::units::Unit;

/// In an air-cooled node, the back row runs about ten degrees above the front.
const MOST_DEGREES_OVER_PEERS: f64 = 20.0;

pub fn timeline<'a>(case: Case<'a>) -> Option<&'a Timeline> {
    case.history.timelines.get(&(case.check.id, case.name().into()))
}

fn warm(case: Case) -> Option<Point> {
    timeline(case)?.main().fifths(1, 5)
}

/// A sender's kernel takes turns with the load, for some of the time.
fn also_sends(case: Case) -> bool {
    let mut senders = cases(case.history, Subject::Nic).filter_map(net::setup);
    case.check.id == NODE_STRESS
        && senders.any(|queue| case.gpu().is_some_and(|gpu| gpu.pci_address == queue.gpu))
}

fn rate_kept(case: Case) -> Option<f64> {
    let timeline = timeline(case)?;
    let course = if also_sends(case) { &timeline.mixed } else { timeline.main() };
    // In fewer samples, the GPU has not yet settled at its power limit.
    let [first, last] =
        [1, 4].map(|fifth| course.fifths(fifth, fifth + 1).filter(|_| course.points.len() >= 5));
    Some(last?.flops / first?.flops).filter(|share| share.is_finite())
}

/// The metric of this name, if it is one that is worked out from samples or totals.
pub fn derived(case: Case, name: &str) -> Option<f64> {
    let totals = || case.history.burn_in.of(case.name());
    match name {
        "burn_in_seconds" => Some(totals().seconds).filter(|&seconds| seconds > 0.0),
        "burn_in_dpa_rounds" => totals().dpa_rounds,
        "burn_in_frames" => totals().frames,
        "burn_in_rate" => Some(timeline(case)?.mixed.fifths(0, 5)?.flops),
        "stress_rate_kept" => rate_kept(case),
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

/// How the GPU stood, to follow a figure that missed.
pub fn conditions(case: Case) -> Option<String> {
    let hottest = timeline(case)?.hottest.map(|celsius| format!("up to {celsius} °C"));
    let means = [("stress_clock", Unit::Hertz), ("stress_power", Unit::Watts)]
        .map(|(name, unit)| Some(unit.show(derived(case, name)?)));
    let known: Vec<String> = means.into_iter().chain([hottest]).flatten().collect();
    Some(if known.is_empty() { String::new() } else { format!(", at {}", known.join(", ")) })
}

fn runs_hot(case: Case) -> Option<Finding> {
    let hottest = |case| Some(f64::from(timeline(case)?.hottest?));
    let (own, peers) = (hottest(case)?, case.peers().filter_map(hottest).collect::<Vec<_>>());
    let median = (peers.len() >= 2).then(|| Sorted::new(peers))??.median();
    let message = format!("it reached {own:.0} °C, and its peers {median:.0} °C");
    (own > median + MOST_DEGREES_OVER_PEERS)
        .then(|| case.finding(Code::RunsHot, message).by(Layer::Peers))
}

pub fn findings(case: Case) -> Vec<Finding> {
    let too_hot = case.observations().find_map(|observation| {
        let &Observation::TooHot(vitals @ Vitals(celsius, ..)) = observation else { return None };
        let at = celsius.map(|celsius| format!(" at {celsius} °C")).unwrap_or_default();
        let why = if vitals.has(Vitals::HARDWARE_THERMAL) {
            "the GPU's own protection had set in"
        } else {
            "that is gpu.stress.hottest"
        };
        Some(case.finding(Code::Overheating, format!("the load was stopped{at}: {why}")))
    });
    too_hot.into_iter().chain(runs_hot(case)).collect()
}

pub fn saw_it_through(case: Case) -> bool {
    let burn_in = &case.history.burn_in;
    burn_in.is_done() && burn_in.of(case.name()).missed_seconds == 0.0
}

pub fn time_so_far(case: Case) -> String {
    let (burn_in, show) = (&case.history.burn_in, |seconds| Unit::Seconds.show(seconds));
    match &burn_in.last {
        None => "the burn-in has not finished its first phase".into(),
        Some(phase) if !burn_in.is_done() => format!(
            "the burn-in has done {}, with {} to go",
            show(burn_in.seconds),
            show(phase.seconds_left)
        ),
        Some(_) if burn_in.of(case.name()).missed_seconds == 0.0 => {
            "the burn-in gave it no load".into()
        }
        Some(_) => {
            format!("it missed {} of the burn-in", show(burn_in.of(case.name()).missed_seconds))
        }
    }
}
