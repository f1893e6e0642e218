//! Against a real kernel, systemd and rdma-core, which each test boots for itself under qemu.

mod fabric;
mod health;
mod host;
mod service;
mod traffic;
mod trials;
mod watch;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use crate::support::*;

/// The folder that the guest shares with this machine.
const SHARED: &str = "/host";
const IS_INSIDE: &str = "RACKQUAL_IS_IN_GUEST";
/// The entries of a soft-RoCE port's GID table.
const LINK_LOCAL_GID: u8 = 0;
const IPV4_GID: u8 = 1;

fn in_tests(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests").join(name)
}

/// Starts the calling test again in a new guest, and runs `test` there as root.
/// Before that, `pack` puts what it needs in the folder that the guest sees as `SHARED`.
fn in_guest(pack: impl FnOnce(&Site), test: impl FnOnce()) {
    if env::var_os(IS_INSIDE).is_some() {
        return test();
    }
    let folder = Site::new();
    fs::copy(env::current_exe().unwrap(), folder.path("tests")).unwrap();
    pack(&folder);
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL"]).arg(in_tests("run-in-guest")).arg(folder.path(""));
    command.args(["env", &format!("{IS_INSIDE}=1"), "RACKQUAL=rackqual"]);
    command.arg(format!("PATH={SHARED}:/usr/sbin:/usr/bin"));
    command.args(["./tests", "--ignored", "--exact", thread::current().name().unwrap()]);
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
}

#[track_caller]
fn shell(line: &str) -> String {
    let said = Finished::from(Command::new("sh").args(["-ec", line]).output().unwrap());
    assert_eq!(said.status, Some(0), "{line}: {}{}", said.stdout, said.stderr);
    said.stdout.trim().into()
}

/// Makes two ports with a cable between them: `near` is soft-RoCE's `rxe0`, and `far` its `rxe1`.
fn add_rdma_ports() {
    shell("modprobe rdma_rxe; ip link add near type veth peer name far");
    for (index, port) in ["near", "far"].into_iter().enumerate() {
        shell(&format!(
            "ip address add 192.0.2.{}/24 dev {port}; ip link set {port} up
             rdma link add rxe{index} type rxe netdev {port}",
            index + 1
        ));
    }
    shell("udevadm settle");
    wait_until("the ports have their addresses", || {
        let gids = shell(&format!("cat /sys/class/infiniband/rxe?/ports/1/gids/{IPV4_GID}"));
        gids.matches("ffff:c000:020").count() == 2
            && shell("ip -6 -brief address show scope link -tentative").lines().count() == 2
    });
}

/// Linux otherwise ignores one of its own ports when it asks for another's address.
fn let_the_ports_meet() {
    shell("echo 1 >/proc/sys/net/ipv4/conf/all/accept_local; ip neighbour flush all");
}
