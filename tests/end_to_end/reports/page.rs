//! The HTML report, as a file and in Chromium.

use super::browser::Browser;
use super::*;

/// Opens all that is folded, and makes each choice in turn.
const USE_EVERY_CONTROL: &str = r#"
document.querySelectorAll("summary").forEach((summary) => summary.parentNode.open || summary.click());
for (const option of document.querySelectorAll("option")) {
  option.selected = true;
  option.parentNode.dispatchEvent(new Event("change"));
}"#;

fn use_every_control(browser: &mut Browser) -> &mut Browser {
    browser.eval(USE_EVERY_CONTROL);
    browser
        .wait_for("[...document.querySelectorAll('details')].every((it) => it.children.length > 1)")
}

#[test]
fn the_file_holds_all_it_needs_and_no_markup_of_a_users() {
    let page = awkward_fleet().call("report fleet --inventory hosts.csv --format html").stdout;
    assert_eq!([page.matches("<script").count(), page.matches("</script").count()], [2, 2]);
    for absent in ["<img", "<!--", "<r1>", "<link", " src=\"", "url(", "innerHTML"] {
        assert!(!page.contains(absent), "{absent}");
    }
    let data = page.split_once("application/json\">").unwrap().1.split_once("</script>").unwrap().0;
    let data: Value = serde_json::from_str(data).unwrap();
    assert!(HOSTILE.iter().all(|name| items(&data["nodes"]).any(|node| node["name"] == *name)));
}

#[test]
#[ignore = "needs chromium"]
fn in_chromium_hostile_names_stay_text_and_every_kind_of_node_opens() {
    let site = awkward_fleet();
    site.call("report fleet --inventory hosts.csv --format html --output page.html");
    let page = &mut Browser::start(&site);
    page.open("").shows(&[
        "<h1>FAIL: ",
        "of 13 nodes did not pass<span class=\"tag simulated\">",
        "&lt;r1&gt;",
    ]);
    page.shows(&["stray.jsonl:1: not a rackqual journal"]);
    assert!(page.texts("code").concat().contains("'<script>','=1+1','a;b'"));
    assert_eq!(page.count("a.cell"), 13);
    page.follow("#node=%3Cscript%3E\"");
    page.shows(&["<h1>FAIL: &lt;script&gt;<span class=\"tag simulated\">", "&lt;/script&gt;=2"]);
    page.back().follow("#node=%3Cimg").shows(&["<h1>PASS: &lt;img src=x onerror=alert(1)&gt;<"]);
    page.back().follow("cell unheard").shows(&["NEVER HEARD FROM: lost"]);
    page.follow("#rack=").shows(&["<h1>INCONCLUSIVE: Rack =r2"]);
    page.open("#node=cut").shows(&["INCONCLUSIVE: cut", "not-finished"]);
    page.open("#node=burn-in").shows(&[
        "<h2>Burn-in</h2>",
        "<b>Temperature</b>",
        "class=\"course\"",
    ]);
    for address in
        ["#node=__proto__&device=constructor", "#node=cut&run=x", "#node=cut&run=-1", "#rack=%"]
    {
        assert_eq!(page.open(address).count("h1"), 1);
    }
}

#[test]
#[ignore = "needs chromium"]
fn in_chromium_links_lead_from_the_fleet_to_the_part() {
    let site = Site::new();
    let healthy = Journal::simulated("--profile quick --seed 1");
    ["n2", "n3", "n4"].iter().for_each(|name| healthy.clone().node(name).save(&site, name));
    let faults = "slow-hbm@gpu3=8%,pair-slow@gpu2:gpu5,wrong-under-load@gpu6,eu-dead@dpu0";
    Journal::simulated(&format!("--profile quick --seed 2 --fault {faults}")).save(&site, "n1");
    site.call("report fleet --format html --output page.html");

    let page = &mut Browser::start(&site);
    page.open("").shows(&[
        "1 of 4 nodes did not pass",
        "class=\"fleet-limit\"",
        "class=\"limit\"",
        "n[2-4]",
    ]);
    // No line crosses a label, and each dot has its name beneath it.
    assert_eq!(page.count(".distribution svg text"), 2 * page.count(".distribution"));
    assert!(page.texts(".named a").contains(&"n1 gpu3".into()));
    use_every_control(page).shows(&["What was seen", "<h3>gpu.latency</h3>"]);

    page.follow("cell fail").shows(&[
        "<h1>FAIL: n1",
        "Peer matrix",
        "<h2>SMs</h2>",
        "DPA execution units",
    ]);
    assert_eq!(page.count("td.blamed"), 2);
    // Its load was one sample long.
    assert_eq!(page.count(".timeline"), 0);
    use_every_control(page).shows(&["Mean of a dependent load from a peer", "memory_covered"]);
    page.follow(">gpu0").shows(&["<h1>PASS: gpu0 of n1"]);
    assert!(page.texts("td").iter().all(|cell| !["-0.0%", "+0.0%"].contains(&&**cell)));
    for address in
        ["", "#node=n2", "#node=n1&device=gpu6", "#node=n2&device=rail0", "#node=n2&device=node"]
    {
        let rest = page
            .open(address)
            .each("section", "it.textContent.replace(it.querySelector('h2')?.textContent, '')");
        assert!(!rest.contains(&String::new()), "an empty card in {address}");
    }
    page.open("").follow("<title>n1 gpu3: ").shows(&[
        "<h1>FAIL: gpu3 of n1",
        "serial SIM",
        "outlier on",
        "class=\"own\"",
        "Fleet median",
    ]);

    site.call("report fleet/n2.jsonl --format html --output page.html");
    page.open("").shows(&["<h1>PASS: n2<span class=\"tag simulated\">"]);
    page.follow(">dpu0").shows(&["dpa_byte_copy"]);
}

#[test]
#[ignore = "needs chromium"]
fn in_chromium_the_map_of_rails_and_the_cables_lead_to_the_port() {
    let site = Site::new();
    site.call("run --simulate --profile passive --node n35 --out fleet");
    let faults = "--fault n35:cable-degraded@rail1 --fault uplink-degraded@leaf2";
    site.call(&format!("fleet fabric n[1-40] --simulate --seed 1 --profile quick --out fleet {faults} --format html --output page.html"));
    let page = &mut Browser::start(&site);
    page.open("").shows(&[
        "Nodes by rails",
        "n33 to n40",
        "<h2>Cables</h2>",
        ">leaf9<",
        ">uplinks<",
    ]);
    assert_eq!([page.count(".column"), page.count("a.cell.beyond")], [40, 32]);
    page.follow("title=\"rail1 of n35").shows(&[
        "<h1>FAIL: rail1 of n35",
        "leaf9 port 3",
        "rail_send_rate",
        "nic.health",
    ]);
    assert_eq!(page.open("#node=n1").texts(".kinds .blamed"), ["leaf2"]);
}
