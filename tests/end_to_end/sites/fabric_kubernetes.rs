//! The chart's indexed Job. With no kubelet, its pods' commands are run here, on loopback.

use std::process::Stdio;

use super::fabric_agents::{Log, failures, write_key};
use super::kubernetes::{ControlPlane, collect, render};
use super::*;

const FABRIC: &str = "--values nodes.json --set fabric.enabled=true,passive.enabled=false";

/// Mounts the Job's volumes in the site. Its agents are simulated nodes, with the flags in `NODE.flags`.
fn mount(site: &Site, flags: &str) {
    let files =
        render(site, "ConfigMap", flags).into_iter().find(|it| it["data"]["nodes"].is_string());
    for folder in ["etc/rackqual", "etc/rackqual-job"] {
        fs::create_dir_all(site.path(folder)).unwrap();
    }
    for (name, contents) in files.unwrap()["data"].as_object().unwrap() {
        site.write(&format!("etc/rackqual/{name}"), text(contents));
    }
    let key = || text(&render(site, "Secret", flags)[0]["stringData"]["key"]).to_owned();
    assert_ne!(key(), key());
    write_key(site, "etc/rackqual-job/key", &key());
    let simulated = r#"[ "$2" != agent ] || set -- "$@" --simulate=1 --platform=gb200 $(cat "$NODE.flags" 2>/dev/null)"#;
    install(site, "rackqual", &format!("{simulated}\nexec {} \"$@\"", program().display()));
}

fn pod(site: &Site, job: &Value, index: u32, node: &str) -> Command {
    let rooted = |path: &str| path.replace("/etc/", "./etc/").replace("/var/", "./var/");
    let spec = &job["spec"]["template"]["spec"]["containers"][0];
    let mut command = Command::new("env");
    command.args(items(&spec["command"]).chain(items(&spec["args"])).map(text).map(rooted));
    for variable in items(&spec["env"]) {
        command.env(text(&variable["name"]), rooted(variable["value"].as_str().unwrap_or(node)));
    }
    command.env("JOB_COMPLETION_INDEX", index.to_string()).env("CONTROLLER", "127.0.0.1");
    command.env("PATH", search_path(site)).env("TMPDIR", site.path("")).current_dir(site.path(""));
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[test]
#[ignore = "needs helm and yq"]
fn the_first_pods_log_makes_the_report_though_one_pod_never_starts() {
    let site = Site::new();
    site.write("nodes.json", site.call("fleet hosts n[1-4] --format json").stdout);
    site.write("topology.conf", "SwitchName=s1 Nodes=n[1-4]\n")
        .write("n1.flags", "--fault=port-flaps@rail2");
    let port = std::net::UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let flags = format!(
        "{FABRIC} --set fabric.port={port},fabric.waitSeconds=15 --set-file fabric.topology=topology.conf \
         --set fabric.flags={{--profile=quick,--listen=127.0.0.1}}"
    );
    let [job] = &render(&site, "Job", &flags)[..] else { panic!("there is one Job") };
    mount(&site, &flags);

    let others = [(1, "n1"), (2, "n4")]
        .map(|(index, node)| Running(pod(&site, job, index, node).spawn().unwrap()));
    let log = Log(site.path("log"));
    let first = log.finish(log.start(&mut pod(&site, job, 0, "n2")));
    assert_eq!(first.status, Some(1), "{}", first.stderr);
    assert_eq!(others.map(|pod| pod.finish().status), [Some(0); 2]);

    collect(&site, &first.stderr, "--fabric n[1-4]").assert_refused("the log has no journal");
    for _ in 0..2 {
        let report = collect(&site, &first.stdout, "--fabric n[1-4]").report("fail");
        assert_eq!(outcomes(&report), ["n1 fail", "n2 pass", "n3 inconclusive", "n4 pass"]);
        assert_eq!(failures(&report), ["n1:port-flaps@rail2"]);
        assert_eq!(report.0["fleet"]["cables"][0]["far_end"]["switch"], "s1");
    }
    assert!(!site.path("out/fabric-2").exists());
}

#[test]
#[ignore = "needs root, iproute2, helm, etcd and Kubernetes' servers"]
fn a_real_scheduler_puts_one_pod_on_each_listed_node_and_the_service_names_the_first() {
    let cluster = ControlPlane::start();
    for (name, gpus) in [("a", 8), ("b", 4), ("unlisted", 8)] {
        cluster.add_node(name, gpus);
    }
    std::os::unix::fs::symlink(in_repository("deploy/helm/rackqual"), cluster.site.path("chart"))
        .unwrap();
    cluster
        .site
        .write("nodes.json", cluster.site.call("fleet hosts a,absent,b --format json").stdout);
    // Each pod asks for four GPUs, so two would fit on one node.
    cluster.call(&format!("helm install 1.accept ./chart {FABRIC}"));
    let place = |pod: &Value| pod["spec"]["nodeName"].as_str().unwrap_or("nowhere").to_owned();
    let mut places =
        Vec::from_iter(cluster.pods("app.kubernetes.io/name=rackqual", 3).iter().map(place));
    places.sort();
    assert_eq!(places, ["a", "b", "nowhere"]);

    let service = cluster.call("kubectl get service fabric-1-accept-1 --output json");
    let service: Value = serde_json::from_str(&service).unwrap();
    let labels = service["spec"]["selector"].as_object().unwrap().iter();
    let selector = Vec::from_iter(labels.map(|(key, value)| format!("{key}={}", text(value))));
    let controller = &cluster.pods(&selector.join(","), 1)[0];
    assert_ne!(place(controller), "nowhere");
    let variables = &controller["spec"]["containers"][0]["env"];
    let value = |name| items(variables).find(|it| it["name"] == name).map(|it| &it["value"]);
    assert_eq!(value("CONTROLLER"), Some(&service["metadata"]["name"]));
    assert!(value("JOB_COMPLETION_INDEX").is_some());
}
