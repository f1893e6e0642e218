//! Memory that other processes can map, on the driver's virtual memory calls.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint, c_void};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr;
use std::sync::Arc;

use cudarc::driver::CudaContext;
use cudarc::driver::sys::{self, CUmemAllocationHandleType as HandleType, CUresult};
use rackqual_shared::wire::Failure;
use rackqual_shared::wire::peers::Handle;

use crate::Result;
use crate::driver::{Context, Doing};
use crate::launch::memory::Region;
use crate::lending::{Lender, borrow};

const DESCRIPTOR: HandleType = HandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
/// From CUDA 12.3, and multicast from 12.1: both are later than the bindings that we build with.
const FABRIC: HandleType = sys::CUmemAllocationHandleType_enum(8);
const MULTICAST_SUPPORTED: c_int = 132;

#[repr(C)]
struct GroupProperties {
    members: c_uint,
    bytes: usize,
    handle_types: u64,
    flags: u64,
}

/// Expands to an `unsafe` call of a driver function that may be missing, with these argument types.
macro_rules! later {
    ($name:literal, $($value:expr => $kind:ty),+) => {
        match sys::culib().get::<unsafe extern "C" fn($($kind),+) -> CUresult>($name) {
            Ok(function) => function($($value),+),
            Err(_) => CUresult::CUDA_ERROR_NOT_SUPPORTED,
        }
        .result()
    };
}

/// Memory or a multicast group, not yet mapped.
struct Allocation(u64);

struct Mapping {
    context: Context,
    address: u64,
    bytes: usize,
    allocation: Allocation,
}

/// The shared memory that a GPU has mapped. The first window is its own.
#[derive(Default)]
pub struct Windows {
    /// Multicast, if any, is last.
    mappings: Vec<Mapping>,
    group: Option<Allocation>,
    /// The group, the device and the length that were bound.
    bound: Option<(u64, c_int, usize)>,
    lenders: Vec<Lender>,
}

fn kind(across_hosts: bool) -> HandleType {
    if across_hosts { FABRIC } else { DESCRIPTOR }
}

fn location(context: &CudaContext) -> sys::CUmemLocation {
    sys::CUmemLocation {
        type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
        id: context.cu_device(),
    }
}

/// `None` for the ways in which the driver says that two GPUs have no path.
fn if_reachable(code: CUresult) -> Result<Option<()>> {
    match code {
        CUresult::CUDA_ERROR_INVALID_DEVICE
        | CUresult::CUDA_ERROR_PEER_ACCESS_UNSUPPORTED
        | CUresult::CUDA_ERROR_NOT_SUPPORTED => Ok(None),
        code => code.result().doing("mapping shared memory").map(Some),
    }
}

pub fn has_multicast(context: &CudaContext) -> bool {
    let mut supported = 0;
    // SAFETY: the pointer is to a live integer. An older driver refuses the attribute.
    let asked = unsafe {
        later!(b"cuDeviceGetAttribute", &raw mut supported => *mut c_int, MULTICAST_SUPPORTED => c_int, context.cu_device() => c_int)
    };
    asked.is_ok() && supported != 0
}

impl Allocation {
    fn import(handle: &Handle) -> Result<Option<Self>> {
        let mut raw = 0;
        let code = match handle {
            Handle::Descriptor(name) => {
                let lent = borrow(name)?;
                let as_pointer =
                    ptr::without_provenance_mut(lent.as_raw_fd().unsigned_abs() as usize);
                // SAFETY: for this type the pointer is the descriptor's number, and it is open.
                unsafe { sys::cuMemImportFromShareableHandle(&raw mut raw, as_pointer, DESCRIPTOR) }
            }
            // SAFETY: for this type it reads 64 bytes.
            Handle::Fabric(bytes) => unsafe {
                sys::cuMemImportFromShareableHandle(
                    &raw mut raw,
                    bytes.as_ptr().cast_mut().cast(),
                    FABRIC,
                )
            },
        };
        Ok(if_reachable(code)?.map(|()| Self(raw)))
    }

