use rackqual_host::cpu::Census;

use super::{CENSUS, ID};
use crate::rehearsal::{Rehearsal, rehearse};

const CPU: &str = "sys/devices/system/cpu";

fn with_slow(cpus: impl IntoIterator<Item = u32>, loss: &str) -> Rehearsal {
    cpus.into_iter().fold(rehearse(ID), |run, cpu| run.fault(&format!("core-slow@cpu{cpu}={loss}")))
}

#[test]
fn healthy_cpus_each_give_their_rates() {
    let run = rehearse(ID).run().passes();
    assert_eq!(run.metric("node", "cpus_tested").unwrap().value, 32.0);
    for name in ["cpu_vector_rate", "cpu_integer_rate", "cpu_checksum_rate", "cpu_clock"] {
        assert_eq!(run.metric("node", name).unwrap().series.as_ref().unwrap().points.len(), 32);
    }
    assert_eq!(run.results[0].gap(), None);
}

#[test]
fn a_wrong_bit_names_its_cpu_and_voids_its_rate() {
    let run = rehearse(ID).fault("core-wrong@cpu17").run();
    assert_eq!(run.blames(), ["cpu-wrong-answer@cpu17"]);
    assert!(run.message().starts_with("vector multiply-add gave 0x433"), "{}", run.message());
    let rates = &run.metric("node", "cpu_vector_rate").unwrap().series.as_ref().unwrap().points;
    assert!(rates.len() == 31 && rates.iter().all(|&(cpu, _)| cpu != 17));
}

#[test]
fn a_slow_cpu_fails_after_its_retests_and_one_that_has_lost_a_third_does_not() {
    let run = with_slow([5], "50%").run();
    assert_eq!((run.blames(), run.results[0].attempts), (vec!["cpu-slow@cpu5".into()], 3));
    with_slow([5], "33%").run().passes();
}

#[test]
fn a_slow_socket_and_an_evenly_slow_machine_each_fail_once() {
    let socket = with_slow(16..32, "75%").run();
    assert_eq!(socket.blames(), ["cpu-slow@node"]);
    assert!(socket.message().starts_with("16 CPUs from cpu16 to cpu31"), "{}", socket.message());
    assert_eq!(with_slow(0..32, "75%").run().blames(), ["cpu-slow@node"]);
}

#[test]
fn a_setting_another_guest_or_a_smaller_core_is_not_blamed_on_the_hardware() {
    let slow = || with_slow([0], "75%");
    let held = slow().file(&format!("{CPU}/cpu0/cpufreq/scaling_max_freq"), "800000").run();
    assert_eq!(held.blames(), ["slow-by-configuration@cpu0"]);
    let guest = slow().file("proc/cpuinfo", "flags\t: fpu hypervisor avx2").run();
    assert_eq!(guest.blames(), ["cpu-lags@cpu0"]);
    slow().file(&format!("{CPU}/cpu0/cpufreq/cpuinfo_max_freq"), "1000000").run().passes();
}

#[test]
fn cpus_that_are_offline_or_out_of_reach_are_stated() {
    let offline = rehearse(ID).file(&format!("{CPU}/present"), "0-33").run();
    assert_eq!(
        (offline.blames(), offline.message()),
        (vec!["cpus-offline@node".into()], "offline CPUs: 2")
    );
    let confined = rehearse(ID).file("proc/self/status", "Cpus_allowed_list:\t0-7").run().passes();
    assert!(confined.results[0].gap().unwrap().ends_with("could use 8 of the 32 CPUs"));
}

#[test]
fn without_cpufreq_an_evenly_slow_machine_still_fails_unless_it_is_a_guest() {
    let bare = |run: Rehearsal| {
        let hide =
            |run: Rehearsal, cpu| run.file(&format!("{CPU}/cpu{cpu}/cpufreq/cpuinfo_max_freq"), "");
        [0, 1, 16].into_iter().fold(run, hide)
    };
    assert_eq!(bare(rehearse(ID)).run().passes().results[0].gap(), None);
    let slow = bare(with_slow(0..32, "75%")).run();
    assert_eq!(slow.blames(), ["cpu-slow@node"]);
    assert!(slow.message().contains("of a usual top clock"), "{}", slow.message());
    let guest = bare(with_slow(0..32, "75%")).file("proc/cpuinfo", "flags\t: fpu hypervisor");
    assert_eq!(guest.run().passes().results[0].unknown, ["cpu_clock_of_top"]);
}

#[test]
fn a_cpu_that_was_slowed_for_heat_warns() {
    let run = rehearse(ID).run().amended(|history| {
        let job = &mut history.jobs[0];
        let hot = Census { throttles: Some(3), ..job.seen(&CENSUS).next().unwrap().clone() };
        job.observations.push(CENSUS.with(hot));
    });
    assert_eq!(run.blames(), ["cpu-throttled@node"]);
}
