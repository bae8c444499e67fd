// Choosing a device that is known to work.
//
// A GPU takes its self-test once for each driver and build of Dunlin. The test runs in a process of its own,
// so that a driver which crashes or hangs takes nothing else with it. Only a pass is remembered.
#pragma once

#include "backend/backend.h"

// The self-test of `dunlin doctor --quick` starts a line with this before each launch.
#define DEVICE_TRYING "trying "

// As backend_find_device, but a GPU that fails gives way to the processor, or is an error if it was asked
// for.
bool device_choose(BackendKind wish, Device *device, Error *error);

bool device_remember(const Device *device, bool has_passed, Error *error);
