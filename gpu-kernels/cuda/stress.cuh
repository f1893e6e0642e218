// Load on every unit of an SM, in which every result is compared with the host's.
// src/launch/questions.rs makes the inputs and their right results.
#pragma once
#include "load.cuh"
#include "pattern.cuh"

constexpr u32 STRESS_THREADS = 16 * WARP;
// A warp multiplies ROWS tiles by COLUMNS tiles, in two sets by turns. The operands
// are whole numbers up to 127, so the sums stay exact in FP32.
constexpr u32 ROWS = 2, COLUMNS = 4, SETS = 2, TENSOR_TURNS = 512 / TILE_DEPTH;
constexpr u32 ORBITS = 4, ORBIT_STEPS = 256;
constexpr u32 CELLS_IN_FLIGHT = 8;

// Each array's last index is the lane.
struct Questions {
    uint4 a[SETS][ROWS][WARP];
    Columns b[SETS][COLUMNS][WARP];
    float4 product[ROWS][COLUMNS][WARP];
    // Where an orbit starts, and where it ends.
    float2 orbit32[2][ORBITS][WARP];
    double2 orbit64[2][ORBITS][WARP];
};
static_assert(sizeof(Questions) == (WARP == 32 ? 14336 : 32768), "see Questions");

__device__ inline const Questions &questions(const Stress &job) {
    return *static_cast<const Questions *>(job.questions);
}

__device__ inline u64 warp_time() {
    return from_first_lane(ticks());
}

// A point goes round a circle by shears, which neither grow nor shrink an error: it lasts to the end.
template <typename T, typename Pair>
__device__ inline void orbit(const Pair (&ends)[2][ORBITS][WARP], UnitTally &tally, u32 lane) {
    const T shear = T(14) / T(19);
    Pair points[ORBITS];
    for (u32 i = 0; i < ORBITS; i++) {
        // Read afresh, so that the compiler cannot keep one round's answer for the next.
        const auto &start = *afresh(&ends[0][i][lane]);
        points[i] = {start.x, start.y};
    }
#pragma unroll 8
    for (u32 step = 0; step < ORBIT_STEPS; step++) {
        for (Pair &point : points) {
            point.x = fma(shear, point.y, point.x);
            point.y = fma(-shear, point.x, point.y);
        }
    }
    for (u32 i = 0; i < ORBITS; i++) {
        judge(tally, points[i].x, ends[1][i][lane].x);
        judge(tally, points[i].y, ends[1][i][lane].y);
    }
}

#ifdef HAS_BF16_TILES
// FP64 shares the tensor cores' port, and starves beside them. So each SM gives it one millisecond
// in eight, at another time than its neighbours. Gives the rounds of both.
__device__ inline u64 multiply(const Stress &job, UnitTally (&tallies)[UNITS], u32 lane, u64 &fp64_rounds) {
    UnitTally &tally = tallies[TENSOR];
    uint4 a[SETS][ROWS];
    Columns b[SETS][COLUMNS];
    for (u32 set = 0; set < SETS; set++) {
        for (u32 row = 0; row < ROWS; row++) {
            a[set][row] = questions(job).a[set][row][lane];
        }
        for (u32 column = 0; column < COLUMNS; column++) {
            b[set][column] = questions(job).b[set][column][lane];
        }
    }
    const float planted = sm_id() == job.planted_sm ? job.planted : 0;
    return repeat(job, warp_time, [&](u64 now) {
        if (!job.tensor_only && ((now >> MILLISECOND_BIT) + blockIdx.x) % 8 == 0) {
            orbit<double>(questions(job).orbit64, tallies[FP64], lane);
            fp64_rounds++;
            return;
        }
        float4 sums[ROWS][COLUMNS] = {};
        sums[0][0].x = planted;
#pragma unroll
        for (u32 i = 0; i < ROWS * COLUMNS; i++) {
            begin_sum(sums[i / COLUMNS][i % COLUMNS]);
        }
#pragma unroll 4
        for (u32 turn = 0; turn < TENSOR_TURNS; turn++) {
#pragma unroll
            for (u32 i = 0; i < SETS * ROWS * COLUMNS; i++) {
                const u32 set = i / (ROWS * COLUMNS), row = i / COLUMNS % ROWS, column = i % COLUMNS;
                multiply_add(sums[row][column], a[set][row], b[set][column]);
            }
        }
#pragma unroll
        for (u32 i = 0; i < ROWS * COLUMNS; i++) {
            const float4 sum = sums[i / COLUMNS][i % COLUMNS];
            const float4 answer = questions(job).product[i / COLUMNS][i % COLUMNS][lane];
            if (!((sum.x == answer.x) & (sum.y == answer.y) & (sum.z == answer.z) & (sum.w == answer.w))) {
                judge(tally, sum.x, answer.x);
                judge(tally, sum.y, answer.y);
                judge(tally, sum.z, answer.z);
                judge(tally, sum.w, answer.w);
            }
        }
    });
}
#endif

