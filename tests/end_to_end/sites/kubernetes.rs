//! With no kubelet: the chart is rendered or scheduled, and its containers' commands are run here.

use std::process::{Child, Stdio};

use rustix::process::Signal;
use serde_json::json;

use super::*;

fn task(site: &Site, node: &str, flags: &str) -> String {
    let line = format!(
        "fleet task --node {node} --scratch scratch -- --simulate --profile passive {flags}"
    );
    site.call(&line).stdout
}

pub fn collect(site: &Site, logs: &str, hosts: &str) -> Finished {
    site.write("logs", logs);
    let mut command = site.command(&format!("fleet collect {hosts} --out out --format json"));
    finish(command.stdin(fs::File::open(site.path("logs")).unwrap()))
}

#[test]
fn every_expected_node_has_an_outcome_from_the_logs() {
    let site = Site::new();
    let [good, faulty, slow, beheaded, stranger] =
        [("=1+1", ""), ("a;b", "--fault remap-failed@gpu3"), ("n3", ""), ("n4", ""), ("n9", "")]
            .map(|(node, flags)| task(&site, node, flags));
    assert_eq!(fs::read_dir(site.path("scratch")).unwrap().count(), 0);
    assert_has(&faulty.lines().rev().take(4).collect::<String>(), "FAIL (simulated): a;b");

    let so_far: String = slow.split_inclusive('\n').take(4).collect();
    let beheaded: String = beheaded.split_inclusive('\n').skip(2).collect();
    let logs = [good.clone(), faulty, so_far, beheaded, stranger].concat();
    let first = collect(&site, &logs, "=1+1,a;b,n[3-5]");
    let expected = ["=1+1 pass", "a;b fail", "n3 inconclusive", "n4 unheard", "n5 unheard"];
    assert_eq!(outcomes(&first.report("fail")), expected);
    assert_has(&first.stderr, "are not among the hosts, and are left out: n9");
    assert_has(&first.stderr, "--tail=-1), and are left out: n4");

    let repaired = task(&site, "a;b", "");
    let second = collect(&site, &[good, slow, repaired].concat(), "");
    assert_eq!(outcomes(&second.report("inconclusive"))[..3], ["=1+1 pass", "a;b pass", "n3 pass"]);
    assert_eq!(fs::read_dir(site.path("out/run-2")).unwrap().count(), 1);
}

fn helm(site: &Site, verb: &str, flags: &str) -> String {
    let mut command = Command::new("helm");
    command
        .args(verb.split(' '))
        .arg(in_repository("deploy/helm/rackqual"))
        .args(flags.split_whitespace());
    let said = finish(command.current_dir(site.path("")));
    assert_eq!(said.status, Some(0), "{}{}", said.stdout, said.stderr);
    said.stdout
}

/// The chart's objects of one kind.
pub fn render(site: &Site, kind: &str, flags: &str) -> Vec<Value> {
    helm(site, "lint --strict", flags);
    site.write("chart.yaml", helm(site, "template accept", flags));
    let json =
        finish(Command::new("yq").args(["--slurp", "."]).arg(site.path("chart.yaml"))).stdout;
    let all: Vec<Value> = serde_json::from_str(&json).unwrap();
    all.into_iter().filter(|object| object["kind"] == kind).collect()
}

/// Its container's command, with the site as the root of its mounts.
fn container(site: &Site, object: &Value, flags: &str) -> Command {
    let spec = &object["spec"]["template"]["spec"]["containers"][0];
    in_container(site, spec, items(&spec["command"]).chain(items(&spec["args"])), flags)
}

fn in_container<'a>(
    site: &Site,
    spec: &Value,
    words: impl Iterator<Item = &'a Value>,
    flags: &str,
) -> Command {
    let rooted = |path: &str| {
        let path = path.replace("$(NODE)", "a;b");
        let mounts = ["/etc/rackqual", "/var/lib/rackqual", "/textfile"];
        mounts.iter().fold(path, |path, mount| path.replace(mount, &format!(".{mount}")))
    };
    fs::create_dir_all(site.path("etc/rackqual")).unwrap();
    for (name, contents) in render(site, "ConfigMap", flags)[0]["data"].as_object().unwrap() {
        site.write(&format!("etc/rackqual/{name}"), text(contents));
    }
    install(site, "rackqual", &format!("exec {} \"$@\"", program().display()));
    let mut command = Command::new("env");
    command.args(words.map(text).map(rooted));
    for variable in spec["env"].as_array().into_iter().flatten() {
        command.env(text(&variable["name"]), rooted(variable["value"].as_str().unwrap_or("a;b")));
    }
    command.env("PATH", search_path(site)).env("TMPDIR", site.path("")).current_dir(site.path(""));
    command
}

