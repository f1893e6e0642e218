// Copies by the tensor memory accelerator. `barrier` and `stage` are addresses in shared memory.
#pragma once
#include "common.cuh"

#if __CUDA_ARCH__ >= 900
constexpr u64 TMA_BUDGET_NANOSECONDS = 2000000000;

__device__ inline void tma_prepare(u32 barrier) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Returns once the bytes are there. `parity` is that of the count of earlier loads.
__device__ inline void tma_load(u32 stage, const void *from, u32 size, u32 barrier, u32 parity) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(size)
                 : "memory");
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(stage), "l"(from), "r"(size), "r"(barrier) : "memory");
    const u64 start = nanoseconds();
    for (u32 arrived = 0; !arrived;) {
        asm volatile("{ .reg .pred done; mbarrier.try_wait.parity.shared::cta.b64 done, [%1], %2;"
                     "selp.u32 %0, 1, 0, done; }" : "=r"(arrived) : "r"(barrier), "r"(parity) : "memory");
        if (!arrived && nanoseconds() - start > TMA_BUDGET_NANOSECONDS) {
            __trap();
        }
    }
}

// Only starts the copy. The caller waits for its bulk group.
__device__ inline void tma_store(void *to, u32 stage, u32 size) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
                 ::"l"(to), "r"(stage), "r"(size) : "memory");
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}
#endif
