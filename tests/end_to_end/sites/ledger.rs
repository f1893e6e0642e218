//! The stored plan and holds of format 1, with scripts that note down what Slurm would be asked.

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

fn resume(site: &Site) -> Finished {
    let mut command = site.command("fleet run --resume --out out --format json");
    finish(command.env("PATH", search_path(site)).env_remove("SLURM_JOB_ID"))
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
