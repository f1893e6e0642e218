#pragma once
#include "common.cuh"
#include "tma.cuh"

extern "C" __global__ void copy(Cell *to, const Cell *from, u64 count) {
    const u64 stride = u64(gridDim.x) * blockDim.x;
#pragma unroll 1
    for (u64 cell = u64(blockIdx.x) * blockDim.x + threadIdx.x; cell < count; cell += stride) {
        __stcg(to + cell, __ldcg(from + cell));
    }
}

// Even warps make one copy and odd warps another. They sync after every access: left alone, the
// warps that write to the host would run ahead and fill the link that carries the others' requests.
extern "C" __global__ void split_warp_copy(Cell *even_to, const Cell *even_from, Cell *odd_to,
                                           const Cell *odd_from, u64 count) {
    const u32 warp = threadIdx.x / WARP;
    Cell *to = warp % 2 ? odd_to : even_to;
    const Cell *from = warp % 2 ? odd_from : even_from;
    const u64 tile = blockDim.x / 2;
#pragma unroll 1
    for (u64 first = blockIdx.x * tile; first < count; first += gridDim.x * tile) {
        const u64 cell = first + warp / 2 * WARP + threadIdx.x % WARP;
        if (cell < count) {
            __stcg(to + cell, __ldcg(from + cell));
        }
        __syncthreads();
    }
}

// The same copies as nvbandwidth makes them: a thread has one cell, and copies it again and again, so
// the CPU's cache answers. Reads that disagree leave a zero, which no pattern has.
extern "C" __global__ void repeated_split_warp_copy(Cell *even_to, const Cell *even_from, Cell *odd_to,
                                                    const Cell *odd_from, u64 count, u32 repeats) {
    const u32 warp = threadIdx.x / WARP;
    const u64 cell = u64(blockIdx.x) * (blockDim.x / 2) + warp / 2 * WARP + threadIdx.x % WARP;
    Cell kept = {};
    for (u32 repeat = 0; repeat < repeats && cell < count; repeat++) {
        const Cell read = __ldcg((warp % 2 ? odd_from : even_from) + cell);
        kept = repeat == 0 || (read.x == kept.x && read.y == kept.y) ? read : Cell{};
        __stcg((warp % 2 ? odd_to : even_to) + cell, kept);
    }
}

#if __CUDA_ARCH__ >= 900
// One thread a block has the tensor memory accelerator move one tile through shared memory.
extern "C" __global__ void tma_copy(char *to, const char *from, u64 bytes, u32 tile_bytes) {
    extern __shared__ __align__(128) char tile[];
    __shared__ u64 arrival;
    const u32 barrier = u32(__cvta_generic_to_shared(&arrival));
    const u32 stage = u32(__cvta_generic_to_shared(tile));
    const u64 offset = u64(blockIdx.x) * tile_bytes;
    const u32 size = u32(min(u64(tile_bytes), bytes - offset));

    tma_prepare(barrier);
    tma_load(stage, from + offset, size, barrier, 0);
    tma_store(to + offset, stage, size);
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}
#endif
