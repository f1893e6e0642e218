//! Nodes whose build differs from that of their like.

use std::collections::HashMap;
use std::sync::Arc;

use rackqual_model::build::Build;
use rackqual_model::machine::NODE;
use rackqual_model::results::{Finding, Layer};

use super::Run;
use crate::build::Census;

/// Servers of one model, with GPUs of one model.
fn likeness(simulated: bool, build: &Build) -> (bool, Option<&str>, Option<&str>) {
    let gpu = build.parts_of("gpu").into_iter().find_map(|gpu| build.get(gpu, "model"));
    (simulated, build.get(NODE, "product"), gpu)
}

/// Adds a warning to each node's current run for each part that is odd in the fleet.
pub fn compare(current: &mut [Run]) {
    // A fleet has few builds, and its runs share them, so each is looked at once.
    let key = |run: &Run| (run.node.simulated, Arc::as_ptr(&run.node.build));
    let mut builds: HashMap<_, (Arc<Build>, usize)> = HashMap::new();
    for run in &*current {
        builds.entry(key(run)).or_insert_with(|| (run.node.build.clone(), 0)).1 += 1;
    }
    let mut censuses: HashMap<_, Census> = HashMap::new();
    for (&(simulated, _), (build, nodes)) in &builds {
        censuses.entry(likeness(simulated, build)).or_default().count(build, *nodes);
    }
    let mut odd: HashMap<_, Vec<Finding>> = HashMap::new();
    for run in current {
        let (build, pins) = (&builds[&key(run)].0, &run.terms.pins);
        let census = &censuses[&likeness(run.node.simulated, build)];
        let pinned = (!pins.is_empty()).then_some(Arc::as_ptr(pins));
        let findings = odd
            .entry((key(run), pinned))
            .or_insert_with(|| census.odd_parts(build, pins, " in the fleet"));
        for finding in findings {
            let is_told = |own: &Finding| {
                own.device == finding.device
                    && own.layer == Some(Layer::Peers)
                    && own.code.cause() == finding.code.cause()
            };
            if !run.results.iter().flat_map(|result| &result.findings).any(is_told) {
                run.add(finding.clone());
            }
        }
    }
}
