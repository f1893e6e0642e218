//! A node with nothing wrong.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn the_standard_run_passes_with_every_figure_and_no_finding() {
    let report = simulate("").report("pass");
    assert_eq!((&report.0["schema"], &report.0["simulated"]), (&json!(1), &json!(true)));
    assert_eq!(
        report.results().filter(|result| result["status"] == "pass").count(),
        SIMULATED_RESULTS
    );
    assert_eq!(report.findings().count(), 0);
    assert_eq!(items(&report.result("gpu.host-copy", "gpu7")["metrics"]).count(), 17);
    for metric in report.results().flat_map(|result| items(&result["metrics"])) {
        assert!(number(&metric["value"]) > 0.0 || metric["unit"] == "events", "{metric}");
        assert_eq!(metric["limit"].is_null(), metric["status"] == "unjudged");
    }
    assert_eq!(
        items(&report.metric("gpu0", "l2_latency").unwrap()["series"]["points"]).count(),
        132
    );
    assert_eq!(report.result("gpu.host-copy", "gpu7")["host_buffer"]["numa_node"], 1);
}

#[test]
fn memory_rates_say_what_they_count_and_are_set_against_the_matching_peak() {
    let report = simulate("--check gpu.hbm --gpu 0").report("pass");
    for (name, counts, peak) in [
        ("device_local_read_sm", "traffic", 3352.32e9),
        ("device_local_copy", "payload", 1676.16e9),
    ] {
        let metric = report.metric("gpu0", name).unwrap();
        assert_eq!((text(&metric["counts"]), number(&metric["peak"])), (counts, peak));
        assert_eq!(number(&metric["share_of_peak"]), number(&metric["value"]) / peak);
    }
}

#[test]
fn the_text_report_ends_with_a_verdict_marked_as_simulated() {
    let run = Site::new().run("--simulate --profile quick --gpu 0");
    assert!(
        run.stdout.lines().last().unwrap().starts_with("PASS (simulated): n1, 33 of 33"),
        "{}",
        run.stdout
    );
    assert!(run.stderr.contains("gpu0 gpu.hbm measured") && run.stderr.contains("out/n1.jsonl"));
    assert!(!(run.stdout + &run.stderr).contains(['\x1b', '\r']));
}

#[test]
fn a_seed_repeats_a_run_and_another_changes_it() {
    let results = |seed| {
        let flags = format!("--profile quick --check gpu.* --gpu 2 --seed {seed}");
        let mut results = simulate(&flags).report("pass").0["results"].take();
        // Only the dates of a load's samples differ.
        let timelines =
            results.as_array_mut().unwrap().iter_mut().filter_map(|it| it.get_mut("timeline"));
        for point in timelines.flat_map(|timeline| timeline.as_array_mut().unwrap()) {
            point["time"].take();
        }
        results
    };
    assert_eq!(results(1), results(1));
    assert_ne!(results(1), results(2));
}

#[test]
fn sampling_stops_once_a_figure_has_settled() {
    let samples = |tolerance| {
        let flags = "--profile quick --check gpu.host-copy --gpu 0 --set gpu.host-copy.tolerance=";
        let report = simulate(&format!("{flags}{tolerance}")).report("pass");
        number(&report.metric("gpu0", "host_to_device_memcpy_ce").unwrap()["spread"]["samples"])
    };
    assert_eq!((samples("5%"), samples("0%")), (4.0 * 6.0, 8.0 * 6.0));
}

#[test]
fn a_sweep_gives_a_rate_for_each_size() {
    let report =
        simulate("--check gpu.host-copy --gpu 0 --set gpu.host-copy.sweep=yes").report("pass");
    let points = &report.metric("gpu0", "device_to_host_memcpy_sm").unwrap()["series"]["points"];
    let sizes: Vec<f64> = items(points).map(|point| number(&point[0]) / 1024.0).collect();
    assert_eq!(sizes, [4.0, 8.0, 16.0, 32.0, 64.0]);
}

#[test]
fn gpus_share_no_link_except_when_they_contend_on_purpose() {
    let site = Site::new();
    site.run("--simulate --profile quick --format json").report("pass");
    let mut running: Vec<Value> = Vec::new();
    let (mut most_at_once, mut most_contending) = (0, 0);
    for event in site.events() {
        match event["event"].as_str() {
            Some("start") => running.push(event),
            Some("finish") => running.retain(|start| start["id"] != event["id"]),
            _ => {}
        }
        let doing = |work: &'static str| {
            running.iter().filter(move |start| start["job"]["work"].get(work).is_some())
        };
        let on_first_socket =
            doing("host_copy").filter(|start| text(&start["device"]) < "gpu4").count();
        assert!(on_first_socket <= 1 && doing("host_copy").count() - on_first_socket <= 1);
        most_contending = most_contending.max(doing("contended_copy").count());
        most_at_once = most_at_once.max(running.len() - doing("contended_copy").count());
    }
    assert!(most_at_once > 1 && most_contending == 8);
}

#[test]
fn a_gpu_is_chosen_by_any_of_its_names() {
    for name in
        ["gpu1", "GPU1", "1", "38:00.0", "00000000:38:00.0", "sim*0001", "GPU-*-000000000001"]
    {
        let report =
            simulate(&format!("--profile quick --check gpu.queue --gpu {name}")).report("pass");
        assert_eq!(
            report.results().map(|result| text(&result["device"])).collect::<Vec<_>>(),
            ["gpu1"]
        );
    }
}

#[test]
fn runs_without_out_each_get_a_folder() {
    let site = Site::new();
    for _ in 0..2 {
        assert_eq!(site.call("run --simulate --check gpu.queue --gpu 0").status, Some(0));
    }
    assert_eq!(std::fs::read_dir(site.path("rackqual-results")).unwrap().count(), 2);
    let report = site.call("report rackqual-results --format json").report("pass");
    assert_eq!(items(&report.0["nodes"]).count(), 1);
}
