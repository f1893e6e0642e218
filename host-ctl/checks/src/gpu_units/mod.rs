//! `gpu.units`: every kind of arithmetic and on-chip memory, on every lane of every SM.
//! docs/units.md gives the method.

pub(crate) mod exam;
pub(crate) mod rules;
#[cfg(test)]
mod tests;
mod workload;

use rackqual_gpu::units::{CASES, TESTS};
use rackqual_model::catalogue::{Spec, Subject};
use rackqual_model::codes::Code;
use rackqual_model::job::{Claim, Job};
use rackqual_model::machine::Capability;
use rackqual_model::metric::{Metric, Rule, if_available, metric};
use rackqual_model::names;
use rackqual_model::plan::Profile;
use rackqual_model::record::Kind;
use rackqual_model::units::Unit;
use serde::{Deserialize, Serialize};

use self::exam::{DOUBTED, Selection, WRONG};
use self::workload::{COVERED, MEMORIES};
use crate::check::Definition;
use crate::parameter::{Parameter, count_in, unless};
use crate::workload::Workload;
use crate::{Check, Turn};

pub const ID: &str = "gpu.units";

static WORK: Kind<Units> = Kind::new("units");

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Units {
    pub(crate) selection: Selection,
    passes: u32,
}

pub(crate) fn definition() -> Definition<Units> {
    Definition {
        spec: Spec {
            id: ID,
            subjects: &[Subject::Gpu],
            summary: "Every kind of arithmetic and on-chip memory, on every lane of every SM",
            needs: "an NVIDIA GPU",
            metrics: metrics(),
            observations: vec![&WRONG, &DOUBTED, &COVERED],
            codes: rules::CODES.into(),
            ..Spec::default()
        },
        parameters: parameters(),
        workloads: vec![Workload::on_gpu(&WORK, workload::run)],
        rules: &rules::UnitRules,
        ..Definition::default()
    }
}

impl Check for Units {
    fn adapt(&mut self, _: Profile, simulated: bool) {
        if simulated {
            (self.selection.cases, self.passes) = (*CASES.start(), 1);
        }
    }

    fn jobs(&self, turn: &Turn) -> Vec<Job> {
        let can = |gpu: &str| {
            turn.judge.machine.part(gpu).is_some_and(|it| it.can(Capability::UnitTests))
        };
        let jobs = turn.on_each_gpu(WORK.with(self.clone())).into_iter();
        let jobs = jobs.filter(|job| job.participants.iter().all(|it| can(&it.part)));
        jobs.map(|job| job.claiming(Claim::Cores { all: false })).collect()
    }
}

fn parameters() -> Vec<Parameter<Units>> {
    vec![
        Parameter {
            name: "tests",
            meaning: "Any of the [unit tests](units.md#the-tests), here and in `gpu.stress`. `*` matches any text",
            quick: "*",
            standard: "*",
            set: |check, text| {
                let chosen = names::choose("unit test", text, &TESTS.each_ref().map(|it| it.name))?;
                let left_out = (0..TESTS.len()).filter(|index| !chosen.contains(index));
                check.selection.left_out = left_out.map(|index| TESTS[index].name.into()).collect();
                Ok(())
            },
        },
        Parameter {
            name: "cases",
            meaning: "Sets of operands for each instruction in a pass, 64 to 8192. Tiles and marches are in proportion",
            quick: "1024",
            standard: "4096",
            set: |check, text| count_in(text, CASES).map(|count| check.selection.cases = count),
        },
        Parameter {
            name: "passes",
            meaning: "Times to run each test with new operands, 1 to 1000",
            quick: "1",
            standard: "2",
            set: |check, text| count_in(text, 1..=1000).map(|count| check.passes = count),
        },
        Parameter {
            name: "key",
            meaning: "Fixes the operands, to repeat a finding. `auto` takes new ones from the seed",
            quick: "auto",
            standard: "auto",
            set: |check, text| {
                let key = unless("auto", text, || count_in(text, 0..=u32::MAX));
                key.map(|key| check.selection.key = key)
            },
        },
    ]
}

fn metrics() -> Vec<Metric> {
    let coverage = Rule::Coverage { floor: 1.0, shortfall: Code::SmsUnreached };
    let share = |&(_, name, memory): &(_, &str, &str)| {
        let meaning = format!("Share of {memory} that was marched through");
        if_available(metric(name, Unit::Ratio, Rule::Unjudged, meaning))
    };
    let reached = "The least share of the SMs' schedulers that any test ran on";
    [
        metric("unit_tests_run", Unit::Count, Rule::Unjudged, "Unit tests that were run"),
        if_available(metric(
            "unit_tests_seconds",
            Unit::Seconds,
            Rule::Unjudged,
            "Their time, with loading them",
        )),
        metric("unit_schedulers_reached", Unit::Ratio, coverage, reached),
    ]
    .into_iter()
    .chain(MEMORIES.iter().map(share))
    .collect()
}
