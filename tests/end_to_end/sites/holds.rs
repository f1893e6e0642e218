//! What becomes of a drained node after its test, with a script in the place of scontrol.

use serde_json::json;

use super::*;

const FAILED: &str = "rackqual: FAIL (simulated)";

/// A fleet's folder in which `n1` has had this passive run.
fn tested(flags: &str) -> Site {
    let site = Site::new();
    site.run(&format!("--simulate --profile passive {flags}"));
    fs::create_dir(site.path("out/slurm")).unwrap();
    site.write("out/fleet.json", r#"{"rackqual_fleet": 1, "nodes": [{"name": "n1"}]}"#);
    let mut charter: Value = fixture("ledger-v1.json").parse().unwrap();
    let settings = flags.split(' ').filter(|flag| flag.starts_with("--set="));
    charter["flags"] = ["--profile=passive", "--simulate"].into_iter().chain(settings).collect();
    (charter["orders"], charter["burn_in"]) = (json!({"plan": null}), json!({}));
    write_ours(&site, "run.json", &charter);
    install(&site, "sinfo", "echo 'all* up'");
    site
}

fn write_ours(site: &Site, name: &str, value: &Value) {
    let file = format!("out/slurm/{name}");
    site.write(&file, value.to_string());
    fs::set_permissions(site.path(&file), fs::Permissions::from_mode(0o644)).unwrap();
}

/// Ends a hold that had this reason. Gives what was said, and the update that Slurm was asked for.
fn end_hold(site: &Site, reason: &str, state_now: &str) -> (String, String) {
    let mut hold: Value = fixture("ledger-v1.held").parse().unwrap();
    (hold["reason"], hold["may_return"]) = (reason.into(), true.into());
    write_ours(site, "n1.held", &hold);
    let script = format!(
        "case $1 in update) echo \"$3 $4\" >update ;; esac\necho 'NodeName=n1 CPUTot=2 State={state_now}'"
    );
    install(site.write("update", ""), "scontrol", &script);
    let mut command = site.command("fleet run --rerun --out out");
    let said = finish(command.env("PATH", search_path(site)).env_remove("SLURM_JOB_ID")).stderr;
    (said, fs::read_to_string(site.path("update")).unwrap().trim().into())
}

#[test]
fn a_node_that_is_out_of_service_anew_keeps_its_old_reason_too() {
    let (site, wrong) = (tested(""), format!("{FAILED} gpu0 wrong-answer: once"));
    for (old, now, reason) in [
        ("fan", "DOWN Reason=Not responding", "fan; Not responding".into()),
        ("fan", "IDLE+DRAIN Reason=rackqual: FAIL", "fan; rackqual: FAIL".into()),
        (&wrong, "IDLE+DRAIN Reason=ticket 7", format!("ticket 7; {wrong}")),
    ] {
        assert_eq!(end_hold(&site, old, now).1, format!("State=DRAIN Reason={reason}"));
    }
    assert_eq!(end_hold(&site, "fan", "IDLE+DRAIN Reason=fan").1, "");
}

#[test]
fn a_node_is_returned_only_by_a_test_that_could_have_found_its_fault() {
    let (whole, blind) = (tested(""), tested("--set=host.chassis.tool=none"));
    let capped = tested("--fault power-capped@gpu2");
    let silent = tested("--set=host.chassis.timeout=1s --fault bmc-silent@board");
    for (site, finding, words) in [
        (&whole, "fan2 fan-failed: it reads 0", "n1: returned to service"),
        (&blind, "gpu0 remap-failed: a row", "n1: returned to service"),
        (&blind, "fan2 fan-failed: it reads 0", "host.chassis could not read fans"),
        (&silent, "gpu0 remap-failed and 1 more: a row", "warns of bmc-unread"),
        (&capped, "gpu2 power-limit-low: 400 W", "warns of power-limit-low"),
        (&whole, "gpu5 build-wrong: vbios", "only a plan with [build]"),
        (&whole, "node/scratch site-failed: test exited", "node.site did not test its part"),
        (&whole, "gpu0:gpu1,gpu0:gpu2...", "names no finding"),
    ] {
        let (said, update) = end_hold(site, &format!("{FAILED} {finding}"), "IDLE");
        assert_has(&said, words);
        assert_eq!(update.is_empty(), words.contains("returned"), "{finding}");
    }
    let by_nhc = format!("NHC: {FAILED} gpu0 remap-failed: a row");
    assert_has(&end_hold(&whole, &by_nhc, "IDLE").0, "n1: returned to service");
}

#[test]
fn a_folder_from_before_a_check_was_added_can_be_run_again() {
    let site = tested("");
    let header = |keys: &[&str]| {
        let mut header = site.events().remove(0);
        for key in keys {
            header
                .pointer_mut(key)
                .unwrap()
                .as_array_mut()
                .unwrap()
                .retain(|id| id != "node.config");
        }
        site.write("out/n1.jsonl", format!("{header}\n"));
        end_hold(&site, "fan", "DOWN").0
    };
    assert_has(&header(&["/plan/checks"]), "`checks` was");
    assert_has(&header(&["/known_checks"]), "n1: not started");
}
