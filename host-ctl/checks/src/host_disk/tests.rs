use super::ID;
use crate::rehearsal::{Rehearsal, rehearse};

fn with(fault: &str) -> Vec<String> {
    rehearse(ID).fault(fault).run().blames()
}

fn narrowed(run: Rehearsal, disk: u32) -> Rehearsal {
    run.file(&format!("sys/bus/pci/devices/00d0:0{}:00.0/current_link_width", disk + 1), "2")
}

#[test]
fn healthy_disks_give_their_wear_and_a_rate_each() {
    let run = rehearse(ID).run().passes();
    assert_eq!(run.metric("node", "disks").unwrap().value, 4.0);
    assert_eq!(run.metric("node", "disk_new_media_errors").unwrap().value, 0.0);
    assert_eq!(
        run.metric("node", "disk_read_rate").unwrap().series.as_ref().unwrap().points.len(),
        4
    );
    assert!(run.metric("node", "disk_link_share").unwrap().value > 0.5);
    assert_eq!(run.results[0].gap(), None);
}

#[test]
fn each_fault_names_its_disk_and_how_to_find_it() {
    let run = rehearse(ID).fault("disk-worn@disk2").run();
    assert_eq!(run.blames(), ["disk-worn@disk2"]);
    assert!(run.message().ends_with("(nvme2, serial SIM00000000D2)"), "{}", run.message());
    assert_eq!(with("disk-dead@disk1"), ["disk-lost@disk1"]);
    assert_eq!(with("disk-corrupt@disk3"), ["disk-miscompare@disk3"]);
    assert_eq!(with("disk-read-only@disk0"), ["volume-failed@disk0"]);
}

#[test]
fn a_disk_that_lags_warns_and_disks_that_crawl_fail_however_many_they_are() {
    assert_eq!(with("disk-slow@disk1=70%"), ["disk-suspect@disk1"]);
    let all =
        (0..4).fold(rehearse(ID), |run, disk| run.fault(&format!("disk-slow@disk{disk}"))).run();
    assert_eq!(all.blames(), [0, 1, 2, 3].map(|disk| format!("disk-slow@disk{disk}")));
    assert_eq!(all.results[0].attempts, 3);
}

#[test]
fn a_disk_whose_counters_prove_nothing_is_not_failed_and_its_differing_data_gives_no_rate() {
    let unproved = |fault| rehearse(ID).fault(fault).file("sys/block/nvme1n1/stat", "").run();
    let [slow, corrupt] = ["disk-slow@disk1", "disk-corrupt@disk1"].map(unproved);
    assert_eq!(corrupt.blames(), ["disk-suspect@disk1"]);
    assert!(corrupt.message().contains("each of 3 stretches"), "{}", corrupt.message());
    let rates = corrupt.metric("node", "disk_read_rate").unwrap().series.as_ref().unwrap();
    assert!(rates.points.iter().all(|&(disk, _)| disk != 1));
    for run in [slow.passes(), corrupt] {
        assert!(run.results[0].gap().unwrap().ends_with("(in use: disk1)"));
    }
}

#[test]
fn a_container_says_that_it_does_not_see_the_hosts_file_systems() {
    let table = "31 1 259:0 /pods/7/etc-hosts /etc/hosts rw - ext4 /dev/nvme0n1 rw";
    let run = rehearse(ID).file("proc/self/mountinfo", table).run().passes();
    assert_eq!(run.results[0].unknown, ["host_file_systems"]);
}

#[test]
fn a_narrow_link_fails_beside_a_wide_one_and_a_narrow_backplane_only_warns() {
    assert_eq!(narrowed(rehearse(ID), 2).run().blames(), ["disk-link-slow@disk2"]);
    let backplane = (0..4).fold(rehearse(ID), narrowed).run();
    assert_eq!(backplane.blames(), [0, 1, 2, 3].map(|disk| format!("disk-suspect@disk{disk}")));
}

#[test]
fn a_sites_limit_names_the_disk_that_misses_it() {
    let run = rehearse(ID).fault("disk-slow@disk3=20%").set("limits.disk_read_rate=6GB/s").run();
    assert_eq!(run.blames(), ["limit-missed@disk3"]);
}

#[test]
fn a_folder_that_is_not_there_is_inconclusive() {
    let run = rehearse(ID).set("host.disk.folder=/no/such/folder").run();
    assert_eq!(run.blames(), ["folder-unusable@node"]);
    assert!(run.message().starts_with("in /no/such/folder: No such file"), "{}", run.message());
}
