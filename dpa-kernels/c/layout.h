/* What the agent and the kernels share. src/lib.rs has the same structs, with the same assertions. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Changes with anything in this folder that an agent can tell apart. */
#define RACKQUAL_REVISION 1

#define RACKQUAL_BYTE_COPY 1
#define RACKQUAL_WIDE_COPY 2
#define RACKQUAL_ARITHMETIC 3
#define RACKQUAL_STRIDE 4

/* Added on every pass, so that the last pass's bytes vouch for all the passes. */
#define RACKQUAL_BYTE_STEP 0x5b
#define RACKQUAL_WORD_STEP 0x9e3779b97f4a7c15u

/* One unit's work for one round. */
struct rackqual_order {
    uint64_t ticket, kernel, repeats, seed;
};

/* A cache line, so that no two units write to the same one. */
struct rackqual_outcome {
    uint64_t started, finished, cycles, answer, padding[4];
};

/* A thread's local storage. `buffers` is two of `bytes` each, and `bytes` a multiple of 64. */
struct rackqual_storage {
    uint64_t unit, order, outcome, buffers, bytes, event;
};

_Static_assert(sizeof(struct rackqual_order) == 32, "");
_Static_assert(offsetof(struct rackqual_order, repeats) == 16, "");
_Static_assert(sizeof(struct rackqual_outcome) == 64, "");
_Static_assert(offsetof(struct rackqual_outcome, answer) == 24, "");
_Static_assert(sizeof(struct rackqual_storage) == 48, "");
_Static_assert(offsetof(struct rackqual_storage, buffers) == 24, "");
