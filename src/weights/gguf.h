// The GGUF format, versions 2 and 3: a header of keys and tensor entries, then the tensors' bytes.
#pragma once

#include "weights/cursor.h"
#include "weights/tensor_set.h"

#define GGUF_MAGIC "GGUF"

enum {
    GGUF_VERSION = 3,
    GGUF_ALIGNMENT = 32, // unless general.alignment says otherwise
};

// Numbered as in the file.
typedef enum GgufKind {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
    GGUF_KIND_COUNT,
} GgufKind;

// The bytes of one value; 0 for strings and arrays.
size_t gguf_kind_size(GgufKind kind);

// Reads `count` keys and their values. The caller owns the result, which borrows the cursor's bytes.
Metadata *metadata_read(Cursor *cursor, uint64_t count, Error *error);

// Takes NULL.
void metadata_free(Metadata *metadata);

// Adds the tensors of one file's bytes to `set`. The caller owns the result, which borrows the bytes.
Metadata *gguf_parse(MappedFile file, TensorSet *set, Error *error);

// Maps a file, or all the parts of a split one, into `set` and finishes it. The caller owns the result, which
// borrows from the set. Errors name the file.
Metadata *gguf_read(const char *path, TensorSet *set, Error *error);

// Moves from the start of a file to the end of its list of tensors. If that fails, `overrun` says whether
// more bytes might help.
bool gguf_skip_header(Cursor *cursor);
