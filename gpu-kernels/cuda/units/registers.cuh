// A march through the register file. One block takes all of it, and each thread holds a pattern in
// nearly all its registers.
#pragma once
#include "../pattern.cuh"
#include "exam.cuh"

#if MODULE == 700
constexpr u32 REGISTER_THREADS = 256, HELD = 236;

__device__ constexpr u32 own_bits(u32 index) {
    return (index + 1) * 0x9e3779b1;
}

// Gives each register's wrong bits to `found`, and then flips the bits of `change` in it.
template <bool DESCENDING>
__device__ inline void march_registers(u32 (&held)[HELD], u32 background, u32 change, uint2 &found) {
#pragma unroll
    for (u32 step = 0; step < HELD; step++) {
        const u32 i = DESCENDING ? HELD - 1 - step : step;
        MARK_32(held[i], held[i], "a register");
        const u32 wrong = held[i] ^ background ^ own_bits(i);
        if (wrong != 0) {
            found = {i, wrong};
        }
        held[i] ^= change;
    }
}

TEST(registers, REGISTER_THREADS) {
    u32 held[HELD], background = u32(scramble(exam.key + threadIdx.x));
    uint2 found = {0, 0};
#pragma unroll
    for (u32 i = 0; i < HELD; i++) {
        held[i] = background ^ own_bits(i);
    }
    // Each background is inverted and restored, upwards and then downwards, and then replaced.
#pragma unroll 1
    for (u32 element = 0; element < exam.repeats * 5; element++) {
        const u32 change = element % 5 == 4 ? (background + element) * 0x2c1b3c6d : ~0u;
        await_pulse(exam);
        if (element % 5 < 2) {
            march_registers<false>(held, background, change, found);
        } else {
            march_registers<true>(held, background, change, found);
        }
        if (__any_sync(WHOLE_WARP, found.y != 0)) {
            break;
        }
        background ^= change;
    }
    const u32 expected = background ^ own_bits(found.x);
    compare(exam, threadIdx.x * HELD + found.x, expected, expected ^ found.y);
    finish(exam);
}
#endif
