// The kernels' own source, with clang's builtins for AMD given as functions. Their meanings are from
// AMD's CDNA 3 instruction set reference.
#include "waves.h"

#define __device__
#define __global__
#define __shared__ static thread_local
#define __launch_bounds__(...)
#define IN_GLOBAL_MEMORY
#define HIDE_FROM_THE_COMPILER(value) (void)(value)

#define __builtin_amdgcn_workitem_id_x() place.thread
#define __builtin_amdgcn_workgroup_id_x() place.block
#define __builtin_amdgcn_workgroup_size_x() place.threads
#define __builtin_amdgcn_grid_size_x() (place.blocks * place.threads)
#define __builtin_amdgcn_fence(order, scope) __atomic_thread_fence(order)
#define __builtin_amdgcn_s_barrier meet_the_block
#define __builtin_amdgcn_wave_barrier meet_the_wave
#define __builtin_amdgcn_s_sleep(count) (void)(count)
#define __builtin_amdgcn_s_memrealtime wall_clock_ticks
#define __builtin_amdgcn_s_memtime cycle_count

// It rises with every reading, as a real one does.
static unsigned long long cycle_count() {
    static thread_local unsigned long long count;
    return count += 500;
}

static unsigned __builtin_amdgcn_s_getreg(unsigned field) {
    const unsigned id = field & 63, first = field >> 6 & 31, count = (field >> 11) + 1;
    if (id != 4 && id != 20) {
        __builtin_trap();
    }
    return (id == 4 ? place.hardware_id : place.die_id) >> first & ((1u << count) - 1);
}

static const Offer *exchange(unsigned word) {
    own_offer().word = word;
    return meet_the_wave();
}

static unsigned long long __builtin_amdgcn_ballot_w64(bool vote) {
    const Offer *all = exchange(vote);
    unsigned long long votes = place.spoils_votes ? 1ull << 63 : 0;
    for (unsigned lane = 0; lane < LANES; lane++) {
        votes |= (0ull + (all[lane].turn == all[place.thread % LANES].turn && all[lane].word)) << lane;
    }
    return votes;
}

static int __builtin_amdgcn_ds_bpermute(int byte_address, int value) {
    return int(exchange(unsigned(value))[unsigned(byte_address) / 4 % LANES].word);
}

static int __builtin_amdgcn_readfirstlane(int value) {
    return int(exchange(unsigned(value))[0].word);
}

using Sums = float __attribute__((ext_vector_type(4)));

// Lane t has some of row t % 16 of A and of that column of B. It gets four rows of that column.
template <typename Operand>
static Sums mfma(Operand rows, Operand columns, Sums sums, int, int, int) {
    constexpr unsigned EACH = sizeof(Operand) / 2;
    unsigned short halves[2][EACH];
    __builtin_memcpy(halves[0], &rows, sizeof rows);
    __builtin_memcpy(halves[1], &columns, sizeof columns);
    Offer &own = own_offer();
    for (unsigned k = 0; k < EACH; k++) {
        own.rows[k] = __builtin_bit_cast(float, unsigned(halves[0][k]) << 16);
        own.columns[k] = __builtin_bit_cast(float, unsigned(halves[1][k]) << 16);
    }
    const Offer *all = meet_the_wave();
    const unsigned lane = place.thread % LANES;
    for (unsigned row = 0; row < 4; row++) {
        float sum = place.spoils_products && lane == 21 && row == 2;
        for (unsigned group = 0; group < LANES; group += 16) {
            for (unsigned k = 0; k < EACH; k++) {
                sum += all[group + lane / 16 * 4 + row].rows[k] * all[group + lane % 16].columns[k];
            }
        }
        sums[row] += sum;
    }
    return sums;
}
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k mfma
#define __builtin_amdgcn_mfma_f32_16x16x32_bf16 mfma

#include "../../gpu-kernels/cuda/instinct.cu"

template <typename T>
static T take(const void *const *&arguments) {
    T value;
    __builtin_memcpy(&value, *arguments++, sizeof value);
    return value;
}

template <auto kernel>
struct Entry;

template <typename... Arguments, void (*kernel)(Arguments...)>
struct Entry<kernel> {
    // Only braces take their arguments in order.
    explicit Entry(Arguments... arguments) {
        kernel(arguments...);
    }

    static constexpr Kernel named(const char *name) {
        const auto run = [](const void *const *arguments) { Entry{take<Arguments>(arguments)...}; };
        return {name, run, sizeof...(Arguments), {sizeof(Arguments)...}};
    }
};

#define KERNEL(name) Entry<name>::named(#name)
const Kernel KERNELS[] = {
    KERNEL(chase), KERNEL(check_product), KERNEL(copy), KERNEL(echo), KERNEL(elements),
    KERNEL(joint_latch), KERNEL(latch), KERNEL(put), KERNEL(repeated_split_warp_copy),
    KERNEL(search), KERNEL(split_warp_copy), KERNEL(stress), KERNEL(sweep), {},
};
