#include "backend/gpu/cuda/api.h"

#include <dlfcn.h>

#include "base/numbers.h"

#define CUDA_SYMBOL(name, symbol, ...) {#symbol, offsetof(CudaApi, name)},

static const struct {
    const char *name;
    size_t offset;
} SYMBOLS[] = {CUDA_FUNCTIONS(CUDA_SYMBOL)};

bool cuda_api_load(CudaApi *api, Error *error) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (library == NULL) {
        return error_set(error, ERROR_NOT_FOUND, "NVIDIA's driver (libcuda.so.1) is not installed");
    }
    for (size_t index = 0; index < COUNT_OF(SYMBOLS); index++) {
        void *function = dlsym(library, SYMBOLS[index].name);
        if (function == NULL) {
            return error_set(error, ERROR_UNSUPPORTED, "NVIDIA's driver is too old: it lacks %s",
                             SYMBOLS[index].name);
        }
        memcpy((char *)api + SYMBOLS[index].offset, &function, sizeof function);
    }
    return cuda_check(api, api->start(0), "start", error);
}

bool cuda_check(const CudaApi *api, CudaResult result, const char *action, Error *error) {
    if (result == CUDA_SUCCESS) {
        return true;
    }
    const char *reason = NULL;
    api->describe_error(result, &reason);
    return error_set(error, result == CUDA_OUT_OF_MEMORY ? ERROR_MEMORY : ERROR_SYSTEM,
                     "CUDA could not %s: %s", action, reason != NULL ? reason : "unknown error");
}
