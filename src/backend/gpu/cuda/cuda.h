// The driver for NVIDIA cards, from Ampere on. It uses the first card that CUDA_VISIBLE_DEVICES leaves.
#pragma once

#include "backend/gpu/driver.h"

typedef enum CudaKernels {
    CUDA_KERNELS_BEST,
    CUDA_KERNELS_PORTABLE, // those of other cards, even on Hopper: for tests
} CudaKernels;

// Whether the machine has an NVIDIA card at all, be it usable or not.
bool cuda_card_is_present(void);

// Whether this build can run on the card. If not, the error says what to do.
bool cuda_probe(GpuFacts *facts, Error *error);

// The caller owns the result.
Driver *cuda_driver_open(CudaKernels kernels, Error *error);
