use rackqual_model::results::Verdict;

use super::{GPU_RATE, HOST_RATE, ID};
use crate::rehearsal::{Rehearsal, rehearse};

fn four_gpus() -> Rehearsal {
    rehearse(ID).gpus(4)
}

#[test]
fn healthy_rails_pass_in_host_memory_and_in_that_of_each_gpu_under_test() {
    let run = four_gpus().run().passes();
    for (rail, name) in [("rail0", GPU_RATE), ("rail3", GPU_RATE), ("rail3", HOST_RATE)] {
        let metric = run.metric(rail, name).unwrap();
        assert!((45e9..50e9).contains(&metric.value) && metric.limit.is_some(), "{rail} {name}");
    }
    assert!(run.metric("rail7", HOST_RATE).is_none() && run.results[7].status.is_none());
}

#[test]
fn each_fault_of_a_card_is_named_as_itself() {
    for (fault, blame, words) in [
        ("nic-slow@rail2", "nic-slow@rail2", "at best in 3 tries"),
        ("nic-slow@rail1=22%", "nic-slow@rail1", "of its best peer's"),
        ("acs-on@rail1", "gpudirect-slow@rail1", "ACS or the IOMMU"),
        ("no-gpudirect@rail3", "no-gpudirect@rail3", "cannot register gpu3's memory"),
        ("rdma-corrupt@rail0", "rdma-corrupt@rail0", "in the host's memory and gpu0's memory"),
    ] {
        let run = four_gpus().fault(fault).run();
        assert_eq!(run.blames(), [blame]);
        assert!(run.message().contains(words), "`{words}` is not in: {}", run.message());
    }
}

#[test]
fn wrong_bytes_give_no_rate() {
    let run = four_gpus().fault("rdma-corrupt@rail0").run();
    assert!(run.metric("rail0", GPU_RATE).is_none() && run.metric("rail0", HOST_RATE).is_none());
}

#[test]
fn rails_that_are_all_slow_have_a_floor_of_their_own() {
    for (fault, code) in [("acs-on@all", "gpudirect-slow"), ("nic-slow@all", "nic-slow")] {
        let run = rehearse(ID).gpus(2).fault(fault).run();
        assert_eq!(run.blames(), [0, 1].map(|rail| format!("{code}@rail{rail}")));
    }
}

#[test]
fn a_cable_plays_no_part_and_a_port_that_is_down_is_skipped() {
    let faults = ["port-down@rail0", "port-slow@rail1", "cable-degraded@rail2", "port-flaps@rail3"];
    let run = faults.into_iter().fold(four_gpus(), Rehearsal::fault).run().passes();
    let statuses: Vec<_> = run.results.iter().map(|result| result.status).take(2).collect();
    assert_eq!(statuses, [None, Some(Verdict::Pass)]);
}

#[test]
fn a_slow_gpu_with_another_user_is_no_fault_of_the_card() {
    let run = four_gpus().fault("acs-on@rail1").fault("tenant-arrives@gpu1").run();
    assert_eq!(run.blames(), ["gpu-in-use@gpu1"]);
}

#[test]
fn a_lone_card_far_from_the_gpus_needs_no_gpudirect_unless_the_plan_counts_it() {
    let is_kept =
        |path: &String| !["0002:0", "0010:0", "0012:0"].iter().any(|it| path.contains(it));
    let node = || {
        let tray = rehearse(ID).set("simulate.platform=gb200").edited(|recording| {
            recording.files.retain(|path, _| is_kept(path));
            recording.links.retain(|_, target| is_kept(target));
        });
        tray.fault("no-gpudirect@rail0")
    };
    assert_eq!(node().run().blames(), ["gpudirect-unused@rail0"]);
    assert_eq!(node().set("expect.rails=1").run().blames(), ["no-gpudirect@rail0"]);
}
