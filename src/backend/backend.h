// Choosing a back end and opening it.
#pragma once

#include "backend/ops.h"

typedef enum BackendKind {
    BACKEND_AUTO,
    BACKEND_CPU,
    BACKEND_CUDA,
    BACKEND_METAL,
} BackendKind;

// What a choice comes to on this machine.
typedef struct Device {
    BackendKind kind; // never BACKEND_AUTO
    size_t memory;    // all the bytes that a model could use there
    char notice[640]; // empty, or why a GPU in this machine stays unused; the user must be told
} Device;

// BACKEND_AUTO takes a GPU that works, and else the processor. Any other wish is met or is an error.
bool backend_find_device(BackendKind wish, Device *device, Error *error);

// The limits that suit a device, for sequences of up to `context` tokens.
StepLimits backend_step_limits(const Device *device, int context);

// The caller owns the result.
Backend *backend_open(const Device *device, const BackendOptions *options, Error *error);

// Frees the back end and everything that was made from it. Takes NULL.
void backend_close(Backend *backend);
