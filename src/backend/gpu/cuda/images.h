// The compiled kernels, which the build places in the program.
#pragma once

#include <stdbool.h>

// What the driver loads as a module, or NULL if the build has no such kernels.
const void *cuda_image(bool for_hopper);
