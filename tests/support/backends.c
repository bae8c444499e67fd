#include "support/backends.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/cpu.h"
#include "backend/gpu/cuda/cuda.h"
#include "backend/gpu/gpu.h"
#include "backend/gpu/metal/metal.h"
#include "lockstep/lockstep.h"

static const char *const PROCESSOR_NAMES[CPU_SET_COUNT] = {
    [CPU_PLAIN] = "cpu-plain", [CPU_AVX2] = "cpu-avx2", [CPU_AVX512] = "cpu-avx512",
    [CPU_AMX] = "cpu-amx",     [CPU_NEON] = "cpu-neon", [CPU_I8MM] = "cpu-i8mm",
};

static bool is_wanted(const char *name) {
    const char *prefix = getenv("TEST_BACKENDS");
    return prefix == NULL || strncmp(name, prefix, strlen(prefix)) == 0;
}

static TestBackend describe(const char *name, TestDevice device, int variant) {
    TestBackend backend = {.device = device, .variant = variant};
    snprintf(backend.name, sizeof backend.name, "%s", name);
    return backend;
}

int test_backends_list(TestBackend backends[TEST_BACKEND_LIMIT]) {
    int count = 0;
    for (int set = 0; set < CPU_SET_COUNT; set++) {
        bool wanted =
            is_wanted(PROCESSOR_NAMES[set]) || (set == (int)cpu_best_set() && is_wanted("cpu-best"));
        if (wanted && cpu_set_available((CpuSet)set)) {
            backends[count++] = describe(PROCESSOR_NAMES[set], TEST_PROCESSOR, set);
        }
    }
#ifdef HAS_LOCKSTEP
    if (is_wanted("lockstep")) {
        backends[count++] = describe("lockstep", TEST_LOCKSTEP, 0);
    }
#endif
    GpuFacts facts;
    Error ignored = {0};
    if (is_wanted("cuda-best") && cuda_probe(&facts, &ignored)) {
        backends[count++] = describe("cuda-best", TEST_CARD, CUDA_KERNELS_BEST);
    }
    if (is_wanted("cuda-portable") && cuda_probe(&facts, &ignored)) {
        backends[count++] = describe("cuda-portable", TEST_CARD, CUDA_KERNELS_PORTABLE);
    }
    if (is_wanted("metal") && metal_probe(&facts, &ignored)) {
        backends[count++] = describe("metal", TEST_CARD, 0);
    }
    return count;
}

static Driver *open_driver(const TestBackend *backend, Error *error) {
#ifdef HAS_LOCKSTEP
    if (backend->device == TEST_LOCKSTEP) {
        Driver *driver = lockstep_driver_open(error);
        // A variant is a count of cores.
        if (driver != NULL && backend->variant > 0) {
            driver->core_count = backend->variant;
        }
        return driver;
    }
#endif
    if (strcmp(backend->name, "metal") == 0) {
        return metal_driver_open(error);
    }
    // While one driver stays open the card keeps its context, which takes a second to make.
    static Driver *keeper;
    keeper = keeper != NULL ? keeper : cuda_driver_open(CUDA_KERNELS_BEST, error);
    return cuda_driver_open((CudaKernels)backend->variant, error);
}

Backend *test_backend_open(const TestBackend *backend, const BackendOptions *options, Error *error) {
    if (backend->device == TEST_PROCESSOR) {
        return cpu_backend_open((CpuSet)backend->variant, options, error);
    }
    Driver *driver = open_driver(backend, error);
    return driver != NULL ? gpu_backend_open(driver, options, error) : NULL;
}
