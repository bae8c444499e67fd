#include "models/encoders/blocks.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

// ---- Loading

typedef struct FullName {
    char text[192];
} FullName;

static FullName full_name(const Source *source, const char *name, const char *suffix) {
    FullName full;
    (void)snprintf(full.text, sizeof full.text, "%s%s.%s", source->prefix, name, suffix);
    return full;
}

static bool has(const Source *source, const char *name, const char *suffix) {
    return checkpoint_find(source->checkpoint, full_name(source, name, suffix).text) != NULL;
}

Weights source_table(Source *source, const char *name, int rows, int columns) {
    FullName full = full_name(source, name, "weight");
    const Weights *weights =
        source->failed ? NULL
                       : checkpoint_matrix(source->checkpoint, full.text, rows, columns, source->error);
    source->failed = weights == NULL;
    return weights != NULL ? *weights : (Weights){0};
}

static const Vector *take_vector(Source *source, const char *name, const char *suffix, int length) {
    FullName full = full_name(source, name, suffix);
    Backend *backend = source->backend;
    source->failed =
        source->failed || !checkpoint_matrix(source->checkpoint, full.text, 1, length, source->error);
    if (source->failed || backend == NULL) {
        return NULL;
    }
    float *values = checkpoint_floats(source->checkpoint, full.text, length, source->error);
    const Vector *vector =
        values != NULL ? backend->ops->create_vector(backend, values, length, source->error) : NULL;
    free(values);
    source->failed = vector == NULL;
    return vector;
}

Linear source_linear(Source *source, const char *name, int rows, int columns) {
    Linear linear = {0};
    Weights weights = source_table(source, name, rows, columns);
    if (!source->failed && source->backend != NULL) {
        linear.matrix = source->backend->ops->create_matrix(source->backend, &weights, NULL, source->error);
        source->failed = linear.matrix == NULL;
        checkpoint_release(source->checkpoint, &weights);
    }
    if (has(source, name, "bias")) {
        linear.bias = take_vector(source, name, "bias", rows);
    }
    return linear;
}

static Rows *take_rows(Source *source, RowsKind kind, int width) {
    if (source->failed || source->backend == NULL) {
        return NULL;
    }
    Rows *rows = source->backend->ops->create_rows(source->backend, kind, width, source->error);
    source->failed = rows == NULL;
    return rows;
}

static int attended_width(const EncoderShape *shape) {
    return shape->attention.heads * shape->attention.head_size;
}

EncoderStream encoder_stream_load(Source *source, EncoderShape shape) {
    EncoderStream stream = {.backend = source->backend, .shape = shape};
    stream.hidden = take_rows(source, ROWS_VALUES, shape.hidden_size);
    stream.query = take_rows(source, ROWS_VALUES, attended_width(&shape));
    stream.key = take_rows(source, ROWS_VALUES, attended_width(&shape));
    stream.value = take_rows(source, ROWS_VALUES, attended_width(&shape));
    stream.attended = take_rows(source, ROWS_OPERAND, attended_width(&shape));
    stream.widened = take_rows(source, ROWS_VALUES, shape.feed_forward_size);
    stream.activated = take_rows(source, ROWS_OPERAND, shape.feed_forward_size);
    return stream;
}

// Checkpoints that came from TensorFlow keep its words.
LayerNorm layer_norm_load(Source *source, const char *name, const EncoderShape *shape) {
    bool is_old = has(source, name, "gamma");
    LayerNorm norm = {.norm.epsilon = shape->epsilon};
    norm.norm.weight = take_vector(source, name, is_old ? "gamma" : "weight", shape->hidden_size);
    norm.bias = take_vector(source, name, is_old ? "beta" : "bias", shape->hidden_size);
    return norm;
}

EncoderLayer encoder_layer_load(Source *source, const EncoderNames *names, const EncoderShape *shape) {
    int hidden = shape->hidden_size;
    EncoderLayer layer = {.query = source_linear(source, names->query, attended_width(shape), hidden)};
    layer.key = source_linear(source, names->key, attended_width(shape), hidden);
    layer.value = source_linear(source, names->value, attended_width(shape), hidden);
    layer.output = source_linear(source, names->output, hidden, attended_width(shape));
    layer.attention_norm = layer_norm_load(source, names->attention_norm, shape);
    layer.up = source_linear(source, names->up, shape->feed_forward_size, hidden);
    layer.down = source_linear(source, names->down, hidden, shape->feed_forward_size);
    layer.feed_forward_norm = layer_norm_load(source, names->feed_forward_norm, shape);
    return layer;
}

// ---- Running

void layer_norm_run(const LayerNorm *norm, const EncoderStream *stream, Rows *output) {
    TransformOp op = transform_of(stream->hidden, output);
    op.norm = norm->norm;
    op.centres = true;
    op.bias = norm->bias;
    stream->backend->ops->transform(stream->backend, &op);
}

static void multiply(Backend *backend, Linear linear, const Rows *input, MatmulMode mode, Rows *output) {
    MatmulOp op = {
        .input = input, .mode = mode, .part_count = 1, .parts = {{linear.matrix, linear.bias, output}}};
    backend->ops->matmul(backend, &op);
}

void encoder_attend(const EncoderLayer *layer, const EncoderStream *stream, const Rows *input) {
    Backend *backend = stream->backend;
    MatmulOp inputs = {
        .input = input,
        .mode = MATMUL_STORE,
        .part_count = 3,
        .parts = {{layer->query.matrix, layer->query.bias, stream->query},
                  {layer->key.matrix, layer->key.bias, stream->key},
                  {layer->value.matrix, layer->value.bias, stream->value}},
    };
    AttentionOp attend = {
        .shape = stream->shape.attention,
        .query = stream->query,
        .key = stream->key,
        .value = stream->value,
        .rope = stream->rope,
        .scale = 1 / sqrtf((float)stream->shape.attention.head_size),
        .pages = stream->pages,
        .output = stream->attended,
    };
    backend->ops->matmul(backend, &inputs);
    backend->ops->attention(backend, &attend);
    multiply(backend, layer->output, stream->attended, MATMUL_ADD, stream->hidden);
}

void encoder_feed_forward(const EncoderLayer *layer, const EncoderStream *stream, const Rows *input) {
    Backend *backend = stream->backend;
    TransformOp activate = transform_of(stream->widened, stream->activated);
    activate.activation = stream->shape.activation;
    multiply(backend, layer->up, input, MATMUL_STORE, stream->widened);
    backend->ops->transform(backend, &activate);
    multiply(backend, layer->down, stream->activated, MATMUL_ADD, stream->hidden);
}
