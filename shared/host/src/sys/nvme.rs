//! The one NVMe command that rackqual sends, which reads a log.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

pub const HEALTH_LOG_BYTES: usize = 512;

/// `NVME_IOCTL_ADMIN_CMD` of `linux/nvme_ioctl.h`.
const ADMIN_COMMAND: u32 = 0xc048_4e41;
const GET_LOG_PAGE: u8 = 0x02;
const HEALTH_LOG: u32 = 0x02;
const EVERY_NAMESPACE: u32 = u32::MAX;
const LOG_BYTES: u32 = 512;

/// `struct nvme_passthru_cmd` of the same header.
#[repr(C)]
#[derive(Default)]
struct Command {
    opcode: u8,
    flags: [u8; 3],
    namespace: u32,
    words_2_and_3: [u32; 2],
    metadata: u64,
    address: u64,
    metadata_bytes: u32,
    bytes: u32,
    word_10: u32,
    words_11_to_15: [u32; 5],
    /// 0 is the kernel's own. When a command times out, the kernel resets the controller.
    timeout: u32,
    result: u32,
}

const _: () = assert!(size_of::<Command>() == 72 && std::mem::offset_of!(Command, word_10) == 40);
const _: () = assert!(LOG_BYTES as usize == HEALTH_LOG_BYTES);

pub fn nvme_health(controller: &File) -> io::Result<[u8; HEALTH_LOG_BYTES]> {
    let mut log = [0; HEALTH_LOG_BYTES];
    let mut command = Command {
        opcode: GET_LOG_PAGE,
        namespace: EVERY_NAMESPACE,
        address: log.as_mut_ptr().expose_provenance() as u64,
        bytes: LOG_BYTES,
        word_10: (LOG_BYTES / 4 - 1) << 16 | HEALTH_LOG,
        ..Command::default()
    };
    // SAFETY: The command has the kernel's layout, and names a buffer of the length that it states.
    // Both outlive the call.
    match unsafe { libc::ioctl(controller.as_raw_fd(), ADMIN_COMMAND as _, &raw mut command) } {
        0 => Ok(log),
        ..0 => Err(io::Error::last_os_error()),
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}
