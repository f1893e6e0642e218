// NVSHMEM's side of the put benchmark, timed as rackqual's is. Each argument is a shape:
// BLOCKS,THREADS,WINDOW,BYTES,WINDOWS. Prints its messages a second, a line each.
//
// NVSHMEM is given every advantage: each sender puts one message that stays in cache, and the
// better of two layouts of the slots counts.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include <nvshmem.h>

using u64 = unsigned long long;

struct Shape {
    unsigned blocks, threads, window, bytes, windows;
};

constexpr int ROUNDS = 3;

__device__ u64 nanoseconds() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
    return now;
}

// A message's slot is `sender * across + message * along` into its window's.
__global__ void put(char *slots, const char *source, Shape shape, u64 across, u64 along, u64 *times) {
    const u64 start = nanoseconds(), sender = blockIdx.x * blockDim.x + threadIdx.x;
    __syncthreads();
    for (unsigned window = 0; window < shape.windows; window++) {
        for (unsigned message = 0; message < shape.window; message++) {
            char *slot = slots + (sender * across + message * along) * shape.bytes;
            nvshmem_putmem_nbi(slot, source + sender * shape.bytes, shape.bytes, 0);
        }
        nvshmem_quiet();
        slots += u64(shape.blocks) * shape.threads * shape.window * shape.bytes;
    }
    __syncthreads();
    if (threadIdx.x == 0) {
        atomicMin(times, start);
        atomicMax(times + 1, nanoseconds());
    }
}

static void require(bool condition, const char *what) {
    if (!condition) {
        std::fprintf(stderr, "nvshmem_puts: %s\n", what);
        std::exit(1);
    }
}

static double measure(Shape shape) {
    const u64 senders = u64(shape.blocks) * shape.threads;
    const u64 messages = senders * shape.window * shape.windows, bytes = messages * shape.bytes;
    char *slots = static_cast<char *>(nvshmem_malloc(bytes));
    char *source = static_cast<char *>(nvshmem_malloc(senders * shape.bytes));
    u64 *times = nullptr;
    require(slots && source && cudaMalloc(&times, 16) == cudaSuccess, "out of memory");
    cudaMemset(source, 0x5a, senders * shape.bytes);

    double best = 0;
    for (bool interleaved : {false, true}) {
        std::vector<double> rates;
        for (int round = 0; round <= ROUNDS; round++) {
            u64 span[2] = {~0ull, 0};
            char last = 0;
            cudaMemcpy(times, span, sizeof span, cudaMemcpyHostToDevice);
            cudaMemset(slots, 0, bytes);
            put<<<shape.blocks, shape.threads>>>(slots, source, shape, interleaved ? 1 : shape.window,
                                                 interleaved ? senders : 1, times);
            cudaMemcpy(span, times, sizeof span, cudaMemcpyDeviceToHost);
            cudaMemcpy(&last, slots + bytes - 1, 1, cudaMemcpyDeviceToHost);
            require(cudaGetLastError() == cudaSuccess && last == 0x5a, "the puts failed");
            rates.push_back(double(messages) * 1e9 / double(span[1] - span[0]));
        }
        std::sort(rates.begin() + 1, rates.end());
        best = std::max(best, rates[1 + ROUNDS / 2]);
    }
    cudaFree(times);
    nvshmem_free(source);
    nvshmem_free(slots);
    return best;
}

int main(int count, char **arguments) {
    setenv("NVSHMEM_SYMMETRIC_SIZE", "2G", 0);
    setenv("NVSHMEM_REMOTE_TRANSPORT", "none", 0);
    require(cudaSetDevice(0) == cudaSuccess, "there is no GPU");
    nvshmem_init();
    for (int index = 1; index < count; index++) {
        Shape shape;
        require(std::sscanf(arguments[index], "%u,%u,%u,%u,%u", &shape.blocks, &shape.threads,
                            &shape.window, &shape.bytes, &shape.windows) == 5,
                "a shape is BLOCKS,THREADS,WINDOW,BYTES,WINDOWS");
        std::printf("%f\n", measure(shape));
    }
    nvshmem_finalize();
}
