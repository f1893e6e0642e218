#pragma once
#include "common.cuh"

// Holds a stream until the host writes `ticket`, or until the budget is spent.
extern "C" __global__ void latch(const volatile u32 *gate, u32 ticket, u64 budget_nanoseconds) {
    const u64 start = nanoseconds();
    while (*gate != ticket && nanoseconds() - start < budget_nanoseconds) {
    }
}

// The least that a kernel can do and still prove that it ran.
extern "C" __global__ void echo(volatile u32 *out, u32 token) {
    *out = token;
}
