// What every unit's kernel is given, and how it records a wrong result.
#pragma once
#include "../common.cuh"

// The module for sm_90a holds only wgmma, since no later GPU can load it.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define MODULE 901
#else
#define MODULE __CUDA_ARCH__
#endif

constexpr u32 SCHEDULERS = 4;
// More would only slow the run.
constexpr u32 MOST_WRONG = 1000;

// One for each SM. The masks have a bit for each scheduler, lane or bit.
struct Tally {
    u32 schedulers_done;
    u32 wrong;
    u32 wrong_schedulers;
    u32 wrong_lanes;
    u64 wrong_bits;
    // The rest is of the first wrong result.
    u64 expected;
    u64 observed;
    // In a poll, the ballot that is this SM's.
    u32 place;
    u32 is_wrong_in_l2;
};
static_assert(sizeof(Tally) == 48, "see RawTally");

struct Exam {
    const u64 *operands;
    const u64 *answers;
    // In a poll, each block notes here how its results differ from the answers. Otherwise null.
    u64 *ballots;
    Tally *tallies;
    Cell *scratch;
    u64 key;
    // Of an instruction's cases, of tiles, or of the cells that one march covers.
    u32 count;
    u32 answer_count;
    u32 repeats;
    // Work stops while this bit of the time is set.
    u32 pulse_bit;
};
static_assert(sizeof(Exam) == 64 && offsetof(Exam, count) == 48, "see RawExam");

// Leaves a comment in the PTX, after which src/units/mutant.rs can plant a fault in `result`.
#define MARK_32(result, operand, name) asm volatile("// result %0 of %1 by " name : "+r"(result) : "r"(operand))
#define MARK_64(result, operand, name) asm volatile("// result %0 of %1 by " name : "+l"(result) : "l"(operand))

#define TEST(name, threads) extern "C" __global__ void __launch_bounds__(threads, 1) name(const Exam exam)

__device__ inline u32 lane_id() {
    return threadIdx.x % WARP;
}

__device__ inline u32 scheduler_bit() {
    u32 slot;
    asm volatile("mov.u32 %0, %%warpid;" : "=r"(slot));
    return 1 << slot % SCHEDULERS;
}

__device__ inline Tally *own_tally(const Exam &exam) {
    return exam.tallies + sm_id() % 1024;
}

__device__ __noinline__ inline void note(Tally *tally, u64 *ballot, u32 place, u64 expected, u64 observed,
                                         bool is_wrong_in_l2) {
    if (ballot != nullptr) {
        ballot[place] = expected ^ observed;
    } else if (*static_cast<volatile u32 *>(&tally->wrong) < MOST_WRONG) {
        atomicOr(&tally->wrong_schedulers, scheduler_bit());
        atomicOr(&tally->wrong_lanes, 1 << lane_id());
        atomicOr(&tally->wrong_bits, expected ^ observed);
        if (atomicAdd(&tally->wrong, 1) == 0) {
            tally->expected = expected;
            tally->observed = observed;
            tally->place = place;
            tally->is_wrong_in_l2 = is_wrong_in_l2;
        }
    }
}

__device__ inline void compare(const Exam &exam, u32 place, u64 expected, u64 observed, bool is_wrong_in_l2 = false) {
    if (observed != expected) {
        u64 *ballot = exam.ballots ? exam.ballots + blockIdx.x * exam.answer_count : nullptr;
        note(own_tally(exam), ballot, place, expected, observed, is_wrong_in_l2);
    }
}

// Every SM reads one clock, so all start together and the supply sags.
__device__ inline void await_pulse(const Exam &exam) {
    if (exam.pulse_bit != 0) {
        while (nanoseconds() & exam.pulse_bit) {
            __nanosleep(200);
        }
        __syncwarp();
    }
}

__device__ inline void finish(const Exam &exam) {
    if (lane_id() == 0) {
        atomicOr(&own_tally(exam)->schedulers_done, scheduler_bit());
        if (exam.ballots) {
            own_tally(exam)->place = blockIdx.x;
        }
    }
}

// The assembler would compute a repeated result only once, unless the loop might change its operand.
// So the path that a wrong result takes reads the operand again, with this.
template <typename Word>
__device__ inline Word read_afresh(const u64 *word) {
    return *reinterpret_cast<const volatile Word *>(word);
}
