//! The readers of disks, DIMMs and the BMC, on qemu's NVMe and IPMI devices and with the real tools.

use super::health::pack;
use super::*;

const FAN: u8 = 0x11;

fn with_devices(folder: &Site, arguments: &str) {
    pack(folder);
    folder.write("devices", arguments.split_whitespace().collect::<Vec<_>>().join("\n"));
}

fn tell_qemu(command: &str) {
    fs::write("/dev/virtio-ports/monitor", format!("{command}\n")).unwrap();
}

fn run(flags: &str) -> Finished {
    Site::new().run(&format!("--format json --profile quick --set deadline=2min {flags}"))
}

fn as_a_user(flags: &str) -> Finished {
    shell("cp /host/rackqual /usr/bin; rm -rf /tmp/unprivileged");
    let mut command = Command::new("setpriv");
    command.args(
        "--reuid=65534 /usr/bin/rackqual run --format=json --out=/tmp/unprivileged".split(' '),
    );
    command.args(flags.split(' ')).current_dir("/").output().unwrap().into()
}

fn figure(report: &Report, name: &str) -> f64 {
    number(&report.metric("node", name).expect(name)["value"])
}

/// Three disks of 64 MiB. The first has a file system, and the last cannot be read in its middle.
fn pack_disks(folder: &Site) {
    let mut arguments = String::new();
    for disk in 0..3 {
        fs::File::create(folder.path(&format!("disk{disk}"))).unwrap().set_len(64 << 20).unwrap();
        let rules = if disk == 2 { "blkdebug:errors:" } else { "" };
        arguments += &format!(
            " -device pcie-root-port,id=bay{disk},addr=0x1{},chassis=1{disk}
              -drive file={rules}disk{disk},format=raw,if=none,id=medium{disk}
              -device nvme,id=disk{disk},bus=bay{disk},drive=medium{disk},serial=QEMU{disk}",
            disk + 1
        );
    }
    let error = |block: u32| {
        format!("[inject-error]\nevent = \"read_aio\"\nsector = \"{}\"\n", block << 11)
    };
    folder.write("errors", (8..56).map(error).collect::<String>());
    shell(&format!("mke2fs -q -t ext4 {}", folder.path("disk0").display()));
    with_devices(folder, &arguments);
}

#[test]
#[ignore = "needs qemu-system-x86, and scripts/guest-image's output in $RACKQUAL_GUEST"]
fn nvme_disks_are_read_and_never_written_and_each_fault_names_its_disk() {
    in_guest(pack_disks, || {
        let written =
            || shell("for disk in /sys/block/nvme*; do set -- $(cat $disk/stat); echo $7; done");
        let report = run("--check host.disk --set host.disk.time=2s").report("fail");
        assert_eq!(report.blames(), ["disk-failing@disk2"]);
        assert!(report.message("disk-failing").ends_with("serial QEMU2)"));
        assert_eq!(
            ["disks", "disk_wear", "disk_temperature"].map(|it| figure(&report, it)),
            [4.0, 0.0, 50.0]
        );
        assert!(figure(&report, "disk_read_rate") > 0.0);
        assert_eq!(written(), "0\n0\n0");

        let user =
            as_a_user("--profile=quick --check=host.disk,host.memory --set=host.memory.most=8MiB")
                .report("pass");
        assert!(text(&user.result("host.disk", "node")["remedy"]).contains("health needs root"));
        assert_eq!(figure(&user, "dimms"), 1.0);

        let device = shell("basename $(dirname $(grep -l QEMU0 /sys/class/nvme/*/serial))") + "n1";
        shell(&format!("mount -o errors=remount-ro /dev/{device} /mnt"));
        let unread =
            |flags: &str| run(&format!("--check host.disk --set host.disk.time=off {flags}"));
        let in_folder =
            unread("--set host.disk.folder=/mnt --set host.disk.size=8MiB").report("pass");
        assert!(figure(&in_folder, "folder_read_rate") > 0.0);

        shell(&format!("echo test >/sys/fs/ext4/{device}/trigger_fs_error"));
        tell_qemu("qom-set /machine/peripheral/disk1 smart_critical_warning 1");
        wait_until("the disk warns", || unread("").stdout.contains("disk-worn"));
        assert_eq!(unread("").report("fail").blames(), ["disk-worn@disk1", "volume-failed@disk0"]);
    });
}

