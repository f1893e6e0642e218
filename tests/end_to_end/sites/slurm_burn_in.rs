//! A burn-in on a real Slurm, whose login node and compute nodes die under it.

use rustix::process::{Signal, kill_process};

use super::slurm::Cluster;
use super::*;

const BURN_IN: &str = "--check node.stress --set deadline=1min --set simulate.platform=l40s-vm";

impl Cluster {
    fn journal(&self, node: &str) -> String {
        fs::read_to_string(self.site.path(&format!("login/out/{node}.jsonl"))).unwrap_or_default()
    }

    /// Each as its node and state.
    fn jobs(&self) -> Vec<String> {
        let queue = self.call("squeue", "--noheader --sort=n --format=%n:%T");
        queue.lines().map(Into::into).collect()
    }

    fn wait_for_an_empty_queue(&self) {
        // Each wait has its own limit, and several jobs may be sharing two cores.
        for left in (0..self.jobs().len()).rev() {
            wait_until("a job ends", || self.jobs().len() <= left);
        }
    }

    fn spawn(&self, flags: &str) -> Running {
        Running(self.fleet_run(flags).spawn().unwrap())
    }
}

#[test]
#[ignore = "needs root, iproute2 and Slurm"]
fn no_node_loses_its_run_when_the_login_node_dies() {
    let nodes = ["n1", "n2", "n3", "a;b"];
    let cluster = Cluster::start(Site::new(), &nodes);
    // The nodes see neither this program nor the fleet's folder.
    cluster.call("cp", &format!("{} rackqual", program().display()));
    let line = format!(
        "fleet run n[1-3],a;b --simulate --out out --scratch {} {BURN_IN} --duration 15s --fault n2:wrong-under-load@gpu0",
        cluster.site.path("local").display()
    );
    let first = Running(cluster.command("./rackqual", &line).spawn().unwrap());
    nodes.iter().for_each(|node| cluster.wait_for_load_on(node));
    let sruns = first.workers();
    first.signal(Signal::KILL);
    for srun in sruns {
        let _it_may_have_gone = kill_process(srun, Signal::KILL);
    }
    first.finish();
    finish(&mut cluster.command(program(), &line)).assert_refused("--resume");

    cluster.wait_for_an_empty_queue();
    let joined =
        finish(&mut cluster.command(program(), "fleet run --rerun --out out --format json"));
    assert_eq!(outcomes(&joined.report("fail")), ["a;b pass", "n1 pass", "n2 fail", "n3 pass"]);
    assert!(nodes.iter().all(|node| !cluster.journal(node).contains(r#""event":"resume""#)));
    assert!(!cluster.site.path("login/out/run-2").exists());
    cluster.wait_for_an_empty_queue();
    assert_eq!([1, 2, 3, 4].map(|number| cluster.leftovers(number)), [0; 4]);
    assert_has(&finish(&mut cluster.fleet_run("--resume")).stderr, "has finished already");
}

#[test]
#[ignore = "needs root, iproute2 and Slurm"]
fn it_goes_on_after_a_hangup_a_restart_and_a_stop() {
    let_children_hear_hangups();
    let cluster = Cluster::start(Site::new(), &["n1"]);
    let resumes = || cluster.journal("n1").matches(r#""event":"resume""#).count();
    let first = cluster.spawn(&format!("n1 --resume {BURN_IN} --duration 24h"));
    cluster.wait_for_load_on("n1");
    assert_has(
        &finish(&mut cluster.fleet_run("--resume")).stderr,
        "Another fleet run is following n1",
    );
    first.signal(Signal::HUP);
    let left = first.finish();
    left.report("inconclusive");
    assert_has(&left.stderr, "To join it: rackqual fleet run --resume --out out");
    assert_eq!(cluster.jobs(), ["n1:RUNNING"]);
    finish(&mut cluster.fleet_run("--resume --profile burn-in")).assert_refused("`profile` was");

    let (before, second) = (cluster.journal("n1"), cluster.spawn("--resume --silence 10s"));
    wait_until("more of it comes", || cluster.journal("n1").len() > before.len());
    assert_eq!(resumes(), 0);
    // The node has no disk, so it comes back with nothing.
    cluster.cut_power(1);
    cluster.call("scontrol", "update NodeName=n1 State=DOWN Reason=power");
    cluster.restart_empty(1);
    // Slurm keeps trying to tell the node to end the job, which would end its second start instead.
    wait_until("Slurm has told the node", || {
        let statistics = cluster.call("sdiag", "--all");
        statistics.lines().any(|line| line.split_whitespace().eq(["Agent", "count:", "0"]))
    });
    cluster.call("scontrol", "update NodeName=n1 State=RESUME");
    wait_until("Slurm requeues the job", || cluster.jobs() == ["n1:PENDING"]);
    let job = cluster.call("squeue", "--noheader --format=%i");
    wait_until("the run is resumed", || {
        // Slurm would wait two minutes, and two more if it found the node not yet ready.
        if cluster.jobs() == ["n1:PENDING"] {
            finish(&mut cluster.command("scontrol", &format!("update JobId={job} StartTime=now")));
        }
        resumes() == 1
    });

    second.signal(Signal::INT);
    second.finish().report("inconclusive");
    assert_has(cluster.journal("n1").lines().last().unwrap(), "it was interrupted");
    cluster.wait_for_an_empty_queue();
    assert_eq!(cluster.leftovers(1), 0);

    let third = cluster.spawn("--resume");
    wait_until("the run is resumed again", || resumes() == 2);
    cluster.call("scancel", "--nodelist=n1");
    let cancelled = third.finish();
    assert_has(&cancelled.stderr, "n1: lost: its job has ended");
    assert!(items(&cancelled.report("inconclusive").0["fleet"]["damaged"]).next().is_none());
    assert!(cluster.journal("n1").starts_with(&before));
}

#[test]
#[ignore = "needs root, iproute2 and Slurm"]
fn with_a_shared_folder_even_a_queued_job_needs_no_login_node() {
    let cluster = Cluster::start(Site::new(), &["n1"]);
    cluster
        .call("sbatch", "--job-name=other --nodelist=n1 --output=/dev/null --wrap=sleep${IFS}600");
    cluster.site.write("login/it's.toml", "# A plan's \"quotes\" and $HOME\nduration = '2s'\n");
    let [out, local] =
        ["shared", "local"].map(|name| cluster.site.path(name).display().to_string());
    let line =
        format!("fleet run n1 --simulate {BURN_IN} --plan it's.toml --out {out} --scratch {local}");
    let running = Running(cluster.command(program(), &line).spawn().unwrap());
    wait_until("ours is queued", || cluster.jobs().len() == 2);
    running.signal(Signal::KILL);
    running.finish();
    cluster.call("scancel", "--name=other");
    cluster.wait_for_an_empty_queue();
    let report = cluster.site.call("report shared --format json").report("pass");
    assert!(items(&report.0["fleet"]["unread"]).next().is_none());
    assert_eq!(cluster.leftovers(1), 0);
}
