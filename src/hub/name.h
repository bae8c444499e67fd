// What a model's name on the hub comes to.
#pragma once

#include <stddef.h>

#include "base/error.h"
#include "hub/short_names.h"

typedef struct HubName {
    char repository[200];        // OWNER/REPO, checked to be safe in a URL and in a path
    char variant[200];           // empty if none was named
    const ShortName *short_name; // NULL unless it was one
} HubName;

// Takes OWNER/REPO[:VARIANT], the same after the hub's address, or SHORT-NAME[:VARIANT].
bool hub_name_parse(const char *text, HubName *name, Error *error);

typedef struct NameText {
    char text[400];
} NameText;

// OWNER/REPO[:VARIANT]
NameText hub_name_text(const HubName *name);

// Whether a repository is that of a DFlash draft.
bool hub_name_is_draft(const char *repository);

// The repository of the draft that was published for a model, going by its name or path. NULL if none is
// known.
const char *hub_name_draft(const char *model);

// Each short name in turn, and NULL past the last.
const char *hub_short_name(size_t index);
