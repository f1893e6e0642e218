//! A GPU that drives send queues. It needs no NVML and none of the other kernels.
#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::ptr;

use cudarc::driver::sys;
use rackqual_shared::wire::net::MOST_QUEUES;
use rackqual_shared::wire::{Failure, Unavailable};

use super::inventory::{load_driver, ordinals, pci_address_of, uuid_of};
use crate::Result;
use crate::driver::{Arguments, Context, Doing, Grid, Kernel, Module, Stream};
use crate::launch::gpu::run_on;
use crate::launch::memory::DeviceMemory;
use crate::send::{Launch, Queue, SendGpu, Teardown};
use crate::sysfs::{Sysfs, pci_address};

const PTX: &str = include_str!("../../ptx/send.ptx");
const PAGE_BYTES: u64 = 64 << 10;

pub struct CudaSender {
    pci_address: String,
    context: Context,
    stream: Stream,
    kernel: Kernel,
    queues: DeviceMemory,
}

impl CudaSender {
    /// By index in PCI order, PCI address or UUID; otherwise the first. This thread, and those that
    /// it starts, move beside the GPU.
    pub fn open(selector: Option<&str>) -> Result<Self> {
        load_driver().map_err(|why| match why {
            Unavailable::NoDriver(why) => {
                Failure::software(format_args!("no usable NVIDIA driver: {why}"))
            }
            Unavailable::NoGpu => Failure::software("the NVIDIA driver sees no GPU"),
        })?;
        let describe = |ordinal| Ok((pci_address_of(ordinal)?, uuid_of(ordinal)?, ordinal));
        let mut gpus = ordinals()?.map(describe).collect::<Result<Vec<_>>>()?;
        gpus.sort();
        let wanted = selector.unwrap_or("0").trim().to_lowercase();
        let chosen = gpus.iter().enumerate().find(|(index, (address, uuid, _))| {
            wanted.trim_start_matches("gpu").parse() == Ok(*index)
                || pci_address(&wanted).as_ref() == Some(address)
                || uuid.eq_ignore_ascii_case(&wanted)
        });
        let (_, (pci_address, _, ordinal)) = chosen.ok_or_else(|| {
            let all: Vec<&str> = gpus.iter().map(|gpu| gpu.0.as_str()).collect();
            Failure::software(format_args!("there is no GPU `{wanted}`, only {}", all.join(", ")))
        })?;

        let sysfs = Sysfs::default();
        if let Some(cpus) = sysfs.numa_node(pci_address).and_then(|node| sysfs.node_cpus(node)) {
            run_on(&cpus);
        }
        let context = Context::cuda(*ordinal)?;
        let module = Module::load(&context, PTX.as_bytes(), "loading the send kernel")?;
        Ok(Self {
            pci_address: pci_address.clone(),
            stream: Stream::new(&context).doing("creating a stream")?,
            kernel: module.kernel("send")?,
            queues: DeviceMemory::new(
                &context,
                u64::from(MOST_QUEUES) * size_of::<Queue>() as u64,
            )?,
            context,
        })
    }
}

impl SendGpu for CudaSender {
    fn pci_address(&self) -> &str {
        &self.pci_address
    }

    fn allocate<'a>(&'a self, bytes: usize, teardown: &mut Teardown<'a>) -> Result<u64> {
        let memory = DeviceMemory::new(&self.context, bytes as u64 + PAGE_BYTES)?;
        let (start, on) = (memory.region().address(), 1u32);
        let attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
        // SAFETY: the attribute is one integer, and the allocation is live.
        unsafe { sys::cuPointerSetAttribute((&raw const on).cast(), attribute, start) }
            .result()
            .doing("preparing memory for a NIC")?;
        teardown.keep(memory);
        Ok(start.next_multiple_of(PAGE_BYTES))
    }

    fn dma_buf(&self, address: u64, bytes: usize) -> Option<OwnedFd> {
        self.context.dma_buf(address, bytes)
    }

    unsafe fn map<'a>(
        &'a self,
        start: u64,
        bytes: usize,
        io: bool,
        teardown: &mut Teardown<'a>,
    ) -> Result<u64> {
        let action =
            if io { "mapping the doorbell into the GPU" } else { "mapping a ring into the GPU" };
        let flags = sys::CU_MEMHOSTREGISTER_DEVICEMAP
            | if io { sys::CU_MEMHOSTREGISTER_IOMEMORY } else { 0 };
        let start =
            ptr::with_exposed_provenance_mut(usize::try_from(start).map_err(Failure::software)?);
        let mut address = 0;
        // SAFETY: the caller keeps the pages until they are unregistered, and `send` returns only
        // once its kernel has ended.
        unsafe {
            sys::cuMemHostRegister_v2(start, bytes, flags)
                .result()
                .doing(action)
                .map_err(Failure::software)?;
            teardown.defer(move || drop(self.context.unpin(start.cast())));
            sys::cuMemHostGetDevicePointer_v2(&raw mut address, start, 0).result().doing(action)?;
        }
        Ok(address)
    }

    unsafe fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        unsafe { self.context.download(into, address) }.doing("downloading")
    }

    unsafe fn send(
        &self,
        queues: &mut [Queue],
        launch: &Launch,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<()> {
        const ACTION: &str = "driving the send queues";
        let on_gpu = self.queues.region().slot(0, size_of_val(queues))?;
        on_gpu.write(bytemuck::cast_slice(queues), &self.stream)?;
        let config = Grid::new(queues.len() as u64 * u64::from(launch.blocks), launch.threads)?;
        let arguments = Arguments::default().with(on_gpu.address()).with(*launch);
        // SAFETY: the caller vouches for the queues, and the kernel masks every index into them.
        unsafe { self.kernel.launch(&self.stream, config, arguments) }?;
        loop {
            // Asking the driver takes as long as many turns of a proxy.
            (0..64).for_each(|_| meanwhile());
            if self.stream.is_idle().doing(ACTION)? {
                break;
            }
            std::thread::yield_now();
        }
        queues.copy_from_slice(&on_gpu.read()?);
        Ok(())
    }
}
