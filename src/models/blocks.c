#include "models/blocks.h"

#include <math.h>

#include "models/cold_pages.h"

static int attended_width(const Config *config) {
    return config->attention.heads * config->attention.head_size;
}

static int query_width(const Config *config) {
    return attended_width(config) * (config->attention_gate ? 2 : 1);
}

static int key_width(const Config *config) {
    return config->attention.kv_heads * config->attention.head_size;
}

Stream stream_load(Loader *loader) {
    const Config *config = loader->config;
    Stream stream = {.backend = loader->backend, .config = config, .rope = load_rope(loader)};
    stream.hidden = load_rows(loader, ROWS_VALUES, config->hidden_size);
    stream.query = load_rows(loader, ROWS_VALUES, query_width(config));
    stream.key = load_rows(loader, ROWS_VALUES, key_width(config));
    stream.value = load_rows(loader, ROWS_VALUES, key_width(config));
    stream.attended = load_rows(loader, ROWS_OPERAND, attended_width(config));
    if (config->feed_forward_size > 0) {
        stream.activated = load_rows(loader, ROWS_OPERAND, config->feed_forward_size);
    }
    if (config->experts.count > 0) {
        stream.routing = load_routing(loader);
        stream.scores = load_rows(loader, ROWS_VALUES, config->experts.count);
    }
    if (config->experts.count > 0 && config->feed_forward_size > 0) {
        stream.shared = load_rows(loader, ROWS_VALUES, config->hidden_size);
        stream.shared_score = load_rows(loader, ROWS_VALUES, 1);
    }
    if (config->several_streams) {
        stream.operand = load_rows(loader, ROWS_OPERAND, config->hidden_size);
        stream.values = load_rows(loader, ROWS_VALUES, config->hidden_size);
    }
    if (config->block_budget > 0 && stream.backend && !loader->failed) {
        stream.selection =
            stream.backend->ops->create_selection(stream.backend, config->block_budget, loader->error);
        loader->failed = !stream.selection;
    }
    return stream;
}

Norm block_norm_load(Loader *loader, const TensorRole *role) {
    return loader->config->several_streams ? (Norm){0} : load_norm(loader, role, loader->config->hidden_size);
}

void stream_project(const Stream *stream, Linear linear, const Rows *input, Rows *output) {
    linear_run(stream->backend, linear, input, MATMUL_STORE, output);
}

void stream_add(const Stream *stream, Linear linear, const Rows *input) {
    linear_run(stream->backend, linear, input, MATMUL_ADD, stream->hidden);
}

Attention attention_load(Loader *loader) {
    const Config *config = loader->config;
    int hidden = config->hidden_size;
    Attention attention = {.norm = block_norm_load(loader, &ROLE_MIXER_NORM)};
    attention.query = load_linear(loader, &ROLE_QUERY, query_width(config), hidden, config->attention_bias);
    attention.key = load_linear(loader, &ROLE_KEY, key_width(config), hidden, config->attention_bias);
    attention.value = load_linear(loader, &ROLE_VALUE, key_width(config), hidden, config->attention_bias);
    if (config->head_norms) {
        attention.query_norm = load_norm(loader, &ROLE_QUERY_NORM, config->attention.head_size);
        attention.key_norm = load_norm(loader, &ROLE_KEY_NORM, config->attention.head_size);
    }
    attention.score_scale = 1 / sqrtf((float)config->attention.head_size);
    attention.output =
        load_linear(loader, &ROLE_ATTENTION_OUTPUT, hidden, attended_width(config), config->output_bias);
    return attention;
}

void attention_run_part(const Attention *attention, const Stream *stream, Store *pages, AttentionPart part) {
    Backend *backend = stream->backend;
    const Config *config = stream->config;
    bool reads = part != ATTENTION_WRITES;
    bool writes = part != ATTENTION_READS;
    MatmulOp inputs = {.input = stream_input(stream), .norm = attention->norm, .mode = MATMUL_STORE};
    if (reads) {
        inputs.parts[inputs.part_count++] = projection_of(attention->query, stream->query);
    }
    if (writes) {
        inputs.parts[inputs.part_count++] = projection_of(attention->key, stream->key);
        inputs.parts[inputs.part_count++] = projection_of(attention->value, stream->value);
    }
    AttentionOp attend = {
        .shape = config->attention,
        .query = reads ? stream->query : NULL,
        .key = writes ? stream->key : NULL,
        .value = writes ? stream->value : NULL,
        .query_norm = attention->query_norm,
        .key_norm = attention->key_norm,
        .rope = stream->rope,
        .scale = attention->score_scale,
        .gated = config->attention_gate,
        .selection = stream->selection,
        .pages = pages,
        .frames = stream->selection && stream->sides->cold ? cold_pages_frames(stream->sides->cold) : NULL,
        .output = reads ? stream->attended : NULL,
    };
    backend->ops->matmul(backend, &inputs);
    backend->ops->attention(backend, &attend);
    if (reads) {
        stream_add(stream, attention->output, stream->attended);
    }
}

