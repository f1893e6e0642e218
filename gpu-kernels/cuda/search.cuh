#pragma once
#include "common.cuh"

// The index of the first element that is not below `key`. Each round, each of the warp's lanes probes
// one point and they vote, which leaves one lane's share of the range.
__device__ inline u32 lower_bound(const u32 *table, u32 length, u32 key) {
    u32 first = 0;
    // Seven rounds cover any 32-bit length.
#pragma unroll 1
    for (u32 round = 0; round < 7 && length > 0; round++) {
        const u32 piece = (length - 1) / WARP + 1;
        const u32 last_of_piece = (threadIdx.x % WARP + 1) * piece - 1;
        const bool below = last_of_piece < length && table[first + last_of_piece] < key;
        const u32 skipped = lanes_with(below) * piece;
        first += skipped;
        length = min(piece - 1, length - skipped);
    }
    return first;
}

// Every block answers every key. Its row of `answers` is its SM and then the answers.
extern "C" __global__ void search(const u32 *table, u32 length, const u32 *keys, u32 key_count,
                                  u32 *answers) {
    u32 *row = answers + u64(blockIdx.x) * (key_count + 1);
    if (threadIdx.x == 0) {
        row[0] = sm_id();
    }
    for (u32 key = threadIdx.x / WARP; key < key_count; key += blockDim.x / WARP) {
        const u32 answer = lower_bound(table, length, keys[key]);
        if (threadIdx.x % WARP == 0) {
            row[key + 1] = answer;
        }
    }
}
