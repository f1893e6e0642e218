//! The messages of health and load.

use rackqual_shared::wire::load::{Load, Sample, Samples, Stress, Vitals};
use rackqual_shared::wire::{Command, Job, Observation, Reply, Sign, Work, WrongSums, clip};

pub fn commands() -> Vec<Command> {
    let loads =
        [Load::Mixed, Load::Tensor, Load::Pulsed, Load::Link, Load::MixedAndLink, Load::Cublas];
    let stress = Stress {
        loads: loads.map(|load| (load, 0.5)).into_iter().collect(),
        delay_seconds: 1.0,
        pulse_seconds: 0.04,
        hottest: 90,
    };
    vec![
        Command::Run(Job { seed: 1, work: Work::Stress(stress) }),
        Command::Survey,
        Command::ExamineGpu { address: clip("0000:18:00.0"), turn: 2 },
        Command::ExamineNode { from_line: 300, turn: 2 },
    ]
}

pub fn replies() -> Vec<Reply> {
    let vitals = Vitals(Some(66), Some(700), None, Some(4));
    let samples = Samples {
        load: Load::Mixed,
        watts_limit: Some(700),
        samples: [Sample(1000, 620_000, vitals)].into_iter().collect(),
    };
    let wrong = WrongSums {
        unit: clip("FP32"),
        sm: Some(41),
        count: 2,
        expected: clip("1.5"),
        observed: clip("NaN"),
    };
    let signs = [
        Sign::number("node", "next_line", 353),
        Sign::fact("node", "bios", "1.2"),
        Sign::Line { sequence: 9, age_seconds: 2.5, text: clip("NVRM") },
    ];
    let observations =
        [Observation::Samples(samples), Observation::TooHot(vitals), Observation::WrongSums(wrong)];
    signs.map(Reply::Sign).into_iter().chain(observations.map(Reply::Observed)).collect()
}
