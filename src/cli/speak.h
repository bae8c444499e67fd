// One reply, written to the terminal as it comes: text on stdout, and thinking on stderr.
#pragma once

#include "server/generation.h"

typedef struct SpeakOptions {
    bool show_timings;
    bool catch_interrupt; // Ctrl-C ends the reply, and not the process
} SpeakOptions;

// Answers the order's prompt, and adds the reply to its conversation as the assistant's message.
bool speak(const ServedModel *model, Order *order, SpeakOptions options, Error *error);
