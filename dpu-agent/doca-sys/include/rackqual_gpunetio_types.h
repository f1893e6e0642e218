/* The DOCA types that rackqual_gpunetio.h adds, where there is no SDK to give them. */
#pragma once
#include "rackqual_doca_types.h"

enum doca_gpu_mem_type {
    DOCA_GPU_MEM_TYPE_GPU = 0,
};

enum doca_access_flag {
    DOCA_ACCESS_FLAG_LOCAL_READ_WRITE = 1,
};

struct doca_ctx;
struct doca_eth_txq;
struct doca_flow_cfg;
struct doca_flow_port;
struct doca_flow_port_cfg;
struct doca_gpu;
struct doca_gpu_eth_txq;
struct doca_mmap;
