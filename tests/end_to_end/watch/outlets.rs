//! What others make of a reading: the hooks, and Prometheus.

use std::path::Path;
use std::process::Command;

use super::*;

const TIMED_RUN: &str =
    "run --simulate --node n1 --profile passive --out state --format prometheus";

#[test]
fn a_hook_fails_for_what_only_watch_has_seen_while_its_readings_are_fresh() {
    let site = Site::new();
    let hook = |flags: &str| site.call(&format!("hook npd --node n1 --timeout 5min {flags}"));
    let live = "--simulate --watched state";
    assert_eq!(hook(live).status, Some(0));
    for status in [0, 1] {
        read(&site, "--fault port-flaps@rail2");
        assert_eq!([hook(live).status, hook("--cached state").status], [Some(status); 2]);
    }
    assert_has(
        &hook(live).stdout,
        "FAIL (simulated) rail2 port-flaps: links lost in the last day: 2",
    );

    let journal = fs::read_to_string(site.path(STATE)).unwrap();
    let header: Value = journal.lines().next().unwrap().parse().unwrap();
    let earlier = std::time::SystemTime::now() - std::time::Duration::from_secs(3600);
    let earlier = humantime::format_rfc3339_seconds(earlier).to_string();
    site.write(STATE, journal.replace(text(&header["started"]), &earlier));
    let all = [live, "--cached state", "--cached state --max-age 2h"].map(hook);
    assert_has(&all[0].stderr, "is too old");
    assert_eq!(all.map(|it| it.status), [Some(0), Some(2), Some(1)]);
}

#[test]
fn a_hook_does_not_fail_for_a_state_that_its_own_reading_finds_to_be_over() {
    for (watched, own, status) in [
        ("--fault port-down@rail2", "", 0),
        ("--fault port-down@rail2", "--check node.health", 1),
        ("--set limits.fans=9", "", 1),
    ] {
        let site = Site::new();
        read(&site, watched).report("fail");
        let hook = format!("hook npd --node n1 --timeout 5min --simulate --watched state {own}");
        assert_eq!(site.call(&hook).status, Some(status), "{watched} {own}");
    }
}

#[test]
fn a_passive_run_for_prometheus_can_be_repeated_and_counts_for_each_gpu_and_port() {
    let site = Site::new();
    let runs = [(); 3]
        .map(|()| site.call(&format!("{TIMED_RUN} --fault port-flaps@rail2,pcie-replays@gpu1")));
    assert_eq!(runs.each_ref().map(|it| it.status), [Some(0), Some(1), Some(1)]);
    let value = |name: &str, labels: &str| {
        let start = format!(r#"rackqual_{name}{{node="n1",simulated="true",{labels}}} "#);
        runs[2].stdout.lines().find_map(|line| line.strip_prefix(&start)).expect(&start)
    };
    assert_eq!(value("nic_link_downs_total", r#"check="nic.health",device="rail2""#), "4");
    assert_eq!(value("ecc_uncorrected_errors_total", r#"check="node.health",device="gpu7""#), "0");
    assert!(
        value("pcie_replays_total", r#"check="node.health",device="gpu1""#).parse::<u64>().unwrap()
            >= 8000
    );
    assert_eq!(value("reading", r#"device="node",owner="mlx5_2",name="port_up""#), "0");
    assert_has(&runs[0].stdout, r#"name="ecc_corrected""#);
    assert_eq!(fs::read_dir(site.path("state")).unwrap().count(), 2);
}

#[test]
#[ignore = "needs promtool"]
fn promtool_passes_the_series_and_the_alerts_which_use_only_real_names() {
    let (site, folder) =
        (Site::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/prometheus"));
    for _ in 0..2 {
        site.call(&format!("{TIMED_RUN} --fault port-flaps@rail2 --output n1.prom"));
    }
    for line in ["check metrics", "test rules alerts-test.yml"] {
        let mut promtool = Command::new("promtool");
        promtool
            .args(line.split(' '))
            .current_dir(&folder)
            .stdin(fs::File::open(site.path("n1.prom")).unwrap());
        let said = Finished::from(promtool.output().unwrap());
        assert_eq!(said.status, Some(0), "{}{}", said.stdout, said.stderr);
    }
    let [rules, series] =
        [folder.join("alerts.yml"), site.path("n1.prom")].map(|it| fs::read_to_string(it).unwrap());
    let words = rules.split(|c: char| !c.is_alphanumeric() && c != '_');
    words
        .filter(|word| word.starts_with("rackqual_"))
        .for_each(|name| assert_has(&series, &format!("\n{name}{{")));
    let (list, codes) =
        (site.call("list --format json").stdout, rules.split_once("code=~\"").unwrap().1);
    codes
        .split_once('"')
        .unwrap()
        .0
        .split('|')
        .for_each(|code| assert_has(&list, &format!("\"{code}\"")));
}
