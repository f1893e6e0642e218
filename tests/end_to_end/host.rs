//! The checks of the host, on this machine and on the simulated one.

use crate::support::*;

#[test]
fn memory_passes_on_this_machine_with_no_gpu() {
    let site = Site::new();
    let run = site.run("--check host.memory --set host.memory.most=64MiB --format json");
    let report = run.report("pass");
    assert_eq!(report.0["simulated"], false);
    let figure = |name| number(&report.metric("node", name).unwrap()["value"]);
    assert!((1.0..=f64::from(64 << 20)).contains(&figure("host_memory_tested")));
    assert!(figure("host_memory_verified") > 0.0);
    assert_eq!(report.metric("node", "host_memory_copy").unwrap()["series"]["by"], "numa");
    assert_eq!(site.call("report out --format json").stdout, run.stdout);
}

#[test]
fn a_flipped_bit_is_given_with_its_address_and_its_dimm() {
    let report = simulate("--check host.memory --fault dimm-flip@dimm5").report("fail");
    assert_eq!(report.blames(), ["dimm-miscompare@dimm5"]);
    let message = report.message("dimm-miscompare");
    assert!(message.contains("wrong bits 0x") && message.contains("address 0x"), "{message}");
}

#[test]
fn a_stored_journal_opens_whole() {
    let site = Site::new();
    site.write("n1.jsonl", fixture("journal-v1-host-memory.jsonl"));
    let report = site.call("report n1.jsonl --format json").report("fail");
    assert_eq!(report.blames(), ["dimm-miscompare@dimm3"]);
}

#[test]
fn this_machines_cpus_are_right_and_a_folder_gives_a_rate_and_is_left_empty() {
    let site = Site::new();
    std::fs::create_dir(site.path("scratch")).unwrap();
    let flags = "--check host.cpu,host.disk --profile quick --format json --set host.disk.time=off";
    let run =
        site.run(&format!("{flags} --set host.disk.folder=scratch --set host.disk.size=8MiB"));
    let report = run.report("pass");
    for name in
        ["cpus_tested", "cpu_vector_rate", "cpu_clock", "folder_write_rate", "folder_read_rate"]
    {
        assert!(number(&report.metric("node", name).unwrap()["value"]) > 0.0, "{name}");
    }
    assert_eq!(std::fs::read_dir(site.path("scratch")).unwrap().count(), 0);
    assert_eq!(site.call("report out --format json").stdout, run.stdout);
}

#[test]
fn a_whole_run_names_each_faulty_part_of_the_host_and_of_the_arm() {
    let faults = "dimm-missing@dimm3 core-wrong@cpu17 core-wrong@dpu0/cpu3 disk-worn@disk0 fan-failed@fan2 psu-lost@psu1";
    let flags: String = faults.split(' ').map(|fault| format!(" --fault {fault}")).collect();
    let report = simulate(&format!("--profile quick --gpu 0{flags}")).report("fail");
    let blames = "cpu-wrong-answer@cpu17 cpu-wrong-answer@dpu0/cpu3 dimm-missing@dimm3 disk-worn@disk0 fan-failed@fan2 psu-failed@psu1";
    assert_eq!(report.blames().join(" "), blames);
}

#[test]
fn the_passive_profile_finds_what_can_be_read_and_loads_nothing() {
    let site = Site::new();
    let faults = "--fault dimm-missing@dimm3 --fault disk-worn@disk0 --fault fan-failed@fan2 --fault core-wrong@cpu1";
    let report =
        site.run(&format!("--simulate --format json --profile passive {faults}")).report("fail");
    assert_eq!(report.blames(), ["dimm-missing@dimm3", "disk-worn@disk0", "fan-failed@fan2"]);
    let starts = site.events().into_iter().filter(|event| event["event"] == "start");
    assert!(
        starts.map(|start| start["job"]["work"].to_string()).all(|work| work.contains("\"read_"))
    );
    // A plan that is shared with the hooks may limit what only a longer run measures.
    simulate(
        "--profile passive --set limits.host_memory_read=1GB/s --set limits.disk_read_rate=1GB/s",
    )
    .report("pass");
}

#[test]
fn a_passive_reading_does_not_clear_a_failed_test() {
    let site = Site::new();
    let run = |folder: &str, flags: &str| {
        site.call(&format!(
            "run --simulate --node n1 --out all/{folder} --check host.disk --format json {flags}"
        ))
    };
    run("first", "--profile quick --fault disk-slow@disk1").report("fail");
    run("second", "--profile passive").report("pass");
    assert_eq!(site.call("report all --format json").report("fail").blames(), ["disk-slow@disk1"]);
    run("third", "--profile quick").report("pass");
    site.call("report all --format json").report("pass");
}

#[test]
fn an_arm_is_tested_when_it_is_named_and_is_not_looked_for_otherwise() {
    let parts = |flags: &str| -> Vec<String> {
        let report = simulate(&format!("--check host.cpu {flags}")).report("pass");
        report.results().map(|result| text(&result["device"]).into()).collect()
    };
    assert_eq!(
        (parts(""), parts("--dpu dpu0")),
        (vec!["node".into()], vec!["dpu0".into(), "node".into()])
    );
}

