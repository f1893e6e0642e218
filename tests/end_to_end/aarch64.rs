//! The controller's arm64 package, under qemu with 64 KiB pages, as on a Grace node.

use std::path::Path;
use std::process::Command;

use crate::support::*;

fn unpacked() -> Site {
    let package = std::env::var("RACKQUAL_CROSS_DEB").expect("the arm64 package's path");
    let site = Site::new();
    let dpkg =
        |line: &str| Finished::from(site.command_of("dpkg-deb".as_ref(), line).output().unwrap());
    std::fs::copy(package, site.path("deb")).unwrap();
    assert_eq!(dpkg("--field deb Architecture").stdout, "arm64\n");
    assert_eq!(dpkg("--extract deb .").status, Some(0));
    site
}

fn emulated(site: &Site, line: &str) -> Command {
    let launcher = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/run-as-aarch64");
    site.command_of(&launcher, &format!("usr/bin/rackqual {line}"))
}

fn run(site: &Site, flags: &str) -> Finished {
    let line = format!("run --format json --profile quick --set deadline=2min {flags}");
    emulated(site, &line).output().unwrap().into()
}

#[test]
#[ignore = "needs qemu-user, Linux 6.7, and the controller's arm64 package in $RACKQUAL_CROSS_DEB"]
fn a_simulated_grace_tray_passes_and_x86_reads_its_journal_alike() {
    let site = unpacked();
    let report = run(&site, "--simulate --set simulate.platform=gb200 --out out").report("pass");
    // A name comes from NVML as C's `char`, which is unsigned here.
    assert!(report.0["nodes"][0]["devices"].to_string().contains("GB200"));
    let native = site.call("report out --format json").report("pass");
    assert_eq!(native.0["results"], report.0["results"]);
}

#[test]
#[ignore = "needs qemu-user, Linux 6.7, and the controller's arm64 package in $RACKQUAL_CROSS_DEB"]
fn faults_are_blamed_as_on_x86() {
    let flags = "--simulate --seed 1 --fault narrow-link@gpu5 --fault page-swap@gpu2 --fault eu-corrupt@dpu0 --fault packet-loss@nic0";
    let site = unpacked();
    let native = site.run(&format!("--format json --profile quick {flags}")).report("fail");
    assert!(native.blames().len() >= 4, "{:?}", native.blames());
    let on_arm = run(&site, flags).report("fail");
    assert_eq!(on_arm.blames(), native.blames(), "{:#?}", on_arm.findings().collect::<Vec<_>>());
}

#[test]
#[ignore = "needs qemu-user, Linux 6.7, and the controller's arm64 package in $RACKQUAL_CROSS_DEB"]
fn real_memory_is_tested_and_its_pages_are_large() {
    let site = unpacked();
    let loaded = emulated(&site, "--version").env("QEMU_SET_ENV", "LD_SHOW_AUXV=1").output();
    let said = Finished::from(loaded.unwrap()).stdout;
    assert!(said.replace(' ', "").contains("AT_PAGESZ:65536"), "{said}");

    let report = run(&site, "--check host.memory --set host.memory.most=32MiB").report("pass");
    assert_eq!(report.metric("node", "host_memory_tested").unwrap()["value"], 33_554_432.0);
}
