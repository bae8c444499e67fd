// Holds each of a GPU's kernels to the processor's plain twin, on small made-up inputs. It finds kernels that
// do not compile, launch or compute rightly on a device that nobody has tried. Fine errors are the op tests'
// business.
#pragma once

#include "backend/backend.h"
#include "backend/gpu/driver.h"

typedef Driver *DriverOpener(Error *error);

// The error names the first kernel that failed.
bool self_test_run(DriverOpener *open_driver, const SelfTest *test, Error *error);
