// The processor's back end. Its kernels are chosen at run time, so one binary suits every machine.
#pragma once

#include "backend/ops.h"

// Within one architecture, a later set is a faster one.
typedef enum CpuSet {
    CPU_PLAIN,  // portable C: the twin that every other set is checked against
    CPU_AVX2,   // with FMA and F16C
    CPU_AVX512, // with VNNI
    CPU_AMX,    // AVX-512, and tiles for steps of many rows
    CPU_NEON,   // with the dot product instructions
    CPU_I8MM,   // NEON, and its matrix instructions for steps of several rows
    CPU_SET_COUNT,
} CpuSet;

// "plain", "AVX2", "AVX-512", "AMX", "NEON" or "NEON i8mm".
const char *cpu_set_name(CpuSet set);

// Whether this build, this processor and this system can all run the set.
bool cpu_set_available(CpuSet set);

CpuSet cpu_best_set(void);

// One thread for each physical performance core that the process may use, within its control group's quota.
int cpu_default_threads(void);

// The bytes of memory in the machine, or as many as the control group of the process allows.
size_t cpu_memory_size(void);

// The caller owns the result. With `options->exact`, every set runs as CPU_PLAIN.
Backend *cpu_backend_open(CpuSet set, const BackendOptions *options, Error *error);
