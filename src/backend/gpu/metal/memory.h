// The buffers of a Metal device. The processor and the GPU share them, each under an address of its own.
//
// Kernels reach buffers by address, of which Metal sees nothing. So all of them are kept in one residency
// set. The caller holds a pool open around each of these functions.
#pragma once

#include "backend/gpu/launch.h"
#include "backend/gpu/metal/api.h"

typedef struct MetalMemory MetalMemory;

// All three are borrowed. The caller owns the result, and releases every buffer before it frees that.
MetalMemory *metal_memory_create(const MetalApi *api, Object device, Object queue, Error *error);
void metal_memory_free(MetalMemory *memory);

// Zeroed memory, or 0.
DeviceAddress metal_memory_allocate(MetalMemory *memory, size_t size, Error *error);
// The GPU must be idle.
void metal_memory_release(MetalMemory *memory, DeviceAddress address);

// Where the processor finds `size` bytes at a GPU's address. NULL unless they lie in one buffer.
uint8_t *metal_memory_find(const MetalMemory *memory, DeviceAddress address, size_t size, Error *error);

// Comes before work is given to the GPU. Every buffer is then resident, and stays so for some minutes.
void metal_memory_use(MetalMemory *memory);
