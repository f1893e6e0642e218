//! `rackqual watch`, on a recording of a simulated node that each test changes between readings.

mod findings;
mod outlets;
mod parts;
mod state;

use std::fs;

use serde_json::Value;

use crate::support::*;

/// The devices of `rail1`, and of a port for storage.
const RAIL: &str = "mlx5_3";
const STORAGE: &str = "mlx5_1";
const REPLAY: &str = "--simulate --node n1 --set simulate.platform=node.json";
const STATE: &str = "state/n1.jsonl";

struct Node {
    site: Site,
    recording: Value,
}

impl Node {
    fn new() -> Self {
        let site = Site::new();
        site.call("doctor --simulate --record node.json");
        let recording = serde_json::from_slice(&fs::read(site.path("node.json")).unwrap()).unwrap();
        Self { site, recording }
    }

    /// One that has had its first reading.
    fn watched() -> Self {
        let node = Self::new();
        node.finds("pass", &[]);
        node
    }

    /// `file` is a path from the RDMA device's folder.
    fn set(&mut self, device: &str, file: &str, value: impl ToString) -> &mut Self {
        let folder = text(&self.recording["links"][format!("sys/class/infiniband/{device}")]);
        let path = match file.strip_prefix("../../") {
            Some(file) => format!("{}/{file}", folder.rsplitn(3, '/').last().unwrap()),
            None => format!("{folder}/{file}"),
        };
        self.recording["files"][path] = value.to_string().into();
        self
    }

    fn count(&mut self, device: &str, counter: &str, value: u64) -> &mut Self {
        self.set(device, &format!("ports/1/counters/{counter}"), value)
    }

    fn unplug(&mut self, device: &str) -> &mut Self {
        let links = self.recording["links"].as_object_mut().unwrap();
        links.remove(&format!("sys/class/infiniband/{device}")).unwrap();
        self
    }

    fn edit_state(&mut self, edit: impl FnOnce(&mut Value)) -> &mut Self {
        let journal = fs::read_to_string(self.site.path(STATE)).unwrap();
        let mut lines: Vec<Value> = journal.lines().map(|it| it.parse().unwrap()).collect();
        edit(&mut lines[1]);
        self.site.write(STATE, String::from_iter(lines.iter().map(|line| format!("{line}\n"))));
        self
    }

    /// Makes the last reading that much older.
    fn wait(&mut self, hours: f64) -> &mut Self {
        self.edit_state(|it| it["uptime"] = (number(&it["uptime"]) - hours * 3600.0).into())
    }

    fn restart(&mut self) -> &mut Self {
        self.edit_state(|it| it["boot"] = "the boot before".into())
    }

    fn call(&self, line: &str) -> Finished {
        self.site.write("node.json", self.recording.to_string());
        self.site.call(&format!("{line} {REPLAY}"))
    }

    fn read(&self, flags: &str) -> Finished {
        self.call(&format!("watch --once --state state --format json {flags}"))
    }

    #[track_caller]
    fn finds(&self, verdict: &str, blames: &[&str]) -> Report {
        let report = self.read("").report(verdict);
        assert_eq!(report.blames(), blames);
        report
    }

    fn waive(&self, part: &str) -> &Self {
        let said = self.site.call(&format!("waive state --node n1 --part {part} --reason T-7"));
        assert_eq!(said.status, Some(0), "{}", said.stderr);
        self
    }

    fn log(&self) -> String {
        fs::read_to_string(self.site.path("state/n1.watch-records/changes.log")).unwrap()
    }
}

/// A reading of the built-in node.
fn read(site: &Site, flags: &str) -> Finished {
    site.call(&format!("watch --once --state state --simulate --node n1 --format json {flags}"))
}

#[track_caller]
fn assert_has(text: &str, words: &str) {
    assert!(text.contains(words), "`{words}` is not in: {text}");
}
