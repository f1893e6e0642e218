//! cuBLAS's BF16 product, if the library is there.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr;

use cudarc::driver::CudaStream;
use libloading::Library;
use rackqual_shared::wire::Failure;

use super::memory::Region;
use crate::Result;

type Handle = *mut c_void;
type GemmEx = unsafe extern "C" fn(
    Handle,
    c_int,
    c_int,
    c_int,
    c_int,
    c_int,
    *const f32,
    u64,
    c_int,
    c_int,
    u64,
    c_int,
    c_int,
    *const f32,
    u64,
    c_int,
    c_int,
    c_int,
    c_int,
) -> c_int;

const PLAIN: c_int = 0;
const TRANSPOSED: c_int = 1;
const REAL_FP32: c_int = 0;
const REAL_BF16: c_int = 14;
const COMPUTE_FP32: c_int = 68;
const ANY_ALGORITHM: c_int = -1;

pub struct Cublas {
    handle: Handle,
    gemm: GemmEx,
    destroy: unsafe extern "C" fn(Handle) -> c_int,
    _library: Library,
}

impl Cublas {
    /// `None` unless a cuBLAS that suits the driver is installed.
    pub fn load(stream: &CudaStream) -> Option<Self> {
        // SAFETY: each symbol has had this type since CUDA 11, and the stream outlives its worker's use of it.
        let open = |name: &str| unsafe {
            let library = Library::new(name).ok()?;
            let create = *library
                .get::<unsafe extern "C" fn(*mut Handle) -> c_int>(b"cublasCreate_v2")
                .ok()?;
            let set_stream = *library
                .get::<unsafe extern "C" fn(Handle, *mut c_void) -> c_int>(b"cublasSetStream_v2")
                .ok()?;
            let (gemm, destroy) =
                (*library.get(b"cublasGemmEx").ok()?, *library.get(b"cublasDestroy_v2").ok()?);
            let mut handle = ptr::null_mut();
            let cublas = (create(&raw mut handle) == 0).then(|| Self {
                handle,
                gemm,
                destroy,
                _library: library,
            })?;
            (set_stream(handle, stream.cu_stream().cast()) == 0).then_some(cublas)
        };
        ["libcublas.so.13", "libcublas.so.12", "libcublas.so.11"].into_iter().find_map(open)
    }

    /// Queues every row of `a` times every row of `b`, into FP32.
    pub fn multiply(&self, a: Region, b: Region, product: Region, side: usize) -> Result<()> {
        let [a, b, product] = [
            a.slot(0, side * side * 2)?,
            b.slot(0, side * side * 2)?,
            product.slot(0, side * side * 4)?,
        ]
        .map(Region::address);
        let side = c_int::try_from(side).map_err(Failure::software)?;
        // SAFETY: the three matrices were measured above.
        let status = unsafe {
            (self.gemm)(
                self.handle,
                TRANSPOSED,
                PLAIN,
                side,
                side,
                side,
                &1.0,
                a,
                REAL_BF16,
                side,
                b,
                REAL_BF16,
                side,
                &0.0,
                product,
                REAL_FP32,
                side,
                COMPUTE_FP32,
                ANY_ALGORITHM,
            )
        };
        if status == 0 {
            Ok(())
        } else {
            Err(Failure::software(format_args!("cublasGemmEx failed with status {status}")))
        }
    }
}

impl Drop for Cublas {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and the library is still loaded.
        unsafe { (self.destroy)(self.handle) };
    }
}
