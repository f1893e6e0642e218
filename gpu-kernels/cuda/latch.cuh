#pragma once
#include "common.cuh"

// Holds a stream until the host writes `ticket`, or until the budget is spent.
extern "C" __global__ void latch(const volatile u32 *gate, u32 ticket, u64 budget_ticks) {
    const u64 start = ticks();
    while (*gate != ticket && ticks() - start < budget_ticks) {
    }
}

// The least that a kernel can do and still prove that it ran.
extern "C" __global__ void echo(volatile u32 *out, u32 token) {
    *out = token;
}

// Holds a stream on each of several GPUs, which all watch one word of the leader's memory. Only the
// leader has a `gate`, and it sets the word when its host opens that.
extern "C" __global__ void joint_latch(const volatile u32 *gate, u32 gate_ticket, volatile u32 *word, u32 ticket,
                                       volatile u32 *expired, u64 budget_ticks) {
    const u64 start = ticks();
    while (*word != ticket) {
        if (gate && *gate == gate_ticket) {
            *word = ticket;
            __threadfence_system();
        } else if (ticks() - start > budget_ticks) {
            *expired = gate_ticket;
            return;
        }
    }
}
