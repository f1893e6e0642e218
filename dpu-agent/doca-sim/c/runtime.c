/* The parts of the stand-in that only C can be. */
#include <dpaintrin.h>
#include <stdarg.h>

/* Gives the byte copy about the 180 cycles a byte that NVIDIA's sample allows for. */
#define CYCLES_A_BLOCK 90

static _Thread_local uint64_t blocks;

void __sanitizer_cov_trace_pc(void) { blocks++; }

uint64_t stand_in_work(void) { return blocks * CYCLES_A_BLOCK; }

unsigned stand_in_rpc(void *dpa, void (*function)(void), uint64_t *result, uint64_t a, uint64_t b);

/* DOCA learns an RPC's arguments from dpacc. Here, every RPC takes two. */
unsigned stand_in_variadic_rpc(void *dpa, void (*function)(void), uint64_t *result, ...) {
    va_list arguments;
    va_start(arguments, result);
    const uint64_t a = va_arg(arguments, uint64_t);
    const uint64_t b = va_arg(arguments, uint64_t);
    va_end(arguments);
    return stand_in_rpc(dpa, function, result, a, b);
}
