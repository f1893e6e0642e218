//! Every message between the controller and a GPU worker.

use rackqual_shared::wire::*;

const LINK: Link = Link { generation: 5, width: 16 };

pub fn commands() -> Vec<Command> {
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

pub fn replies() -> Vec<Reply> {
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
