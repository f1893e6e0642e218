//! What a reading makes of the earlier ones.

use super::*;

#[test]
fn every_healthy_platform_passes_reading_after_reading() {
    for platform in rackqual_sim::Platform::names() {
        let site = Site::new();
        for reading in 1..=3 {
            let report = read(&site, &format!("--set simulate.platform={platform}")).report("pass");
            let notice = (platform == "mi300x").then_some("amd-unproved@node");
            assert_eq!(report.blames(), notice.as_slice(), "{platform}");
            assert_eq!(report.0["nodes"][0]["watch"]["readings"], reading);
        }
    }
}

#[test]
fn faults_that_one_reading_cannot_see_are_found_by_the_second_and_go_on_being_found() {
    for fault in ["port-flaps@rail2", "cable-degraded@rail2", "pcie-replays@gpu5"] {
        let (site, flags) = (Site::new(), format!("--fault {fault}"));
        read(&site, &flags).report("pass");
        for _ in 0..2 {
            assert_eq!(read(&site, &flags).report("fail").blames(), [fault]);
        }
        let code = fault.split('@').next().unwrap();
        assert_has(read(&site, &flags).report("fail").message(code), "also seen in 2 readings");
    }
}

#[test]
fn one_lost_link_in_a_day_warns_and_a_second_fails_until_a_day_is_clean() {
    let mut node = Node::watched();
    node.count(RAIL, "link_downed", 1).count(RAIL, "symbol_error", 3000);
    node.finds("pass", &["port-blip@rail1"]);
    node.wait(25.0).finds("pass", &[]);
    node.count(RAIL, "link_downed", 2).finds("pass", &["port-blip@rail1"]);
    node.wait(12.0).count(RAIL, "link_downed", 3).finds("fail", &["port-flaps@rail1"]);
    let report = node.wait(23.0).finds("fail", &["port-flaps@rail1"]);
    assert_has(report.message("port-flaps"), "links lost in the last day: 2");
    node.wait(2.0).finds("pass", &[]);
    assert_has(&node.log(), "cleared rail1 port-flaps");
}

#[test]
fn a_port_fails_while_it_is_down_and_its_second_outage_is_remembered() {
    let mut node = Node::watched();
    for (downs, verdict, blame) in [(1, "pass", "port-blip@rail1"), (2, "fail", "port-flaps@rail1")]
    {
        node.count(RAIL, "link_downed", downs).set(RAIL, "ports/1/state", "1: DOWN");
        node.finds("fail", &["port-down@rail1"]);
        node.set(RAIL, "ports/1/state", "4: ACTIVE").count(RAIL, "symbol_error", 500 * downs);
        node.finds(verdict, &[blame]);
    }
}

#[test]
fn old_errors_are_no_fault_and_new_ones_are_weighed_by_the_day() {
    let (mut node, errors) = (Node::new(), "../../net/eth1/statistics/rx_crc_errors");
    node.set(STORAGE, errors, 9_000_000).set(STORAGE, "../../net/eth1/carrier_down_count", 400);
    let report = node.finds("pass", &["port-past@mlx5_1"]);
    assert_has(report.message("port-past"), "port_crc_errors is 9000000 and port_downs is 400");
    node.finds("pass", &[]);
    node.set(STORAGE, errors, 9_000_100).finds("pass", &["port-blip@mlx5_1"]);
    node.wait(3.0).set(STORAGE, errors, 9_000_200).finds("fail", &["port-errors@mlx5_1"]);
}

#[test]
fn a_full_counter_is_named_and_never_read_as_no_errors() {
    let mut node = Node::new();
    node.count(RAIL, "link_downed", 255).read("");
    let report = node.finds("pass", &["counter-full@rail1"]);
    assert_has(report.message("counter-full"), "link_downed is 255");
    assert!(report.metric("rail1", "nic_link_downs").is_none());
    assert_eq!(report.metric("rail2", "nic_link_downs").unwrap()["value"], 0.0);
    let required = node.read("--set limits.nic_link_downs=0").report("inconclusive");
    assert_eq!(required.blames(), ["counter-full@rail1", "limit-unmeasured@rail1"]);
    let alone = node.call("run --profile passive --check node.health --format json");
    assert_eq!(alone.report("pass").blames(), ["counter-full@mlx5_3"]);
    node.count(RAIL, "link_downed", 0).finds("pass", &[]);
}

