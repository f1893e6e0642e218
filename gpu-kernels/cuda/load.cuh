// What every kernel of load is given, and how it keeps time and counts.
#pragma once
#include "common.cuh"

enum Unit : u32 { TENSOR, FP32, FP64, HBM, UNITS };

// For each unit of each SM. `expected` and `observed` are the first wrong pair, as doubles.
struct UnitTally {
    u64 rounds;
    u64 wrong;
    double expected;
    double observed;
};

struct Stress {
    const void *questions;
    UnitTally (*tallies)[UNITS];
    Cell *cells;
    u64 cell_count;
    u64 key;
    u64 first_tile;
    u64 ticks;
    // Half of a pulse's period, or 0.
    u64 pulse_ticks;
    u32 tensor_only;
    // For the self-test: this SM adds `planted` to a sum.
    u32 planted_sm;
    float planted;
    // The length of a round of wgmma.
    u32 turns;
};
static_assert(sizeof(Stress) == 80 && offsetof(Stress, tensor_only) == 64, "see RawStress");

// A NaN equals nothing, so it is wrong too.
template <typename T>
__device__ inline void judge(UnitTally &tally, T observed, T expected) {
    if (!(observed == expected) && atomicAdd(&tally.wrong, 1ull) == 0) {
        tally.expected = expected;
        tally.observed = observed;
    }
}

// Gives how many rounds of `work` fitted into the slice. `time` is the same for all who work together.
template <typename Time, typename Work>
__device__ inline u64 repeat(const Stress &job, Time time, Work work) {
    const u64 start = time();
    u64 rounds = 0, now = start;
    do {
        if (rounds > 0 && job.pulse_ticks != 0 && now / job.pulse_ticks % 2 != 0) {
            nap();
        } else {
            work(now);
            rounds++;
        }
        now = time();
    } while (now - start < job.ticks);
    return rounds;
}
