// The vector kernels, compiled for AVX-512. cmake/cpu.cmake gives this file its flags.
#include "backend/cpu/kernels.h"

#ifdef __x86_64__

#include "backend/cpu/vector/avx512.h"

#include "backend/cpu/vector/table.h"

Kernels avx512_kernels(void) {
    return vector_kernels();
}

#endif
