use super::ID;
use crate::rehearsal::rehearse;

#[test]
fn a_healthy_link_gives_every_figure_alone_and_contended() {
    let run = rehearse(ID).gpus(2).run().passes();
    assert!(run.results.iter().all(|result| result.metrics.len() == 17 && result.attempts == 1));
}

#[test]
fn the_only_gpu_is_measured_once_for_every_figure() {
    let run = rehearse(ID).run().passes();
    assert_eq!((run.journal.history.jobs.len(), run.results[0].metrics.len()), (1, 17));
    let [alone, together] = ["device_to_host_memcpy_sm", "all_to_host_memcpy_sm"]
        .map(|name| run.metric("gpu0", name).unwrap().value.to_bits());
    assert_eq!(alone, together);
    assert_eq!(rehearse(ID).fault("slow-link@gpu0=25%").run().blames(), ["link-slow@gpu0"]);
    assert_eq!(rehearse(ID).fault("link-corrupt@gpu0").run().blames(), ["link-miscompare@gpu0"]);
}

#[test]
fn each_fault_of_a_link_has_its_own_finding() {
    for (fault, code) in [
        ("slow-link", "link-slow"),
        ("narrow-link", "link-narrow"),
        ("link-corrupt", "link-miscompare"),
    ] {
        let run = rehearse(ID).gpus(2).fault(&format!("{fault}@gpu1")).run();
        assert_eq!(run.blames(), [format!("{code}@gpu1")]);
    }
}

#[test]
fn only_the_gpu_that_was_slow_alone_is_measured_alone_again() {
    let run = rehearse(ID).gpus(2).fault("slow-link@gpu1").run();
    let retests =
        run.journal.history.jobs.iter().filter(|job| job.attempt > 1 && job.work.is(&super::ALONE));
    assert_eq!(retests.map(|job| &job.device).collect::<Vec<_>>(), ["gpu1", "gpu1"]);
}
