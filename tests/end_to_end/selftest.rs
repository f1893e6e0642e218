use crate::support::*;

/// Shared with the GPU suite, which passes no `--simulate`.
pub fn assert_every_plant_is_located_and_nothing_is_stored(flags: &str) {
    let site = Site::new();
    let run = site.call(&format!("selftest --format json {flags}"));
    let outcome: serde_json::Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!(
        (run.status, text(&outcome["control"]["verdict"])),
        (Some(0), "pass"),
        "{outcome:#}"
    );
    assert_eq!(items(&outcome["plants"]).filter(|plant| plant["located"] == true).count(), 21);
    assert_eq!(std::fs::read_dir(site.path("")).unwrap().count(), 0);
}

#[test]
fn every_plant_is_located_and_nothing_is_stored() {
    assert_every_plant_is_located_and_nothing_is_stored("--simulate --gpu 6");
}

#[test]
fn nothing_is_planted_on_a_gpu_that_is_faulty_or_busy() {
    for (fault, status, words) in
        [("bit-flip", 1, "memory-miscompare"), ("in-use", 3, "gpu-in-use")]
    {
        let run = Site::new().call(&format!("selftest --simulate --fault {fault}@gpu0"));
        assert_eq!(run.status, Some(status));
        assert!(run.stdout.contains(words) && run.stdout.contains("0 of 21"), "{}", run.stdout);
    }
    Site::new().call("selftest --simulate --gpu gpu9").assert_refused("unknown GPU");
    Site::new().call("run --simulate --plant nan").assert_refused("--plant");
}
