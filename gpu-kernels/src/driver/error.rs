//! A driver's refusal, and whose fault it is.

use std::ffi::CString;

use cudarc::driver::DriverError;
use rackqual_shared::wire::{Failure, FailureKind};

use crate::Result;

/// CUDA and HIP number their errors alike.
#[derive(Debug)]
pub struct Error {
    pub code: u32,
    pub words: CString,
    pub runtime: &'static str,
}

impl Error {
    const OUT_OF_MEMORY: u32 = 2;
    const ECC_UNCORRECTABLE: u32 = 214;
    const NVLINK_UNCORRECTABLE: u32 = 220;
    pub const NO_DEVICE: u32 = 100;
    pub const PEER_ACCESS_UNSUPPORTED: u32 = 217;
    pub const NOT_READY: u32 = 600;
    pub const PEER_ACCESS_ALREADY_ENABLED: u32 = 704;
}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        let words = error.error_string().unwrap_or(c"unknown error").into();
        Self { code: error.0 as u32, words, runtime: "CUDA" }
    }
}

pub trait Doing<T> {
    /// Names the action, and tells the device's faults from the software's.
    fn doing(self, action: &str) -> Result<T>;
}

impl<T, E: Into<Error>> Doing<T> for std::result::Result<T, E> {
    fn doing(self, action: &str) -> Result<T> {
        self.map_err(|error| {
            let Error { code, words, runtime } = error.into();
            let kind = match code {
                Error::OUT_OF_MEMORY => FailureKind::OutOfMemory,
                Error::ECC_UNCORRECTABLE | Error::NVLINK_UNCORRECTABLE => FailureKind::DeviceFault,
                // A bad address or instruction could be a bug of ours. If the GPU caused it, its
                // counters or the kernel's log will say so.
                _ => FailureKind::Software,
            };
            let words = words.to_string_lossy();
            Failure::new(kind, format_args!("{action}: {words} ({runtime} error {code})"))
        })
    }
}
