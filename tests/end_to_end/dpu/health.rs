//! `dpu.health`, with the card's files changed under it.

use serde_json::Value;

use super::*;

impl Dpu {
    /// The agent runs ethtool in each reading, so this one acts between the first and the last.
    fn between_readings(&self, script: &str) {
        let (home, function) = (self.home.path(""), self.home.path("root").join(FUNCTION));
        let (home, function) = (home.display(), function.display());
        let ethtool = format!(
            "#!/bin/sh\n[ $2 = sim1 ] || exit 1\necho 'NIC statistics:'\ncd {function}\n\
             if [ -e {home}/first ]; then cat {home}/statistics; exit; fi\n\
             echo '     rx_symbol_err_phy: 5' | tee {home}/statistics {home}/first\n{script}\n"
        );
        executable(self.home.path("ethtool"), &ethtool);
    }

    fn health(&self, site: &Site, flags: &str) -> Finished {
        site.call(&format!(
            "run --format json --check dpu.health --set dpu.health.memory=1MiB --dpu {} {flags}",
            self.address
        ))
    }
}

#[test]
fn only_a_rise_during_the_run_counts_and_it_names_its_counter() {
    for (script, verdict, code, words) in [
        (
            "echo 'TOTAL_ERR_COR 9' > aer_dev_correctable",
            "pass",
            "pcie-corrected",
            "0000:03:00.0 aer_dev_correctable rose by 7",
        ),
        (
            "echo 'TOTAL_ERR_FATAL 1' > ../aer_dev_fatal",
            "fail",
            "pcie-errors",
            "0000:00:00.0 aer_dev_fatal rose by 1",
        ),
        (
            "echo 10 > net/sim0/statistics/rx_crc_errors",
            "fail",
            "port-errors",
            "sim0 rx_crc_errors rose by 3",
        ),
        (
            "echo 2 > net/sim0/carrier_down_count",
            "fail",
            "port-errors",
            "sim0 carrier_down_count rose by 1",
        ),
        (
            "echo 'rx_symbol_err_phy: 6' > $RACKQUAL_ROOT/../statistics",
            "fail",
            "port-errors",
            "sim1 rx_symbol_err_phy rose by 1",
        ),
    ] {
        let site = Site::new();
        let dpu = Dpu::enrolled(&site, "");
        dpu.between_readings(script);
        let report = dpu.health(&site, "").report(verdict);
        assert_eq!(report.blames(), [format!("{code}@dpu0")]);
        assert!(report.message(code).ends_with(words), "{}", report.message(code));
        assert!(dpu.health(&site, "").report("pass").blames().is_empty(), "{script}");
    }
}

#[test]
fn a_sensor_is_judged_by_its_own_limit_or_the_plans() {
    let site = Site::new();
    let dpu = Dpu::enrolled(&site, "");
    dpu.set("hwmon/hwmon0/temp1_input", "105000");
    assert_eq!(
        dpu.health(&site, "").report("fail").message("overheating"),
        "asic was at 105 °C, expected under 105 °C"
    );
    dpu.set("hwmon/hwmon0/temp1_input", "91000");
    dpu.health(&site, "").report("pass");
    assert_eq!(
        dpu.health(&site, "--set limits.dpu_temperature=90C").report("fail").blames(),
        ["limit-missed@dpu0"]
    );
}

#[test]
fn what_cannot_be_read_is_said_and_never_given_as_zero() {
    let site = Site::new();
    let dpu = Dpu::enrolled(&site, "");
    for function in ["../0000:03:00.0", "../0000:03:00.1", ".."] {
        dpu.set(&format!("{function}/aer_dev_correctable"), "");
    }
    let report = dpu.health(&site, "").report("pass");
    assert_eq!(report.message("signals-unread"), "nothing gave pcie_corrected_errors");
    assert!(report.metric("dpu0", "pcie_corrected_errors").is_none());
}

#[test]
fn a_card_that_overheats_under_load_fails_and_the_load_stops() {
    let site = Site::new();
    let dpu = Dpu::enrolled(&site, "");
    let run = dpu.start_long_run(&site);
    dpu.set("hwmon/hwmon0/temp1_input", "110000");
    let report = run.finish().report("fail");
    assert_eq!(report.result("dpa.compute", "dpu0")["findings"][1]["code"], "overheating");
    assert_eq!(report.metric("dpu0", "dpu_temperature").unwrap()["value"], 110.0);
}

#[test]
fn a_counter_that_vanishes_or_falls_is_no_pass() {
    for script in ["rm -r net/sim0", "echo 0 > net/sim0/statistics/rx_crc_errors"] {
        let site = Site::new();
        let dpu = Dpu::enrolled(&site, "");
        dpu.between_readings(script);
        assert_eq!(dpu.health(&site, "").report("inconclusive").blames(), ["signals-lost@dpu0"]);
    }
}

#[test]
fn a_slow_tool_and_scarce_memory_are_not_held_against_the_card() {
    let site = Site::new();
    let dpu = Dpu::enrolled(&site, "");
    dpu.between_readings("sleep 2.5");
    let report = dpu.health(&site, "--set deadline=1s --set dpu.health.memory=1GiB").report("pass");
    assert_eq!(report.blames(), ["arm-memory-short@dpu0"]);
}

fn judged_with(change: impl Fn(&mut Value)) -> Finished {
    let site = Site::new();
    site.run("--simulate --check dpu.health");
    let mut events = site.events();
    events.iter_mut().for_each(change);
    let lines: Vec<String> = events.iter().map(Value::to_string).collect();
    site.write("changed.jsonl", lines.join("\n")).call("report changed.jsonl --format json")
}

#[test]
fn wrong_bits_on_the_arm_fail_the_card() {
    let report = judged_with(|event| {
        if event["observation"]["metric"]["name"] == "arm_memory_read" {
            event["observation"] = serde_json::json!({"arm_miscompare":
                {"step": "s", "words": 1, "offset": 64, "expected": 0, "observed": 4, "bits": 4}});
        }
    });
    assert_eq!(report.report("fail").blames(), ["arm-miscompare@dpu0"]);
}

#[test]
#[ignore = "needs faketime"]
fn a_wrong_clock_blocks_nothing_and_is_a_finding() {
    for (date, side) in [("1970-01-02", "behind"), ("2099-01-01", "ahead of")] {
        let (site, mut dpu) = (Site::new(), Dpu::new(""));
        // `faketime` itself would stay as a parent that a kill does not pass through.
        let preload = Command::new("faketime")
            .args(["now", "printenv", "LD_PRELOAD"])
            .output()
            .unwrap()
            .stdout;
        let preload = format!("LD_PRELOAD={}", String::from_utf8(preload).unwrap().trim());
        let words =
            ["env", &preload, "DONT_FAKE_MONOTONIC=1", &format!("FAKETIME=@{date} 00:00:00")];
        dpu.launcher.splice(..0, words.map(String::from));
        let dpu = dpu.serving();
        assert_eq!(dpu.enroll(&site, &dpu.says("token")).status, Some(0));
        let report = dpu.qualify(&site, "").report("pass");
        assert_eq!(report.blames(), ["clock-skew@dpu0"]);
        assert!(report.message("clock-skew").contains(side));
    }
}
