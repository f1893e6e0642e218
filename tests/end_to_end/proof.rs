//! No pass without a measurement, and no blame without proof.

use crate::support::*;

fn on_first(count: usize, fault: &str) -> String {
    (0..count).map(|gpu| format!(" --fault {}", fault.replace('#', &gpu.to_string()))).collect()
}

fn first(count: usize, code: &str) -> Vec<String> {
    (0..count).map(|gpu| format!("{code}@gpu{gpu}")).collect()
}

fn rejudged(site: &Site, edit: impl Fn(&str) -> String) -> Finished {
    site.write("edited.jsonl", edit(&site.journal())).call("report edited.jsonl --format json")
}

#[test]
fn slow_gpus_fail_however_many_they_are() {
    for count in [5, 8] {
        let flags = on_first(count, "slow-compute@gpu#=90%");
        let report = simulate(&format!("--profile quick --check gpu.stress{flags}")).report("fail");
        assert_eq!(report.blames(), first(count, "slow-compute"));
        assert_eq!(report.message("slow-compute").contains("what they share"), count == 8);
    }
    let flags = on_first(6, "peer-slow@gpu#=15%");
    let report = simulate(&format!("--profile quick --check gpu.peer-copy{flags}")).report("fail");
    assert_eq!(report.blames(), first(6, "nvlink-slow"));
}

#[test]
fn a_model_with_no_measured_figure_has_a_loose_floor_and_a_warning_above_it() {
    let site = Site::new();
    site.run("--simulate --profile quick --gpu 0 --check gpu.hbm --fault slow-hbm@gpu0=24%");
    let other = |journal: &str| journal.replace("Simulated H100", "NVIDIA X1");
    assert_eq!(rejudged(&site, other).report("pass").blames(), ["near-floor@gpu0"]);

    // With more SMs, each must have done less of the work.
    let site = Site::new();
    site.run("--simulate --format json --profile quick --gpu 0 --check gpu.stress").report("pass");
    let with_sms =
        |sms: &'static str| move |journal: &str| other(journal).replace("\"sm_count\":132", sms);
    assert_eq!(
        rejudged(&site, with_sms("\"sm_count\":265")).report("pass").blames(),
        ["near-floor@gpu0"]
    );
    assert_eq!(
        rejudged(&site, with_sms("\"sm_count\":660")).report("fail").blames(),
        ["slow-compute@gpu0"]
    );
}

#[test]
fn missing_nvlinks_fail_however_many_gpus_lack_them() {
    for checks in ["--profile passive", "--profile quick --check gpu.peer-copy"] {
        let run = |count| simulate(&(checks.to_owned() + &on_first(count, "nvlink-down@gpu#")));
        assert_eq!(run(5).report("fail").blames(), first(5, "nvlink-down"));
        assert_eq!(run(8).report("fail").blames(), ["nvlink-down@baseboard"]);
    }
}

#[test]
fn a_passive_run_judges_what_it_can_and_names_the_rest() {
    let passive = |flags| simulate(&format!("--profile passive --gpu 0 {flags}"));
    for (flags, blame) in [
        ("--set expect.dpus=2", "dpu-missing@node"),
        ("--set expect.pcie_generation=6", "link-downgraded@gpu0"),
        ("--set expect.nvlinks=18 --set simulate.shape=bridged", "nvlink-down@gpu0"),
        ("--set limits.nvlinks_up=18 --set simulate.shape=pcie", "nvlink-down@gpu0"),
    ] {
        assert!(passive(flags).report("fail").blames().contains(&blame.into()), "{flags}");
    }
    let judged = passive("--set expect.dpus=1 --set expect.nvlinks=18").report("pass");
    assert_eq!(judged.blames(), [""; 0]);
    let report =
        passive("--set expect.dpa_units=190 --set expect.pcie_generation=5").report("pass");
    let named = "this run could not check expect.pcie_generation, expect.dpa_units";
    assert_eq!(report.message("unchecked"), named);
}

#[test]
fn a_limit_on_what_was_not_measured_is_inconclusive() {
    let stress = |flags| simulate(&format!("--gpu 0 --check gpu.stress {flags}"));
    let report = stress("--profile quick --set limits.cublas_bf16_rate=9000TFLOP/s");
    assert_eq!(report.report("inconclusive").blames(), ["limit-unmeasured@node"]);
    stress("--profile quick --set limits.*_bf16_rate=500TFLOP/s").report("pass");
    // Its check was not chosen.
    stress("--profile quick --set limits.device_local_copy=9000GB/s").report("pass");
}

