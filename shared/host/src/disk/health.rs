//! What each disk and its driver say of it.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use rackqual_shared::linux::disks;
use rackqual_shared::wire::{Link, Name, clip};
use serde::{Deserialize, Serialize};

use super::volumes;
use crate::hardware::text;
use crate::threads::Wait;
use crate::{Hardware, Report, Result};

/// A sound disk answers in milliseconds, even under load.
const WAIT: Wait = Wait { step: "asking the disks", patience: Duration::from_secs(5) };
const KELVIN_AT_FREEZING: u16 = 273;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reading;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Disk {
    pub number: u32,
    pub name: Name,
    pub model: Option<Name>,
    pub serial: Option<Name>,
    pub is_nvme: bool,
    /// The machine is a guest, whose disks may be attached and detached at any time.
    pub is_virtual: bool,
    pub state: Option<Name>,
    pub link: Option<Link>,
    /// What both ends of its link can do. A virtual machine hides the other end.
    pub best_link: Option<Link>,
    pub health: std::result::Result<Health, Unread>,
}

/// From NVMe's SMART log, or from what an eMMC chip has of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Health {
    /// The bits of NVMe's critical warning.
    pub warnings: u8,
    /// Of its rated life. It may be over 100.
    pub percent_used: u8,
    pub celsius: Option<u16>,
    pub media_errors: Option<u64>,
}

impl Health {
    pub const FEW_SPARES: u8 = 1 << 0;
    pub const TEMPERATURE: u8 = 1 << 1;
    pub const UNRELIABLE: u8 = 1 << 2;
    pub const READ_ONLY: u8 = 1 << 3;
    pub const NO_BACKUP_POWER: u8 = 1 << 4;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unread {
    /// It is of a kind that keeps no such log, or its driver has not started it.
    NoLog,
    /// This process may not ask, or has no device file to ask by.
    Denied,
    Refused,
    Silent,
}

pub fn read(
    hardware: &Arc<dyn Hardware>,
    _: &Reading,
    _seed: u64,
    report: &mut dyn Report,
) -> Result<()> {
    report.step(WAIT.step, 0.0)?;
    let (sysfs, is_virtual) = (hardware.sysfs(), hardware.sysfs().is_virtual());
    let disks: Arc<[disks::Disk]> = sysfs.disks().into();
    let (own, all) = (hardware.clone(), disks.clone());
    let answers = WAIT.for_each(disks.len(), report, move |index, _| health(&*own, &all[index]))?;
    for (disk, health) in disks.iter().zip(answers) {
        let address = disk.pci_address.as_deref();
        let best_link = address.filter(|_| !is_virtual).and_then(|address| {
            Some(sysfs.best_link(address)?.shared_with(sysfs.ports(address).first()?.best_link))
        });
        report.observe(&Disk {
            number: disk.number,
            name: clip(&disk.name),
            model: disk.model.as_ref().map(clip),
            serial: disk.serial.as_ref().map(clip),
            is_nvme: disk.is_nvme,
            is_virtual,
            state: disk.state.as_ref().map(clip),
            link: address.and_then(|address| sysfs.current_link(address)),
            best_link,
            health: health.unwrap_or(Err(Unread::Silent)),
        })?;
    }
    volumes::troubled(hardware.root(), &disks, report)?
        .iter()
        .try_for_each(|volume| report.observe(volume))
}

fn health(hardware: &dyn Hardware, disk: &disks::Disk) -> std::result::Result<Health, Unread> {
    if !disk.is_nvme || disk.state.as_deref() != Some("live") {
        return of_emmc(disk).ok_or(Unread::NoLog);
    }
    let log = hardware.nvme_health(&disk.name).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied | ErrorKind::NotFound => Unread::Denied,
        _ => Unread::Refused,
    })?;
    let media_errors = log[160..].first_chunk().map(|bytes| u64::from_le_bytes(*bytes));
    Ok(Health {
        warnings: log[0],
        percent_used: log[5],
        celsius: u16::from_le_bytes([log[1], log[2]]).checked_sub(KELVIN_AT_FREEZING),
        media_errors,
    })
}

/// It counts its life in tenths from 1, for each of two kinds of cell, and 11 is past its end.
fn of_emmc(disk: &disks::Disk) -> Option<Health> {
    const SPARES_NEARLY_GONE: u8 = 3;
    let highest = |file| {
        let codes = text(&disk.folder, file)?;
        codes
            .split(' ')
            .filter_map(|code| u8::from_str_radix(code.strip_prefix("0x")?, 16).ok())
            .max()
    };
    let has_few_spares = highest("device/pre_eol_info") == Some(SPARES_NEARLY_GONE);
    Some(Health {
        warnings: if has_few_spares { Health::FEW_SPARES } else { 0 },
        percent_used: highest("device/life_time")?.checked_sub(1)?.saturating_mul(10),
        ..Health::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Heard, machine};

    #[test]
    fn an_emmc_gives_its_wear_and_a_disk_with_no_device_file_is_unread() {
        let (_root, hardware) = machine(&[
            ("sys/class/nvme/nvme0/state", "live"),
            ("sys/block/mmcblk0/size", "4096"),
            ("sys/block/mmcblk0/device/life_time", "0x02 0x0b"),
            ("sys/block/mmcblk0/device/pre_eol_info", "0x03"),
            ("sys/block/sda/size", "4096"),
        ]);
        let mut heard = Heard::default();
        read(&hardware, &Reading, 0, &mut heard).unwrap();
        let worn = Health { warnings: Health::FEW_SPARES, percent_used: 100, ..Health::default() };
        let answers: Vec<_> = heard.all::<Disk>().iter().map(|disk| disk.health).collect();
        assert_eq!(answers, [Err(Unread::Denied), Ok(worn), Err(Unread::NoLog)]);
    }
}
