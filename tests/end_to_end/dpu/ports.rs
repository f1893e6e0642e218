//! Ports that cannot send as asked, behind agents of their own. None of these gets as far as a GPU.

use super::*;

fn send(site: &Site, near: &Dpu, far: &Dpu, flags: &str) -> Report {
    let flags = flags.replace("NEAR", &near.address).replace("FAR", &far.address);
    site.call(&format!("send --format json {flags}")).report("inconclusive")
}

#[test]
fn a_port_that_cannot_send_is_named_with_what_it_can_do() {
    let site = Site::new();
    let [near, far] = [(); 2].map(|()| Dpu::enrolled(&site, ""));
    let unusable = |flags: &str, words: &str| {
        let report = send(&site, &near, &far, flags);
        assert_eq!(report.blames(), ["port-unusable@nic0"]);
        assert!(
            report.message("port-unusable").contains(words),
            "{}",
            report.message("port-unusable")
        );
    };
    unusable(
        "-n 04:00.0@NEAR --to sim0@FAR",
        "there is no port `04:00.0`; the ports are: sim0, sim1",
    );
    unusable("-n sim0@NEAR --to eth9@FAR", "there is no port `eth9`");
    unusable("-n 03:00.0@NEAR --to mlx5_1@FAR -s 1515", "which takes 60 to 1514");
    // The receiver's socket would name a port that only its written files have.
    far.set("net/sim0/carrier", "0");
    near.set("net/sim0/carrier", "0");
    unusable("-n sim0@NEAR --to sim0@FAR", "sim0 is down");
}

#[test]
fn rdma_is_skipped_with_its_reason_on_another_make_of_port() {
    let site = Site::new();
    let [near, far] = [(); 2].map(|()| Dpu::enrolled(&site, ""));
    fs::remove_file(near.root.join(FUNCTION).join("driver")).unwrap();
    let flags = format!(
        "--format json --check net.message-rate --nic sim0@{} --to sim1@{}",
        near.address, far.address
    );
    let mut command = site.run_command(&flags);
    let report = Finished::from(command.env("CUDA_VISIBLE_DEVICES", "").output().unwrap())
        .report("inconclusive");
    let result = report.result("net.message-rate", "nic0");
    assert!(
        result["status"] == "skipped" && text(&result["reason"]).contains("sim0 is no mlx5 port")
    );
}
