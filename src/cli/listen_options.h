// The flags that say where a server listens, and who may use it.
#pragma once

#include "cli/flags.h"
#include "server/access.h"

// Text is borrowed from the command line.
typedef struct ListenOptions {
    const char *host;
    int port;
    AccessRules access; // the key is NULL unless a flag gave it
    int idle_seconds;
    int drain_seconds;
} ListenOptions;

extern const Flag listen_flags[];
