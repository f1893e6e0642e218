//! In Chromium: what is at fault is drawn so, and nothing else is given a verdict.

use std::collections::BTreeSet;

use super::browser::Browser;
use super::*;

const RED: &str = "rgb(194, 42, 42)";

/// The parts that these elements stand for, if they are on the screen in red.
fn red_parts(page: &mut Browser, selector: &str) -> BTreeSet<String> {
    let is_red = format!("it.offsetWidth > 0 && getComputedStyle(it).backgroundColor === '{RED}'");
    let titles = page.each(selector, &format!("{is_red} ? it.title.split(/: |\\n/)[0] : ''"));
    titles.into_iter().filter(|title| !title.is_empty()).collect()
}

#[test]
#[ignore = "needs chromium"]
fn in_chromium_every_blamed_part_is_red_with_or_without_figures() {
    let runs = [
        "--fault wrong-answer@gpu1,peer-corrupt@gpu2:gpu6,eu-dead@dpu0,dimm-flip@dimm3,port-down@rail2,packet-loss@nic0",
        // No GPU has a figure to draw.
        "--check gpu.latency --gpu 1 --fault wrong-answer@gpu1",
        "--check gpu.peer-copy --gpu 1,6 --fault peer-corrupt@gpu1:gpu6",
        "--check gpu.units --gpu 0,3 --fault unit-wrong@gpu3",
        "--check node.health,dpa.copy --fault gpu-unlisted@gpu4,remap-failed@gpu0,eu-corrupt@dpu0",
        "--check host.* --fault core-wrong@cpu17,disk-worn@disk2,fan-failed@fan2,psu-lost@psu1",
    ];
    let site = Site::new();
    for (number, flags) in runs.iter().enumerate() {
        let name = format!("n{number}");
        Journal::simulated(&format!("--profile quick --seed {number} {flags}"))
            .node(&name)
            .save(&site, &name);
    }
    site.call("report fleet --format html --output page.html");
    let (judged, page) = (report(&site, "", "fail"), &mut Browser::start(&site));
    for (number, flags) in runs.iter().enumerate() {
        let name = format!("n{number}");
        let causes = items(&judged.0["fleet"]["causes"]).filter(|it| it["effect"] == "fail");
        let culprits = causes.flat_map(|it| items(&it["parts"])).filter(|it| it["node"] == name);
        let blamed = BTreeSet::from_iter(culprits.map(|it| text(&it["part"]).to_owned()));
        assert!(blamed.len() >= flags.matches('@').count(), "{blamed:?}");

        page.open(&format!("#node={name}"));
        let devices =
            blamed.iter().flat_map(|part| part.split(':')).map(|it| it.split('/').next().unwrap());
        let expected = blamed.iter().map(String::as_str).chain(devices).map(String::from).collect();
        assert_eq!(red_parts(page, ".kinds a"), expected);
        let (units, pairs) = (red_parts(page, ".units span"), red_parts(page, ".matrix td"));
        for part in &blamed {
            assert!(units.contains(part) || !part.contains('/'), "{part} is not in {units:?}");
            assert!(pairs.contains(part) || !part.contains(':'), "{part} is not in {pairs:?}");
        }
        assert!(units.is_subset(&blamed), "{units:?}");
        assert_eq!(pairs.len(), 2 * blamed.iter().filter(|part| part.contains(':')).count());
        for device in blamed.iter().map(|part| part.split([':', '/']).next().unwrap()) {
            page.open(&format!("#node={name}&device={device}"))
                .shows(&[&format!("<h1>FAIL: {device} of")]);
        }
    }
}

#[test]
#[ignore = "needs chromium"]
fn in_chromium_a_failure_that_stands_is_marked_and_its_run_opens() {
    let burn_in = "--check gpu.memory,node.stress --gpu 0,1 --profile quick --duration 12s --set deadline=1min";
    let site = runs_of_n1(&[&format!("{burn_in} --fault bit-flip@gpu1")]);
    let passive = Journal::simulated("--profile passive");
    (2..20).for_each(|day| add_run(&site, day, &passive));
    site.call("report fleet --format html --output page.html");
    let page = &mut Browser::start(&site);
    page.open("#node=n1").shows(&["The folder has 6 more runs than this page"]);
    assert_eq!(red_parts(page, ".grids a"), ["gpu1".to_owned()].into());
    assert!(page.texts(".grids td").contains(&"fail stands".into()));

    // The burn-in's chart is still there, near the top, with the clock's times.
    assert_eq!(page.texts("h2")[..3], ["Findings", "Parts", "Burn-in"]);
    let labels = page.texts(".timeline:first-child text");
    assert!(labels.iter().filter(|it| it.starts_with("00:0")).count() >= 2, "{labels:?}");
    page.point_at(".timeline svg", "Temperature");
    page.wait_for(
        "/gpu\\d: [\\d.]+ °C at 2025-01-01 00:0\\d:\\d\\d UTC/.test(document.body.textContent)",
    );

    let earlier = ["This is an earlier run", "Started 2025-01-01", "memory_covered"];
    page.follow(" stands<").shows(&earlier);
    page.back().follow("Open that run").shows(&earlier);
    page.open("")
        .follow("2025-01-01T00:00:00Z n1 gpu1")
        .shows(&["<h1>FAIL: gpu1 of n1", "earlier run"]);
}

#[test]
#[ignore = "needs chromium"]
fn in_chromium_no_verdict_is_invented() {
    let site = real_fleet(3, |_, journal| journal);
    site.write("fleet/stray.jsonl", "?\n");
    let whole = site.call("report fleet --format html").stdout;
    // As in a fleet too large for every node's figures.
    site.write("page.html", whole.replacen("\"detail\":", "\"left out\":", 1));
    let page = &mut Browser::start(&site);
    for (address, title) in [
        ("", "INCONCLUSIVE: 1 journal cannot be read"),
        ("#node=n01", "PASS: n01"),
        ("#node=n01&device=gpu0", "gpu0 of n01"),
        ("#node=n02&device=gpu0", "PASS: gpu0 of n02"),
        ("#node=n02&device=gpu9", "n02 has no results for gpu9"),
        ("#node=n9", "This report has no node named n9"),
    ] {
        assert_eq!(page.open(address).texts("h1"), [title]);
    }
}
