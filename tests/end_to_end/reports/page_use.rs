//! In Chromium: finding one's way about a large fleet.

use super::browser::Browser;
use super::*;

/// Eighty racks of sixteen, of which the first three have been tested. `gpu002` fails, and `gpu020`
/// did before its repair.
fn large_fleet() -> Site {
    let site = Site::new();
    let rows = (1..=1280).map(|index| format!("gpu{index:03},R{}\n", (index - 1) / 16 + 1));
    site.write("hosts.csv", format!("host,rack\n{}", String::from_iter(rows)));
    for index in 1..=48 {
        let name = format!("gpu{index:03}");
        let factor = if index == 2 { 0.5 } else { 1.0 + f64::from(index % 7) * 0.002 };
        Journal::real(&name).day(2).scaled("device_local", factor).save(&site, &name);
    }
    Journal::real("gpu020").day(1).scaled("device_local", 0.5).save(&site, "before");
    site.call("report fleet --inventory hosts.csv --format html --output page.html");
    site
}

#[test]
#[ignore = "needs chromium"]
fn in_chromium_causes_racks_and_repairs_can_be_read_and_copied() {
    let site = large_fleet();
    let page = &mut Browser::start(&site);
    let is_in_sight = "it.getBoundingClientRect().bottom < innerHeight";
    assert_eq!(page.open("").each(".cause", is_in_sight)[0], "true");
    page.shows(&["47 passed, 1 of them repaired"]);
    assert_eq!(page.texts(".lists tr").last().unwrap(), "repaired1Copygpu020");
    page.follow("cell repaired").shows(&["<h1>PASS: gpu020", "Repaired: "]).back();

    for list in ["gpu002", "gpu020"] {
        let row = page.texts(".lists code").iter().position(|it| it == list).unwrap() + 1;
        page.click(&format!(".lists tr:nth-child({row}) button"), "");
        assert_eq!(page.eval("getSelection().toString()"), list);
    }
    assert_eq!(page.texts("button").iter().filter(|it| *it == "Copied").count(), 1);

    page.click("summary", "72 more")
        .wait_for("document.querySelectorAll('td a[href^=\"#rack\"]').length === 80");
    page.follow("#rack=R3\"").shows(&["<h1>PASS: Rack R3", ">gpu[033-048]<"]);
    assert_eq!(page.count("td a[href^='#node']"), 16);
    page.open("#rack=R1").shows(&["<h1>FAIL: Rack R1", "hbm-slow on "]);
}

#[test]
#[ignore = "needs chromium"]
fn in_chromium_a_node_is_found_as_people_type_it() {
    let site = large_fleet();
    let page = &mut Browser::start(&site);
    page.open("");
    for typed in ["gpu017", "gpu017", "GPU017", "017", "gpu17", " gpu017.dc1.example.org "] {
        assert_eq!(page.type_in(typed).leave(Browser::press_enter).texts("h1"), ["PASS: gpu017"]);
        page.back();
    }
    page.type_in("gpu12x").press_enter();
    assert_eq!(page.texts(".suggestions"), ["No node has such a name"]);
    page.type_in("pu04").press_enter();
    assert_eq!(page.texts(".suggestions a")[..2], [" gpu040", " gpu041"]);
    page.type_in("gpu041").click("h1", "");
    assert_eq!(page.eval("location.hash"), "");
    page.type_in("pu04").follow(" gpu043<").shows(&["<h1>PASS: gpu043"]);
    page.open("#node=GPU017").follow(" gpu017<").shows(&["<h1>PASS: gpu017"]);
}

#[test]
#[ignore = "needs chromium"]
fn in_chromium_reload_and_back_keep_the_place_and_the_choices() {
    let site = Site::new();
    let journal = Journal::simulated("--profile quick --check gpu.peer-copy,gpu.hbm,gpu.latency");
    ["n1", "n2"].iter().for_each(|name| journal.clone().node(name).save(&site, name));
    site.call("report fleet --format html --output page.html");
    let page = &mut Browser::start(&site);
    let state = |page: &mut Browser| {
        (page.eval("scrollY"), page.each("select", "it.value"), page.each("details", "it.open"))
    };
    for (address, link) in [("", "#node=n1"), ("#node=n1", "device=gpu7")] {
        let fresh = state(page.open(address));
        page.eval("for (const it of document.querySelectorAll('select')) { it.selectedIndex = 1; it.dispatchEvent(new Event('change')); }");
        page.click("summary", "").wait_for("history.state?.open.length === 1");
        page.eval("scrollTo(0, 250)");
        let left = state(page);
        assert!(left.0 == 250 && left.2 != fresh.2 && (left.1 != fresh.1 || address.is_empty()));
        assert_eq!(state(page.reload()), left);

        page.point_at("a", link);
        let left = state(page);
        assert_eq!(state(page.follow(link).back()), left);
    }
}
