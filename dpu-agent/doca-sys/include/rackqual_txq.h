/* What c/txq.c adds to DOCA: all that only the SDK's own headers can say. */
#pragma once

enum rackqual_txq_revision {
    RACKQUAL_TXQ_REVISION = 1,
};

/* `Rings` in gpu-kernels/src/send. */
struct rackqual_rings {
    uint64_t descriptors, record, doorbell, completions, completion_record;
    uint32_t descriptor_count, completion_count, number, proxied;
};

uint32_t rackqual_txq_revision(void);
/* Completions go to the GPU, and with `proxy` the doorbell stays with the CPU. */
doca_error_t rackqual_txq_prepare(struct doca_eth_txq *txq, uint32_t proxy, struct doca_ctx **ctx);
doca_error_t rackqual_txq_apply_id(struct doca_eth_txq *txq, uint16_t id);
void rackqual_txq_progress(struct doca_eth_txq *txq);
doca_error_t rackqual_txq_key(struct doca_mmap *mmap, struct doca_dev *dev, uint32_t *key);
size_t rackqual_txq_handle_bytes(void);
/* `handle` is a copy of the queue's device side. */
void rackqual_txq_rings(const void *handle, struct rackqual_rings *rings);
