//! Paths between GPUs, on simulated nodes of each shape.

use std::collections::BTreeSet;

use crate::support::*;

fn node(shape: &str, flags: &str) -> Finished {
    simulate(&format!(
        "--seed 2 --check gpu.peer-copy,gpu.multicast --set simulate.shape={shape} {flags}"
    ))
}

fn failing(report: &Report) -> BTreeSet<&str> {
    let unwell =
        report.results().filter(|result| result["status"] == "fail" || result["status"] == "error");
    unwell.map(|result| text(&result["device"])).collect()
}

#[test]
fn a_healthy_switch_gives_every_ordered_pair_in_14_rounds() {
    let report = node("switch", "").report("pass");
    assert_eq!(report.findings().count(), 0);
    for gpu in (0..8).map(|index| format!("gpu{index}")) {
        let result = report.result("gpu.peer-copy", &gpu);
        let by_pair = items(&result["metrics"]).filter(|metric| metric["series"]["by"] == "peer");
        assert_eq!(
            by_pair.map(|metric| items(&metric["series"]["points"]).count()).collect::<Vec<_>>(),
            [7; 14]
        );
        assert_eq!(
            items(&result["metrics"]).filter(|metric| metric["status"] == "met").count(),
            20
        );
        assert_eq!(report.metric(&gpu, "peer_rounds").unwrap()["value"], 14.0);
        assert_eq!(report.result("gpu.multicast", &gpu)["status"], "pass");
    }
}

#[test]
fn other_shapes_are_healthy_and_say_what_goes_through_the_host() {
    for (shape, nearest, links) in [("pcie", "pcie_switch", 0), ("bridged", "nvlink", 12)] {
        let report = node(shape, "").report("pass");
        assert_eq!(report.findings().count(), 0);
        let paths = &report.result("gpu.peer-copy", "gpu0")["paths"];
        let kinds: Vec<&str> = items(paths).map(|path| text(&path["via"])).collect();
        assert_eq!(kinds, [nearest, "host", "host", "sockets", "sockets", "sockets", "sockets"]);
        assert_eq!(paths[0]["nvlinks"], links);
        assert!(
            text(&report.result("gpu.multicast", "gpu0")["reason"]).contains("offers no multicast")
        );
    }
}

#[test]
fn each_fault_blames_its_own_part_alone() {
    for (shape, fault, verdict, blame) in [
        ("switch", "nvlink-down@gpu3", "fail", "nvlink-down@gpu3"),
        ("switch", "peer-slow@gpu3=15%", "fail", "nvlink-slow@gpu3"),
        ("switch", "pair-slow@gpu2:gpu5", "fail", "nvlink-slow@gpu2:gpu5"),
        ("switch", "peer-corrupt@gpu5:gpu2", "fail", "peer-miscompare@gpu2:gpu5"),
        ("switch", "no-peer-access@gpu3", "inconclusive", "peer-through-host@gpu3"),
        ("switch", "bit-flip@gpu3 --check gpu.memory", "fail", "memory-miscompare@gpu3"),
        ("switch", "worker-crash@gpu3", "inconclusive", "worker-died@gpu3"),
        ("switch", "hang@gpu3", "fail", "hang@gpu3"),
        ("pcie", "peer-slow@gpu3", "fail", "peer-slow@gpu3"),
        ("pcie", "peer-corrupt@gpu2:gpu5", "fail", "peer-miscompare@gpu2:gpu5"),
        ("pcie", "narrow-link@gpu3 --check gpu.host-copy", "fail", "link-narrow@gpu3"),
        ("bridged", "nvlink-down@gpu3 --check node.health", "fail", "nvlink-down@gpu2:gpu3"),
        ("bridged", "pair-slow@gpu2:gpu3", "fail", "nvlink-slow@gpu2:gpu3"),
        ("bridged", "no-peer-access@gpu3", "inconclusive", "peer-through-host@gpu3"),
    ] {
        let report = node(shape, &format!("--fault {fault}")).report(verdict);
        assert_eq!(report.blames(), [blame], "{shape} {fault}");
        assert_eq!(failing(&report), blame.split(['@', ':']).skip(1).collect(), "{shape} {fault}");
    }
}

#[test]
fn a_slow_pair_is_measured_again_alone() {
    let site = Site::new();
    site.run("--simulate --format json --check gpu.peer-copy --fault pair-slow@gpu2:gpu5")
        .report("fail");
    let events = site.events();
    let crews = events
        .iter()
        .filter(|event| event["device"] == "gpu2")
        .filter_map(|event| event["job"]["work"].get("crew"));
    assert_eq!(crews.map(|crew| number(&crew["round_count"])).collect::<Vec<_>>(), [7.0, 1.0, 1.0]);
}

#[test]
fn multicast_is_verified_on_every_receiver() {
    let report = simulate("--check gpu.multicast --fault peer-corrupt@gpu0:gpu7").report("fail");
    assert_eq!(report.blames(), ["peer-miscompare@gpu0:gpu7"]);
    assert!(report.message("peer-miscompare").contains("broadcast"));
}

#[test]
fn what_every_path_has_in_common_is_blamed_once() {
    let report = node("switch", "--gpu 0,1,2,3 --set limits.device_to_device_memcpy_read_ce=99%")
        .report("fail");
    assert_eq!(report.blames(), ["nvlink-slow@node"]);
    let planned = node("bridged", "--gpu 0,1 --set expect.nvlinks=18").report("fail");
    assert_eq!(planned.blames(), ["nvlink-down@gpu0:gpu1"]);
}

#[test]
fn one_gpu_is_skipped_and_a_fault_must_fit_the_shape() {
    let report = node("switch", "--gpu 0").report("inconclusive");
    assert_eq!(report.result("gpu.peer-copy", "gpu0")["reason"], "only one GPU is under test");
    node("pcie", "--fault nvlink-down@gpu0").assert_refused("has no NVLink");
    node("switch", "--fault peer-corrupt@gpu0").assert_refused("on a pair");
    node("switch", "--fault hang@gpu0=5%").assert_refused("has a strength");
    node("ring", "").assert_refused("unknown shape");
}

#[test]
fn a_run_that_was_cut_among_the_pairs_is_no_pass_and_resumes() {
    let (site, flags) =
        (Site::new(), "--simulate --format json --check gpu.peer-copy --gpu 0,1,2 --resume");
    site.run(flags).report("pass");
    let journal = site.journal();
    site.write("out/n1.jsonl", &journal[..journal.rfind("all_to_one_read_ce").unwrap()]);
    site.call("report out --format json").report("inconclusive");
    assert_eq!(site.run(flags).report("pass").blames(), ["resumed@node"]);
}

#[test]
fn the_stored_journal_of_pairs_opens_whole() {
    let site = Site::new();
    let report = site
        .write("n1.jsonl", fixture("journal-v1-peers.jsonl"))
        .call("report n1.jsonl --format json")
        .report("fail");
    assert_eq!(report.blames(), ["peer-miscompare@gpu0:gpu1", "peer-through-host@gpu3"]);
}
