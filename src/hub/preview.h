// A look at a model of which only the headers have arrived.
#pragma once

#include "hub/cache.h"
#include "hub/inspection.h"

// The bytes that the header of a GGUF or safetensors file takes, of which `path` holds the start. 0 if more
// must come to tell. A start that is malformed counts as a whole header.
size_t preview_header_size(const char *path, bool is_gguf);

// Inspects the revision's chosen files, from a passing copy that has holes where the weights would be.
bool preview_inspect(const HubCache *cache, const char *repository, const Revision *revision,
                     const EngineOptions *fit, Inspection *inspection, Error *error);
