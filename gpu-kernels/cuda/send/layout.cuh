// The send kernel's arguments. src/send/mod.rs mirrors them, and says what each field means.
#pragma once
#include "../common.cuh"

enum Format : u32 { ETHERNET, ETHERNET_INLINE, RDMA_WRITE };
enum State : u32 { SOUND, TIMED_OUT, FAILED, STRAY_COMPLETION };

struct Cursor {
    u64 reserved;
    u64 posted;
    u64 completed;
    u64 completions;
    u64 start;
    u64 end;
    u32 polling;
    u32 state;
    u32 syndrome;
    u32 vendor_syndrome;
};

struct Queue {
    Cell *ring;
    volatile u32 *record;
    volatile u64 *doorbell;
    const volatile u64 *completions;
    volatile u32 *completion_record;
    u32 ring_blocks;
    u32 completion_entries;
    u32 number;
    u32 proxied;
    char *payload;
    u64 remote;
    u32 local_key;
    u32 remote_key;
    u64 first;
    u64 limit;
    Cursor cursor;
};
static_assert(sizeof(Queue) == 160 && offsetof(Queue, payload) == 56, "see Queue");
static_assert(offsetof(Queue, cursor) == 96 && offsetof(Cursor, polling) == 48, "see Queue");

struct Launch {
    u64 header[2];
    u64 seed;
    u64 slice_nanoseconds;
    u64 patience_nanoseconds;
    u64 pace_picoseconds;
    Format format;
    u32 bytes;
    u32 slots;
    u32 depth;
    u32 claim;
    u32 group;
    u32 threads;
    u32 blocks;
};
static_assert(sizeof(Launch) == 80 && offsetof(Launch, format) == 48, "see Launch");
