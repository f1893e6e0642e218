//! ROCm's HIP library, loaded at run time.
#![allow(unsafe_code, non_snake_case, non_camel_case_types, non_upper_case_globals)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::LazyLock;

use libloading::Library;

use crate::driver::{Called, Error};

/// Each major release has a name of its own.
const NAMES: [&str; 2] = ["libamdhip64.so.7", "libamdhip64.so.6"];

type hipStream_t = *mut c_void;
type hipEvent_t = *mut c_void;
type hipModule_t = *mut c_void;
type hipFunction_t = *mut c_void;
type Source = *const c_void;
/// HSA's, which HIP brings with it. ROCm 6 has no such call of HIP's own.
type ExportDmaBuf = unsafe extern "C" fn(u64, usize, *mut c_int, *mut u64) -> u32;

#[repr(C)]
#[derive(Default)]
pub struct hipIpcMemHandle_t(pub [[u8; 32]; 2]);

macro_rules! constants {
    ($($name:ident = $value:literal;)+) => {
        pub mod constants {
            $(pub const $name: u32 = $value;)+
        }
    };
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) -> $result:ty;)+) => {
        pub struct Hip {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> $result,)+
            library: Library,
        }

        impl Hip {
            fn of(library: Library) -> Result<Self, libloading::Error> {
                // SAFETY: each symbol has its declared type, and the library lasts as long as the table.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)+ library }) }
            }
        }
    };
}

include!("declarations.rs");

/// Where the loader looks, and then ROCm's own folder, which the loader is often not told of.
pub fn places(name: &str) -> [PathBuf; 2] {
    let rocm = PathBuf::from(std::env::var_os("ROCM_PATH").unwrap_or("/opt/rocm".into()));
    [name.into(), rocm.join("lib").join(name)]
}

impl Hip {
    pub fn load() -> Result<&'static Self, &'static str> {
        static HIP: LazyLock<Result<Hip, String>> = LazyLock::new(|| {
            // SAFETY: loading it runs only its own initialisers.
            let load = |path| unsafe { Library::new(path) }.ok();
            let library = NAMES.into_iter().flat_map(places).find_map(load);
            let library =
                library.ok_or(format!("neither {} could be loaded", NAMES.join(" nor ")))?;
            Hip::of(library).map_err(|error| error.to_string())
        });
        HIP.as_ref().map_err(String::as_str)
    }

    /// Each call's own result is tested, since ROCm 6 and 7 disagree about the last error.
    pub fn check(&self, code: u32) -> Called {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: it gives text that lasts as long as the library, for any number.
        let words = unsafe { CStr::from_ptr((self.hipGetErrorString)(code)) };
        Err(Error { code, words: words.into(), runtime: "HIP" })
    }

    pub fn attribute(&self, ordinal: i32, attribute: u32) -> Called<u32> {
        let mut value = 0;
        // SAFETY: the pointer is to a live integer.
        self.check(unsafe { (self.hipDeviceGetAttribute)(&raw mut value, attribute, ordinal) })?;
        Ok(value.unsigned_abs())
    }

    pub fn wall_clock_hertz(&self, ordinal: i32) -> Called<f64> {
        let kilohertz = constants::hipDeviceAttribute_t_hipDeviceAttributeWallClockRate;
        Ok(f64::from(self.attribute(ordinal, kilohertz)?) * 1e3)
    }

    /// `None` unless the memory begins a buffer that the kernel can export.
    pub fn dma_buf(&self, address: u64, bytes: usize) -> Option<OwnedFd> {
        let (mut fd, mut offset) = (-1, 0);
        // SAFETY: that is its type in hsa_ext_amd.h. On success it writes a descriptor that is ours.
        let fd = unsafe {
            let export =
                self.library.get::<ExportDmaBuf>(b"hsa_amd_portable_export_dmabuf").ok()?;
            (export(address, bytes, &raw mut fd, &raw mut offset) == 0)
                .then(|| OwnedFd::from_raw_fd(fd))?
        };
        (offset == 0).then_some(fd)
    }
}
