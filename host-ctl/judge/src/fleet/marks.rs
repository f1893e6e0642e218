//! A run's figures and the limits that they missed, kept small, so that a retest can be held to them.

use rackqual_model::catalogue::{Catalogue, Spec};
use rackqual_model::codes::Effect;
use rackqual_model::metric::Rule;
use rackqual_model::results::{CheckResult, Layer, MetricStatus};
use rackqual_model::units::Unit;

use super::Compared;
use super::figures::narrow;
use crate::limits;

/// A large cluster always has a few nodes away.
const NEARLY_AS_MANY: f32 = 0.9;

#[derive(Clone, Copy)]
struct Mark {
    /// Its place in the run's results.
    result: u16,
    /// Its place in its check's metrics.
    metric: u16,
    value: f32,
}

#[derive(Default)]
pub struct Marks {
    /// In the order of the results.
    figures: Vec<Mark>,
    missed_limits: Vec<Mark>,
}

fn place_of(check: &Spec, name: &str) -> Option<u16> {
    check.metrics.iter().position(|metric| metric.name == name)?.try_into().ok()
}

impl Marks {
    pub fn of(catalogue: &Catalogue, results: &[CheckResult]) -> Self {
        let mut marks = Self::default();
        for (result, own) in (0..=u16::MAX).zip(results) {
            let Some(check) = catalogue.check(own.check) else { continue };
            for judged in &own.metrics {
                let Some(metric) = place_of(check, judged.name) else { continue };
                marks.figures.push(Mark { result, metric, value: narrow(judged.value) });
                let only_warns = matches!(
                    check.metrics[usize::from(metric)].rule,
                    Rule::NoRise(code) | Rule::AtMost { excess: code, .. } if code.effect() <= Effect::Warn
                );
                let missed = judged.limit.as_ref().filter(|limit| {
                    judged.status == MetricStatus::Missed
                        && (!only_warns || limit.layer == Layer::Override)
                });
                let mark = missed.map(|limit| Mark { result, metric, value: narrow(limit.value) });
                marks.missed_limits.extend(mark);
            }
        }
        marks.figures.shrink_to_fit();
        marks
    }

    /// A limit that the fleet set.
    pub fn add_miss(&mut self, result: u16, compared: &Compared, limit: f64) {
        let metric = place_of(compared.check, &compared.metric.name);
        self.missed_limits.extend(metric.map(|metric| Mark {
            result,
            metric,
            value: narrow(limit),
        }));
    }

    fn missed_in(&self, result: usize) -> impl Iterator<Item = &Mark> {
        self.missed_limits.iter().filter(move |mark| usize::from(mark.result) == result)
    }

    pub fn has_missed(&self, result: usize) -> bool {
        self.missed_in(result).next().is_some()
    }

    fn figures_of(&self, result: usize) -> impl Iterator<Item = &Mark> + Clone {
        let first = self.figures.partition_point(|mark| usize::from(mark.result) < result);
        self.figures[first..].iter().take_while(move |mark| usize::from(mark.result) == result)
    }

    /// Whether a retest's result counts nearly as many of everything as this one.
    pub fn counts_are_kept(&self, check: &Spec, result: usize, retest: (&Self, usize)) -> bool {
        let is_a_count = |mark: &&Mark| check.metrics[usize::from(mark.metric)].unit == Unit::Count;
        self.figures_of(result).filter(is_a_count).all(|then| {
            let mut now = retest.0.figures_of(retest.1);
            now.any(|now| now.metric == then.metric && now.value >= then.value * NEARLY_AS_MANY)
        })
    }

    /// Whether a retest's result has reached as many of its part's pieces as this one.
    pub fn reach_is_kept(&self, check: &Spec, result: usize, retest: (&Self, usize)) -> bool {
        let counts_pieces =
            |mark: &&Mark| check.reach.contains(&&*check.metrics[usize::from(mark.metric)].name);
        self.figures_of(result).filter(counts_pieces).all(|then| {
            let mut now = retest.0.figures_of(retest.1);
            now.any(|now| now.metric == then.metric && now.value >= then.value)
        })
    }

    /// Whether a retest's result has a figure within each limit that this one missed.
    pub fn are_met(&self, check: &Spec, result: usize, retest: (&Self, usize)) -> bool {
        let figures = retest.0.figures_of(retest.1);
        self.missed_in(result).all(|limit| {
            let unit = check.metrics[usize::from(limit.metric)].unit;
            figures.clone().any(|figure| {
                figure.metric == limit.metric
                    && limits::meets(unit, figure.value.into(), limit.value.into())
            })
        })
    }
}
