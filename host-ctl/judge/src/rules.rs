//! How a check takes part in its own judging.

use rackqual_model::catalogue::{Catalogue, Spec};
use rackqual_model::metric::Metric;
use rackqual_model::plan::Terms;
use rackqual_model::results::{CheckResult, Finding, JudgedMetric};

use crate::fleet::{Compared, Run};
use crate::floors::Floor;
use crate::metrics::{self, Miss};
use crate::{Case, evidence};

/// Every method has a default, so a check whose figures and wrong bytes speak for themselves needs none.
pub trait Rules: Sync {
    /// A metric that no job reports, and that is worked out from other observations.
    fn derive(&self, _: Case, _: &Metric) -> Option<f64> {
        None
    }

    /// The most that the hardware could give.
    fn peak(&self, case: Case, metric: &Metric) -> Option<f64> {
        metrics::usual_peak(case, metric)
    }

    /// A floor of the check's own for a metric that is otherwise held to its peers. A bound with the
    /// plan's word behind it replaces theirs. For a count, it is a higher limit than the rule's.
    fn floor(&self, _: Case, _: &Metric) -> Option<Floor> {
        None
    }

    /// Wrong results that the check has its own observations for.
    fn wrong_results(&self, _: Case) -> Vec<Finding> {
        Vec::new()
    }

    /// The finding for a job that did not end well.
    fn failure(&self, case: Case, failure: &rackqual_shared::wire::Failure) -> Finding {
        evidence::from_failure(case, failure)
    }

    /// Adds the check's other findings and details. The result already has its metrics.
    fn examine(&self, _: Case, _: &mut CheckResult) {}

    /// Whether the findings so far account for any metric that missed its limit.
    fn explains_misses(&self, _: &[Finding]) -> bool {
        false
    }

    /// Names the parts behind metrics that missed their limits for one reason.
    fn blame(&self, case: Case, miss: Miss) -> Vec<Finding> {
        vec![miss.with_a_count(case)]
    }

    /// Whether enough was done for a pass.
    fn is_complete(&self, case: Case, metrics: &[JudgedMetric]) -> bool {
        case.gave_its_figures(metrics)
    }

    fn why_unfinished(&self, case: Case) -> Finding {
        evidence::why_set_aside(case).unwrap_or_else(|| evidence::why_cut_short(case))
    }

    fn why_skipped(&self, _: Case, _: &CheckResult) -> Option<String> {
        None
    }

    /// Whether a passing disturbance could explain a slow figure, so that it is measured again.
    fn may_be_disturbed(&self, _: Case) -> bool {
        true
    }

    /// Whether the figure was measured as it is today, so that it can be held against other nodes'.
    fn is_comparable(&self, _: Case, _: &Metric) -> bool {
        true
    }

    /// For a check that passes or fails by what its plan asks, whatever else the run did: whether the
    /// later run asked as much of `part`.
    fn is_asked_again(&self, _part: &str, _then: &Run, _later: &Run) -> Option<bool> {
        None
    }

    /// Whether the plan says that this sensor is wrong by design, so that `watch` does not miss its part.
    fn ignores_sensor(&self, _: &Terms, _name: &str) -> bool {
        false
    }

    /// A result for each case, in order, and then any for pieces of a part. A check whose figures must
    /// be judged together overrides this.
    fn judge_all(&self, cases: &[Case]) -> Vec<CheckResult> {
        cases.iter().map(|case| case.judge()).collect()
    }

    /// Every figure, with its metric and its part, for a baseline.
    fn figures(&self, cases: &[Case]) -> Vec<(&'static Metric, String, f64)> {
        let mut figures = Vec::new();
        for &case in cases {
            let own = |it| Some((it, case.name().into(), metrics::best(case, it)?.value));
            figures.extend(case.check.metrics.iter().filter_map(own));
        }
        figures
    }
}

/// The rules of a check that adds nothing to the defaults.
pub struct Usual;

impl Rules for Usual {}

/// The catalogue, with each check's rules.
pub struct Rulebook {
    pub catalogue: &'static Catalogue,
    rules: Vec<&'static dyn Rules>,
    /// The metrics that can be compared across a fleet.
    pub compared: Vec<Compared>,
}

impl Rulebook {
    /// `rules` are in the order of the catalogue's checks.
    pub fn new(catalogue: &'static Catalogue, rules: Vec<&'static dyn Rules>) -> Self {
        Self { catalogue, rules, compared: Compared::all(catalogue) }
    }

    pub fn of(&self, check: &Spec) -> &'static dyn Rules {
        let mut all = self.catalogue.checks.iter().zip(&self.rules);
        all.find(|(spec, _)| std::ptr::eq(*spec, check)).map_or(&Usual, |(_, &rules)| rules)
    }
}
