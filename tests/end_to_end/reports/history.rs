//! Parts followed by serial number, from run to run.

use super::*;

fn slow(node: &str, day: u32) -> Journal {
    Journal::real(node).day(day).scaled("device_local", 0.5)
}

/// Each as `serial failures outcome`.
fn stories(report: &Report) -> Vec<String> {
    let story =
        |it: &Value| format!("{} {} {}", text(&it["serial"]), it["failures"], text(&it["outcome"]));
    items(&report.0["fleet"]["history"]).map(story).collect()
}

#[test]
fn a_repair_shows_its_figure_before_and_after() {
    let site = real_fleet(12, |_, journal| journal.day(5));
    slow("n01", 1).save(&site, "z-mended");
    // Only its peers tell against this one.
    Journal::real("n02")
        .day(1)
        .serial("old1")
        .scaled("device_local", 0.92)
        .save(&site, "z-replaced");
    let judged = report(&site, "", "pass");
    assert_eq!(stories(&judged), ["1-n01 1 mended", "old1 1 replaced"]);
    let replaced = &judged.0["fleet"]["history"][1];
    assert_eq!(
        [&replaced["runs"][0]["codes"][0], &replaced["runs"][1]["serial"]],
        ["outlier", "1-n02"]
    );
    let shown = site.call("report fleet").stdout;
    assert!(
        shown.contains(
            "1-n01: failed once; passes now; device_local_read_sm went from 1597 GB/s to 3206 GB/s"
        ),
        "{shown}"
    );
}

#[test]
fn a_repeat_offender_is_followed_into_another_node() {
    let site = Site::new();
    slow("n1", 1).serial("bad7").save(&site, "a");
    Journal::real("n1").day(2).save(&site, "b");
    slow("n2", 3).serial("bad7").save(&site, "c");
    let judged = report(&site, "", "fail");
    assert_eq!(stories(&judged), ["bad7 2 failing"]);
    assert_eq!(blames(&judged), ["n2 hbm-slow@gpu0"]);
}

#[test]
fn a_serial_that_many_nodes_share_makes_no_offender() {
    for serial in ["0000000000000", "123456789"] {
        let site = real_fleet(3, |_, journal| journal.serial(serial).scaled("device_local", 0.5));
        assert!(stories(&report(&site, "", "fail")).is_empty());
    }
}

#[test]
fn a_later_run_clears_only_the_checks_that_it_ran() {
    let site = Site::new();
    let run = |flags: &str| Journal::simulated(&format!("--profile quick {flags}"));
    run("--check gpu.hbm --fault slow-hbm@gpu3").day(1).save(&site, "a");
    let passive = run("--check node.health").day(2);
    passive.save(&site, "b");
    let attempt = run("--check gpu.hbm --fault in-use@gpu3");
    attempt.header("started", "2025-01-01T12:00:00Z").save(&site, "attempt");
    let judged = report(&site, "", "fail");
    assert_eq!(blames(&judged), ["n1 hbm-slow@gpu3"]);
    assert!(judged.message("hbm-slow").ends_with("gpu.hbm has not passed since)"));
    assert!(stories(&judged)[0].ends_with(" 1 unproven"));

    Journal::parse(&passive.text().replace("\"SIM", "\"NEW")).save(&site, "b");
    assert_eq!(blames(&report(&site, "", "inconclusive")), ["n1 not-finished@gpu3"]);

    run("--check gpu.hbm").day(3).save(&site, "c");
    report(&site, "", "pass");
}
