use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// Eight GPUs, the DPU, the NIC, eight rails and the rest of the node.
pub const SIMULATED_RESULTS: usize = 8 * 12 + 7 + 2 + 8 * 2 + 6;

/// A folder to run rackqual in. Runs are named `n1` and write their journal to `out`.
pub struct Site(tempfile::TempDir);

pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn fixture(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name))
        .unwrap()
}

pub fn program() -> PathBuf {
    std::env::var_os("RACKQUAL").map_or(env!("CARGO_BIN_EXE_rackqual").into(), PathBuf::from)
}

/// One of the first release's programs.
pub fn released(name: &str) -> PathBuf {
    let folder = std::env::var_os("RACKQUAL_RELEASED");
    PathBuf::from(folder.expect("the folder that scripts/build-released prints")).join(name)
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// A fresh run of the simulated node, with a JSON report.
pub fn simulate(flags: &str) -> Finished {
    Site::new().run(&format!("--simulate --format json {flags}"))
}

pub fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Site {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn command(&self, line: &str) -> Command {
        self.command_of(&program(), line)
    }

    pub fn command_of(&self, controller: &Path, line: &str) -> Command {
        let mut command = Command::new(controller);
        command.args(line.split_whitespace()).current_dir(self.0.path());
        // The machine's own keys and BlueFields are never touched.
        command.env("RACKQUAL_KEYS", self.path("keys")).env("RACKQUAL_ROOT", self.path("host"));
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run_command(&self, flags: &str) -> Command {
        self.command(&format!("run --node n1 --out out {flags}"))
    }

    pub fn call(&self, line: &str) -> Finished {
        self.command(line).output().unwrap().into()
    }

    pub fn run(&self, flags: &str) -> Finished {
        self.run_command(flags).output().unwrap().into()
    }

    pub fn journal(&self) -> String {
        fs::read_to_string(self.path("out/n1.jsonl")).unwrap_or_default()
    }

    pub fn events(&self) -> Vec<Value> {
        self.journal().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Starts a run, and returns once `gpus` of them are in a memory test that would last minutes.
    pub fn start_long_run(&self, flags: &str, gpus: usize) -> Running {
        let flags = format!("--format json --set gpu.memory.tests=bit-fade {flags}");
        let child = self.run_command(&flags).spawn().unwrap();
        wait_until("the memory test starts", || {
            self.journal().matches("free_memory_covered").count() >= gpus
        });
        Running(child)
    }
}

/// Under `nohup`, children would inherit an ignored SIGHUP. A handler is not inherited.
pub fn let_children_hear_hangups() {
    signal_hook::flag::register(signal_hook::consts::SIGHUP, std::sync::Arc::default()).unwrap();
}

pub struct Running(pub Child);

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn workers(&self) -> Vec<Pid> {
        let pids = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let parent = self.id().to_string();
        pids.filter_map(Pid::from_raw)
            .filter(|&pid| process_field(pid, 1).as_ref() == Some(&parent))
            .collect()
    }

    pub fn finish(self) -> Finished {
        self.0.wait_with_output().unwrap().into()
    }
}

/// Counting from the state, which follows the program's name.
fn process_field(pid: Pid, index: usize) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    Some(stat.rsplit_once(") ")?.1.split(' ').nth(index)?.to_owned())
}

pub fn is_alive(pid: Pid) -> bool {
    process_field(pid, 0).is_some_and(|state| state != "Z")
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!stderr.contains("panicked"), "{stderr}");
        Self { status: output.status.code(), stdout, stderr }
    }
}

impl Finished {
    /// The JSON report, whose verdict must be this one and agree with the exit status.
    #[track_caller]
    pub fn report(&self, verdict: &str) -> Report {
        let report = Report(serde_json::from_str(&self.stdout).expect(&self.stderr));
        let findings: Vec<_> = report.findings().collect();
        assert_eq!(report.0["verdict"], verdict, "{findings:#?}");
        let status =
            [("pass", 0), ("fail", 1), ("inconclusive", 3)].iter().find(|pair| pair.0 == verdict);
        assert_eq!(self.status, status.map(|pair| pair.1));
        report
    }

    #[track_caller]
    pub fn assert_refused(&self, words: &str) {
        assert_eq!((self.status, self.stdout.as_str()), (Some(2), ""), "{}", self.stderr);
        assert!(self.stderr.contains(words), "`{words}` is not in: {}", self.stderr);
    }
}

pub struct Report(pub Value);

impl Report {
    pub fn results(&self) -> impl Iterator<Item = &Value> {
        items(&self.0["results"])
    }

    pub fn result(&self, check: &str, device: &str) -> &Value {
        self.results()
            .find(|result| result["check"] == check && result["device"] == device)
            .unwrap()
    }

    pub fn metric(&self, device: &str, name: &str) -> Option<&Value> {
        let results = self.results().filter(|result| result["device"] == device);
        results.flat_map(|result| items(&result["metrics"])).find(|metric| metric["name"] == name)
    }

    pub fn findings(&self) -> impl Iterator<Item = &Value> {
        self.results().flat_map(|result| items(&result["findings"]))
    }

    /// Each different finding as `code@part`.
    pub fn blames(&self) -> Vec<String> {
        let mut blames: Vec<_> = self
            .findings()
            .map(|finding| format!("{}@{}", text(&finding["code"]), text(&finding["device"])))
            .collect();
        blames.sort();
        blames.dedup();
        blames
    }

    pub fn message(&self, code: &str) -> &str {
        text(&self.findings().find(|finding| finding["code"] == code).unwrap()["message"])
    }
}
