//! A bundle for one node of a fleet.

use super::*;
use crate::bundle::unpack;

#[test]
fn a_node_s_bundle_has_its_rack_and_the_failures_of_all_its_runs() {
    let site = runs_of_n1(&[
        "--profile quick --check gpu.memory --gpu 1 --fault bit-flip@gpu1",
        "--profile quick --check gpu.hbm --gpu 2 --fault slow-hbm@gpu2",
        "--profile passive",
        "--profile passive",
    ]);
    Journal::real("n2").save(&site, "n2");
    site.write(
        "fleet/fleet.json",
        r#"{"rackqual_fleet": 1, "nodes": [{"name": "n1", "rack": "A7"}]}"#,
    );
    site.call("bundle fleet").assert_refused("rackqual bundle fleet n1");
    site.call("bundle fleet n3").assert_refused("no journal of that node");

    let ticket = site.call("bundle fleet n1").stdout;
    for words in [
        "Node n1: FAIL (SIM",
        "Rack A7",
        "memory-miscompare on gpu1",
        "hbm-slow on gpu2",
        "--check gpu.memory",
    ] {
        assert!(ticket.contains(words), "{words}: {ticket}");
    }
    let files = unpack(&site, "n1-rma.tar.gz");
    for (name, day) in
        [("journal.jsonl", 2), ("other-1/journal.jsonl", 1), ("other-2/journal.jsonl", 4)]
    {
        assert_eq!(
            files[name],
            fs::read_to_string(site.path(&format!("fleet/{day}/n1.jsonl"))).unwrap()
        );
    }
    assert_eq!(files["SHA256SUMS"].lines().count(), files.len() - 1);
    assert!(site.call("bundle fleet/1/n1.jsonl --out one").stdout.contains("Rack A7"));
}

#[test]
fn it_tells_of_a_failure_that_only_the_fleet_shows() {
    let site =
        real_fleet(12, |index, it| it.scaled("device_local", if index == 3 { 0.92 } else { 1.0 }));
    let ticket = site.call("bundle fleet n03").stdout;
    assert!(
        ticket.starts_with("Node n03: FAIL\n") && ticket.contains("outlier on gpu0"),
        "{ticket}"
    );
}

#[test]
fn it_names_a_journal_that_it_could_not_pack() {
    let site = runs_of_n1(&["--profile passive --fault remap-failed@gpu0", "--profile passive"]);
    let newest = fs::read_to_string(site.path("fleet/2/n1.jsonl")).unwrap();
    site.write("fleet/2/n1.jsonl", newest.replacen("\"event\":\"start\"", "?", 1));
    let ticket = site.call("bundle fleet n1").stdout;
    assert!(ticket.contains("Left out of the archive: fleet/2/n1.jsonl:"), "{ticket}");
}
