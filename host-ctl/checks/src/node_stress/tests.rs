use rackqual_model::job::{Claim, Executor, Job, Participant, Purpose};

use super::ID;
use super::phases::queues;
use crate::gpu_stress::WORK;
use crate::rehearsal::rehearse;

#[test]
fn every_gpu_is_loaded_for_the_whole_time() {
    let run = rehearse(ID).gpus(2).set("duration=40s").run().passes();
    assert!((run.metric("gpu1", "burn_in_seconds").unwrap().value - 40.0).abs() < 1e-6);
}

#[test]
fn a_gpu_that_overheats_is_named_and_loaded_no_more() {
    let run = rehearse(ID).gpus(2).set("duration=40s").fault("overheat@gpu1").run();
    assert_eq!(run.blames(), ["overheating@gpu1"]);
    assert_eq!(run.journal.history.jobs.iter().filter(|job| job.device == "gpu1").count(), 1);
}

#[test]
fn a_gpu_at_its_thermal_limit_is_a_warning() {
    let run = rehearse(ID).gpus(2).set("duration=40s").fault("at-thermal-limit@gpu1").run();
    assert_eq!(run.blames(), ["runs-hot@gpu1"]);
}

#[test]
fn only_parts_that_need_the_same_agent_take_turns() {
    let job = |executors: &[Executor], ports: &[&str]| {
        let work = WORK.with(Default::default());
        let participant = |it: &Executor| Participant {
            part: String::new(),
            executor: it.clone(),
            work: work.clone(),
        };
        let job =
            Job::new(Purpose::Probe(|_, _| Ok(None)), executors.iter().map(participant).collect());
        Job { claims: ports.iter().map(|&port| Claim::Port(port.into())).collect(), ..job }
    };
    let (card, own) = (Executor::Agent(0), Executor::Agent);
    let jobs = [
        job(&[Executor::Gpu("gpu0".into())], &[]),
        job(&[Executor::Gpu("gpu1".into())], &[]),
        job(std::slice::from_ref(&card), &[]),
        job(&[own(1), card.clone()], &["eth0"]),
        job(&[own(2), own(3)], &["eth1", "eth3"]),
        job(&[own(4), card], &["eth2"]),
    ];
    assert_eq!(
        queues(jobs.into_iter().enumerate().collect()),
        [vec![0], vec![1], vec![4], vec![2, 3, 5]]
    );
}

#[test]
fn the_links_between_gpus_are_loaded_and_a_corrupt_one_is_named() {
    let three = || rehearse(ID).gpus(3).set("duration=2s");
    assert!(three().run().passes().metric("gpu2", "burn_in_peer_bytes").unwrap().value > 0.0);
    let run = three().fault("peer-corrupt@gpu0:gpu2").run();
    assert_eq!(run.blames(), ["peer-miscompare@gpu0:gpu2"]);
}

#[test]
fn the_unit_tests_run_under_its_load_and_a_doubted_answer_ends_it() {
    for (fault, blame) in
        [("unit-marginal", "wrong-answer@gpu0/sm"), ("units-unlike-host", "answer-doubted@gpu0")]
    {
        let run = rehearse(ID).set("duration=40s").fault(&format!("{fault}@gpu0")).run();
        assert!(run.blames()[0].starts_with(blame), "{:?}", run.blames());
        assert_eq!(run.journal.history.jobs.iter().filter(|job| job.device == "gpu0").count(), 1);
    }
}

#[test]
fn the_hosts_cpus_and_memory_are_loaded_with_the_rest_and_their_faults_are_named() {
    let burn_in = || rehearse(ID).set("duration=2s");
    let run = burn_in().run().passes();
    for name in ["burn_in_cpu_rounds", "burn_in_host_bytes", "burn_in_seconds"] {
        assert!(run.metric("node", name).unwrap().value > 0.0, "{name}");
    }
    assert_eq!(burn_in().fault("core-wrong@cpu3").run().blames(), ["cpu-wrong-answer@cpu3"]);
    assert_eq!(burn_in().fault("dimm-flip@dimm6").run().blames(), ["dimm-miscompare@dimm6"]);
}

#[test]
fn cpus_that_were_slowed_for_heat_in_any_phase_warn() {
    let run = rehearse(ID).set("duration=2s").run().amended(|history| {
        let sums = &mut history.burn_in.totals.get_mut("node").unwrap().sums;
        *sums.get_mut(super::host::THROTTLES_OF_A_JOB).unwrap() += 2.0;
    });
    assert_eq!(run.blames(), ["cpu-throttled@node"]);
}
