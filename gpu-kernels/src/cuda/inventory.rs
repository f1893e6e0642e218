//! Finding the driver and its GPUs.
#![allow(unsafe_code)]

use cudarc::driver::DriverError;
use cudarc::driver::result::{self, device};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use rackqual_shared::wire::{Failure, GpuInfo, Unavailable, clip};

use crate::Result;
use crate::driver::Doing;
use crate::management::Listing;

const OLDEST_CUDA: u32 = 12_000;

/// Starts CUDA, and makes no context.
pub fn list() -> Listing {
    let version = load_driver()?;
    let gpus = ordinals().and_then(|all| all.map(describe).collect());
    Ok((version, gpus.map_err(|failure| Unavailable::NoDriver(failure.detail))?))
}

/// Gives the driver's CUDA version.
pub fn load_driver() -> std::result::Result<u32, Unavailable> {
    // SAFETY: loading libcuda runs only its own initialisers. cudarc panics if it is absent.
    if !unsafe { sys::is_culib_present() } {
        return Err(Unavailable::NoDriver(clip("libcuda.so.1 was not found")));
    }
    match result::init() {
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => return Err(Unavailable::NoGpu),
        started => started.doing("starting CUDA").map_err(|e| Unavailable::NoDriver(e.detail))?,
    }
    let mut version = 0;
    // SAFETY: the pointer is to a live integer. On failure it stays 0, which is refused below.
    unsafe { sys::cuDriverGetVersion(&raw mut version) };
    match version.unsigned_abs() {
        version if version >= OLDEST_CUDA => Ok(version),
        old => Err(Unavailable::NoDriver(clip(format_args!(
            "the driver supports CUDA {}.{}, and 12.0 is needed",
            old / 1000,
            old % 1000 / 10
        )))),
    }
}

pub fn ordinals() -> Result<std::ops::Range<i32>> {
    Ok(0..device::get_count().doing("counting GPUs")?)
}

pub fn find(uuid: &str) -> Result<(i32, GpuInfo)> {
    if let Err(Unavailable::NoDriver(reason)) = load_driver() {
        return Err(Failure::software(reason));
    }
    let ordinal = ordinals()?
        .find(|&ordinal| uuid_of(ordinal).is_ok_and(|found| found == uuid))
        .ok_or_else(|| Failure::software(format_args!("the driver no longer lists {uuid}")))?;
    Ok((ordinal, describe(ordinal)?))
}

fn attribute(ordinal: i32, attribute: Attribute) -> Result<u32> {
    // SAFETY: the handle came from the driver.
    let value =
        device::get(ordinal).and_then(|gpu| unsafe { device::get_attribute(gpu, attribute) });
    value.map(i32::unsigned_abs).doing("describing a GPU")
}

pub fn pci_address_of(ordinal: i32) -> Result<String> {
    Ok(format!(
        "{:04x}:{:02x}:{:02x}.0",
        attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?,
        attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?,
        attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?
    ))
}

pub fn uuid_of(ordinal: i32) -> Result<String> {
    let raw = device::get(ordinal).and_then(device::get_uuid).doing("reading a GPU's UUID")?;
    Ok(format!("GPU-{}", uuid::Uuid::from_bytes(bytemuck::cast(raw.bytes))))
}

fn describe(ordinal: i32) -> Result<GpuInfo> {
    const ACTION: &str = "describing a GPU";
    let gpu = device::get(ordinal).doing(ACTION)?;
    let read = |which| attribute(ordinal, which);
    Ok(GpuInfo {
        model: clip(device::get_name(gpu).doing(ACTION)?),
        uuid: clip(uuid_of(ordinal)?),
        compute_capability: (
            read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ),
        sm_count: read(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        // SAFETY: `gpu` came from the driver.
        memory_bytes: unsafe { device::total_mem(gpu) }.doing(ACTION)? as u64,
        l2_bytes: read(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into(),
        memory_bus_bits: read(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?,
        memory_clock_hertz: u64::from(read(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?)
            * 1000,
        pci_address: clip(pci_address_of(ordinal)?),
        ..GpuInfo::default()
    })
}
