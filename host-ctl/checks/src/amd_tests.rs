//! The checks on the simulated MI300X, whose health comes through the real readers of sysfs.

use rackqual_model::machine::Vendor;
use rackqual_model::results::Verdict;

use crate::rehearsal::{Rehearsal, rehearse};

fn on_mi300x(checks: &str, gpus: usize) -> Rehearsal {
    rehearse(checks).set("simulate.platform=mi300x").gpus(gpus)
}

#[test]
fn one_gpu_that_differs_from_its_siblings_fails() {
    for (check, fault, blame) in [
        ("gpu.memory", "bit-flip@gpu1", "memory-miscompare@gpu1"),
        ("gpu.hbm", "slow-hbm@gpu1=15%", "hbm-slow@gpu1"),
        ("gpu.host-copy", "slow-link@gpu1", "link-slow@gpu1"),
        ("gpu.host-copy", "narrow-link@gpu1", "link-narrow@gpu1"),
        ("gpu.stress", "slow-compute@gpu1=15%", "slow-compute@gpu1"),
        ("gpu.stress", "thermal-throttle@gpu1", "thermal-throttle@gpu1"),
        ("gpu.stress", "overheat@gpu1", "overheating@gpu1"),
        ("gpu.stress", "at-thermal-limit@gpu1", "runs-hot@gpu1"),
        ("net.message-rate", "put-lost@gpu1", "memory-miscompare@gpu1"),
        ("gpu.peer-copy", "pair-slow@gpu1:gpu2=20%", "nvlink-slow@gpu1:gpu2"),
        ("gpu.peer-copy", "peer-corrupt@gpu1:gpu2", "peer-miscompare@gpu1:gpu2"),
        ("gpu.collective", "collective-wrong@gpu1", "collective-miscompare@gpu1"),
        ("gpu.collective", "straggler@gpu1", "collective-slow@gpu1"),
    ] {
        on_mi300x(check, 4).run().passes();
        assert_eq!(on_mi300x(check, 4).fault(fault).run().blames(), [blame]);
    }
}

#[test]
fn each_fault_in_the_drivers_files_is_named() {
    on_mi300x("node.health", 8).run().passes();
    for (fault, code) in [
        ("off-bus", "off-bus"),
        ("narrow-link", "link-narrow"),
        ("remap-pending", "remap-pending"),
        ("remap-failed", "remap-failed"),
        ("pcie-replays", "pcie-replays"),
        ("nvlink-errors", "nvlink-errors"),
        ("counters-hidden", "counters-unread"),
        ("ecc-off", "ecc-off"),
        ("power-capped", "power-limit-low"),
        ("mig-on", "mig-on"),
    ] {
        let run = on_mi300x("node.health", 8).fault(&format!("{fault}@gpu5")).run();
        assert_eq!(run.blames(), [format!("{code}@gpu5")], "{fault}");
    }
}

#[test]
fn what_every_gpu_shares_is_doubted_unless_the_driver_itself_reports_it() {
    let all = ["gpu0", "gpu1", "gpu2"].map(|gpu| format!("amd-doubted@{gpu}"));
    for (check, fault) in [
        ("gpu.memory", "bit-flip@all"),
        ("gpu.hbm", "slow-hbm@all"),
        ("gpu.host-copy", "slow-link@all"),
        ("gpu.stress", "slow-compute@all"),
    ] {
        let run = on_mi300x(check, 3).fault(fault).run();
        assert_eq!(run.blames(), all, "{fault}");
        assert!(run.results.iter().all(|result| result.status != Some(Verdict::Fail)));
        assert_eq!(on_mi300x(check, 1).fault(fault).run().blames(), all[..1]);
    }
    let worst = on_mi300x("gpu.hbm", 3).fault("slow-hbm@gpu2=70%").fault("slow-hbm@all=30%").run();
    assert_eq!(worst.blames(), [&all[0], &all[1], "hbm-slow@gpu2"]);
    let told = on_mi300x("node.health", 2).fault("ecc-uncorrectable@all").run().blames();
    assert!(told.contains(&"ecc-uncorrectable@gpu1".into()), "{told:?}");
}

