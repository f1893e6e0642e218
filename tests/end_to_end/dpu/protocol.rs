//! The agent as any QUIC peer meets it.

use std::net::{SocketAddr, UdpSocket};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use quinn::Endpoint;
use rackqual_shared::link::{self, Client, Identity, KeyFiles, LinkError, Stream, transport};
use rackqual_shared::wire::agent::{ALPN, Hello, Reason, Request, Response};
use rackqual_shared::wire::{Job, Work, jobs};

use super::*;

const LOOPBACK: &str = "127.0.0.1:0";

fn as_controller(test: impl AsyncFnOnce(&Dpu, Client)) {
    let site = Site::new();
    let dpu = Dpu::enrolled(&site, "");
    let identity = KeyFiles(site.path("keys")).current().unwrap();
    link::runtime().unwrap().block_on(async {
        let pinned = [dpu.says("key").parse().unwrap()];
        test(
            &dpu,
            Client::connect(dpu.address.parse().unwrap(), &identity, &pinned).await.unwrap(),
        )
        .await;
    });
}

async fn refusal(client: &Client, mut stream: Stream) -> Reason {
    match client.next(&mut stream.incoming, Duration::from_secs(30)).await {
        Err(LinkError::Refused(refusal)) => refusal.code,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_bad_frame_is_refused_without_waiting_for_its_body() {
    as_controller(async |_, client| {
        let frames: [&[u8]; 3] =
            [&[255, 255, 255, 255, 4, 0], &[1, 0, 0, 0, 9, 0], &[1, 0, 0, 0, 4, 0, 99]];
        for frame in frames {
            let mut stream = Stream::from(client.connection.open_bi().await.unwrap());
            stream.outgoing.quic.write_all(frame).await.unwrap();
            assert_eq!(refusal(&client, stream).await, Reason::BAD_FRAME);
        }
        client.call(&Request::Ping).await.unwrap();
    });
}

#[test]
fn a_job_needs_the_lease_and_parameters_in_range() {
    as_controller(async |dpu, client| {
        let good = jobs::Dpa {
            seconds: 1.0,
            watchdog_share: 0.1,
            buffer_bytes: 4096,
            ..Default::default()
        };
        let with = |change: fn(&mut jobs::Dpa)| {
            let mut parameters = good.clone();
            change(&mut parameters);
            Work::DpaCopy(parameters)
        };
        for (work, deadline_seconds, reason) in [
            (with(|_| {}), 10, Reason::NO_LEASE),
            (with(|_| {}), 0, Reason::OUT_OF_RANGE),
            (with(|dpa| dpa.seconds = f64::NAN), 10, Reason::OUT_OF_RANGE),
            (with(|dpa| dpa.watchdog_share = 1.5), 10, Reason::OUT_OF_RANGE),
            (with(|dpa| dpa.buffer_bytes = u64::MAX), 10, Reason::OUT_OF_RANGE),
            (with(|dpa| dpa.excluded.push((9, 3)).unwrap()), 10, Reason::OUT_OF_RANGE),
            (
                Work::ArmMemory(jobs::ArmMemory { bytes: u64::MAX, passes: 1 }),
                10,
                Reason::OUT_OF_RANGE,
            ),
            (Work::Hbm(Default::default()), 10, Reason::UNSUPPORTED),
        ] {
            let mut stream = Stream::from(client.connection.open_bi().await.unwrap());
            stream
                .send(&Request::Run { job: Job { seed: 0, work }, deadline_seconds })
                .await
                .unwrap();
            assert_eq!(refusal(&client, stream).await, reason);
        }
        assert!(!dpu.log().contains("started"));
    });
}

#[test]
fn dropping_a_jobs_stream_cancels_it() {
    as_controller(async |dpu, client| {
        let long = jobs::Dpa {
            seconds: 300.0,
            watchdog_share: 0.01,
            buffer_bytes: 4096,
            ..Default::default()
        };
        client.call(&Request::Lease).await.unwrap();
        let mut stream =
            client.start(Job { seed: 0, work: Work::DpaCopy(long) }, 10).await.unwrap();
        assert!(matches!(stream.receive().await, Ok(Response::Progress { .. })));
        drop(stream);
        while !dpu.log().contains("stopped dpa.copy") {
            client.call(&Request::Lease).await.unwrap();
        }
        assert!(dpu.agent().workers().is_empty());
    });
}

/// Pings a server that has this ALPN and speaks only revision 7.
fn ping_other_version(alpn: &[u8]) -> String {
    let (site, identity) = (Site::new(), Identity::generate().unwrap());
    fs::create_dir(site.path("keys")).unwrap();
    site.write("keys/agents", identity.key.to_string());
    link::runtime().unwrap().block_on(async {
        let config = transport::server(&identity, alpn, |_| true).unwrap();
        let endpoint = Endpoint::server(config, LOOPBACK.parse().unwrap()).unwrap();
        let address = endpoint.local_addr().unwrap().to_string();
        tokio::spawn(async move {
            while let Some(incoming) = endpoint.accept().await {
                let Ok(connection) = incoming.await else { continue };
                let mut stream = Stream::from(connection.accept_bi().await.unwrap());
                stream
                    .send(&Hello { oldest_revision: 7, newest_revision: 7, ..link::hello(0) })
                    .await
                    .unwrap();
                connection.closed().await;
            }
        });
        tokio::task::spawn_blocking(move || ping(&site, &address)).await.unwrap()
    })
}

#[test]
fn ping_tells_a_version_mismatch_from_no_answer() {
    assert_eq!(
        [ping_other_version(b"rackqual/2"), ping_other_version(ALPN)],
        ["version_mismatch"; 2]
    );
    let deaf = UdpSocket::bind(LOOPBACK).unwrap();
    assert_eq!(ping(&Site::new(), &deaf.local_addr().unwrap().to_string()), "no_answer");
}

fn peak_memory_kib(dpu: &Dpu) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", dpu.agent().id())).unwrap();
    status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

/// Each caller finishes its handshake if it can, and then says nothing for as long as it is let.
fn crowd(address: SocketAddr, calls: &AtomicUsize, stop: &AtomicBool) {
    link::runtime().unwrap().block_on(async {
        let config = transport::client(&Identity::generate().unwrap(), ALPN, |_| true).unwrap();
        let endpoint = Endpoint::client(LOOPBACK.parse().unwrap()).unwrap();
        while !stop.load(Ordering::Relaxed) {
            let call = endpoint.connect_with(config.clone(), address, "agent").unwrap();
            tokio::spawn(async move { Some(call.await.ok()?.closed().await) });
            calls.fetch_add(1, Ordering::Relaxed);
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    });
}

#[test]
fn a_crowd_of_strangers_takes_bounded_memory_and_locks_nobody_out() {
    let site = Site::new();
    let dpu = Dpu::enrolled(&site, "");
    // An open token lets strangers get furthest.
    dpu.says("token");
    let (before, calls, stop) =
        (peak_memory_kib(&dpu), AtomicUsize::new(0), AtomicBool::new(false));
    let run = std::thread::scope(|scope| {
        scope.spawn(|| crowd(dpu.address.parse().unwrap(), &calls, &stop));
        wait_until("the seats are taken", || calls.load(Ordering::Relaxed) > 200);
        let run = dpu.qualify(&site, "");
        wait_until("the crowd has grown", || calls.load(Ordering::Relaxed) > 3000);
        stop.store(true, Ordering::Relaxed);
        run
    });
    run.report("pass");

    assert!(peak_memory_kib(&dpu) - before < 16 << 10, "{before} to {} KiB", peak_memory_kib(&dpu));
    assert!(dpu.log().lines().count() < 100);
}

#[test]
fn traffic_out_of_range_is_refused_and_so_is_a_cue_with_no_job() {
    use rackqual_shared::wire::net::{Cue, Frames, Send, Sweep, Writes};
    as_controller(async |_, client| {
        let frames = Frames { bytes: 64, queues: 1, seconds: 1.0, ..Frames::default() };
        let send = Send { frames: frames.clone(), threads: 32, ..Send::default() };
        let sweep =
            Sweep { sizes: [0].into_iter().collect(), repeats: 1, rounds: 1, ..Sweep::default() };
        for work in [
            Work::Send(Send { threads: 48, ..send.clone() }),
            Work::Send(Send { most_per_second: Some(f64::NAN), ..send.clone() }),
            Work::Send(Send { frames: Frames { seconds: f64::INFINITY, ..frames }, ..send }),
            Work::Receive(Default::default()),
            Work::Writes(Writes { sweep, ..Writes::default() }),
        ] {
            let stream = client.start(Job { seed: 1, work }, 10).await.unwrap();
            assert_eq!(refusal(&client, stream).await, Reason::OUT_OF_RANGE);
        }
        assert!(matches!(client.call(&Request::Cue(Cue::Done)).await, Err(LinkError::Refused(_))));
    });
}
