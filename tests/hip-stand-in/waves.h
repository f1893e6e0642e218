// What a kernel sees of the machine that it runs on. It has no standard header, as the kernels have none.
#pragma once

constexpr unsigned LANES = 64;

struct Place {
    unsigned thread, block, threads, blocks;
    // The values of the hardware's registers HW_ID and XCC_ID.
    unsigned hardware_id, die_id;
    // The faults of this compute unit.
    bool spoils_products, spoils_votes;
};
extern thread_local Place place;

// What one lane offers to the others in an operation of the whole wave.
struct Offer {
    unsigned long long turn;
    unsigned word;
    float rows[8], columns[8];
};

Offer &own_offer();
// Waits for the wave's other lanes, and gives their offers. One whose turn is not ours has ended.
const Offer *meet_the_wave();
void meet_the_block();
unsigned long long wall_clock_ticks();

struct Kernel {
    const char *name;
    void (*run)(const void *const *arguments);
    unsigned count;
    unsigned long sizes[8];
};
// The last has no name.
extern const Kernel KERNELS[];
