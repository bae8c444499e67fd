// The one back end of the Metal checks. It takes the place of support/backends.c.
#include "support/backends.h"

#include "backend/gpu/gpu.h"
#include "backend/gpu/metal/metal.h"

int test_backends_list(TestBackend backends[TEST_BACKEND_LIMIT]) {
    backends[0] = (TestBackend){"metal-lockstep", TEST_LOCKSTEP, 0};
    return 1;
}

Backend *test_backend_open(const TestBackend *backend, const BackendOptions *options, Error *error) {
    (void)backend;
    Driver *driver = metal_driver_open(error);
    return driver != NULL ? gpu_backend_open(driver, options, error) : NULL;
}
