//! The bytes of every message, pinned in both directions, and the decoder's answer to other bytes.

use std::fmt::Debug;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rackqual_shared::wire::frame::{self, FrameError, MAX_FRAME_BYTES, Message};
use rackqual_shared::wire::*;

const LINK: Link = Link { generation: 5, width: 16 };

fn commands() -> Vec<Command> {
    let copy = jobs::HostCopy { min_rounds: 1, max_rounds: 2, tolerance: 0.5, sweep: true };
    let tests = MemoryTest::ALL.into_iter().collect();
    let work = [
        Work::HostCopy(copy.clone()),
        Work::ContendedCopy(copy),
        Work::Hbm(jobs::Hbm { buffer_bytes: 1 << 33, rounds: 3 }),
        Work::Latency(jobs::Latency { passes: 4 }),
        Work::Memory(jobs::Memory { tests, share: 1.0, passes: 5, fade_seconds: 2.0 }),
        Work::Queue(jobs::Queue { keys: 6, queues: 7, dispatches: 8 }),
    ];
    let buffers = [HostBuffer::Minimal, HostBuffer::BeyondCache, HostBuffer::Bytes(300)];
    [Command::Discover, Command::Release(0.25)]
        .into_iter()
        .chain(buffers.map(|host_buffer| Command::Open { uuid: clip("u"), host_buffer }))
        .chain(work.map(|work| Command::Run(Job { seed: 9, work })))
        .collect()
}

fn replies() -> Vec<Reply> {
    let gpu = GpuInfo {
        model: clip("m"),
        pci_address: clip("p"),
        uuid: clip("u"),
        serial: Some(clip("s")),
        compute_capability: (9, 0),
        sm_count: 132,
        memory_bytes: 1,
        l2_bytes: 2,
        memory_bus_bits: 3,
        memory_clock_hertz: 4,
        numa_node: Some(5),
        card_link: Some(LINK),
        ports: [Port { name: clip("n"), best_link: LINK }].into_iter().collect(),
        users: Some(Users { processes: 6, memory_bytes: 7 }),
    };
    let step: Name = clip("s");
    let wrong = Miscompare {
        step: step.clone(),
        words: 1,
        offset: 2,
        expected: 3,
        observed: 4,
        bits: 7,
        belongs_at: Some(8),
    };
    let spread = Some(Spread { samples: 2, min: 0.5, max: 2.0, deviation: 0.25 });
    let observations = [
        Observation::Metric(Metric { name: clip("m"), value: 1.0, spread }),
        Observation::Series(Series { name: clip("m"), points: [(1, 2.0)].into_iter().collect() }),
        Observation::MemoryMiscompare(wrong.clone()),
        Observation::LinkMiscompare(wrong),
        Observation::WrongAnswers(WrongAnswers {
            step: step.clone(),
            sm: Some(1),
            count: 2,
            input: 3,
            expected: 4,
            observed: 5,
        }),
        Observation::LinkUnderLoad(LINK),
        Observation::HostPlacement(Placement {
            bytes: 1,
            cache_bytes: Some(2),
            node: Some((3, 1.0)),
        }),
    ];
    let failures = [
        FailureKind::DeviceFault,
        FailureKind::OutOfMemory,
        FailureKind::Software,
        FailureKind::Hang,
        FailureKind::WorkerDied,
    ];
    let host =
        Host { cuda_version: 12_000, driver_version: Some(clip("d")), nvml_error: Some(clip("e")) };
    [
        Reply::Gpu(gpu),
        Reply::Progress { step, done: 0.5 },
        Reply::Arrived(2.0),
        Reply::Finished(Ok(())),
    ]
    .into_iter()
    .chain(
        [Ok(host), Err(Unavailable::NoDriver(clip("w"))), Err(Unavailable::NoGpu)]
            .map(Reply::Discovered),
    )
    .chain(observations.map(Reply::Observed))
    .chain(failures.map(|kind| Reply::Finished(Err(Failure::new(kind, "f")))))
    .collect()
}

fn read<M: Message>(bytes: &[u8]) -> Result<M, FrameError> {
    let (header, body) = bytes.split_first_chunk().expect("a whole header");
    frame::body_length::<M>(*header)?;
    frame::decode(body)
}

fn assert_pinned<M: Message + Debug + PartialEq>(messages: &[M], golden: &str) {
    assert_eq!(messages.len(), golden.lines().count());
    for (message, line) in messages.iter().zip(golden.lines()) {
        let bytes: Vec<u8> =
            line.split(' ').flat_map(|byte| u8::from_str_radix(byte, 16)).collect();
        assert_eq!(
            frame::encode(message, &mut [0; MAX_FRAME_BYTES]),
            Ok(&bytes[..]),
            "{message:?}"
        );
        assert_eq!(read::<M>(&bytes).as_ref(), Ok(message));
    }
}

#[test]
fn messages_keep_their_bytes() {
    assert_pinned(&commands(), include_str!("commands-v1.hex"));
    assert_pinned(&replies(), include_str!("replies-v1.hex"));
}

#[test]
fn a_frame_that_is_too_long_of_another_kind_or_padded_is_refused() {
    assert_eq!(read::<Command>(&[0, 0, 1, 0, 1, 0]), Err(FrameError::Oversize(65_536)));
    assert_eq!(
        read::<Command>(&[1, 0, 0, 0, 2, 0, 0]),
        Err(FrameError::WrongKind { expected: 1, found: 2 })
    );
    assert_eq!(read::<Command>(&[2, 0, 0, 0, 1, 0, 0, 0]), Err(FrameError::LeftOver(1)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_frame_cut_short_is_an_error(reply in prop::sample::select(replies()), at: prop::sample::Index) {
        let mut buffer = [0; MAX_FRAME_BYTES];
        let body = &frame::encode(&reply, &mut buffer)?[frame::HEADER_BYTES..];
        prop_assert!(frame::decode::<Reply>(&body[..at.index(body.len())]).is_err());
    }
}
