// Getting a model onto this disk, with a progress bar.
#pragma once

#include <stdbool.h>

#include "backend/backend.h"
#include "base/error.h"

// Turns a MODEL argument into a local path that the caller frees, downloading the model if it is not on disk.
// Weights too large for `device` are not downloaded without `force`. Progress and warnings go to stderr.
char *cli_locate_model(const char *name, const Device *device, bool force, Error *error);

// `dunlin pull`: the same, but it also looks for a newer revision, and prints the path on stdout.
bool cli_pull(const char *name, const Device *device, bool force, Error *error);
