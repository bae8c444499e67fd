#include "backend/backend.h"

#include <stdio.h>

#include "backend/cpu/cpu.h"
#include "backend/gpu/cuda/cuda.h"
#include "backend/gpu/gpu.h"

bool backend_find_device(BackendKind wish, Device *device, Error *error) {
    *device = (Device){.kind = BACKEND_CPU, .memory = cpu_memory_size()};
    if (wish == BACKEND_METAL) {
        return error_set(error, ERROR_UNSUPPORTED, "this version of Dunlin has no Metal back end");
    }
    if (wish == BACKEND_CUDA) {
        device->kind = BACKEND_CUDA;
        return cuda_probe(&device->memory, error);
    }
    Error obstacle = {0};
    if (wish == BACKEND_AUTO && cuda_probe(&device->memory, &obstacle)) {
        device->kind = BACKEND_CUDA;
    } else if (cuda_card_is_present()) {
        snprintf(device->notice, sizeof device->notice,
                 "running on the processor, and not on the NVIDIA card: %s",
                 wish == BACKEND_CPU ? "--backend cpu asks for that" : obstacle.message);
    }
#if defined(__APPLE__) && defined(__aarch64__)
    snprintf(device->notice, sizeof device->notice,
             "running on the processor, and not on the GPU: this version of Dunlin has no Metal back end");
#endif
    return true;
}

StepLimits backend_step_limits(const Device *device, int context) {
    // A GPU needs thousands of rows to fill it, and pays for them in scratch memory.
    int gpu_rows = device->memory >= (size_t)40 << 30 ? 4096 : 1024;
    return (StepLimits){
        .rows = device->kind == BACKEND_CPU ? 256 : gpu_rows,
        .generated_rows = 64,
        .runs = 32,
        .outputs = 64,
        .context = context,
        .changes = 1 << 18,
    };
}

Backend *backend_open(const Device *device, const BackendOptions *options, Error *error) {
    if (device->kind == BACKEND_CPU) {
        return cpu_backend_open(cpu_best_set(), options, error);
    }
    Driver *driver = cuda_driver_open(CUDA_KERNELS_BEST, error);
    return driver != NULL ? gpu_backend_open(driver, options, error) : NULL;
}

void backend_close(Backend *backend) {
    if (backend != NULL) {
        backend->ops->destroy(backend);
    }
}