// Reads the pattern RANDOM and writes back what it read, so a wrong word stays to be found.
__device__ inline u64 stream(const Stress &job, UnitTally &tally, u32 lane) {
    const u64 tiles = job.cell_count / (CELLS_IN_FLIGHT * WARP), streams = gridDim.x * 4;
    u64 tile = (job.first_tile + blockIdx.x * 4 + threadIdx.x / WARP % 4) % tiles;
    return repeat(job, warp_time, [&](u64) {
        const u64 first = tile * CELLS_IN_FLIGHT * WARP + lane;
        Cell cells[CELLS_IN_FLIGHT];
        for (u32 i = 0; i < CELLS_IN_FLIGHT; i++) {
            cells[i] = __ldcg(job.cells + first + i * WARP);
        }
        u64 wrong = 0;
        for (u32 i = 0; i < CELLS_IN_FLIGHT; i++) {
            const u64 word = (first + i * WARP) * 2 + job.key;
            wrong |= (cells[i].x ^ scramble(word)) | (cells[i].y ^ scramble(word + 1));
            __stcg(job.cells + first + i * WARP, cells[i]);
        }
        judge(tally, double(__popcll(wrong)), 0.0);
        tile += streams;
        tile -= tile >= tiles ? tiles : 0;
    });
}

// An SM has four schedulers, so each row of four warps gives one kind of work to all of them.
extern "C" __global__ void __launch_bounds__(STRESS_THREADS, 1) stress(const Stress job) {
    const u32 lane = threadIdx.x % WARP, row = job.tensor_only ? 0 : threadIdx.x / WARP / 4;
    UnitTally(&tallies)[UNITS] = job.tallies[sm_id() % 1024];
    const auto count = [&](Unit unit, u64 rounds) {
        if (lane == 0) {
            atomicAdd(&tallies[unit].rounds, rounds);
        }
    };
    if (row == 3) {
        count(HBM, stream(job, tallies[HBM], lane));
    } else if (row == 2) {
        count(FP32, repeat(job, warp_time, [&](u64) { orbit<float>(questions(job).orbit32, tallies[FP32], lane); }));
    } else {
#ifdef HAS_BF16_TILES
        u64 fp64_rounds = 0;
        const u64 rounds = multiply(job, tallies, lane, fp64_rounds);
        count(TENSOR, rounds - fp64_rounds);
        count(FP64, fp64_rounds);
#else
        count(FP64, repeat(job, warp_time, [&](u64) { orbit<double>(questions(job).orbit64, tallies[FP64], lane); }));
        judge(tallies[FP64], sm_id() == job.planted_sm ? job.planted : 0.0f, 0.0f);
#endif
    }
}

// Holds a square product, whose rows and columns repeat, to the table of its distinct sums. It
// leaves NaN behind, so that the next product must write every one.
extern "C" __global__ void check_product(float *product, const float *answers, u32 side, u32 rows,
                                         u32 columns, UnitTally *tally) {
    const float *answer = answers + blockIdx.x % columns * rows;
    for (u32 row = threadIdx.x; row < side; row += blockDim.x) {
        float &sum = product[u64(blockIdx.x) * side + row];
        judge(*tally, sum, answer[row % rows]);
        sum = __int_as_float(-1);
    }
}
