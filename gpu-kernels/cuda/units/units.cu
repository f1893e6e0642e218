// A kernel for each unit of an SM. Each module holds the kernels that are new to its architecture,
// so a GPU loads several. src/units/catalogue.rs lists them, and src/cuda/examiner.rs launches them.

#include "arithmetic.cuh"
#include "conversions.cuh"
#include "copies.cuh"
#include "memories.cuh"
#include "registers.cuh"
#include "special.cuh"
#include "tensor.cuh"
#include "warp.cuh"
