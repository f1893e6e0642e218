//! Every kernel against the host's answer, on a real GPU or the stand-in for HIP. `scripts/gpu-suite` packs these tests.

use std::collections::BTreeSet;

use rackqual_shared::wire::load::Load;
use rackqual_shared::wire::{FailureKind, HostBuffer};

use super::gpu::InstalledGpu;
use crate::pattern::{Pattern, Shape};
use crate::{
    Chase, Engine, Gpu, InstalledNode, Joint, Mismatch, Node, Op, Puts, Sharing, Slice, Span,
    Sweep, Transfer, Unit, Writes,
};

/// Neither whole tiles nor whole warps.
const RAGGED: u64 = (1 << 20) + 16 * 1237;
const RANDOM: Pattern = Pattern { shape: Shape::Random { key: 7 }, inverted: false, first_cell: 0 };

/// The GPU as it is, and if it is NVIDIA's as an sm_70 too, which loads the other PTX.
fn gpus() -> impl Iterator<Item = InstalledGpu> {
    let info = InstalledNode::default().discover().unwrap().1.remove(0);
    let older = (!info.is_amd()).then_some((7, 0));
    [info.compute_capability].into_iter().chain(older).map(move |compute_capability| {
        let info = rackqual_shared::wire::GpuInfo { compute_capability, ..info.clone() };
        InstalledGpu::open(0, info, HostBuffer::Bytes(8 << 20), None).unwrap()
    })
}

fn run(gpu: &mut InstalledGpu, ops: &[Op]) -> Option<Mismatch> {
    gpu.run_in_order(ops).unwrap().last().unwrap().mismatch
}

fn words(gpu: &mut InstalledGpu, span: Span) -> Vec<u64> {
    bytemuck::pod_collect_to_vec(&gpu.download(span).unwrap())
}

fn place(gpu: &mut InstalledGpu, values: &[u32]) -> Span {
    let span = gpu.allocate(values.len() as u64 * 4).unwrap();
    gpu.upload(span, bytemuck::cast_slice(values)).unwrap();
    span
}

