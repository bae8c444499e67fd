// One revision on its way from the hub into the cache.
#pragma once

#include "hub/cache.h"
#include "hub/name.h"
#include "hub/remote.h"

typedef struct Pull {
    HubCache cache;
    Remote remote;
    Revision revision;
    HubProgress progress;
    bool is_resumed; // an earlier try has left some of it
} Pull;

// Asks the hub what the repository holds now. The caller closes `pull` in any case. The rest is borrowed.
bool pull_open(Pull *pull, const HubName *name, const HubOptions *options, Error *error);
void pull_close(Pull *pull);

// Fetches the headers, then the rest if Dunlin can run it. The result is the model's path, which the caller
// frees.
char *pull_fetch(Pull *pull, const char *variant, Error *error);

// Fetches only the headers, and keeps nothing.
bool pull_inspect(Pull *pull, const char *variant, const EngineOptions *fit, Inspection *inspection,
                  Error *error);

void hub_notify(const HubOptions *options, const char *format, ...) PRINTF_LIKE(2);
