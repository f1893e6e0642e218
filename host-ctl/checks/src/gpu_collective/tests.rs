use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rackqual_model::fabric::collective::{
    COLLECTIVE, COLLECTIVE_ABANDONED, Collective, NO_NCCL, Operation,
};
use rackqual_model::journal::JobHistory;
use rackqual_model::machine::Via;
use rackqual_model::results::Verdict;

use super::ID;
use super::floors::metric_name;
use super::search::{Search, Standing, Symptom};
use super::trials::Trial;
use crate::rehearsal::{Rehearsal, Rehearsed, rehearse};

const ALL_REDUCE: &str = "all_reduce_bus_bandwidth";

fn node() -> Rehearsal {
    rehearse(ID).gpus(8)
}

fn on(platform: &str) -> Rehearsal {
    node().set(&format!("simulate.platform={platform}"))
}

/// One finding, and every other GPU has passed with figures of its own.
#[track_caller]
fn assert_alone(run: &Rehearsed, blame: &str) {
    assert_eq!(run.blames(), [blame]);
    for result in run.results.iter().filter(|result| !blame.contains(&result.device)) {
        assert_eq!(result.status, Some(Verdict::Pass), "{}", result.device);
        assert!(!result.metrics.is_empty());
    }
}

fn with_each_rank(edit: impl Fn(&mut JobHistory)) -> Rehearsed {
    let mut journal = node().run().journal;
    journal.history.jobs.iter_mut().filter(|job| job.work.is(&COLLECTIVE)).for_each(edit);
    Rehearsed { results: crate::judge(&journal.history).1, journal }
}

#[test]
fn a_healthy_board_takes_one_job_and_gives_every_figure() {
    let run = node().set("gpu.collective.loops=11").run().passes();
    assert!(run.results.iter().all(|result| (result.attempts, result.metrics.len()) == (1, 4)));
    assert!((run.metric("gpu7", ALL_REDUCE).unwrap().value / 476e9 - 1.0).abs() < 0.01);
    rehearse(ID).gpus(7).run().passes();
}

/// docs/checks.md gives the sources.
#[test]
fn published_figures_clear_the_floors() {
    for (platform, gpus, gigabytes) in [
        ("hgx-a100", 8, 228.0),
        ("hgx-h100", 8, 460.0),
        ("hgx-h200", 8, 431.0),
        ("hgx-b200", 8, 835.0),
        ("h100-nvl", 2, 208.0),
        ("h100-nvl", 4, 25.0),
        ("gb200", 4, 663.0),
    ] {
        let run = on(platform).gpus(gpus).run().passes();
        let floor = run.metric("gpu0", ALL_REDUCE).unwrap().limit.as_ref().unwrap().value;
        assert!(gigabytes * 1e9 > floor * 1.2, "{platform}: {floor}");
    }
}

#[test]
fn a_small_buffer_is_held_to_less() {
    let floor = |size: &str| {
        let run = node().set(&format!("gpu.collective.buffer={size}")).run();
        run.metric("gpu0", &metric_name(Operation::AllGather))
            .unwrap()
            .limit
            .as_ref()
            .unwrap()
            .value
    };
    assert!(floor("1 MiB") < floor("1 GiB") / 10.0);
}

#[test]
fn a_wrong_sum_that_reaches_every_rank_is_traced_to_its_gpu() {
    let run = node().fault("collective-wrong@gpu5").run();
    assert_alone(&run, "collective-miscompare@gpu5");
    assert!(run.message().contains("1 wrong element on gpu5 at index"), "{}", run.message());
    assert!(run.metric("gpu5", ALL_REDUCE).is_none());
    assert_alone(
        &node().gpus(3).fault("collective-wrong@gpu0").run(),
        "collective-miscompare@gpu0",
    );
}

#[test]
fn a_path_that_corrupts_is_named_by_its_ends() {
    for pair in ["gpu2:gpu5", "gpu2:gpu3"] {
        let run = node().fault(&format!("peer-corrupt@{pair}")).run();
        assert_alone(&run, &format!("collective-miscompare@{pair}"));
    }
}

#[test]
fn a_gpu_that_never_enters_is_named_and_the_rest_start_again() {
    assert_alone(&node().fault("collective-hang@gpu0").run(), "collective-hang@gpu0");
}

#[test]
fn a_straggler_is_named_wherever_the_links_are_known() {
    for platform in ["hgx-h100", "hgx-a100", "hgx-h20", "hgx-b200", "h100-nvl", "gb200"] {
        assert_alone(&on(platform).fault("straggler@gpu3").run(), "collective-slow@gpu3");
    }
    let pcie = || node().set("simulate.shape=pcie");
    pcie().run().passes();
    assert_alone(&pcie().fault("straggler@gpu3").run(), "collective-slow@gpu3");
}

