//! The table for GPU send queues. It has a shared object of its own, since GPUNetIO needs CUDA and
//! the DPA must load without it.

use std::path::Path;

use crate::{
    LoadError, NetApi, RACKQUAL_TXQ_REVISION, STAND_IN_MARK, Table, checked_version, doca_error,
    text,
};

pub const NET_FUNCTIONS_HEADER: &str = include_str!("../include/rackqual_gpunetio.h");
pub const NET_TYPES_HEADER: &str = include_str!("../include/rackqual_gpunetio_types.h");
/// What `setup` compiles.
pub const NET_SOURCES: [(&str, &str); 2] = [
    ("txq.c", include_str!("../c/txq.c")),
    ("rackqual_txq.h", include_str!("../include/rackqual_txq.h")),
];

/// Functions that keep DOCA's contract.
pub struct NetLibrary {
    api: NetApi,
    version: String,
}

impl NetLibrary {
    /// Whoever can write `path` can run code in this process, as with any installed library.
    pub fn load(path: &Path) -> Result<Self, LoadError> {
        // SAFETY: the file is what `setup` built, having compared our declarations with the SDK's.
        unsafe { Self::from_table(NetApi::new(path)?) }
    }

    /// # Safety
    /// `api` must keep DOCA's contract.
    pub unsafe fn from_table(api: NetApi) -> Result<Self, LoadError> {
        // SAFETY: the caller vouches for the functions.
        let (version, revision) =
            unsafe { (checked_version(api.doca_version_runtime)?, api.rackqual_txq_revision()) };
        (revision == RACKQUAL_TXQ_REVISION)
            .then_some(Self { api, version })
            .ok_or(LoadError::StaleQueue)
    }

    pub fn api(&self) -> &NetApi {
        &self.api
    }

    pub fn is_simulated(&self) -> bool {
        self.version.contains(STAND_IN_MARK)
    }

    pub fn version(&self) -> &str {
        &self.version
    }
}

impl Table for NetLibrary {
    fn error_name(&self, error: doca_error) -> String {
        // SAFETY: it takes any code, and gives a static string.
        unsafe { text((self.api.doca_error_get_name)(error)) }
    }
}
