// The engines that fill shared memory, and the network between a cluster's SMs.
#pragma once
#include "../tma.cuh"
#include "march.cuh"

// Shared memory that was filled from this block's part of the scratch memory.
struct Copied : SharedMemory {
    GlobalMemory source;

    __device__ bool is_wrong_in_l2(u32 cell, Cell expected) const { return source.is_wrong_in_l2(cell, expected); }
};

// `send` puts a pattern into the scratch memory, and `fetch` copies it over its own inverse.
template <typename Send, typename Fetch>
__device__ inline void copies(const Exam &exam, Send send, Fetch fetch) {
#pragma unroll 1
    for (u32 repeat = 0; repeat < exam.repeats; repeat++) {
        const u64 key = scramble(exam.key + repeat), inversion = repeat % 2 ? ~0ull : 0;
        send(Element{key, 0, inversion, false, true, false, 0});
        traverse(exam, SharedMemory{}, {key, 0, ~inversion, false, true, false, 0});
        fetch(repeat);
        __syncthreads();
        traverse(exam, Copied{{}, exam}, {key, inversion, 0, true, false, false, repeat * 40});
    }
    finish(exam);
}

#if MODULE == 800
TEST(async_copy, MARCH_THREADS) {
    const GlobalMemory global(exam);
    copies(exam, [&](const Element &element) { traverse(exam, global, element); }, [&](u32) {
        for (u32 cell = threadIdx.x; cell < exam.count; cell += MARCH_THREADS) {
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared_cells() + cell)),
                         "l"(global.cells + cell) : "memory");
        }
        asm volatile("cp.async.wait_all;" ::: "memory");
    });
}
#endif

#if MODULE == 900
// The pattern goes out and comes back by bulk copies. Their barrier lies after the cells.
TEST(tma, MARCH_THREADS) {
    const GlobalMemory global(exam);
    const u32 stage = shared_address(shared_cells()), bytes = exam.count * sizeof(Cell), barrier = stage + bytes;
    const auto by_one_thread = [](auto copy) {
        asm volatile("fence.proxy.async;" ::: "memory");
        __syncthreads();
        if (threadIdx.x == 0) {
            copy();
        }
        __syncthreads();
    };
    by_one_thread([&] { tma_prepare(barrier); });
    const auto send = [&](const Element &element) {
        traverse(exam, SharedMemory{}, element);
        by_one_thread([&] {
            tma_store(global.cells, stage, bytes);
            asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
        });
    };
    copies(exam, send, [&](u32 repeat) {
        by_one_thread([&] { tma_load(stage, global.cells, bytes, barrier, repeat % 2); });
    });
}

// The shared memory of the other SM in a cluster of two.
struct Neighbour : SharedMemory {
    u32 start;

    __device__ Neighbour() {
        asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(start) : "r"(shared_address(shared_cells())), "r"(~blockIdx.x % 2));
    }

    __device__ Cell read(u32 cell) const {
        Cell value;
        asm volatile("ld.shared::cluster.v2.u64 {%0,%1}, [%2];" : "=l"(value.x), "=l"(value.y) : "r"(start + cell * 16) : "memory");
        return value;
    }

    __device__ void write(u32 cell, Cell value) const {
        asm volatile("st.shared::cluster.v2.u64 [%0], {%1,%2};" ::"r"(start + cell * 16), "l"(value.x), "l"(value.y) : "memory");
    }

    __device__ void sync() const { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
};

extern "C" __global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(MARCH_THREADS, 1) cluster(const Exam exam) {
    const Neighbour neighbour;
    // Its memory may be used only once its block has started.
    neighbour.sync();
    march(exam, neighbour);
}
#endif
