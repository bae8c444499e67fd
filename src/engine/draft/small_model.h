// A small model with the same vocabulary, which guesses token by token and stops when it is unsure.
#pragma once

#include "engine/draft/drafter.h"
#include "models/model.h"
#include "text/tokenizer.h"

// Whether the model can run, and has the words of `target`. It reads no weights. Errors name the file.
bool small_model_check(const Checkpoint *checkpoint, const Tokenizer *target, Error *error);

// Loads the model beside the one that it guesses for, with memory of its own for `slot_count` sequences. The
// back end must outlive it, and the checkpoint need not. The caller destroys the result.
Drafter *small_model_load(const Checkpoint *checkpoint, Backend *backend, const ModelDescription *target,
                          int slot_count, Error *error);
