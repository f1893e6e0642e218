//! A node's build: pinning it with `rackqual plan`, and comparing it across a fleet.

use std::fs;

use crate::support::*;

const PASSIVE: &str = "--simulate --profile passive --format json";

/// The plan of a healthy simulated node is in `good.toml`.
fn pinned(flags: &str) -> Site {
    let site = Site::new();
    site.run(&format!("{PASSIVE} {flags}")).report("pass");
    let written = site.call("plan out --out good.toml");
    assert_eq!((written.status, &*written.stderr), (Some(0), ""));
    site
}

fn under_the_plan(site: &Site, flags: &str, verdict: &str) -> Report {
    site.call(&format!("run {PASSIVE} --node n2 --plan good.toml {flags}")).report(verdict)
}

#[test]
fn the_plan_of_a_good_node_passes_its_like_and_names_no_serial() {
    for platform in ["hgx-h100", "hgx-b200", "h100-nvl", "l40s-vm", "gh200", "gb200"] {
        let flag = format!("--set simulate.platform={platform}");
        let site = pinned(&flag);
        let plan = fs::read_to_string(site.path("good.toml")).unwrap();
        // Every part's serial begins with the same node's batch.
        let journal = site.journal();
        let serial = &journal[journal.find(r#""serial":"SIM"#).unwrap() + 10..][..11];
        assert!(
            plan.starts_with("# The build of n1 (simulated)") && plan.contains("\n[build.gpu]\n")
        );
        assert!(!plan.contains(serial) && !plan.contains("GPU-"), "{plan}");
        // Only load can show a link's generation.
        let report = under_the_plan(&site, &flag, "pass");
        if platform.starts_with('g') {
            assert_eq!(report.blames(), [""; 0], "{platform} has C2C, and no pin on its link");
            continue;
        }
        assert_eq!(report.blames(), ["unchecked@node"], "{platform}");
        assert!(!report.message("unchecked").contains("build"), "{platform}");
    }
}

#[test]
fn the_plan_of_a_whole_run_leaves_nothing_unchecked() {
    let site = Site::new();
    site.run("--simulate --profile quick --format json").report("pass");
    let plan = site.call("plan out/n1.jsonl").stdout;
    for pin in
        ["sms = 132", "nvlinks = 18", "dpa_units = ", "[build.dpu]", "[build.pci]", "[build.slots]"]
    {
        assert!(plan.contains(pin), "{pin} is not in {plan}");
    }
    let again = "run --simulate --profile quick --gpu 0 --format json --plan good.toml";
    assert_eq!(site.write("good.toml", plan).call(again).report("pass").blames(), [""; 0]);
}

#[test]
fn old_firmware_warns_and_fails_under_the_plan_with_the_part_and_both_values() {
    let site = pinned("");
    for (part, warning, words) in [
        ("gpu5", "build-differs", "vbios is simulated-older, expected simulated (good.toml:"),
        ("rail2", "firmware-old", "firmware is 28.37.1014, expected 28.43.1014 (good.toml:"),
    ] {
        let fault = format!("--fault old-firmware@{part}");
        let alone = site.call(&format!("run {PASSIVE} {fault}")).report("pass");
        assert_eq!(alone.blames(), [format!("{warning}@{part}")]);
        let report = under_the_plan(&site, &fault, "fail");
        let failures = report.findings().filter(|finding| finding["severity"] == "fail");
        assert_eq!(Vec::from_iter(failures.map(|finding| &finding["device"])), [part]);
        assert!(report.message("build-wrong").starts_with(words));
    }
    let other = under_the_plan(&site, "--set simulate.platform=hgx-h200", "fail");
    assert!(other.blames().contains(&"build-wrong@gpu7".into()));
}

#[test]
fn a_part_that_has_gone_is_named_and_those_after_it_are_not_blamed() {
    let site = pinned("");
    let plan = fs::read_to_string(site.path("good.toml")).unwrap();
    // As if the good node had had one more disk, before the others.
    let more = plan.replace("disks = \"4\"", "disks = \"5\"")
        + "\"00c0:01:00.0\" = \"storage 8086:0b60\"\n[build.disk0]\nmodel = \"Boot disk\"\n";
    let report = under_the_plan(site.write("good.toml", more), "", "fail");
    assert_eq!(report.blames(), ["build-wrong@00c0:01:00.0", "build-wrong@node", "unchecked@node"]);
}

#[test]
fn one_odd_node_of_seven_warns_and_fails_under_a_plan_that_pins_the_rest() {
    let site = Site::new();
    site.run("--simulate --profile quick --check node.*th,node.config,dpu.health");
    fs::create_dir(site.path("fleet")).unwrap();
    for node in 1..=7 {
        let mut journal = site.journal().replace("\"n1\"", &format!("\"n{node}\""));
        if node == 4 {
            journal = journal
                .replace(r#""driver_version":"simulated""#, r#""driver_version":"570.1""#)
                .replace(r#""fabric_manager":"simulated""#, r#""fabric_manager":"570.1""#)
                .replace(r#""vbios":"simulated""#, r#""vbios":"96.00.74""#)
                .replace("32.43.1014", "32.39.2048");
        }
        site.write(&format!("fleet/n{node}.jsonl"), journal);
    }
    let only_n4 = |report: &Report, code: &str| {
        let parts = "dpu0 gpu0 gpu1 gpu2 gpu3 gpu4 gpu5 gpu6 gpu7 node".split(' ');
        assert_eq!(report.blames(), Vec::from_iter(parts.map(|part| format!("{code}@{part}"))));
        assert!(items(&report.0["fleet"]["causes"]).all(|cause| cause["hosts"] == "n4"));
    };
    let warned = site.call("report fleet --format json").report("pass");
    only_n4(&warned, "build-differs");
    let words = "firmware is 32.39.2048, and 32.43.1014 on 6 of 7 like parts in the fleet";
    assert_eq!(warned.message("build-differs"), words);
    site.call("plan fleet").assert_refused("holds 7 journals");
    site.call("plan fleet/n1.jsonl --out good.toml");
    only_n4(
        &site.call("report fleet --limits good.toml --format json").report("fail"),
        "build-wrong",
    );
}

#[test]
fn a_wrong_build_stands_until_the_part_has_changed() {
    let site = pinned("");
    let old = "--fault old-firmware@gpu5";
    for (run, flags, verdict) in [
        (1, format!("--plan good.toml {old}"), "fail"),
        (2, old.into(), "fail"),
        (3, format!("--plan good.toml --set build.gpu5.vbios=* {old}"), "fail"),
        (4, "--plan good.toml --gpu 0".into(), "fail"),
        (5, "--plan good.toml".into(), "pass"),
    ] {
        site.call(&format!("run {PASSIVE} --out all/{run} {flags}"));
        site.call("report all --format json").report(verdict);
    }
}

#[test]
fn a_journal_from_before_builds_were_read_gives_what_it_has() {
    let site = Site::new();
    site.write("real.jsonl", fixture("journal-v1-real.jsonl"));
    assert!(
        site.call("plan real.jsonl -o good.toml").stderr.contains("did not read the whole build")
    );
    site.call("report real.jsonl --limits good.toml --format json").report("pass");
    site.write("other.toml", "[build.node]\ndriver = 570.10");
    let report = site.call("report real.jsonl --limits other.toml --format json").report("fail");
    assert!(report.message("build-wrong").ends_with("expected 570.10 (other.toml:2)"));
    site.call("plan real.jsonl -o good.toml").assert_refused("cannot create good.toml");
    site.write("bad.jsonl", fixture("journal-v1-faults.jsonl"));
    site.call("plan bad.jsonl").assert_refused("is not of a node that passed");
}

#[test]
fn a_run_that_left_out_gpus_gives_no_plan_and_one_that_could_not_read_a_fact_says_so() {
    let site = pinned("");
    site.write("out/n1.jsonl", site.journal().replace(r#""bmc":"1.10","#, ""));
    let made = site.call("plan out");
    for said in [made.stdout, made.stderr] {
        assert!(said.contains("cannot pin what is unknown: bmc"), "{said}");
    }
    site.call(&format!("run {PASSIVE} --gpu 0 --out one"));
    site.call("plan one").assert_refused("a run with --gpu");
}

#[test]
fn what_a_device_says_stays_a_value_in_the_plan() {
    let site = pinned("");
    let hostile = r#""bios":"1.0\" \\\n[site.x]\ncommand = \"true\" | \u007f\u00a0""#;
    site.write("out/n1.jsonl", site.journal().replace(r#""bios":"simulated""#, hostile));
    let plan = site.call("plan out").stdout;
    assert!(!plan.contains("\n[site") && plan.contains("[site.x]"));
    site.write("odd.toml", plan).call("report out --limits odd.toml --format json").report("pass");
}

#[test]
fn the_stored_plan_and_journal_keep_their_meaning() {
    let site = Site::new();
    site.write("n1.jsonl", fixture("journal-v1-build.jsonl"));
    let report = site.call("report n1.jsonl --format json").report("fail");
    assert_eq!(
        report.blames(),
        ["build-wrong@gpu0", "no-baseline@node", "site-failed@node/scratch"]
    );
    assert_eq!(report.0["nodes"][0]["build"]["node"]["bmc"], "1.10");
    site.write("plan.toml", fixture("plan-v1-build.toml"));
    let judged = site.call("report n1.jsonl --limits plan.toml --format json").report("fail");
    assert_eq!(judged.blames(), report.blames());
}

#[test]
fn a_pin_that_names_nothing_is_refused_with_the_nearest() {
    for (pin, words) in [
        ("build.gpu.vbois=1", "the nearest is `build.gpu.vbios`"),
        ("build.gpu03.vbios=1", "unknown key"),
        ("build.vbios=1", "names a part and a fact"),
        ("build.pci.here=1", "is no PCI address"),
        ("build.node.bios=", "1 to 2000 bytes"),
    ] {
        Site::new().run(&format!("--simulate --set {pin}")).assert_refused(words);
    }
}
