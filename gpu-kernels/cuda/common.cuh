#pragma once

using u32 = unsigned int;
using u64 = unsigned long long;

// The 16 bytes that one thread moves in one access.
using Cell = ulonglong2;

constexpr u32 WARP = 32;
constexpr u32 WHOLE_WARP = 0xffffffff;

__device__ inline u32 sm_id() {
    u32 id;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
    return id;
}

__device__ inline u64 nanoseconds() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
    return now;
}
