//! The acceptance record.

use std::process::Command;

use super::browser::Browser;
use super::*;

/// The rows of one of its tables, with `|` between cells.
fn rows(record: &str, id: &str) -> Vec<String> {
    let record = record.replace("<wbr>", "");
    let table = record.split_once(&format!("<table id=\"{id}\">")).expect(id).1;
    let body = table.split_once("</thead>").unwrap().1.split_once("</table>").unwrap().0;
    let cells =
        |row: &str| row.replace("</td><td>", "|").replace("<tr><td>", "").replace('\u{a0}', " ");
    body.split_terminator("</td></tr>\n").map(cells).collect()
}

#[track_caller]
fn assert_row(record: &str, id: &str, start: &str, words: &str) {
    let all = rows(record, id);
    assert!(all.iter().any(|row| row.starts_with(start) && row.contains(words)), "{all:#?}");
}

#[test]
fn it_has_the_plan_the_coverage_the_serials_the_waivers_and_the_checksums() {
    let site = real_fleet(4, |index, journal| {
        journal.day(2).scaled("device_local", if index > 2 { 0.5 } else { 1.0 })
    });
    Journal::real("n02").day(1).scaled("device_local", 0.5).save(&site, "before");
    site.write("hosts.csv", "host,rack\nn01,A1\nn02,A1\nn03,A1\nn04,A2\nn05,A2\n");
    site.call("waive fleet --node n03 --part gpu0 --reason ticket-7 --by ann");
    let made = site.call("acceptance fleet --inventory hosts.csv");
    let record = &made.stdout;
    assert_eq!(made.status, Some(1), "{}", made.stderr);
    assert!(record.contains(">FAIL: 3 of 5 nodes passed<") && !record.contains("SIMULATED"));
    assert_eq!(
        rows(record, "verdicts"),
        ["Passed|3|n[01-03]", "Of those, repaired|1|n02", "Failed|1|n04", "Never heard from|1|n05"]
    );
    assert_row(record, "plans", "", "gpu.hbm");
    assert_row(record, "versions", "driver|", "|n[01-04]");
    assert_row(record, "coverage", "gpu.hbm|", "|2|1|0|1|1");
    assert_row(record, "gaps", "", "|Not run|n[01-04]");
    assert_row(record, "waivers", "n03|gpu0|waived by ann", "ticket-7");
    assert_row(record, "nodes", "n04\nrack A2|FAIL", "hbm-slow on gpu0|gpu0 1-n04");

    let sums = rows(record, "sums");
    assert_eq!(sums.len(), 5 + 2);
    site.write("sums", String::from_iter(sums.iter().map(|row| row.replace('|', "  ") + "\n")));
    let mut check = Command::new("sha256sum");
    assert!(
        check
            .args(["--check", "--quiet", "sums"])
            .current_dir(site.path(""))
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn a_run_on_a_part_that_has_gone_covers_nothing() {
    let site = runs_of_n1(&["--check gpu.queue --gpu 0", "--profile passive"]);
    let record = site.call("acceptance fleet").stdout;
    assert!(record.contains(">PASS (SIMULATED"));
    assert_row(&record, "coverage", "gpu.queue|", "|1|0|0|0|0");
    let journal = fs::read_to_string(site.path("fleet/1/n1.jsonl")).unwrap();
    site.write("fleet/1/n1.jsonl", journal.replace("\"serial\":\"SIM", "\"serial\":\"OLD"));
    assert_row(&site.call("acceptance fleet").stdout, "gaps", "", "gpu.queue, ");
    assert_eq!(rows(&site.call("acceptance fleet/2/n1.jsonl").stdout, "sums").len(), 1);
}

#[test]
fn a_disk_keeps_its_serial_through_a_narrower_run_and_a_new_one_has_not_passed() {
    let disks = "--profile passive --check host.disk,host.memory";
    let site =
        runs_of_n1(&["--check host.disk,host.cpu", disks, "--profile passive --check node.config"]);
    let (record, batch) = (site.call("acceptance fleet").stdout, rackqual_sim::batch_of("n1"));
    for part in [format!("disk2 SIM{batch:08X}D2"), format!("P1-DIMMA1 SIM{batch:08X}M0")] {
        assert_row(&record, "nodes", "n1", &part);
    }
    for component in ["GSP|", "Fabric Manager|"] {
        assert_row(&record, "versions", component, "|n1");
    }
    let has_passed = |record: &str| rows(record, "coverage").concat().contains("host.cpu|");
    let journal = fs::read_to_string(site.path("fleet/1/n1.jsonl")).unwrap();
    site.write("fleet/1/n1.jsonl", journal.replace(&format!("SIM{batch:08X}D2"), "OLD2"));
    assert!(has_passed(&record) && !has_passed(&site.call("acceptance fleet").stdout));
}

#[test]
fn its_plan_has_the_pins_the_commands_and_the_baseline_and_its_sums_the_roster() {
    let site = real_fleet(1, |_, mut journal| {
        let command = serde_json::json!({
            "words": ["test", "-d", "/scratch"], "deadline_seconds": 5.0, "profile": "passive",
            "warn_on": [], "unknown_on": [], "source": "plan.toml:2",
        });
        journal.0[0]["plan"]["site"] = serde_json::json!({"scratch": command});
        journal
    });
    site.write("fleet/fleet.json", r#"{"rackqual_fleet": 1, "nodes": [{"name": "n01"}]}"#);
    site.write("pins.toml", "build.node.driver = '5*'");
    site.call("baseline fleet --out good.json");
    let record = site.call("acceptance fleet --limits pins.toml --baseline good.json").stdout;
    for words in ["build.node.driver = 5*", "site.scratch.command = test -d /scratch", "a baseline"]
    {
        assert_row(&record, "plans", "", words);
    }
    assert_row(&record, "sums", "", "|fleet/fleet.json");
}

#[test]
#[ignore = "needs chromium"]
fn in_chromium_it_fits_a_sheet_and_hostile_names_stay_text() {
    let site = awkward_fleet();
    site.call("acceptance fleet --inventory hosts.csv --output record.html");
    let page = &mut Browser::start(&site);
    page.call("Emulation.setEmulatedMedia", serde_json::json!({"media": "print"}));
    let names = page.load("record.html").texts("#nodes td:first-child");
    assert!(HOSTILE.iter().all(|name| names.contains(&name.to_string())), "{names:?}");
    assert_eq!(page.count("script, img, b"), 0);
    // The width between the margins of A4.
    page.eval("document.body.style.width = '182mm'");
    assert!(
        !page.each("table", "it.offsetWidth > document.body.offsetWidth").contains(&"true".into())
    );
}