/// One record of the BMC's list of sensors, as section 43 of IPMI 2.0 lays it out.
fn record(kind: u8, fields: &[(usize, &[u8])], name: &str) -> Vec<u8> {
    let mut bytes = vec![0; if kind == 1 { 47 } else { 31 }];
    for &(offset, field) in fields {
        bytes[offset..offset + field.len()].copy_from_slice(field);
    }
    bytes.push(0xc0 | u8::try_from(name.len()).unwrap());
    bytes.extend(name.bytes());
    let length = u8::try_from(bytes.len() - 5).unwrap();
    bytes[2..6].copy_from_slice(&[0x51, kind, length, 0x20]);
    bytes
}

/// qemu gives a reading only to a sensor that has a compact record, and has no thresholds or states.
fn pack_bmc(folder: &Site) {
    let fan: [(usize, &[u8]); 2] =
        [(7, &[FAN, 29, 2, 0x63, 0x40, 0x04, 0x01]), (21, &[18, 0, 0, 100])];
    let spare =
        record(2, &[(7, &[FAN, 29, 2, 0x63, 0x40, 0x04, 0x08]), (20, &[0xc0])], "FAN2 Presence");
    folder.write("sensors", [record(1, &fan, "FAN2"), spare].concat());
    with_devices(
        folder,
        "-device ipmi-bmc-sim,id=bmc,sdrfile=sensors -device isa-ipmi-kcs,bmc=bmc",
    );
}

/// Adds an event of a sensor's type and number, and of an event type and offset.
fn log(sensor: [u8; 2], event: [u8; 2]) {
    let ([kind, number], [class, offset]) = (sensor, event);
    shell(&format!(
        "ipmitool raw 0x0a 0x44 0 0 2 0 0 0 0 0x20 0 4 {kind} {number} {class} {offset} 255 255"
    ));
}

#[test]
#[ignore = "needs qemu-system-x86, and scripts/guest-image's output in $RACKQUAL_GUEST"]
fn both_tools_give_the_bmcs_sensors_and_new_events_and_a_stuck_tool_ends_no_run() {
    in_guest(pack_bmc, || {
        let chassis = |flags: &str| {
            run(&format!("--check host.chassis --set host.chassis.timeout=2min {flags}"))
        };
        let both = |flags: &str, verdict: &str, blames: &[&str]| {
            for tool in ["ipmitool", "freeipmi"] {
                let report =
                    chassis(&format!("--set host.chassis.tool={tool} {flags}")).report(verdict);
                assert_eq!(report.blames(), blames, "{tool}");
                assert_eq!(figure(&report, "fans"), 1.0, "{tool}");
            }
        };
        shell("modprobe -a ipmi_si ipmi_devintf");
        wait_until("the BMC has its device", || Path::new("/dev/ipmi0").exists());
        // qemu's clock for the log starts in 1970, and it takes a new time as a distance from there.
        shell(&format!("ipmitool raw 0x0a 0x49 0 0 0 0xa0; ipmitool raw 0x04 0x30 {FAN} 1 84"));
        both("", "pass", &[]);

        log([0x04, FAN], [0x01, 0x02]);
        log([0x04, FAN], [0x81, 0x02]);
        both("", "pass", &["chassis-warning@fan2"]);
        log([0x0c, 0x50], [0x6f, 0x01]);
        both("", "fail", &["board-fault@node", "chassis-warning@fan2"]);
        shell("ipmitool raw 0x0a 0x49 0 0 0 0x90");
        both("", "pass", &[]);

        let user = as_a_user("--check=host.chassis").report("pass");
        assert_eq!(user.blames(), ["bmc-unread@node"]);
        shell("printf '#!/bin/sh\\nexec sleep 600\\n' >/usr/bin/ipmitool");
        let stuck = chassis("--set host.chassis.tool=ipmitool --set host.chassis.timeout=2s")
            .report("pass");
        assert!(stuck.message("bmc-unread").contains("did not answer"));
        wait_until("the tool is gone", || {
            !shell("cat /proc/[0-9]*/comm || true").contains("sleep")
        });
    });
}
