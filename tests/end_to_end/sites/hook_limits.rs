//! A hook answers whatever blocks or is missing. Each thing that blocks here does so for ever.

use rustix::fs::{CWD, Mode, mkfifoat};

use super::hooks::{FAULTY, hook};
use super::*;

fn fifo(site: &Site, name: &str) {
    mkfifoat(CWD, site.path(name), Mode::RWXU).unwrap();
}

#[test]
fn a_plan_or_a_journal_that_never_opens_gives_no_verdict() {
    let site = Site::new();
    fs::create_dir(site.path("runs")).unwrap();
    fifo(&site, "plan.toml");
    fifo(&site, "runs/n1.jsonl");
    for (flags, words) in [
        ("--simulate --plan plan.toml --timeout 1s", "no verdict within 1s"),
        ("--cached runs/n1.jsonl --timeout 1s", "no verdict within 1s"),
        ("--cached runs --timeout 5min", "runs/n1.jsonl: not read: it is not a plain file"),
    ] {
        let answer = finish(&mut hook(&site, &format!("prolog --drain --node n1 {flags}")));
        assert_eq!(
            (answer.status, answer.stdout),
            (Some(0), format!("UNKNOWN rackqual: {words}\n"))
        );
    }
}

#[test]
fn an_scontrol_that_never_answers_costs_neither_the_verdict_nor_the_status() {
    let site = Site::new();
    site.run(&format!("--profile passive {FAULTY}"));
    fifo(&site, "never");
    install(&site, "scontrol", "read -r line <never");
    let answer = finish(&mut hook(&site, "prolog --drain --node n1 --cached out --timeout 5s"));
    assert_eq!(answer.status, Some(1));
    assert_has(&answer.stdout, "gpu3 remap-failed");
    assert_has(&answer.stderr, "cannot drain n1: scontrol gave no answer within");
}

#[test]
fn a_tmpdir_that_takes_no_file_hides_no_failure() {
    let site = Site::new();
    // Root may write to a read-only folder, but to neither of these.
    for folder in [site.path("absent"), "/proc".into()] {
        let line = format!("nhc --drain --timeout 5min {FAULTY}");
        let answer = finish(hook(&site, &line).env("TMPDIR", folder));
        assert_eq!(answer.status, Some(1), "{}", answer.stdout);
        assert_has(&answer.stdout, "gpu3 remap-failed");
    }
}

#[test]
fn a_node_with_no_driver_is_drained_on_request() {
    let site = Site::new();
    let header = fixture("journal-v1-real.jsonl").lines().next().unwrap().to_owned();
    let events = r#"{"at":0.1,"event":"unavailable","reason":{"no_driver":"libcuda is missing"}}
{"at":0.1,"event":"end","stopped":null}"#;
    site.write("h100.jsonl", format!("{header}\n{events}\n"));
    let shown = "echo NodeName=h100 CPUTot=8 State=IDLE; echo \"$*\" >>asked";
    install(&site, "scontrol", shown);
    let line = "prolog --drain --node h100 --cached h100.jsonl --max-age 1000years --timeout 5min";
    let call = |flags: &str| finish(&mut hook(&site, &format!("{line} {flags}")));
    assert!(call("").status == Some(0) && !site.path("asked").exists());
    assert_has(&call("--fail-on no-drivr").stdout, "the nearest is `no-driver`");
    assert_eq!(call("--fail-on no-gpu,no-driver").status, Some(1));
    let asked = fs::read_to_string(site.path("asked")).unwrap();
    assert_has(&asked, "State=DRAIN Reason=rackqual: FAIL node no-driver: no usable NVIDIA driver");
}

#[test]
fn a_drains_reason_is_short_and_has_the_part_and_the_evidence_but_no_advice() {
    let site = Site::new();
    install(&site, "scontrol", "echo NodeName=n1 CPUTot=8 State=IDLE; echo \"$4\" >reason");
    let say = |caller| {
        finish(&mut hook(&site, &format!("{caller} --drain --node n1 --timeout 5min {FAULTY}")))
    };
    assert_has(&say("prolog").stdout, ". Next: Take the GPU out of service");
    for reason in [fs::read_to_string(site.path("reason")).unwrap(), say("nhc").stdout] {
        assert_has(&reason, "gpu3 remap-failed: NVML says that a row could not be remapped");
        assert!(reason.len() < 130 && !reason.contains("Next"), "{reason}");
    }
}

#[test]
fn a_warning_fails_a_live_hook_on_request() {
    let line = "nhc --drain --timeout 5min --simulate --fault power-capped@gpu2";
    let status = |flags| finish(&mut hook(&Site::new(), &format!("{line} {flags}"))).status;
    assert_eq!(["", "--fail-on power-limit-low"].map(status), [Some(0), Some(1)]);
}

#[test]
fn a_drains_reason_has_wrong_data_first_and_room_for_its_code() {
    let site = Site::new();
    let faults = "--fault slow-hbm@gpu0,core-wrong@cpu3";
    site.run(&format!("--simulate --profile quick --gpu 0 --check gpu.hbm,host.cpu {faults}"));
    let line =
        |flags: &str| finish(&mut hook(&site, &format!("nhc --timeout 5min {flags}"))).stdout;
    assert_has(&line("--node n1 --cached out"), "(simulated) cpu3 cpu-wrong-answer and 1 more");
    assert_has(&line("--simulate --fault ecc-off@all --fail-on ecc-off"), "gpu2,+5 ecc-off");
}
