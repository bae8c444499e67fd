// Every back end that can run on this machine, for tests that must hold on all of them.
#pragma once

#include "backend/ops.h"

typedef enum TestDevice {
    TEST_PROCESSOR, // one entry for each instruction set
    TEST_LOCKSTEP,  // the GPU back end, its kernels run as fibers: slow, so keep shapes small
    TEST_CARD,      // the GPU back end on a real device
} TestDevice;

typedef struct TestBackend {
    char name[32]; // "cpu-plain", "cpu-avx2", "lockstep", "cuda-best"
    TestDevice device;
    int variant; // the device's own: which instruction set, or which kernels
} TestBackend;

enum {
    TEST_BACKEND_LIMIT = 16
};

// Returns how many there are. If TEST_BACKENDS is set, only those whose name starts with its value count.
// The processor's best set also answers to "cpu-best".
int test_backends_list(TestBackend backends[TEST_BACKEND_LIMIT]);

// The caller frees the result with backend_close.
Backend *test_backend_open(const TestBackend *backend, const BackendOptions *options, Error *error);
