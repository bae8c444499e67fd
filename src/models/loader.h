// Brings a checkpoint's tensors to a back end, in one form whatever the format: this is where each format's
// layout and quirks end. A family asks for a tensor by its role and gives the shape that it must have.
//
// Without a back end a loader only checks and counts, and hands out NULL. Describing a model and loading it
// are therefore the same code. The first failure is kept, and makes all later calls do nothing: check
// `failed` once.
#pragma once

#include "models/config.h"
#include "models/linear.h"
#include "models/roles.h"
#include "models/streaming.h"

// What the writers of files do to one family's tensors.
typedef struct Quirks {
    bool centred_norms;       // transformers stores a norm's weight less 1; its converters add the 1
    bool adjacent_pairs;      // GGUF puts the two rows of each rotary pair side by side
    bool post_attention_norm; // GGUF's name for the feed-forward norm
    // NULL if all of MLX's converters add that 1. Else the norms whose mean tells: borrowed, and ended by
    // NULL.
    const TensorRole *const *telling_norms;
} Quirks;

typedef struct KnownRotation {
    int width;
    Rotation rotation;
} KnownRotation;

typedef struct Loader {
    const Checkpoint *checkpoint; // borrowed, as are the next three
    const Config *config;
    Backend *backend; // NULL: only check and count
    Error *error;
    Streaming *streaming; // borrowed; NULL unless a language model is being loaded
    int layer;            // whose tensors are meant; the caller moves it
    bool failed;
    size_t parameter_count;
    size_t weight_size;
    size_t expert_size; // the part of that which is routed experts
    size_t table_size;  // no part of it
    bool tiled_heads;   // the order of a delta net's value heads: see DeltaOp

    // The loader's own.
    bool gguf;
    Quirks quirks; // those that this file has
    const char *body_prefix;
    const char *head_prefix;
    KnownRotation rotations[4];
} Loader;

// A layer's experts, as ExpertsOp has them.
typedef struct Experts {
    const Matrix *gate;
    const Matrix *up;
    const Matrix *down;
} Experts;

// A table that stays on disk. The model owns its reader.
typedef struct DiskTable {
    RowReader *reader;
    int64_t row_count;
} DiskTable;

enum {
    NGRAM_TOKENS = 3,
    MOST_NGRAM_HEADS = 64,
};

// Head h of an n-gram takes row offsets[h] + (xor of each token times its multiplier) % sizes[h].
typedef struct NgramHash {
    int64_t multipliers[NGRAM_TOKENS];
    int64_t offsets[MOST_NGRAM_HEADS];
    int64_t sizes[MOST_NGRAM_HEADS];
} NgramHash;

Loader loader_open(const Checkpoint *checkpoint, const Config *config, Quirks quirks, Backend *backend,
                   Error *error);

// The rows of a matrix, or 0 if the file has none in that role.
int loader_row_count(const Loader *loader, const TensorRole *role);

// The back end owns all that these return.
const Matrix *load_matrix(Loader *loader, const TensorRole *role, int rows, int columns);
// Takes the bias that the file has. It is an error to have none only if `needs_bias`.
Linear load_linear(Loader *loader, const TensorRole *role, int rows, int columns, bool needs_bias);
Norm load_norm(Loader *loader, const TensorRole *role, int length);
Norm load_weightless_norm(Loader *loader, int length);
float load_number(Loader *loader, const TensorRole *role);
const Vector *load_vector(Loader *loader, const TensorRole *role, int length);
const Vector *load_taps(Loader *loader, const TensorRole *role, int channels);
// A tensor of `count` x rows x columns, as `count` vectors.
void load_planes(Loader *loader, const TensorRole *role, int count, int rows, int columns,
                 const Vector **planes);
Experts load_experts(Loader *loader);
// If they stream, this lets the layer before guess them, by scoring its own experts' input in this way.
void experts_set_router(Experts experts, const Matrix *router, Norm norm);
Routing *load_routing(Loader *loader);
// The configuration's, with the divisors that the file may have for it; or any other, as it is.
Rope load_rope(Loader *loader);
Rope load_plain_rope(Loader *loader, const Rotary *rotary);
Rows *load_rows(Loader *loader, RowsKind kind, int width);

// The tensors named `stem`, a number from 0 and `ending`, one below the other; or else the one with no
// number. A model has at most one table.
DiskTable load_disk_table(Loader *loader, const char *stem, const char *ending, int columns);
DiskTable load_ngram_table(Loader *loader, int row_size);
NgramHash load_ngram_hash(Loader *loader, int heads, int64_t table_rows);

// These stay on the host, and the caller frees them: a copy of a matrix's data, and room for all of
// `outputs`.
Weights load_host_matrix(Loader *loader, const TensorRole *role, int rows, int columns);
float *load_host_outputs(Loader *loader, const Rows *outputs);
