use rackqual_host::memory::Slot;

use super::ID;
use super::population::SLOT;
use crate::rehearsal::rehearse;

#[test]
fn healthy_memory_gives_a_rate_for_each_numa_node() {
    let run = rehearse(ID).run().passes();
    assert_eq!(run.metric("node", "host_memory_tested").unwrap().value, f64::from(8 << 20));
    let by_node = &run.metric("node", "host_memory_copy").unwrap().series.as_ref().unwrap().points;
    assert_eq!(by_node.iter().map(|&(node, _)| node).collect::<Vec<_>>(), [0, 1]);
}

#[test]
fn a_flipped_bit_gives_its_address_its_bit_and_its_dimm_and_no_rate() {
    let run = rehearse(ID).fault("dimm-flip@dimm5").run();
    assert_eq!(run.blames(), ["dimm-miscompare@dimm5"]);
    for words in
        ["1 wrong word", "wrong bits 0x10000000000)", "address 0x", "NUMA node 1", "Chan#1"]
    {
        assert!(run.message().contains(words), "`{words}` is not in: {}", run.message());
    }
    assert!(run.metric("node", "host_memory_read").is_none());
}

#[test]
fn two_bad_dimms_are_both_named_though_neither_is_known_to_hold_the_word() {
    let run = rehearse(ID).fault("dimm-flip@dimm0").fault("dimm-flip@dimm2").run();
    assert_eq!(
        run.blames(),
        ["dimm-miscompare@node", "dimm-uncorrected@dimm0", "dimm-uncorrected@dimm2"]
    );
}

#[test]
fn a_missing_dimm_is_named_by_its_slot_and_the_others_keep_their_numbers() {
    let run = rehearse(ID).fault("dimm-missing@dimm3").run();
    assert_eq!(run.blames(), ["dimm-missing@dimm3"]);
    assert_eq!(
        run.message(),
        "P1-DIMMD1 is empty, and P2-DIMMD1 in its place at another socket is full"
    );
    let more = rehearse(ID)
        .fault("dimm-missing@dimm1")
        .fault("dimm-missing@dimm6")
        .fault("dimm-flip@dimm5");
    assert_eq!(
        more.run().blames(),
        ["dimm-miscompare@dimm5", "dimm-missing@dimm1", "dimm-missing@dimm6"]
    );
    rehearse(ID).fault("dimm-missing@dimm3").set("limits.dimms_missing=off").run().passes();
}

#[test]
fn sockets_that_lack_the_same_dimm_warn_and_fail_a_plan_that_counts_them() {
    let both = || rehearse(ID).fault("dimm-missing@dimm1").fault("dimm-missing@dimm5");
    assert_eq!(both().run().blames(), ["dimms-odd@node"]);
    assert!(both().set("limits.dimms=8").run().blames().contains(&"limit-missed@node".into()));
}

#[test]
fn a_dimm_that_is_listed_and_unused_fails_once_edac_lacks_it_too() {
    let short =
        || rehearse(ID).set("profile=passive").file("proc/meminfo", "MemTotal: 461000000 kB");
    assert_eq!(short().run().blames(), ["dimms-odd@node"]);
    let proved = short().file("sys/devices/system/edac/mc/mc1/dimm2/size", "0").run();
    assert_eq!(proved.blames(), ["dimm-missing@node"]);
}

#[test]
fn the_passive_profile_reads_the_dimms_and_their_errors_and_tests_nothing() {
    let passive = || rehearse(ID).set("profile=passive");
    let run = passive().run().passes();
    assert_eq!(
        ["dimms", "dimm_speed"].map(|it| run.metric("node", it).unwrap().value),
        [8.0, 4.8e9]
    );
    assert!(run.metric("node", "host_memory_tested").is_none());
    let counted = |file, count| {
        passive().file(&format!("sys/devices/system/edac/mc/mc1/{file}"), count).run()
    };
    counted("dimm2/dimm_ce_count", "100").passes();
    assert_eq!(counted("dimm2/dimm_ce_count", "101").blames(), ["dimm-corrected@dimm5"]);
    assert_eq!(counted("dimm2/dimm_ue_count", "1").blames(), ["dimm-uncorrected@dimm5"]);
    assert_eq!(counted("ue_noinfo_count", "1").blames(), ["dimm-uncorrected@node"]);
}

#[test]
fn a_virtual_machines_empty_slots_are_no_fault() {
    let guest = rehearse(ID).file("proc/cpuinfo", "flags\t: fpu hypervisor avx2");
    guest.set("profile=passive").fault("dimm-missing@dimm3").run().passes();
}

#[test]
fn a_dimm_that_is_slower_than_the_rest_and_dimms_far_under_their_rating_warn() {
    let slowed = |numbers: std::ops::Range<u32>| {
        let run = rehearse(ID).set("profile=passive").run().amended(|history| {
            for seen in history.jobs.iter_mut().flat_map(|job| &mut job.observations) {
                if let Some(slot) = seen.get(&SLOT).filter(|it| numbers.contains(&it.number)) {
                    *seen = SLOT.with(Slot { speed: Some(3200), ..slot.clone() });
                }
            }
        });
        format!("{}: {}", run.blames().join(" "), run.message())
    };
    assert_eq!(slowed(3..4), "dimms-odd@dimm3: P1-DIMMD1 runs at 3200 MT/s, and others at 4800");
    assert_eq!(slowed(0..8), "dimms-odd@node: DIMMs that are rated for 5600 MT/s run at 3200");
}
