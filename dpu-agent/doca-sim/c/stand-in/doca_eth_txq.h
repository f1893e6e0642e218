/* Stands in for the SDK's headers under txq.c, as they are in DOCA 3.3. src/gpunetio.rs has the
 * functions, and mirrors the struct. */
#pragma once
#include "rackqual_gpunetio_types.h"

#include "rackqual_gpunetio.h"

enum doca_gpu_dev_eth_nic_handler {
    DOCA_GPUNETIO_ETH_NIC_HANDLER_CPU_PROXY = 1,
    DOCA_GPUNETIO_ETH_NIC_HANDLER_GPU_SM_DB = 2,
};

/* Only the fields that txq.c reads, and in an order of our own. */
struct doca_gpu_eth_txq {
    uintptr_t cq_db_rec, cqe_addr, wqe_db, wqe_db_rec, wqe_addr;
    uint32_t cqe_num, sq_num_shift8;
    enum doca_gpu_dev_eth_nic_handler nic_handler;
    uint16_t wqe_mask;
};
_Static_assert(sizeof(struct doca_gpu_eth_txq) == 56, "see Handle");

doca_error_t doca_eth_txq_gpu_set_completion_on_gpu(struct doca_eth_txq *txq);
doca_error_t doca_eth_txq_gpu_set_uar_on_cpu(struct doca_eth_txq *txq);
doca_error_t doca_eth_txq_gpu_cpu_proxy_progress(struct doca_eth_txq *txq);
doca_error_t doca_eth_txq_apply_queue_id(struct doca_eth_txq *txq, uint16_t id);
struct doca_ctx *doca_eth_txq_as_doca_ctx(struct doca_eth_txq *txq);
doca_error_t doca_mmap_get_mkey(struct doca_mmap *mmap, struct doca_dev *dev, uint32_t *key);
