// What a model's name on the hub comes to.
#pragma once

#include <stddef.h>

#include "base/error.h"

typedef struct HubName {
    char repository[200]; // OWNER/REPO, checked to be safe in a URL and in a path
    char variant[200];    // empty if none was named
} HubName;

// Takes OWNER/REPO[:VARIANT], the same after the hub's address, or a short name.
bool hub_name_parse(const char *text, HubName *name, Error *error);

// Whether a repository is that of a DFlash draft.
bool hub_name_is_draft(const char *repository);

// The repository of the draft that was published for a model, going by its name or path. NULL if none is
// known.
const char *hub_name_draft(const char *model);

// Each short name in turn, and NULL past the last.
const char *hub_short_name(size_t index);
