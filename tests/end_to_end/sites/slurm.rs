//! Against a real Slurm, from tests/slurm-cluster. Its nodes cannot see the folder `login`.

use std::process::{Child, Stdio};

use rustix::process::Signal;

use super::*;

/// It takes a few seconds whatever the machine, so that there is a middle to be killed in.
const PLAN: &str = "checks = ['gpu.hbm', 'dpa.copy']\nduration = '4s'\ndeadline = '1min'\n";

pub struct Cluster {
    process: Child,
    pub site: Site,
}

impl Cluster {
    pub fn start(site: Site, nodes: &[&str]) -> Self {
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL"]).arg(in_repository("tests/slurm-cluster"));
        let process = command.arg(site.path("")).args(nodes).spawn().unwrap();
        let cluster = Self { process, site };
        wait_until("Slurm is ready", || cluster.site.path("ready").exists());
        cluster.site.write("login/plan.toml", PLAN);
        cluster
    }

    pub fn command(&self, program: impl AsRef<Path>, line: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/proc/{}/ns/net", self.process.id()));
        command.arg(program.as_ref()).args(line.split_whitespace());
        command
            .env("SLURM_CONF", self.site.path("slurm.conf"))
            .current_dir(self.site.path("login"));
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn call(&self, program: &str, line: &str) -> String {
        let said = finish(&mut self.command(program, line));
        assert_eq!(said.status, Some(0), "{}", said.stderr);
        said.stdout.trim().into()
    }

    pub fn fleet_run(&self, flags: &str) -> Command {
        let scratch = self.site.path("local");
        let line = format!(
            "fleet run --simulate --out out --format json --scratch {} {flags}",
            scratch.display()
        );
        self.command(program(), &line)
    }

    pub fn wait_for_load_on(&self, node: &str) {
        let journal = self.site.path(&format!("login/out/{node}.jsonl"));
        wait_until("the node is under load", || {
            fs::read_to_string(&journal).is_ok_and(|text| text.contains(r#""event":"start""#))
        });
    }

    pub fn cut_power(&self, number: usize) {
        let pid = fs::read_to_string(self.site.path(&format!("node{number}.pid"))).unwrap();
        let mut kill = Command::new("nsenter");
        kill.arg(format!("--pid=/proc/{}/ns/pid_for_children", self.process.id()));
        assert!(kill.args(["sh", "-c", &format!("kill -KILL {pid}")]).status().unwrap().success());
    }

    /// After `cut_power`, and with nothing left on its disk.
    pub fn restart_empty(&self, number: usize) {
        let switch = format!("node{number}.on");
        self.site.write(&switch, "");
        wait_until("the node starts", || !self.site.path(&switch).exists());
    }

    pub fn reason(&self, node: &str) -> String {
        self.call("sinfo", &format!("--noheader --nodes={node} --format=%E"))
    }

    pub fn leftovers(&self, number: usize) -> usize {
        let all = fs::read_dir(self.site.path(&format!("node{number}"))).unwrap();
        all.filter(|entry| {
            entry.as_ref().unwrap().file_name().to_string_lossy().starts_with("rackqual")
        })
        .count()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _already_gone = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[test]
#[ignore = "needs root, iproute2 and Slurm"]
fn a_faulty_node_and_one_that_dies_are_told_apart_and_only_they_run_again() {
    let cluster = Cluster::start(Site::new(), &["n01", "n02", "n03", "n04"]);
    cluster.call("scontrol", "update NodeName=n04 State=DRAIN Reason=fan");
    let flags = "n[01-05] --plan plan.toml --fault n02:slow-hbm@gpu3 --silence 15s --seed 7";
    let running = Running(cluster.fleet_run(flags).spawn().unwrap());
    cluster.wait_for_load_on("n03");
    cluster.cut_power(3);
    let first = running.finish();
    let report = first.report("fail");
    assert_eq!(
        outcomes(&report),
        ["n01 pass", "n02 fail", "n03 inconclusive", "n04 unheard", "n05 unheard"]
    );
    let is_cut_short =
        |result: &&Value| items(&result["findings"]).any(|it| it["code"] == "not-finished");
    assert_eq!(report.results().find(is_cut_short).unwrap()["node"], "n03");
    assert!(report.blames().contains(&"hbm-slow@gpu3".into()));
    assert_eq!(Vec::from_iter(items(&report.0["nodes"]).map(|node| &node["seed"])), [7, 8, 9]);
    for words in ["n02: fail", "n03: lost", "n04: not started: Slurm has it as IDLE+DRAIN (fan)"] {
        assert_has(&first.stderr, words);
    }
    assert_eq!(cluster.leftovers(1), 0);

    finish(&mut cluster.fleet_run("n01 --plan plan.toml")).assert_refused("add --rerun");
    finish(&mut cluster.fleet_run("--rerun --profile passive"))
        .assert_refused("`profile` was `standard`");
    cluster.call("scontrol", "update NodeName=n04 State=RESUME");
    cluster.call("scontrol", "update NodeName=n03 State=DOWN Reason=power");
    wait_until("n04 is back", || {
        cluster.call("sinfo", "--noheader --nodes=n04 --format=%T") == "idle"
    });
    let installed = format!("--rerun --program {}", program().display());
    fs::remove_file(cluster.site.path("login/plan.toml")).unwrap();
    let second = finish(&mut cluster.fleet_run(&installed)).report("inconclusive");
    assert_eq!(
        outcomes(&second),
        ["n01 pass", "n02 pass", "n03 inconclusive", "n04 pass", "n05 unheard"]
    );
    let ran_again = |node| cluster.site.path(&format!("login/out/run-2/{node}.jsonl")).exists();
    assert_eq!(["n01", "n02", "n04"].map(ran_again), [false, true, true]);
}

#[test]
#[ignore = "needs root, iproute2 and Slurm"]
fn the_nodes_are_sent_the_baseline_the_pins_and_the_commands_and_a_rerun_keeps_them() {
    let cluster = Cluster::start(Site::new(), &["n01", "n02", "n03"]);
    let plan = "checks = 'gpu.hbm,node.config,node.site'\nprofile = 'quick'\n\
        build.gpu.vbios = 'simulated'\nsite.own.command = 'true'";
    let site = cluster.site.write("login/plan.toml", plan);
    site.write("login/base.json", fixture("baseline-v1.json"));
    let first = "n[01-03] --plan plan.toml --baseline base.json --fault n03:old-firmware@gpu1";
    let slow = "--fault n02:slow-hbm@all=15%";
    let report = finish(&mut cluster.fleet_run(&format!("{first} {slow}"))).report("fail");
    assert_eq!(outcomes(&report), ["n01 pass", "n02 fail", "n03 fail"]);
    assert!(report.findings().any(|finding| finding["layer"] == "baseline"));
    assert!(report.blames().contains(&"build-wrong@gpu1".into()));
    assert_eq!(report.result("node.site", "node/own")["status"], "pass");

    fs::remove_file(site.path("login/base.json")).unwrap();
    finish(&mut cluster.fleet_run("--rerun")).report("pass");
    assert_has(
        &fs::read_to_string(site.path("login/out/run-2/n02.jsonl")).unwrap(),
        r#""event":"baseline""#,
    );
}

#[test]
#[ignore = "needs root, iproute2 and Slurm"]
fn odd_names_are_tested_and_drained_as_themselves() {
    let cluster = Cluster::start(Site::new(), &ODD_NAMES);
    let flags = format!(
        "{} --profile passive --parallel 2 --fault a;b:remap-failed@gpu0",
        ODD_NAMES.join(",")
    );
    let report = finish(&mut cluster.fleet_run(&flags)).report("fail");
    assert_eq!(outcomes(&report), ["<script> pass", "=1+1 pass", "a;b fail"]);
    for node in ODD_NAMES {
        assert_eq!(cluster.reason(node), "none");
        let line =
            format!("hook health-check --drain --node={node} --simulate --fault remap-failed@gpu0");
        finish(&mut cluster.command(program(), &line));
        assert_has(&cluster.reason(node), "rackqual: FAIL (simulated) gpu0");
    }
}

#[test]
#[ignore = "needs root, iproute2 and Slurm"]
fn an_interrupt_or_a_long_queue_leaves_no_job_behind() {
    let cluster = Cluster::start(Site::new(), &["n1", "n2"]);
    cluster.call("sbatch", "--nodelist=n2 --output=/dev/null --wrap=sleep${IFS}600");
    let ours = || cluster.call("squeue", "--noheader --name=rackqual");
    let queued = finish(&mut cluster.fleet_run("n2 --plan plan.toml --duration 10min --wait 2s"));
    assert_eq!(outcomes(&queued.report("inconclusive")), ["n2 unheard"]);
    assert_has(&queued.stderr, "n2: not started: it was queued for 2s");

    let running = Running(
        cluster.fleet_run("n[1-2] --rerun --plan plan.toml --duration 10min").spawn().unwrap(),
    );
    cluster.wait_for_load_on("run-2/n1");
    running.signal(Signal::INT);
    let report = running.finish().report("inconclusive");
    assert_eq!(outcomes(&report), ["n1 inconclusive", "n2 unheard"]);
    let journal = fs::read_to_string(cluster.site.path("login/out/run-2/n1.jsonl")).unwrap();
    assert_has(journal.lines().last().unwrap(), "it was interrupted");
    wait_until("our jobs are gone", || ours().is_empty());
    assert_eq!(cluster.leftovers(1), 0);
}

/// With the examples of deploy/slurm. Node N's hook takes further flags from `nodeN/CALLER`.
fn with_hooks(nodes: &[&str]) -> Cluster {
    let site = Site::new();
    let [bin, local, conf] =
        ["bin", "local", "slurm.conf"].map(|name| site.path(name).display().to_string());
    let example = |name| fs::read_to_string(in_repository("deploy/slurm").join(name)).unwrap();
    let hook = example("rackqual-hook").replace("/usr/local/bin", &bin);
    install(
        &site,
        "rackqual-hook",
        &hook.replace("/etc/rackqual", &local).replace("/var/lib/rackqual", &local),
    );
    install(&site, "logger", &format!("echo \"$*\" >>{local}/syslog"));
    let program = program().display().to_string();
    install(
        &site,
        "rackqual",
        &format!(
            "SLURM_CONF={conf} exec {program} \"$@\" --simulate $(cat {local}/$2 2>/dev/null)"
        ),
    );
    site.write(
        "extra.conf",
        example("slurm.conf").replace("/etc/rackqual", &bin).replace("=300", "=4"),
    );
    Cluster::start(site, nodes)
}

#[test]
#[ignore = "needs root, iproute2 and Slurm"]
fn a_failing_hook_drains_its_node_and_a_broken_configuration_does_not() {
    let cluster = with_hooks(&["n1", "n2", "n3", "n4", "n5"]);
    let fault = "--fault remap-failed@gpu3";
    let job_runs_on = |node: &str| {
        let mut srun = cluster.command("srun", &format!("--nodelist={node} --chdir=/ echo ran"));
        finish(&mut srun).stdout == "ran\n"
    };
    let logged = |number: usize, words: &str| {
        let syslog = cluster.site.path(&format!("node{number}/syslog"));
        wait_until(words, || fs::read_to_string(&syslog).is_ok_and(|log| log.contains(words)));
    };

    cluster.site.write("node1/hook.toml", "[expect\n");
    assert!(job_runs_on("n1"));
    for caller in ["prolog", "epilog", "health-check"] {
        logged(1, &format!("{caller}: UNKNOWN rackqual: "));
    }
    assert!(job_runs_on("n1"));
    assert_eq!(cluster.reason("n1"), "none");

    cluster
        .site
        .write("node2/prolog", fault)
        .write("node3/epilog", fault)
        .write("node4/health-check", fault);
    assert_eq!(["n2", "n3"].map(job_runs_on), [false, true]);
    for (number, node) in [(2, "n2"), (3, "n3"), (4, "n4")] {
        logged(number, "is drained");
        wait_until("it is drained", || {
            cluster
                .call("sinfo", &format!("--noheader --nodes={node} --format=%T"))
                .starts_with("drained")
        });
        assert_has(&cluster.reason(node), "rackqual: FAIL (simulated) gpu3 remap-failed");
    }

    // Someone drains the node while a job is on it, and then its epilog fails.
    cluster.site.write("node5/epilog", fault);
    cluster.call(
        "srun",
        "--nodelist=n5 --chdir=/ scontrol update NodeName=n5 State=DRAIN Reason=ticket-7",
    );
    logged(5, "n5 is left as it is");
    wait_until("the job is over", || cluster.call("squeue", "--noheader --nodelist=n5").is_empty());
    assert_eq!(cluster.reason("n5"), "ticket-7");
}