#[test]
fn a_reset_or_a_restart_neither_makes_a_flap_nor_hides_one() {
    let mut node = Node::new();
    node.count(RAIL, "link_downed", 40).finds("pass", &[]);
    node.count(RAIL, "link_downed", 0).finds("pass", &[]);
    node.restart().count(RAIL, "link_downed", 3).finds("pass", &[]);
    node.count(RAIL, "link_downed", 1).finds("pass", &["port-blip@rail1"]);
    node.restart().count(RAIL, "link_downed", 0).finds("pass", &["port-blip@rail1"]);
    node.count(RAIL, "link_downed", 1).finds("fail", &["port-flaps@rail1"]);
    node.wait(100.0).restart().finds("fail", &["port-flaps@rail1"]);
}

#[test]
fn a_state_is_cleared_by_the_next_reading_and_an_event_is_not() {
    let site = Site::new();
    read(&site, "--fault port-slow@rail0,ecc-off@gpu1").report("fail");
    assert_eq!(read(&site, "").report("pass").blames(), [""; 0]);
    read(&site, "--fault ecc-uncorrectable@gpu3").report("fail");
    assert_eq!(read(&site, "").report("fail").blames(), ["ecc-uncorrectable@gpu3"]);
}

#[test]
fn a_grave_event_outlasts_a_clean_day_and_errors_on_a_link_do_not() {
    let mut node = Node::watched();
    let report = node.read("--fault ecc-uncorrectable@gpu3,pcie-replays@gpu5").report("fail");
    assert_eq!(report.blames(), ["ecc-uncorrectable@gpu3", "pcie-replays@gpu5"]);
    node.restart().read("");
    node.wait(100.0).finds("fail", &["ecc-uncorrectable@gpu3"]);
    node.waive("gpu3").finds("pass", &[]);
}

