//! Memory that other processes can map, by HIP's IPC handles.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

use rackqual_shared::wire::Failure;
use rackqual_shared::wire::peers::Handle;

use super::Hip;
use super::constants::{hipDeviceMallocFinegrained, hipIpcMemLazyEnablePeerAccess};
use super::library::hipIpcMemHandle_t;
use crate::Result;
use crate::driver::{Context, Doing, Error};
use crate::launch::arena::LARGE_PAGE_BYTES;
use crate::launch::memory::Region;

struct Mapping {
    context: Context,
    address: u64,
    bytes: u64,
    is_own: bool,
}

/// The shared memory that a GPU has mapped. The first window is its own.
#[derive(Default)]
pub struct Windows(Vec<Mapping>);

impl Drop for Mapping {
    fn drop(&mut self) {
        let Context::Hip(hip, _) = self.context else { return };
        let _going_anyway = self.context.synchronize();
        let close = if self.is_own { hip.hipFree } else { hip.hipIpcCloseMemHandle };
        // SAFETY: the address is ours, and no work that could use it is left.
        unsafe { close(self.address as *mut c_void) };
    }
}

impl Windows {
    pub fn region(&self, index: usize) -> Option<Region<'_>> {
        // SAFETY: it is mapped for as long as `self` is borrowed.
        self.0.get(index).map(|it| unsafe { Region::mapped(&it.context, it.address, it.bytes) })
    }

    fn add(&mut self, context: &Context, start: *mut c_void, bytes: u64, is_own: bool) -> usize {
        let address = start.expose_provenance() as u64;
        self.0.push(Mapping { context: context.clone(), address, bytes, is_own });
        self.0.len() - 1
    }

    /// The memory is fine-grained, since other GPUs watch a latch in it while their kernels run.
    pub fn share(&mut self, hip: &Hip, context: &Context, bytes: u64) -> Result<(usize, Handle)> {
        const ACTION: &str = "making shared memory";
        let bytes = bytes.next_multiple_of(LARGE_PAGE_BYTES);
        let length = usize::try_from(bytes).map_err(Failure::software)?;
        let (mut start, mut handle) = (ptr::null_mut(), hipIpcMemHandle_t::default());
        context.bind().doing(ACTION)?;
        // SAFETY: it writes one address.
        let code = unsafe {
            (hip.hipExtMallocWithFlags)(&raw mut start, length, hipDeviceMallocFinegrained)
        };
        hip.check(code).doing(ACTION)?;
        let index = self.add(context, start, bytes, true);
        // SAFETY: it writes one handle.
        hip.check(unsafe { (hip.hipIpcGetMemHandle)(&raw mut handle, start) }).doing(ACTION)?;
        Ok((index, Handle::Fabric(handle.0)))
    }

    pub fn attach(
        &mut self,
        hip: &Hip,
        context: &Context,
        handle: &Handle,
    ) -> Result<Option<usize>> {
        const ACTION: &str = "mapping shared memory";
        let (Handle::Fabric(handle), Some(&Mapping { bytes, .. })) = (handle, self.0.first())
        else {
            return Err(Failure::software("the ranks' windows are not of one kind"));
        };
        let (mut start, handle) = (ptr::null_mut(), hipIpcMemHandle_t(*handle));
        context.bind().doing(ACTION)?;
        // SAFETY: it writes one address. Every rank's window is as long as our own.
        let code = unsafe {
            (hip.hipIpcOpenMemHandle)(&raw mut start, handle, hipIpcMemLazyEnablePeerAccess)
        };
        match hip.check(code) {
            Err(Error { code: Error::PEER_ACCESS_UNSUPPORTED, .. }) => Ok(None),
            opened => opened.doing(ACTION).map(|()| Some(self.add(context, start, bytes, false))),
        }
    }
}
