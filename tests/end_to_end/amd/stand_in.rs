//! The unchanged program on the stand-ins for HIP and RCCL, which run the kernels' own source on the CPU.

use std::process::Command;

use crate::support::*;

/// The stand-in's rates say nothing, so only results are judged.
const SMALL: [&str; 12] = [
    "limits.*=off",
    "deadline=5min",
    "gpu.host-copy.buffer=4 MiB",
    "gpu.host-copy.max_rounds=1",
    "gpu.hbm.rounds=1",
    "gpu.memory.share=10%",
    "gpu.queue.dispatches=100",
    "gpu.stress.duration=6ms",
    "gpu.peer-copy.tests=device_to_device_memcpy_*_ce, device_to_device_bidirectional_memcpy_write_sm, *_latency_sm",
    "gpu.peer-copy.samples=1",
    "net.repeats=1",
    "net.senders=1,2x96",
];

fn run(checks: &str, faults: &str) -> Finished {
    let site = Site::new();
    let mut command =
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/run-on-hip-stand-in"));
    command.arg("gfx942").arg(program()).current_dir(site.path(""));
    command.args(["run", "--profile=quick", "--format=json", "--check", checks]);
    command
        .args(SMALL.map(|setting| format!("--set={setting}")))
        .env("HIP_STAND_IN_FAULTS", faults);
    let finished = Finished::from(command.output().unwrap());
    assert!(!finished.stderr.contains("HIP stand-in"), "{}", finished.stderr);
    finished
}

fn faults_of(report: &Report) -> Vec<String> {
    let mut all = report.blames();
    all.retain(|it| {
        !["amd-unproved", "host-buffer-cached", "link-unread", "peak-unknown"]
            .iter()
            .any(|code| it.starts_with(code))
    });
    all
}

#[test]
#[ignore = "needs root, clang 19, Boost.Context and msgpack"]
fn every_ported_check_passes() {
    let checks = "gpu.queue,gpu.hbm,gpu.memory,gpu.host-copy,gpu.latency,gpu.stress,gpu.peer-copy,gpu.collective,net.message-rate";
    let report = run(checks, "").report("pass");
    for check in checks.split(',') {
        let result = report.result(check, "gpu2");
        assert!(result["status"] == "pass" && items(&result["metrics"]).count() > 0, "{result}");
    }
    for name in ["stress_sms_reached", "sms_reached"] {
        assert_eq!(report.metric("gpu2", name).unwrap()["value"], 1.0);
    }
}

#[test]
#[ignore = "needs root, clang 19, Boost.Context and msgpack"]
fn planted_faults_are_found_and_name_their_parts() {
    for (check, fault, blame) in [
        ("gpu.stress", "products@1", "wrong-answer@gpu1/sm119"),
        ("gpu.queue", "votes@2", "wrong-answer@gpu2/sm119"),
        ("gpu.memory", "bit@0", "memory-miscompare@gpu0"),
        ("gpu.host-copy", "host-link@1", "link-miscompare@gpu1"),
        ("gpu.peer-copy", "peer-link@2", "peer-miscompare@gpu2"),
        ("gpu.queue", "ecc@1", "device-fault@gpu1"),
    ] {
        let report = run(check, fault).report("fail");
        assert_eq!(faults_of(&report), [blame]);
        let place = "(compute unit 7 of shader engine 3 on die 1)";
        assert!(!blame.contains("/sm") || report.message("wrong-answer").ends_with(place));
    }
}

#[test]
#[ignore = "needs root, clang 19, Boost.Context and msgpack"]
fn a_fault_on_every_gpu_is_inconclusive_and_asks_for_a_recording() {
    let report = run("gpu.stress", "products@all").report("inconclusive");
    assert_eq!(faults_of(&report), [0, 1, 2].map(|gpu| format!("amd-doubted@gpu{gpu}/sm119")));
    assert!(
        report.findings().any(|it| text(&it["action"]).starts_with("Run rackqual doctor --record"))
    );
}