    fn map(self, context: &Arc<CudaContext>, bytes: usize) -> Result<Option<Mapping>> {
        let mut address = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { sys::cuMemAddressReserve(&raw mut address, bytes, 0, 0, 0) }
            .result()
            .doing("reserving addresses")?;
        let mapping =
            Mapping { context: Context::Cuda(context.clone()), address, bytes, allocation: self };
        let access = sys::CUmemAccessDesc {
            location: location(context),
            flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        // SAFETY: the addresses were reserved above, and the driver refuses an allocation that is shorter.
        let code = unsafe {
            match sys::cuMemMap(address, bytes, 0, mapping.allocation.0, 0) {
                CUresult::CUDA_SUCCESS => sys::cuMemSetAccess(address, bytes, &raw const access, 1),
                refused => refused,
            }
        };
        Ok(if_reachable(code)?.map(|()| mapping))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the handle is ours. The memory lasts for as long as anyone maps it.
        unsafe { sys::cuMemRelease(self.0) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let _going_anyway = self.context.synchronize();
        // SAFETY: the addresses are ours, and no work that could use them is left.
        unsafe {
            sys::cuMemUnmap(self.address, self.bytes);
            sys::cuMemAddressFree(self.address, self.bytes);
        }
    }
}

impl Drop for Windows {
    fn drop(&mut self) {
        if let Some((group, device, bytes)) = self.bound {
            // SAFETY: it was bound so, and its mapping still holds the group.
            let _going_anyway = unsafe {
                later!(b"cuMulticastUnbind", group => u64, device => c_int, 0 => usize, bytes => usize)
            };
        }
    }
}

impl Windows {
    pub fn region(&self, index: usize) -> Option<Region<'_>> {
        // SAFETY: it is mapped for as long as `self` is borrowed.
        self.mappings
            .get(index)
            .map(|it| unsafe { Region::mapped(&it.context, it.address, it.bytes as u64) })
    }

    fn own(&self) -> Result<&Mapping> {
        self.mappings.first().ok_or_else(|| Failure::software("this GPU has no window"))
    }

    fn add(&mut self, mapping: Mapping) -> usize {
        self.mappings.push(mapping);
        self.mappings.len() - 1
    }

    fn export(&mut self, allocation: &Allocation, across_hosts: bool) -> Result<Handle> {
        let (mut fabric, mut descriptor): ([[u8; 32]; 2], c_int) = ([[0; 32]; 2], -1);
        let out: *mut c_void =
            if across_hosts { (&raw mut fabric).cast() } else { (&raw mut descriptor).cast() };
        // SAFETY: `out` is of the size that this type of handle has.
        unsafe { sys::cuMemExportToShareableHandle(out, allocation.0, kind(across_hosts), 0) }
            .result()
            .doing("exporting memory")?;
        if across_hosts {
            return Ok(Handle::Fabric(fabric));
        }
        // SAFETY: the driver has just opened it for us.
        let lender = Lender::new(unsafe { OwnedFd::from_raw_fd(descriptor) })?;
        let handle = lender.handle.clone();
        self.lenders.push(lender);
        Ok(handle)
    }

    pub fn share(
        &mut self,
        context: &Arc<CudaContext>,
        bytes: u64,
        across_hosts: bool,
    ) -> Result<(usize, Handle)> {
        let action = if across_hosts {
            "making memory for other nodes, which needs IMEX"
        } else {
            "making shared memory"
        };
        let bytes = usize::try_from(bytes).map_err(Failure::software)?;
        let (mut grain, mut group_grain, mut raw) = (0, 0, 0);
        let group = GroupProperties {
            members: 2,
            bytes,
            handle_types: kind(across_hosts).0.into(),
            flags: 0,
        };
        // SAFETY: the properties are plain integers and a null pointer, and every pointer is to a live value.
        let bytes = unsafe {
            let properties = sys::CUmemAllocationProp {
                type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
                requestedHandleTypes: kind(across_hosts),
                location: location(context),
                ..std::mem::zeroed()
            };
            let best = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_RECOMMENDED;
            sys::cuMemGetAllocationGranularity(&raw mut grain, &raw const properties, best)
                .result()
                .doing(action)?;
            if has_multicast(context) {
                let _stays_zero = later!(b"cuMulticastGetGranularity", &raw mut group_grain => *mut usize, &raw const group => *const GroupProperties, 0 => c_int);
            }
            let bytes = bytes.next_multiple_of(grain.max(group_grain).max(1));
            sys::cuMemCreate(&raw mut raw, bytes, &raw const properties, 0)
                .result()
                .doing(action)?;
            bytes
        };
        let allocation = Allocation(raw);
        let handle = self.export(&allocation, across_hosts)?;
        let mapping = allocation
            .map(context, bytes)?
            .ok_or_else(|| Failure::software("the GPU cannot map its own memory"))?;
        Ok((self.add(mapping), handle))
    }

    pub fn attach(&mut self, context: &Arc<CudaContext>, handle: &Handle) -> Result<Option<usize>> {
        let Some(allocation) = Allocation::import(handle)? else { return Ok(None) };
        Ok(allocation.map(context, self.own()?.bytes)?.map(|mapping| self.add(mapping)))
    }

    pub fn create_group(&mut self, members: u32, across_hosts: bool) -> Result<Handle> {
        let (mut raw, properties) = (
            0,
            GroupProperties {
                members,
                bytes: self.own()?.bytes,
                handle_types: kind(across_hosts).0.into(),
                flags: 0,
            },
        );
        // SAFETY: both pointers are to live values of the driver's layout.
        unsafe { later!(b"cuMulticastCreate", &raw mut raw => *mut u64, &raw const properties => *const GroupProperties) }.doing("making a multicast group, which needs Fabric Manager")?;
        let group = Allocation(raw);
        let handle = self.export(&group, across_hosts);
        self.group = Some(group);
        handle
    }

    pub fn join_group(&mut self, context: &CudaContext, handle: &Handle) -> Result<()> {
        let group = match self.group.take() {
            Some(own) => own,
            None => Allocation::import(handle)?
                .ok_or_else(|| Failure::software("the GPU cannot reach the multicast group"))?,
        };
        // SAFETY: it takes no pointer.
        unsafe { later!(b"cuMulticastAddDevice", self.group.insert(group).0 => u64, context.cu_device() => c_int) }.doing("joining a multicast group")
    }

    pub fn bind_group(&mut self, context: &Arc<CudaContext>) -> Result<usize> {
        let group =
            self.group.take().ok_or_else(|| Failure::software("there is no multicast group"))?;
        let (raw, memory, bytes) = (group.0, self.own()?.allocation.0, self.own()?.bytes);
        // SAFETY: it takes no pointer.
        unsafe { later!(b"cuMulticastBindMem", raw => u64, 0 => usize, memory => u64, 0 => usize, bytes => usize, 0 => u64) }.doing("binding multicast memory")?;
        let mapping = group
            .map(context, bytes)?
            .ok_or_else(|| Failure::software("the GPU cannot map the multicast group"))?;
        self.bound = Some((raw, context.cu_device(), bytes));
        Ok(self.add(mapping))
    }
}