#[test]
fn a_plans_limit_and_a_lone_gpus_one_bad_unit_are_not_doubted() {
    let planned = on_mi300x("node.health", 2).set("expect.nvlinks=8").run();
    assert_eq!(planned.blames(), ["nvlink-down@gpu0", "nvlink-down@gpu1"]);
    let alone = on_mi300x("gpu.stress", 1).fault("wrong-under-load@gpu0").run();
    assert!(alone.blames()[0].starts_with("wrong-answer@gpu0/sm"));
}

#[test]
fn a_wrong_answer_names_its_compute_unit() {
    let run = on_mi300x("gpu.stress", 2).fault("wrong-under-load@gpu1").run();
    assert!(run.blames()[0].starts_with("wrong-answer@gpu1/sm"));
    assert!(run.message().contains("the matrix cores") && run.message().contains("(compute unit "));
}

#[test]
fn what_is_not_ported_is_skipped_with_its_reason_and_holds_nothing_back() {
    let run = on_mi300x("gpu.units,gpu.multicast,gpu.collective", 2).run().passes();
    let reasons =
        Vec::from_iter(run.results.iter().take(3).map(|it| (it.check, it.reason.as_deref())));
    assert!(
        reasons.contains(&("gpu.units", Some("the unit tests are not ported to AMD's GPUs"))),
        "{reasons:?}"
    );
    assert!(reasons.contains(&("gpu.multicast", Some("xGMI has no multicast"))), "{reasons:?}");
    assert!(reasons.contains(&("gpu.collective", None)), "{reasons:?}");
}

#[test]
fn the_floors_come_from_what_amd_accepts() {
    let run = on_mi300x("gpu.collective", 8).run().passes();
    let floor = |name| run.metric("gpu0", name).unwrap().limit.as_ref().unwrap().value;
    assert!(floor("all_reduce_bus_bandwidth") <= 0.8 * 304e9);
    assert_eq!(run.metric("gpu0", "all_reduce_bus_bandwidth").unwrap().peak, Some(7.0 * 64e9));
    let alone = on_mi300x("gpu.hbm,gpu.stress", 1).run().passes();
    let floor = |name| alone.metric("gpu0", name).unwrap().limit.as_ref().unwrap().value;
    assert_eq!(
        [floor("device_local_read_sm"), floor("stress_bf16_rate")],
        [0.8 * 4.18e12, 0.8 * 581e12]
    );
    let pair = on_mi300x("gpu.peer-copy", 2).run().passes();
    let limit = pair.metric("gpu0", "device_to_device_memcpy_write_sm").unwrap().limit.as_ref();
    assert_eq!(limit.unwrap().value.round(), 33.9e9);
}

#[test]
fn no_next_step_on_an_amd_node_names_one_of_nvidias_tools() {
    let only_on_nvidia = [
        "fabric-unregistered",
        "fabric-degraded",
        "sram-worn-out",
        "pages-retired",
        "xid-error",
        "xid-unknown",
        "c2c-errors",
        "cliques-differ",
        "persistence-off",
        "ecc-going-off",
        "fabric-manager-unmatched",
    ];
    let names_one = |code: &_| {
        let action = Vendor::Amd.action(*code);
        ["nvidia", "NVIDIA", "NVML", "NVRM", "Xid", "CUDA", "Fabric Manager", "MPS"]
            .iter()
            .any(|it| action.contains(it))
    };
    let mut named =
        Vec::from_iter(crate::catalogue().codes().filter(names_one).map(|code| code.name()));
    named.retain(|name| !only_on_nvidia.contains(name));
    assert_eq!(named, [""; 0]);
}
