//! The limit that a metric's rule asks of a part, when the site has set none.

use rackqual_model::catalogue::Subject;
use rackqual_model::codes::Code;
use rackqual_model::machine::accepted::Accepted;
use rackqual_model::machine::healthy::Healthy;
use rackqual_model::metric::{Metric, Rule};
use rackqual_model::results::{Finding, JudgedMetric, Layer, MetricStatus};
use rackqual_model::stats::Sorted;
use rackqual_model::units::Unit;

use crate::Case;
use crate::limits::{self, Basis, Bound, tighter};
use crate::metrics::best;

/// Of a model's healthy figure. A loss of a quarter fails, even on a chip that began 4% ahead.
const HEALTHY_FLOOR: f64 = 0.8;
/// Healthy GPUs of one model differ by about 2% in memory rate.
const SIBLING_MEMORY: f64 = 0.9;
/// The best samples of healthy host links agree within 4%.
const SIBLING_BEST_OF_LINK: f64 = 0.88;
/// Their medians differ by up to 15%, and more when both ways are busy.
const SIBLING_LINK: f64 = 0.8;
const SIBLING_LINK_BOTH_WAYS: f64 = 0.7;
/// A link's figure with a lower floor than this is of both ways at once.
const ONE_WAY_FLOOR: f64 = 0.5;
/// GPUs that contend for one path to the host may be served unevenly.
const SIBLING_CONTENDED: f64 = 0.5;
/// Bytes a second of traffic. With few SMs, as on an H20, they are the limit and the pins are not. Each SM
/// of an H200 has been measured at 35 GB/s, which clears every floor that this gives.
const MOST_OF_ONE_SM: f64 = 42e9;
/// A memory rate under this many times its loose floor is worth a warning.
const MEMORY_WARNING: f64 = 1.1;
/// A site's limit under this share of the default is probably in the wrong unit.
const LAX: f64 = 0.1;

/// A limit that comes from the hardware alone.
#[derive(Clone, Copy)]
pub struct Floor {
    pub bound: Bound,
    /// A loose floor has a band above it, in which a figure passes with a warning.
    pub warning_below: Option<f64>,
}

impl From<Bound> for Floor {
    fn from(bound: Bound) -> Self {
        Self { bound, warning_below: None }
    }
}

/// From the figure of this name that healthy GPUs of the part's model gave, or else that its vendor accepts.
pub fn of_model(case: Case, name: &str, peak: Option<f64>) -> Option<Floor> {
    if let Some(accepted) = case.part.gpu().and_then(Accepted::of) {
        return Some(
            Bound::new(Accepted::OF_UNLIKE_WORK, accepted.figure(name)?, Basis::Accepted).into(),
        );
    }
    let healthy = case.part.gpu().and_then(Healthy::of).filter(|_| !case.is_imported())?;
    Some(Bound::new(HEALTHY_FLOOR, healthy.figure(name, peak)?, Basis::Model).into())
}

fn floor(case: Case, metric: &Metric, peak: Option<f64>) -> Option<Floor> {
    if let Some(floor) = of_model(case, &metric.name, peak) {
        return Some(floor);
    }
    let Rule::Memory { floor: Some(share), payload } = metric.rule else {
        return case.rules.floor(case, metric);
    };
    let of_sms =
        f64::from(case.part.gpu()?.sm_count) * MOST_OF_ONE_SM / if payload { 2.0 } else { 1.0 };
    let bound = match of_sms > 0.0 && of_sms < peak? {
        true => Bound::new(share, of_sms, Basis::Sms),
        false => Bound::new(share, peak?, Basis::Peak),
    };
    Some(Floor { bound, warning_below: Some(bound.value() * MEMORY_WARNING) })
}

/// Damage only ever lowers a figure, so the best peer is the reference that it cannot drag down.
fn of_best_peer(case: Case, metric: &Metric, share: f64, peak: Option<f64>) -> Option<Bound> {
    // GPUs of one model may sit in slots of different speeds.
    let is_of_a_link = matches!(metric.rule, Rule::BestOfLink { .. });
    let alike = case.peers().filter(|&it| !is_of_a_link || it.rules.peak(it, metric) == peak);
    let figures = alike.filter_map(|peer| Some(best(peer, metric)?.value));
    Some(match metric.unit.lower_is_better() {
        true => Bound::new(share.recip(), figures.reduce(f64::min)?, Basis::Peers),
        false => Bound::new(share, figures.reduce(f64::max)?, Basis::Peers),
    })
}

