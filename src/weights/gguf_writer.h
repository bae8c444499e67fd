// Writes GGUF files. Declare the keys and tensors; the tensors' bytes are then asked for piece by piece, on
// all threads, so that a file may be far larger than memory.
//
// A zeroed GgufWriter is empty and ready. Declaring cannot fail: memory that ran out is reported on writing.
#pragma once

#include "base/pool.h"
#include "weights/gguf.h"

typedef struct GgufWriter {
    Buffer keys;
    Buffer entries;
    Buffer pieces;
    int key_count;
    int tensor_count;
    size_t data_size;
} GgufWriter;

// Whole rows of one tensor. How a tensor is cut into pieces depends only on its shape and type.
typedef struct GgufPiece {
    int tensor; // numbered in the order of declaring
    int first_row;
    int row_count;
    size_t offset; // from the start of the file's data
    size_t size;
} GgufPiece;

// Where the tensors' bytes come from.
typedef struct GgufSource {
    // Writes the piece's bytes. Runs on many threads at once, and `worker` is as for a PoolTask.
    bool (*fill)(void *context, const GgufPiece *piece, int worker, void *bytes, Error *error);
    void *context;
    Pool *pool; // NULL: the caller's thread does all
} GgufSource;

// `kind` is an integer kind or GGUF_BOOL.
void gguf_put_integer(GgufWriter *writer, const char *key, GgufKind kind, int64_t value);
void gguf_put_float(GgufWriter *writer, const char *key, float value);
void gguf_put_text(GgufWriter *writer, const char *key, const char *text);

// Exactly `count` items of that kind must follow.
void gguf_put_array(GgufWriter *writer, const char *key, GgufKind kind, int count);
void gguf_put_integer_item(GgufWriter *writer, GgufKind kind, int64_t value);
void gguf_put_text_item(GgufWriter *writer, const char *text);

// `shape` is outermost first, and its last dimension is whole blocks of a type that GGUF has.
void gguf_put_tensor(GgufWriter *writer, const char *name, WeightType type, int rank, const int *shape);

// Writes PATH.partial and renames it, so that `path` is never half a file. If `durable`, that holds across a
// loss of power too. A second writer of the same path fails with ERROR_BUSY.
bool gguf_write_file(const GgufWriter *writer, const GgufSource *source, const char *path, bool durable,
                     Error *error);

// The same bytes in memory. The caller frees `image` with file_unmap.
bool gguf_write_image(const GgufWriter *writer, const GgufSource *source, MappedFile *image, Error *error);

void gguf_writer_free(GgufWriter *writer);
