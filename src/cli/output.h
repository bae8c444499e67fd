// The flag that every list takes.
#pragma once

#include "base/buffer.h"
#include "cli/flags.h"

typedef struct OutputOptions {
    bool json;
} OutputOptions;

extern const Flag output_flags[];

// Writes a finished document and a newline to stdout.
bool output_print(const Buffer *document, Error *error);