#[test]
fn where_the_paths_are_hidden_copies_tell_which_pairs_are_alike() {
    let machine =
        |gpus| rehearse(&format!("gpu.peer-copy,{ID}")).set("simulate.platform=l40s-vm").gpus(gpus);
    for gpus in 3..=4 {
        machine(gpus).run().passes();
    }
    for gpu in 0..4 {
        let run = machine(4).fault(&format!("straggler@gpu{gpu}")).run();
        assert_eq!(run.blames(), [format!("collective-slow@gpu{gpu}")]);
    }
}

#[test]
fn different_faults_are_each_named_and_a_shared_one_once() {
    let both = node().fault("straggler@gpu2").fault("collective-wrong@gpu3").run();
    assert_eq!(both.blames(), ["collective-miscompare@gpu3", "collective-slow@gpu2"]);
    assert_eq!(node().fault("straggler@all").run().blames(), ["collective-slow@node"]);
    let strict = node().set("limits.all_to_all_bus_bandwidth=95%").run();
    assert_eq!(strict.blames(), ["collective-slow@node"]);
    let two = node().gpus(2).fault("straggler@gpu1").run();
    assert_eq!(two.blames(), ["collective-slow@gpu0:gpu1"]);
}

#[test]
fn a_gpu_that_another_check_has_named_is_left_out() {
    for (check, fault, blame) in [
        ("gpu.peer-copy", "peer-slow@gpu1", "nvlink-slow@gpu1"),
        ("gpu.hbm", "slow-hbm@gpu1", "hbm-slow@gpu1"),
    ] {
        let run =
            rehearse(&format!("{check},{ID}")).gpus(4).fault(fault).fault("straggler@gpu1").run();
        assert_eq!(run.blames(), [blame]);
        assert!(
            run.metric("gpu0", ALL_REDUCE).is_some() && run.metric("gpu1", ALL_REDUCE).is_none()
        );
    }
}

#[test]
fn one_gpu_and_no_nccl_are_skipped_but_a_named_library_must_load() {
    assert_eq!(rehearse(ID).run().results[0].reason.as_deref(), Some("only one GPU is under test"));
    let lacking = with_each_rank(|job| job.observations = vec![NO_NCCL.with("no libnccl".into())]);
    assert!(lacking.results[..8].iter().all(|it| it.reason.as_deref() == Some("no libnccl")));
    let named = node().set("gpu.collective.library=/nowhere/libnccl.so").run();
    assert_eq!(named.blames(), ["software-error@node"]);
    assert!(named.message().contains("/nowhere/libnccl.so"));
}

#[test]
fn ranks_that_cannot_connect_blame_no_hardware_even_if_their_abort_kills_one() {
    let run = with_each_rank(|job| {
        job.observations = vec![COLLECTIVE_ABANDONED.with("it had not connected".into())];
        if let Some(Collective { rank: 2, .. }) = job.work.get(&COLLECTIVE) {
            job.outcome = Some(Err(rackqual_shared::worker::died("its", None)));
        }
    });
    assert_eq!(run.blames(), ["software-error@node"]);
}

/// The GPUs that a whole search names, when any group with one of `bad` stalls.
fn named(gpus: u16, bad: &BTreeSet<u16>) -> Vec<Vec<u16>> {
    let (fit, gone, mut trials) = (Vec::from_iter(0..gpus), BTreeSet::new(), Vec::new());
    loop {
        let search = Search::of(&trials, &gone);
        let groups = search.next(&fit, &|_, _| Via::Nvswitch, &|_| true);
        if groups.is_empty() {
            return search.blames.into_iter().map(|blame| blame.gpus).collect();
        }
        trials.extend(groups.into_iter().map(|gpus| {
            let stalls = gpus.iter().any(|gpu| bad.contains(gpu));
            let standing = if stalls { Standing::Bad(Symptom::Stalled) } else { Standing::Sound };
            Trial { gpus, standing, is_current: true, ..Trial::default() }
        }));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_search_names_exactly_the_gpus_that_stall_their_groups(
        (gpus, bad) in (3..=16u16).prop_flat_map(|gpus| {
            (Just(gpus), prop::collection::btree_set(0..gpus, 0..=usize::from(gpus / 2)))
        })
    ) {
        prop_assert_eq!(named(gpus, &bad), Vec::from_iter(bad.iter().map(|&gpu| vec![gpu])));
        prop_assert_eq!(named(gpus, &(0..gpus).collect()), [[0; 0]]);
    }
}
