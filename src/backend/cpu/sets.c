// Which instruction sets this machine can run.
#include "backend/cpu/kernels.h"

const char *cpu_set_name(CpuSet set) {
    static const char *const names[CPU_SET_COUNT] = {"plain", "AVX2", "AVX-512", "AMX", "NEON", "NEON i8mm"};
    return names[set];
}

bool cpu_set_available(CpuSet set) {
    return set == CPU_PLAIN;
}

Kernels kernels_of(CpuSet set) {
    (void)set;
    return plain_kernels();
}

CpuSet cpu_best_set(void) {
    CpuSet best = CPU_SET_COUNT - 1;
    while (!cpu_set_available(best)) {
        best--;
    }
    return best;
}
