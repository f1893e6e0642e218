// The bytes of a message and of its mlx5 descriptor. Both follow from the message's index alone,
// so any thread can write any 16 of them, and a warp writes whole cache lines.
#pragma once
#include "../pattern.cuh"
#include "layout.cuh"

constexpr u32 INLINE_BYTES = 18;

__device__ inline u32 big_endian(u32 value) {
    return __byte_perm(value, 0, 0x0123);
}

__device__ inline u64 big_endian_pair(u32 first, u32 second) {
    return big_endian(first) | u64(big_endian(second)) << 32;
}

__device__ inline u64 big_endian(u64 value) {
    return big_endian_pair(u32(value >> 32), u32(value));
}

__device__ inline u32 slot_cells(const Launch &launch) {
    return (launch.bytes + 15) / 16;
}

__device__ inline char *slot(const Launch &launch, const Queue &queue, u64 index) {
    return queue.payload + u64(u32(index) & (launch.slots - 1)) * slot_cells(launch) * 16;
}

__device__ inline Cell frame_header(const Launch &launch, u32 id) {
    return {launch.header[0], launch.header[1] | u64(big_endian(id) >> 16) << 48};
}

// The lanes of a warp want different parts, so both of these choose between values and never branch.
__device__ inline Cell choose(bool first, Cell a, Cell b) {
    return {first ? a.x : b.x, first ? a.y : b.y};
}

// src/send/message.rs defines it.
__device__ inline Cell message_cell(const Launch &launch, u32 id, u64 sequence, u32 cell) {
    const u64 name = (u64(id) << 48 | sequence) ^ launch.seed;
    const u64 base = scramble(name) + cell * 2;
    const Cell payload{cell == 0 ? ~name : scramble(base), scramble(base + 1)};
    const Cell header = choose(cell == 0, frame_header(launch, id), {sequence, launch.seed});
    return choose(launch.format == RDMA_WRITE || cell > 1, payload, header);
}

__device__ inline Cell descriptor_segment(const Launch &launch, const Queue &queue, u32 id,
                                          u64 index, u32 segment, bool signalled) {
    const bool inlined = launch.format == ETHERNET_INLINE, write = launch.format == RDMA_WRITE;
    const u32 segments = inlined ? 4 : 3, skipped = inlined ? INLINE_BYTES : 0;
    const Cell control{big_endian_pair((u32(index) & 0xffff) << 8 | (write ? 0x08 : 0x0a),
                                       queue.number << 8 | segments),
                       big_endian_pair(signalled ? 0x08 : 0, 0)};
    const Cell data{big_endian_pair(launch.bytes - skipped, queue.local_key),
                    big_endian(u64(slot(launch, queue, index)) + skipped)};
    const Cell remote{big_endian(queue.remote + (index - queue.first) * launch.bytes),
                      big_endian_pair(queue.remote_key, 0)};
    // The inline bytes start two before the end of the Ethernet segment.
    const Cell header = frame_header(launch, id);
    const Cell ethernet{0, big_endian_pair(0, INLINE_BYTES << 16) | header.x << 48};
    const Cell rest{header.x >> 16 | header.y << 48, header.y >> 16 | index << 48};

    const Cell middle = choose(inlined, choose(segment == 1, ethernet, rest),
                               choose(write && segment == 1, remote, {0, 0}));
    return choose(segment == 0, control, choose(segment == segments - 1, data, middle));
}

// `member` is one of `launch.group` threads that write `count` messages between them.
__device__ inline void write_messages(const Launch &launch, const Queue queue, u32 id, u64 first,
                                      u32 count, u32 member) {
    const u32 cells = slot_cells(launch);
    const u32 message_step = launch.group / cells, cell_step = launch.group % cells;
    u32 message = member / cells, cell = member % cells;
#pragma unroll 4
    for (u32 at = member; at < count * cells; at += launch.group) {
        Cell *to = reinterpret_cast<Cell *>(slot(launch, queue, first + message)) + cell;
        __stwb(to, message_cell(launch, id, first + message, cell));
        cell += cell_step;
        message += message_step + (cell >= cells);
        cell -= cell >= cells ? cells : 0;
    }
#pragma unroll 4
    for (u32 at = member; at < count * 4; at += launch.group) {
        const u64 index = first + at / 4;
        __stwb(queue.ring + (u32(index) & (queue.ring_blocks - 1)) * 4 + at % 4,
               descriptor_segment(launch, queue, id, index, at % 4, at / 4 + 1 == count));
    }
}
