//! From wrong results to the SM that gave them, and the list of what was covered.

use rackqual_gpu::units::{Method, TESTS, UnitTest, WITHOUT_A_TEST, beyond_the_tests};
use rackqual_judge::evidence::{MOST_SMS_NAMED, blame_sms};
use rackqual_judge::{Case, Rules};
use rackqual_model::codes::{Code, Definition, Effect};
use rackqual_model::machine::Capability;
use rackqual_model::results::{CheckResult, Coverage, Finding};
use rackqual_model::units::Unit;

use super::WORK;
use super::exam::{DOUBTED, Doubted, Slip, Strain, WRONG, Wrong, WrongSm};
use super::workload::COVERED;

pub const SRAM_MISCOMPARE: Code = Code::Own(&Definition {
    name: "sram-miscompare",
    effect: Effect::Fail,
    meaning: "Registers, shared memory or a cache on the GPU's chip gave back wrong bits",
    action: "Take the GPU out of service at once: it corrupts results silently, and is an RMA candidate.",
    cause: None,
});
const ANSWER_DOUBTED: Code = Code::Own(&Definition {
    name: "answer-doubted",
    effect: Effect::Inconclusive,
    meaning: "Every SM gave the same result, and the host expected another",
    action: "Run again. If the same test does this on other GPUs of the model, the mistake is rackqual's: report it, and leave the test out with gpu.units.tests. Otherwise test the host's CPUs and memory, and then suspect the GPU.",
    cause: None,
});
pub const CODES: [Code; 2] = [SRAM_MISCOMPARE, ANSWER_DOUBTED];

pub struct UnitRules;

impl Rules for UnitRules {
    fn wrong_results(&self, case: Case) -> Vec<Finding> {
        findings(case)
    }

    fn why_skipped(&self, case: Case, _: &CheckResult) -> Option<String> {
        case.part.why_unported(Capability::UnitTests).map(Into::into)
    }

    fn examine(&self, case: Case, result: &mut CheckResult) {
        result.coverage = coverage(case);
    }
}

fn coverage(case: Case) -> Option<Coverage> {
    let (gpu, covered) = (case.part.gpu()?, case.seen(&COVERED).last()?);
    let left_out = &case.work(&WORK).last()?.selection.left_out;
    let is_missing = |test: &&UnitTest| covered.iter().all(|name| name != test.name);
    let missing = TESTS.iter().filter(|test| (test.applies_to)(gpu)).filter(is_missing);
    let (unwanted, unloaded): (Vec<&str>, _) =
        missing.map(|test| test.name).partition(|test| left_out.iter().any(|name| name == test));
    let reasons =
        [(unwanted, "left out by the plan"), (unloaded, "the driver is before CUDA 12.4")];
    let groups = reasons.into_iter().filter(|(names, _)| !names.is_empty());
    let not_covered = groups.map(|(names, why)| format!("{} ({why})", names.join(", ")));
    Some(Coverage {
        covered: covered.clone(),
        not_covered: not_covered.chain(beyond_the_tests(gpu).into_iter().map(Into::into)).collect(),
        without_a_test: WITHOUT_A_TEST,
    })
}

/// For any check that runs the unit tests.
pub fn findings(case: Case) -> Vec<Finding> {
    let reaches_out =
        |wrong: &Wrong| UnitTest::named(&wrong.test).is_some_and(UnitTest::reaches_out);
    let has_a_culprit = case.seen(&WRONG).any(|wrong| !reaches_out(wrong));
    let (mut in_memories, mut in_arithmetic) = (Vec::new(), Vec::new());
    // A faulty SM also spoils what its neighbour reads from it.
    for wrong in case.seen(&WRONG).filter(|wrong| !(has_a_culprit && reaches_out(wrong))) {
        let is_a_march = |test: &UnitTest| matches!(test.method, Method::March(_));
        let is_of_a_memory = UnitTest::named(&wrong.test).is_some_and(is_a_march);
        let blamed = if is_of_a_memory { &mut in_memories } else { &mut in_arithmetic };
        let most_named = if reaches_out(wrong) { 1 } else { MOST_SMS_NAMED };
        let is_shared = wrong.sm_count as usize > most_named;
        for sm in wrong.sms.iter().take(if is_shared { 1 } else { usize::MAX }) {
            let message = describe(case, wrong, sm);
            blamed.push(match (is_shared, sm.is_wrong_in_l2) {
                (true, _) => {
                    (None, format!("{} SMs were wrong; on sm{}, {message}", wrong.sm_count, sm.sm))
                }
                (_, true) => {
                    (None, format!("the word was wrong in L2 too; on sm{}, {message}", sm.sm))
                }
                _ => (Some(sm.sm), message),
            });
        }
    }
    let doubt = |Doubted { test, first }: &Doubted| {
        case.finding(ANSWER_DOUBTED, format!("in the test {test}, on every SM, {}", slip(first)))
    };
    let mut findings = blame_sms(case, SRAM_MISCOMPARE, in_memories);
    findings.extend(blame_sms(case, Code::WrongAnswer, in_arithmetic));
    findings.extend(case.seen(&DOUBTED).next().map(doubt));
    findings
}

fn slip(Slip { source, expected, observed }: &Slip) -> String {
    format!("{source} gave {observed:#x}, expected {expected:#x}")
}

/// Such as `lane 7`, or `lanes 3, 7`.
fn members(noun: &str, mask: u32) -> String {
    let numbers: Vec<String> =
        (0..32).filter(|bit| mask >> bit & 1 == 1).map(|bit| bit.to_string()).collect();
    match numbers.len() {
        0 => format!("some {noun}"),
        1 => format!("{noun} {}", numbers[0]),
        2..=4 => format!("{noun}s {}", numbers.join(", ")),
        count => format!("{count} {noun}s"),
    }
}

fn describe(case: Case, wrong: &Wrong, sm: &WrongSm) -> String {
    let Wrong { test, key, cases, strain, .. } = wrong;
    let (when, check) = match *strain {
        Strain::Idle => (String::new(), "gpu.units"),
        Strain::Hot => (" under load".into(), "gpu.stress --set gpu.stress.loads=mixed,units"),
        Strain::Pulsed(seconds) => (
            format!(" in pulses of {}", Unit::Seconds.show(seconds)),
            "gpu.stress --set gpu.stress.loads=mixed,sweep",
        ),
    };
    // A simulated fault's place follows from the seed.
    let header = &case.history.header;
    let simulate = if header.simulated {
        format!(" --simulate --seed {}", header.seed)
    } else {
        String::new()
    };
    format!(
        "the test {test} went wrong{when} on {} of {} (wrong bits {:#x}; results wrong: {}): {}; repeat it with \
        `rackqual run{simulate} --gpu {} --check {check} --set gpu.units.tests={test} --set gpu.units.cases={cases} --set gpu.units.key={key}`",
        members("lane", sm.lanes),
        members("scheduler", sm.schedulers),
        sm.bits,
        sm.count,
        slip(&sm.first),
        case.name()
    )
}
