//! Plan files and limit files.

use crate::support::*;

fn run_plan(plan: &str, flags: &str) -> Finished {
    Site::new().write("plan.toml", plan).run(&format!("--simulate --plan plan.toml {flags}"))
}

#[test]
fn the_version_1_plan_applies_and_its_overrides_show() {
    let site = Site::new();
    let report = site
        .write("plan.toml", fixture("plan-v1.toml"))
        .run("--simulate --plan plan.toml --format json")
        .report("pass");
    assert_eq!(report.0["nodes"][0]["profile"], "quick");
    assert_eq!(report.result("node.inventory", "node")["status"], "pass");
    assert!(report.metric("gpu0", "memory_test_block_move").is_some());
    for (name, value) in [
        ("host_to_device_memcpy_ce", 48e9),
        ("device_local_copy_sm", 0.85 * 1676.16e9),
        ("host_device_latency_sm", 1.5e-6),
    ] {
        let limit = &report.metric("gpu0", name).unwrap()["limit"];
        assert_eq!((number(&limit["value"]), text(&limit["layer"])), (value, "override"));
    }
    assert_eq!(report.metric("gpu0", "all_to_host_memcpy_sm").unwrap()["status"], "unjudged");
    let shown = site.call("report out").stdout;
    assert!(
        shown.contains("Override: limits.host_to_device_memcpy_ce = 48 GB/s (plan.toml:"),
        "{shown}"
    );
    assert!(shown.contains("min 48.0 GB/s (override)"));
}

#[test]
fn a_plan_means_the_same_however_it_is_typed() {
    let flags = "--gpu 0 --seed 1 --format json";
    let clean = "checks = ['gpu.queue', 'gpu.hbm']\n[parameters.gpu.queue]\nkeys = 32\n[expect]\npcie_width = 16";
    let expected = run_plan(clean, flags).report("pass").0["results"].take();
    for plan in [
        "\u{feff}# Site plan\r\n\r\nChecks = 'GPU.HBM; gpu.queue'\r\n[Parameters.\"gpu.queue\"]\r\nKEYS = ' 32 '\r\n[EXPECT]\r\nPCIe-Width = 'x16'",
        "checks = 'gpu.q*, gpu.hbm,'\ngpu.queue.keys = 32.0\nexpect = { 'pcie width' = 0x10 }",
    ] {
        assert_eq!(run_plan(plan, flags).report("pass").0["results"], expected, "{plan}");
    }
}

#[test]
fn flags_win_over_the_plan() {
    let flags = "--gpu 0 --format json --check gpu.hbm --profile quick --set gpu.hbm.rounds=2";
    let report = run_plan("profile = 'standard'\nchecks = 'gpu.queue'\ngpu.hbm.rounds = 5", flags)
        .report("pass");
    assert_eq!(report.0["nodes"][0]["profile"], "quick");
    assert_eq!(report.metric("gpu0", "device_local_copy").unwrap()["spread"]["samples"], 2);
}

#[test]
fn a_bad_plan_is_refused_with_its_line_and_cause() {
    for (plan, words) in [
        (
            "\n[expect]\ngpu = 8",
            "plan.toml:3: expect.gpu: unknown key `expect.gpu`; the nearest is `expect.gpus`",
        ),
        ("[limts]\nl2_latency = '1us'", "the nearest is `limits.l2_latency`"),
        ("[limits]\nhost_to_device_memcpy_ce = 48", "under 1 MB/s; give its unit"),
        ("[limits]\nhost_to_device_memcpy_ce = '400 Gb/s'", "is in bits"),
        ("[limits]\nhbm_latency = '80%'", "it has no peak"),
        (
            "gpu.hbm.rounds = 1\n[parameters.gpu.hbm]\nRounds = 2",
            "plan.toml:3: `parameters.gpu.hbm.Rounds` is already set at plan.toml:1",
        ),
        ("novelty = 1\nversion = 2", "this plan is version 2"),
        ("\nprofile = quick", "plan.toml:2: not valid TOML"),
        ("checks = []", "no check is named"),
        ("[[expect]]\ngpus = 8", "a table cannot be a value here"),
        (&format!("a = {}", "[".repeat(20_000)), "not valid TOML"),
        (&format!("{} = 1", ["a"; 20_000].join(".")), "plan.toml"),
        (&"#\n".repeat(40_000), "over the limit of 64 KiB"),
    ] {
        run_plan(plan, "").assert_refused(words);
    }
}

