//! Local file systems and software arrays that are in trouble.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rackqual_shared::linux::disks::Disk;
use rackqual_shared::linux::sysfs::{children, name};
use rackqual_shared::wire::{Text, clip};
use serde::{Deserialize, Serialize};

use super::disk_at;
use crate::hardware::{number, text};
use crate::threads::Wait;
use crate::{Report, Result};

/// The way to a mount point may lead through a server that is down.
const WAIT: Wait = Wait { step: "asking the file systems", patience: Duration::from_secs(2) };
/// These turn read-only when they meet an error.
const LOCAL: [&str; 5] = ["ext3", "ext4", "xfs", "btrfs", "f2fs"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    /// A mount point, or an array such as `md0`.
    pub name: Text,
    pub disk: Option<u32>,
    pub trouble: VolumeTrouble,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VolumeTrouble {
    ReadOnly,
    /// Since it was last repaired.
    Errors(u64),
    Degraded,
    Rebuilding,
    /// An array that was never started, as when it lacked a member.
    Inactive,
    /// This is a container, which has only the file systems that it was given.
    HostUnseen,
}

struct Mount<'a> {
    /// As `8:1`.
    device: &'a str,
    point: &'a str,
    kind: &'a str,
    /// Of this mount, and of the file system under all its mounts.
    options: &'a str,
    own_options: &'a str,
    source: &'a str,
}

fn has(options: &str, option: &str) -> bool {
    options.split(',').any(|it| it == option)
}

fn mount(line: &str) -> Option<Mount<'_>> {
    let fields: Vec<&str> = line.split(' ').collect();
    let (&[_, _, device, _, point, options, ..], &[.., kind, source, own_options]) =
        (&fields[..], &fields[..])
    else {
        return None;
    };
    LOCAL.contains(&kind).then_some(Mount { device, point, kind, options, own_options, source })
}

/// Whether the table lists the mount point as writable. `None` if it is not listed.
fn is_meant_to_be_writable(fstab: &str, point: &str) -> Option<bool> {
    fstab.lines().rev().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [source, listed, _, options, ..] if !source.starts_with('#') => {
            (listed.trim_end_matches('/') == point.trim_end_matches('/'))
                .then(|| !has(options, "ro"))
        }
        _ => None,
    })
}

/// Some kernels stop an ext4 file system at an error without marking it, so the error's time must tell.
fn has_stopped_at_an_error(root: &Path, device: &str) -> Option<bool> {
    let last_error =
        number(&root.join("sys/fs/ext4").join(device), "last_error_time").filter(|&it| it > 0)?;
    let counters = text(root, "proc/stat")?;
    let boot: u64 = counters.lines().find_map(|line| line.strip_prefix("btime ")?.parse().ok())?;
    let options = text(&root.join("proc/fs/ext4").join(device), "options")?;
    Some(last_error >= boot && options.contains("errors=remount-ro"))
}

/// XFS shuts down without a mark too, and then answers every question with an I/O error.
fn shut_down(
    root: &Path,
    table: &str,
    mounts: &[Mount],
    report: &mut dyn Report,
) -> Result<Vec<Option<bool>>> {
    let is_uncovered = |it: &Mount| {
        table.lines().filter(|line| line.split(' ').nth(4) == Some(it.point)).count() == 1
    };
    let path = |it: &Mount| {
        (it.kind == "xfs" && is_uncovered(it)).then(|| root.join(it.point.trim_start_matches('/')))
    };
    let paths: Vec<_> = mounts.iter().map(path).collect();
    let ask = move |_, _: &_| {
        let error = |path: &Option<PathBuf>| path.as_ref()?.metadata().err()?.raw_os_error();
        paths.iter().map(|path| Some(error(path)? == libc::EIO)).collect()
    };
    Ok(WAIT.for_each(1, report, ask)?.pop().flatten().unwrap_or_default())
}

pub fn troubled(root: &Path, disks: &[Disk], report: &mut dyn Report) -> Result<Vec<Volume>> {
    let [table, fstab] =
        ["proc/self/mountinfo", "etc/fstab"].map(|it| text(root, it).unwrap_or_default());
    let (mounts, mut volumes): (Vec<Mount>, _) =
        (table.lines().filter_map(mount).collect(), Vec::new());
    let shut_down = shut_down(root, &table, &mounts, report)?;
    for (place, first) in mounts.iter().enumerate() {
        if mounts[..place].iter().any(|earlier| earlier.device == first.device) {
            continue;
        }
        let all = || mounts.iter().filter(|it| it.device == first.device);
        let device = root.join("sys/dev/block").join(first.device);
        // An error marks the file system and none of its mounts. A person who asks for read-only marks both.
        let is_unasked = match all().find_map(|it| is_meant_to_be_writable(&fstab, it.point)) {
            Some(is_meant_to_be_writable) => is_meant_to_be_writable,
            None => all().all(|it| !has(it.options, "ro")) && number(&device, "ro") != Some(1),
        };
        let known_as = name(&device.canonicalize().unwrap_or(first.source.into()));
        let has_stopped = ["emergency_ro", "shutdown"].iter().any(|it| has(first.own_options, it))
            || shut_down.get(place) == Some(&Some(true))
            || has_stopped_at_an_error(root, &known_as) == Some(true);
        let trouble = match number(&root.join("sys/fs/ext4").join(&known_as), "errors_count") {
            _ if has_stopped || has(first.own_options, "ro") && is_unasked => {
                VolumeTrouble::ReadOnly
            }
            Some(count @ 1..) => VolumeTrouble::Errors(count),
            _ => continue,
        };
        volumes.push(Volume { name: clip(first.point), disk: disk_at(disks, &device), trouble });
    }
    for array in children(&root.join("sys/block")).iter().filter(|it| name(it).starts_with("md")) {
        let volume = |trouble| Volume { name: clip(name(array)), disk: None, trouble };
        volumes.extend(of_array(array).map(volume));
    }
    // Every container runtime mounts this file by itself.
    if table.lines().any(|line| line.split(' ').nth(4) == Some("/etc/hosts")) {
        volumes.push(Volume { name: clip("/"), disk: None, trouble: VolumeTrouble::HostUnseen });
    }
    Ok(volumes)
}

