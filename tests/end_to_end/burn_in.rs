//! `node.stress`: its phases, and taking it up again.

use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

const SHORT: &str = "--simulate --format json --gpu 0,1 --check node.* --duration 2s";

fn phases(site: &Site) -> usize {
    site.journal().matches(r#""event":"phase""#).count()
}

fn start(site: &Site, flags: &str, after_phases: usize) -> Running {
    let run = Running(site.run_command(flags).spawn().unwrap());
    wait_until("the burn-in is under way", || phases(site) >= after_phases);
    run
}

fn stopped(flags: &str, signal: Signal) -> Site {
    let site = Site::new();
    let run = start(&site, flags, 4);
    run.signal(signal);
    run.finish();
    site
}

fn seconds_counted(site: &Site) -> f64 {
    site.events()
        .iter()
        .filter(|event| event["event"] == "phase")
        .map(|phase| number(&phase["seconds"]))
        .sum()
}

#[test]
fn parts_are_loaded_alone_and_then_together_in_a_stagger() {
    let site = Site::new();
    let report = site
        .run("--simulate --format json --gpu 0,1 --profile burn-in --duration 2s")
        .report("pass");
    assert_eq!(report.findings().count(), 0);
    for (device, share) in [("gpu1", 0.9), ("dpu0", 0.75), ("nic0", 0.75)] {
        assert!(
            (number(&report.metric(device, "burn_in_seconds").unwrap()["value"]) - 2.0 * share)
                .abs()
                < 1e-6
        );
    }
    assert!(number(&report.metric("nic0", "burn_in_frames").unwrap()["value"]) > 0.0);
    assert_eq!(report.result("gpu.memory", "gpu0")["status"], "pass");

    let events = site.events();
    let phases = events.iter().filter(|event| event["event"] == "phase").take(6);
    let members = |phase: &serde_json::Value| {
        items(&phase["loaded"]).map(|part| text(&part[0])).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        phases.map(members).collect::<Vec<_>>(),
        ["gpu0 gpu1", "gpu0 gpu1", "gpu0 gpu1", "dpu0", "nic0", "gpu0 gpu1 dpu0 nic0 node"]
    );
    let delays: Vec<f64> = events
        .iter()
        .filter(|event| event["attempt"] == 6)
        .filter_map(|start| {
            start["job"]["work"]["stress_and_units"]["stress"]["delay_seconds"].as_f64()
        })
        .collect();
    assert!(delays.contains(&0.0) && delays.iter().sum::<f64>() > 0.0, "{delays:?}");
    assert_eq!(site.call("report out --format json").report("pass").0, report.0);
}

#[test]
fn each_kind_of_part_can_fail_while_the_rest_go_on() {
    let flags = SHORT.replace("0,1", "0,1,2")
        + " --fault wrong-under-load@gpu1,link-corrupt@gpu2,eu-corrupt@dpu0,packet-loss@nic0";
    let report = Site::new().run(&flags).report("fail");
    let blames: Vec<String> =
        report.blames().iter().map(|blame| blame.split('/').next().unwrap().into()).collect();
    assert_eq!(
        blames,
        ["eu-corrupt@dpu0", "link-miscompare@gpu2", "packet-loss@nic0", "wrong-answer@gpu1"]
    );
    assert_eq!(report.result("node.stress", "gpu0")["status"], "pass");
}

#[test]
fn it_is_reported_mid_run_and_resumed_after_each_kind_of_stop() {
    let (site, flags) = (Site::new(), format!("{SHORT} --resume"));
    for (stop, signal) in [Signal::KILL, Signal::TERM, Signal::KILL].into_iter().enumerate() {
        let run = start(&site, &flags, 2 + stop * 4);
        run.signal(Signal::STOP);
        let so_far = site.call("report out --format json").report("inconclusive");
        assert!(
            text(&so_far.result("node.stress", "gpu0")["findings"][0]["message"]).contains("to go")
        );
        site.run(&flags).assert_refused("another rackqual is still writing");
        run.signal(signal);
        run.signal(Signal::CONT);
        run.finish();
        site.write("out/n1.jsonl", site.journal() + r#"{"at":1.5,"eve"#);
    }
    let report = site.run(&flags).report("pass");
    assert_eq!(report.blames(), ["resumed@node"]);
    assert!((seconds_counted(&site) - 2.0).abs() < 1e-9);

    let finished = site.journal();
    assert_eq!(site.run(&flags).report("pass").0, report.0);
    assert_eq!(site.journal(), finished);
}

#[test]
fn a_failure_outlasts_a_resume_even_if_the_fault_has_gone() {
    let flags = SHORT.replace("0,1", "0,1,2");
    let site =
        stopped(&format!("{flags} --fault wrong-under-load@gpu1,remap-pending@gpu0"), Signal::KILL);
    let blames = site.run(&format!("{flags} --resume")).report("fail").blames();
    assert!(
        blames[0] == "remap-pending@gpu0" && blames[2].starts_with("wrong-answer@gpu1/sm"),
        "{blames:?}"
    );
}

#[test]
fn a_gpu_that_missed_some_of_the_load_does_not_pass() {
    let site = stopped(&format!("{SHORT} --fault in-use@gpu1"), Signal::TERM);
    let report = site.run(&format!("{SHORT} --resume")).report("inconclusive");
    assert_eq!(report.blames(), ["not-finished@gpu1", "resumed@node"]);
}

#[test]
fn a_restart_is_a_warning_that_names_what_was_running() {
    let site = stopped(SHORT, Signal::KILL);
    let journal = site.journal();
    let cut = journal.rfind(r#""event":"start""#).unwrap();
    let cut = cut + journal[cut..].find('\n').unwrap();
    site.write("out/n1.jsonl", journal[..cut].replace(r#""boot":""#, r#""boot":"earlier"#));
    let report = site.run(&format!("{SHORT} --resume")).report("pass");
    assert!(
        report.message("rebooted").contains("without warning, during "),
        "{}",
        report.message("rebooted")
    );
}

#[test]
fn a_changed_plan_or_part_is_refused_and_the_journal_is_untouched() {
    let site = stopped(&format!("{SHORT} --seed 3"), Signal::TERM);
    let journal = site.journal();
    for (saved, flags, words) in [
        (journal.clone(), SHORT.replace("2s", "3s"), "`duration` was `2s`, and is now `3s`"),
        (journal.clone(), format!("{SHORT} --set gpu.stress.hottest=99"), "was not set"),
        (journal.clone(), format!("{SHORT} --seed 4"), "its seed was 3"),
        (journal.clone(), SHORT.replace("--simulate", ""), "it was simulated"),
        (journal.clone(), SHORT.replace("0,1", "0"), "not selected"),
        (journal.replace("SIM", "OLD"), SHORT.into(), "gpu0 was serial OLD"),
    ] {
        site.write("out/n1.jsonl", &saved).run(&format!("{flags} --resume")).assert_refused(words);
        assert_eq!(site.journal(), saved);
    }
    let before = phases(&site);
    let report = site
        .write("out/n1.jsonl", journal.replace("SIM0100", "OLD0100"))
        .run(&format!("{SHORT} --resume"))
        .report("inconclusive");
    assert!(
        report
            .findings()
            .any(|finding| text(&finding["message"]).contains("the serial of dpu0 was OLD0100"))
    );
    assert_eq!(phases(&site), before);
    site.call("run --simulate --resume").assert_refused("--out");
}

#[test]
fn any_run_goes_on_from_wherever_its_journal_was_cut() {
    const FLAGS: &str = "--simulate --format json --profile quick --gpu 0,1 --seed 1 --resume";
    let site = Site::new();
    site.run(FLAGS).report("pass");
    // Readings are taken afresh.
    let finished_work = || {
        let events = site.events();
        let is_work = |start: &&serde_json::Value| {
            start["event"] == "start" && !start["job"]["work"].to_string().contains("\"read_")
        };
        let work = Vec::from_iter(events.iter().filter(is_work).map(|start| &start["id"]));
        events.iter().filter(|it| it["event"] == "finish" && work.contains(&&it["id"])).count()
    };
    let (whole, jobs) = (site.journal(), finished_work());
    for length in (whole.find('\n').unwrap()..whole.len() - 2).step_by(whole.len() / 8) {
        let report = site.write("out/n1.jsonl", &whole[..length]).run(FLAGS).report("pass");
        assert_eq!(
            report.results().filter(|result| result["check"] != "node.inventory").count(),
            SIMULATED_RESULTS - 6 * 12
        );
        // Only the DPU's counters, and the other end of some traffic, may be done twice.
        assert!(finished_work() <= jobs + 3);
    }
}

#[test]
fn durations_are_checked_against_what_they_are_for() {
    simulate("--profile burn-in --duration 100days").assert_refused("1s to 60 days");
    simulate("--duration 72h").assert_refused("1ms to 24 hours");
    let report = simulate("--check gpu.stress --gpu 0 --duration 1h").report("pass");
    let seconds = number(&report.metric("gpu0", "stress_seconds").unwrap()["value"]);
    assert!(
        Duration::from_secs_f64(seconds).abs_diff(Duration::from_secs(3600))
            < Duration::from_secs(1)
    );
}
