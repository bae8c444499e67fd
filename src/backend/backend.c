#include "backend/backend.h"

#include <string.h>
#include <unistd.h>

#include "backend/cpu/cpu.h"
#include "base/numbers.h"

bool backend_kind_parse(const char *name, BackendKind *kind, Error *error) {
    static const char *const NAMES[] = {"auto", "cpu", "cuda", "metal"};
    for (size_t index = 0; index < COUNT_OF(NAMES); index++) {
        if (strcmp(name, NAMES[index]) == 0) {
            *kind = (BackendKind)index;
            return true;
        }
    }
    return error_set(error, ERROR_INVALID, "unknown back end \"%s\": choose auto, cpu, cuda or metal", name);
}

bool backend_find_device(BackendKind wish, Device *device, Error *error) {
    if (wish == BACKEND_METAL || wish == BACKEND_CUDA) {
        return error_set(error, ERROR_UNSUPPORTED, "this build has no GPU back end");
    }
    size_t memory = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    *device = (Device){.kind = BACKEND_CPU, .memory = memory};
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
    (void)device;
    return cpu_backend_open(cpu_best_set(), options, error);
}

void backend_close(Backend *backend) {
    if (backend != NULL) {
        backend->ops->destroy(backend);
    }
}
