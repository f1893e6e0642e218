//! Reports on a fleet, and the formats for pages and programs.

mod acceptance;
mod browser;
mod files;
mod fleet;
mod formats;
mod history;
mod outliers;
mod page;
mod page_parts;
mod page_use;
mod rma;
mod slow_fleets;
mod standing;
mod waivers;

use std::fs;

use serde_json::Value;

use crate::support::*;

const HOSTILE: [&str; 7] =
    ["<script>", "=1+1", "a;b", "<img src=x onerror=alert(1)>", "q\"\\'&,", "<!--", "__proto__"];

/// A journal to be edited into another node's, or another day's.
#[derive(Clone)]
struct Journal(Vec<Value>);

impl Journal {
    fn parse(text: &str) -> Self {
        Self(text.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
    }

    /// One real H100, with a serial number after its node's name.
    fn real(node: &str) -> Self {
        Self::parse(&fixture("journal-v1-real.jsonl")).node(node).serial(&format!("1-{node}"))
    }

    fn simulated(flags: &str) -> Self {
        let site = Site::new();
        let run = site.run(&format!("--simulate {flags}"));
        assert_ne!(run.status, Some(2), "{}", run.stderr);
        Self::parse(&site.journal())
    }

    fn header(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.0[0][key] = value.into();
        self
    }

    fn node(self, name: &str) -> Self {
        self.header("node", name)
    }

    fn day(self, day: u32) -> Self {
        self.header("started", format!("2025-01-{day:02}T00:00:00Z"))
    }

    fn serial(mut self, serial: &str) -> Self {
        self.0[1]["gpus"][0]["serial"] = serial.into();
        self
    }

    fn driver(mut self, version: &str) -> Self {
        self.0[1]["host"]["driver_version"] = version.into();
        self
    }

    /// Each metric with `part` in its name.
    fn scaled(mut self, part: &str, factor: f64) -> Self {
        for metric in self.0.iter_mut().filter_map(|line| line.pointer_mut("/observation/metric")) {
            if text(&metric["name"]).contains(part) {
                metric["value"] = (number(&metric["value"]) * factor).into();
            }
        }
        self
    }

    fn text(&self) -> String {
        self.0.iter().map(|line| format!("{line}\n")).collect()
    }

    /// In the folder `fleet`.
    fn save(&self, site: &Site, file: &str) {
        fs::create_dir_all(site.path("fleet")).unwrap();
        site.write(&format!("fleet/{file}.jsonl"), self.text());
    }
}

/// `n01` and on, with memory rates within 1% of the original's before `edit`.
fn real_fleet(nodes: u32, edit: impl Fn(u32, Journal) -> Journal) -> Site {
    let site = Site::new();
    for index in 1..=nodes {
        let name = format!("n{index:02}");
        let spread = 0.99 + f64::from(index * 7 % 11) * 0.002;
        edit(index, Journal::real(&name).scaled("device_local", spread)).save(&site, &name);
    }
    site
}

fn report(site: &Site, flags: &str, verdict: &str) -> Report {
    site.call(&format!("report fleet --format json {flags}")).report(verdict)
}

/// Each finding as `node code@part`, once.
fn blames(report: &Report) -> Vec<String> {
    let causes = items(&report.0["fleet"]["causes"]);
    let mut blames: Vec<String> = causes
        .flat_map(|cause| {
            items(&cause["parts"]).map(|it| {
                format!("{} {}@{}", text(&it["node"]), text(&cause["code"]), text(&it["part"]))
            })
        })
        .collect();
    blames.sort();
    blames
}

/// Runs of the simulated node `n1`, each in a folder of its own under `fleet`, a day after the last.
fn runs_of_n1(runs: &[&str]) -> Site {
    let site = Site::new();
    (1..).zip(runs).for_each(|(day, flags)| add_run(&site, day, &Journal::simulated(flags)));
    site
}

fn add_run(site: &Site, day: u32, journal: &Journal) {
    fs::create_dir_all(site.path(&format!("fleet/{day}"))).unwrap();
    journal.clone().day(day).save(site, &format!("{day}/n1"));
}

/// The hook's line, which must start with the verdict that the report gives.
#[track_caller]
fn report_and_hook(site: &Site, verdict: &str) -> (Report, String) {
    let judged = report(site, "", verdict);
    let hook = site.call("hook nhc --node n1 --cached fleet --max-age 1000years --timeout 5min");
    let word = verdict.replace("inconclusive", "unknown").to_uppercase();
    assert!(hook.stdout.starts_with(&word), "{}", hook.stdout);
    (judged, hook.stdout)
}

/// A simulated fleet with something of everything in it: hostile names, a pass, a failure, a node
/// that is inconclusive, one never heard from, and a damaged journal.
fn awkward_fleet() -> Site {
    let site = Site::new();
    for (index, name) in HOSTILE.iter().enumerate() {
        let journal = Journal::real(name).header("simulated", true).serial("</script>=2");
        journal
            .scaled("device_local", if index < 3 { 0.5 } else { 1.0 })
            .save(&site, &format!("h{index}"));
    }
    for name in ["burn-in", "faults", "traffic", "dpus"] {
        Journal::parse(&fixture(&format!("journal-v1-{name}.jsonl"))).node(name).save(&site, name);
    }
    let mut cut = Journal::real("cut").header("simulated", true);
    cut.0.truncate(20);
    cut.save(&site, "cut");
    site.write("fleet/stray.jsonl", "<b>\n").write("hosts.csv", "name,rack\ncut,<r1>\nlost,=r2\n");
    site
}
