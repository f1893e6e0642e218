//! The test from end to end, on real bytes: in a simulated machine, and in this one.

#![allow(clippy::unwrap_used, reason = "a helper's panic fails its test")]

use std::fs;
use std::path::Path;
use std::sync::Mutex;

use rackqual_dram::sim::{self, FlippedBits};
use rackqual_dram::{Fault, Machine, Outcome, Placement, Request, Step, WrongData, dimms, test};
use rackqual_shared::wire::{Failure, FailureKind};
use tempfile::TempDir;

const BYTES: u64 = 4 << 20;
const REQUEST: Request = Request { share: 0.5, most_bytes: Some(BYTES), passes: 2, seed: 7 };
const PAGE_WORDS: usize = 512;

fn tree() -> TempDir {
    let root = tempfile::tempdir().unwrap();
    sim::write_tree(root.path()).unwrap();
    root
}

fn run(machine: &Machine) -> Outcome {
    test(machine, &REQUEST, &mut |_, _| Ok(())).unwrap()
}

fn only_wrong(root: &Path, fault: impl Fault + 'static) -> WrongData {
    let outcome = run(&Machine::simulated(root).with_fault(fault));
    assert_eq!((outcome.rates(), outcome.verified_per_second()), (None, None));
    let [wrong] = outcome.wrong.try_into().unwrap();
    wrong
}

/// Alters node 1's memory after each `when`.
fn located(when: Step, alter: impl Fn(&mut [u64]) + Send + Sync + 'static) -> WrongData {
    only_wrong(tree().path(), move |step, node, words: &mut [u64]| {
        if (step, node) == (when, Some(1)) {
            alter(words);
        }
    })
}

#[test]
fn sound_memory_gives_rates_for_each_node() {
    let outcome = run(&Machine::simulated(tree().path()));
    let nodes: Vec<_> =
        outcome.nodes.iter().map(|node| (node.node, node.bytes, node.threads)).collect();
    assert_eq!(nodes, [(Some(0), BYTES / 2, 16), (Some(1), BYTES / 2, 16)]);
    assert!(
        outcome.nodes.iter().all(|node| !node.pinned && node.placement == Placement::Unconfirmed)
    );
    let rates = outcome.rates().unwrap();
    assert!([rates.write, rates.copy, rates.read].iter().all(|rate| rate.is_normal()));
    assert_eq!(outcome.verified_bytes, BYTES * 6);
    assert_eq!((outcome.cache_bytes, outcome.exceeds_cache()), (Some(256 << 10), Some(true)));
    assert!(
        outcome.wrong.is_empty() && outcome.ecc_errors.is_empty() && outcome.skipped.is_empty()
    );
}

#[test]
fn this_machine_passes() {
    let outcome = run(&Machine::real("/"));
    assert!(outcome.rates().is_some() && outcome.bytes() <= BYTES, "{outcome:?}");
}

#[test]
fn each_faulty_dimm_is_named() {
    let root = tree();
    let all = dimms(root.path());
    assert_eq!(all.len(), sim::DIMMS as usize);
    for dimm in all {
        let fault = FlippedBits { root: root.path().into(), dimms: vec![dimm.index] };
        let wrong = only_wrong(root.path(), fault);
        assert_eq!((wrong.miscompare.words, wrong.miscompare.bits.count_ones()), (1, 1));
        assert_eq!((wrong.node, wrong.dimm), (Some(sim::node_of(dimm.index)), Some(dimm)));
    }
}

#[test]
fn two_faulty_dimms_are_listed_but_neither_is_tied_to_an_address() {
    for (faulty, nodes) in [(vec![1, 2], 1), (vec![1, 6], 2)] {
        let root = tree();
        let fault = FlippedBits { root: root.path().into(), dimms: faulty.clone() };
        let outcome = run(&Machine::simulated(root.path()).with_fault(fault));
        assert_eq!(outcome.wrong.len(), nodes);
        assert!(outcome.wrong.iter().all(|wrong| wrong.dimm.is_none()));
        assert!(outcome.ecc_errors.iter().map(|errors| errors.dimm.index).eq(faulty));
    }
}