#[test]
fn counters_that_cannot_be_read_are_a_warning_unless_the_plan_requires_them() {
    let flags = "--profile passive --fault counters-hidden@gpu2";
    let report = simulate(flags).report("pass");
    assert_eq!(report.blames(), ["counters-unread@gpu2"]);
    assert!(report.message("counters-unread").contains("ecc_uncorrected_errors and nvlink_errors"));
    let required = simulate(&format!("{flags} --set limits.ecc_uncorrected_errors=0"));
    let blames = ["counters-unread@gpu2", "limit-unmeasured@gpu2"];
    assert_eq!(required.report("inconclusive").blames(), blames);
}

#[test]
fn a_kernel_log_that_cannot_be_read_is_a_warning_with_its_remedy() {
    let site = Site::new();
    site.run("--simulate --profile passive");
    let report = rejudged(&site, |journal| journal.replace("next_line", "other")).report("pass");
    assert_eq!(report.blames(), ["log-unread@node"]);
    assert!(text(&report.result("node.health", "node")["remedy"]).contains("CAP_SYSLOG"));
}

#[test]
fn every_format_says_what_was_skipped_or_unreadable() {
    let site = Site::new();
    let flags = "--simulate --profile quick --gpu 0 --check node.health,gpu.peer-copy";
    let run = site.run(&format!("{flags} --set simulate.shape=pcie"));
    assert!(run.stdout.contains("(checks skipped: 1; signals unknown: 2)"), "{}", run.stdout);
    for format in ["text", "json", "csv", "junit", "ocp", "prometheus"] {
        let report = site.call(&format!("report out --format {format}")).stdout;
        for words in ["only one GPU is under test", "nvlink_errors", "NVLink signals need"] {
            assert!(report.contains(words), "{format} lacks `{words}`");
        }
    }
}

#[test]
fn a_limit_far_under_the_default_is_questioned() {
    for limit in ["0.85%", "1600MB/s"] {
        let flags =
            format!("--profile quick --gpu 0 --check gpu.hbm --set limits.device_local_*={limit}");
        assert_eq!(simulate(&flags).report("pass").blames(), ["limit-lax@gpu0"]);
        let slow = simulate(&format!("{flags} --fault slow-hbm@gpu0=60%")).report("inconclusive");
        assert_eq!(slow.blames(), ["limit-doubted@gpu0"]);
    }
}

#[test]
fn other_users_and_settings_are_ruled_out_whichever_checks_were_chosen() {
    for (check, fault, code) in [
        ("gpu.stress", "power-capped", "slow-by-configuration"),
        ("gpu.stress", "clocks-locked", "slow-by-configuration"),
        ("gpu.stress", "tenant-arrives", "gpu-in-use"),
        ("gpu.hbm", "tenant-arrives", "gpu-in-use"),
    ] {
        let run =
            simulate(&format!("--profile quick --gpu 1,2 --check {check} --fault {fault}@gpu2"));
        assert_eq!(run.report("inconclusive").blames(), [format!("{code}@gpu2")], "{fault}");
    }
}

#[test]
fn a_slow_link_is_not_blamed_while_the_host_may_be_the_limit() {
    let site = Site::new();
    let flags = "--simulate --format json --profile quick --gpu 0 --check gpu.host-copy";
    let report = site.run(&format!("{flags} --fault slow-link@gpu0=27%")).report("fail");
    assert_eq!(report.blames(), ["link-slow@gpu0"]);
    let busy = rejudged(&site, |it| it.replace("\"busy_threads\":1,", "\"busy_threads\":15,"));
    assert!(busy.report("inconclusive").message("link-unsteady").contains("15 threads"));

    let mut events = site.events();
    events.iter_mut().for_each(|event| crate::judging::scale(event, "bidirectional", 0.75));
    let shared = rejudged(&site, |_| events.iter().map(|event| format!("{event}\n")).collect());
    assert!(shared.report("inconclusive").message("link-unsteady").contains("host memory"));
}

