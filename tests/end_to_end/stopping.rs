//! Signals, stuck workers, full disks and closed pipes.

use std::fs::File;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Signal, kill_process};

use crate::support::*;

/// Shared with the GPU suite, which passes no `--simulate`.
pub fn assert_a_signal_leaves_no_worker_and_no_pass(flags: &str, gpus: usize) {
    let_children_hear_hangups();
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::KILL] {
        let site = Site::new();
        let run = site.start_long_run(&format!("--check gpu.memory {flags}"), gpus);
        let workers = run.workers();
        assert_eq!(workers.len(), gpus);
        // One of them could not notice that it has been cancelled.
        kill_process(workers[0], Signal::STOP).unwrap();
        run.signal(signal);
        let finished = run.finish();
        if signal != Signal::KILL {
            assert!(!workers.iter().copied().any(is_alive));
            assert!(
                finished
                    .report("inconclusive")
                    .findings()
                    .any(|found| text(&found["message"]).contains("interrupted"))
            );
        }
        wait_until("the workers are gone", || !workers.iter().copied().any(is_alive));
        let saved = site.call("report out --format json").report("inconclusive");
        assert_eq!(saved.result("gpu.memory", "gpu0")["status"], "error");
        assert!(saved.metric("gpu0", "memory_covered").is_some());
    }
}

pub fn assert_a_lost_worker_is_replaced(flags: &str) {
    for (signal, verdict, blame) in [
        (Signal::STOP, "inconclusive", "worker-died@gpu0"),
        (Signal::KILL, "inconclusive", "worker-died@gpu0"),
    ] {
        let site = Site::new();
        let run = site.start_long_run(
            &format!("--gpu 0 --check gpu.memory,gpu.queue --set deadline=2s {flags}"),
            1,
        );
        kill_process(run.workers()[0], signal).unwrap();
        let report = run.finish().report(verdict);
        assert_eq!(report.blames(), [blame]);
        assert_eq!(report.result("gpu.queue", "gpu0")["status"], "pass");
    }
}

#[test]
fn a_signal_leaves_no_worker_and_no_pass() {
    assert_a_signal_leaves_no_worker_and_no_pass("--simulate", 8);
}

#[test]
fn under_nohup_a_hangup_means_nothing() {
    let site = Site::new();
    let line = "run --simulate --gpu 0 --check gpu.memory --format json --node n1 --out out \
        --set gpu.memory.tests=bit-fade --set gpu.memory.fade=1s";
    let mut nohup = site.command_of("nohup".as_ref(), "");
    let run = Running(nohup.arg(program()).args(line.split_whitespace()).spawn().unwrap());
    wait_until("the run starts", || site.journal().contains(r#""event":"start""#));
    run.signal(Signal::HUP);
    run.finish().report("pass");
}

#[test]
fn a_lost_worker_is_replaced_and_the_next_check_passes() {
    assert_a_lost_worker_is_replaced("--simulate");
}

#[test]
fn time_for_which_the_whole_run_was_suspended_is_no_hang() {
    let site = Site::new();
    let run = site.start_long_run(
        "--simulate --gpu 0 --check gpu.memory --set deadline=2s --set gpu.memory.fade=1s",
        1,
    );
    let worker = run.workers()[0];
    for signal in [Signal::STOP, Signal::CONT] {
        run.signal(signal);
        kill_process(worker, signal).unwrap();
        std::thread::sleep(Duration::from_secs(if signal == Signal::STOP { 3 } else { 0 }));
    }
    run.finish().report("pass");
}

#[test]
fn a_journal_that_cannot_grow_ends_the_run_with_a_report() {
    let site = Site::new();
    let mut limited = Command::new("sh");
    limited.args([
        "-c",
        r#"ulimit -f 24; exec "$0" run --simulate --format json --node n1 --out out"#,
    ]);
    let run = Finished::from(limited.arg(program()).current_dir(site.path("")).output().unwrap());
    run.report("inconclusive");
    assert!(run.stderr.contains("cannot write the journal out/n1.jsonl"), "{}", run.stderr);
    site.call("report out --format json").report("inconclusive");
}

#[test]
fn closed_pipes_keep_the_verdict() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let site = Site::new();
    let mut command = site.run_command("--simulate --profile quick --gpu 0 --fault bit-flip@gpu0");
    let status = command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
    assert_eq!(status.code(), Some(1));
}

#[test]
fn a_report_lost_to_a_full_disk_is_no_pass() {
    let site = Site::new();
    let mut command = site.run_command("--simulate --check gpu.queue --gpu 0");
    let run = Finished::from(command.stdout(File::create("/dev/full").unwrap()).output().unwrap());
    assert_eq!(run.status, Some(3));
    assert!(run.stderr.contains("No space left"), "{}", run.stderr);
    site.call("report out --format json").report("pass");
}
