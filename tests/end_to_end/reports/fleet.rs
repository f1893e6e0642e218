//! Who is counted, and how nodes are grouped.

use super::*;

fn hosts<'a>(group: &'a Value, list: &str) -> &'a str {
    text(&group[list]["hosts"])
}

#[test]
fn faults_are_grouped_by_cause_rack_and_firmware() {
    let site = real_fleet(12, |index, journal| match index {
        3..=5 => journal.scaled("device_local", 0.5).driver("570.1"),
        6 => journal.driver("570.1"),
        9 => journal.scaled("memcpy", 0.4),
        _ => journal,
    });
    let rows: String = (1..=13).map(|index| format!("n{index:02},r{}\n", index / 7)).collect();
    site.write("racks.csv", format!("name,rack\n{rows}"));
    let fleet = &report(&site, "--inventory racks.csv", "fail").0["fleet"];
    let lists = ["passed", "failed", "never_heard_from"].map(|list| hosts(fleet, list));
    assert_eq!(lists, ["n[01-02,06-08,10-12]", "n[03-05,09]", "n13"]);
    let causes: Vec<_> =
        items(&fleet["causes"]).map(|it| [text(&it["code"]), text(&it["hosts"])]).collect();
    assert_eq!(
        causes,
        [["hbm-slow", "n[03-05]"], ["link-slow", "n09"], ["build-differs", "n[03-06]"]]
    );
    let racks: Vec<_> = items(&fleet["racks"])
        .map(|it| [text(&it["rack"]), hosts(it, "failed"), hosts(it, "never_heard_from")])
        .collect();
    assert_eq!(racks, [["r0", "n[03-05]", ""], ["r1", "n09", "n13"]]);
    let old = items(&fleet["firmware"]).find(|it| it["version"] == "570.1").unwrap();
    assert_eq!([text(&old["hosts"]), hosts(old, "failed")], ["n[03-06]", "n[03-05]"]);

    let shown = site.call("report fleet --inventory racks.csv").stdout;
    assert!(shown.contains("fail hbm-slow, 3 nodes: n[03-05]\n"), "{shown}");
    assert!(shown.contains("FAIL: 8 passed, 4 failed, 0 inconclusive, 1 never heard from\n"));
    assert!(shown.ends_with("  failed: n[03-05,09]\n  never heard from: n13\n"), "{shown}");
    assert!(
        !shown.contains("Node n01") && site.call("report fleet -v").stdout.contains("Node n01")
    );
}

#[test]
fn a_node_that_was_never_heard_from_is_no_pass() {
    let site = real_fleet(2, |_, journal| journal);
    report(&site, "", "pass");
    site.write("hosts", "n01.example.org\nN02\n");
    report(&site, "--inventory hosts", "pass");

    site.write(
        "fleet/fleet.json",
        r#"{"rackqual_fleet":1,"nodes":[{"name":"n01"},{"name":"n03"}]}"#,
    );
    assert_eq!(report(&site, "", "inconclusive").0["fleet"]["unheard"], serde_json::json!(["n03"]));
    ["n01", "n02"]
        .iter()
        .for_each(|n| fs::remove_file(site.path(&format!("fleet/{n}.jsonl"))).unwrap());
    for format in ["text", "json", "html", "junit", "ocp", "prometheus", "csv"] {
        let run = site.call(&format!("report fleet --format {format}"));
        assert!(run.status == Some(3) && run.stdout.contains("03"), "{format}");
    }
}

#[test]
fn a_damaged_journal_is_named_and_the_rest_are_read() {
    let site = real_fleet(3, |_, journal| journal.day(1));
    let broken = Journal::real("n02").day(2).text().replacen("\"start\"", "start", 1);
    site.write("fleet/again.jsonl", broken).write("fleet/n03.JSONL", "");
    let run = site.call("report fleet --format json");
    assert!(run.stderr.contains("fleet/again.jsonl:3: "), "{}", run.stderr);
    // An older pass does not speak for a node whose newest journal is damaged.
    let fleet = &run.report("inconclusive").0["fleet"];
    assert_eq!([hosts(fleet, "passed"), hosts(fleet, "inconclusive")], ["n01", "n[02-03]"]);

    fs::remove_file(site.path("fleet/n03.JSONL")).unwrap();
    Journal::real("n02").day(3).save(&site, "third");
    assert_eq!(report(&site, "", "pass").0["fleet"]["damaged"][0]["node"], "n02");

    site.write("fleet/nobody.jsonl", [0xff; 64]);
    let run = site.call("report fleet");
    assert!(run.status == Some(3) && run.stdout.contains("nobody.jsonl:1: not a rackqual journal"));
    site.call("report fleet/nobody.jsonl fleet/again.jsonl")
        .assert_refused("all 2 journals are damaged");
    site.call("report fleet absent").assert_refused("cannot read absent");
}

#[test]
fn a_simulation_never_stands_in_for_a_real_result() {
    let site = Site::new();
    Journal::real("n1").day(1).scaled("device_local", 0.5).save(&site, "real");
    Journal::real("n1").day(2).header("simulated", true).save(&site, "simulated");
    assert_eq!(report(&site, "", "fail").0["simulated"], false);
}

#[test]
fn a_baseline_finds_what_the_whole_fleet_shares() {
    let good = real_fleet(3, |_, journal| journal);
    let site = real_fleet(3, |_, journal| journal.scaled("device_local", 0.85));
    site.write("good.json", good.call("baseline fleet").stdout);
    report(&site, "", "pass");
    let judged = report(&site, "--baseline good.json", "fail");
    assert_eq!(hosts(&judged.0["fleet"], "failed"), "n[01-03]");
    assert!(judged.findings().all(|finding| finding["layer"] == "baseline"));
    assert_eq!(site.call("report fleet/n01.jsonl --baseline good.json").status, Some(1));
}
