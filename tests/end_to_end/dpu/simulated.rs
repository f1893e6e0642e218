//! `--simulate`'s dpu0, and each of its faults.

use crate::support::*;

/// With this seed, the odd unit is eu17.
#[track_caller]
fn with_fault(kind: &str, verdict: &str) -> Report {
    let report =
        simulate(&format!("--profile quick --gpu 0 --seed 17 --fault {kind}@dpu0")).report(verdict);
    let on_gpu = report.results().filter(|result| result["device"] == "gpu0");
    assert_eq!(on_gpu.filter(|result| result["status"] == "pass").count(), 9);
    report
}

#[test]
fn every_unit_is_verified_and_has_its_own_figures() {
    let report = simulate("--check dp*").report("pass");
    assert_eq!((report.results().count(), report.findings().count()), (3, 0));
    let units = |name| items(&report.metric("dpu0", name).unwrap()["series"]["points"]).count();
    let names = [
        "dpa_byte_copy",
        "dpa_wide_copy",
        "dpa_arithmetic",
        "dpa_mixed_arithmetic",
        "dpa_mixed_memory",
    ];
    assert_eq!(names.map(units), [190, 190, 190, 154, 36]);
    let dpu = &report.0["nodes"][0]["dpus"][0];
    assert_eq!(
        ["serial", "mode", "firmware"].map(|key| text(&dpu[key])),
        ["SIM0100", "dpu", "32.43.1014"]
    );
}

#[test]
fn a_slow_unit_is_named_after_it_is_measured_again() {
    let report = with_fault("eu-slow", "fail");
    assert_eq!(report.blames(), ["eu-slow@dpu0/eu17"]);
    assert_eq!(report.result("dpa.copy", "dpu0")["attempts"], 3);
    assert_eq!(report.findings().next().unwrap()["layer"], "peers");
}

#[test]
fn a_dead_unit_is_named_and_the_rest_are_still_verified() {
    let report = with_fault("eu-dead", "fail");
    assert_eq!(report.blames(), ["eu-dead@dpu0/eu17"]);
    assert_eq!(report.metric("dpu0", "dpa_units_verified").unwrap()["value"], 189.0);
}

#[test]
fn a_corrupting_unit_fails_both_checks_at_once() {
    let report = with_fault("eu-corrupt", "fail");
    assert_eq!(report.blames(), ["eu-corrupt@dpu0/eu17"]);
    assert!(report.message("eu-corrupt").contains("1 wrong word at offset"));
    for check in ["dpa.copy", "dpa.compute"] {
        let result = report.result(check, "dpu0");
        assert_eq!((text(&result["status"]), number(&result["attempts"])), ("fail", 1.0));
    }
}

#[test]
fn a_hang_fails_and_comes_with_the_agents_last_steps() {
    let report = with_fault("dpa-hang", "fail");
    assert_eq!(report.blames(), ["dpa-hang@dpu0"]);
    let trace = &report.result("dpa.copy", "dpu0")["trace"];
    let steps: Vec<&str> = items(trace).map(|step| text(&step["name"])).collect();
    assert!(steps.contains(&"starting threads") && steps.contains(&"byte copy"), "{steps:?}");
    assert_eq!(report.result("dpu.health", "dpu0")["status"], "pass");
}

#[test]
fn a_lost_agent_is_inconclusive() {
    assert_eq!(with_fault("agent-lost", "inconclusive").blames(), ["agent-lost@dpu0"]);
}

#[test]
fn several_faulty_units_are_each_named() {
    let run = simulate("--check dpa.copy --seed 17 --fault eu-dead@dpu0,eu-corrupt@dpu0");
    assert_eq!(run.report("fail").blames(), ["eu-corrupt@dpu0/eu18", "eu-dead@dpu0/eu17"]);
}

#[test]
fn excluded_units_are_left_out_of_both_checks_and_the_report_says_so() {
    let run =
        simulate("--check dpa.* --seed 17 --fault eu-corrupt@dpu0 --set dpa.exclude=16-31,17");
    let report = run.report("pass");
    assert_eq!(report.message("eu-excluded"), "16 of its 190 units were not tested");
}

#[test]
fn the_plan_sets_the_expected_counts() {
    let blames =
        |flags, verdict| simulate(&format!("--check dpa.copy {flags}")).report(verdict).blames();
    assert!(blames("--set expect.dpa_units=190 --set expect.dpus=1", "pass").is_empty());
    assert_eq!(blames("--set expect.dpa_units=191", "fail"), ["eu-missing@dpu0"]);
    assert_eq!(blames("--set expect.dpus=2", "fail"), ["dpu-missing@node"]);
}

#[test]
fn the_dpu_and_the_gpus_are_tested_at_once_into_one_journal() {
    let site = Site::new();
    let run =
        site.start_long_run("--simulate --gpu 0 --check gpu.memory,dpa.copy --duration 5min", 1);
    wait_until("the DPA is at work too", || site.journal().contains("unit_census"));
    let children = run.workers();
    run.signal(rustix::process::Signal::INT);
    let report = run.finish().report("inconclusive");
    assert_eq!(report.blames(), ["not-finished@dpu0", "not-finished@gpu0", "not-finished@node"]);
    assert!(children.len() == 2 && !children.into_iter().any(is_alive));
}

#[test]
fn a_version_1_journal_of_dpus_opens_whole() {
    let site = Site::new();
    let report = site
        .write("n1.jsonl", fixture("journal-v1-dpus.jsonl"))
        .call("report n1.jsonl --format json");
    let blames = [
        "agent-no-answer@dpu2",
        "dpa-hang@dpu1/eu0",
        "dpa-hang@dpu1/eu1",
        "eu-corrupt@dpu0/eu2",
        "eu-dead@dpu0/eu1",
        "eu-unavailable@dpu0/eu3",
    ];
    assert_eq!(report.report("fail").blames(), blames);
}

#[test]
fn a_duration_is_shared_by_the_checks_that_are_given_no_later_one() {
    let site = Site::new();
    site.run("--simulate --check dpa.* --set duration=100ms --set dpa.copy.duration=20ms");
    let starts = site.events().into_iter().filter(|event| event["event"] == "start");
    let seconds = starts.map(|start| {
        number(&start["job"]["work"].as_object().unwrap().values().next().unwrap()["seconds"])
    });
    assert_eq!(seconds.collect::<Vec<_>>(), [0.02, 0.05]);
}
