// A GGUF file's keys and values. Everything handed out is borrowed from the checkpoint that holds them.
//
// Each getter fails with an error that names the key: ERROR_NOT_FOUND if it is absent, and ERROR_INVALID if
// it holds something else. For an optional key, ask metadata_has first.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct Metadata Metadata;

// A string of an array. It is not followed by a NUL, and need not be valid UTF-8.
typedef struct MetadataString {
    const char *bytes;
    size_t length;
} MetadataString;

bool metadata_has(const Metadata *metadata, const char *key);

// Takes integers of any width and sign.
bool metadata_integer(const Metadata *metadata, const char *key, int64_t *value, Error *error);

// Takes integers too.
bool metadata_number(const Metadata *metadata, const char *key, double *value, Error *error);

bool metadata_flag(const Metadata *metadata, const char *key, bool *value, Error *error);

// A C string, or NULL.
const char *metadata_text(const Metadata *metadata, const char *key, Error *error);

// Each returns a new array of `*count` items, which the caller frees, or NULL.
MetadataString *metadata_strings(const Metadata *metadata, const char *key, int *count, Error *error);
int64_t *metadata_integers(const Metadata *metadata, const char *key, int *count, Error *error);
float *metadata_floats(const Metadata *metadata, const char *key, int *count, Error *error);
