// A reply from a model in a server.
#pragma once

#include "cli/background/background.h"
#include "cli/talk/speech.h"

// `request` asks `path` for a stream with its usage. Begins and ends the speech, which the caller frees.
bool remote_answer(const Connection *connection, const char *path, const Buffer *request, Speech *speech,
                   Error *error);
