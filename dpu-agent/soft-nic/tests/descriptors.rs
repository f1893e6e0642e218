//! Descriptors and completions against rdma-core's, and the engine against bad descriptors.
#![allow(unsafe_code, clippy::unwrap_used)]

use std::process::Command;
use std::time::{Duration, Instant};

use rackqual_gpu::send::Rings;
use soft_nic::*;

const PLAIN: Descriptor = Descriptor {
    index: 0xfedc,
    queue: 0xab_cdef,
    signalled: true,
    operation: Operation::Send,
    bytes: 1500,
    key: 0x0102_0304,
    address: 0x1122_3344_5566_7788,
};

fn cases() -> impl Iterator<Item = Descriptor> {
    let head = std::array::from_fn(|index| 0x40 + u8::try_from(index).unwrap());
    let remote = Remote { address: !PLAIN.address, key: !PLAIN.key };
    let operations = [Operation::Send, Operation::SendInline(head), Operation::Write(remote)];
    [false, true].into_iter().flat_map(move |signalled| {
        operations.map(|operation| Descriptor { signalled, operation, ..PLAIN })
    })
}

/// Posts `blocks` from `PLAIN`'s index on, and gives as many completions.
fn completions(blocks: &[[u8; 64]], bell: u64) -> Vec<[u8; 64]> {
    let (ring, entries, words) =
        (Pages::new(4096).unwrap(), completion_ring(64).unwrap(), Pages::new(4096).unwrap());
    let rings = Rings {
        descriptors: ring.address(),
        doorbell: words.address(),
        completions: entries.address(),
        completion_record: words.address() + 64,
        descriptor_count: 64,
        completion_count: 64,
        number: PLAIN.queue,
        ..Rings::default()
    };
    let first = u64::from(PLAIN.index);
    let regions = |key| (key == PLAIN.key).then_some(PLAIN.address..PLAIN.address + 1500);
    // SAFETY: the pages outlive the engine, and every access is within them.
    unsafe {
        for (index, block) in (first..).zip(blocks) {
            at::<[u8; 64]>(rings.descriptors + index % 64 * 64).write(*block);
        }
        at::<u64>(rings.doorbell).write(bell);
        let engine =
            Engine::start(rings, Start { descriptor: first, completion: 0 }, regions, None)
                .unwrap();
        let (last, start) = (rings.completions + blocks.len() as u64 * 64 - 1, Instant::now());
        while at::<u8>(last).read_volatile() == 0xf1 {
            assert!(start.elapsed() < Duration::from_secs(60));
        }
        drop(engine);
        std::slice::from_raw_parts(at(rings.completions), blocks.len()).to_vec()
    }
}

fn bell(count: u64) -> u64 {
    doorbell(u64::from(PLAIN.index) + count, PLAIN.queue)
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn our_bytes_are_those_of_mlx5dv_h() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("reference");
    let mut gcc = Command::new("gcc");
    gcc.args(["-Wall", "-Wextra", "-Werror", "tests/reference.c", "-o"]).arg(&program);
    assert!(gcc.status().unwrap().success());
    let mut ours: Vec<[u8; 64]> = cases().map(|case| case.encode()).collect();
    ours.extend(completions(&[Descriptor { key: 0, ..PLAIN }.encode()], bell(1)));
    assert_eq!(Command::new(program).output().unwrap().stdout, ours.concat());
}

#[test]
fn a_descriptor_reads_back() {
    for case in cases() {
        assert_eq!(Descriptor::parse(&case.encode()), Ok(case));
    }
}

#[test]
fn either_kind_of_doorbell_is_heard() {
    assert_eq!(doorbell(0x1_0006, 0x123).to_ne_bytes(), [0, 0, 6, 0, 0, 1, 0x23, 0]);
    let block = PLAIN.encode();
    for bell in [bell(1), u64::from_ne_bytes(*block.first_chunk().unwrap())] {
        assert_eq!(
            completions(&[block], bell)[0][56..],
            [0x0a, 0xab, 0xcd, 0xef, 0xfe, 0xdc, 0, 0]
        );
    }
}

#[test]
fn a_bad_descriptor_stops_the_queue_and_the_rest_are_flushed() {
    let mut no_such_opcode = PLAIN.encode();
    no_such_opcode[3] = 0x7f;
    for (block, syndrome) in [
        (no_such_opcode, Syndrome::LOCAL_OPERATION),
        (Descriptor { index: PLAIN.index - 64, ..PLAIN }.encode(), Syndrome::LOCAL_OPERATION),
        (Descriptor { queue: 1, ..PLAIN }.encode(), Syndrome::LOCAL_OPERATION),
        (Descriptor { bytes: 0, ..PLAIN }.encode(), Syndrome::LOCAL_LENGTH),
        (Descriptor { bytes: 1501, ..PLAIN }.encode(), Syndrome::LOCAL_PROTECTION),
        (Descriptor { address: u64::MAX, ..PLAIN }.encode(), Syndrome::LOCAL_PROTECTION),
    ] {
        let sound = Descriptor { index: PLAIN.index + 1, ..PLAIN }.encode();
        let seen: Vec<_> = completions(&[block, sound], bell(2))
            .iter()
            .map(|entry| (entry[55], entry[63]))
            .collect();
        assert_eq!(seen, [(syndrome.code, 0xd0), (Syndrome::FLUSHED.code, 0xd0)]);
    }
}
