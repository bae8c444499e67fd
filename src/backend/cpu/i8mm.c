// The vector kernels, compiled for NEON with i8mm. cmake/cpu.cmake gives this file its flags.
#include "backend/cpu/kernels.h"

#ifdef __aarch64__

#include "backend/cpu/vector/neon.h"

#include "backend/cpu/vector/table.h"

Kernels i8mm_kernels(void) {
    return vector_kernels();
}

#endif
