//! Contexts, streams, events and kernels, over CUDA's driver or HIP. HIP's calls mirror CUDA's, so each
//! operation is written once and names both.
#![allow(unsafe_code)]

/// Expands to an `unsafe` call of the CUDA function or the HIP one, with the context current.
macro_rules! call {
    ($context:expr, $cuda:ident, $hip:ident $(, $argument:expr)*) => {
        $context.bind().and_then(|()| match $context {
            $crate::driver::Context::Cuda(_) => {
                cudarc::driver::sys::$cuda($($argument as _),*).result().map_err(Into::into)
            }
            $crate::driver::Context::Hip(hip, _) => hip.check((hip.$hip)($($argument as _),*)),
        })
    };
}

mod error;
mod memory;
mod module;
mod stream;

use std::sync::Arc;

use cudarc::driver::CudaContext;
pub use error::{Doing, Error};
pub use module::{Arguments, Grid, Kernel, Module};
use rackqual_shared::wire::{Failure, GpuInfo};
pub use stream::{Event, Stream};

use crate::hip::Hip;

pub type Called<T = ()> = Result<T, Error>;

/// One GPU, as its driver knows it.
#[derive(Clone)]
pub enum Context {
    Cuda(Arc<CudaContext>),
    /// With the GPU's ordinal.
    Hip(&'static Hip, i32),
}

impl Context {
    pub fn new(ordinal: i32, gpu: &GpuInfo) -> crate::Result<Self> {
        let context = match gpu.is_amd() {
            true => Self::Hip(Hip::load().map_err(Failure::software)?, ordinal),
            false => Self::cuda(ordinal)?,
        };
        context.bind().doing("creating a context").map(|()| context)
    }

    pub fn cuda(ordinal: i32) -> crate::Result<Self> {
        CudaContext::new(ordinal.unsigned_abs() as usize)
            .map(Self::Cuda)
            .doing("creating a context")
    }

    /// Makes it this thread's current one.
    pub fn bind(&self) -> Called {
        match self {
            Self::Cuda(context) => Ok(context.bind_to_thread()?),
            // SAFETY: it takes no pointer.
            Self::Hip(hip, ordinal) => hip.check(unsafe { (hip.hipSetDevice)(*ordinal) }),
        }
    }

    pub fn synchronize(&self) -> Called {
        // SAFETY: it takes no pointer.
        unsafe { call!(self, cuCtxSynchronize, hipDeviceSynchronize) }
    }

    /// Of the kernels' wall clock.
    pub fn ticks_per_second(&self) -> Called<f64> {
        match self {
            Self::Cuda(_) => Ok(1e9),
            Self::Hip(hip, ordinal) => hip.wall_clock_hertz(*ordinal),
        }
    }

    /// Lets this GPU's kernels use the peer's memory. `false` if they cannot.
    pub fn reach(&self, peer: &Self) -> Called<bool> {
        self.bind()?;
        let enabled = match (self, peer) {
            (Self::Cuda(own), Self::Cuda(peer)) if own.ordinal() != peer.ordinal() => {
                // SAFETY: both contexts are live.
                let code = unsafe { cudarc::driver::sys::cuCtxEnablePeerAccess(peer.cu_ctx(), 0) };
                code.result().map_err(Error::from)
            }
            (Self::Hip(hip, own), Self::Hip(_, peer)) if own != peer => {
                let mut can = 0;
                // SAFETY: the pointer is to a live integer.
                hip.check(unsafe { (hip.hipDeviceCanAccessPeer)(&raw mut can, *own, *peer) })?;
                if can == 0 {
                    return Ok(false);
                }
                // SAFETY: it takes no pointer.
                hip.check(unsafe { (hip.hipDeviceEnablePeerAccess)(*peer, 0) })
            }
            _ => Ok(()),
        };
        match enabled {
            Ok(()) | Err(Error { code: Error::PEER_ACCESS_ALREADY_ENABLED, .. }) => Ok(true),
            Err(Error { code: Error::PEER_ACCESS_UNSUPPORTED, .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }
}
