// The vector kernels, compiled for AVX2. cmake/cpu.cmake gives this file its flags.
#include "backend/cpu/kernels.h"

#ifdef __x86_64__

#include "backend/cpu/vector/avx2.h"

#include "backend/cpu/vector/table.h"

Kernels avx2_kernels(void) {
    return vector_kernels();
}

#endif
