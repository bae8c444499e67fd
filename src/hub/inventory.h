// Building the list of hub_list.
#pragma once

#include "hub/cache.h"

// Takes over the model's strings. Of two models with one name, the first stays.
bool inventory_add(HubModels *models, HubModel model, Error *error);

// Where a revision's files lie. Everything is borrowed.
typedef struct Shelving {
    const char *name; // what goes before the variant
    const char *folder;
    const char *keeper; // as in HubModel
} Shelving;

// Adds every whole model among the files.
bool inventory_add_revision(HubModels *models, const Shelving *place, Revision *revision, Error *error);
