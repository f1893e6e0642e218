//! Loaded code, and the launching of its kernels.

use std::ffi::CString;
use std::sync::Arc;

use bytemuck::Pod;
use rackqual_shared::wire::Failure;

use super::{Context, Doing, Stream};
use crate::Result;

pub struct Module {
    context: Context,
    raw: usize,
    /// HIP may read it later, and wants it aligned.
    _image: Vec<u64>,
}

pub struct Kernel {
    module: Arc<Module>,
    raw: usize,
}

#[derive(Clone, Copy)]
pub struct Grid {
    pub blocks: u32,
    pub threads: u32,
    pub shared_bytes: u32,
}

impl Grid {
    pub fn new(blocks: u64, threads: u32) -> Result<Self> {
        Ok(Self { blocks: blocks.try_into().map_err(Failure::software)?, threads, shared_bytes: 0 })
    }
}

/// A kernel's arguments, laid out as C would.
#[derive(Default)]
pub struct Arguments(Vec<u8>);

impl Arguments {
    pub fn with<T: Pod>(mut self, value: T) -> Self {
        self.0.resize(self.0.len().next_multiple_of(align_of::<T>()), 0);
        self.0.extend(bytemuck::bytes_of(&value));
        self
    }
}

impl Module {
    /// `code` is PTX for CUDA, and a code object for HIP.
    pub fn load(context: &Context, code: &[u8], action: &str) -> Result<Arc<Self>> {
        // A zero must follow PTX.
        let (mut image, mut raw) = (vec![0u64; code.len() / 8 + 1], 0usize);
        bytemuck::cast_slice_mut(&mut image)[..code.len()].copy_from_slice(code);
        // SAFETY: the image is whole, and it writes one handle.
        unsafe {
            call!(context, cuModuleLoadData, hipModuleLoadData, &raw mut raw, image.as_ptr())
        }
        .doing(action)?;
        Ok(Arc::new(Self { context: context.clone(), raw, _image: image }))
    }

    pub fn kernel(self: &Arc<Self>, name: &str) -> Result<Kernel> {
        let (name, mut raw) = (CString::new(name).map_err(Failure::software)?, 0usize);
        let (into, name) = (&raw mut raw, name.as_ptr());
        // SAFETY: the module and the name are live, and it writes one handle.
        unsafe {
            call!(&self.context, cuModuleGetFunction, hipModuleGetFunction, into, self.raw, name)
        }
        .doing("loading a kernel")?;
        Ok(Kernel { module: self.clone(), raw })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and its kernels have been dropped.
        let _going_anyway =
            unsafe { call!(&self.context, cuModuleUnload, hipModuleUnload, self.raw) };
    }
}

impl Kernel {
    /// Its own handle and its module's, for calls that only one driver has.
    pub fn raw(&self) -> [usize; 2] {
        [self.raw, self.module.raw]
    }

    /// # Safety
    /// The arguments must be the kernel's, and keep it within memory that outlasts its run.
    pub unsafe fn launch(&self, stream: &Stream, grid: Grid, arguments: Arguments) -> Result<()> {
        const BUFFER: usize = 1;
        const SIZE: usize = 2;
        let (context, size) = (&self.module.context, arguments.0.len());
        let end = if let Context::Hip(..) = context { 3 } else { 0 };
        let [buffer, size] =
            [arguments.0.as_ptr().expose_provenance(), (&raw const size).expose_provenance()];
        let mut extra = [BUFFER, buffer, SIZE, size, end];
        // SAFETY: the driver copies the arguments before it returns, and the caller vouches for them.
        unsafe {
            call!(
                context,
                cuLaunchKernel,
                hipModuleLaunchKernel,
                self.raw,
                grid.blocks,
                1u32,
                1u32,
                grid.threads,
                1u32,
                1u32,
                grid.shared_bytes,
                stream.raw,
                0usize,
                extra.as_mut_ptr()
            )
        }
        .doing("launching a kernel")
    }
}