void attention_run(const Attention *attention, const Stream *stream, Store *pages) {
    attention_run_part(attention, stream, pages, ATTENTION_WHOLE);
}

GatedUnit gated_unit_load(Loader *loader, const GatedRoles *roles, int width) {
    int hidden = loader->config->hidden_size;
    bool biased = loader->config->feed_forward_bias;
    GatedUnit unit = {.gate = load_linear(loader, &roles->gate, width, hidden, biased)};
    unit.up = load_linear(loader, &roles->up, width, hidden, biased);
    unit.down = load_linear(loader, &roles->down, hidden, width, biased);
    return unit;
}

void gated_unit_activate(const GatedUnit *unit, const Stream *stream, Norm norm, Activation activation,
                         Rows *output) {
    MatmulOp op = {
        .input = stream_input(stream),
        .norm = norm,
        .mode = MATMUL_GATE,
        .activation = activation,
        .part_count = 2,
        .parts = {projection_of(unit->gate, output), projection_of(unit->up, output)},
    };
    stream->backend->ops->matmul(stream->backend, &op);
}

FeedForward feed_forward_load(Loader *loader) {
    const Config *config = loader->config;
    int hidden = config->hidden_size;
    FeedForward feed_forward = {.norm = block_norm_load(loader, &ROLE_FEED_FORWARD_NORM)};
    if (config->experts.count == 0) {
        feed_forward.unit = gated_unit_load(loader, &ROLES_DENSE_UNIT, config->feed_forward_size);
        return feed_forward;
    }
    feed_forward.router = load_matrix(loader, &ROLE_ROUTER, config->experts.count, hidden);
    feed_forward.experts = load_experts(loader);
    experts_set_router(feed_forward.experts, feed_forward.router, feed_forward.norm);
    if (config->feed_forward_size > 0) {
        feed_forward.shared_score = load_matrix(loader, &ROLE_SHARED_SCORE, 1, hidden);
        feed_forward.unit = gated_unit_load(loader, &ROLES_SHARED_UNIT, config->feed_forward_size);
    }
    return feed_forward;
}

static void mixture_run(const FeedForward *feed_forward, const Stream *stream) {
    Backend *backend = stream->backend;
    MatmulOp score = {
        .input = stream_input(stream),
        .norm = feed_forward->norm,
        .mode = MATMUL_STORE,
        .part_count = stream->shared ? 2 : 1,
        .parts = {{.matrix = feed_forward->router, .output = stream->scores},
                  {.matrix = feed_forward->shared_score, .output = stream->shared_score}},
    };
    ExpertsOp mix = {
        .routing = stream->routing,
        .input = stream_values(stream),
        .norm = feed_forward->norm,
        .scores = stream->scores,
        .activation = ACTIVATION_SILU,
        .gate = feed_forward->experts.gate,
        .up = feed_forward->experts.up,
        .down = feed_forward->experts.down,
        .shared = stream->shared,
        .shared_score = stream->shared_score,
        .output = stream->hidden,
    };
    backend->ops->matmul(backend, &score);
    if (stream->shared) {
        gated_unit_activate(&feed_forward->unit, stream, feed_forward->norm, ACTIVATION_SILU,
                            stream->activated);
        stream_project(stream, feed_forward->unit.down, stream->activated, stream->shared);
    }
    backend->ops->experts(backend, &mix);
}

void feed_forward_run(const FeedForward *feed_forward, const Stream *stream) {
    if (feed_forward->router) {
        mixture_run(feed_forward, stream);
        return;
    }
    gated_unit_activate(&feed_forward->unit, stream, feed_forward->norm, ACTIVATION_SILU, stream->activated);
    stream_add(stream, feed_forward->unit.down, stream->activated);
}
