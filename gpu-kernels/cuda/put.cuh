// Windows of puts. Each is followed by a quiet: a wait for its puts to complete.
#pragma once
#include "common.cuh"

struct Puts {
    char *slots;
    // Of the pattern ADDRESS: a message's words are its place in the stream of all messages.
    u64 key;
    u64 first_byte;
    // Each block's start and end.
    u64 *ticks;
    u32 message_bytes;
    u32 window;
    u32 windows;
    // One thread reads each 8-byte message back, in place of a quiet.
    u32 echo;
};
static_assert(sizeof(Puts) == 48 && offsetof(Puts, message_bytes) == 32, "see RawPuts");

__device__ inline void store(u64 *to, u64 place, u64 key) {
    *to = place ^ key;
}

__device__ inline void store(Cell *to, u64 place, u64 key) {
    *to = {place ^ key, (place + 8) ^ key};
}

// Every thread is a sender. Neighbours have neighbouring slots, so a warp makes its puts
// together, in whole cache lines.
template <typename Unit>
__device__ inline void put_windows(const Puts &job) {
    const u32 first_lane = threadIdx.x / WARP * WARP;
    const u32 lanes = min(WARP, blockDim.x - first_lane);
    const u32 own = (threadIdx.x - first_lane) * sizeof(Unit);
    const u64 row_bytes = u64(gridDim.x) * blockDim.x * job.message_bytes;
    u64 row = u64(blockIdx.x * blockDim.x + first_lane) * job.message_bytes;
    for (u32 window = 0; window < job.windows; window++) {
        for (u32 at = own; at < lanes * job.message_bytes; at += lanes * sizeof(Unit)) {
#pragma unroll 8
            for (u32 message = 0; message < job.window; message++) {
                const u64 offset = row + message * row_bytes + at;
                store(reinterpret_cast<Unit *>(job.slots + offset), job.first_byte + offset, job.key);
            }
        }
        row += job.window * row_bytes;
        __threadfence_system();
        sync_first_lanes(lanes);
    }
}

// A fence only orders posted writes, and does not wait for the far end. A read does.
__device__ inline void echo_messages(const Puts &job) {
    u64 offset = 0;
    for (u32 message = 0; message < job.window * job.windows; message++) {
        auto *slot = afresh(reinterpret_cast<u64 *>(job.slots + offset));
        const u64 word = (job.first_byte + offset) ^ job.key;
        *slot = word;
        // The next put waits for this read. After a wrong one, the slots left over show as lost.
        if (*slot != word) {
            return;
        }
        offset += sizeof word;
    }
}

extern "C" __global__ void __launch_bounds__(1024) put(Puts job) {
    const u64 start = ticks();
    __syncthreads();
    if (job.echo) {
        echo_messages(job);
    } else if (job.message_bytes < sizeof(Cell)) {
        put_windows<u64>(job);
    } else {
        put_windows<Cell>(job);
    }
    __syncthreads();
    if (threadIdx.x == 0) {
        job.ticks[blockIdx.x * 2] = start;
        job.ticks[blockIdx.x * 2 + 1] = ticks();
    }
}
