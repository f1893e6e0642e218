// A module of its own, since multimem needs PTX 8.1.
#include "common.cuh"

// `to` is a multicast address: the switch hands each store to every GPU in the group.
extern "C" __global__ void multicast_copy(uint4 *to, const uint4 *from, u64 count) {
    const u64 cell = u64(blockIdx.x) * blockDim.x + threadIdx.x;
    if (cell < count) {
        // Only floats have a 16-byte form. A store does not change their bits.
        const uint4 bits = __ldcg(from + cell);
        asm volatile("multimem.st.weak.global.v4.f32 [%0], {%1, %2, %3, %4};"
                     ::"l"(to + cell), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w) : "memory");
    }
}
