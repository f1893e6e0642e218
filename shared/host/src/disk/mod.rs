//! The disks' health, the file systems on them, and their rates. Nothing here writes to a device.

mod blocks;
pub mod folder;
mod health;
mod rate;
mod volumes;

use std::path::Path;

pub use blocks::BLOCK_BYTES;
pub use health::{Disk, Health, Reading, Unread, read};
pub use rate::{Rate, Test, Trouble, test};
pub use volumes::{Volume, VolumeTrouble};

use crate::named;

named!(
    Reading = "read_disks",
    Test = "host_disk",
    Disk = "disk_state",
    Volume = "volume_trouble",
    Rate = "disk_rate",
    folder::Outcome = "folder_rate",
);

/// The number of the disk that holds the block device at this place in sysfs. A volume that is built
/// on other devices has none.
fn disk_at(disks: &[rackqual_shared::linux::disks::Disk], device: &Path) -> Option<u32> {
    let place = device.canonicalize().ok()?;
    let holds = |name: &str| place.iter().any(|step| step == name);
    Some(disks.iter().find(|disk| disk.blocks.iter().any(|block| holds(&block.name)))?.number)
}