#[test]
#[ignore = "needs a GPU"]
fn every_pattern_is_the_hosts_and_stays_in_its_span() {
    let shapes = [
        Shape::Solid(0x0123_4567_89ab_cdef),
        Shape::Address { key: 0xfeed },
        Shape::Random { key: u64::MAX - 5 },
        Shape::Shifting { phase: 29 },
        Shape::Modulo { word: 0xabcd, phase: 19 },
        Shape::Walking { origin: 0 },
        Shape::Walking { origin: 0x1ffff },
    ];
    for mut gpu in gpus() {
        let whole = gpu.allocate(RAGGED + 4096).unwrap();
        let span = whole.part(32, RAGGED);
        for plain in shapes.map(Pattern::from) {
            for (pattern, cells, descending) in [
                (plain, Writes::All, false),
                (plain.inverse().skip(48 << 34), Writes::All, true),
                (plain, Writes::Marked, false),
                (plain, Writes::Unmarked, true),
            ] {
                let write =
                    Sweep { write: Some((pattern, cells)), descending, ..Sweep::over(span) };
                let found = run(
                    &mut gpu,
                    &[Op::fill(whole, RANDOM), Op::Sweep(write), Op::compare(span, pattern)],
                );
                for (index, word) in (0u64..).zip(words(&mut gpu, whole)) {
                    let inside = index.checked_sub(4).filter(|&at| at < RAGGED / 8);
                    let written = inside.filter(|&at| {
                        cells == Writes::All || pattern.is_marked(at) == (cells == Writes::Marked)
                    });
                    assert_eq!(
                        word,
                        written.map_or(RANDOM.word(index), |at| pattern.word(at)),
                        "{write:?} at {index}"
                    );
                }
                assert_eq!(found, pattern.compare(&gpu.download(span).unwrap()), "{write:?}");
            }
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn planted_bits_are_counted_and_the_lowest_is_given() {
    for mut gpu in gpus() {
        // The last word lies beyond 2^32 bytes.
        let span = gpu.allocate((4 << 30) + RAGGED).unwrap();
        assert_eq!(run(&mut gpu, &[Op::fill(span, RANDOM), Op::compare(span, RANDOM)]), None);
        let last = span.bytes / 8 - 1;
        let mut bits = 0;
        for (words, (word, bit)) in (1..).zip([(last, 1u64 << 63), (70_001, 1 << 24), (1, 1)]) {
            let cell = [RANDOM.word(word - 1), RANDOM.word(word) ^ bit];
            gpu.upload(span.part(word / 2 * 16, 16), bytemuck::cast_slice(&cell)).unwrap();
            bits |= bit;
            let expected = Mismatch { words, bits, first_word: word, observed: cell[1] };
            assert_eq!(run(&mut gpu, &[Op::compare(span, RANDOM)]), Some(expected));
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_buffer_that_is_wrong_throughout_is_counted_and_still_inverted() {
    for mut gpu in gpus() {
        let span = gpu.allocate(64 << 20).unwrap();
        let write = Some((RANDOM.inverse(), Writes::All));
        let invert = Sweep { span, expect: Some(RANDOM.skip(16)), write, descending: true };
        let expected =
            Mismatch { words: span.bytes / 8, bits: !0, first_word: 0, observed: RANDOM.word(0) };
        assert_eq!(run(&mut gpu, &[Op::fill(span, RANDOM), Op::Sweep(invert)]), Some(expected));
        assert_eq!(run(&mut gpu, &[Op::compare(span, RANDOM.inverse())]), None);
    }
}

/// Runs `op` from sources that hold `RANDOM`, and checks each destination and the bytes after it.
fn assert_copies(gpu: &mut InstalledGpu, op: Op, transfers: &[Transfer]) {
    let zeros = Pattern::from(Shape::Solid(0));
    for transfer in transfers {
        run(
            gpu,
            &[Op::fill(transfer.from, RANDOM), Op::fill(transfer.to.part(0, RAGGED + 8192), zeros)],
        );
    }
    run(gpu, &[op]);
    for transfer in transfers {
        assert_eq!(RANDOM.compare(&gpu.download(transfer.to).unwrap()), None, "{op:?}");
        assert_eq!(
            zeros.compare(&gpu.download(transfer.to.part(RAGGED, 8192)).unwrap()),
            None,
            "{op:?}"
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn every_engine_copies_all_its_bytes_and_no_more() {
    for mut gpu in gpus() {
        let device = gpu.allocate(8 << 20).unwrap();
        let [a, b, x, y] =
            [(device, 0), (device, 4 << 20), (gpu.host_buffer(), 0), (gpu.host_buffer(), 4 << 20)]
                .map(|(buffer, offset)| buffer.part(offset + 16, RAGGED));
        let [local, out, back] = [(a, b), (a, x), (y, b)].map(|(from, to)| Transfer { from, to });
        for engine in [Engine::Driver, Engine::Sm] {
            for transfer in [local, out, back] {
                assert_copies(&mut gpu, Op::Copy(engine, transfer), &[transfer]);
            }
        }
        for op in [Op::SplitWarp, Op::RepeatedSplitWarp] {
            assert_copies(&mut gpu, op(out, back), &[out, back]);
        }
        if gpu.info().has_tma() {
            assert_copies(&mut gpu, Op::Copy(Engine::Tma, local), &[local]);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_chase_visits_each_sm_once_and_survives_a_corrupt_ring() {
    for mut gpu in gpus() {
        let ring: Vec<u32> = (0..1024).flat_map(|node| [(node + 1) % 1024; 32]).collect();
        let ring = place(&mut gpu, &ring);
        let starts: Vec<u32> = (0..gpu.info().sm_count).collect();
        let chase = Chase { ring, starts: &starts, hops: 9, warm: true, by_tma: false };
        let turns = gpu.chase(&chase).unwrap();
        assert_eq!(
            turns.iter().filter_map(|turn| turn.sm).collect::<BTreeSet<_>>().len(),
            starts.len()
        );
        for (start, turn) in (0..).zip(&turns) {
            assert_eq!(turn.sum, start * 10 + 55);
            assert!(turn.hop_seconds.len() == 9 && turn.hop_seconds.iter().all(|&hop| hop > 0.0));
        }
        if gpu.info().has_tma() {
            let by_tma = gpu.chase(&Chase { by_tma: true, ..chase }).unwrap();
            assert!(by_tma.iter().map(|turn| turn.sum).eq(turns.iter().map(|turn| turn.sum)));
        }
        run(&mut gpu, &[Op::fill(ring, RANDOM)]);
        assert_ne!(gpu.chase(&chase).unwrap()[0].sum, 55);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_search_is_right_at_every_length_on_every_sm() {
    for mut gpu in gpus() {
        for length in [4u32, 32, 36, 1024, 1028, 40_004] {
            let table: Vec<u32> = (0..length).map(|index| index / 3 * 2 + 2).collect();
            let top = table[table.len() - 1];
            let keys: Vec<u32> =
                (0..40).chain(top.saturating_sub(20)..).take(63).chain([!0]).collect();
            let expected: Vec<_> =
                keys.iter().map(|key| table.partition_point(|value| value < key)).collect();
            let (table, keys) = (place(&mut gpu, &table), place(&mut gpu, &keys));
            let blocks = gpu.search(table, keys, 2).unwrap();
            for block in &blocks {
                assert!(
                    block.indices.iter().map(|&index| index as usize).eq(expected.iter().copied()),
                    "{length}"
                );
            }
            let sms: BTreeSet<u32> = blocks.iter().map(|block| block.sm).collect();
            assert_eq!(sms.len(), gpu.info().sm_count as usize);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_dispatch_returns_its_token_on_any_queue() {
    for mut gpu in gpus() {
        for (queue, token) in [(0, 0), (3, 0xdead_beef), (1, u32::MAX)] {
            assert_eq!(gpu.dispatch(queue, token).unwrap().0, token);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_span_outside_its_buffer_never_reaches_a_kernel() {
    let mut gpu = gpus().next().unwrap();
    let span = gpu.allocate(4096).unwrap();
    for bad in [span.part(16, 4096), span.part(8, 16), span.part(0, 0)] {
        assert_eq!(
            gpu.run_in_order(&[Op::fill(bad, RANDOM)]).unwrap_err().kind,
            FailureKind::Software
        );
    }
    assert_eq!(run(&mut gpu, &[Op::fill(span, RANDOM), Op::compare(span, RANDOM)]), None);
}

#[test]
#[ignore = "needs a GPU"]
fn puts_fill_their_own_slots_and_no_others_in_any_memory() {
    for mut gpu in gpus() {
        let (own, uuid) = (gpu.allocate(8 << 20).unwrap(), gpu.info().uuid.clone());
        // With one GPU, it is its own peer.
        let peer = gpu.allocate_on_peer(&uuid, 8 << 20).unwrap().unwrap();
        for room in [own, gpu.host_buffer(), peer] {
            for (blocks, threads, bytes) in
                [(1, 1, 8), (2, 1, 8), (3, 1, 4096), (5, 48, 8), (7, 100, 64), (2, 1024, 16)]
            {
                let mut puts = Puts {
                    slots: room,
                    key: 0xfeed,
                    first_byte: 5 << 32,
                    bytes,
                    window: 6,
                    windows: 3,
                    blocks,
                    threads,
                    echo: blocks == 1,
                };
                puts.slots = room.part(16, puts.messages() * u64::from(bytes));
                run(&mut gpu, &[Op::fill(room, Shape::Solid(1).into())]);
                let spans = gpu.put(&puts).unwrap();
                assert!(
                    spans.len() == blocks as usize && spans.iter().all(|(start, end)| start < end)
                );
                let seen = words(&mut gpu, room.part(0, puts.slots.bytes + 32));
                let (slots, ends) = (&seen[2..seen.len() - 2], [seen[1], seen[seen.len() - 2]]);
                assert_eq!(
                    (puts.pattern().compare(bytemuck::cast_slice(slots)), ends),
                    (None, [1, 1])
                );
            }
        }
        gpu.release_all();
        gpu.give_back_memory();
        assert!(gpu.allocate(4096).is_ok());
    }
}

#[test]
#[ignore = "needs a GPU"]
fn every_load_is_right_on_every_sm_and_sees_what_is_planted() {
    for mut gpu in gpus() {
        let memory = gpu.allocate(4 << 20).unwrap();
        let relay = [
            gpu.allocate(4096).unwrap(),
            gpu.host_buffer().part(0, 4096),
            gpu.allocate(4096).unwrap(),
        ];
        run(
            &mut gpu,
            &[
                Op::fill(memory, RANDOM),
                Op::fill(relay[0], RANDOM),
                Op::fill(relay[2], RANDOM.inverse()),
            ],
        );
        let mixed = Slice {
            load: Load::Mixed,
            seconds: 0.01,
            pulse_seconds: 0.002,
            memory,
            key: 7,
            relays: &[],
            planted: None,
            cublas_follows: false,
        };
        let with_link = Slice { load: Load::MixedAndLink, relays: &[relay], ..mixed };
        for slice in [
            Slice { load: Load::Tensor, ..mixed },
            Slice { load: Load::Pulsed, ..mixed },
            Slice { load: Load::Units, ..mixed },
            Slice { load: Load::Sweep, pulse_seconds: 4e-6, ..mixed },
            with_link,
        ] {
            let loaded = gpu.stress(&slice).unwrap().unwrap();
            assert!(loaded.wrong.is_empty() && loaded.operations() > 0.0, "{loaded:?}");
            assert_eq!(loaded.sms, gpu.info().sm_count as usize);
        }
        assert_eq!(run(&mut gpu, &[Op::compare(relay[2], RANDOM)]), None);
        assert_eq!(run(&mut gpu, &[Op::compare(memory, RANDOM)]), None);

        let table = place(&mut gpu, &[0; 4]);
        let sm = gpu.search(table, table, 1).unwrap()[5].sm;
        let peaks = [Load::PeakBf16, Load::PeakFp8].map(|load| Slice { load, ..mixed });
        let peaks = &peaks[..if gpu.info().has_wgmma() { 2 } else { 0 }];
        for slice in peaks {
            let loaded = gpu.stress(slice).unwrap().unwrap();
            assert!(
                loaded.wrong.is_empty() && loaded.sms == gpu.info().sm_count as usize,
                "{loaded:?}"
            );
        }
        for (slice, error) in
            peaks.iter().chain([&mixed]).flat_map(|it| [(it, 1.0), (it, f32::NAN)])
        {
            let wrong =
                gpu.stress(&Slice { planted: Some((sm, error)), ..*slice }).unwrap().unwrap().wrong;
            assert!(
                matches!(&wrong[..], [only] if only.sm == Some(sm) && only.observed.is_nan() == error.is_nan()),
                "{wrong:?}"
            );
        }
        // Every page has a wrong word, so it does not matter which the slice gets to.
        let spoiled =
            (0..memory.bytes / 8).map(|at| RANDOM.word(at) ^ if at % 512 == 1 { 0x30 } else { 0 });
        gpu.upload(memory, bytemuck::cast_slice(&Vec::from_iter(spoiled))).unwrap();
        let wrong = gpu.stress(&mixed).unwrap().unwrap().wrong;
        assert!(
            !wrong.is_empty() && wrong.iter().all(|it| it.unit == Unit::Hbm && it.observed == 2.0),
            "{wrong:?}"
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_window_is_reached_by_its_handle_and_the_joint_latch_waits_for_its_leader() {
    let mut both = gpus();
    // HIP lets no process open its own handle.
    if gpus().any(|gpu| gpu.info().is_amd()) {
        let (_, handle) = both.next().unwrap().share(4 << 20, false).unwrap();
        return assert!(matches!(handle, rackqual_shared::wire::peers::Handle::Fabric(_)));
    }
    let (mut leader, mut follower) = (both.next().unwrap(), both.next().unwrap());
    let (own, handle) = leader.share(4 << 20, false).unwrap();
    let (_, followers) = follower.share(4 << 20, false).unwrap();
    let far = follower.attach(&handle).unwrap().unwrap();
    run(&mut leader, &[Op::fill(own, Shape::Solid(0).into())]);
    let (data, write) = (own.part(4096, RAGGED), [Op::fill(far.part(4096, RAGGED), RANDOM)]);
    let joint = |window: Span, leads, ticket| Joint { word: window.part(0, 16), leads, ticket };

    // The two share a context here, so the leader's wait is for the follower's work too.
    let mut lead = || leader.run_jointly(&[], joint(own, true, 1), &mut || Ok(())).map(drop);
    assert!(follower.run_jointly(&[&write], joint(far, false, 1), &mut lead).unwrap().is_some());
    assert_eq!(run(&mut leader, &[Op::compare(data, RANDOM)]), None);
    // Each engine, to and from another's window.
    let ours = leader.allocate(2 << 20).unwrap().part(0, RAGGED);
    let theirs = leader.attach(&followers).unwrap().unwrap().part(4096, RAGGED);
    for engine in [Engine::Driver, Engine::Sm, Engine::Tma] {
        for transfer in [Transfer { from: ours, to: theirs }, Transfer { from: theirs, to: ours }] {
            if engine != Engine::Tma || leader.info().has_tma() {
                assert_copies(&mut leader, Op::Copy(engine, transfer), &[transfer]);
            }
        }
    }
    assert!(follower.run_jointly(&[], joint(far, false, 2), &mut || Ok(())).unwrap().is_none());
}
