//! The build against the plan, against itself, and against what is known to hurt.

use rackqual_judge::build::{Census, against_the_plan};
use rackqual_judge::{Case, Rules};
use rackqual_model::build::{Build, kind_of};
use rackqual_model::catalogue::{Role, Subject};
use rackqual_model::codes::Code;
use rackqual_model::machine::NODE;
use rackqual_model::results::{CheckResult, Finding, JudgedMetric};
use rackqual_shared::wire::Failure;

use super::settings;

/// Each kind of part's fact, and what it takes to read it.
const NEEDS: [(&str, &str, &str); 4] = [
    (NODE, "bios", "The BIOS's version needs SMBIOS, which a virtual machine may lack"),
    (NODE, "bmc", "The BMC's firmware needs a BMC, and the module ipmi_si or ipmi_ssif"),
    (NODE, "dimms", "DIMMs need SMBIOS, and root or udev"),
    ("gpu", "acs", "ACS needs root"),
];

pub struct BuildRules;

impl Rules for BuildRules {
    fn examine(&self, case: Case, result: &mut CheckResult) {
        let (build, pins) = (case.judge.build(), &case.history.header.plan.pins);
        let mut census = Census::default();
        census.count(build, 1);
        let mut odd = census.odd_parts(build, pins, "");
        // The check of the rails' health compares their firmware itself.
        if case.history.checks_on(Subject::Rail).any(|check| check.role == Role::Passive) {
            odd.retain(|finding| kind_of(&finding.device) != "rail");
        }
        result.findings.extend(against_the_plan(case.history, build));
        result.findings.extend(odd);
        result.findings.extend(settings::findings(build, pins));

        let unknown =
            Vec::from_iter(NEEDS.iter().filter(|(kind, name, _)| lacks(build, kind, name)));
        result.unknown = unknown.iter().map(|row| row.1).collect();
        result.remedy = (!unknown.is_empty())
            .then(|| Vec::from_iter(unknown.iter().map(|row| row.2)).join(". "));
    }

    /// A reading of the whole node cannot say which part was silent. Each part's own reading does.
    fn failure(&self, case: Case, failure: &Failure) -> Finding {
        case.finding(Code::SoftwareError, format!("{}: {}", case.check.id, failure.detail))
    }

    fn is_complete(&self, case: Case, _: &[JudgedMetric]) -> bool {
        case.jobs().next_back().is_some_and(|job| job.ended_well())
    }
}

fn lacks(build: &Build, kind: &str, name: &str) -> bool {
    build.parts_of(kind).into_iter().any(|part| build.get(part, name).is_none())
}
