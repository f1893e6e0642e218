//! Health and load: each cause gives one finding, on its own part.

use serde_json::{Value, json};

use crate::faults::only_gpu3_suffers;
use crate::judging::{edited, scale, set};
use crate::support::*;

/// In the standard profile, with the one memory test that keeps it short.
#[track_caller]
fn message_of(kind: &str, verdict: &str, code: &str) -> String {
    let report = only_gpu3_suffers(
        &format!("--set gpu.memory.tests=own-address --fault {kind}@gpu3"),
        verdict,
    );
    let blames = report.blames();
    assert!(blames.len() == 1 && blames[0].starts_with(&format!("{code}@gpu3")), "{blames:?}");
    report.message(code).into()
}

#[test]
fn a_gpu_off_the_bus_is_one_finding_however_many_checks_it_stops() {
    let message = message_of("off-bus", "fail", "off-bus");
    assert!(message.contains("Xid 79") && message.contains("could not be opened"), "{message}");
}

#[test]
fn memory_errors_are_named_with_their_xid_and_the_drivers_remedy() {
    let message = message_of("ecc-uncorrectable", "fail", "ecc-uncorrectable");
    assert!(
        ["Xid 48", "rose by 1", "a reset of the GPU"].iter().all(|words| message.contains(words)),
        "{message}"
    );
    assert!(message_of("remap-pending", "fail", "remap-pending").contains("Xid 63"));
    assert!(message_of("remap-failed", "fail", "remap-failed").contains("Xid 64"));
}

#[test]
fn heat_explains_slow_compute_and_too_much_stops_the_load() {
    assert!(
        message_of("thermal-throttle", "fail", "thermal-throttle").contains("hence slow-compute")
    );
    assert!(message_of("overheat", "fail", "overheating").contains("stopped at 93 °C"));
}

#[test]
fn replays_explain_a_slow_link_and_stalls_are_a_warning() {
    assert!(message_of("pcie-replays", "fail", "pcie-replays").contains("hence link-slow"));
    assert!(message_of("link-stalls", "pass", "link-stalls").contains("the slowest sample"));
}

#[test]
fn a_link_that_is_at_times_fast_is_not_blamed_for_a_busy_host() {
    let busy = "--check gpu.host-copy --gpu 3 --seed 1 --fault host-busy@gpu3";
    let report = simulate(busy).report("inconclusive");
    assert_eq!(report.blames(), ["link-unsteady@gpu3"]);
    assert!(report.message("link-unsteady").contains("but one sample was"));
    for more in ["--fault slow-link@gpu3", "--set limits.host_to_device_memcpy_ce=50%"] {
        assert_eq!(simulate(&format!("{busy} {more}")).report("fail").blames(), ["link-slow@gpu3"]);
    }
}

#[test]
fn slow_compute_is_found_by_its_peers_and_told_from_a_power_limit() {
    assert!(message_of("slow-compute", "fail", "slow-compute").contains("of its best peer's"));
    assert!(message_of("power-capped", "inconclusive", "slow-by-configuration").contains("350 W"));
    let pair = simulate("--check gpu.stress --gpu 2,3 --fault slow-compute@gpu3").report("fail");
    assert_eq!(pair.blames(), ["slow-compute@gpu3"]);
}

#[test]
fn a_gpu_that_fades_is_found_without_peers() {
    let report = simulate("--check gpu.stress --gpu 3 --fault compute-fade@gpu3").report("fail");
    assert_eq!(report.blames(), ["compute-fading@gpu3"]);
    assert_eq!(items(&report.result("gpu.stress", "gpu3")["timeline"]).count(), 5);
}

#[test]
fn an_sm_that_is_wrong_only_under_load_is_named_and_its_rate_is_void() {
    let report = only_gpu3_suffers("--profile quick --fault wrong-under-load@gpu3", "fail");
    assert!(report.blames()[0].starts_with("wrong-answer@gpu3/sm"));
    assert_eq!(report.result("gpu.queue", "gpu3")["status"], "pass");
    assert!(report.metric("gpu3", "stress_mixed_rate").is_none());
}

#[test]
fn the_passive_profile_starts_no_job_on_a_device_and_is_content_beside_others() {
    let site = Site::new();
    let report = site
        .run("--simulate --profile passive --format json --fault in-use@gpu1,hang@gpu2")
        .report("pass");
    assert_eq!(report.results().count(), 8 + 8 + 5);
    assert!(site.events().iter().all(|it| it["event"] != "start" || it["device"] == "node"));
    assert!(report.metric("gpu0", "pcie_replays").is_none(), "one reading shows no rise");

    let faults = "off-bus@gpu0,ecc-uncorrectable@gpu1,remap-pending@gpu2,narrow-link@gpu3";
    let blames = simulate(&format!("--profile passive --fault {faults}")).report("fail").blames();
    assert_eq!(
        blames,
        ["ecc-uncorrectable@gpu1", "link-narrow@gpu3", "off-bus@gpu0", "remap-pending@gpu2"]
    );
    simulate(&format!("--profile passive --fault {faults} --gpu 5")).report("pass");
    simulate("--profile passive --check gpu.hbm").assert_refused("only nic.health, host.memory, ");
}

/// Gives gpu0's readings, or the node's, these numbers: at first, and at the end.
fn with_numbers(device: &str, numbers: &[(&str, &str, [u64; 2])]) -> Finished {
    let turn = std::cell::Cell::new(0);
    edited(|event| {
        if event["event"] == "health" && event["device"] == device {
            numbers.iter().for_each(|(owner, name, values)| {
                event["numbers"][owner][name] = json!(values[turn.get()])
            });
            turn.set(turn.get() + 1);
        }
    })
}

const GPU0: &str = "0000:18:00.0";
const SWITCH: &str = "0000:10:00.0";

