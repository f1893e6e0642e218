//! Owners of device memory and of pinned host memory.
#![allow(unsafe_code)]

use std::ffi::c_ulong;
use std::sync::atomic::AtomicU32;

use bytemuck::Pod;
use memmap2::{Advice, MmapMut};
use rackqual_shared::wire::Failure;

use super::arena::Arena;
use crate::driver::{Context, Doing, Stream};
use crate::{Buffer, Result, Span, Transfer, cuda, hip};

/// Bytes that a kernel may touch for as long as `'a`.
#[derive(Clone, Copy)]
pub struct Region<'a> {
    address: u64,
    bytes: u64,
    context: &'a Context,
}

impl<'a> Region<'a> {
    /// # Safety
    /// The bytes must stay mapped for as long as the region lasts.
    pub unsafe fn mapped(context: &'a Context, address: u64, bytes: u64) -> Self {
        Self { address, bytes, context }
    }

    pub fn address(self) -> u64 {
        self.address
    }

    pub fn bytes(self) -> u64 {
        self.bytes
    }

    /// The `index`th run of `bytes`.
    pub fn slot(self, index: usize, bytes: usize) -> Result<Self> {
        self.part((index * bytes) as u64, bytes as u64)
    }

    pub fn part(self, offset: u64, bytes: u64) -> Result<Self> {
        if offset.saturating_add(bytes) > self.bytes {
            return Err(Failure::software("a kernel's buffer is too small"));
        }
        Ok(Self { address: self.address + offset, bytes, ..self })
    }

    pub fn fill(self, byte: u8, stream: &Stream) -> Result<()> {
        // SAFETY: the region is live, and holds only plain bytes.
        unsafe { stream.fill(self.address, byte, length(self.bytes)?) }.doing("clearing memory")
    }

    pub fn copy_from(self, from: Region, stream: &Stream) -> Result<()> {
        let bytes = length(self.part(0, from.bytes)?.bytes)?;
        // SAFETY: both regions are live and hold at least `bytes`.
        unsafe { stream.copy(self.address, from.address, bytes) }.doing("queueing a copy")
    }

    pub fn write(self, bytes: &[u8], stream: &Stream) -> Result<()> {
        let to = self.part(0, bytes.len() as u64)?;
        // SAFETY: the region is long enough.
        unsafe { stream.upload(to.address, bytes) }.doing("uploading")
    }

    pub fn read<T: Pod>(self) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); length(self.bytes)? / size_of::<T>()];
        // SAFETY: `values` is no longer than the region.
        unsafe { self.context.download(bytemuck::cast_slice_mut(&mut values), self.address) }
            .doing("downloading")?;
        Ok(values)
    }
}

fn length(bytes: u64) -> Result<usize> {
    usize::try_from(bytes).map_err(Failure::software)
}

pub struct DeviceMemory {
    address: u64,
    bytes: usize,
    context: Context,
}

impl DeviceMemory {
    pub fn new(context: &Context, bytes: u64) -> Result<Self> {
        let action = format!("allocating {} MiB on the GPU", bytes.div_ceil(1 << 20));
        let bytes = length(bytes)?;
        let address = context.allocate(bytes).doing(&action)?;
        Ok(Self { address, bytes, context: context.clone() })
    }

    /// Allocates on the GPU with this UUID, for the kernels of `own`. `None` if they cannot reach it.
    pub fn on_peer(own: &Context, uuid: &str, bytes: u64) -> Result<Option<Self>> {
        const ACTION: &str = "reaching a peer GPU";
        let (ordinal, peer) = crate::installed::find(uuid)?;
        let memory = Context::new(ordinal, &peer).and_then(|peer| Self::new(&peer, bytes));
        own.bind().doing(ACTION)?;
        // Whatever is wrong with the peer is no fault of this GPU.
        let memory = memory.map_err(|why| Failure::software(format_args!("{ACTION}: {why}")))?;
        Ok(own.reach(&memory.context).doing(ACTION)?.then_some(memory))
    }

    pub fn region(&self) -> Region<'_> {
        Region { address: self.address, bytes: self.bytes as u64, context: &self.context }
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: the address is ours.
        let _going_anyway = unsafe { self.context.free(self.address) };
    }
}

