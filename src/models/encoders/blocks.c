#include "models/encoders/blocks.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"

// ---- Loading

AttentionShape encoder_read_heads(Settings *settings, Key key, int hidden_size) {
    int count = settings_integer(settings, key, 1, MAX_HEADS);
    if (hidden_size % (8 * count) != 0 || hidden_size / count > 256) {
        settings_refuse(settings, key, ERROR_UNSUPPORTED, "must make heads of a multiple of 8, up to 256");
    }
    return (AttentionShape){count, count, hidden_size / count};
}

Activation encoder_read_activation(Settings *settings, const char *usual) {
    Key key = KEY("hidden_act", NULL);
    const char *name = settings_text_or(settings, key, usual);
    if (strcmp(name, "gelu_new") == 0 || strcmp(name, "gelu_pytorch_tanh") == 0) {
        return ACTIVATION_GELU_TANH;
    }
    if (strcmp(name, "gelu") != 0) {
        settings_refuse(settings, key, ERROR_UNSUPPORTED, "is \"%.40s\", and Dunlin runs only GELU here",
                        name);
    }
    return ACTIVATION_GELU;
}

static int attended_width(const EncoderShape *shape) {
    return shape->attention.heads * shape->attention.head_size;
}

static bool opens_in_matmul(const EncoderShape *shape) {
    return shape->activation == ACTIVATION_GELU_TANH || shape->activation == ACTIVATION_SILU;
}

EncoderStream encoder_stream_load(Source *source, EncoderShape shape) {
    EncoderStream stream = {.backend = source->backend, .shape = shape};
    stream.hidden = source_rows(source, ROWS_VALUES, shape.hidden_size);
    stream.normed = source_rows(source, ROWS_OPERAND, shape.hidden_size);
    stream.query = source_rows(source, ROWS_VALUES, attended_width(&shape));
    stream.key = source_rows(source, ROWS_VALUES, attended_width(&shape));
    stream.value = source_rows(source, ROWS_VALUES, attended_width(&shape));
    stream.attended = source_rows(source, ROWS_OPERAND, attended_width(&shape));
    if (!opens_in_matmul(&shape)) {
        stream.widened = source_rows(source, ROWS_VALUES, shape.feed_forward_size);
    }
    stream.activated = source_rows(source, ROWS_OPERAND, shape.feed_forward_size);
    return stream;
}

// Checkpoints that came from TensorFlow keep its words.
LayerNorm layer_norm_load(Source *source, const char *name, const EncoderShape *shape) {
    bool is_old = source_find(source, name, "gamma") != NULL;
    LayerNorm norm = {.norm.epsilon = shape->epsilon};
    norm.norm.weight = source_vector(source, name, is_old ? "gamma" : "weight", shape->hidden_size);
    norm.bias = source_vector(source, name, is_old ? "beta" : "bias", shape->hidden_size);
    return norm;
}

EncoderLayer encoder_layer_load(Source *source, const EncoderNames *names, const EncoderShape *shape) {
    int hidden = shape->hidden_size;
    const char *const input_names[] = {names->query, names->key, names->value};
    Linear inputs[COUNT_OF(input_names)] = {0};
    int joined = names->key == NULL ? COUNT_OF(inputs) : 1;
    for (int part = 0; part < (int)COUNT_OF(inputs); part += joined) {
        source_linears(source, input_names[part], attended_width(shape), hidden, inputs + part, joined);
    }
    EncoderLayer layer = {.query = inputs[0], .key = inputs[1], .value = inputs[2]};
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

void encoder_attend(const EncoderLayer *layer, const EncoderStream *stream, const Rows *input) {
    Backend *backend = stream->backend;
    MatmulOp inputs = {
        .input = input,
        .mode = MATMUL_STORE,
        .part_count = 3,
        .parts = {projection_of(layer->query, stream->query), projection_of(layer->key, stream->key),
                  projection_of(layer->value, stream->value)},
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
    linear_run(backend, layer->output, stream->attended, MATMUL_ADD, stream->hidden);
}

void encoder_feed_forward(const EncoderLayer *layer, const EncoderStream *stream, const Rows *input) {
    Backend *backend = stream->backend;
    if (opens_in_matmul(&stream->shape)) {
        MatmulOp open = {.input = input,
                         .mode = MATMUL_OPEN,
                         .activation = stream->shape.activation,
                         .part_count = 1,
                         .parts = {projection_of(layer->up, stream->activated)}};
        backend->ops->matmul(backend, &open);
    } else {
        TransformOp activate = transform_of(stream->widened, stream->activated);
        activate.activation = stream->shape.activation;
        linear_run(backend, layer->up, input, MATMUL_STORE, stream->widened);
        backend->ops->transform(backend, &activate);
    }
    linear_run(backend, layer->down, stream->activated, MATMUL_ADD, stream->hidden);
}

void encoder_layer_run(const EncoderLayer *layer, const EncoderStream *stream) {
    layer_norm_run(&layer->attention_norm, stream, stream->normed);
    encoder_attend(layer, stream, stream->normed);
    layer_norm_run(&layer->feed_forward_norm, stream, stream->normed);
    encoder_feed_forward(layer, stream, stream->normed);
}
