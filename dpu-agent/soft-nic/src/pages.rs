//! Memory that a GPU, a NIC and this process may all touch at once, known only by its address.

use std::{io, ptr};

use memmap2::{MmapMut, MmapRaw};

/// Zeroed at first.
pub struct Pages(MmapRaw);

impl Pages {
    pub fn new(bytes: usize) -> io::Result<Self> {
        MmapMut::map_anon(bytes).map(|map| Self(map.into()))
    }

    pub fn address(&self) -> u64 {
        self.0.as_mut_ptr().expose_provenance() as u64
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

/// With every entry marked as never written.
pub fn completion_ring(entries: u32) -> io::Result<Pages> {
    let mut map = MmapMut::map_anon(entries as usize * 64)?;
    map.iter_mut().skip(63).step_by(64).for_each(|owner| *owner = 0xf1);
    Ok(Pages(map.into()))
}

#[inline]
#[expect(clippy::cast_possible_truncation, reason = "rackqual runs on 64-bit machines")]
pub fn at<T>(address: u64) -> *mut T {
    ptr::with_exposed_provenance_mut(address as usize)
}
