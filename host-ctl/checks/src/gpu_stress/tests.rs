use super::ID;
use crate::rehearsal::rehearse;

#[test]
fn the_duration_is_the_time_under_load() {
    let run = rehearse(ID).set("duration=7s").run().passes();
    assert!((run.metric("gpu0", "stress_seconds").unwrap().value - 7.0).abs() < 1e-6);
    assert!(!run.results[0].timeline.is_empty());
}

#[test]
fn heat_and_slowness_each_name_their_gpu() {
    for (fault, code) in [
        ("overheat", "overheating"),
        ("thermal-throttle", "thermal-throttle"),
        ("at-thermal-limit", "runs-hot"),
        ("slow-compute", "slow-compute"),
    ] {
        let run = rehearse(ID).gpus(3).fault(&format!("{fault}@gpu2")).run();
        assert_eq!(run.blames(), [format!("{code}@gpu2")]);
    }
}

#[test]
fn a_minute_of_load_is_not_measured_again() {
    let run = rehearse(ID).gpus(3).set("duration=61s").fault("slow-compute@gpu2").run();
    assert_eq!((run.blames(), run.results[2].attempts), (vec!["slow-compute@gpu2".into()], 1));
}

#[test]
fn a_gpu_that_lacks_some_loads_is_still_loaded_for_the_whole_time() {
    let ampere = rehearse(ID).set("simulate.platform=hgx-a100").set("profile=standard");
    let run = ampere.set("duration=28s").run().passes();
    assert!(run.metric("gpu0", "stress_fp8_rate").is_none());
    assert!((run.metric("gpu0", "stress_seconds").unwrap().value - 28.0).abs() < 1e-6);
}

#[test]
fn every_unit_test_runs_under_load_however_short_the_time() {
    let short = rehearse(ID).set("gpu.stress.loads=units").set("duration=5ms");
    let blames = short.fault("unit-marginal@gpu0").run().blames();
    assert!(matches!(&blames[..], [only] if only.starts_with("wrong-answer@gpu0/sm")));
    rehearse("gpu.units").fault("unit-marginal@gpu0").run().passes();
}

#[test]
fn a_load_ends_early_only_if_it_may() {
    let seconds = |duration: &str| {
        let run = rehearse(ID).set(&format!("gpu.stress.duration={duration}")).run().passes();
        run.metric("gpu0", "stress_seconds").unwrap().value.round()
    };
    assert!(seconds("Up to 10min") < 60.0 && seconds("10min") == 600.0);
}

#[test]
fn a_gpu_is_called_slow_only_after_the_whole_load() {
    let run = rehearse(ID)
        .set("gpu.stress.duration=up to 50s")
        .gpus(2)
        .fault("slow-compute@gpu1=15%")
        .run();
    assert_eq!(run.blames(), ["slow-compute@gpu1"]);
    let jobs = run.journal.history.jobs.iter().filter(|job| job.device == "gpu1");
    let seconds = jobs.flat_map(|job| &job.metrics).filter(|it| it.name == "stress_seconds");
    assert_eq!(seconds.map(|it| it.value > 49.9).collect::<Vec<_>>(), [false, true, true]);
}

#[test]
fn a_load_that_ends_early_still_shows_a_fade_on_a_gpu_with_no_peer_or_known_rate() {
    for seed in 0..8 {
        let lone = rehearse(ID).set("profile=standard").set("simulate.platform=l40s-vm").seed(seed);
        assert_eq!(lone.fault("compute-fade@gpu0").run().blames(), ["compute-fading@gpu0"]);
    }
}
