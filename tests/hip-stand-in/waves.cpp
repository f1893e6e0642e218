// Each lane is a fiber. A wave's lanes take turns, each running until the next operation of the whole wave.
#include <boost/context/fiber.hpp>
#include <chrono>
#include <deque>
#include <thread>

#include "machine.h"

using boost::context::fiber;

thread_local Place place;

namespace {
enum class State { Running, AtTheBarrier, Ended };

struct Lane {
    fiber own, scheduler;
    State state = State::Ended;
    unsigned long long turn = 0;
};

// A lane may make its next offer while others still read its last.
struct Wave {
    Offer offers[2][LANES];
};

thread_local std::deque<Lane> lanes;
thread_local Wave waves[16];
thread_local Lane *running;
thread_local unsigned long long last_tick;
thread_local const std::function<void()> *body;

void pause(State state) {
    Lane &lane = *running;
    lane.state = state;
    lane.scheduler = std::move(lane.scheduler).resume();
}

void add_lane() {
    lanes.emplace_back().own = fiber([](fiber &&scheduler) -> fiber {
        for (running->scheduler = std::move(scheduler);; pause(State::Ended)) {
            (*body)();
        }
    });
}

// Gives whether any lane was in this state.
bool resume_all(State state) {
    bool any = false;
    auto lane = lanes.begin();
    for (place.thread = 0; place.thread < place.threads; place.thread++, ++lane) {
        if (lane->state == state) {
            any = true;
            running = &*lane;
            lane->own = std::move(lane->own).resume();
        }
    }
    return any;
}
} // namespace

Offer &own_offer() {
    return waves[place.thread / LANES].offers[(running->turn + 1) % 2][place.thread % LANES];
}

const Offer *meet_the_wave() {
    Offer &own = own_offer();
    own.turn = ++running->turn;
    pause(State::Running);
    return &own - place.thread % LANES;
}

void meet_the_block() {
    pause(State::AtTheBarrier);
}

unsigned long long wall_clock_ticks() {
    // Where there are many lanes, each reading takes the same time. So a load's rounds never vary.
    if (place.threads > 1) {
        return last_tick += KILOHERTZ / 1500;
    }
    // A latch spins on this, and the host needs a core to open it.
    std::this_thread::yield();
    const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
    return last_tick = std::max(last_tick + 1, 0ull + uint64_t(now.count()) / (1000000 / KILOHERTZ));
}

double run_grid(int device, unsigned blocks, unsigned threads, const std::function<void()> &kernel) {
    static thread_local unsigned long long first_turn;
    while (lanes.size() < threads) {
        add_lane();
    }
    body = &kernel;
    const unsigned long long first_tick = last_tick;
    const bool bad_products = has_fault("products", device), bad_votes = has_fault("votes", device);
    for (unsigned block = 0; block < blocks; block++) {
        // The ids have gaps, and HW_ID's other fields are not zero. The last unit has any fault.
        const unsigned unit = block % COMPUTE_UNITS, hardware_id = 0xffff0000 | unit << 13 | (2 * unit + 1) << 8 | 0xff;
        const bool is_last = unit + 1 == COMPUTE_UNITS;
        place = {0, block, threads, blocks, hardware_id, unit / 2, is_last && bad_products, is_last && bad_votes};
        first_turn += 1ull << 32;
        auto lane = lanes.begin();
        for (unsigned thread = 0; thread < threads; thread++, ++lane) {
            lane->state = State::Running;
            lane->turn = first_turn;
        }
        while (resume_all(State::Running) || resume_all(State::AtTheBarrier)) {
        }
    }
    const double by_its_clock = threads > 1 ? double(last_tick - first_tick) / blocks / KILOHERTZ / 1e3 : 0;
    return by_its_clock + 1e-9 * blocks * threads;
}