#[test]
#[ignore = "needs helm and yq"]
fn the_chart_has_a_job_for_each_node_whose_logs_make_the_report() {
    let (site, hosts) = (Site::new(), format!("{},a-b", ODD_NAMES.join(",")));
    assert!(render(&site, "Job", "").is_empty());
    site.write("nodes.json", site.call(&format!("fleet hosts {hosts} --format json")).stdout);
    site.write("plan.toml", "profile = 'passive'\n[expect]\ngpus = 8\n");
    let flags =
        "--values nodes.json --set active.flags={--simulate} --set-file active.plan=plan.toml";
    let jobs = render(&site, "Job", flags);

    let names: std::collections::HashSet<&str> =
        jobs.iter().map(|job| text(&job["metadata"]["name"])).collect();
    let is_valid = |name: &&str| {
        name.len() <= 63 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    assert!(names.len() == 4 && names.iter().all(is_valid), "{names:?}");
    let logs: String =
        jobs.iter().map(|job| finish(&mut container(&site, job, flags)).stdout).collect();
    let report = collect(&site, &logs, &hosts).report("pass");
    assert_eq!(outcomes(&report), ["<script> pass", "=1+1 pass", "a-b pass", "a;b pass"]);
    assert_eq!(report.0["nodes"][0]["profile"], "passive");
    assert_eq!(site.call("hook npd --cached var/lib/rackqual/runs --node a;b").status, Some(0));
}

#[test]
#[ignore = "needs helm and yq"]
fn the_daemon_set_is_ready_only_on_a_healthy_node_and_writes_its_metrics() {
    for (run, healthy) in [("--simulate", true), ("--simulate,--fault=port-flaps@rail2", false)] {
        let site = Site::new();
        fs::create_dir(site.path("textfile")).unwrap();
        let flags = format!(
            "--set passive.flags={{{run}}} --set passive.textfileDirectory=/metrics --set passive.intervalSeconds=1"
        );
        let daemon_set = &render(&site, "DaemonSet", &flags)[0];
        let spec = &daemon_set["spec"]["template"]["spec"]["containers"][0];
        let words = items(&spec["readinessProbe"]["exec"]["command"]);
        let mut probe = in_container(&site, spec, words, &flags);
        assert_eq!(finish(&mut probe).status, Some(2));
        let pod =
            Running(container(&site, daemon_set, &flags).stderr(Stdio::piped()).spawn().unwrap());
        wait_until("two readings have been compared", || {
            let series = fs::read_to_string(site.path("textfile/rackqual.prom"));
            series.is_ok_and(|it| it.contains("rackqual_nic_link_downs_total"))
        });
        pod.signal(Signal::TERM);
        assert_has(&pod.finish().stderr, "(simulated): a;b");
        assert_eq!(finish(&mut probe).status, Some(i32::from(!healthy)));
    }
}

fn gpus_asked(pod: &Value) -> &str {
    text(&pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"])
}

#[test]
#[ignore = "needs helm and yq"]
fn with_no_cluster_to_ask_a_job_has_its_nodes_count_of_gpus_or_the_charts() {
    let site = Site::new();
    site.write("nodes.yaml", "nodes: [{name: a}, {name: b, gpus: 4}, {name: c, gpus: 0}]");
    for (flags, expected) in [("", ["8", "4", "0"]), ("--set active.gpus=2", ["2", "4", "0"])] {
        let jobs = render(&site, "Job", &format!("--values nodes.yaml {flags}"));
        let asked: Vec<_> = jobs.iter().map(|job| gpus_asked(&job["spec"]["template"])).collect();
        assert_eq!(asked, expected);
    }
    let jobs = render(&site, "Job", "--values nodes.yaml --set gpuResource=amd.com/gpu");
    let limits = &jobs[0]["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"];
    assert_eq!((&limits["amd.com/gpu"], &limits["nvidia.com/gpu"]), (&json!("8"), &Value::Null));
}

/// From tests/kubernetes-cluster.
pub struct ControlPlane {
    process: Child,
    pub site: Site,
}

impl ControlPlane {
    pub fn start() -> Self {
        let (site, mut command) = (Site::new(), Command::new("setpriv"));
        command.args(["--pdeathsig", "KILL"]).arg(in_repository("tests/kubernetes-cluster"));
        let cluster = Self { process: command.arg(site.path("")).spawn().unwrap(), site };
        wait_until("Kubernetes is ready", || cluster.site.path("ready").exists());
        cluster
    }

    pub fn call(&self, line: &str) -> String {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/proc/{}/ns/net", self.process.id()));
        command.args(line.split_whitespace()).current_dir(self.site.path(""));
        let said = finish(command.env("KUBECONFIG", "config").env("HOME", self.site.path("")));
        assert_eq!(said.status, Some(0), "{line}: {}", said.stderr);
        said.stdout
    }

    pub fn add_node(&self, name: &str, healthy_gpus: u32) {
        let has = json!({"cpu": 8, "memory": "8Gi", "pods": 10, "nvidia.com/gpu": healthy_gpus});
        let node = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {"nvidia.com/gpu.present": "true"}},
            "spec": {"unschedulable": true},
            "status": {"capacity": has, "allocatable": has},
        });
        self.site.write("node.json", node.to_string());
        self.call("kubectl create --filename node.json");
    }

    /// Waits for the scheduler's word on `count` pods.
    pub fn pods(&self, selector: &str, count: usize) -> Vec<Value> {
        let judged = || -> Vec<Value> {
            let list = self.call(&format!("kubectl get pods --output json --selector {selector}"));
            let list: Value = serde_json::from_str(&list).unwrap();
            let is_judged = |pod: &&Value| pod["status"]["conditions"].is_array();
            items(&list["items"]).filter(is_judged).cloned().collect()
        };
        wait_until("the scheduler has seen every pod", || judged().len() == count);
        judged()
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        let _gone = (self.process.kill(), self.process.wait());
    }
}

