/* The DOCA functions that a send queue calls, one a line; see rackqual_doca.h. Those that differ
 * between releases are reached through rackqual_txq.h. */
#pragma once

doca_error_t doca_flow_cfg_create(struct doca_flow_cfg **cfg);
doca_error_t doca_flow_cfg_set_pipe_queues(struct doca_flow_cfg *cfg, uint16_t queues);
doca_error_t doca_flow_cfg_set_mode_args(struct doca_flow_cfg *cfg, const char *mode);
doca_error_t doca_flow_cfg_destroy(struct doca_flow_cfg *cfg);
doca_error_t doca_flow_init(struct doca_flow_cfg *cfg);
void doca_flow_destroy(void);
doca_error_t doca_flow_port_cfg_create(struct doca_flow_port_cfg **cfg);
doca_error_t doca_flow_port_cfg_set_port_id(struct doca_flow_port_cfg *cfg, uint16_t id);
doca_error_t doca_flow_port_cfg_set_dev(struct doca_flow_port_cfg *cfg, struct doca_dev *dev);
doca_error_t doca_flow_port_cfg_destroy(struct doca_flow_port_cfg *cfg);
doca_error_t doca_flow_port_start(const struct doca_flow_port_cfg *cfg, struct doca_flow_port **port);
doca_error_t doca_flow_port_stop(struct doca_flow_port *port);

doca_error_t doca_gpu_create(const char *pci_address, struct doca_gpu **gpu);
doca_error_t doca_gpu_destroy(struct doca_gpu *gpu);
doca_error_t doca_gpu_mem_alloc(struct doca_gpu *gpu, size_t size, size_t alignment, enum doca_gpu_mem_type type, void **on_gpu, void **on_cpu);
doca_error_t doca_gpu_mem_free(struct doca_gpu *gpu, void *on_gpu);
doca_error_t doca_gpu_dmabuf_fd(struct doca_gpu *gpu, void *on_gpu, size_t size, int *fd);

doca_error_t doca_eth_txq_create(struct doca_dev *dev, uint32_t descriptors, struct doca_eth_txq **txq);
doca_error_t doca_eth_txq_destroy(struct doca_eth_txq *txq);
doca_error_t doca_eth_txq_get_gpu_handle(const struct doca_eth_txq *txq, struct doca_gpu_eth_txq **handle);
doca_error_t doca_ctx_set_datapath_on_gpu(struct doca_ctx *ctx, struct doca_gpu *gpu);
doca_error_t doca_ctx_start(struct doca_ctx *ctx);
doca_error_t doca_ctx_stop(struct doca_ctx *ctx);

doca_error_t doca_mmap_create(struct doca_mmap **mmap);
doca_error_t doca_mmap_add_dev(struct doca_mmap *mmap, struct doca_dev *dev);
doca_error_t doca_mmap_set_memrange(struct doca_mmap *mmap, void *address, size_t size);
doca_error_t doca_mmap_set_dmabuf_memrange(struct doca_mmap *mmap, int fd, void *address, size_t offset, size_t size);
doca_error_t doca_mmap_set_permissions(struct doca_mmap *mmap, uint32_t access);
doca_error_t doca_mmap_start(struct doca_mmap *mmap);
doca_error_t doca_mmap_destroy(struct doca_mmap *mmap);
