// Getting a model onto this disk, with a progress bar.
#pragma once

#include <stdbool.h>

#include "backend/backend.h"
#include "base/error.h"

// Turns a MODEL argument into a local path that the caller frees, downloading the model if it is not on disk.
// Weights too large for `device` are not downloaded without `force`. Progress and warnings go to stderr.
char *cli_locate_model(const char *name, const Device *device, bool force, Error *error);

// The same for the draft that was published for MODEL. NULL if none is known, or, with a notice, if it cannot
// be had.
char *cli_locate_draft(const char *model);

// `dunlin pull`: both, but it also looks for newer revisions, and prints the model's path on stdout.
bool cli_pull(const char *name, const Device *device, bool force, bool with_draft, Error *error);
