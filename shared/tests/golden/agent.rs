//! Every message between a controller and an agent.

use rackqual_shared::wire::agent::{Hello, Reason, Request, Response};
use rackqual_shared::wire::*;

pub fn hellos() -> [Hello; 1] {
    [Hello {
        oldest_revision: 1,
        newest_revision: 2,
        workloads: 0x3c0,
        program: clip("p"),
        unix_seconds: 1 << 31,
    }]
}

pub fn requests() -> Vec<Request> {
    let excluded = [(3, 300)].into_iter().collect();
    let dpa = jobs::Dpa { seconds: 2.0, watchdog_share: 0.5, buffer_bytes: 4096, excluded };
    let memory = jobs::ArmMemory { bytes: 1 << 20, passes: 2 };
    let works = [
        Work::DpuSignals,
        Work::ArmMemory(memory),
        Work::DpaCopy(dpa.clone()),
        Work::DpaCompute(dpa),
    ];
    assert_eq!(works.each_ref().map(Work::bit), [0x40, 0x80, 0x100, 0x200]);
    let key = PublicKey([7; 32]);
    [
        Request::Ping,
        Request::Inventory,
        Request::Lease,
        Request::Enroll([9; 16]),
        Request::PrepareKey,
    ]
    .into_iter()
    .chain([Request::Trust(key), Request::Revoke(key), Request::CommitKey(key)])
    .chain(works.map(|work| Request::Run { job: Job { seed: 5, work }, deadline_seconds: 10 }))
    .collect()
}

fn observations() -> impl Iterator<Item = Observation> {
    let wrong = Miscompare {
        step: clip("s"),
        words: 1,
        offset: 2,
        expected: 3,
        observed: 4,
        bits: 7,
        belongs_at: None,
    };
    let troubles = [
        UnitTrouble::Refused(clip("r")),
        UnitTrouble::Silent { step: clip("s") },
        UnitTrouble::Stuck { step: clip("s") },
        UnitTrouble::Miscompare(wrong.clone()),
        UnitTrouble::WrongAnswer { step: clip("s"), expected: 1, observed: 2 },
    ];
    let kinds = [
        CounterKind::PcieCorrected,
        CounterKind::PcieUncorrected,
        CounterKind::PortErrors,
        CounterKind::PortDowns,
    ];
    [
        Observation::UnitCensus(UnitCensus {
            offered: 190,
            excluded: 1,
            started: 2,
            watchdog_seconds: 12,
        }),
        Observation::ArmMiscompare(wrong),
        Observation::Temperature(Temperature {
            sensor: clip("t"),
            celsius: 58.0,
            critical: Some(105.0),
        }),
        Observation::Trace(
            [Step { seconds: 1.0, name: clip("n"), times: 3 }].into_iter().collect(),
        ),
    ]
    .into_iter()
    .chain(troubles.map(|trouble| Observation::UnitFault(UnitFault { unit: 17, trouble })))
    .chain(kinds.map(|kind| Observation::Counter(Counter { kind, name: clip("c"), value: 6 })))
}

pub fn responses() -> Vec<Response> {
    let card = |(mode, dpa)| DpuInfo {
        model: clip("m"),
        pci_address: clip("a"),
        rdma_device: clip("r"),
        serial: Some(clip("s")),
        part_number: Some(clip("p")),
        firmware: Some(clip("f")),
        mode,
        on_arm: true,
        doca_version: Some(clip("v")),
        dpa,
        simulated: false,
    };
    let cards = [
        (DpuMode::Unknown, Dpa::Ready),
        (DpuMode::Dpu, Dpa::Absent),
        (DpuMode::Nic, Dpa::Unusable(clip("u"))),
    ];
    let reasons = [
        Reason::UNKNOWN_KEY,
        Reason::VERSION,
        Reason::BUSY,
        Reason::BAD_TOKEN,
        Reason::BAD_FRAME,
        Reason::OUT_OF_RANGE,
        Reason::UNSUPPORTED,
        Reason::NO_LEASE,
        Reason::FAILED,
        Reason(1000),
    ];
    [
        Response::Done,
        Response::Key(PublicKey([7; 32])),
        Response::Progress { step: clip("s"), done: 0.5 },
        Response::Finished(Ok(())),
        Response::Finished(Err(Failure::new(FailureKind::AgentLost, "f"))),
        Response::Finished(Err(Failure::new(FailureKind::Busy, "f"))),
    ]
    .into_iter()
    .chain(reasons.map(|reason| Response::Refused(reason.because("d"))))
    .chain(cards.map(card).map(Response::Inventory))
    .chain(observations().map(Response::Observed))
    .collect()
}