/// Host memory that is in place but not yet pinned. Mapping huge pages ourselves and registering
/// them takes half as long as the driver's allocator, and can overlap the making of a context.
pub fn map_host_memory(bytes: u64, numa_node: Option<u32>) -> Result<MmapMut> {
    let mut map = MmapMut::map_anon(length(bytes)?).map_err(|error| {
        Failure::software(format_args!("mapping {} MiB of host memory: {error}", bytes >> 20))
    })?;
    // Either hint may be refused. The report says where the pages landed.
    let _ = map.advise(Advice::HugePage);
    if let Some(node) = numa_node {
        prefer_node(&map, node as usize);
    }
    map.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
    Ok(map)
}

fn prefer_node(map: &MmapMut, node: usize) {
    const BITS: usize = c_ulong::BITS as usize;
    let mut mask: Vec<c_ulong> = vec![0; node / BITS + 1];
    mask[node / BITS] = 1 << (node % BITS);
    // The kernel reads one bit fewer than it is told.
    let bits = mask.len() * BITS + 1;
    let mode = libc::c_long::from(libc::MPOL_PREFERRED);
    // SAFETY: the range is our own mapping, and the mask is as long as stated.
    unsafe {
        libc::syscall(libc::SYS_mbind, map.as_ptr(), map.len(), mode, mask.as_ptr(), bits, 0)
    };
}

pub struct PinnedMemory {
    map: MmapMut,
    device_address: u64,
    context: Context,
}

impl PinnedMemory {
    pub fn new(context: &Context, mut map: MmapMut) -> Result<Self> {
        const ACTION: &str = "pinning host memory";
        let start = map.as_mut_ptr();
        // SAFETY: the mapping is live, and `drop` unpins it before it is unmapped.
        unsafe { context.pin(start, map.len()) }.doing(ACTION).map_err(Failure::software)?;
        let mut pinned = Self { map, device_address: 0, context: context.clone() };
        pinned.device_address = context.address_of_pinned(start).doing(ACTION)?;
        Ok(pinned)
    }

    pub fn region(&self) -> Region<'_> {
        Region {
            address: self.device_address,
            bytes: self.map.len() as u64,
            context: &self.context,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.map
    }

    /// The first word, which the GPU may read or write at any time.
    pub fn signal(&mut self) -> &AtomicU32 {
        // SAFETY: a mapping is aligned and at least a page long, and `&mut` excludes other views.
        unsafe { AtomicU32::from_ptr(self.map.as_mut_ptr().cast()) }
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        // SAFETY: it was pinned in `new`.
        let _going_anyway = unsafe { self.context.unpin(self.map.as_mut_ptr()) };
    }
}

/// Shared memory, of which only the GPU's own kind is ever mapped.
#[derive(Default)]
pub struct Windows {
    pub cuda: cuda::windows::Windows,
    pub hip: hip::Windows,
}

impl Windows {
    pub fn region(&self, index: usize) -> Option<Region<'_>> {
        self.cuda.region(index).or_else(|| self.hip.region(index))
    }
}

/// Everything that a [`Span`] can name.
pub struct Buffers {
    pub host: PinnedMemory,
    pub device: Arena,
    pub peer: Option<DeviceMemory>,
    pub windows: Windows,
}

impl Buffers {
    pub fn region(&self, span: Span) -> Result<Region<'_>> {
        let whole = match span.buffer {
            Buffer::Host => Some(self.host.region()),
            Buffer::Device(index) => self.device.region(index),
            Buffer::Window(index) => self.windows.region(index),
            Buffer::Peer => self.peer.as_ref().map(DeviceMemory::region),
        };
        span.within(whole.and_then(|whole| length(whole.bytes).ok()))?;
        whole.ok_or_else(|| Failure::software("no such buffer"))?.part(span.offset, span.bytes)
    }

    /// Destination, then source.
    pub fn ends(&self, transfer: Transfer) -> Result<(Region<'_>, Region<'_>)> {
        Ok((self.region(transfer.to)?, self.region(transfer.from)?))
    }
}
