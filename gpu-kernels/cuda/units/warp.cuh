// Instructions in which a warp's lanes meet, and atomics. src/units/warp.rs gives their results.
//
// A case moves from lane to lane, so each result is put in a form that does not depend on the lane.
// XOR does that, and leaves every wrong bit in its place.
#pragma once
#include "lanewise.cuh"

#define MARKED(name, operand, expression) \
    [&] { u32 result = expression; MARK_32(result, operand, name); return result; }()

#if MODULE == 700
__device__ inline u32 of_lane(u32 value, u32 lane) {
    return __shfl_sync(WHOLE_WARP, value, lane);
}

LANEWISE(shuffle, u32, [](u32 a, u32 b, u32) { return MARKED("shfl.idx", a, of_lane(a, lane_id() ^ b)); },
         [](u32 a, u32, u32) { return MARKED("shfl.bfly", a, __shfl_xor_sync(WHOLE_WARP, a, 21)); },
         [](u32 a, u32, u32) {
             const u32 from = lane_id() < 3 ? lane_id() : lane_id() - 3;
             return MARKED("shfl.up", a, __shfl_up_sync(WHOLE_WARP, a, 3)) ^ of_lane(a, from) ^ a;
         },
         [](u32 a, u32, u32) {
             const u32 from = lane_id() >= WARP - 5 ? lane_id() : lane_id() + 5;
             return MARKED("shfl.down", a, __shfl_down_sync(WHOLE_WARP, a, 5)) ^ of_lane(a, from) ^ a;
         })

// The lanes vote with the bits of one word, so the ballot should be that word.
LANEWISE(vote, u32,
         [](u32 a, u32, u32) {
             const u32 word = of_lane(a, 0);
             return MARKED("vote.ballot", word, __ballot_sync(WHOLE_WARP, word >> lane_id() & 1)) ^ word ^ a;
         },
         [](u32 a, u32, u32) {
             const u32 word = of_lane(a, 0), own = word >> lane_id() & 1;
             return MARKED("match.any", word, __match_any_sync(WHOLE_WARP, own)) ^ (own ? word : ~word) ^ a;
         },
         [](u32 a, u32, u32) { return MARKED("vote.any", a, __any_sync(WHOLE_WARP, a % 32 == 0)); },
         [](u32 a, u32, u32) { return MARKED("vote.all", a, __all_sync(WHOLE_WARP, a % 32 != 0)); })

// It works on a word that held `a`. What it gives back, and what it leaves, both count.
#define ATOMIC(name, word, operation)                           \
    [=](u32 a, u32 b, u32 c) {                                  \
        u32 *const own = word;                                  \
        atomicExch(own, a);                                     \
        const u32 before = MARKED(name, a, operation);          \
        return MARKED(name, b, atomicExch(own, c)) ^ before ^ a; \
    }
#define SIGNED(word) reinterpret_cast<int *>(word)

// `words` has one for each thread. The last instruction has the whole warp contend for one.
__device__ inline void atomics(const Exam &exam, u32 *words) {
    u32 *word = words + threadIdx.x;
    lanewise<u32>(exam, ATOMIC("atom.add.u32", word, atomicAdd(own, b)),
                  ATOMIC("atom.min.s32", word, atomicMin(SIGNED(own), b)),
                  ATOMIC("atom.max.u32", word, atomicMax(own, b)), ATOMIC("atom.xor.b32", word, atomicXor(own, b)),
                  ATOMIC("atom.cas.b32", word, atomicCAS(own, a ^ c % 2, b)),
                  ATOMIC("atom.add.f32", word,
                         __float_as_uint(atomicAdd(reinterpret_cast<float *>(own), __uint_as_float(b)))),
                  [=](u32 a, u32, u32) {
                      u32 *const common = word - lane_id();
                      atomicExch(word, 0);
                      __syncwarp();
                      atomicAdd(common, a);
                      __syncwarp();
                      const u32 sum = MARKED("atom.add by all lanes", a, atomicOr(common, 0));
                      __syncwarp();
                      return sum;
                  });
}

TEST(shared_atomics, LANEWISE_THREADS) {
    __shared__ u32 words[LANEWISE_THREADS];
    atomics(exam, words);
}

TEST(global_atomics, LANEWISE_THREADS) {
    atomics(exam, reinterpret_cast<u32 *>(exam.scratch) + blockIdx.x * LANEWISE_THREADS);
}
#endif

#if MODULE == 800
#define REDUCTION(name) SPELT_32(name, name " %0, %1, 0xffffffff;")

LANEWISE(reduce, u32, REDUCTION("redux.sync.add.u32"), REDUCTION("redux.sync.xor.b32"),
         REDUCTION("redux.sync.min.s32"), REDUCTION("redux.sync.max.u32"))
#endif
