// Whether one running server will do for a wish.
#pragma once

#include "cli/background/background.h"

// Everything is borrowed.
typedef struct Need {
    const Wish *wish;
    const char *path;    // of the model, on this disk
    const char *program; // this one's file
    const char *key;
    bool is_own; // the server was started for this very need
} Need;

// Whether Dunlin started it, and no client holds it or has a request there.
bool instance_is_spare(const Instance *instance, const char *key);

// Has the server load the model, and returns its status then, which the caller owns. `*model` is the model's
// entry in it. If the server will not do, `reason` says why, as a clause: "it is version 0.1.0".
Json *approach(const Instance *instance, const Need *need, const Json **model, Error *reason);
