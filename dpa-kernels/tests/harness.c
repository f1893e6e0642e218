/* Runs one activation of the kernel as a bare RV64 Linux program. Standard input gives an order and
 * the two buffers; standard output gets the outcome and the buffers. */
#include <doca_dpa_dev.h>
#include <doca_dpa_dev_sync_event.h>

#include "layout.h"

#define BYTES 512
#define READ 63
#define WRITE 64
#define EXIT 93

void rackqual_thread(void);
uint64_t rackqual_wake(doca_dpa_dev_uintptr_t handles, uint64_t count);

static struct rackqual_order order;
static struct rackqual_outcome outcome;
static struct rackqual_storage storage;
static uint64_t buffers[2 * BYTES / 8], signals, reschedules;

static void system_call(uint64_t number, uint64_t first, void *second, uint64_t third) {
    register uint64_t a0 __asm__("a0") = first, a2 __asm__("a2") = third, a7 __asm__("a7") = number;
    register void *a1 __asm__("a1") = second;
    __asm__ volatile("ecall" : "+r"(a0) : "r"(a1), "r"(a2), "r"(a7) : "memory");
}

uint64_t stand_in_cycles(void) {
    uint64_t cycles;
    __asm__ volatile("rdcycle %0" : "=r"(cycles));
    return cycles;
}

doca_dpa_dev_uintptr_t doca_dpa_dev_thread_get_local_storage(void) { return (uint64_t)&storage; }
void doca_dpa_dev_thread_notify(uint64_t handle) { ((void (*)(void))handle)(); }
void doca_dpa_dev_thread_reschedule(void) { reschedules += signals; }
void doca_dpa_dev_sync_event_update_add(uint64_t handle, uint64_t value) { *(uint64_t *)handle += value; }

void _start(void) {
    system_call(READ, 0, &order, sizeof order);
    system_call(READ, 0, buffers, sizeof buffers);
    storage = (struct rackqual_storage){
        5, (uint64_t)&order, (uint64_t)&outcome, (uint64_t)buffers, BYTES, (uint64_t)&signals};
    const uint64_t handle = (uint64_t)rackqual_thread;
    const uint64_t revision = rackqual_wake((uint64_t)&handle, 1);
    system_call(WRITE, 1, &outcome, sizeof outcome);
    system_call(WRITE, 1, buffers, sizeof buffers);
    system_call(EXIT, revision != RACKQUAL_REVISION || reschedules != 1, 0, 0);
}
