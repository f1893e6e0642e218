//! The limit engine. Every limit, on a part or on a path, is chosen, compared and worded here.

use std::fmt::Display;

use rackqual_model::journal::History;
use rackqual_model::metric::Metric;
use rackqual_model::plan::{Limit, Limits};
use rackqual_model::results::{AppliedLimit, JudgedMetric, Layer, MetricStatus};
use rackqual_model::units::Unit;

/// Where a bound comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Basis {
    /// The plan, or a flag.
    Site,
    /// The rule's own number, with the words that explain it.
    Fixed(Layer, &'static str),
    Peak,
    /// What healthy GPUs of this model were measured to do.
    Model,
    /// What the data sheet gives for this kind of GPU.
    Architecture,
    /// What a GPU with this many SMs can move.
    Sms,
    Peers,
    LikePaths,
    Baseline,
    Fleet,
    /// The figure at which its vendor accepts this model.
    Accepted,
}

/// A share of some reference figure. It is a most if less is better, and otherwise a least.
#[derive(Clone, Copy)]
pub struct Bound {
    share: f64,
    reference: f64,
    pub basis: Basis,
}

impl Bound {
    pub fn new(share: f64, reference: f64, basis: Basis) -> Self {
        Self { share, reference, basis }
    }

    pub fn fixed(value: f64, layer: Layer, words: &'static str) -> Self {
        Self::new(1.0, value, Basis::Fixed(layer, words))
    }

    pub fn value(self) -> f64 {
        self.share * self.reference
    }

    pub fn layer(self) -> Layer {
        match self.basis {
            Basis::Site => Layer::Override,
            Basis::Fixed(layer, _) => layer,
            Basis::Peak | Basis::Model | Basis::Architecture | Basis::Sms | Basis::Accepted => {
                Layer::Derived
            }
            Basis::Peers | Basis::LikePaths | Basis::Fleet => Layer::Peers,
            Basis::Baseline => Layer::Baseline,
        }
    }

    /// As a report gives it.
    pub fn applied(self, metric: &Metric, site: &Limits) -> AppliedLimit {
        let (percent, of) = (self.share * 100.0, || metric.unit.show(self.reference));
        let source = match self.basis {
            Basis::Site => {
                format!("set at {}", site.0.get(&metric.name).map_or("", |own| &own.source))
            }
            Basis::Fixed(_, words) => words.into(),
            Basis::Peak => format!("{percent:.0}% of the {} peak", of()),
            Basis::Model => format!("{percent:.0}% of this model's healthy {}", of()),
            Basis::Accepted => format!("{percent:.0}% of the {} that its vendor accepts", of()),
            Basis::Architecture => format!("{percent:.0}% of its architecture's {}", of()),
            Basis::Sms => format!("{percent:.0}% of the {} that its SMs can move", of()),
            Basis::Peers => format!("{percent:.0}% of its best peer's {}", of()),
            Basis::LikePaths => format!("{percent:.0}% of like paths' {}", of()),
            Basis::Baseline => format!("{percent:.0}% of the baseline's {}", of()),
            Basis::Fleet => format!("{percent:.1}% of the fleet's {}", of()),
        };
        let bound = if metric.unit.lower_is_better() { "max" } else { "min" };
        AppliedLimit { value: self.value(), bound, layer: self.layer(), source }
    }
}

/// The site's own limit if it has one. Otherwise the tightest of `usual` and the baseline's.
/// `part` is the figure's key in a baseline.
pub fn choose(
    history: &History,
    metric: &Metric,
    part: impl Display,
    peak: Option<f64>,
    usual: impl FnOnce() -> Option<Bound>,
) -> Option<Bound> {
    if let Some(own) = history.header.plan.limits.0.get(&metric.name) {
        return match own.limit {
            Limit::Off => None,
            Limit::Value(value) => Some(Bound::new(1.0, value, Basis::Site)),
            Limit::ShareOfPeak(share) => Some(Bound::new(share, peak?, Basis::Site)),
        };
    }
    let known = history.baseline.as_ref().and_then(|baseline| baseline.figure(metric, part));
    tighter(usual(), known.map(|(share, figure)| Bound::new(share, figure, Basis::Baseline)))
}

/// Of two floors.
pub fn tighter(a: Option<Bound>, b: Option<Bound>) -> Option<Bound> {
    a.into_iter().chain(b).max_by(|a, b| a.value().total_cmp(&b.value()))
}

pub fn meets(unit: Unit, figure: f64, limit: f64) -> bool {
    if unit.lower_is_better() { figure <= limit } else { figure >= limit }
}

/// A figure with its limit and its peak.
pub fn judged(
    history: &History,
    metric: &'static Metric,
    figure: f64,
    bound: Option<Bound>,
    peak: Option<f64>,
) -> JudgedMetric {
    JudgedMetric {
        status: match bound {
            None => MetricStatus::Unjudged,
            Some(bound) if meets(metric.unit, figure, bound.value()) => MetricStatus::Met,
            Some(_) => MetricStatus::Missed,
        },
        limit: bound.map(|bound| bound.applied(metric, &history.header.plan.limits)),
        peak,
        share_of_peak: peak.map(|peak| figure / peak),
        ..JudgedMetric::unjudged(&metric.name, figure, metric.unit)
    }
}

/// Such as `was 25.5 GB/s, expected at least 31.5 GB/s`.
pub fn shortfall(unit: Unit, figure: f64, limit: f64) -> String {
    let side = if unit.lower_is_better() { "most" } else { "least" };
    format!("was {}, expected at {side} {}", unit.show(figure), unit.show(limit))
}
