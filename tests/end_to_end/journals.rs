//! Reading journals back: whole, old, cut short and damaged.

use crate::support::*;

fn report_on(journal: impl AsRef<[u8]>) -> Finished {
    Site::new().write("n1.jsonl", journal).call("report n1.jsonl --format json")
}

#[test]
fn a_journal_gives_the_report_that_its_run_gave() {
    let site = Site::new();
    let live = site
        .run("--simulate --profile quick --format json --fault page-swap@gpu1 --fault in-use@gpu2");
    live.report("fail");
    assert_eq!(site.call("report out out/n1.jsonl --format json").stdout, live.stdout);
}

#[test]
fn version_1_journals_open_whole() {
    let real = report_on(fixture("journal-v1-real.jsonl")).report("pass");
    assert_eq!(real.0["simulated"], false);
    assert_eq!(real.results().flat_map(|result| items(&result["metrics"])).count(), 42);

    let faulty = report_on(fixture("journal-v1-faults.jsonl")).report("fail");
    let blames = [
        "gpu-in-use@gpu5",
        "hang@gpu3",
        "link-miscompare@gpu1",
        "memory-misplaced@gpu0",
        "not-finished@gpu3",
        "software-error@gpu6",
        "worker-died@gpu4",
        "wrong-answer@gpu2/sm10",
    ];
    assert_eq!(faulty.blames(), blames);

    let traffic = report_on(fixture("journal-v1-traffic.jsonl")).report("fail");
    assert_eq!(traffic.blames(), ["packet-corrupt@nic0"]);
    assert!(traffic.metric("gpu1", "peer_memory_put_rate").is_some());

    let burn_in = report_on(fixture("journal-v1-burn-in.jsonl")).report("fail");
    assert_eq!(
        burn_in.blames(),
        [
            "eu-excluded@dpu0",
            "overheating@gpu2",
            "remap-pending@gpu0",
            "resumed@node",
            "wrong-answer@gpu1/sm86"
        ]
    );
    assert_eq!(burn_in.result("node.stress", "gpu0")["status"], "pass");
}

#[test]
fn a_journal_cut_anywhere_gives_a_report_and_never_a_pass() {
    let journal = fixture("journal-v1-real.jsonl");
    let header = journal.find('\n').unwrap();
    for length in (header..journal.len() - 2).step_by(397).chain([journal.len() - 2]) {
        report_on(&journal[..length]).report("inconclusive");
    }
}

#[test]
fn a_journal_that_lost_any_line_but_a_detail_is_no_pass() {
    let journal = fixture("journal-v1-real.jsonl");
    let lines: Vec<&str> = journal.lines().collect();
    let is_detail = |line: &str| {
        ["\"series\"", "link_under_load", "host_placement"].iter().any(|key| line.contains(key))
    };
    for lost in (0..lines.len()).filter(|&index| !is_detail(lines[index])) {
        let rest = [&lines[..lost], &lines[lost + 1..]].concat().join("\n");
        assert_ne!(report_on(rest).status, Some(0), "{}", lines[lost]);
    }
}

#[test]
fn line_endings_and_blank_lines_change_nothing() {
    let journal = fixture("journal-v1-real.jsonl");
    assert_eq!(report_on(journal.replace('\n', "\r\n\r\n")).stdout, report_on(&journal).stdout);
}

#[test]
fn damage_is_refused_with_its_place() {
    let journal = fixture("journal-v1-real.jsonl");
    for (damaged, words) in [
        (journal.replacen("\"event\":\"start\"", "\"event\":start", 1), "n1.jsonl:3: "),
        (
            journal.replace("\"rackqual_journal\":1", "\"rackqual_journal\":2"),
            "this journal is format 2",
        ),
        (journal.replace("\"hbm_latency\"", "\"novelty\""), "does not know the metric `novelty`"),
        (journal.repeat(2), "n1.jsonl:"),
        ("hello\n".into(), "n1.jsonl:1: not a rackqual journal"),
        ("x".repeat(5 << 20), "over the limit of 4 MiB"),
        (String::new(), "is empty"),
    ] {
        report_on(damaged).assert_refused(words);
    }
    Site::new().call("report .").assert_refused("holds no journal");
}

#[test]
fn text_from_a_device_cannot_drive_the_terminal() {
    let journal = fixture("journal-v1-real.jsonl").replace("NVIDIA", r"\u001b[2J\nPASS");
    let shown = Site::new().write("n1.jsonl", journal).call("report n1.jsonl").stdout;
    assert!(shown.contains(r"\u{1b}[2J\nPASS") && !shown.contains('\x1b'), "{shown}");
}

#[test]
fn a_stored_journal_of_the_unit_tests_opens_whole() {
    let report = report_on(fixture("journal-v1-units.jsonl")).report("fail");
    assert_eq!(report.blames(), ["answer-doubted@gpu0", "wrong-answer@gpu1/sm27"]);
    assert_eq!(report.result("gpu.units", "gpu1")["coverage"]["covered"][0], "fp32");
}

#[test]
fn a_stored_journal_of_one_gpu_gives_its_figures_alone_and_as_all_gpus() {
    let report = report_on(fixture("journal-v1-one-gpu.jsonl")).report("pass");
    for name in ["host_to_device_memcpy_ce", "host_to_all_memcpy_ce", "host_link_best_sample"] {
        assert!(report.metric("gpu0", name).is_some(), "{name}");
    }
}

#[test]
fn resuming_after_one_gpus_link_was_measured_again_repeats_no_work() {
    let flags = "--simulate --profile quick --check gpu.host-copy --gpu 0 --fault slow-link@gpu0 --format json";
    let site = Site::new();
    site.run(flags).report("fail");
    let starts = || site.events().iter().filter(|it| it["event"] == "start").count();
    let (before, journal) = (starts(), site.journal());
    site.write("out/n1.jsonl", format!("{}\n", journal.trim_end().rsplit_once('\n').unwrap().0));
    let report = site.run(&format!("{flags} --resume")).report("fail");
    assert_eq!(report.blames(), ["link-slow@gpu0", "resumed@node"]);
    assert_eq!(starts(), before);
}
