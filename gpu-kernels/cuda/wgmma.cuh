// Hopper's matrix instruction, which four warps issue together and which runs beside them.
#pragma once
#include "common.cuh"

constexpr u32 WARPGROUP = 4 * WARP;

// Describes 32 bytes of each of a matrix's rows, in shared memory. The first 16 bytes of all `rows` lie
// together, and then the next 16.
__device__ inline u64 describe(const uint4 *matrix, u32 rows) {
    const u64 start = __cvta_generic_to_shared(matrix) / 16 % (1 << 14);
    return start | u64(rows) << 16 | u64(8) << 32;
}

// Lets the tensor cores see what the block has stored in shared memory.
__device__ inline void publish_matrices() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
}

// The compiler does not know that the sums change while the products run, so these pin them down.
template <u32 COUNT>
__device__ inline void pin(u32 (&sums)[COUNT]) {
#pragma unroll
    for (u32 &sum : sums) {
        asm volatile("" : "+r"(sum)::"memory");
    }
}

template <u32 COUNT>
__device__ inline void begin_products(u32 (&sums)[COUNT]) {
    pin(sums);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

template <u32 COUNT>
__device__ inline void await_products(u32 (&sums)[COUNT]) {
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin(sums);
}

#define SUMS_4(s, i) "+r"(s[i]), "+r"(s[i + 1]), "+r"(s[i + 2]), "+r"(s[i + 3])
#define SUMS_16(s, i) SUMS_4(s, i), SUMS_4(s, i + 4), SUMS_4(s, i + 8), SUMS_4(s, i + 12)
#define SUMS_64(s, i) SUMS_16(s, i), SUMS_16(s, i + 16), SUMS_16(s, i + 32), SUMS_16(s, i + 48)
