//! `rackqual bandwidth`, as nvbandwidth's callers use it.

use std::process::Command;

use serde_json::Value;

use crate::support::*;

fn bandwidth(flags: &str) -> Finished {
    Site::new().call(&format!("bandwidth --simulate --seed 1 {flags}"))
}

pub fn testcases(run: &Finished) -> Vec<Value> {
    items(&serde_json::from_str::<Value>(&run.stdout).unwrap()["nvbandwidth"]["testcases"])
        .cloned()
        .collect()
}

#[test]
fn with_no_flags_it_runs_the_35_tests_that_it_lists() {
    let (run, list) = (bandwidth("-j"), bandwidth("-l"));
    assert_eq!((run.status, run.stderr.as_str(), list.stderr.as_str()), (Some(0), "", ""));
    let cases = testcases(&run);
    assert_eq!(cases.len(), 35);
    for (index, case) in cases.iter().enumerate() {
        assert!(case["status"] == "Passed" && number(&case["sum"]) > 0.0, "{case}");
        assert!(list.stdout.contains(&format!("\n{index}, {}:\n\t", text(&case["name"]))));
    }
    for (index, name, rows) in [
        (4, "device_to_device_memcpy_read_ce", 8),
        (7, "device_to_device_bidirectional_memcpy_write_ce", 24),
        (9, "all_to_host_bidirectional_memcpy_ce", 1),
        (28, "all_to_one_write_sm", 1),
        (34, "device_local_copy", 1),
    ] {
        assert_eq!(
            (text(&cases[index]["name"]), items(&cases[index]["bandwidth_matrix"]).count()),
            (name, rows)
        );
    }
    assert_eq!(cases[4]["bandwidth_matrix"][2][2], "N/A");
}

#[test]
fn under_nvbandwidths_name_it_prints_its_layout_and_stores_nothing() {
    let site = Site::new();
    std::os::unix::fs::symlink(program(), site.path("nvbandwidth")).unwrap();
    let flags =
        ["--simulate", "-t", "4", "--pair", "0", "1", "--bufferSize", "64", "-i", "10", "-sdm"];
    let run = Finished::from(
        Command::new(site.path("nvbandwidth"))
            .args(flags)
            .current_dir(site.path(""))
            .output()
            .unwrap(),
    );
    let (head, body) = run.stdout.split_once("Running ").unwrap();
    assert!(
        head.contains("(simulated)\n")
            && head.ends_with("Device 1: Simulated H100 (00000000:38:00)\n\n")
    );
    assert_eq!(
        body.replace(|c: char| c.is_ascii_digit(), "9"),
        "device_to_device_memcpy_read_ce.\nmemcpy CE GPU(row) -> GPU(column) bandwidth (GB/s)\n           9         9\n 9       N/A    999.99\n 9    999.99       N/A\n\nSUM device_to_device_memcpy_read_ce 999.99\n\nEND\n"
    );
    assert_eq!(std::fs::read_dir(site.path("")).unwrap().count(), 1);
}

#[test]
fn later_tests_are_chosen_by_name_or_prefix() {
    let statuses = |flags| {
        testcases(&bandwidth(flags))
            .iter()
            .map(|case| text(&case["status"]).to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(statuses("-j -p device_to_device_latency"), ["Passed", "Passed", "Waived"]);
    assert_eq!(
        statuses("-F json -t device_local_read_sm device_to_device_memcpy_write_tma"),
        ["Passed"; 2]
    );
    assert_eq!(statuses("-j -t 0 4 --pair 3 3"), ["Passed", "Waived"]);
    assert!(
        bandwidth("-t 32 --perfFormatter").stdout.contains("\n&&&& PERF host_device_latency_sm ")
    );
}

#[test]
fn samples_and_loops_are_obeyed() {
    // One copy in 20 stalls, so a sample of 40 copies always has stalls and the median of single copies none.
    let rate = |flags: &str| {
        number(
            &testcases(&bandwidth(&format!("-j -t 0 --pair 0 0 --fault link-stalls@gpu0 {flags}")))
                [0]["sum"],
        )
    };
    let steady = rate("-i 41 --loopCount 1");
    assert!(
        rate("-i 3 --loopCount 40") < 0.9 * steady
            && rate("-i 120 --loopCount 1 -m") < 0.99 * steady
    );
}

#[test]
fn the_exit_status_tells_wrong_data_from_trouble_and_ignores_slowness() {
    for (flags, status, words) in [
        ("-t 5 --fault peer-corrupt@gpu2:gpu5", 1, "ERROR: gpu2:gpu5 peer-miscompare"),
        ("-t 16 -s --fault link-corrupt@gpu1", 1, "ERROR: gpu1 link-miscompare"),
        ("-t 0 --fault no-context@gpu1", 3, "ERROR: gpu1 software-error"),
        ("-t 0 --fault slow-link@gpu1", 0, "SUM "),
    ] {
        let run = bandwidth(flags);
        assert!(
            run.status == Some(status) && run.stdout.contains(words),
            "{flags}: {}",
            run.stdout
        );
        assert_eq!(run.stdout.contains("SUM "), status == 0);
    }
}

#[test]
fn bad_flags_are_refused() {
    for (flags, words) in [
        ("-t host_to_device_memcpy", "unknown test `host_to_device_memcpy`; the nearest is"),
        ("-t 35", "indices are 0 to 34"),
        ("-t multinode_bisect_write_ce", "fabric.copy"),
        ("-p nothing", "unknown test"),
        ("-t 0 -p host", "cannot be used with"),
        ("-b 0", "1..=16384"),
    ] {
        bandwidth(flags).assert_refused(words);
    }
}
