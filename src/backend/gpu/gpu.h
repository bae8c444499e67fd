// The GPU back end, over any driver.
#pragma once

#include "backend/gpu/driver.h"
#include "backend/ops.h"

// Takes the driver, even on failure. The caller owns the result.
Backend *gpu_backend_open(Driver *driver, const BackendOptions *options, Error *error);
