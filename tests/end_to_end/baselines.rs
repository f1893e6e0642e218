//! `rackqual baseline`, and judging by one.

use serde_json::Value;

use crate::support::*;

const CHECKS: &str =
    "--simulate --profile quick --gpu 0,1 --check gpu.hbm,gpu.host-copy,gpu.peer-copy";

#[test]
fn a_baseline_of_good_nodes_finds_what_a_node_alone_cannot() {
    let site = Site::new();
    for (node, fault) in
        [("a", ""), ("b", ""), ("broken", "--fault bit-flip@gpu0 --check gpu.memory")]
    {
        site.call(&format!("run {CHECKS} --node {node} --out good {fault}"));
    }
    site.write("good/torn.jsonl", "?\n");
    let made = site.call("baseline good");
    assert!(
        made.stderr.contains("broken.jsonl: memory-miscompare")
            && made.stderr.contains("torn.jsonl:1"),
        "{}",
        made.stderr
    );
    assert_eq!(serde_json::from_str::<Value>(&made.stdout).unwrap()["groups"][0]["nodes"], 2);
    site.write("base", made.stdout);
    assert_eq!(
        site.call("report good/a.jsonl --baseline base --format json")
            .report("pass")
            .findings()
            .count(),
        0
    );

    site.run(&format!(
        "{CHECKS} --format json --fault slow-hbm@gpu0=12%,slow-hbm@gpu1=12% --fault pair-slow@gpu0:gpu1=20%"
    ))
    .report("pass");
    let report = site.call("report out --baseline base --format json").report("fail");
    assert_eq!(report.blames(), ["hbm-slow@gpu0", "hbm-slow@gpu1", "nvlink-slow@gpu0:gpu1"]);
    assert!(report.findings().all(|finding| finding["layer"] == "baseline"));
    site.call("baseline good --out base").assert_refused("cannot create base");
}

#[test]
fn the_stored_baseline_applies_only_to_its_own_kind() {
    let judged = |flags: &str, baseline: String, verdict: &str| {
        let site = Site::new();
        site.write("base", baseline).run(&format!(
            "--simulate --profile quick --gpu 0 --check gpu.hbm --fault slow-hbm@gpu0=15% {flags}"
        ));
        site.call("report out --baseline base --format json").report(verdict).blames()
    };
    let stored = || fixture("baseline-v1.json");
    assert_eq!(judged("", stored(), "fail"), ["hbm-slow@gpu0"]);
    assert_eq!(judged("--set gpu.hbm.rounds=4", stored(), "pass"), ["no-baseline@node"]);
    assert_eq!(judged("", stored().replace("true", "false"), "pass"), ["no-baseline@node"]);
}

#[test]
fn a_bad_baseline_or_no_good_node_is_refused() {
    let site = Site::new();
    site.write("n1.jsonl", fixture("journal-v1-faults.jsonl"))
        .call("baseline n1.jsonl")
        .assert_refused("no journal is of a node that passed");
    for (contents, words) in
        [("[1", "base is not a rackqual baseline"), (r#"{"rackqual_baseline": 2}"#, "format 2")]
    {
        site.write("base", contents).call("report n1.jsonl --baseline base").assert_refused(words);
    }
}

#[test]
fn a_run_takes_a_baseline_measures_its_misses_again_and_keeps_it() {
    let site = Site::new();
    let flags = "--simulate --profile quick --gpu 0 --check gpu.hbm --baseline base --format json";
    site.run(flags).assert_refused("cannot read base");
    site.write("base", fixture("baseline-v1.json"));
    let report = site.run(&format!("{flags} --fault slow-hbm@gpu0=15%")).report("fail");
    assert_eq!(report.blames(), ["hbm-slow@gpu0"]);
    assert_eq!(report.result("gpu.hbm", "gpu0")["attempts"], 3);
    assert_eq!(
        site.call("report out --format json").report("fail").0["results"],
        report.0["results"]
    );
    site.call(&format!("run {flags}")).report("pass");
}
