use rackqual_model::results::Verdict;

use super::ID;
use crate::common::fabric::rehearsal::cluster;

/// With no test of the rails, a port could have done the same, unless the GPU fell silent.
const FAULTS: [(&str, &str); 3] = [
    ("collective-wrong@gpu5", "n2:collective-miscompare@gpu5:rail5"),
    ("collective-hang@gpu5", "n2:collective-hang@gpu5"),
    ("straggler@gpu5", "n2:collective-slow@gpu5:rail5"),
];

#[test]
fn a_healthy_cluster_has_a_figure_in_pairs_by_rail_and_over_all() {
    for count in [3, 8, 37] {
        let scan = cluster(ID, count).run();
        scan.passes();
        for result in &scan.results {
            let judged = result.metrics.iter().filter(|metric| metric.limit.is_some());
            assert_eq!(
                Vec::from_iter(judged.map(|it| it.name)),
                ["pair_all_reduce", "rail_all_reduce", "cluster_all_reduce"]
            );
        }
    }
}

#[test]
fn a_wrong_hung_or_slow_gpu_is_named_in_a_few_rounds() {
    for (fault, blame) in FAULTS.into_iter().chain([("straggler@gpu5=10%", FAULTS[2].1)]) {
        for count in [3, 4, 65] {
            let scan = cluster(ID, count).fault(&format!("n2:{fault}")).run();
            assert_eq!(scan.blames(), [blame], "{count} nodes");
            assert!(scan.rounds <= 7, "{count} nodes: {}", scan.rounds);
        }
    }
}

#[test]
fn a_fault_that_shows_only_in_a_larger_team_is_found_by_halving() {
    let slow = cluster(ID, 40)
        .fault("n2:straggler@gpu5=70%")
        .run_on(|tree| tree.design.least_team_for_faults = 3);
    let wrong = cluster(ID, 40)
        .fault("n2:collective-wrong@gpu5")
        .run_on(|tree| tree.design.least_team_for_faults = 3);
    for (scan, code) in [(slow, "collective-slow"), (wrong, "collective-miscompare")] {
        assert_eq!(scan.blames(), [format!("{code}@fabric")]);
        assert_eq!(scan.verdicts[2], Verdict::Fail);
        assert!(scan.count(Verdict::Fail) <= 5, "{}", scan.message(code));
    }
    let hung = cluster(ID, 40)
        .fault("n2:collective-hang@gpu5")
        .run_on(|tree| tree.design.least_team_for_faults = 100);
    assert_eq!(hung.blames(), [FAULTS[1].1]);
}

#[test]
fn a_fault_that_the_pairs_miss_is_named_by_halving() {
    let late = cluster(ID, 40)
        .fault("n2:straggler@gpu5=70%")
        .run_on(|tree| tree.design.rounds_before_slowness = 1);
    assert_eq!(late.blames(), [FAULTS[2].1]);
}

#[test]
fn a_wrong_element_that_comes_now_and_then_is_never_retried_away() {
    let scans = (0..10).map(|seed| {
        cluster(ID, 6)
            .seed(seed)
            .fault("n2:collective-wrong@gpu5")
            .run_on(|tree| tree.design.chance_of_hiding = 0.5)
    });
    let failed: Vec<_> = scans.filter(|scan| !scan.blames().is_empty()).collect();
    assert!(failed.len() > 5);
    for scan in failed {
        assert_eq!(scan.verdicts[2], Verdict::Fail);
        assert!(
            scan.blames().iter().all(|it| it == FAULTS[0].1 || it.ends_with("@fabric")),
            "{:?}",
            scan.blames()
        );
    }
}

#[test]
fn with_no_good_gpu_to_go_by_no_gpu_is_blamed_and_none_passes() {
    for (fault, blame) in [
        ("straggler@all=60%", "collective-slow@fabric"),
        ("collective-wrong@all", "collective-miscompare@fabric"),
    ] {
        let scan = cluster(ID, 6).fault(fault).run();
        assert_eq!((scan.blames(), scan.count(Verdict::Fail)), (vec![blame.into()], 6));
    }
}

#[test]
fn a_bad_port_is_not_blamed_on_its_gpu_too() {
    let scan =
        cluster("fabric.*", 5).fault("n1:nic-slow@rail3=50%").fault("n2:rdma-corrupt@rail0").run();
    assert_eq!(scan.blames(), ["n1:nic-slow@rail3", "n2:rdma-corrupt@rail0"]);
    assert_eq!(cluster(ID, 5).fault("n1:port-down@rail3").run().blames(), ["n1:port-down@rail3"]);
}

#[test]
fn a_node_without_nccl_is_skipped_and_one_that_dies_costs_no_other() {
    let scan = cluster("fabric.*", 6).run_on(|tree| tree.design.without_nccl.push(4));
    scan.passes();
    let skipped: Vec<_> =
        scan.results.iter().filter_map(|it| Some((&*it.node, it.reason.as_deref()?))).collect();
    assert_eq!(skipped, [("n4", "libnccl.so.2 was not found"); 8]);
    for rounds in 0..3 {
        let scan = cluster(ID, 6).run_on(|tree| tree.design.deaths.push((4, rounds)));
        assert_eq!(
            (scan.count(Verdict::Pass), scan.verdicts[4]),
            (5, Verdict::Inconclusive),
            "{:?}",
            scan.blames()
        );
    }
}

#[test]
fn several_wrong_gpus_among_few_are_each_named_and_no_other() {
    for seed in 0..4 {
        let faulty = (5..8).fold(cluster("fabric.*", 8).seed(seed), |it, node| {
            it.fault(&format!("n{node}:collective-wrong@gpu3"))
        });
        assert_eq!(
            faulty.run().blames(),
            [5, 6, 7].map(|node| format!("n{node}:collective-miscompare@gpu3"))
        );
    }
}

#[test]
fn a_team_that_stalls_only_once_is_no_pass() {
    let scan = cluster(ID, 8).run_on(|tree| tree.design.round_of_a_stall = Some(3));
    assert_eq!(
        (scan.blames(), scan.count(Verdict::Inconclusive)),
        (vec!["path-doubted@fabric".into()], 8)
    );
}

#[test]
fn a_bad_leaf_hides_no_bad_gpu_behind_it() {
    let scan =
        cluster("fabric.*", 41).fault("uplink-degraded@leaf5").fault("n2:straggler@gpu5=10%").run();
    assert_eq!(scan.blames(), ["n2:collective-slow@gpu5", "uplink-degraded@leaf5"]);
}

#[test]
fn a_library_that_the_plan_names_must_load() {
    let named = cluster("fabric.*", 6).set("fabric.collective.library=/opt/libnccl.so.2");
    let scan = named.run_on(|tree| tree.design.without_nccl.push(4));
    assert_eq!((scan.count(Verdict::Pass), scan.verdicts[4]), (5, Verdict::Inconclusive));
}