/// Against the best of the GPUs that are known to have as many others in their way.
fn of_contending_peers(case: Case, metric: &Metric, peak: Option<f64>) -> Option<Bound> {
    let rivals = |it: Case| {
        let (machine, root_port) = (it.machine(), it.part.bridges.last()?);
        let below = machine.under_test(Subject::Gpu).filter(|gpu| gpu.bridges.contains(root_port));
        it.part.numa_node.map(|_| (below.count(), machine.host_path_sharers(it.part)))
    };
    let own = rivals(case)?;
    let alike =
        case.peers().filter(|&it| rivals(it) == Some(own) && it.rules.peak(it, metric) == peak);
    let best = alike.filter_map(|peer| Some(best(peer, metric)?.value)).reduce(f64::max)?;
    Some(Bound::new(SIBLING_CONTENDED, best, Basis::Peers))
}

/// Another tool's medians vary with each GPU's place in the node, so one lucky GPU is left out.
fn of_imported_links(case: Case, metric: &Metric, share: f64) -> Option<Bound> {
    let figures: Vec<f64> = case.peers().filter_map(|it| Some(best(it, metric)?.value)).collect();
    // With one peer there is no telling luck from health, so the other gets more room.
    let (share, percent) = match figures.len() {
        1 => (share * share, 100),
        count => (share, 100 * (count.checked_sub(1)?) / count),
    };
    Some(Bound::new(share, Sorted::of_counts(figures)?.percentile(percent), Basis::Peers))
}

pub(crate) fn usual_bound(case: Case, metric: &Metric, peak: Option<f64>) -> Option<Bound> {
    let of_peak = |share: f64| Some(Bound::new(share, peak?, Basis::Peak));
    let absolute = |value, words| Some(Bound::fixed(value, Layer::Absolute, words));
    let with_peers = |share| match floor(case, metric, peak).map(|floor| floor.bound) {
        Some(planned) if planned.layer() == Layer::Override => Some(planned),
        own => tighter(own, of_best_peer(case, metric, share, peak)),
    };
    match metric.rule {
        Rule::Unjudged | Rule::Path { .. } | Rule::Memory { floor: None, .. } => None,
        Rule::Line | Rule::Published { .. } => Some(case.rules.floor(case, metric)?.bound),
        // The other tool does not say what the link should carry.
        Rule::Link { floor, contended: false } if case.is_imported() => {
            let share = if floor < ONE_WAY_FLOOR { SIBLING_LINK_BOTH_WAYS } else { SIBLING_LINK };
            of_imported_links(case, metric, share)
        }
        Rule::Coverage { floor, .. } => absolute(floor, "the least that counts as tested"),
        Rule::Siblings { floor } => Some(Bound::fixed(floor, Layer::Peers, "of the faster units")),
        Rule::NoRise(_) => absolute(0.0, "none during the run"),
        Rule::AtMost { most, .. } => {
            let own =
                case.rules.floor(case, metric).map(|it| it.bound).filter(|it| it.value() > most);
            own.or(absolute(most, "the most that is normal"))
        }
        Rule::AtLeast { least, .. } => absolute(least, "the least that is normal"),
        Rule::Kept { floor } => absolute(floor, "of its own rate once warm"),
        Rule::Peers { floor, .. } => with_peers(floor),
        Rule::Memory { .. } => with_peers(SIBLING_MEMORY),
        Rule::BestOfLink { floor } => tighter(of_peak(floor), with_peers(SIBLING_BEST_OF_LINK)),
        Rule::Link { floor, contended: false } => of_peak(floor),
        Rule::Link { floor, contended: true } => {
            let own = of_peak(floor / case.machine().host_path_sharers(case.part) as f64);
            tighter(own, of_contending_peers(case, metric, peak).filter(|_| floor >= ONE_WAY_FLOOR))
        }
    }
}

/// For a figure that met its limit, when that says little.
pub(crate) fn doubt(case: Case, judged: &JudgedMetric) -> Option<Finding> {
    let JudgedMetric { name, unit, value, peak, .. } = *judged;
    let limit = judged.limit.as_ref().filter(|_| judged.status == MetricStatus::Met)?;
    let metric = case.check.metric(name)?;
    if limit.layer != Layer::Override {
        let usual = floor(case, metric, peak)?.warning_below.filter(|&usual| value < usual)?;
        let message = format!("{name} {}", limits::shortfall(unit, value, usual));
        return Some(case.finding(Code::NearFloor, message).by(Layer::Derived));
    }
    let is_a_rate = matches!(unit, Unit::BytesPerSecond | Unit::Flops);
    let usual = usual_bound(case, metric, peak).filter(|_| is_a_rate)?.value();
    let code = if value < usual { Code::LimitDoubted } else { Code::LimitLax };
    let [value, own, default] = [value, limit.value, usual].map(|rate| unit.show(rate));
    let message = format!(
        "{name} was {value}; its limit is {own} ({}), and the default {default}",
        limit.source
    );
    (limit.value < usual * LAX).then(|| case.finding(code, message).by(Layer::Override))
}