#[test]
fn each_row_of_the_coverage_table_is_found_by_a_check_that_runs_by_default() {
    let page = fixture("../../docs/coverage.md");
    let usual = simulate("--profile quick --gpu 0,1,2").report("pass");
    let mut counted = 0;
    for row in page.lines().filter(|line| line.ends_with("` |")) {
        let cells: Vec<&str> = row.split('|').map(|cell| cell.trim_matches([' ', '`'])).collect();
        let [_, _, faults, check, fault, _] = cells[..] else { panic!("{row}") };
        assert!(usual.results().any(|result| result["check"] == check), "{row}");
        let (kind, part) = fault.split_once('@').unwrap();
        // Its rails are RoCE, which a GID's fault needs.
        let platform = if kind == "gid-missing" { "hgx-h20" } else { "hgx-h100" };
        let gpus = if check.starts_with("gpu.") { "--gpu 0,1,2" } else { "" };
        let flags = format!(
            "--profile quick {gpus} --check {check} --fault {fault} --set simulate.platform={platform}"
        );
        let blames =
            simulate(&flags).report(if kind == "battery-low" { "pass" } else { "fail" }).blames();
        let part = format!("@{}", part.replace("board", "node"));
        assert!(blames.iter().any(|blame| blame.contains(&part)), "{row}: {blames:?}");
        counted += faults.parse::<u32>().unwrap();
    }
    assert!(page.contains(&format!("For {counted} of those 302")) && counted * 100 >= 302 * 95);
}

#[test]
fn bad_parameters_are_refused_with_their_range() {
    for (setting, words) in [
        ("host.cpu.time=2h", "over an hour"),
        ("host.disk.time=5", "not a time with its unit"),
        ("host.disk.depth=0", "from 1 to 64"),
        ("host.disk.folder=", "1 to 1024 bytes"),
        ("host.chassis.tool=redfish", "unknown tool `redfish`"),
        ("host.chassis.timeout=0s", "from 1s to 10min"),
    ] {
        simulate(&format!("--set {setting}")).assert_refused(words);
    }
    simulate("--fault gid-missing@rail3").assert_refused("rails are InfiniBand");
}

#[test]
fn a_stored_journal_of_every_check_of_the_host_opens_whole() {
    let site = Site::new();
    site.write("n1.jsonl", fixture("journal-v1-host.jsonl"));
    let blames = "cpu-wrong-answer@cpu17 dimm-missing@dimm3 disk-worn@disk0 fan-failed@fan2 volume-failed@disk1";
    assert_eq!(
        site.call("report n1.jsonl --format json").report("fail").blames().join(" "),
        blames
    );
}

#[test]
fn watch_misses_a_dimm_that_both_sockets_have_lost() {
    let site = Site::new();
    let watch = |flags: &str| {
        site.call(&format!("watch --simulate --once --state state --format json {flags}"))
    };
    watch("").report("pass");
    let blames =
        watch("--fault dimm-missing@dimm3 --fault dimm-missing@dimm7").report("fail").blames();
    assert_eq!(
        blames.iter().filter(|blame| blame.starts_with("part-vanished@dimm")).count(),
        2,
        "{blames:?}"
    );
}

/// The verdict on a node's runs so far, after each. A run is its flags, and an edit of its journal.
fn verdicts_after(check: &str, runs: &[(&str, &dyn Fn(String) -> String)]) -> Vec<Option<i32>> {
    let site = Site::new();
    let add = |(number, (flags, edit)): (usize, &(&str, &dyn Fn(String) -> String))| {
        let line = format!("run --simulate --node n1 --out all/{number} --check {check} {flags}");
        site.call(&format!("{line} --profile quick"));
        let path = format!("all/{number}/n1.jsonl");
        site.write(&path, edit(std::fs::read_to_string(site.path(&path)).unwrap()));
        site.call("report all").status
    };
    runs.iter().enumerate().map(add).collect()
}

#[test]
fn a_retest_that_reaches_or_reads_less_clears_no_failure() {
    let same = &|journal| journal;
    let fewer = &|journal: String| journal.replace(r#""tested":32"#, r#""tested":16"#);
    let runs: [(_, &dyn Fn(_) -> _); 3] =
        [("--fault core-slow@cpu17=50%", same), ("", fewer), ("", same)];
    assert_eq!(verdicts_after("host.cpu", &runs), [1, 1, 0].map(Some));

    let edit_disks = |journal: String, edit: fn(&mut serde_json::Value) -> bool| {
        let lines = journal.lines().filter_map(|line| {
            let mut event: serde_json::Value = line.parse().unwrap();
            let stays = event.pointer_mut("/observation/disk_state").is_none_or(edit);
            stays.then(|| format!("{event}\n"))
        });
        lines.collect::<String>()
    };
    let gone = &|journal| edit_disks(journal, |disk| disk["number"] != 3);
    let denied = &|journal| {
        edit_disks(journal, |disk| {
            disk["health"] = serde_json::json!({"Err": "Denied"});
            true
        })
    };
    let runs: [(_, &dyn Fn(_) -> _); 4] =
        [("--fault disk-read-only@disk3", same), ("", gone), ("", denied), ("", same)];
    assert_eq!(verdicts_after("host.disk", &runs), [1, 1, 1, 0].map(Some));
}

#[test]
fn a_disks_wrong_data_is_cleared_by_a_new_disk_and_a_dimms_asks_for_a_waiver() {
    let same = &|journal| journal;
    let serial = format!("SIM{:08X}D2", rackqual_sim::batch_of("n1"));
    let replaced = &|journal: String| journal.replace(&serial, "NEW7");
    let runs: [(_, &dyn Fn(_) -> _); 3] =
        [("--fault disk-corrupt@disk2", same), ("", same), ("", replaced)];
    assert_eq!(verdicts_after("host.disk", &runs), [1, 1, 0].map(Some));

    let site = Site::new();
    for flags in ["all/1 --fault dimm-flip@dimm5", "all/2"] {
        site.call(&format!("run --simulate --check host.memory --out {flags}"));
    }
    let report = site.call("report all --format json").report("fail");
    assert!(report.message("dimm-miscompare").contains("stands until it is waived"));
}
