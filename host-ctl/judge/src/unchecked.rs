//! What the plan asks for, and no result answers.

use rackqual_model::catalogue::{Role, Subject};
use rackqual_model::codes::Code;
use rackqual_model::machine::NODE;
use rackqual_model::names;
use rackqual_model::plan::{Limit, Profile, site};
use rackqual_model::results::{CheckResult, Finding, Layer, Verdict};

use crate::Judge;

pub fn findings<'a>(judge: &'a Judge<'a>, results: &[CheckResult]) -> Vec<Finding> {
    // A run that could not finish has said so already.
    if judge.history.end != Some(None) || judge.history.unavailable.is_some() {
        return Vec::new();
    }
    unmeasured_limits(judge, results).into_iter().chain(expectations(judge, results)).collect()
}

fn gives(result: &CheckResult, name: &str) -> bool {
    result.metrics.iter().any(|metric| metric.name == name)
}

fn unmeasured_limits(judge: &Judge, results: &[CheckResult]) -> Vec<Finding> {
    let plan = &judge.history.header.plan;
    let is_measured = |name: &str| results.iter().any(|result| gives(result, name));
    let subject = |result: &CheckResult| judge.machine.part(&result.device)?.subject();
    let mut findings = Vec::new();
    for (name, own) in plan.limits.0.iter().filter(|(_, own)| own.limit != Limit::Off) {
        let is_its_check = |result: &&CheckResult| {
            judge.history.checks.iter().any(|it| it.id == result.check && it.metric(name).is_some())
        };
        let of_its_checks = || results.iter().filter(is_its_check);
        let finding = |part: &str| {
            let message =
                format!("{name} has a limit, set at {}, and was not measured", own.source);
            Finding::new(Code::LimitUnmeasured, part, message).by(Layer::Override)
        };
        // One reading shows no rise in a counter, so a passive check need only have read it.
        let mut checks = judge.history.checks.iter().filter(|it| it.metric(name).is_some());
        if plan.profile == Profile::Passive || checks.all(|check| check.role == Role::Passive) {
            let unread = |it: &&CheckResult| it.unknown.contains(&&**name) && !gives(it, name);
            findings.extend(of_its_checks().filter(unread).map(|result| finding(&result.device)));
            continue;
        }
        if let Some(whole) = of_its_checks().find(|result| gives(result, name)) {
            let alike = of_its_checks()
                .filter(|it| it.check == whole.check && subject(it) == subject(whole));
            let lacking = alike.filter(|it| it.status == Some(Verdict::Pass) && !gives(it, name));
            findings.extend(lacking.map(|result| finding(&result.device)));
            continue;
        }
        // A pattern asks for whichever of its metrics this hardware has.
        let key = format!("limits.{name}");
        let is_named = plan.overrides.iter().any(|setting| names::plain(&setting.key) == key);
        let is_met_by_pattern = !is_named
            && plan.limits.0.iter().any(|(other, theirs)| theirs == own && is_measured(other));
        // A check that did not pass may have been stopped before the figure.
        let worst = of_its_checks().map(|result| result.status.unwrap_or(Verdict::Pass)).max();
        if worst == Some(Verdict::Pass) && !is_met_by_pattern {
            findings.push(finding(NODE));
        }
    }
    findings
}

fn expectations<'a>(judge: &'a Judge<'a>, results: &[CheckResult]) -> Option<Finding> {
    let (history, machine) = (judge.history, &judge.machine);
    let expect = &history.header.plan.expect;
    let gpus = || machine.under_test(Subject::Gpu);
    let listed = history.host.is_some() || history.header.imported.is_some();
    let under_load = gpus().any(|gpu| machine.pcie(gpu.name).is_some_and(|it| it.seen.is_some()));
    let mut tracks = history.health.values().flat_map(|digest| digest.tracks.values());
    let nvlinks = gpus().any(|gpu| machine.nvlinks(gpu.name).is_some())
        || results.iter().any(|result| gives(result, "nvlinks_up"));
    let counted = history.survey.as_ref().is_some_and(|it| it.bluefields_counted.is_some());
    let units = history.checks.iter().any(|check| check.metric("dpa_units_started").is_some());
    // Each key, whether it is set, and whether anything has judged it.
    let all = [
        ("gpus", expect.gpus.is_some(), listed),
        ("model", expect.model.is_some(), listed),
        ("memory", expect.memory_bytes.is_some(), listed),
        ("sms", expect.sms.is_some(), history.selected().any(|gpu| gpu.info.sm_count > 0)),
        ("pcie_generation", expect.pcie_generation.is_some(), under_load),
        (
            "pcie_width",
            expect.pcie_width.is_some(),
            under_load || tracks.any(|numbers| numbers.contains_key("lanes")),
        ),
        ("nvlinks", expect.nvlinks.is_some(), nvlinks),
        ("dpus", expect.dpus.is_some(), counted || history.covers(Subject::Dpu)),
        ("rails", expect.rails.is_some(), history.rails.is_some()),
        ("dpa_units", expect.dpa_units.is_some(), units),
        ("nics", expect.nics.is_some(), history.covers(Subject::Nic)),
    ];
    let open = all.iter().filter(|&&(_, is_set, is_judged)| is_set && !is_judged);
    let mut keys: Vec<String> = open.map(|(key, ..)| format!("expect.{key}")).collect();
    let ran = |name: &&String| results.iter().any(|result| result.device == site::part(name));
    let unrun = history.header.plan.site.0.keys().filter(|name| !ran(name));
    keys.extend(unrun.map(|name| format!("[site.{name}]")));
    keys.extend(crate::build::unchecked(history, judge.build()));
    let message = format!("this run could not check {}", keys.join(", "));
    (!keys.is_empty()).then(|| Finding::new(Code::Unchecked, NODE, message).by(Layer::Override))
}
