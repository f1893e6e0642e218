//! What a check is: a definition, and a type that holds its parameters and gives its jobs.

use std::any::Any;

use rackqual_judge::{Rules, Usual};
use rackqual_model::catalogue::Spec;
use rackqual_model::job::{Batch, Job};
use rackqual_model::plan::{Profile, Terms};
use rackqual_shared::wire::HostBuffer;

use crate::parameter::Parameter;
use crate::workload::Workload;
use crate::{Plan, Turn};

/// What a check's `definition` function gives. `C` holds the check's parameters.
pub struct Definition<C> {
    pub spec: Spec,
    pub parameters: Vec<Parameter<C>>,
    pub workloads: Vec<Workload>,
    pub rules: &'static dyn Rules,
    /// Its parameters can also be set by the first word of its id, as `dpa.exclude` sets two checks'.
    pub answers_to_family: bool,
}

impl<C> Default for Definition<C> {
    fn default() -> Self {
        Self {
            spec: Spec::default(),
            parameters: Vec::new(),
            workloads: Vec::new(),
            rules: &Usual,
            answers_to_family: false,
        }
    }
}

/// The runner asks for jobs in the order of these methods. Most checks need only `jobs`.
pub trait Check: Any {
    /// Changes the profile's defaults, before the user's settings are applied.
    fn adapt(&mut self, _: Profile, _simulated: bool) {}

    /// What the plan must give it, and has not. It is then left out of the run.
    fn lack(&self, _: &Terms) -> Option<&'static str> {
        None
    }

    /// Takes its share of `--duration`, if it is a timed check.
    fn take_duration(&mut self, _seconds: f64, _chosen: &[&Spec]) {}

    /// How long it keeps the node under load, if that is long enough for a scheduler to be told.
    fn planned_seconds(&self) -> Option<f64> {
        None
    }

    /// How much host memory each GPU's worker must pin for it.
    fn host_buffer(&self, _: &Plan) -> Option<HostBuffer> {
        None
    }

    /// Readings of counters, taken before and after all other work on the parts.
    fn readings(&self, _: &Turn) -> Vec<Job> {
        Vec::new()
    }

    /// Its measurements. They are handed over together with those of every other check.
    fn jobs(&self, _: &Turn) -> Vec<Job> {
        Vec::new()
    }

    /// Jobs that measure its doubtful results again.
    fn retests(&self, turn: &Turn) -> Vec<Job> {
        self.jobs(&turn.only(|part| turn.case(part).doubtful_result().is_some()))
    }

    /// Work that depends on the results so far. It is asked again after each batch, until it has none.
    fn follow_up(&self, _: &Turn) -> Option<Batch> {
        None
    }
}
