/* The device side of a GPUNetIO send queue, which `rackqual-agent setup` builds against the SDK.
 * It tells rackqual's send kernel where DOCA put the rings, since DOCA's own device helpers neither
 * notice a full ring nor time out. */
#include <string.h>

#include <doca_eth_txq.h>
#include <doca_eth_txq_gpu_data_path.h>
#include <doca_gpunetio_eth_def.h>
#include <doca_mmap.h>

#include "rackqual_txq.h"

/* By DOCA 3.6, two setters had gained an argument and one function had lost a word. */
#ifdef RACKQUAL_LATER_DOCA
#define TURN_ON(setter, txq) setter(txq, 1)
#define AS_CTX doca_eth_txq_as_ctx
#else
#define TURN_ON(setter, txq) setter(txq)
#define AS_CTX doca_eth_txq_as_doca_ctx
#endif

uint32_t rackqual_txq_revision(void) {
    return RACKQUAL_TXQ_REVISION;
}

doca_error_t rackqual_txq_prepare(struct doca_eth_txq *txq, uint32_t proxy, struct doca_ctx **ctx) {
    doca_error_t result = TURN_ON(doca_eth_txq_gpu_set_completion_on_gpu, txq);
    if (result == DOCA_SUCCESS && proxy) {
        result = TURN_ON(doca_eth_txq_gpu_set_uar_on_cpu, txq);
    }
    *ctx = AS_CTX(txq);
    return result == DOCA_SUCCESS && *ctx == NULL ? DOCA_ERROR_INVALID_VALUE : result;
}

doca_error_t rackqual_txq_apply_id(struct doca_eth_txq *txq, uint16_t id) {
    return doca_eth_txq_apply_queue_id(txq, id);
}

void rackqual_txq_progress(struct doca_eth_txq *txq) {
    doca_eth_txq_gpu_cpu_proxy_progress(txq);
}

doca_error_t rackqual_txq_key(struct doca_mmap *mmap, struct doca_dev *dev, uint32_t *key) {
    return doca_mmap_get_mkey(mmap, dev, key);
}

size_t rackqual_txq_handle_bytes(void) {
    return sizeof(struct doca_gpu_eth_txq);
}

void rackqual_txq_rings(const void *handle, struct rackqual_rings *rings) {
    struct doca_gpu_eth_txq txq;
    memcpy(&txq, handle, sizeof txq);
    *rings = (struct rackqual_rings){
        .descriptors = txq.wqe_addr,
        .record = txq.wqe_db_rec,
        .doorbell = txq.wqe_db,
        .completions = txq.cqe_addr,
        .completion_record = txq.cq_db_rec,
        .descriptor_count = txq.wqe_mask + 1u,
        .completion_count = txq.cqe_num,
        .number = txq.sq_num_shift8 >> 8,
        .proxied = txq.nic_handler != DOCA_GPUNETIO_ETH_NIC_HANDLER_GPU_SM_DB,
    };
}
