// The system's randomness: for keys, ids, and the seed of a request that names none.
#pragma once

#include <stddef.h>

#include "base/error.h"

// `size` is at most 256.
bool entropy_fill(void *bytes, size_t size, Error *error);

// Fills `text`, of at most 256 bytes, with hexadecimal digits and a NUL.
bool entropy_fill_text(char *text, size_t size, Error *error);
