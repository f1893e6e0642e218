// One module, so that a worker loads every kernel at once, before any latch closes.
// src/launch/kernels.rs holds the launchers and mirrors the argument layouts.

#include "chase.cuh"
#include "copy.cuh"
#include "latch.cuh"
#include "put.cuh"
#include "search.cuh"
#include "sweep.cuh"
