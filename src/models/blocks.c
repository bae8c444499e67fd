#include "models/blocks.h"

#include <math.h>

static int attended_width(const Config *config) {
    return config->attention.heads * config->attention.head_size;
}

static int query_width(const Config *config) {
    return attended_width(config) * (config->attention_gate ? 2 : 1);
}

static int key_width(const Config *config) {
    return config->attention.kv_heads * config->attention.head_size;
}

static Projection project(Linear linear, Rows *output) {
    return (Projection){linear.matrix, linear.bias, output};
}

Stream stream_load(Loader *loader) {
    const Config *config = loader->config;
    Stream stream = {.backend = loader->backend, .config = config, .rope = load_rope(loader)};
    stream.hidden = load_rows(loader, ROWS_VALUES, config->hidden_size);
    stream.query = load_rows(loader, ROWS_VALUES, query_width(config));
    stream.key = load_rows(loader, ROWS_VALUES, key_width(config));
    stream.value = load_rows(loader, ROWS_VALUES, key_width(config));
    stream.attended = load_rows(loader, ROWS_OPERAND, attended_width(config));
    stream.activated = load_rows(loader, ROWS_OPERAND, config->feed_forward_size);
    return stream;
}

void stream_add(const Stream *stream, Linear linear, const Rows *input) {
    MatmulOp add = {
        .input = input,
        .mode = MATMUL_ADD,
        .part_count = 1,
        .parts = {project(linear, stream->hidden)},
    };
    stream->backend->ops->matmul(stream->backend, &add);
}

Attention attention_load(Loader *loader) {
    const Config *config = loader->config;
    int hidden = config->hidden_size;
    Attention attention = {.norm = load_norm(loader, ROLE_MIXER_NORM, hidden)};
    attention.query = load_linear(loader, ROLE_QUERY, query_width(config), hidden, config->attention_bias);
    attention.key = load_linear(loader, ROLE_KEY, key_width(config), hidden, config->attention_bias);
    attention.value = load_linear(loader, ROLE_VALUE, key_width(config), hidden, config->attention_bias);
    if (config->head_norms) {
        attention.query_norm = load_norm(loader, ROLE_QUERY_NORM, config->attention.head_size);
        attention.key_norm = load_norm(loader, ROLE_KEY_NORM, config->attention.head_size);
    }
    attention.output =
        load_linear(loader, ROLE_ATTENTION_OUTPUT, hidden, attended_width(config), config->output_bias);
    return attention;
}

void attention_run(const Attention *attention, const Stream *stream, Store *pages) {
    Backend *backend = stream->backend;
    const Config *config = stream->config;
    MatmulOp inputs = {
        .input = stream->hidden,
        .norm = attention->norm,
        .mode = MATMUL_STORE,
        .part_count = 3,
        .parts = {project(attention->query, stream->query), project(attention->key, stream->key),
                  project(attention->value, stream->value)},
    };
    AttentionOp attend = {
        .shape = config->attention,
        .query = stream->query,
        .key = stream->key,
        .value = stream->value,
        .query_norm = attention->query_norm,
        .key_norm = attention->key_norm,
        .rope = stream->rope,
        .scale = 1 / sqrtf((float)config->attention.head_size),
        .gated = config->attention_gate,
        .pages = pages,
        .output = stream->attended,
    };
    backend->ops->matmul(backend, &inputs);
    backend->ops->attention(backend, &attend);
    stream_add(stream, attention->output, stream->attended);
}

FeedForward feed_forward_load(Loader *loader) {
    int hidden = loader->config->hidden_size;
    int width = loader->config->feed_forward_size;
    bool biased = loader->config->feed_forward_bias;
    FeedForward feed_forward = {.norm = load_norm(loader, ROLE_FEED_FORWARD_NORM, hidden)};
    feed_forward.gate = load_linear(loader, ROLE_GATE, width, hidden, biased);
    feed_forward.up = load_linear(loader, ROLE_UP, width, hidden, biased);
    feed_forward.down = load_linear(loader, ROLE_DOWN, hidden, width, biased);
    return feed_forward;
}

void feed_forward_run(const FeedForward *feed_forward, const Stream *stream) {
    MatmulOp activate = {
        .input = stream->hidden,
        .norm = feed_forward->norm,
        .mode = MATMUL_GATE,
        .part_count = 2,
        .parts = {project(feed_forward->gate, stream->activated),
                  project(feed_forward->up, stream->activated)},
    };
    stream->backend->ops->matmul(stream->backend, &activate);
    stream_add(stream, feed_forward->down, stream->activated);
}
