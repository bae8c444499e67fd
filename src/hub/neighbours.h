// The models that LM Studio and Ollama keep. Their folders are only ever read, and one that cannot be read
// holds nothing.
//
//     lmstudio:OWNER/REPO[:VARIANT]    ollama:[OWNER/]NAME[:TAG]
#pragma once

#include "hub/inventory.h"
#include "hub/name.h"

// "LM Studio" or "Ollama" if the name is of one of the forms above, and else NULL.
const char *neighbour_of(const char *name);

// The path of a model with such a name, which the caller frees.
char *neighbours_resolve(const char *name, Error *error);

// LM Studio's copy of a download, which the caller frees; or NULL.
char *neighbours_find_copy(const HubName *name);

bool neighbours_list(HubModels *models, Error *error);
