//! `fabric.copy`: a process for each rank, over QUIC on loopback.

use std::net::UdpSocket;
use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

fn free_address() -> String {
    UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

/// Gives a command for each rank.
pub fn ranks<'a>(site: &'a Site, count: u16, flags: &'a str) -> impl Fn(u16) -> Command + 'a {
    let leader = free_address();
    move |rank| {
        site.command(&format!("run --check fabric.copy --format json --out out --rank {rank} --ranks {count} --leader {leader} {flags}"))
    }
}

pub fn together(commands: impl IntoIterator<Item = Command>) -> Vec<Finished> {
    let running: Vec<Running> =
        commands.into_iter().map(|mut command| Running(command.spawn().unwrap())).collect();
    running.into_iter().map(Running::finish).collect()
}

#[test]
fn ranks_on_several_hosts_give_all_13_tests() {
    let site = Site::new();
    let rank = ranks(&site, 4, "--simulate");
    let on_its_host = |index| {
        let mut command = rank(index);
        command.args(["--node", ["a", "b"][usize::from(index / 2)]]);
        command
    };
    for (index, run) in together((0..4).map(on_its_host)).iter().enumerate() {
        let report = run.report("pass");
        let metrics = &report.result("fabric.copy", &format!("gpu{index}"))["metrics"];
        assert_eq!(items(metrics).filter(|metric| metric["status"] == "met").count(), 13);
    }
    assert!(
        std::fs::read_to_string(site.path("out/b-rank3.jsonl"))
            .unwrap()
            .contains("\"across_hosts\":true")
    );
    site.call("report out --format json").report("pass");
}

#[test]
fn slurm_gives_the_ranks() {
    let (site, leader) = (Site::new(), free_address());
    let task = |rank: u16| {
        let mut command = site.command(&format!(
            "run --simulate --check fabric.copy --format json --leader {leader}"
        ));
        command.envs(
            [("SLURM_PROCID", rank), ("SLURM_LOCALID", rank + 4), ("SLURM_STEP_NUM_TASKS", 2)]
                .map(|(name, value)| (name, value.to_string())),
        );
        command
    };
    let runs = together([0, 1].map(task));
    assert_eq!(runs[1].report("pass").result("fabric.copy", "gpu5")["status"], "pass");
}

#[test]
fn only_the_ranks_at_fault_fail() {
    for (fault, blames) in [
        (
            "peer-corrupt@gpu1:gpu2",
            ["", "peer-miscompare@rank1:rank2", "peer-miscompare@rank1:rank2", ""],
        ),
        ("peer-slow@gpu2", ["", "", "nvlink-slow@gpu2", ""]),
    ] {
        let (site, flags) = (Site::new(), format!("--simulate --fault {fault}"));
        for (run, blame) in together((0..4).map(ranks(&site, 4, &flags))).iter().zip(blames) {
            assert_eq!(
                run.report(if blame.is_empty() { "pass" } else { "fail" }).blames().concat(),
                blame
            );
        }
    }
}

#[test]
fn a_missing_rank_ends_in_a_timeout_that_names_it() {
    let flags = "--simulate --set fabric.copy.timeout=4s";
    for run in together([0, 1, 3].map(ranks(&Site::new(), 4, flags))) {
        let report = run.report("inconclusive");
        assert_eq!(report.blames(), ["rank-missing@rank2"]);
        assert_eq!(report.message("rank-missing"), "rank 2 did not come within 4 s");
    }
    assert_eq!(
        together([1].map(ranks(&Site::new(), 2, flags)))[0].report("inconclusive").blames(),
        ["rank-missing@rank0"]
    );
}

#[test]
fn a_rank_that_breaks_down_or_is_killed_is_named_by_the_others() {
    let runs = together((0..3).map(ranks(&Site::new(), 3, "--simulate --fault worker-crash@gpu1")));
    let blames: Vec<String> =
        runs.iter().map(|run| run.report("inconclusive").blames().concat()).collect();
    assert_eq!(blames, ["rank-missing@rank1", "worker-died@gpu1", "rank-missing@rank1"]);

    let site = Site::new();
    let rank = ranks(&site, 2, "--simulate --set fabric.copy.samples=1000");
    let [first, second] = [0, 1].map(|index| Running(rank(index).spawn().unwrap()));
    wait_until("they have met", || {
        std::fs::read_to_string(site.path("out/sim-node-rank1.jsonl"))
            .is_ok_and(|journal| journal.contains("crew"))
    });
    first.signal(Signal::KILL);
    first.finish();
    assert_eq!(second.finish().report("inconclusive").blames(), ["rank-missing@rank0"]);
}

#[test]
fn ranks_need_the_same_key_and_parameters() {
    for (flags, code, words) in [
        (["--keys", "other"], "rank-missing", "key"),
        (["--set", "fabric.copy.samples=2"], "software-error", "other parameters"),
    ] {
        let site = Site::new();
        let mut commands = [0, 1].map(ranks(&site, 2, "--simulate --set fabric.copy.timeout=3s"));
        commands[1].args(flags);
        let reports: Vec<Report> =
            together(commands).iter().map(|run| run.report("inconclusive")).collect();
        assert!(reports[1].message(code).contains(words), "{}", reports[1].message(code));
    }
}

#[test]
fn ranks_that_make_no_sense_are_refused() {
    for (flags, words) in [
        ("--check fabric.copy --rank 2 --ranks 2", "rank 2 is not from 0 to 1"),
        ("--check fabric.copy --rank 0 --ranks 999", "give 2 to 256"),
        ("--rank 0 --ranks 2", "fabric.copy is not among the checks"),
    ] {
        simulate(&format!("{flags} --leader 127.0.0.1")).assert_refused(words);
    }
    let alone = simulate("--check fabric.copy --gpu 0").report("inconclusive");
    assert!(text(&alone.result("fabric.copy", "gpu0")["reason"]).contains("no other ranks"));
}
