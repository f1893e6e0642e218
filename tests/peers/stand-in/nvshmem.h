// Only so that nvshmem_puts.cu can be type-checked where NVSHMEM is not installed.
#pragma once
#include <cstddef>

void nvshmem_init();
void nvshmem_finalize();
void *nvshmem_malloc(size_t bytes);
void nvshmem_free(void *memory);
__device__ void nvshmem_putmem_nbi(void *to, const void *from, size_t bytes, int pe);
__device__ void nvshmem_quiet();
