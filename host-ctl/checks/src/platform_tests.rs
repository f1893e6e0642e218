//! The floors, against what is published of healthy machines. docs/platforms.md gives the sources.

use rackqual_model::results::JudgedMetric;

use crate::rehearsal::{Rehearsed, rehearse};

const MARGIN: f64 = 1.05;
const H800_NVLINKS: f64 = 8.0 * 26.562e9;

fn run(platform: &str, checks: &str, gpus: usize) -> Rehearsed {
    rehearse(checks).set(&format!("simulate.platform={platform}")).gpus(gpus).run().passes()
}

/// `peak` is the published machine's, where it differs from the simulated one's.
#[track_caller]
fn assert_clear(run: &Rehearsed, peak: Option<f64>, published: &[(&str, f64)]) {
    for &(name, gigabytes) in published {
        let metric: &JudgedMetric = run.metric("gpu0", name).expect(name);
        let scale = peak.map_or(1.0, |peak| peak / metric.peak.unwrap());
        let floor = metric.limit.as_ref().unwrap().value * scale;
        assert!(gigabytes * 1e9 >= floor * MARGIN, "{name}: {gigabytes} against {floor}");
    }
}

/// One way to the GPU and to the host, the same by a kernel, both ways, and the least with all at once.
fn host_copies(figures: [f64; 9]) -> Vec<(&'static str, f64)> {
    let names = [
        "host_to_device_memcpy_ce",
        "device_to_host_memcpy_ce",
        "host_to_device_memcpy_sm",
        "device_to_host_memcpy_sm",
        "host_to_device_bidirectional_memcpy_ce",
        "device_to_host_bidirectional_memcpy_ce",
        "host_to_all_memcpy_ce",
        "all_to_host_memcpy_ce",
        "all_to_host_bidirectional_memcpy_ce",
    ];
    names.into_iter().zip(figures).chain([("host_link_best_sample", figures[0])]).collect()
}

/// Reads and writes by an engine, by a kernel and both ways by a kernel, and then the least totals.
fn peer_copies(figures: [f64; 8]) -> Vec<(&'static str, f64)> {
    let names = [
        "device_to_device_memcpy_read_ce",
        "device_to_device_memcpy_write_ce",
        "device_to_device_memcpy_read_sm",
        "device_to_device_memcpy_write_sm",
        "device_to_device_bidirectional_memcpy_read_sm",
        "device_to_device_bidirectional_memcpy_write_sm",
        "all_to_one_read_ce",
        "one_to_all_write_sm",
    ];
    names.into_iter().zip(figures).collect()
}

#[test]
fn an_h800s_published_figures_clear_the_floors() {
    let host = host_copies([55.3, 55.1, 37.0, 52.8, 52.8, 34.4, 55.2, 44.8, 22.0]);
    assert_clear(&run("hgx-h20", "gpu.host-copy", 8), None, &host);
    let peers = peer_copies([172.2, 176.1, 167.6, 165.5, 150.9, 163.8, 142.1, 137.0]);
    assert_clear(&run("hgx-h20", "gpu.peer-copy", 2), Some(H800_NVLINKS), &peers);
}

/// A GB300 has the same links as a GB200, and memory of the same rate.
#[test]
fn a_gb200s_and_a_gb300s_published_figures_clear_the_floors() {
    let whole = run("gb200", "gpu.host-copy,gpu.hbm", 4);
    for host in [
        [200.7, 193.5, 200.9, 193.4, 164.8, 162.6, 168.5, 182.1, 82.0],
        [211.5, 193.5, 211.4, 193.4, 171.9, 171.1, 187.6, 184.9, 91.0],
    ] {
        assert_clear(&whole, None, &host_copies(host));
    }
    assert_clear(
        &whole,
        None,
        &[("device_local_copy", 6547.0 / 2.0), ("device_local_copy", 6625.0 / 2.0)],
    );
    assert_clear(&run("gb200", "gpu.hbm", 1), None, &[("device_local_copy", 3470.0 / 2.0)]);
    let pair = run("gb200", "gpu.peer-copy", 2);
    for peers in [
        [768.0, 775.1, 785.7, 717.2, 673.4, 706.3, 658.7, 717.0],
        [768.6, 775.9, 786.3, 717.2, 673.9, 706.4, 659.2, 718.0],
    ] {
        assert_clear(&pair, None, &peer_copies(peers));
    }
}

#[test]
fn the_drivers_copy_on_an_h20_and_an_h200_clears_the_floor() {
    for (platform, traffic) in [("hgx-h20", 2233.0), ("hgx-h20", 2180.0), ("hgx-h200", 3110.0)] {
        assert_clear(&run(platform, "gpu.hbm", 1), None, &[("device_local_copy", traffic / 2.0)]);
    }
}

