// HIP's results, and the state that its calls share. A call that breaks a rule is refused, and says why.
#pragma once
#include <cstdio>
#include <mutex>

#include "machine.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

enum Result : unsigned {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    INVALID_CONFIGURATION = 9,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    NO_BINARY_FOR_GPU = 209,
    ECC_NOT_CORRECTABLE = 214,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    PEER_ACCESS_ALREADY_ENABLED = 704,
};

#define REQUIRE(rule, result)                                                  \
    if (!(rule)) {                                                             \
        std::fprintf(stderr, "HIP stand-in: %s needs %s\n", __func__, #rule); \
        return result;                                                         \
    }

extern thread_local int current_device;

// Whether the current device may use these bytes, which must lie in one allocation.
bool can_reach(const void *start, size_t bytes);
// A stuck bit shows again after every write.
void apply_stuck_bits(int device);

struct Stream;
// Times are modelled, so that no result depends on how the CPU was shared.
Result enqueue(Stream *stream, std::function<void()> work, size_t bytes);
EXPORT Result hipDeviceSynchronize();
EXPORT Result hipStreamSynchronize(Stream *stream);
