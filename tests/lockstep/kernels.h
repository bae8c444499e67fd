// The kernels, compiled for the processor.
#pragma once

#include "backend/gpu/launch.h"

// Runs all of a launch. Returns NULL, or the rule that it broke.
const char *lockstep_run(const Launch *launch);
