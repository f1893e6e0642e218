// Traversals of a memory on the chip. A `Memory` gives `read`, `write`, `sync` and `is_wrong_in_l2`.
#pragma once
#include "../pattern.cuh"
#include "exam.cuh"

constexpr u32 MARCH_THREADS = 1024;

struct Element {
    u64 key;
    // What each cell holds, and what it is given, is the pattern XORed with these.
    u64 before, after;
    bool reads, writes, descending;
    // Moves every cell to another thread.
    u32 turn;
};

// The threads that share a memory, and this one's place among them.
struct Crew {
    u32 size, own;
};

__device__ inline Cell background(u64 key, u32 cell, u64 inversion) {
    const u64 word = scramble(key + cell);
    return {word ^ inversion, word * 0x2545f4914f6cdd1d ^ inversion};
}

template <typename Memory>
__device__ inline void judge_cell(const Exam &exam, const Memory &memory, u32 cell, Cell expected, Cell found) {
    MARK_64(found.x, found.x, "a read");
    MARK_64(found.y, found.y, "a read");
    if (found.x != expected.x || found.y != expected.y) {
        const bool is_wrong_in_l2 = memory.is_wrong_in_l2(cell, expected);
        compare(exam, cell * 2, expected.x, found.x, is_wrong_in_l2);
        compare(exam, cell * 2 + 1, expected.y, found.y, is_wrong_in_l2);
    }
}

// Calls `visit` with each of this thread's cells.
template <typename Visit>
__device__ inline void each_cell(const Exam &exam, Crew crew, const Element &element, Visit visit) {
    const u32 rows = (exam.count + crew.size - 1) / crew.size, column = (crew.own + element.turn) % crew.size;
    await_pulse(exam);
#pragma unroll 1
    for (u32 row = 0; row < rows; row++) {
        const u32 cell = (element.descending ? rows - 1 - row : row) * crew.size + column;
        if (cell < exam.count) {
            visit(cell);
        }
    }
}

template <typename Memory>
__device__ inline void traverse(const Exam &exam, const Memory &memory, const Element &element) {
    each_cell(exam, {MARCH_THREADS, threadIdx.x}, element, [&](u32 cell) {
        if (element.reads) {
            judge_cell(exam, memory, cell, background(element.key, cell, element.before), memory.read(cell));
        }
        if (element.writes) {
            memory.write(cell, background(element.key, cell, element.after));
        }
    });
    memory.sync();
}

constexpr u32 MARCH_ELEMENTS = 6;

// March C-: write; invert upwards, twice; invert downwards, twice; read. Each repeat has a new pattern.
__device__ inline Element march_element(const Exam &exam, u32 step) {
    const u32 index = step % MARCH_ELEMENTS;
    const u64 key = scramble(exam.key + step / MARCH_ELEMENTS), after = index % 2 ? ~0ull : 0;
    return {key, ~after, after, index > 0, index < MARCH_ELEMENTS - 1, index >= 3, u32(key >> 48) + step * 40};
}

// A cache is filled by the first read, so `rereads` more are what test it.
template <typename Memory>
__device__ inline void march(const Exam &exam, const Memory &memory, u32 rereads = 0) {
#pragma unroll 1
    for (u32 step = 0; step < exam.repeats * MARCH_ELEMENTS * (rereads + 1); step++) {
        Element element = march_element(exam, step / (rereads + 1));
        element.writes &= step % (rereads + 1) == rereads;
        traverse(exam, memory, element);
    }
    finish(exam);
}

__device__ inline Cell *shared_cells() {
    extern __shared__ __align__(128) Cell cells[];
    return cells;
}

__device__ inline u32 shared_address(const void *pointer) {
    return u32(__cvta_generic_to_shared(pointer));
}

struct SharedMemory {
    __device__ Cell read(u32 cell) const { return shared_cells()[cell]; }
    __device__ void write(u32 cell, Cell value) const { shared_cells()[cell] = value; }
    __device__ void sync() const { __syncthreads(); }
    __device__ bool is_wrong_in_l2(u32, Cell) const { return false; }
};

// This block's own part of the scratch memory, read through L1.
struct GlobalMemory {
    Cell *cells;

    __device__ GlobalMemory(const Exam &exam) : cells(exam.scratch + blockIdx.x * exam.count) {}
    __device__ Cell read(u32 cell) const { return __ldca(cells + cell); }
    __device__ void write(u32 cell, Cell value) const { __stcg(cells + cell, value); }
    __device__ void sync() const { __syncthreads(); }

    __device__ bool is_wrong_in_l2(u32 cell, Cell expected) const {
        const Cell found = __ldcg(cells + cell);
        return found.x != expected.x || found.y != expected.y;
    }
};
