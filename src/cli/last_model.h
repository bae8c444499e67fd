// The model for a `launch` that names none.
#pragma once

#include "cli/model_options.h"

// The one that was launched last. The first time, it offers the best that fits this machine.
// The caller frees the name.
char *last_model_recall(const ModelOptions *options, Error *error);

bool last_model_remember(const char *name, Error *error);
