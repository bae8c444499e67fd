// Which instruction sets this machine can run.
#include "backend/cpu/kernels.h"

#if defined(__x86_64__)

#include <cpuid.h>

static bool has_f16c(void) {
    unsigned registers[4] = {0};
    return __get_cpuid(1, &registers[0], &registers[1], &registers[2], &registers[3]) &&
           (registers[2] & bit_F16C);
}

#ifdef __linux__

#include <sys/syscall.h>
#include <unistd.h>

enum {
    AMX_TILE_AND_INT8 = 3 << 24, // in EDX of CPUID leaf 7
    REQUEST_PERMISSION = 0x1023, // ARCH_REQ_XCOMP_PERM
    TILE_DATA = 18,              // XFEATURE_XTILEDATA
};

// Linux lets a process use the tiles only once it has asked.
static bool has_amx(void) {
    unsigned registers[4] = {0};
    return __get_cpuid_count(7, 0, &registers[0], &registers[1], &registers[2], &registers[3]) &&
           (registers[3] & AMX_TILE_AND_INT8) == AMX_TILE_AND_INT8 &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}

#else

static bool has_amx(void) {
    return false;
}

#endif

bool cpu_set_available(CpuSet set) {
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
    bool avx512 = avx2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                  __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
    return set == CPU_PLAIN || (set == CPU_AVX2 && avx2) || (set == CPU_AVX512 && avx512) ||
           (set == CPU_AMX && avx512 && has_amx());
}

Kernels kernels_of(CpuSet set) {
    switch (set) {
    case CPU_AVX2:
        return avx2_kernels();
    case CPU_AVX512:
        return avx512_kernels();
    case CPU_AMX:
        return amx_kernels();
    default:
        return plain_kernels();
    }
}

#elif defined(__aarch64__)

#ifdef __APPLE__

#include <sys/sysctl.h>

static bool has_extension(CpuSet set) {
    const char *name = set == CPU_NEON ? "hw.optional.arm.FEAT_DotProd" : "hw.optional.arm.FEAT_I8MM";
    int present = 0;
    size_t size = sizeof present;
    return sysctlbyname(name, &present, &size, NULL, 0) == 0 && present != 0;
}

#else

#include <sys/auxv.h>

static bool has_extension(CpuSet set) {
    return set == CPU_NEON ? getauxval(AT_HWCAP) & HWCAP_ASIMDDP : getauxval(AT_HWCAP2) & HWCAP2_I8MM;
}

#endif

bool cpu_set_available(CpuSet set) {
    bool neon = has_extension(CPU_NEON);
    return set == CPU_PLAIN || (set == CPU_NEON && neon) ||
           (set == CPU_I8MM && neon && has_extension(CPU_I8MM));
}

Kernels kernels_of(CpuSet set) {
    switch (set) {
    case CPU_NEON:
        return neon_kernels();
    case CPU_I8MM:
        return i8mm_kernels();
    default:
        return plain_kernels();
    }
}

#else

bool cpu_set_available(CpuSet set) {
    return set == CPU_PLAIN;
}

Kernels kernels_of(CpuSet set) {
    (void)set;
    return plain_kernels();
}

#endif

const char *cpu_set_name(CpuSet set) {
    static const char *const names[CPU_SET_COUNT] = {"plain", "AVX2", "AVX-512", "AMX", "NEON", "NEON i8mm"};
    return names[set];
}

CpuSet cpu_best_set(void) {
    CpuSet best = CPU_SET_COUNT - 1;
    while (!cpu_set_available(best)) {
        best--;
    }
    return best;
}
