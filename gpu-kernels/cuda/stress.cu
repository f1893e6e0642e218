// A module of its own, which only a worker that is asked for load has to compile.

#include "stress.cuh"
