// The tensor cores. Each product adds A times B to C, where src/units/tensor.rs makes the tiles.
#pragma once
#include "../wgmma.cuh"
#include "exam.cuh"

constexpr u32 TENSOR_THREADS = 4 * WARPGROUP;
constexpr u32 ROWS = 64, COLUMNS = 32, STRIP_ROWS = 16, SUMS = STRIP_ROWS * COLUMNS / WARP;

// A row of `a` or a column of `b` has 64 bytes of any type, which is two instructions' worth.
struct Tile {
    u32 a[ROWS][16];
    u32 b[COLUMNS][16];
    u64 c[ROWS * COLUMNS];
};
static_assert(sizeof(Tile) == 22528, "see TILE_WORDS");

// Lanes come in quads. PTX gives each quad a row of A and of C and a column of B, in every 8.
__device__ inline u32 quad() {
    return lane_id() / 4;
}

__device__ inline u32 in_quad() {
    return lane_id() % 4;
}

// The usual place of a lane's sum in its warp's strip.
struct Usual {
    using Sum = u32;

    __device__ static u32 place(u32 i) {
        return (quad() + i / 2 % 2 * 8) * COLUMNS + i / 4 * 8 + in_quad() * 2 + i % 2;
    }
};

__device__ inline uint4 fragment_of_a(const Tile &tile, u32 first_row, u32 half) {
    const u32 *upper = &tile.a[first_row + quad()][half * 8 + in_quad()], *lower = upper + 8 * 16;
    return {upper[0], lower[0], upper[4], lower[4]};
}

__device__ inline void mark(u32 &sum, u32 before) {
    MARK_32(sum, before, "a product");
}

__device__ inline void mark(u64 &sum, u64 before) {
    MARK_64(sum, before, "a product");
}

// Each warpgroup deals the strips to its warps in another order, so every scheduler does every strip.
template <typename Product>
__device__ inline void tiles(const Exam &exam) {
    using Sum = typename Product::Sum;
    const u32 first_row = (threadIdx.x / WARP + threadIdx.x / WARPGROUP) % 4 * STRIP_ROWS;
#pragma unroll 1
    for (u32 index = 0; index < exam.count; index++) {
        const Tile &tile = reinterpret_cast<const Tile *>(exam.operands)[index];
        const auto place = [&](u32 i) { return first_row * COLUMNS + Product::place(i); };
        const Product product(tile, first_row);
        Sum c[SUMS], answers[SUMS];
#pragma unroll
        for (u32 i = 0; i < SUMS; i++) {
            c[i] = Sum(tile.c[place(i)]);
            answers[i] = Sum(exam.answers[index * ROWS * COLUMNS + place(i)]);
        }
        await_pulse(exam);
#pragma unroll 1
        for (u32 repeat = 0; repeat < exam.repeats; repeat++) {
            Sum sums[SUMS], wrong = 0;
#pragma unroll
            for (u32 i = 0; i < SUMS; i++) {
                sums[i] = c[i];
            }
            product.add_to(sums);
#pragma unroll
            for (u32 i = 0; i < SUMS; i++) {
                mark(sums[i], c[i]);
                wrong |= sums[i] ^ answers[i];
            }
            if (wrong != 0) {
#pragma unroll
                for (u32 i = 0; i < SUMS; i++) {
                    compare(exam, index * ROWS * COLUMNS + place(i), answers[i], sums[i]);
                    c[i] = read_afresh<Sum>(tile.c + place(i));
                }
            }
            __syncwarp();
        }
    }
    finish(exam);
}

#if MODULE == 700
// Volta's instruction makes four products of 8 x 8 x 4, each by two quads that are 16 lanes apart.
struct VoltaProduct {
    using Sum = u32;
    const u32 *a, *b;

    __device__ static u32 place(u32 i) {
        const u32 lane = lane_id(), row = i / 8 * 8 + lane / 16 * 4 + (i & 2) + (lane & 1);
        return row * COLUMNS + quad() % 4 * 8 + (i & 5) + (lane & 2);
    }

    __device__ VoltaProduct(const Tile &tile, u32 first_row) {
        const u32 line = lane_id() / 16 * 4 + in_quad();
        a = tile.a[first_row + line];
        b = tile.b[quad() % 4 * 8 + line];
    }

    __device__ void add_to(u32 (&s)[SUMS]) const {
#pragma unroll 1
        for (u32 word = 0; word < 16; word += 2) {
#pragma unroll
            for (u32 i = 0; i < SUMS; i += 8) {
                asm volatile("mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32 {%0,%1,%2,%3,%4,%5,%6,%7}, {%8,%9}, "
                             "{%10,%11}, {%0,%1,%2,%3,%4,%5,%6,%7};"
                             : SUMS_4(s, i), SUMS_4(s, i + 4)
                             : "r"(a[i * 16 + word]), "r"(a[i * 16 + word + 1]), "r"(b[word]), "r"(b[word + 1]));
            }
        }
    }
};

TEST(mma_volta, TENSOR_THREADS) {
    tiles<VoltaProduct>(exam);
}
#endif

struct Fragments : Usual {
    uint4 a[2];
    uint2 b[2][4];

    __device__ Fragments(const Tile &tile, u32 first_row) {
#pragma unroll
        for (u32 half = 0; half < 2; half++) {
            a[half] = fragment_of_a(tile, first_row, half);
#pragma unroll
            for (u32 block = 0; block < 4; block++) {
                const u32 *column = &tile.b[block * 8 + quad()][half * 8 + in_quad()];
                b[half][block] = {column[0], column[4]};
            }
        }
    }
};

