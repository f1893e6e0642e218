// The most FP64 multiply-adds that one CPU can do: a loop in registers, with nothing loaded or checked.
// Prints the operations a second of its best 2 ms or so, within one second.
// Build: cc -O2 -march=native -ffp-contract=fast fma_peak.c -o fma_peak. Usage: fma_peak CPU

#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#if defined(__AVX512F__)
enum { LANES = 8, SUMS = 24 };
#define IN_REGISTER "+v"
#elif defined(__aarch64__)
enum { LANES = 2, SUMS = 24 };
#define IN_REGISTER "+w"
#else
enum { LANES = 4, SUMS = 12 };
#define IN_REGISTER "+x"
#endif
enum { LOOPS = 500000 };

typedef double vector __attribute__((vector_size(8 * LANES)));

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

int main(int count, char **words) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(count == 2 ? (size_t)atoi(words[1]) : CPU_SETSIZE, &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus) != 0) {
        fputs("usage: fma_peak CPU\n", stderr);
        return 2;
    }
    double best = 0;
    for (double end = now() + 1; now() < end;) {
        double start = now();
        vector sums[SUMS] = {0}, a = {1.5}, b = {0.25};
        for (int loop = 0; loop < LOOPS; loop++) {
#pragma GCC unroll 24
            for (int index = 0; index < SUMS; index++) {
                // The compiler must not see that the factors stay the same, or that the sums are unused.
                __asm__ volatile("" : IN_REGISTER(a));
                sums[index] += a * b;
                __asm__ volatile("" : IN_REGISTER(sums[index]));
            }
        }
        double rate = 2.0 * LANES * SUMS * LOOPS / (now() - start);
        best = rate > best ? rate : best;
    }
    printf("%.0f\n", best);
    return 0;
}
