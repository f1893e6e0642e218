//! DOCA's C functions over a software BlueField, which runs the real kernels on real bytes.
//!
//! It is stricter than hardware: a stale handle, a call out of order, a transfer outside its
//! allocation or a leak is an error. Each thread of the calling process has a card of its own.
//! As a shared library it takes its [`Card`] from the variable `DOCA_SIM`.

#![allow(unsafe_code)]

mod card;
mod context;
mod device;
mod gpunetio;
mod heap;
pub mod sysfs;
mod threads;
mod world;

pub use card::{Card, Fault};
use doca_sys::{Api, Library, LoadError, NetApi, NetLibrary};
pub use world::{Audit, audit};

/// The stand-in without `dlopen`, for the calling thread.
pub fn link(card: Card) -> Result<Library, LoadError> {
    use context::*;
    use heap::*;
    use threads::*;

    macro_rules! table {
        ($($function:ident)+) => {
            Api {
                __library: libloading::os::unix::Library::this().into(),
                doca_dpa_rpc: device::stand_in_variadic_rpc,
                $($function),+
            }
        };
    }

    world::reset(card);
    let api = table! {
        doca_version_runtime doca_error_get_name
        doca_devinfo_create_list doca_devinfo_destroy_list doca_devinfo_get_ibdev_name
        doca_dev_open doca_dev_close
        doca_dpa_cap_is_supported doca_dpa_create doca_dpa_set_app doca_dpa_start doca_dpa_stop
        doca_dpa_destroy doca_dpa_get_kernel_max_run_time doca_dpa_get_total_num_eus_available
        doca_dpa_peek_at_last_error
        doca_dpa_mem_alloc doca_dpa_mem_free doca_dpa_h2d_memcpy doca_dpa_d2h_memcpy
        doca_dpa_eu_affinity_create doca_dpa_eu_affinity_set doca_dpa_eu_affinity_destroy
        doca_dpa_thread_create doca_dpa_thread_set_affinity doca_dpa_thread_set_func_arg
        doca_dpa_thread_set_local_storage doca_dpa_thread_start doca_dpa_thread_run
        doca_dpa_thread_stop doca_dpa_thread_destroy
        doca_dpa_notification_completion_create doca_dpa_notification_completion_start
        doca_dpa_notification_completion_get_dpa_handle doca_dpa_notification_completion_stop
        doca_dpa_notification_completion_destroy
        doca_sync_event_create doca_sync_event_add_publisher_location_dpa
        doca_sync_event_add_subscriber_location_cpu doca_sync_event_start
        doca_sync_event_get_dpa_handle doca_sync_event_get doca_sync_event_stop
        doca_sync_event_destroy
    };
    // SAFETY: these functions keep DOCA's contract, and the program is the real kernels.
    unsafe { Library::from_parts(api, device::program()) }
}

/// The same, for send queues.
pub fn link_net(card: Card) -> Result<NetLibrary, LoadError> {
    use context::*;
    use gpunetio::*;

    macro_rules! table {
        ($($function:ident)+) => {
            NetApi { __library: libloading::os::unix::Library::this().into(), $($function),+ }
        };
    }

    world::reset(card);
    let api = table! {
        doca_version_runtime doca_error_get_name
        doca_devinfo_create_list doca_devinfo_destroy_list doca_devinfo_get_ibdev_name
        doca_dev_open doca_dev_close
        doca_flow_cfg_create doca_flow_cfg_set_pipe_queues doca_flow_cfg_set_mode_args
        doca_flow_cfg_destroy doca_flow_init doca_flow_destroy
        doca_flow_port_cfg_create doca_flow_port_cfg_set_port_id doca_flow_port_cfg_set_dev
        doca_flow_port_cfg_destroy doca_flow_port_start doca_flow_port_stop
        doca_gpu_create doca_gpu_destroy doca_gpu_mem_alloc doca_gpu_mem_free doca_gpu_dmabuf_fd
        doca_eth_txq_create doca_eth_txq_destroy doca_eth_txq_get_gpu_handle
        doca_ctx_set_datapath_on_gpu doca_ctx_start doca_ctx_stop
        doca_mmap_create doca_mmap_add_dev doca_mmap_set_memrange doca_mmap_set_dmabuf_memrange
        doca_mmap_set_permissions doca_mmap_start doca_mmap_destroy
        rackqual_txq_revision rackqual_txq_prepare rackqual_txq_apply_id rackqual_txq_progress
        rackqual_txq_key rackqual_txq_handle_bytes rackqual_txq_rings
    };
    // SAFETY: these functions keep DOCA's contract.
    unsafe { NetLibrary::from_table(api) }
}