#define MMA(name, shape, types)                                                                             \
    struct name##_product : Fragments {                                                                     \
        using Fragments::Fragments;                                                                         \
        __device__ void add_to(u32 (&s)[SUMS]) const {                                                      \
            _Pragma("unroll") for (u32 i = 0; i < 8; i++) {                                                 \
                const uint4 x = a[i / 4];                                                                   \
                const uint2 y = b[i / 4][i % 4];                                                            \
                asm volatile("mma.sync.aligned." shape ".row.col." types                                    \
                             " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                       \
                             : SUMS_4(s, i % 4 * 4)                                                         \
                             : "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w), "r"(y.x), "r"(y.y));                 \
            }                                                                                               \
        }                                                                                                   \
    };                                                                                                      \
    TEST(name, TENSOR_THREADS) { tiles<name##_product>(exam); }

#if MODULE == 800
MMA(mma_bf16, "m16n8k16", "f32.bf16.bf16.f32")
MMA(mma_fp16, "m16n8k16", "f32.f16.f16.f32")
MMA(mma_tf32, "m16n8k8", "f32.tf32.tf32.f32")
MMA(mma_int8, "m16n8k32", "s32.s8.s8.s32")

struct DoubleProduct : Usual {
    using Sum = u64;
    const u64 *a, *b;

    __device__ DoubleProduct(const Tile &tile, u32 first_row)
        : a(reinterpret_cast<const u64 *>(tile.a[first_row + quad()]) + in_quad()),
          b(reinterpret_cast<const u64 *>(tile.b[quad()]) + in_quad()) {}

    __device__ void add_to(u64 (&s)[SUMS]) const {
#pragma unroll
        for (u32 step = 0; step < SUMS; step++) {
            const u32 half = step / 8, i = step % 8 * 2;
            asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
                         : "+l"(s[i]), "+l"(s[i + 1])
                         : "l"(a[i / 2 % 2 * 64 + half * 4]), "l"(b[i / 4 * 64 + half * 4]));
        }
    }
};

// Half as many threads have room for sums of twice the size.
TEST(mma_fp64, TENSOR_THREADS / 2) {
    tiles<DoubleProduct>(exam);
}
#endif

#if MODULE == 890
MMA(mma_e4m3, "m16n8k32", "f32.e4m3.e4m3.f32")
MMA(mma_e5m2, "m16n8k32", "f32.e5m2.e5m2.f32")
#endif

#if MODULE == 901
// The first half of A comes from shared memory, and the second from registers.
struct Staged : Usual {
    u64 first_a, b[2];
    uint4 second_a;

    __device__ Staged(const Tile &tile, u32 first_row) : second_a(fragment_of_a(tile, first_row, 1)) {
        __shared__ uint4 shared_a[TENSOR_THREADS / WARPGROUP][2][ROWS], shared_b[4][COLUMNS];
        const u32 group = threadIdx.x / WARPGROUP, own = threadIdx.x % WARPGROUP;
        const auto piece = [](const u32(&line)[16], u32 index) { return reinterpret_cast<const uint4 *>(line)[index]; };
        __syncthreads();
        shared_a[group][own / ROWS][own % ROWS] = piece(tile.a[(own + group * STRIP_ROWS) % ROWS], own / ROWS);
        if (group == 0) {
            shared_b[own / COLUMNS][own % COLUMNS] = piece(tile.b[own % COLUMNS], own / COLUMNS);
        }
        publish_matrices();
        first_a = describe(shared_a[group][0], ROWS);
        b[0] = describe(shared_b[0], COLUMNS);
        b[1] = describe(shared_b[2], COLUMNS);
    }
};

#define SIXTEEN " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15}, "

// The options say that neither matrix is negated or transposed. Each type takes only some of them.
#define WGMMA(name, type, shared_options, register_options)                                                \
    struct name##_product : Staged {                                                                       \
        using Staged::Staged;                                                                              \
        __device__ void add_to(u32 (&s)[SUMS]) const {                                                     \
            const uint4 x = second_a;                                                                      \
            begin_products(s);                                                                             \
            asm volatile("wgmma.mma_async.sync.aligned.m64n32" type SIXTEEN "%16, %17, 1" shared_options   \
                         "; wgmma.mma_async.sync.aligned.m64n32" type SIXTEEN                              \
                         "{%18,%19,%20,%21}, %22, 1" register_options ";"                                  \
                         : SUMS_16(s, 0)                                                                   \
                         : "l"(first_a), "l"(b[0]), "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w), "l"(b[1]));    \
            await_products(s);                                                                             \
        }                                                                                                  \
    };                                                                                                     \
    TEST(name, TENSOR_THREADS) { tiles<name##_product>(exam); }

WGMMA(wgmma_bf16, "k16.f32.bf16.bf16", ", 1, 1, 0, 0", ", 1, 1, 0")
WGMMA(wgmma_fp16, "k16.f32.f16.f16", ", 1, 1, 0, 0", ", 1, 1, 0")
WGMMA(wgmma_tf32, "k8.f32.tf32.tf32", ", 1, 1", ", 1, 1")
WGMMA(wgmma_e4m3, "k32.f32.e4m3.e4m3", ", 1, 1", ", 1, 1")
WGMMA(wgmma_e5m2, "k32.f32.e5m2.e5m2", ", 1, 1", ", 1, 1")
WGMMA(wgmma_int8, "k32.s32.s8.s8", "", "")
#endif
