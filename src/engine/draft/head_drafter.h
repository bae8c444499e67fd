// Guesses with the model's own MTP head, token by token, and stops when it is unsure.
#pragma once

#include "engine/draft/drafter.h"
#include "models/model.h"

// The model and its back end must outlive the result, and the checkpoint need not. The caller destroys it.
Drafter *head_drafter_load(const Checkpoint *checkpoint, Model *model, Error *error);