#[test]
fn the_slowest_total_of_a_healthy_h800_clears_its_fastest_peers() {
    let run = run("hgx-h20", "gpu.peer-copy", 4);
    let totals =
        ["gpu0", "gpu1", "gpu2", "gpu3"].map(|gpu| run.metric(gpu, "one_to_all_write_sm").unwrap());
    let best = totals.iter().map(|total| total.value).fold(0.0, f64::max);
    let limit = totals[0].limit.as_ref().unwrap();
    assert!(limit.source.contains("like paths") && best * 137.0 / 166.0 >= limit.value * MARGIN);
}

#[test]
fn grace_is_judged_by_its_c2c_links_and_not_by_its_one_lane() {
    for (platform, links) in [("gh200", 10.0), ("gb200", 5.0)] {
        let on_it = || rehearse("gpu.host-copy").set(&format!("simulate.platform={platform}"));
        let healthy = on_it().run().passes();
        assert_eq!(
            healthy.metric("gpu0", "host_to_device_memcpy_ce").unwrap().peak,
            Some(links * 44_712e6)
        );
        assert_eq!(on_it().fault("slow-link@gpu0=40%").run().blames(), ["link-slow@gpu0"]);
        let narrow = on_it().fault("narrow-link@gpu0").run();
        assert_eq!(narrow.blames(), ["link-narrow@gpu0"]);
        assert!(narrow.message().contains("C2C links are up"));
    }
}

#[test]
fn in_a_virtual_machine_no_switch_is_imagined() {
    let in_it = |check| rehearse(check).set("simulate.platform=l40s-vm").gpus(4);
    let run = in_it("gpu.peer-copy").set("gpu.peer-copy.tests=*_memcpy_write_ce").run().passes();
    assert!(run.results[0].paths.iter().all(|peer| peer.path.peak.is_none()));
    // Twelve copies, each with the host to itself.
    assert_eq!(run.metric("gpu0", "peer_rounds").unwrap().value, 12.0);
    let pair = in_it("gpu.peer-copy").fault("pair-slow@gpu0:gpu1").run();
    assert_eq!(pair.blames(), ["peer-slow@gpu0:gpu1"]);
    let slow = in_it("gpu.host-copy").fault("slow-link@all").run();
    assert_eq!(slow.blames(), [0, 1, 2, 3].map(|gpu| format!("link-slow@gpu{gpu}")));
}

#[test]
fn a_gpu_that_starves_beside_its_like_is_named() {
    let mut journal = rehearse("gpu.host-copy").gpus(8).run().passes().journal;
    let own = journal.history.jobs.iter_mut().filter(|job| job.device == "gpu2");
    let figures =
        own.flat_map(|job| &mut job.metrics).filter(|it| it.name == "host_to_all_memcpy_ce");
    figures.for_each(|figure| figure.value = 12e9);
    let results = crate::judge(&journal.history).1;
    assert_eq!(Rehearsed { results, journal }.blames(), ["link-unsteady@gpu2"]);
}

#[test]
fn a_gpu_whose_driver_emulates_tma_is_not_asked_for_it() {
    let run = rehearse("gpu.hbm").edited(|recording| {
        recording
            .cuda
            .as_mut()
            .unwrap()
            .1
            .iter_mut()
            .for_each(|gpu| gpu.compute_capability = (12, 0));
    });
    assert!(run.run().passes().metric("gpu0", "device_local_copy_tma").is_none());
}

#[test]
fn on_every_nvidia_platform_a_lone_slow_gpu_fails_and_a_busy_host_blames_no_link() {
    for platform in rackqual_sim::Platform::names().filter(|&name| name != "mi300x") {
        let blames = |check, fault| {
            rehearse(check)
                .set(&format!("simulate.platform={platform}"))
                .fault(fault)
                .run()
                .blames()
        };
        assert_eq!(blames("gpu.stress", "slow-compute@all"), ["slow-compute@gpu0"], "{platform}");
        assert!(blames("gpu.hbm", "slow-hbm@all").contains(&"hbm-slow@gpu0".into()), "{platform}");
        assert_eq!(blames("gpu.host-copy", "slow-link@all"), ["link-slow@gpu0"], "{platform}");
        assert_eq!(blames("gpu.host-copy", "host-busy@all"), ["link-unsteady@gpu0"], "{platform}");
    }
}

#[test]
fn a_busy_host_beside_healthy_gpus_blames_no_link() {
    let run = rehearse("gpu.host-copy").set("simulate.platform=hgx-a100").gpus(4);
    assert_eq!(run.fault("host-busy@gpu1").run().blames(), ["link-unsteady@gpu1"]);
}
