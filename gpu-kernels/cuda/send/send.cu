// Drives mlx5 send queues. It is a module of its own, since only an agent loads it.
//
// A group (a thread, a warp or a block) claims a run of indices, waits until the ring has room for
// them, writes their messages and descriptors, and rings once the runs before it are posted.

#include "message.cuh"

constexpr u64 NO_CLAIM = ~0ull;

// One group leader's view of its queue.
struct Driver {
    const Launch &launch;
    const Queue &queue;
    // In shared memory when one block owns the queue.
    volatile Cursor *cursor;

    __device__ void fence() const {
        if (launch.blocks == 1) {
            __threadfence_block();
        } else {
            __threadfence();
        }
    }

    __device__ Cursor *atomic() const {
        return const_cast<Cursor *>(cursor);
    }

    __device__ void fail(State state) const {
        atomicCAS(&atomic()->state, SOUND, state);
    }

    // Takes the next completion if it has come. It also retires the descriptors before its own.
    __device__ void take_completion() const {
        const u64 number = cursor->completions;
        const volatile u64 *entry = queue.completions + (number & (queue.completion_entries - 1)) * 8;
        const u64 tail = entry[7];
        const u32 kind = u32(tail >> 60);
        if (kind == 15 || bool(tail >> 56 & 1) != bool(number & queue.completion_entries)) {
            return;
        }
        const u64 completed = cursor->completed;
        const u64 index = completed + (((big_endian(u32(tail >> 32)) >> 16) - completed) & 0xffff);
        if (index >= cursor->reserved) {
            fail(STRAY_COMPLETION);
        } else if (kind != 0) {
            __threadfence_system();
            const u64 syndromes = entry[6];
            cursor->syndrome = u32(syndromes >> 56);
            cursor->vendor_syndrome = u32(syndromes >> 48) & 0xff;
            fail(FAILED);
            cursor->completed = index;
        } else {
            cursor->completed = index + 1;
            cursor->completions = number + 1;
            *queue.completion_record = big_endian(u32(number + 1) & 0xffffff);
        }
    }

    __device__ void poll() const {
        if (cursor->polling == 0 && atomicCAS(&atomic()->polling, 0, 1) == 0) {
            fence();
            if (cursor->state == SOUND) {
                take_completion();
            }
            fence();
            atomicExch(&atomic()->polling, 0);
        }
    }

    // False once the queue has failed, or nothing has completed for too long.
    template <typename Condition>
    __device__ bool wait(bool polling, Condition met) const {
        u64 completed = cursor->completed, since = nanoseconds();
        while (cursor->state == SOUND) {
            if (met()) {
                return true;
            }
            if (polling) {
                poll();
            }
            if (completed != cursor->completed) {
                completed = cursor->completed;
                since = nanoseconds();
            } else if (nanoseconds() - since > launch.patience_nanoseconds) {
                fail(TIMED_OUT);
            } else if (launch.group < launch.threads) {
                // Lets the group that is waited for have the scheduler.
                __nanosleep(100);
            }
        }
        return false;
    }

    __device__ u64 end_of(u64 first) const {
        return min(first + launch.claim, queue.limit);
    }

    // Whatever is claimed gets posted, so the slice can only end here.
    __device__ u64 claim(u64 start) const {
        while (true) {
            const u64 elapsed = nanoseconds() - start;
            if (cursor->state != SOUND || elapsed >= launch.slice_nanoseconds) {
                return NO_CLAIM;
            }
            const u64 taken = min(u64(cursor->reserved), queue.limit) - queue.first;
            if (taken * launch.pace_picoseconds <= elapsed * 1000) {
                break;
            }
            __nanosleep(500);
        }
        const u64 first = atomicAdd(&atomic()->reserved, u64(launch.claim));
        const auto has_room = [&] { return end_of(first) - cursor->completed <= launch.depth; };
        return first < queue.limit && wait(true, has_room) ? first : NO_CLAIM;
    }

    __device__ void ring(u64 end) const {
        *queue.doorbell = big_endian_pair((u32(end) & 0xffff) << 8, queue.number << 8);
    }

    // NVIDIA's order: the first ring starts the NIC early, and the second follows the record.
    __device__ void post(u64 first) const {
        const u64 end = end_of(first);
        __threadfence_system();
        if (!wait(false, [&] { return cursor->posted == first; })) {
            return;
        }
        fence();
        if (!queue.proxied) {
            ring(end);
        }
        *queue.record = big_endian(u32(end) & 0xffff);
        __threadfence_system();
        if (queue.proxied) {
            *queue.doorbell = end;
        } else {
            ring(end);
        }
        fence();
        cursor->posted = end;
    }
};

__device__ inline void sync_group(u32 group) {
    if (group > WARP) {
        __syncthreads();
    } else if (group == WARP) {
        __syncwarp();
    }
}

// Gives every member its leader's value.
__device__ inline u64 from_leader(u32 group, u64 value) {
    __shared__ u64 shared;
    if (group <= WARP) {
        return group == WARP ? __shfl_sync(WHOLE_WARP, value, 0) : value;
    }
    __syncthreads();
    if (threadIdx.x == 0) {
        shared = value;
    }
    __syncthreads();
    return shared;
}

extern "C" __global__ void __launch_bounds__(1024) send(Queue *queues, const Launch launch) {
    __shared__ Queue queue;
    const u32 id = blockIdx.x / launch.blocks, member = threadIdx.x % launch.group;
    if (threadIdx.x == 0) {
        queue = queues[id];
    }
    __syncthreads();
    const Driver driver{launch, queue, launch.blocks == 1 ? &queue.cursor : &queues[id].cursor};

    const u64 start = nanoseconds();
    u64 end = queue.first;
    while (true) {
        const u64 first = from_leader(launch.group, member == 0 ? driver.claim(start) : 0);
        if (first == NO_CLAIM) {
            break;
        }
        end = driver.end_of(first);
        write_messages(launch, queue, id, first, u32(end - first), member);
        sync_group(launch.group);
        if (member == 0) {
            driver.post(first);
        }
    }
    if (member == 0) {
        driver.wait(true, [&] { return driver.cursor->completed >= end; });
        atomicMin(&driver.atomic()->start, start);
        atomicMax(&driver.atomic()->end, nanoseconds());
    }
    __syncthreads();
    if (threadIdx.x == 0 && launch.blocks == 1) {
        queues[id].cursor = queue.cursor;
    }
}
