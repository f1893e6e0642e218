//! Every message about traffic.

use rackqual_shared::wire::agent::{Reason, Request, Response};
use rackqual_shared::wire::net::*;
use rackqual_shared::wire::{Failure, Job, Miscompare, Observation, Work, clip};

fn cues() -> [Cue; 4] {
    let endpoint =
        Endpoint { queue_pair: 1, lid: 2, gid: [3; 16], mtu: 4, address: 5 << 32, key: 6 };
    [
        Cue::Ready,
        Cue::Endpoint(endpoint),
        Cue::Written { queue: 1, first: 2, count: 3 << 32, bytes: 4 },
        Cue::Done,
    ]
}

pub fn requests() -> Vec<Request> {
    let source =
        |doorbell| Source { gpu: Some(clip("g")), port: clip("p"), doorbell, host_payload: true };
    let frames = Frames {
        source_mac: clip("s"),
        destination_mac: clip("d"),
        bytes: 64,
        queues: 2,
        seconds: 0.5,
    };
    let send = |(backend, scope, doorbell)| {
        Work::Send(Send {
            source: source(doorbell),
            frames: frames.clone(),
            backend: Some(backend),
            threads: 32,
            scope,
            shared: true,
            in_flight: Some(3),
            count: Some(1 << 33),
            most_per_second: Some(4.0),
        })
    };
    let sends = [
        (Backend::Doca, Scope::Thread, Some(Doorbell::Direct)),
        (Backend::Mlx5, Scope::Warp, Some(Doorbell::Proxy)),
        (Backend::Socket, Scope::Block, None),
    ]
    .map(send);
    let sweep = Sweep {
        sizes: [8].into_iter().collect(),
        windows: [64].into_iter().collect(),
        repeats: 1,
        rounds: 2,
    };
    let puts = Puts { sweep: sweep.clone(), senders: [(0, 256)].into_iter().collect() };
    let others = [
        Work::Puts(puts.clone()),
        Work::PeerPuts(puts, clip("u")),
        Work::Receive(Receive { port: clip("p"), frames }),
        Work::Writes(Writes { source: source(None), sweep, senders: [4].into_iter().collect() }),
        Work::WriteTarget(clip("p")),
    ];
    assert_eq!(
        (sends[0].bit(), others.each_ref().map(|work| work.bit() >> 10)),
        (0x1000, [1, 2, 8, 16, 32])
    );
    let runs = sends
        .into_iter()
        .chain(others)
        .map(|work| Request::Run { job: Job { seed: 5, work }, deadline_seconds: 10 });
    runs.chain(cues().map(Request::Cue)).chain([Request::Port(clip("p"))]).collect()
}

pub fn responses() -> Vec<Response> {
    let port = PortInfo {
        name: clip("n"),
        driver: Some(clip("d")),
        pci_address: Some(clip("a")),
        rdma_device: Some(clip("r")),
        mac: Some(clip("m")),
        mtu: 1500,
        up: true,
        bits_per_second: Some(1 << 36),
        numa_node: Some(1),
        place: clip("p"),
    };
    let wrong = Miscompare {
        step: clip("s"),
        words: 1,
        offset: 2,
        expected: 3,
        observed: 4,
        bits: 7,
        belongs_at: None,
    };
    let rate = |target| {
        Observation::MessageRate(MessageRate {
            target,
            bytes: 1,
            window: 2,
            blocks: 3,
            threads: 4,
            windows: 5,
            per_second: 6.0,
            window_seconds: 7.0,
        })
    };
    let seen = [
        Observation::PeerMiscompare(wrong.clone()),
        Observation::NoPeerAccess,
        Observation::QueueSetup(QueueSetup {
            backend: Backend::Mlx5,
            through: clip("t"),
            doorbell: Doorbell::Proxy,
            gpu: clip("g"),
            simulated: false,
        }),
        Observation::QueueFault(QueueFault { queue: 1, sequence: 2, syndrome: Some(clip("s")) }),
        Observation::Sent(Sent { messages: 1, seconds: 2.0, dropped: 3, port_count: Some(4) }),
        Observation::Tally(Tally {
            intact: 1,
            duplicated: 2,
            reordered: 3,
            corrupt: 4,
            overrun: 5,
            port_count: Some(6),
            first_missing: Some((7, 8)),
            first_corrupt: Some(wrong),
        }),
    ];
    let rates = [Target::OwnMemory, Target::HostMemory, Target::PeerMemory, Target::Rdma].map(rate);
    [
        Response::Port(port),
        Response::Refused(Reason::NO_SUCH_PORT.because("d")),
        Response::Finished(Err(Failure::unusable("f"))),
    ]
    .into_iter()
    .chain(cues().map(Response::Cue))
    .chain(seen.into_iter().chain(rates).map(Response::Observed))
    .collect()
}
