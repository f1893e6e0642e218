//! The unit of `rackqual watch`, on a real kernel's log and ports.

use super::*;

const STATE: &str = "/var/lib/rackqual/watch";

fn pack(folder: &Site) {
    health::pack(folder);
    fs::copy(in_tests("../deploy/rackqual-watch.service"), folder.path("unit")).unwrap();
}

fn wait_for(words: &str) -> String {
    let log = || shell("journalctl --unit rackqual-watch --output cat");
    wait_until(words, || log().contains(words));
    log()
}

#[test]
#[ignore = "needs qemu-system-x86, and scripts/guest-image's output in $RACKQUAL_GUEST"]
fn the_service_sees_flaps_a_kernel_line_and_a_lost_port_and_remembers_them_through_a_crash() {
    in_guest(pack, || {
        add_rdma_ports();
        shell(&format!(
            "ln -s {SHARED}/rackqual /usr/bin; cp {SHARED}/unit /etc/systemd/system/rackqual-watch.service
             echo FLAGS=--interval=1s --set=deadline=2min >/etc/default/rackqual-watch
             systemd-analyze verify --man=no rackqual-watch.service; systemctl start rackqual-watch"
        ));
        // The guest has no GPU driver.
        assert!(!wait_for("INCONCLUSIVE: guest").contains("fail "));

        shell("for _ in 1 2; do ip link set near down; ip link set near up; done");
        shell("echo 'nvme nvme1: controller is down' >/dev/kmsg");
        wait_for("fail nvme1 disk-error");
        shell(
            "systemctl kill --signal KILL rackqual-watch; rdma link delete rxe1; systemctl restart rackqual-watch",
        );
        wait_for("rxe1 at ");
        shell("systemctl stop rackqual-watch");
        assert_eq!(shell("systemctl show --value --property Result rackqual-watch"), "success");

        let blames =
            Site::new().call(&format!("report {STATE} --format json")).report("fail").blames();
        for blame in ["port-flaps@rail0", "disk-error@nvme1", "part-vanished@rail1"] {
            assert!(blames.iter().any(|it| it == blame), "{blame} is not in {blames:?}");
        }
    });
}
