//! Testing drained nodes on a real Slurm, and returning them to service.

use rustix::process::Signal;

use super::slurm::Cluster;
use super::*;

const SMALL: &str = "--profile quick --set deadline=1min --set simulate.platform=l40s-vm";

impl Cluster {
    fn drain(&self, node: &str, reason: &str) {
        let mut update = self.command("scontrol", &format!("update NodeName={node} State=DRAIN"));
        assert_eq!(finish(update.arg(format!("Reason={reason}"))).status, Some(0));
    }

    fn drain_by_hook(&self, node: &str) {
        let line =
            format!("hook health-check --drain --node={node} --simulate --fault remap-failed@gpu0");
        finish(&mut self.command(program(), &line));
        assert_has(&self.reason(node), "rackqual: FAIL");
    }

    fn reservations(&self) -> usize {
        self.call("scontrol", "--oneliner show reservations").matches("ReservationName=").count()
    }
}

#[test]
#[ignore = "needs root, iproute2 and Slurm"]
fn only_a_node_that_we_drained_and_that_passes_is_returned() {
    let nodes = ["n1", "n2", "n3", "n4", "n5"];
    let cluster = Cluster::start(Site::new(), &nodes);
    nodes[..2].iter().for_each(|node| cluster.drain_by_hook(node));
    cluster.drain("n3", "fan [2] State=IDLE, see ticket 7");
    cluster.drain("n4", "rackqual: FAIL gpu0 remap-failed: on real hardware");
    cluster.drain("n5", "rackqual: FAIL (simulated) gpu0/sm3 wrong-answer: once");
    let before = nodes.map(|node| cluster.reason(node));

    let left_alone = finish(&mut cluster.fleet_run(&format!("n[1-5] {SMALL}")));
    assert_has(&left_alone.stderr, "; --drained tests it");
    assert!(outcomes(&left_alone.report("inconclusive")).iter().all(|it| it.ends_with("unheard")));
    for (flags, words) in [("--profile passive", "under load"), ("--check gpu.hbm", "leaves out")] {
        let flags = format!("--rerun --drained --return-to-service {flags}");
        finish(&mut cluster.fleet_run(&flags)).assert_refused(words);
    }

    let tested = finish(&mut cluster.fleet_run("n1 --rerun --drained"));
    assert_has(&tested.stderr, "n1: passed, and stays drained");
    assert_eq!(cluster.reason("n1"), before[0]);

    let flags = "--rerun --drained --return-to-service --fault n2:remap-failed@gpu0";
    let returned = finish(&mut cluster.fleet_run(flags));
    assert_eq!(
        outcomes(&returned.report("fail")),
        ["n1 pass", "n2 fail", "n3 pass", "n4 pass", "n5 pass"]
    );
    for words in ["n1: returned to service", "did not drain it", "was simulated", "wrong data"] {
        assert_has(&returned.stderr, words);
    }
    let after = nodes.map(|node| cluster.reason(node));
    assert_eq!((&*after[0], &after[1..], cluster.reservations()), ("none", &before[1..], 0));
    assert_eq!(cluster.call("srun", "--nodelist=n1 --chdir=/ echo ran"), "ran");
}

#[test]
#[ignore = "needs root, iproute2 and Slurm"]
fn a_kill_lets_no_job_onto_a_drained_node_and_loses_no_reason() {
    let cluster = Cluster::start(Site::new(), &["n1", "n2"]);
    cluster.drain_by_hook("n1");
    cluster.drain("n2", "fan");
    let reason = cluster.reason("n1");
    let flags = format!("--drained {SMALL} --check node.stress --duration 24h");
    let running = Running(cluster.fleet_run(&flags).spawn().unwrap());
    cluster.wait_for_load_on("n1");
    running.signal(Signal::KILL);
    running.finish();
    cluster.call("scancel", "--nodelist=n1");
    wait_until("the job is gone", || cluster.call("squeue", "--noheader").is_empty());
    let other =
        finish(&mut cluster.command("srun", "--nodelist=n1 --immediate=2 --chdir=/ echo ran"));
    assert_eq!((&*other.stdout, cluster.reservations()), ("", 1));

    let running = Running(cluster.fleet_run("--resume").spawn().unwrap());
    wait_until("the run is resumed", || {
        let journal = fs::read_to_string(cluster.site.path("login/out/n1.jsonl"));
        journal.unwrap().contains(r#""event":"resume""#)
    });
    running.signal(Signal::INT);
    assert_eq!(outcomes(&running.finish().report("inconclusive")), ["n1 inconclusive"]);
    assert_eq!((cluster.reason("n1"), cluster.reservations()), (reason, 0));
}
