// What a model's name on the hub comes to.
#pragma once

#include "base/error.h"

typedef struct HubName {
    char repository[200]; // OWNER/REPO, checked to be safe in a URL and in a path
    char variant[200];    // empty if none was named
} HubName;

// Takes OWNER/REPO[:VARIANT], the same after the hub's address, or a short name.
bool hub_name_parse(const char *text, HubName *name, Error *error);
