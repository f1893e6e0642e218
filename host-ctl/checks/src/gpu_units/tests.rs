use rackqual_model::results::Verdict;

use super::ID;
use crate::rehearsal::{Rehearsed, rehearse};

fn coverage(run: &Rehearsed) -> (String, String) {
    let coverage = run.results[0].coverage.as_ref().unwrap();
    (coverage.covered.join(" "), coverage.not_covered.join("; "))
}

#[test]
fn each_gpu_takes_the_tests_of_its_own_units_and_says_what_is_left() {
    let on = |platform| {
        coverage(&rehearse(ID).set(&format!("simulate.platform={platform}")).run().passes())
    };
    let [hopper, ampere, ada, blackwell] = ["hgx-h100", "hgx-a100", "l40s-vm", "hgx-b200"].map(on);
    assert!(hopper.0.contains("wgmma-e5m2") && hopper.0.contains("tma") && hopper.1.is_empty());
    assert!(ampere.0.contains("mma-fp64") && !ampere.0.contains("e4m3") && ampere.1.is_empty());
    assert!(ada.0.contains(" mma-e4m3") && !ada.0.contains("wgmma"));
    assert!(!blackwell.0.contains("wgmma") && blackwell.1.contains("cuBLASLt"));
}

#[test]
fn tests_that_are_left_out_are_listed_and_none_at_all_is_no_pass() {
    let some = rehearse(ID).set("gpu.units.tests=fp*, L2").run().passes();
    assert_eq!(coverage(&some).0, "l2 fp32 fp64 fp16");
    assert!(some.results[0].gap().unwrap().contains("mma-fp64 (left out by the plan)"));
    let none = rehearse(ID).set("gpu.units.tests=mma-volta").run();
    assert_eq!(none.results[0].status, Some(Verdict::Inconclusive));
}

#[test]
fn a_wrong_lane_and_a_stuck_bit_name_their_sm_whatever_the_unit() {
    let mut messages = String::new();
    for seed in 0..10 {
        for (fault, code) in [("unit-wrong", "wrong-answer"), ("sram-stuck", "sram-miscompare")] {
            let run = rehearse(ID)
                .gpus(2)
                .set("simulate.platform=h100-nvl")
                .seed(seed)
                .fault(&format!("{fault}@gpu1"))
                .run();
            let [blame] = &run.blames()[..] else { panic!("{:?}", run.blames()) };
            let is_in_l2 = run.message().contains("the test l2 ");
            assert_eq!(blame.starts_with(&format!("{code}@gpu1/sm")), !is_in_l2, "{blame}");
            assert!(
                blame.starts_with(&format!("{code}@gpu1")) && run.message().contains(" on lane ")
            );
            messages += run.message();
        }
    }
    for words in ["the test wgmma-", "the test registers ", "SMs were wrong; on sm", ".f32 of 0x"] {
        assert!(messages.contains(words), "{words}");
    }
}

#[test]
fn the_command_in_a_finding_gives_that_finding_again() {
    for (check, fault) in [(ID, "unit-wrong@gpu0"), ("gpu.stress", "unit-marginal@gpu0")] {
        let first = rehearse(check).set("profile=standard").fault(fault).run();
        let command = first.message().split('`').nth(1).unwrap();
        assert!(
            command.starts_with(&format!(
                "rackqual run --simulate --seed 1 --gpu gpu0 --check {check} "
            ))
        );
        let settings = command.split(" --set ").skip(1);
        let again = settings.fold(rehearse(check).fault(fault), |run, it| run.set(it)).run();
        assert_eq!(again.message(), first.message());
    }
}

#[test]
fn a_result_that_every_sm_agrees_on_blames_no_hardware() {
    for tests in ["int32", "special"] {
        let run = rehearse(ID)
            .set(&format!("gpu.units.tests={tests}"))
            .fault("units-unlike-host@gpu0")
            .run();
        assert_eq!(run.blames(), ["answer-doubted@gpu0"]);
        assert_eq!(run.results[0].status, Some(Verdict::Inconclusive));
    }
}
