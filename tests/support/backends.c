#include "support/backends.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/cpu.h"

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
        if (is_wanted(PROCESSOR_NAMES[set]) && cpu_set_available((CpuSet)set)) {
            backends[count++] = describe(PROCESSOR_NAMES[set], TEST_PROCESSOR, set);
        }
    }
    return count;
}

Backend *test_backend_open(const TestBackend *backend, const BackendOptions *options, Error *error) {
    return cpu_backend_open((CpuSet)backend->variant, options, error);
}
