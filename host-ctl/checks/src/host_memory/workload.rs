//! Runs the DRAM test, which the Arm's agent shares, and reports what it found.

use rackqual_dram::{Dimm, NodeOutcome, Outcome, Placement, Rates, Step};
use rackqual_gpu::Result;
use rackqual_host::memory::{self, Reading};
use rackqual_model::observations::always;
use rackqual_model::record::{Fault, Kind};
use rackqual_model::units::Unit;
use rackqual_shared::wire::Miscompare;
use rackqual_shared::wire::task::Awaits;
use serde::{Deserialize, Serialize};

use crate::Controller;
use crate::bench::HostBench;
use crate::common::host::Line;

pub static WRONG_DATA: Kind<WrongData> = Kind::new("dram_miscompare").showing(always);
pub static ECC_ERRORS: Kind<EccErrors> = Kind::<EccErrors>::new("dimm_errors")
    .showing(|errors| (errors.uncorrected > 0).then_some(Fault::OfThePart));
/// Something that the test could not cover, in words.
pub static GAP: Kind<String> = Kind::new("dram_gap");

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Request {
    pub share: f64,
    pub most_bytes: Option<u64>,
    pub passes: u32,
}

/// A DIMM by its number among those that EDAC lists, and by the label that the firmware gives it.
#[derive(Serialize, Deserialize)]
pub struct Slot {
    pub index: u32,
    pub label: Option<String>,
}

impl From<&Dimm> for Slot {
    fn from(dimm: &Dimm) -> Self {
        Self { index: dimm.index, label: dimm.label.clone() }
    }
}

#[derive(Serialize, Deserialize)]
pub struct WrongData {
    pub miscompare: Miscompare,
    pub numa_node: Option<u32>,
    pub virtual_address: u64,
    pub physical_address: Option<u64>,
    pub dimm: Option<Slot>,
}

/// What EDAC counted against one DIMM during the test.
#[derive(Serialize, Deserialize)]
pub struct EccErrors {
    pub dimm: Slot,
    pub corrected: u64,
    pub uncorrected: u64,
}

pub fn read(bench: &mut HostBench, reading: &Reading) -> Result<()> {
    memory::read(&bench.platform.host, reading, bench.seed, &mut Line(bench.controller))
}

pub fn run(bench: &mut HostBench, request: &Request) -> Result<()> {
    let outcome = test(bench, request, bench.seed)?;
    gaps(&outcome).into_iter().try_for_each(|gap| bench.controller.observe(GAP.with(gap)))?;
    report_figures(bench.controller, &outcome)
}

/// Reports only the faults that it finds.
pub fn test(
    bench: &mut HostBench,
    &Request { share, most_bytes, passes }: &Request,
    seed: u64,
) -> Result<Outcome> {
    let request = rackqual_dram::Request { share, most_bytes, passes, seed };
    let controller = &mut *bench.controller;
    // A host that swaps or is starved goes quiet too, so silence says nothing against its memory.
    let progress = &mut |step: Step, done| controller.step(step.name(), done, Awaits::Software);
    let outcome = rackqual_dram::test(&bench.platform.dram, &request, progress)?;
    report_faults(controller, &outcome).map(|()| outcome)
}

fn report_faults(controller: &mut dyn Controller, outcome: &Outcome) -> Result<()> {
    for wrong in &outcome.wrong {
        controller.observe(WRONG_DATA.with(WrongData {
            miscompare: wrong.miscompare.clone(),
            numa_node: wrong.node,
            virtual_address: wrong.virtual_address,
            physical_address: wrong.physical_address,
            dimm: wrong.dimm.as_ref().map(Slot::from),
        }))?;
    }
    outcome.ecc_errors.iter().try_for_each(|errors| {
        let (corrected, uncorrected) = (errors.corrected, errors.uncorrected);
        controller.observe(ECC_ERRORS.with(EccErrors {
            dimm: (&errors.dimm).into(),
            corrected,
            uncorrected,
        }))
    })
}

fn gaps(outcome: &Outcome) -> Vec<String> {
    let skipped = outcome.skipped.iter().filter(|node| node.reason.leaves_dram_untested());
    let mut gaps: Vec<String> = skipped
        .map(|node| format!("NUMA node {} was not tested: {}", node.node, node.reason.describe()))
        .collect();
    let misplaced = outcome.nodes.iter().filter(|node| node.placement == Placement::Elsewhere);
    gaps.extend(
        misplaced
            .filter_map(|it| it.node)
            .map(|node| format!("some of NUMA node {node}'s pages lay on another")),
    );
    if let (Some(false), Some(cache)) = (outcome.exceeds_cache(), outcome.cache_bytes) {
        let [tested, cache] = [outcome.bytes(), cache].map(|bytes| Unit::Bytes.show(bytes as f64));
        let limit = outcome.limited_by.describe();
        gaps.push(format!(
            "{limit} allowed only {tested}, too little to get past {cache} of cache"
        ));
    }
    gaps
}

/// A rate counts only with a clean compare, so after wrong data there are none.
fn report_figures(controller: &mut dyn Controller, outcome: &Outcome) -> Result<()> {
    let tested = outcome.bytes() as f64;
    controller.report_value("host_memory_tested", tested)?;
    if let Some(available) = outcome.available_bytes.filter(|&bytes| bytes > 0) {
        controller.report_value("host_memory_share", tested / available as f64)?;
    }
    let Some((total, verified)) = outcome.rates().zip(outcome.verified_per_second()) else {
        return Ok(());
    };
    let mut report = |name: &str, pick: fn(Rates) -> f64| {
        let point = |node: &NodeOutcome| Some((node.node?.into(), pick(node.rates?)));
        controller
            .report_series(name, &outcome.nodes.iter().filter_map(point).collect::<Vec<_>>())?;
        controller.report_value(name, pick(total))
    };
    report("host_memory_write", |rates| rates.write)?;
    report("host_memory_copy", |rates| rates.copy)?;
    report("host_memory_read", |rates| rates.read)?;
    controller.report_value("host_memory_verified", verified)
}
