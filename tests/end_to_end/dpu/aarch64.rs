//! The agent as it is shipped, under qemu with 64 KiB pages, loading the aarch64 stand-in.

use super::*;

fn emulated(sim: &str) -> Dpu {
    let agent = PathBuf::from(
        std::env::var("RACKQUAL_CROSS_AGENT").expect("the path that scripts/cross-agent prints"),
    );
    let mut dpu = Dpu::new(sim);
    dpu.library = agent.with_file_name("libdoca_sim.so");
    // The agent starts its workers by its own first argument, which is this script again.
    // G_SLICE keeps qemu from hanging in a fork, as in tests/run-as-aarch64.
    let qemu = "env G_SLICE=always-malloc qemu-aarch64 -p 65536 -L /usr/aarch64-linux-gnu";
    executable(
        dpu.home.path("agent"),
        &format!("#!/bin/sh\nexec {qemu} -0 \"$0\" '{}' \"$@\"\n", agent.display()),
    );
    dpu.launcher = vec![dpu.home.path("agent").display().to_string()];
    dpu.serving()
}

#[test]
#[ignore = "needs scripts/cross-agent's output, and qemu-user"]
fn an_x86_controller_qualifies_cards_through_the_aarch64_agent() {
    let site = Site::new();
    fs::create_dir_all(site.path("host/sys/bus/pci/devices")).unwrap();
    let [sound, faulty] = ["units=190", "eu-corrupt"].map(emulated);
    for dpu in [&sound, &faulty] {
        assert_eq!(dpu.enroll(&site, &dpu.says("token")).status, Some(0));
    }
    let report =
        site.run(&format!("--format json --profile quick --dpu {}", sound.address)).report("pass");
    assert_eq!(report.metric("dpu0", "dpa_units_verified").unwrap()["value"], 190.0);
    assert_eq!(faulty.qualify(&site, "").report("fail").blames(), ["eu-corrupt@dpu0/eu17"]);
}
