//! The machine's own GPU, libraries and sockets.

use std::path::PathBuf;

use doca_sys::NetLibrary;
use rackqual_gpu::cuda::CudaSender;
use rackqual_gpu::send::SendGpu;
use rackqual_shared::wire::Failure;
use send_queue::linux::{self, Capture};
use send_queue::socket::Wires;
use soft_nic::Tap;

use super::{Network, Result};

pub struct Installed {
    /// Where `setup` puts the `doca` back end.
    pub library: PathBuf,
}

impl Network for Installed {
    fn is_simulated(&self) -> bool {
        false
    }

    fn gpu(&self, selector: Option<&str>) -> Result<Box<dyn SendGpu>> {
        Ok(Box::new(CudaSender::open(selector)?))
    }

    fn verbs(&self) -> Result<mlx5_sys::Library> {
        mlx5_sys::Library::load().map_err(|error| {
            Failure::unusable(format_args!("{error}; install rdma-core's ibverbs-providers"))
        })
    }

    fn gpunetio(&self) -> Result<Option<NetLibrary>> {
        let built = self.library.canonicalize().ok();
        built.map(|path| NetLibrary::load(&path)).transpose().map_err(Failure::unusable)
    }

    fn wires(&self, interface: &str, count: u32, bytes: u32) -> Result<Wires> {
        linux::wires(interface, count, bytes)
    }

    fn tap(&self, interface: &str) -> Result<Box<dyn Tap>> {
        let capture = Capture::open(interface, Capture::BLOCKS);
        Ok(Box::new(capture.map_err(|error| linux::refused(interface, &error))?))
    }

    fn statistics(&self, interface: &str) -> String {
        crate::card::ethtool_statistics(interface)
    }
}
