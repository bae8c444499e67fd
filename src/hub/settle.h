// What a name comes to on this machine, without asking the hub.
#pragma once

#include "hub/hub.h"
#include "hub/name.h"

// Sets `*path`, which the caller frees, only if some snapshot in the cache holds the whole model.
bool settle_find_in_cache(const HubName *name, char **path, Error *error);

// Gives a short name that has no variant the one that suits. One that is on disk and fits comes first, so
// that a name keeps its meaning and nobody gets a second download unasked.
void settle_variant(HubName *name, const HubOptions *options);
