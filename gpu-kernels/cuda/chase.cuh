// Dependent loads through a ring of nodes, each of which holds the index of the next.
#pragma once
#include "common.cuh"
#include "tma.cuh"

constexpr u32 NODE_WORDS = 32;
constexpr u32 MAX_HOPS = 1024;
constexpr u32 MAX_SM_IDS = 1024;

// Starts as zeros.
struct Turn {
    u32 claimed;
    u32 sm;
    u64 sum; // of every index read
    u64 cycles;
    u64 ticks;
};
static_assert(sizeof(Turn) == 32, "see RawTurn");

struct Chase {
    const u32 *ring;
    u32 *sm_had_turn; // MAX_SM_IDS flags
    Turn *turn;
    u32 *hop_cycles;
    u32 node_mask; // keeps a corrupt index inside the ring
    u32 start;
    u32 hops;
    u32 warm;
};
static_assert(sizeof(Chase) == 48 && offsetof(Chase, node_mask) == 32, "see RawChase");

// One launch is one turn, taken by the first block to arrive on an SM that has not had one.
// `load` gives the next node, and the clock.
template <typename Load>
__device__ inline void take_turn(const Chase &job, Load load) {
    __shared__ u32 clocks[MAX_HOPS + 1];
    const u32 sm = sm_id() % MAX_SM_IDS;
    if (job.sm_had_turn[sm] || atomicExch(&job.turn->claimed, 1)) {
        return;
    }

    u64 sum = 0;
    const u64 start_time = ticks();
    const u64 start_cycle = cycles();
#pragma unroll 1
    for (u32 lap = 0; lap <= job.warm; lap++) {
        u32 node = job.start;
        sum = 0;
        // A load cannot issue until the one before it has returned, so reading the clock just
        // after each issue times a hop while the bookkeeping hides in the wait.
#pragma unroll 1
        for (u32 hop = 0; hop <= job.hops; hop++) {
            const u32 *address = job.ring + (node & job.node_mask) * NODE_WORDS;
            u32 now;
            sum += node;
            load(address, node, now);
            clocks[hop] = now;
        }
        sum += node;
    }
    job.turn->cycles = cycles() - start_cycle;
    job.turn->ticks = ticks() - start_time;
    job.turn->sum = sum - job.start;
    job.turn->sm = sm;
    job.sm_had_turn[sm] = 1;
#pragma unroll 1
    for (u32 hop = 0; hop < job.hops; hop++) {
        job.hop_cycles[hop] = clocks[hop + 1] - clocks[hop];
    }
}

extern "C" __global__ void chase(const Chase job) {
    take_turn(job, [](const u32 *address, u32 &node, u32 &now) { timed_load(address, node, now); });
}

#if __CUDA_ARCH__ >= 900
extern "C" __global__ void tma_chase(const Chase job) {
    __shared__ __align__(16) volatile u32 head[4];
    __shared__ u64 arrival;
    const u32 barrier = u32(__cvta_generic_to_shared(&arrival));
    const u32 stage = u32(__cvta_generic_to_shared(const_cast<u32 *>(head)));
    u32 loads = 0;
    tma_prepare(barrier);
    take_turn(job, [&](const u32 *address, u32 &node, u32 &now) {
        tma_load(stage, address, sizeof(head), barrier, loads++ % 2);
        node = head[0];
        now = u32(clock());
    });
}
#endif