#[test]
fn a_kernels_slow_reads_do_not_blame_a_link_that_a_copy_engine_fills() {
    let site = Site::new();
    // A GPU that misses in every try has all its retests in its journal.
    let flags = "--simulate --format json --profile quick --gpu 0 --check gpu.host-copy";
    site.run(&format!("{flags} --fault slow-link@gpu0=45%")).report("fail");
    // In GB/s, of a link of 63 whose floor is 31.5. Every other figure is made healthy again.
    let with_reads = |by_engine: f64, by_kernel: f64| {
        let mut events = site.events();
        for metric in events.iter_mut().filter_map(|it| it.pointer_mut("/observation/metric")) {
            let scale = match metric["name"].as_str().unwrap() {
                "host_to_device_memcpy_ce" | "host_to_all_memcpy_ce" => {
                    by_engine * 1e9 / number(&metric["value"])
                }
                "host_to_device_memcpy_sm" | "host_to_all_memcpy_sm" => {
                    by_kernel * 1e9 / number(&metric["value"])
                }
                _ => 1.0 / 0.55,
            };
            for place in ["/value", "/spread/min", "/spread/max"] {
                let figure = metric.pointer_mut(place).unwrap();
                *figure = (number(figure) * scale).into();
            }
        }
        rejudged(&site, |_| events.iter().map(|event| format!("{event}\n")).collect())
    };
    with_reads(55.0, 51.0).report("pass");

    // The second is as low as a copy engine has been on a healthy H100's slow host.
    for by_engine in [55.0, 40.0] {
        let report = with_reads(by_engine, 30.0).report("inconclusive");
        assert_eq!(report.blames(), ["link-unsteady@gpu0"]);
        assert!(report.message("link-unsteady").contains("but a copy engine moved"));
    }

    // These wires slow both alike, and a fast copy the other way says nothing of them.
    for (by_engine, by_kernel) in [(33.5, 31.0), (30.0, 28.0), (11.0, 10.0)] {
        assert_eq!(with_reads(by_engine, by_kernel).report("fail").blames(), ["link-slow@gpu0"]);
    }

    // This leaves its journal in edited.jsonl, which a site's own limit then passes.
    with_reads(55.0, 30.0).report("inconclusive");
    site.write("plan.toml", "[limits]\n\"host_to_*_memcpy_sm\" = \"25 GB/s\"\n");
    site.call("report edited.jsonl --format json --limits plan.toml").report("pass");
}

#[test]
fn heat_is_given_with_the_margin_that_ran_out() {
    for (fault, code) in [("overheat", "overheating"), ("thermal-throttle", "thermal-throttle")] {
        let run =
            simulate(&format!("--profile quick --gpu 0 --check gpu.stress --fault {fault}@gpu0"));
        let report = run.report("fail");
        let message = report.message(code);
        assert!(message.contains("limit was -2 °C; its memory's sensor read 96 °C"), "{message}");
    }
}

#[test]
fn a_margin_that_runs_out_under_load_is_a_warning_though_the_gpu_has_cooled_by_the_end() {
    let site = Site::new();
    let flags = "--simulate --format json --profile standard --gpu 0 --check gpu.stress";
    site.run(&format!("{flags} --fault at-thermal-limit@gpu0")).report("pass");
    let spent = "\"thermal_margin\":0,";
    // One reading is from under load, however long that is, and one from after it.
    assert_eq!(site.journal().matches(spent).count(), 2);

    let cooled = rejudged(&site, |journal| {
        let (before, after) = journal.rsplit_once(spent).unwrap();
        format!("{before}\"thermal_margin\":20,{after}")
    });
    let report = cooled.report("pass");
    assert_eq!(report.blames(), ["runs-hot@gpu0"]);
    assert!(report.message("runs-hot").contains("limit was 0 °C"));
    let with_room = rejudged(&site, |it| it.replace(spent, "\"thermal_margin\":1,"));
    assert!(with_room.report("pass").blames().is_empty());
}

#[test]
fn stalls_are_seen_whatever_the_seed() {
    for seed in 8..14 {
        let flags = format!("--profile quick --check gpu.host-copy --gpu 2 --seed {seed}");
        let report = simulate(&format!("{flags} --fault link-stalls@gpu2")).report("pass");
        assert_eq!(report.blames(), ["link-stalls@gpu2"], "{seed}");
    }
}
