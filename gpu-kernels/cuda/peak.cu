// Hopper's tensor cores at their peak, in BF16 and FP8. src/cuda/answers.rs makes the matrices.
//
// The operands are whole numbers, so every sum is exact. The six products of a turn add up to nothing,
// which keeps the sums within FP8's short accumulator however long a round is. No two of them are alike,
// so an error in one is not undone by another, and lasts until the sums are compared.

#include "load.cuh"
#include "wgmma.cuh"

constexpr u32 PEAK_THREADS = 2 * WARPGROUP;
constexpr u32 STEPS = 6, COLUMNS = 256, SUMS = 64 * COLUMNS / WARPGROUP;

// Each array of fragments has the thread as its last index.
struct Matrices {
    // The last is multiplied once in a round, and so gives its answer.
    uint4 a[STEPS + 1][WARPGROUP];
    uint4 b[2][2][COLUMNS];
    uint4 product[SUMS / 4][WARPGROUP];
};
static_assert(sizeof(Matrices) == 96256, "see Matrices");

#define TEN(tens) "%" #tens "0,%" #tens "1,%" #tens "2,%" #tens "3,%" #tens "4,%" #tens "5,%" #tens "6,%" #tens "7,%" #tens "8,%" #tens "9,"
#define PRODUCT(type, options)                                                                                  \
    [](u32(&sums)[SUMS], uint4 a, u64 b) {                                                                      \
        asm volatile("wgmma.mma_async.sync.aligned.m64n256" type " {" TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5)  \
                     TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11) "%120,%121,%122,%123,%124,%125,%126,%127}, "   \
                     "{%128,%129,%130,%131}, %132, 1, 1, 1" options ";"                                         \
                     : SUMS_64(sums, 0), SUMS_64(sums, 64)                                                      \
                     : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b));                                         \
    }

// A warpgroup must decide as one whether to go on, so its first thread reads the time for all.
__device__ inline u64 group_time() {
    __shared__ u64 times[PEAK_THREADS / WARPGROUP];
    const u32 group = threadIdx.x / WARPGROUP;
    const auto meet = [&] { asm volatile("barrier.sync %0, %1;" ::"r"(group + 1), "n"(WARPGROUP) : "memory"); };
    meet();
    if (threadIdx.x % WARPGROUP == 0) {
        times[group] = nanoseconds();
    }
    meet();
    return times[group];
}

template <typename Product>
__device__ inline void peak(const Stress &job, Product product) {
    __shared__ uint4 shared_b[2][2][COLUMNS];
    const Matrices &matrices = *static_cast<const Matrices *>(job.questions);
    const u32 own = threadIdx.x % WARPGROUP;
    for (u32 piece = 0; piece < 4; piece++) {
        shared_b[piece / 2][piece % 2][threadIdx.x] = matrices.b[piece / 2][piece % 2][threadIdx.x];
    }
    publish_matrices();
    const u64 b[2] = {describe(shared_b[0][0], COLUMNS), describe(shared_b[1][0], COLUMNS)};
    uint4 a[STEPS + 1];
    for (u32 step = 0; step <= STEPS; step++) {
        a[step] = matrices.a[step][own];
    }
    UnitTally &tally = job.tallies[sm_id() % 1024][TENSOR];
    const u32 planted = sm_id() == job.planted_sm ? __float_as_uint(job.planted) : 0;

    const u64 rounds = repeat(job, group_time, [&](u64) {
        u32 sums[SUMS] = {planted};
#pragma unroll 1
        for (u32 turn = 0; turn < job.turns; turn++) {
            begin_products(sums);
#pragma unroll
            for (u32 step = 0; step < STEPS; step++) {
                product(sums, a[step], b[step % 2]);
            }
            // The other warpgroup keeps the tensor cores busy meanwhile.
            await_products(sums);
        }
        begin_products(sums);
        product(sums, a[STEPS], b[0]);
        await_products(sums);
        // A sum of nothing may have either sign, so the numbers are compared and not their bits.
        u32 count = 0;
        float observed = 0, expected = 0;
#pragma unroll
        for (u32 i = 0; i < SUMS; i += 4) {
            const uint4 four = __ldg(&matrices.product[i / 4][own]);
            const u32 answers[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
            for (u32 j = 0; j < 4; j++) {
                if (!(__uint_as_float(sums[i + j]) == __uint_as_float(answers[j]))) {
                    count++;
                    observed = __uint_as_float(sums[i + j]);
                    expected = __uint_as_float(answers[j]);
                }
            }
        }
        if (count != 0 && atomicAdd(&tally.wrong, u64(count)) == 0) {
            tally.expected = expected;
            tally.observed = observed;
        }
    });
    if (own == 0) {
        atomicAdd(&tally.rounds, rounds);
    }
}

extern "C" __global__ void __launch_bounds__(PEAK_THREADS, 1) peak_bf16(const Stress job) {
    peak(job, PRODUCT("k16.f32.bf16.bf16", ", 0"));
}

extern "C" __global__ void __launch_bounds__(PEAK_THREADS, 1) peak_fp8(const Stress job) {
    peak(job, PRODUCT("k32.f32.e4m3.e4m3", ""));
}
