//! Every unit test against the host's answers, on a real GPU. `scripts/gpu-suite` packs these tests.

use rackqual_shared::wire::{GpuInfo, HostBuffer};

use super::CudaNode;
use crate::launch::gpu::InstalledGpu;
use crate::units::{Exercise, Fault, Marks, Mutant, Sheet, TESTS};
use crate::{Gpu, Node};

/// Calls `each` once for every test, with the GPU posing as an older one where the test needs that.
fn for_every_test(cases: u32, mut each: impl FnMut(&mut InstalledGpu, &Sheet)) {
    let (info, mut done) = (CudaNode::default().discover().unwrap().1.remove(0), Vec::new());
    let own = info.compute_capability;
    for compute_capability in [own, (8, 9), (7, 0)].into_iter().filter(|&older| older <= own) {
        let info = GpuInfo { compute_capability, ..info.clone() };
        let gpu = &mut InstalledGpu::open(0, info, HostBuffer::Minimal, None).unwrap();
        for test in gpu.unit_tests().unwrap() {
            if !done.contains(&test.name) {
                let mut sheet = Sheet::deal(test, 7, cases);
                if sheet.needs_a_vote() {
                    let poll = Exercise { is_poll: true, ..plain(&sheet) };
                    let doubt = sheet.adopt(&gpu.exercise(&poll).unwrap().ballots);
                    let said = doubt
                        .map(|(at, host)| (sheet.describe(at), host, sheet.answers[at as usize]));
                    assert!(said.is_none(), "{}: {said:x?}", test.name);
                }
                each(gpu, &sheet);
                done.push(test.name);
            }
        }
    }
    assert!(own != (9, 0) || done.len() == TESTS.len());
}

fn plain(sheet: &Sheet) -> Exercise<'_> {
    Exercise { sheet, is_poll: false, pulse_seconds: None, mutant: None }
}

fn wrong(marks: &Marks) -> Vec<(u32, u32, u64)> {
    marks.wrong().iter().map(|(sm, tally)| (*sm, tally.wrong_lanes, tally.wrong_bits)).collect()
}

#[test]
#[ignore = "needs a GPU"]
fn every_unit_is_right_on_every_scheduler() {
    for_every_test(64, |gpu, sheet| {
        for pulse_seconds in [None, Some(1e-5)] {
            let marks = gpu.exercise(&Exercise { pulse_seconds, ..plain(sheet) }).unwrap();
            assert_eq!(wrong(&marks), [], "{}", sheet.test.name);
            let done = marks.tallies.iter().filter(|tally| tally.schedulers_done == 0xf);
            assert_eq!(done.count(), gpu.info().sm_count as usize, "{}", sheet.test.name);
            assert!(marks.share.is_none_or(|share| share > 0.6));
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn planted_bits_in_any_unit_show_on_their_sm_and_lane_alone() {
    for_every_test(1024, |gpu, sheet| {
        let mutant = Mutant { site: 0, sm: 5, lane: 9, bit: 0, fault: Fault::Flips { one_in: 4 } };
        let marks = gpu.exercise(&Exercise { mutant: Some(mutant), ..plain(sheet) }).unwrap();
        assert_eq!(wrong(&marks), [(5, 1 << 9, 1)], "{}", sheet.test.name);
        assert!(marks.mutations > 0);
    });
}