#[test]
fn hardware_that_is_not_as_planned_fails() {
    for (expect, check, blame) in [
        ("gpus = 9", "gpu.queue", "gpu-missing@node"),
        ("gpus = 4", "gpu.queue", "wrong-hardware@node"),
        ("model = 'H200'", "gpu.queue", "wrong-hardware@gpu0"),
        ("memory = '141 GB'", "gpu.queue", "wrong-hardware@gpu0"),
        ("sms = 114", "gpu.queue", "wrong-hardware@gpu0"),
        ("pcie_generation = 'Gen6'", "gpu.host-copy", "link-downgraded@gpu0"),
    ] {
        let flags = format!("--profile quick --gpu 0 --format json --check {check}");
        assert_eq!(
            run_plan(&format!("[expect]\n{expect}"), &flags).report("fail").blames(),
            [blame]
        );
    }
}

#[test]
fn a_link_that_is_narrow_by_design_can_be_allowed() {
    let flags = "--gpu 0 --format json --check gpu.host-copy --fault narrow-link@gpu0";
    assert_eq!(run_plan("expect.pcie_width = 8", flags).report("pass").findings().count(), 0);
}

#[test]
fn a_saved_run_is_judged_afresh_by_new_limits() {
    let site = Site::new();
    site.run("--simulate --profile quick --gpu 0 --format json").report("pass");
    site.write("strict.toml", "[limits]\ndispatch_latency_p99 = '1us'")
        .write("empty.toml", "version = 1");
    let report = site.call("report out --limits strict.toml --format json").report("fail");
    assert_eq!(report.blames(), ["limit-missed@gpu0"]);
    assert_eq!(report.0["nodes"][0]["overrides"][0]["source"], "strict.toml:2");
    site.call("report out --limits empty.toml").assert_refused("nothing under [limits]");
}

#[test]
fn a_pasted_plan_is_read_and_an_empty_one_refused() {
    let site = Site::new();
    site.write("empty.toml", "").run("--simulate --plan empty.toml").assert_refused("no settings");
    site.write("pasted.toml", "expect.memory\u{a0}= \"141\u{a0}GB\"");
    let run = site.run("--simulate --format json --check gpu.queue --gpu 0 --plan pasted.toml");
    assert_eq!(run.report("fail").blames(), ["wrong-hardware@gpu0"]);
}

#[test]
fn a_plan_for_real_hardware_can_be_rehearsed() {
    let plan = "[expect]\ngpus = 8\nmemory = '80GB'\nsms = 132\n[build.node]\ndriver = '580.65.06'";
    let flags = "--format json --gpu 0 --check gpu.queue,node.config";
    assert_eq!(run_plan(plan, flags).report("fail").blames(), ["build-wrong@node"]);
    assert_eq!(
        run_plan(plan, &format!("{flags} --set build=off")).report("pass").blames(),
        [""; 0]
    );
}

#[test]
fn a_ports_rate_is_limited_in_bits_or_by_a_share_of_its_line() {
    let site = Site::new();
    let flags = "--simulate --profile quick --gpu 0 --check net.message-rate,nic.loopback";
    site.run(&format!("{flags} --format json")).report("pass");
    let judged = |name: &str, part, limit: &str, verdict| {
        site.write("limits.toml", format!("[limits]\n{name} = '{limit}'"));
        let report = site.call("report out --limits limits.toml --format json").report(verdict);
        let metric = report.metric(part, name).unwrap();
        [&metric["limit"]["value"], &metric["peak"]].map(number)
    };
    assert_eq!(judged("rdma_write_bandwidth", "nic0", "385 Gb/s", "fail")[0], 385e9 / 8.0);
    assert_eq!(judged("rdma_write_bandwidth", "nic0", "1 Mbps", "pass")[0], 1e6 / 8.0);
    let [limit, line] = judged("rdma_write_bandwidth", "nic0", "90%", "fail");
    assert_eq!(limit, 0.9 * line);
    assert_eq!(judged("loopback_gpu_rate", "rail0", "200 Gbit/s", "pass")[0], 25e9);
    let [limit, peak] = judged("loopback_gpu_rate", "rail0", "100%", "fail");
    assert_eq!(limit, peak);
}