#[test]
fn a_flipped_bit_is_located_by_the_next_step_to_read_it() {
    let last = usize::try_from(BYTES / 16 - 1).unwrap();
    let cases =
        [(Step::Write, 9, Step::Copy), (Step::Copy, 9, Step::Read), (Step::Copy, last, Step::Read)];
    for (when, index, finder) in cases {
        let (address, heard) = std::sync::mpsc::channel();
        let wrong = located(when, move |words| {
            words[index] ^= 1 << 40;
            address.send(words[index..].as_ptr().addr() as u64).unwrap();
        });
        assert_eq!((wrong.node, wrong.virtual_address), (Some(1), heard.recv().unwrap()));
        assert_eq!((wrong.physical_address, wrong.dimm), (None, None));
        let found = wrong.miscompare;
        assert_eq!((&*found.step, found.offset), (finder.name(), BYTES / 2 + index as u64 * 8));
        assert_eq!((found.words, found.bits, found.belongs_at), (1, 1 << 40, None));
        assert_eq!(found.expected ^ found.observed, 1 << 40);
    }
}

#[test]
fn swapped_pages_tell_where_they_belong() {
    let found = located(Step::Write, |words| {
        let (low, high) = words.split_at_mut(100 * PAGE_WORDS);
        low[3 * PAGE_WORDS..][..PAGE_WORDS].swap_with_slice(&mut high[..PAGE_WORDS]);
    })
    .miscompare;
    assert_eq!((found.words, found.offset), (2 * PAGE_WORDS as u64, BYTES / 2 + 3 * 4096));
    assert_eq!(found.belongs_at, Some(BYTES / 2 + 100 * 4096));
}

#[test]
fn halves_that_alias_each_other_are_caught() {
    let found = located(Step::Copy, |words| words.copy_within(words.len() / 2.., 0)).miscompare;
    assert_eq!((found.offset, found.belongs_at), (BYTES / 2, Some(BYTES / 4 * 3)));
}

#[test]
fn no_write_or_copy_finds_its_data_already_there() {
    let earlier = Mutex::new(Vec::new());
    let watch = move |step, node, words: &mut [u64]| {
        if (step, node) == (Step::Copy, Some(0)) {
            let earlier = std::mem::replace(&mut *earlier.lock().unwrap(), words.to_vec());
            let before = earlier.into_iter().chain(std::iter::repeat(0));
            assert!(words.iter().zip(before).all(|(&now, before)| now != before));
        }
    };
    run(&Machine::simulated(tree().path()).with_fault(watch));
}

#[test]
fn progress_only_rises_and_the_oom_score_is_raised_meanwhile() {
    let root = tree();
    let score = || fs::read_to_string(root.path().join("proc/self/oom_score_adj")).unwrap();
    let mut heard = Vec::new();
    let mut progress = |step, done| {
        assert_eq!(score(), "1000");
        heard.push((step, done));
        Ok(())
    };
    test(&Machine::simulated(root.path()), &REQUEST, &mut progress).unwrap();
    assert_eq!(score(), "0");
    assert!(heard.is_sorted_by_key(|&(_, done)| done));
    assert_eq!((heard[0], heard[heard.len() - 1]), ((Step::Allocate, 0.0), (Step::Release, 1.0)));
}

#[test]
fn any_step_before_the_release_can_be_cancelled() {
    for when in [Step::Allocate, Step::Write, Step::Copy, Step::Read] {
        let cancelled = Failure::software("cancelled");
        let mut progress = |step, _| if step == when { Err(cancelled.clone()) } else { Ok(()) };
        let endless = Request { passes: u32::MAX, ..REQUEST };
        let ended = test(&Machine::simulated(tree().path()), &endless, &mut progress);
        assert_eq!(ended, Err(cancelled));
    }
}

#[test]
fn more_than_can_be_mapped_is_an_error() {
    let (root, request) =
        (tempfile::tempdir().unwrap(), Request { most_bytes: Some(u64::MAX), ..REQUEST });
    let ended = test(&Machine::simulated(root.path()), &request, &mut |_, _| Ok(()));
    assert_eq!(ended.unwrap_err().kind, FailureKind::OutOfMemory);
}
