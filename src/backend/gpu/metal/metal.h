// The driver for Apple's GPUs, from the M1 and macOS 15 on. docs/platforms.md says how far it is tested.
#pragma once

#include "backend/gpu/driver.h"

// Whether this machine's GPU can be used. If not, the error says why, and is ERROR_NOT_FOUND unless this is a
// Mac.
bool metal_probe(GpuFacts *facts, Error *error);

// The caller owns the result.
Driver *metal_driver_open(Error *error);
