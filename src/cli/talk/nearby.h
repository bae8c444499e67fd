// A reply from a model that this process has loaded.
#pragma once

#include "cli/talk/speech.h"
#include "server/dialect.h"

// `request` is the body that a server would get. Begins and ends the speech, which the caller frees.
bool nearby_answer(const ServedModel *model, const Dialect *dialect, const Buffer *request, Speech *speech,
                   Error *error);
