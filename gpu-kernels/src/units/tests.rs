use super::catalogue::Method;
use super::mutant::sites_of;
use super::numbers::*;
use super::*;

fn sheet(name: &str) -> Sheet {
    Sheet::deal(UnitTest::named(name).unwrap(), 1, 1024)
}

/// The bits that are 1 in some word, and 0 in another.
fn changing(words: &[u64]) -> u64 {
    words.iter().fold(0, |bits, word| bits | word ^ words[0])
}

#[test]
fn each_kernel_marks_the_hosts_instructions_in_order() {
    for test in &TESTS {
        let mut marked: Vec<&str> = sites_of(test).iter().map(|site| site.instruction).collect();
        assert!(!marked.is_empty(), "{}", test.name);
        if let Method::Lanewise(all) = test.method {
            let mut listed: Vec<&str> = all.iter().map(|it| it.name).collect();
            if test.family == Family::Atomic {
                marked.dedup();
                listed.dedup();
            }
            assert_eq!(marked, listed);
        }
    }
}

#[test]
fn every_bit_of_every_result_takes_both_values() {
    for test in &TESTS {
        let answers = sheet(test.name).answers;
        match test.method {
            Method::Lanewise(all) => {
                for (instruction, own) in all.iter().zip(answers.chunks(1024)) {
                    assert_eq!(instruction.bits & !changing(own), 0, "{}", instruction.name);
                }
            }
            Method::Tiles(_) => assert!(changing(&answers).trailing_ones() >= 32, "{}", test.name),
            Method::March(_) => assert!(answers.is_empty()),
        }
    }
}

#[test]
fn operands_are_finite_and_reach_both_ends_of_the_range() {
    let fp32 = sheet("fp32");
    for words in [&fp32.operands[..1024], &fp32.answers[..1024]] {
        let values = || words.iter().map(|&word| f32::from_bits(low(word)));
        assert!(values().filter(|it| it.is_subnormal()).count() > 20);
        assert!(values().any(|it| it.abs() > 1e30) && !values().any(f32::is_nan));
    }
    for name in ["wgmma-bf16", "wgmma-e5m2", "mma-tf32"] {
        assert!(sheet(name).answers.iter().all(|&it| FP32.decode(it).abs() < 1e38), "{name}");
    }
}

#[test]
fn a_format_reads_and_writes_numbers_as_the_hardware_does() {
    let dice = &mut Dice::new(1);
    for _ in 0..10_000 {
        let [single, double] = [FP32, FP64].map(|it| dice.float_in(it, -20..=it.top()));
        assert_eq!(FP32.decode(single), f32::from_bits(low(single)).into());
        assert_eq!(FP64.decode(double), f64::from_bits(double));
        assert_eq!(
            (FP32.encode(FP32.decode(single)), FP64.encode(FP64.decode(double))),
            (single, double)
        );
    }
    assert_eq!([0x7e, 0x01, 0xb8].map(|bits| E4M3.decode(bits)), [448.0, 1.0 / 512.0, -1.0]);
    assert_eq!([E5M2.encode(1e9), FP16.encode(1e-9), BF16.encode(-2.0)], [0x7b, 0, 0xc000]);
}

#[test]
fn the_software_answers_are_those_of_this_cpu() {
    let Sheet { operands, answers, .. } = sheet("fp64");
    for case in 0..1024 {
        let [a, b, c] = [0, 1, 2].map(|which| f64::from_bits(operands[which * 1024 + case]));
        assert_eq!(answers[case], a.mul_add(b, c).to_bits());
    }
}

#[test]
fn two_voters_outvote_one_and_the_host_bounds_the_winner() {
    for name in ["special", "wgmma-bf16"] {
        let hosts = sheet(name).answers;
        let ballot =
            |bits| Vec::from_iter((0..hosts.len()).map(|at| if at == 9 { bits } else { 0 }));
        let mut voted = sheet(name);
        assert_eq!(voted.adopt(&[ballot(1), ballot(1 << 30), ballot(1)]), None);
        assert_eq!(voted.answers[9], hosts[9] ^ 1);
        let far = [ballot(1 << 24), ballot(1 << 24), ballot(0)];
        assert_eq!(sheet(name).adopt(&far), Some((9, hosts[9])));
    }
    let exact = &mut sheet("int32");
    assert!(!exact.needs_a_vote() && exact.adopt(&[vec![1], vec![1], vec![1]]).is_some());
}

#[test]
fn any_place_can_be_described() {
    assert!(sheet("fp32").describe(4 * 1024).starts_with("add.rn.f32 of 0x"));
    assert!(sheet("mma-int8").describe(2048 + 33).starts_with("tile 1's row 1 (from 0x"));
    for name in ["fp32", "mma-int8"] {
        assert_eq!(sheet(name).describe(u32::MAX), "case 4294967295");
    }
}

#[test]
fn a_mutant_changes_one_place_in_one_kernel() {
    for (key, test) in (0..).zip(&TESTS) {
        let (mutant, _) = Mutant::draw(test, 132, key).unwrap();
        let source = modules::MODULES.iter().find_map(|it| it.source_of(test)).unwrap();
        let ptx = mutant.plant_in(source).unwrap();
        assert_eq!([".entry", "@hit mov"].map(|text| ptx.matches(text).count()), [1, 1]);
        assert_eq!(Mutant { site: 100_000, ..mutant }.plant_in(source), None);
    }
}

#[test]
fn a_voter_that_is_outvoted_is_named() {
    let voter = |place| Tally { schedulers_done: 0xf, place, ..Tally::default() };
    let tallies = vec![voter(2), Tally::default(), voter(0), voter(1)];
    let marks =
        Marks { tallies, ballots: vec![vec![1, 5], vec![1, 4], vec![1, 4]], ..Marks::default() };
    assert_eq!(marks.dissent(), [(2, 1, 1)]);
}