#[test]
fn each_signal_has_its_finding_and_its_part() {
    for (owner, name, values, verdict, blame) in [
        (GPU0, "ecc_uncorrected", [0, 1], "fail", "ecc-uncorrectable@gpu0"),
        (GPU0, "ecc_uncorrected", [2, 2], "pass", "ecc-earlier@gpu0"),
        (GPU0, "pcie_replays", [9000, 500], "fail", "pcie-replays@gpu0"),
        (GPU0, "rows_remapped_corrected", [11, 11], "pass", "rows-remapped@gpu0"),
        (GPU0, "sram_worn_out", [1, 1], "fail", "sram-worn-out@gpu0"),
        (GPU0, "recovery_action", [0, 2], "fail", "recovery-needed@gpu0"),
        (GPU0, "clock_reasons", [1, 0x80], "fail", "power-brake@gpu0"),
        (GPU0, "clock_reasons", [0x40, 1], "fail", "thermal-throttle@gpu0"),
        (GPU0, "clock_reasons", [0x20, 1], "pass", "clocks-held@gpu0"),
        (GPU0, "watts_limit", [500, 500], "pass", "power-limit-low@gpu0"),
        (GPU0, "nvlinks_up", [0, 0], "fail", "nvlink-down@gpu0"),
        (GPU0, "nvlink_replays", [3, 9], "pass", "nvlink-errors@gpu0"),
        (GPU0, "lanes", [16, 8], "fail", "link-narrow@gpu0"),
        ("0000:17:00.0", "aer_fatal", [0, 1], "fail", "pcie-errors@gpu0"),
        (SWITCH, "aer_correctable", [5, 6], "pass", "pcie-corrected@0000:10:00.0"),
    ] {
        assert_eq!(
            with_numbers("gpu0", &[(owner, name, values)]).report(verdict).blames(),
            [blame]
        );
    }
    assert_eq!(
        with_numbers("node", &[("mlx5_1", "port_downs", [1, 2])]).report("fail").blames(),
        ["port-errors@mlx5_1"]
    );
    assert_eq!(
        with_numbers("node", &[("node", "gpus_lost", [6, 6])]).report("fail").blames(),
        ["off-bus@node"]
    );
    let old = [
        (GPU0, "pcie_replays", [9000, 9001]),
        (GPU0, "aer_fatal", [4, 4]),
        (GPU0, "clock_reasons", [4, 4]),
    ];
    assert!(with_numbers("gpu0", &old).report("pass").blames().is_empty());
}

#[test]
fn what_cannot_be_read_is_unknown_and_never_zero() {
    let without = |name: &'static str| {
        edited(move |event| {
            drop(
                event
                    .pointer_mut(&format!("/numbers/{GPU0}"))
                    .and_then(|all| all.as_object_mut()?.remove(name)),
            )
        })
    };
    let report = without("ecc_uncorrected").report("pass");
    assert_eq!(report.result("node.health", "gpu0")["unknown"], json!(["ecc_uncorrected_errors"]));
    assert!(report.metric("gpu0", "ecc_uncorrected_errors").is_none());

    let silent = edited(|event| set(event, &format!("/numbers/{GPU0}"), json!({})));
    assert_eq!(silent.report("inconclusive").blames(), ["health-unread@gpu0"]);
    let blind = edited(|event| {
        for sample in event
            .pointer_mut("/observation/samples/samples")
            .into_iter()
            .flat_map(|all| all.as_array_mut().unwrap())
        {
            sample[2] = json!([null, null, null, null]);
        }
    });
    assert!(blind.report("pass").metric("gpu0", "thermal_throttle_samples").is_none());
}

#[test]
fn a_gpu_far_hotter_than_its_peers_is_a_warning() {
    let report = edited(|event| set(event, "/observation/samples/samples/0/2/0", json!(80)));
    assert_eq!(report.report("pass").blames(), ["runs-hot@gpu0"]);
}

#[test]
fn a_slow_copy_is_put_down_to_remote_memory_or_a_narrow_uplink() {
    let slow_and = |more: &dyn Fn(&mut Value)| {
        edited(|event| {
            scale(event, "memcpy", 0.4);
            more(event);
        })
    };
    let remote = slow_and(&|event| set(event, "/observation/host_placement/node", json!([1, 1.0])))
        .report("inconclusive");
    assert_eq!(remote.blames(), ["slow-by-configuration@gpu0"]);
    assert_eq!(remote.findings().next().unwrap()["cause"], "configuration");

    let narrow = slow_and(&|event| {
        if event["event"] == "health" && event["device"] == "gpu0" {
            event["numbers"][SWITCH] = json!({"lanes": 4, "lanes_possible": 16});
        }
    });
    assert_eq!(narrow.report("fail").blames(), [format!("link-narrow@{SWITCH}")]);
}

#[test]
fn a_switch_is_blamed_only_when_all_under_it_are_slow() {
    let site = Site::new();
    site.run("--simulate --profile quick --check gpu.host-copy --fault slow-link@gpu0,slow-link@gpu1,slow-link@gpu2");
    let mut events = site.events();
    for (index, gpu) in events[1]["gpus"].as_array_mut().unwrap().iter_mut().enumerate() {
        let port = json!({"name": format!("switch{}", index / 2), "best_link": gpu["card_link"]});
        gpu["ports"].as_array_mut().unwrap().push(port);
    }
    site.write("n1.jsonl", events.iter().map(|event| format!("{event}\n")).collect::<String>());
    let report = site.call("report n1.jsonl --format json").report("fail");
    assert_eq!(report.blames(), ["link-slow@gpu2", "switch-slow@switch0"]);
    assert!(report.message("switch-slow").starts_with("gpu0, gpu1 are all slow"));
}