#[test]
#[ignore = "needs root, iproute2, helm, etcd and Kubernetes' servers"]
fn a_real_scheduler_places_a_job_on_every_node_with_all_the_gpus_that_it_has() {
    let cluster = ControlPlane::start();
    for (name, gpus) in [("dead", 0), ("short", 7), ("tray", 4), ("whole", 8), ("wide", 16)] {
        cluster.add_node(name, gpus);
    }
    std::os::unix::fs::symlink(in_repository("deploy/helm/rackqual"), cluster.site.path("chart"))
        .unwrap();
    let places = |release: &str, hosts: &str, flags: &str| {
        let nodes = cluster.site.call(&format!("fleet hosts {hosts} --format json")).stdout;
        cluster.site.write("nodes.json", nodes);
        cluster.call(&format!("helm install {release} ./chart --values nodes.json {flags}"));
        let jobs =
            format!("app.kubernetes.io/instance={release},app.kubernetes.io/component=active");
        let place = |pod: &Value| {
            format!("{} {}", pod["spec"]["nodeName"].as_str().unwrap_or("nowhere"), gpus_asked(pod))
        };
        let mut all: Vec<_> =
            cluster.pods(&jobs, hosts.split(',').count()).iter().map(place).collect();
        all.sort();
        all
    };
    let fixed = "--set active.fitToNode=false,passive.enabled=false";
    assert_eq!(places("fixed", "short,tray", fixed), ["nowhere 8"; 2]);
    assert_eq!(
        places("accept", "dead,short,tray,whole,wide,absent", ""),
        ["dead 0", "nowhere 4", "short 7", "tray 4", "whole 8", "wide 16"]
    );
    let watchers = cluster.pods("app.kubernetes.io/component=passive", 5);
    assert!(watchers.iter().all(|pod| pod["spec"]["nodeName"].is_string()));

    // The device plugin counts a GPU that it has found unhealthy only in the capacity.
    let patch = r#"--subresource=status --type=merge --patch={"status":{"capacity":{"nvidia.com/gpu":"8"}}}"#;
    for name in ["short", "tray"] {
        cluster.call(&format!("kubectl patch node {name} {patch}"));
    }
    cluster.call("kubectl label node tray nvidia.com/gpu.product=NVIDIA-H100-SHARED");
    for (host, expects_all) in [("short", true), ("tray", false), ("whole", false)] {
        places(host, host, "--set passive.enabled=false");
        let pod = &cluster.pods(&format!("app.kubernetes.io/instance={host}"), 1)[0];
        let mut flags = items(&pod["spec"]["containers"][0]["args"]);
        assert_eq!(flags.any(|flag| flag == "--set=expect.gpus=8"), expects_all, "{host}");
    }
}
