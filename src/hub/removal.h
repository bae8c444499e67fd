// Deleting downloads, in two steps so that the user can be asked between them.
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "hub/name.h"

// A zeroed Removal is empty.
typedef struct Removal {
    NameText name; // what the name came to
    uint64_t size; // the bytes that it frees
    Buffer paths;  // files and folders, each followed by a NUL
} Removal;

// A variant's files in every revision, or the whole repository if the name has no variant. With `outdated`,
// only those of them that a later revision has replaced. The caller frees `removal`, after a failure too.
bool removal_plan(const char *name, bool outdated, Removal *removal, Error *error);

bool removal_carry_out(const Removal *removal, Error *error);

void removal_free(Removal *removal);
