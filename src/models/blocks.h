// The blocks that families share. Each reads the residual stream through its norm and adds its result to it.
#pragma once

#include "models/loader.h"

// What the layers of a model share: the stream, and the rows that a block needs only while it runs.
typedef struct Stream {
    Backend *backend;
    const Config *config;
    const Step *step;        // while a model runs one
    const SideStores *sides; // a model's
    Rope rope;
    Rows *hidden;
    // Where the residual is several streams, a block reads these two in place of the hidden rows, and has no
    // norm. Both are NULL in any other model.
    Rows *operand;
    Rows *values;
    Selection *selection; // NULL unless attention is sparse
    Rows *query;
    Rows *key;
    Rows *value;
    Rows *attended;
    Rows *activated;
    // In a mixture of experts.
    Routing *routing;
    Rows *scores;
    Rows *shared;
    Rows *shared_score;
} Stream;

Stream stream_load(Loader *loader);

// What a block's matmuls read, and the same as ROWS_VALUES.
static inline const Rows *stream_input(const Stream *stream) {
    return stream->operand ? stream->operand : stream->hidden;
}

static inline const Rows *stream_values(const Stream *stream) {
    return stream->values ? stream->values : stream->hidden;
}

// The norm through which a block reads the stream, if this model's blocks have one.
Norm block_norm_load(Loader *loader, const TensorRole *role);

// output = linear(input)
void stream_project(const Stream *stream, Linear linear, const Rows *input, Rows *output);

// hidden += linear(input)
void stream_add(const Stream *stream, Linear linear, const Rows *input);

typedef struct Attention {
    Norm norm;
    Linear query;
    Linear key;
    Linear value;
    Norm query_norm;
    Norm key_norm;
    float score_scale; // 1 / sqrt(head size), unless a family changes it
    Linear output;
} Attention;

Attention attention_load(Loader *loader);
void attention_run(const Attention *attention, const Stream *stream, Store *pages);

typedef enum AttentionPart {
    ATTENTION_WRITES, // the rows' keys and values, and leaves the stream as it is
    ATTENTION_READS,  // where those are written already
    ATTENTION_WHOLE,
} AttentionPart;

void attention_run_part(const Attention *attention, const Stream *stream, Store *pages, AttentionPart part);

// down(activation(gate(x)) * up(x))
typedef struct GatedUnit {
    Linear gate;
    Linear up;
    Linear down;
} GatedUnit;

GatedUnit gated_unit_load(Loader *loader, const GatedRoles *roles, int width);

// output = activation(gate(x)) * up(x), x = norm(hidden)
void gated_unit_activate(const GatedUnit *unit, const Stream *stream, Norm norm, Activation activation,
                         Rows *output);

// One gated unit, or a mixture of experts as the configuration says. In a mixture the unit, if there is one,
// is the expert that all rows share.
typedef struct FeedForward {
    Norm norm;
    GatedUnit unit;
    const Matrix *router;
    const Matrix *shared_score;
    Experts experts;
} FeedForward;

FeedForward feed_forward_load(Loader *loader);
void feed_forward_run(const FeedForward *feed_forward, const Stream *stream);
