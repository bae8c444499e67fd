// What a checkpoint says about itself, beyond what it takes to run it.
#pragma once

#include "engine/runtime.h"

// The result borrows from the runtime.
EngineFacts facts_gather(const Runtime *runtime);
