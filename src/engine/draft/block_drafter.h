// Guesses with a DFlash draft: a whole block for every sequence, in one step.
#pragma once

#include "engine/draft/drafter.h"
#include "models/model.h"

// The model and its back end must outlive the result, and the checkpoint need not. The caller destroys it.
Drafter *block_drafter_load(const Checkpoint *checkpoint, Model *model, Error *error);
