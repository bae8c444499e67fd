// A GPU driver with no GPU: the kernels are compiled for the processor, and a threadgroup's threads run as
// fibers in a shuffled order. It holds shared kernels to Metal's limits, and emulates CUDA's matrix
// instructions. A kernel that breaks a rule or deadlocks makes its launch fail.
#pragma once

#include "backend/gpu/driver.h"

// The caller owns the result. All such drivers share their fibers, so only one thread may use them.
Driver *lockstep_driver_open(Error *error);
