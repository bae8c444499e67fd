// One streamed reply, by the client's clock.
#pragma once

#include "cli/compare/contest.h"

typedef struct Lap {
    const Rival *rival; // borrowed
    Buffer request;     // owned by the caller

    // In the seconds of base/clock.h.
    double sent;
    double first; // when the first piece of the reply came
    double last;
    int tokens; // by the server's own count
    Error error;
} Lap;

// Sends up to four requests at once, and waits for all of their replies.
bool stopwatch_run(Lap *laps, int count, Error *error);
