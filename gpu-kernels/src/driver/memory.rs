//! The driver's calls on memory, by address. `launch::memory` owns the memory and checks the ranges.

use std::ffi::c_void;
use std::os::fd::{FromRawFd, OwnedFd};

use cudarc::driver::sys;

use super::{Called, Context, Stream};
use crate::hip::constants::{hipHostRegisterMapped, hipMemcpyKind_hipMemcpyDefault};

const _: () = assert!(sys::CU_MEMHOSTREGISTER_DEVICEMAP == hipHostRegisterMapped);

impl Context {
    pub fn free_bytes(&self) -> Called<u64> {
        let (mut free, mut total) = (0usize, 0usize);
        // SAFETY: both pointers are to live integers.
        unsafe { call!(self, cuMemGetInfo_v2, hipMemGetInfo, &raw mut free, &raw mut total) }?;
        Ok(free as u64)
    }

    pub fn allocate(&self, bytes: usize) -> Called<u64> {
        let mut address = 0u64;
        // SAFETY: it writes one address.
        unsafe { call!(self, cuMemAlloc_v2, hipMalloc, &raw mut address, bytes) }?;
        Ok(address)
    }

    /// # Safety
    /// The address must be of a whole allocation, which nothing uses again.
    pub unsafe fn free(&self, address: u64) -> Called {
        self.synchronize()?;
        // SAFETY: no work that could use it is left.
        unsafe { call!(self, cuMemFree_v2, hipFree, address) }
    }

    /// # Safety
    /// The bytes must stay mapped until they are unpinned.
    pub unsafe fn pin(&self, start: *mut u8, bytes: usize) -> Called {
        // SAFETY: the caller vouches for the range.
        unsafe {
            call!(self, cuMemHostRegister_v2, hipHostRegister, start, bytes, hipHostRegisterMapped)
        }
    }

    /// The GPU's address for host memory that was pinned from `start` on.
    pub fn address_of_pinned(&self, start: *mut u8) -> Called<u64> {
        let (mut address, start) = (0u64, start.expose_provenance());
        let into = &raw mut address;
        // SAFETY: it writes one address, and only looks `start` up.
        unsafe {
            call!(self, cuMemHostGetDevicePointer_v2, hipHostGetDevicePointer, into, start, 0u32)
        }?;
        Ok(address)
    }

    /// # Safety
    /// It must have been pinned from `start` on, and no kernel may be given it again.
    pub unsafe fn unpin(&self, start: *mut u8) -> Called {
        // Even after an error, the pages must not stay pinned.
        let _reported_by_the_next_call = self.synchronize();
        // SAFETY: no work that could use it is left.
        unsafe { call!(self, cuMemHostUnregister, hipHostUnregister, start) }
    }

    /// # Safety
    /// The GPU must have as many bytes at `from`.
    pub unsafe fn download(&self, into: &mut [u8], from: u64) -> Called {
        // SAFETY: the caller vouches for the range, and the call returns once it has copied.
        unsafe { call!(self, cuMemcpyDtoH_v2, hipMemcpyDtoH, into.as_mut_ptr(), from, into.len()) }
    }

    /// `None` if the driver cannot export this device memory.
    pub fn dma_buf(&self, address: u64, bytes: usize) -> Option<OwnedFd> {
        let (mut fd, kind) = (-1, sys::CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
        if let Self::Hip(hip, _) = self {
            return hip.dma_buf(address, bytes);
        }
        // SAFETY: the driver checks the range, and on success writes a descriptor that is ours.
        unsafe {
            sys::cuMemGetHandleForAddressRange((&raw mut fd).cast(), address, bytes, kind, 0)
                .result()
                .ok()?;
            Some(OwnedFd::from_raw_fd(fd))
        }
    }
}

impl Stream {
    /// # Safety
    /// The range must stay the GPU's until the stream has done this.
    pub unsafe fn fill(&self, address: u64, byte: u8, bytes: usize) -> Called {
        // SAFETY: the caller vouches for the range.
        unsafe {
            call!(&self.context, cuMemsetD8Async, hipMemsetD8Async, address, byte, bytes, self.raw)
        }
    }

    /// # Safety
    /// As for `fill`, of both ranges.
    pub unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Called {
        let (stream, by_address) = (self.raw(), hipMemcpyKind_hipMemcpyDefault);
        self.context.bind()?;
        // SAFETY: the caller vouches for the ranges.
        unsafe {
            match self.context {
                Context::Cuda(_) => {
                    Ok(sys::cuMemcpyAsync(to, from, bytes, stream.cast()).result()?)
                }
                Context::Hip(hip, _) => {
                    let [to, from] = [to, from].map(|address| address as *mut c_void);
                    hip.check((hip.hipMemcpyAsync)(to, from, bytes, by_address, stream.cast()))
                }
            }
        }
    }

    /// # Safety
    /// The GPU must have as many bytes at `to`.
    pub unsafe fn upload(&self, to: u64, bytes: &[u8]) -> Called {
        let (from, count) = (bytes.as_ptr(), bytes.len());
        // SAFETY: the caller vouches for the range, and `bytes` outlives the wait.
        unsafe {
            call!(
                &self.context,
                cuMemcpyHtoDAsync_v2,
                hipMemcpyHtoDAsync,
                to,
                from,
                count,
                self.raw
            )
        }?;
        self.synchronize()
    }
}