#[test]
fn a_counter_that_misses_a_reading_loses_no_rise_and_is_not_exported_meanwhile() {
    let mut node = Node::watched();
    node.set(RAIL, "ports/1/counters/link_downed", "");
    let series = node.call("watch --once --state state --format prometheus").stdout;
    let is_given = |port: &str| series.contains(&format!(r#"owner="{port}",name="link_downed""#));
    assert_eq!([RAIL, "mlx5_0"].map(is_given), [false, true]);
    node.count(RAIL, "link_downed", 2).finds("fail", &["port-flaps@rail1"]);
}

#[test]
fn a_weeks_lost_links_are_not_taken_for_a_days() {
    let mut node = Node::watched();
    node.wait(168.0).count(RAIL, "link_downed", 2).finds("pass", &["port-blip@rail1"]);
    node.finds("pass", &["port-blip@rail1"]);
    node.wait(168.0).count(RAIL, "link_downed", 16).finds("fail", &["port-flaps@rail1"]);
}

#[test]
fn a_storage_port_that_is_slower_than_its_twin_warns() {
    let mut node = Node::new();
    node.set(STORAGE, "ports/1/rate", "100 Gb/sec (4X EDR)");
    let report = node.finds("pass", &["port-lags@mlx5_1"]);
    assert_has(report.message("port-lags"), "mlx5_7 at 400");
    node.set(STORAGE, "board_id", "MT_0000000894").finds("pass", &[]);
}

#[test]
fn a_new_serial_number_clears_what_the_old_part_did() {
    let mut node = Node::watched();
    node.read("--fault ecc-uncorrectable@gpu3").report("fail");
    node.restart().finds("fail", &["ecc-uncorrectable@gpu3"]);
    node.edit_state(|it| it["sightings"][0]["serial"] = "the one before".into());
    let journal = fs::read_to_string(node.site.path(STATE)).unwrap();
    let serial = format!("SIM{:08X}0003", rackqual_sim::batch_of("n1"));
    node.site.write(STATE, journal.replace(&serial, "the one before"));
    node.restart().finds("pass", &[]);
}

#[test]
fn a_part_that_vanishes_fails_through_restarts_until_it_is_back_or_waived() {
    let mut node = Node::watched();
    let whole = node.recording.clone();
    node.unplug(STORAGE).finds("fail", &["part-vanished@mlx5_1"]);
    node.wait(100.0).finds("fail", &["part-vanished@mlx5_1"]);
    node.restart().finds("fail", &["part-vanished@mlx5_1"]);
    node.recording = whole;
    node.finds("pass", &[]);
    node.unplug(RAIL).finds("fail", &["rail-missing@rail1"]);
    node.unplug(STORAGE).read("").report("fail");
    node.waive("mlx5_1,rail1").finds("fail", &["rail-missing@rail1"]);
    assert_has(&node.log(), "waived mlx5_1 part-vanished: by ");
}

#[test]
fn a_gpu_that_leaves_a_node_of_slots_is_named_by_its_address_and_serial() {
    let site = Site::new();
    site.call("doctor --simulate --set simulate.platform=l40s-vm --record node.json");
    let recording = serde_json::from_slice(&fs::read(site.path("node.json")).unwrap()).unwrap();
    let mut node = Node { site, recording };
    node.finds("pass", &[]);
    let address = text(&node.recording["on_bus"][1]).to_owned();
    for table in ["files", "links", "nvml"] {
        node.recording[table].as_object_mut().unwrap().retain(|key, _| !key.contains(&address));
    }
    node.recording["nvml"][""]["HandleByIndex(1)"] = serde_json::json!({"error": 2});
    let report = node.finds("fail", &[&format!("part-vanished@{address}")]);
    assert_has(report.message("part-vanished"), "with serial SIM");
}

#[test]
fn a_waiver_clears_the_days_flaps_and_no_later_ones() {
    let mut node = Node::watched();
    node.count(RAIL, "link_downed", 2).finds("fail", &["port-flaps@rail1"]);
    node.waive("rail1").finds("pass", &[]);
    assert!(!node.site.path("state/n1.waivers.json").exists());
    node.count(RAIL, "link_downed", 3).finds("pass", &["port-blip@rail1"]);
    node.count(RAIL, "link_downed", 4).finds("fail", &["port-flaps@rail1"]);
}

#[test]
fn a_check_that_is_dropped_takes_its_parts_along_and_leaves_its_failures() {
    let mut node = Node::watched();
    node.count(RAIL, "link_downed", 2).read("");
    assert_eq!(node.read("--check node.health").report("fail").blames(), ["port-flaps@rail1"]);
    Node::watched().read("--check nic.health").report("pass");
}

#[test]
fn a_limit_on_ports_that_are_up_names_the_ports() {
    let mut node = Node::new();
    let short_of = |node: &Node, count: u32| {
        let flags = format!("run --profile passive --format json --set limits.ports_up={count}");
        node.call(&flags).report("fail")
    };
    let uncabled = ["limit-missed@mlx5_2", "limit-missed@mlx5_8"];
    assert_eq!(short_of(&node, 12).blames(), uncabled);
    node.set(STORAGE, "ports/1/state", "1: DOWN");
    assert_has(short_of(&node, 10).message("limit-missed"), "down: mlx5_1, mlx5_2, mlx5_8; up: ");
    node.set(STORAGE, "ports/1/state", "4: ACTIVE").set(RAIL, "ports/1/state", "1: DOWN");
    assert_eq!(short_of(&node, 10).blames(), ["limit-missed@rail1", "port-down@rail1"]);
}
