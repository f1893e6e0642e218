// What every kernel starts from. All that differs between vendors is in vendor/.
#pragma once

using u32 = unsigned int;
using u64 = unsigned long long;

#ifdef __CUDACC__
#include "vendor/nvidia.cuh"
#else
#include "vendor/amd.cuh"
#endif

// The 16 bytes that one thread moves in one access.
using Cell = ulonglong2;
