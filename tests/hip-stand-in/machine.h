// What the parts of the stand-in share.
#pragma once
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "waves.h"

constexpr unsigned COMPUTE_UNITS = 4;
// Of the wall clock. An MI200's is slower than later ones'.
#ifdef __gfx90a__
constexpr int KILOHERTZ = 25000;
#else
constexpr int KILOHERTZ = 100000;
#endif

// Whether HIP_STAND_IN_FAULTS has KIND@DEVICE or KIND@all.
bool has_fault(const std::string &kind, int device);

// Runs one block after another, each with its lanes in step. Gives the seconds that this is taken to last.
double run_grid(int device, unsigned blocks, unsigned threads, const std::function<void()> &kernel);

struct Argument {
    uint64_t offset, size;
    bool is_an_address;
};

struct Signature {
    // Without the hidden ones, which the runtime fills in.
    std::vector<Argument> arguments;
    uint64_t most_threads, lanes;
};

struct CodeObject {
    std::string target;
    std::map<std::string, Signature> kernels;
};

// From its metadata. It has no target if it is no code object.
CodeObject read_code_object(const void *image);
