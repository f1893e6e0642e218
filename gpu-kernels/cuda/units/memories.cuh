// Marches through shared memory and the caches.
#pragma once
#include "march.cuh"

#if MODULE == 700
TEST(shared_memory, MARCH_THREADS) {
    march(exam, SharedMemory{});
}

TEST(l1, MARCH_THREADS) {
    march(exam, GlobalMemory(exam), 7);
}

// No SM owns L2, so the host tells its faults from an SM's by who sees them.
struct L2 {
    __device__ bool is_wrong_in_l2(u32, Cell) const { return false; }
};

// A load leaves a second copy in the reader's half of L2, and so only part of it could be filled. An
// exchange is done where the line lives. Blocks cannot wait for each other, so a cell keeps its thread.
TEST(l2, MARCH_THREADS) {
    const Crew crew = {gridDim.x * MARCH_THREADS, blockIdx.x * MARCH_THREADS + threadIdx.x};
    u64 *words = reinterpret_cast<u64 *>(exam.scratch);
#pragma unroll 1
    for (u32 step = 0; step < exam.repeats * MARCH_ELEMENTS; step++) {
        Element element = march_element(exam, step);
        element.turn = u32(exam.key) % crew.size / WARP * WARP;
        each_cell(exam, crew, element, [&](u32 cell) {
            const Cell next = background(element.key, cell, element.after);
            const Cell found = {atomicExch(words + cell, next.x), atomicExch(words + exam.count + cell, next.y)};
            if (element.reads) {
                judge_cell(exam, L2{}, cell, background(element.key, cell, element.before), found);
            }
        });
    }
    finish(exam);
}
#endif
