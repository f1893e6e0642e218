// One traversal of a buffer: compare, write, or compare and then write.
#pragma once
#include "pattern.cuh"

constexpr u32 SWEEP_THREADS = 256;
// HIP allows 2^32 threads in a grid, and four cells each would not cover the largest memory.
constexpr u32 SWEEP_CELLS = WARP / 8;

enum Writes : u32 { WRITE_NONE, WRITE_ALL, WRITE_MARKED, WRITE_UNMARKED };

// Starts as zeros. `lowest` needs no lock: each of its words is the complement of a word index
// above 24 bits of the observed value, so the same index wins all three maxima.
struct Mismatch {
    u64 words;
    u64 bits;
    u64 lowest[3];
};
static_assert(sizeof(Mismatch) == 40, "see RawMismatch");

struct Sweep {
    Cell *cells;
    u64 count;
    Mismatch *mismatch; // null: do not compare
    Pattern expect;
    Pattern write;
    Writes writes;
    u32 descending;
};
static_assert(sizeof(Sweep) == 96 && offsetof(Sweep, writes) == 88, "see RawSweep");

struct Tally {
    u32 words = 0;
    u64 bits = 0;
    u64 index = 0;
    u64 observed = 0;

    // Words must come in ascending order.
    __device__ void add(u64 at, u64 found, u64 wanted) {
        if (found != wanted && words++ == 0) {
            index = at;
            observed = found;
        }
        bits |= found ^ wanted;
    }

    // A buffer that is wrong throughout must not take so long that it looks like a hang, so a
    // warp counts once and skips the atomics that would change nothing.
    __device__ void publish(Mismatch *mismatch) const {
        const auto *seen = afresh(mismatch);
        u32 total = words;
        for (u32 distance = WARP / 2; distance > 0; distance /= 2) {
            total += from_lane_across(total, distance);
        }
        if (threadIdx.x % WARP == 0) {
            atomicAdd(&mismatch->words, total);
        }
        if (bits & ~seen->bits) {
            atomicOr(&mismatch->bits, bits);
        }
        if (words > 0 && ~(index << 24) > seen->lowest[0]) {
            for (u32 part = 0; part < 3; part++) {
                const u64 piece = observed >> (24 * part) & 0xffffff;
                atomicMax(&mismatch->lowest[part], ~(index << 24 | piece));
            }
        }
    }
};

extern "C" __global__ __launch_bounds__(SWEEP_THREADS) void sweep(const Sweep job) {
    const u64 tile = job.descending ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    const u64 first = tile * SWEEP_THREADS * SWEEP_CELLS + threadIdx.x;
    Cell wanted[SWEEP_CELLS];

    if (job.mismatch) {
        Cell found[SWEEP_CELLS] = {};
#pragma unroll
        for (u32 i = 0; i < SWEEP_CELLS; i++) {
            const u64 cell = first + i * SWEEP_THREADS;
            if (cell < job.count) {
                found[i] = __ldcg(job.cells + cell);
            }
        }
        generate<SWEEP_CELLS, SWEEP_THREADS>(job.expect, first, wanted);
        u64 differing = 0;
#pragma unroll
        for (u32 i = 0; i < SWEEP_CELLS; i++) {
            differing |= (found[i].x ^ wanted[i].x) | (found[i].y ^ wanted[i].y);
        }
        if (any_lane(differing != 0)) {
            Tally tally;
#pragma unroll
            for (u32 i = 0; i < SWEEP_CELLS; i++) {
                const u64 cell = first + i * SWEEP_THREADS;
                if (cell < job.count) {
                    tally.add(cell * 2, found[i].x, wanted[i].x);
                    tally.add(cell * 2 + 1, found[i].y, wanted[i].y);
                }
            }
            tally.publish(job.mismatch);
        }
    }

    if (job.writes != WRITE_NONE) {
        generate<SWEEP_CELLS, SWEEP_THREADS>(job.write, first, wanted);
#pragma unroll
        for (u32 i = 0; i < SWEEP_CELLS; i++) {
            const u64 cell = first + i * SWEEP_THREADS;
            if (cell < job.count &&
                (job.writes == WRITE_ALL || marked(job.write, cell) == (job.writes == WRITE_MARKED))) {
                __stcg(job.cells + cell, wanted[i]);
            }
        }
    }
}
