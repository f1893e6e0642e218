//! An AMD node as an operator meets it, on the simulated MI300X.

mod stand_in;

use crate::support::*;

const MI300X: &str = "--simulate --seed 3 --set simulate.platform=mi300x";
const NOTICE: &str = "amd-unproved@node";

fn passive(site: &Site, flags: &str) -> Finished {
    site.run(&format!("{MI300X} --profile passive --format json {flags}"))
}

fn action<'a>(report: &'a Report, code: &str) -> &'a str {
    text(&report.findings().find(|finding| finding["code"] == code).unwrap()["action"])
}

#[test]
fn a_healthy_node_passes_its_sites_plan_and_every_report_says_what_is_unproved() {
    let site = Site::new();
    let plan = "--set expect.gpus=8 --set expect.model=MI300X --set expect.memory=192GB --set expect.nvlinks=7";
    let report = site.run(&format!("{MI300X} --profile quick --format json {plan}")).report("pass");
    assert_eq!(report.blames(), [NOTICE]);
    assert!(text(&report.result("net.send", "nic0")["reason"]).contains("not ported"));
    for format in ["text", "json", "html", "junit", "ocp", "csv", "prometheus"] {
        let shown = site.call(&format!("report out --format {format}")).stdout;
        assert!(shown.contains("amd-unproved"), "{format}");
    }
    let shown = site.call("report out/n1.jsonl").stdout;
    assert!(
        shown.contains("HIP 6.4") && !shown.contains("CUDA") && !shown.contains("NV"),
        "{shown}"
    );
}

#[test]
fn a_dead_gpu_and_a_hidden_one_are_told_apart_and_their_siblings_are_not_blamed() {
    let dead = passive(&Site::new(), "--fault gpu-unlisted@gpu2").report("fail");
    assert!(
        dead.blames().iter().all(|it| it == NOTICE || it.ends_with("@gpu2")),
        "{:?}",
        dead.blames()
    );
    assert!(action(&dead, "gpu-unlisted").contains("amdgpu"));
    let hidden = passive(&Site::new(), "--fault gpu-hidden@gpu2").report("pass");
    assert_eq!(hidden.blames(), [NOTICE, "gpu-hidden@node"]);
    let cut =
        passive(&Site::new(), "--fault gpu-hidden@gpu0 --fault nvlink-down@gpu3").report("fail");
    assert!(cut.blames().contains(&"nvlink-down@gpu3".into()));
}

#[test]
fn a_link_that_is_down_names_its_two_gpus() {
    let flags = format!(
        "{MI300X} --profile quick --format json --check gpu.peer-copy --fault nvlink-down@gpu2"
    );
    let report = Site::new().run(&flags).report("fail");
    assert_eq!(report.blames(), [NOTICE, "nvlink-down@gpu2:gpu3"]);
    assert!(report.message("nvlink-down").contains("6 xGMI links are up"));
    assert!(action(&report, "nvlink-down").contains("amd-smi xgmi"));
}

#[test]
fn a_busy_or_partitioned_gpu_is_left_alone() {
    for (fault, code) in [("in-use", "gpu-in-use"), ("mig-on", "mig-on")] {
        let flags =
            format!("{MI300X} --profile quick --format json --check gpu.hbm --fault {fault}@gpu4");
        let report = Site::new().run(&flags).report("inconclusive");
        assert_eq!(report.blames(), [NOTICE.into(), format!("{code}@gpu4")]);
        assert!(action(&report, code).contains("amd-smi"));
    }
}

#[test]
fn a_recording_has_no_serial_and_is_read_again_by_the_real_readers() {
    let site = Site::new();
    let doctor = site.call("doctor --simulate --set simulate.platform=mi300x --fault remap-failed@gpu6 --record node.json");
    assert!(
        doctor.stdout.contains("7 xGMI links") && !doctor.stdout.contains("CUDA"),
        "{}{}",
        doctor.stdout,
        doctor.stderr
    );
    let recording = std::fs::read_to_string(site.path("node.json")).unwrap();
    assert!(
        recording.contains("gpu_metrics")
            && !recording.contains("unique_id")
            && !recording.contains("SIM0")
    );
    let replay = site.run("--simulate --set simulate.platform=node.json --profile passive --check node.health --format json");
    assert_eq!(replay.report("fail").blames(), [NOTICE, "remap-failed@gpu6"]);
}

#[test]
fn a_plan_pins_its_build_and_a_bundle_and_watch_know_it() {
    let (good, odd) = (Site::new(), Site::new());
    passive(&good, "").report("pass");
    let plan = good.call("plan out/n1.jsonl").stdout;
    assert!(plan.contains("compute_partition = \"SPX\""), "{plan}");
    odd.write("plan.toml", plan);
    let report =
        passive(&odd, "--plan plan.toml --fault old-firmware@gpu3 --fault ecc-uncorrectable@gpu1")
            .report("fail");
    assert!(report.blames().contains(&"build-wrong@gpu3".into()), "{:?}", report.blames());
    assert!(action(&report, "amdgpu-error").contains("amd-smi"));
    assert_eq!(odd.call("bundle out/n1.jsonl").status, Some(0));

    let watch = || {
        good.call(&format!(
            "watch --once --state state {MI300X} --format json --fault pcie-replays@gpu5"
        ))
    };
    watch().report("pass");
    assert_eq!(watch().report("fail").blames(), [NOTICE, "pcie-replays@gpu5"]);
}

#[test]
fn a_fleet_of_both_vendors_has_one_report_and_their_figures_are_never_compared() {
    let site = Site::new();
    for node in 0..12 {
        let (platform, fault) = (
            ["mi300x", "hgx-h100"][node % 2],
            ["--fault bit-flip@gpu0", ""][usize::from(node > 1)],
        );
        let flags = format!(
            "--simulate --seed {node} --set simulate.platform={platform} --gpu 0,1 {fault}"
        );
        site.call(&format!("run --node n{node} --out out --profile quick --check gpu.hbm,gpu.memory,node.config {flags}"));
    }
    let report = site.call("report out --format json").report("fail");
    assert_eq!(report.blames(), [NOTICE, "memory-miscompare@gpu0"]);
    let shown = site.call("report out").stdout;
    assert!(shown.contains("amd-smi") && shown.contains("row remaps"), "{shown}");
}