fn of_array(array: &Path) -> Option<VolumeTrouble> {
    let says = |file, words: &[&str]| text(array, file).is_some_and(|it| words.contains(&&*it));
    Some(match () {
        // RAID 0 counts no lost members.
        () if says("md/array_state", &["broken"]) => VolumeTrouble::Degraded,
        // A container of the firmware's arrays is never active itself.
        () if says("md/metadata_version", &["external:imsm", "external:ddf"]) => return None,
        () if says("md/array_state", &["inactive"]) => VolumeTrouble::Inactive,
        () if number(array, "md/degraded") <= Some(0) => return None,
        () if says("md/sync_action", &["recover"]) => VolumeTrouble::Rebuilding,
        () => VolumeTrouble::Degraded,
    })
}

#[cfg(test)]
mod tests {
    use super::VolumeTrouble::*;
    use super::*;
    use crate::testing::{Heard, machine};

    fn troubles(files: &[(&str, &str)]) -> Vec<VolumeTrouble> {
        troubled(machine(files).0.path(), &[], &mut Heard::default())
            .unwrap()
            .into_iter()
            .map(|volume| volume.trouble)
            .collect()
    }

    #[test]
    fn a_file_system_is_in_trouble_only_if_nobody_asked_for_it_to_be_read_only() {
        for (options, own_options, fstab, expected) in [
            ("rw", "rw,errors=remount-ro", "", &[][..]),
            ("rw", "ro,errors=remount-ro", "", &[ReadOnly]),
            ("rw", "rw,emergency_ro", "", &[ReadOnly]),
            ("ro", "rw", "/dev/sda1 /data ext4 defaults 0 2", &[]),
            ("ro", "ro", "#/dev/sda1 /data ext4 defaults 0 2", &[]),
            ("ro", "ro", "UUID=1\t/data/ ext4 errors=remount-ro 0 2", &[ReadOnly]),
            ("rw", "ro", "/dev/sda1 /data ext4 noatime,ro 0 2", &[]),
        ] {
            let table = format!(
                "29 1 8:1 / /data {options},relatime shared:1 - ext4 /dev/sda1 {own_options}\n\
                 30 1 7:0 / /snap/core rw - squashfs /dev/loop0 ro\n\
                 31 1 8:1 /a /again {options} - ext4 /dev/sda1 {own_options}\nnot a mount"
            );
            let found = troubles(&[("proc/self/mountinfo", &table), ("etc/fstab", fstab)]);
            assert_eq!(found, expected, "{options} {own_options} {fstab}");
        }
    }

    #[test]
    fn an_ext4_error_has_stopped_it_if_it_came_since_the_boot_and_it_is_set_to_stop() {
        for (time, options, expected) in [
            ("1001", "rw\nerrors=remount-ro", ReadOnly),
            ("999", "rw\nerrors=remount-ro", Errors(1)),
            ("1001", "rw\nerrors=continue", Errors(1)),
        ] {
            let found = troubles(&[
                ("proc/self/mountinfo", "29 1 8:1 / / rw - ext4 /dev/sda1 rw"),
                ("proc/stat", "ctxt 5\nbtime 1000"),
                ("proc/fs/ext4/sda1/options", options),
                ("sys/fs/ext4/sda1/errors_count", "1"),
                ("sys/fs/ext4/sda1/last_error_time", time),
            ]);
            assert_eq!(found, [expected]);
        }
    }

    #[test]
    fn recorded_errors_and_arrays_that_lack_a_member_are_found() {
        let found = troubles(&[
            ("proc/self/mountinfo", "29 1 8:1 / / rw - ext4 /dev/sda1 rw"),
            ("sys/fs/ext4/sda1/errors_count", "3"),
            ("sys/block/md0/md/degraded", "0"),
            ("sys/block/md1/md/degraded", "1"),
            ("sys/block/md2/md/degraded", "1"),
            ("sys/block/md2/md/sync_action", "recover"),
            ("sys/block/md3/md/array_state", "broken"),
            ("sys/block/md4/md/array_state", "inactive"),
            ("sys/block/md5/md/array_state", "inactive"),
            ("sys/block/md5/md/metadata_version", "external:imsm"),
        ]);
        assert_eq!(found, [Errors(3), Degraded, Rebuilding, Degraded, Inactive]);
    }
}
