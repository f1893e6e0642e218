//! The GPUs that HIP lists. All but their sizes comes from sysfs.
#![allow(unsafe_code)]

use std::ffi::CStr;

use rackqual_shared::wire::bus::ON_AMD;
use rackqual_shared::wire::{Failure, GpuInfo, Unavailable, clip};

use super::Hip;
use super::constants::hipDeviceAttribute_t_hipDeviceAttributeMultiprocessorCount as COMPUTE_UNITS;
use crate::driver::{Called, Doing, Error};
use crate::management::{Listing, Management};
use crate::{Result, pci_address};

const NO_GPU: &str =
    "HIP sees no GPU; check the right to open /dev/kfd and /dev/dri, and ROCR_VISIBLE_DEVICES";

/// Starts HIP, and makes no queue.
pub fn list() -> Listing {
    let unavailable = |why: &str| Unavailable::NoDriver(clip(format_args!("{ON_AMD}{why}")));
    let (hip, mut version) = (Hip::load().map_err(unavailable)?, 0);
    let gpus = listed(hip).map_err(|failure| unavailable(&failure.detail))?;
    if gpus.is_empty() {
        return Err(unavailable(NO_GPU));
    }
    // SAFETY: the pointer is to a live integer, which on failure stays 0.
    unsafe { (hip.hipRuntimeGetVersion)(&raw mut version) };
    let [major, minor] = [10_000_000, 100_000].map(|unit| version.unsigned_abs() / unit % 100);
    Ok((major * 1000 + minor * 10, gpus.into_iter().map(|(_, gpu)| gpu).collect()))
}

pub fn find(uuid: &str) -> Result<(i32, GpuInfo)> {
    let all = listed(Hip::load().map_err(Failure::software)?)?;
    let found = all.into_iter().find(|(_, gpu)| gpu.uuid == uuid);
    found.ok_or_else(|| Failure::software(format_args!("HIP no longer lists {uuid}")))
}

/// A display card is left out, and so is each partition of a card but the first.
fn listed(hip: &Hip) -> Result<Vec<(i32, GpuInfo)>> {
    let mut count = 0;
    // SAFETY: the pointer is to a live integer.
    match hip.check(unsafe { (hip.hipGetDeviceCount)(&raw mut count) }) {
        Err(Error { code: Error::NO_DEVICE, .. }) => return Ok(Vec::new()),
        counted => counted.doing("starting HIP")?,
    }
    let mut gpus: Vec<(i32, GpuInfo)> = Vec::new();
    for ordinal in 0..count {
        let gpu = describe(hip, ordinal).doing("describing a GPU")?;
        let is_new = |gpu: &GpuInfo| gpus.iter().all(|(_, it)| it.pci_address != gpu.pci_address);
        gpus.extend(gpu.filter(is_new).map(|gpu| (ordinal, gpu)));
    }
    Ok(gpus)
}

fn describe(hip: &Hip, ordinal: i32) -> Called<Option<GpuInfo>> {
    let (mut text, mut memory) = ([0u8; 33], 0);
    // SAFETY: the text has room for more than is asked, and the other pointer is to a live integer.
    unsafe {
        hip.check((hip.hipDeviceGetPCIBusId)(text.as_mut_ptr().cast(), 32, ordinal))?;
        hip.check((hip.hipDeviceTotalMem)(&raw mut memory, ordinal))?;
    }
    let address =
        CStr::from_bytes_until_nul(&text).ok().and_then(|it| pci_address(it.to_str().ok()?));
    let sm_count = hip.attribute(ordinal, COMPUTE_UNITS)?;
    let known = address.and_then(|address| Management::real().described(&address));
    Ok(known.map(|gpu| GpuInfo { sm_count, memory_bytes: memory as u64, ..gpu }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::Context;

    #[test]
    #[ignore = "needs ROCm's own HIP library, and no AMD GPU"]
    fn the_real_library_has_every_function_and_says_that_it_has_no_device() {
        let hip = Hip::load().unwrap();
        assert_eq!(list(), Err(Unavailable::NoDriver(clip(format_args!("{ON_AMD}{NO_GPU}")))));
        let refusal = Context::Hip(hip, 0).allocate(4096).doing("allocating").unwrap_err();
        assert!(refusal.detail.contains("(HIP error 10"), "{refusal}");
    }
}
