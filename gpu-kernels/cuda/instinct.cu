// All that runs on an AMD GPU, as one code object. The driver has nothing to compile, so it is not split.

#include "collective.cu"
#include "kernels.cu"
#include "stress.cu"
