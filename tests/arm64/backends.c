// The back ends of the Arm cross-build. Both sets are listed whether they are available or not, so that a
// build or an emulator without one fails the tests instead of passing them on less.
#include "support/backends.h"

#include "backend/backend.h"
#include "backend/cpu/cpu.h"

int test_backends_list(TestBackend backends[TEST_BACKEND_LIMIT]) {
    backends[0] = (TestBackend){"cpu-neon", TEST_PROCESSOR, CPU_NEON};
    backends[1] = (TestBackend){"cpu-i8mm", TEST_PROCESSOR, CPU_I8MM};
    return 2;
}

Backend *test_backend_open(const TestBackend *backend, const BackendOptions *options, Error *error) {
    if (!cpu_set_available((CpuSet)backend->variant)) {
        error_write(error, ERROR_UNSUPPORTED, "%s is not available", backend->name);
        return NULL;
    }
    return cpu_backend_open((CpuSet)backend->variant, options, error);
}

// The library's own lives beside the GPU drivers, which this build leaves out.
void backend_close(Backend *backend) {
    if (backend != NULL) {
        backend->ops->destroy(backend);
    }
}
