//! The stored plan and holds of format 1, with scripts that note down what Slurm would be asked.

use rustix::process::Signal;
use serde_json::json;

use super::*;

const SCONTROL: &str = r#"echo "scontrol $*" >>asked
case "$*" in
*"show node"*) echo "NodeName=n1 CPUTot=2 State=IDLE+MAINTENANCE Partitions=all" ;;
*"show reservations"*) grep -q "scontrol delete" asked || echo ReservationName=rackqual-0a1b2c3d4e5f6071 ;;
esac"#;

fn stored_run() -> Site {
    let site = Site::new();
    fs::create_dir_all(site.path("out/slurm")).unwrap();
    site.write("out/fleet.json", r#"{"rackqual_fleet": 1, "nodes": [{"name": "n1"}]}"#);
    for (name, file) in [("json", "out/slurm/run.json"), ("held", "out/slurm/n1.held")] {
        site.write(file, fixture(&format!("ledger-v1.{name}")));
        fs::set_permissions(site.path(file), fs::Permissions::from_mode(0o644)).unwrap();
    }
    install(&site, "scontrol", SCONTROL);
    install(&site, "sinfo", "echo 'all* up'");
    install(&site, "squeue", "");
    install(
        &site,
        "sbatch",
        r#"echo "sbatch $*" >>asked; for last; do :; done; cat "$last" >>asked; echo full >&2; exit 1"#,
    );
    site
}

fn fleet_run(site: &Site, flags: &str) -> Command {
    let mut command = site.command(&format!("fleet run --out out --format json {flags}"));
    command.env("PATH", search_path(site)).env_remove("SLURM_JOB_ID");
    command
}

fn resume(site: &Site) -> Finished {
    finish(&mut fleet_run(site, "--resume"))
}

fn edit_charter(site: &Site, edit: impl FnOnce(&mut Value)) {
    let mut charter: Value = fixture("ledger-v1.json").parse().unwrap();
    edit(&mut charter);
    site.write("out/slurm/run.json", charter.to_string());
    fs::remove_file(site.path("out/slurm/n1.held")).unwrap();
}

#[test]
fn a_job_is_made_from_it_and_its_node_is_drained_again() {
    let site = stored_run();
    let resumed = resume(&site);
    assert_eq!(outcomes(&resumed.report("inconclusive")), ["n1 unheard"]);
    assert_has(&resumed.stderr, "n1: not started: sbatch failed: full");
    let asked = fs::read_to_string(site.path("asked")).unwrap();
    for words in [
        "--time=82 --account=lab --reservation=rackqual-0a1b2c3d4e5f6071 --job-name=rackqual-d82b564813961540",
        "/scratch/rackqual-d82b564813961540-0",
        "--seed=1338854208",
        "scontrol update NodeName=n1 State=DRAIN Reason=fan",
        "scontrol delete ReservationName=rackqual-0a1b2c3d4e5f6071",
    ] {
        assert_has(&asked, words);
    }
    assert!(!site.path("out/slurm/n1.held").exists());
}

#[test]
fn one_that_is_newer_damaged_or_open_to_others_is_refused() {
    let site = stored_run();
    fs::set_permissions(site.path("out/slurm/run.json"), fs::Permissions::from_mode(0o664))
        .unwrap();
    resume(&site).assert_refused("others can write it");
    site.write("out/slurm/run.json", r#"{"rackqual_ledger": 2}"#);
    resume(&site).assert_refused("it is format 2");
    site.write("out/slurm/run.json", "{");
    resume(&site).assert_refused("cannot read out/slurm/run.json");
    assert!(!site.path("asked").exists());
}

#[test]
fn a_rerun_keeps_the_stored_baseline_unless_it_is_given_another() {
    let (site, old) = (stored_run(), r#"{"rackqual_baseline":1,"groups":[]}"#);
    edit_charter(&site, |charter| {
        (charter["orders"]["baseline"], charter["burn_in"]) = (old.into(), json!({}));
    });
    site.write("new.json", fixture("baseline-v1.json"));
    let stored = |run: u32, flags: &str| -> Value {
        finish(&mut fleet_run(&site, &format!("--rerun {flags}"))).report("inconclusive");
        site.write(&format!("out/run-{run}/slurm/n1.collected"), "");
        let charter = fs::read_to_string(site.path(&format!("out/run-{run}/slurm/run.json")));
        charter.unwrap().parse().unwrap()
    };
    let spelt_out = stored(2, "--simulate --check node.stress");
    assert_eq!(spelt_out["orders"]["baseline"], old);
    let anew = stored(3, "--baseline new.json");
    assert_has(text(&anew["orders"]["baseline"]), "hardware");
    assert_eq!(anew["flags"], spelt_out["flags"]);
}

#[test]
fn nodes_that_were_never_submitted_are_not_said_to_go_on() {
    let site = stored_run();
    edit_charter(&site, |charter| charter["burn_in"]["n2"] = json!([]));
    site.write(
        "out/fleet.json",
        r#"{"rackqual_fleet": 1, "nodes": [{"name": "n1"}, {"name": "n2"}]}"#,
    );
    install(
        &site,
        "scontrol",
        "for n in 1 2; do echo NodeName=n$n CPUTot=2 State=IDLE Partitions=all; done",
    );
    install(&site, "sbatch", "echo 7 PENDING n1 >queue");
    install(&site, "squeue", "cat queue || true");
    let running = Running(fleet_run(&site, "--resume --parallel 1").spawn().unwrap());
    wait_until("the first is submitted", || site.path("queue").exists());
    running.signal(Signal::TERM);
    let said = running.finish().stderr;
    assert_has(&said, "goes on without us on n1. ");
    assert_has(&said, "No job has been submitted for n2. ");
}

#[test]
fn a_job_that_nobody_follows_puts_its_journal_in_a_shared_folder_as_it_goes() {
    let site = stored_run();
    let assignment = json!({
        "node": "n1",
        "flags": ["--simulate", "--check=gpu.memory", "--gpu=0", "--set=gpu.memory.tests=bit-fade"],
        "orders": {"plan": null},
        "has_begun": false,
        "home": [site.path("out"), "d82b564813961540"],
    });
    fs::create_dir(site.path("node")).unwrap();
    site.write("node/assignment.json", assignment.to_string());
    let keeper =
        Running(site.command("fleet keep").current_dir(site.path("node")).spawn().unwrap());
    wait_until("the test's start is delivered", || site.journal().contains("free_memory_covered"));
    assert!(!site.journal().contains(r#""event":"end""#));
    keeper.signal(Signal::TERM);
    keeper.finish();
    assert_eq!(site.journal(), fs::read_to_string(site.path("node/n1.jsonl")).unwrap());
}
