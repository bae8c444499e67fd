#include "models/gemma.h"

#include <math.h>
#include <string.h>

// ---- Running ----

void gemma_scale_embedding(const Stream *stream) {
    TransformOp scale = transform_of(stream->hidden, stream->hidden);
    scale.output_scale = sqrtf((float)stream->config->hidden_size);
    stream->backend->ops->transform(stream->backend, &scale);
}

void gemma_cap_logits(const GemmaConfig *own, const Stream *stream, Rows *logits) {
    if (own->logit_cap > 0) {
        TransformOp cap = transform_of(logits, logits);
        cap.input_scale = 1 / own->logit_cap;
        cap.activation = ACTIVATION_TANH;
        cap.output_scale = own->logit_cap;
        stream->backend->ops->transform(stream->backend, &cap);
    }
}

void gemma_join(const GemmaRows *rows, const Stream *stream, Norm norm, float scale) {
    TransformOp join = transform_of(rows->branch, stream->hidden);
    join.norm = norm;
    join.addend.rows = stream->hidden;
    join.output_scale = scale;
    stream->backend->ops->transform(stream->backend, &join);
}

void gemma_attention_run(const GemmaAttention *attention, const GemmaRows *rows, const Stream *stream,
                         Store *pages) {
    Backend *backend = stream->backend;
    const Attention *block = &attention->block;
    int window = attention->memory->window;
    Heads global = {stream->rope, stream->query, stream->key, stream->value, stream->attended};
    const Heads *heads = window > 0 ? &rows->local : &global;
    const Rows *key = block->key.matrix ? heads->key : NULL;
    MatmulOp inputs = {
        .input = stream->hidden,
        .norm = block->norm,
        .mode = MATMUL_STORE,
        .part_count = 1 + (block->key.matrix != NULL) + (block->value.matrix != NULL),
        .parts = {projection_of(block->query, heads->query), projection_of(block->key, heads->key),
                  projection_of(block->value, heads->value)},
    };
    AttentionOp attend = {
        .shape = attention->memory->attention,
        .query = heads->query,
        .key = key,
        .value = block->value.matrix ? heads->value : key,
        .query_norm = block->query_norm,
        .key_norm = block->key_norm,
        .value_norm = attention->value_norm,
        .rope = heads->rope,
        .scale = block->score_scale,
        .window = window,
        .ring_pages = ring_page_count(backend, window),
        .pages = pages,
        .output = heads->attended,
    };
    backend->ops->matmul(backend, &inputs);
    backend->ops->attention(backend, &attend);
    stream_project(stream, block->output, heads->attended, rows->branch);
    gemma_join(rows, stream, attention->post_norm, 1);
}

void gemma_feed_forward_run(const GemmaFeedForward *feed_forward, const GemmaRows *rows, const Stream *stream,
                            Rows *activated) {
    gated_unit_activate(&feed_forward->unit, stream, feed_forward->norm, ACTIVATION_GELU_TANH, activated);
    stream_project(stream, feed_forward->unit.down, activated, rows->branch);
}

// ---- Loading ----

static const TensorRole ROLE_POST_MIXER_NORM = {"post_attention_layernorm", .gguf = "post_attention_norm",
                                                .values = VALUES_CENTRED};
static const TensorRole ROLE_PRE_FEED_FORWARD_NORM = {"pre_feedforward_layernorm", .gguf = "ffn_norm",
                                                      .values = VALUES_CENTRED};
static const TensorRole ROLE_POST_FEED_FORWARD_NORM = {"post_feedforward_layernorm", .gguf = "post_ffw_norm",
                                                       .values = VALUES_CENTRED};

GemmaRows gemma_rows_load(Loader *loader, const GemmaConfig *own) {
    int query_width = own->local.heads * own->local.head_size;
    int key_width = own->local.kv_heads * own->local.head_size;
    GemmaRows rows = {.local.rope = load_plain_rope(loader, &own->local_rotary)};
    rows.local.query = load_rows(loader, ROWS_VALUES, query_width);
    rows.local.key = load_rows(loader, ROWS_VALUES, key_width);
    rows.local.value = load_rows(loader, ROWS_VALUES, key_width);
    rows.local.attended = load_rows(loader, ROWS_OPERAND, query_width);
    rows.branch = load_rows(loader, ROWS_VALUES, loader->config->hidden_size);
    return rows;
}

static void load_keys_and_values(Loader *loader, const GemmaConfig *own, const LayerMemory *memory,
                                 Attention *block) {
    const Config *config = loader->config;
    int width = memory->attention.kv_heads * memory->attention.head_size;
    block->key = load_linear(loader, &ROLE_KEY, width, config->hidden_size, config->attention_bias);
    block->key_norm = load_norm(loader, &ROLE_KEY_NORM, memory->attention.head_size);
    bool keys_may_serve = own->keys_may_be_values && memory->window == 0;
    if (!keys_may_serve || loader_row_count(loader, &ROLE_VALUE) > 0) {
        block->value = load_linear(loader, &ROLE_VALUE, width, config->hidden_size, config->attention_bias);
    }
}

GemmaAttention gemma_attention_load(Loader *loader, const GemmaConfig *own) {
    const Config *config = loader->config;
    const LayerMemory *memory = &config->layers[loader->layer];
    int hidden = config->hidden_size;
    int width = memory->attention.heads * memory->attention.head_size;
    Attention block = {.norm = load_norm(loader, &ROLE_MIXER_NORM, hidden), .score_scale = own->score_scale};
    block.query = load_linear(loader, &ROLE_QUERY, width, hidden, config->attention_bias);
    block.query_norm = load_norm(loader, &ROLE_QUERY_NORM, memory->attention.head_size);
    if (memory->kind != STORE_BORROWED) {
        load_keys_and_values(loader, own, memory, &block);
    }
    block.output = load_linear(loader, &ROLE_ATTENTION_OUTPUT, hidden, width, config->attention_bias);
    return (GemmaAttention){
        .memory = memory,
        .block = block,
        .post_norm = load_norm(loader, &ROLE_POST_MIXER_NORM, hidden),
    };
}

GemmaFeedForward gemma_feed_forward_load(Loader *loader, int width) {
    int hidden = loader->config->hidden_size;
    GemmaFeedForward feed_forward = {.norm = load_norm(loader, &ROLE_PRE_FEED_FORWARD_NORM, hidden)};
    feed_forward.unit = gated_unit_load(loader, &ROLES_DENSE_UNIT, width);
    feed_forward.post_norm = load_norm(loader, &ROLE_POST_FEED_FORWARD_NORM, hidden);
    return feed_forward;
}

// ---- Settings ----

// What transformers assumes. The configurations of the models that see pictures leave most of it out.
static const Default DEFAULTS[] = {
    {"num_attention_heads", 8}, {"num_key_value_heads", 4},
    {"head_dim", 256},          {"max_position_embeddings", 131072},
    {"rope_theta", 1e6},        {"query_pre_attn_scalar", 256},
    {"sliding_window", 4096},   {0},
};

static void refuse_other_arithmetic(Settings *settings) {
    static const char GELU[] = "gelu_pytorch_tanh";
    Key activation = KEY("hidden_activation", NULL);
    if (strcmp(settings_text_or(settings, activation, GELU), GELU) != 0) {
        settings_refuse(settings, activation, ERROR_UNSUPPORTED, "is not %s, which Dunlin runs here", GELU);
    }
    Key cap = KEY("attn_logit_softcapping", NULL);
    if (settings_has(settings, cap)) {
        settings_refuse(settings, cap, ERROR_UNSUPPORTED, "caps attention's scores, which Dunlin cannot do");
    }
    Key local_scaling = KEY("rope_parameters.sliding_attention.rope_type", NULL);
    if (strcmp(settings_text_or(settings, local_scaling, "default"), "default") != 0) {
        settings_refuse(settings, local_scaling, ERROR_UNSUPPORTED,
                        "scales the windows, which Dunlin cannot do");
    }
}

// The layers are listed, or else every so many sees all of the past. A GGUF file need not have a window.
static void read_windows(Settings *settings, Config *config) {
    static const char *const KINDS[] = {"full_attention", "sliding_attention", NULL};
    Key list = KEY("layer_types", "attention.sliding_window_pattern");
    int window =
        settings_integer_or(settings, KEY("sliding_window", "attention.sliding_window"), 0, 1, MAX_CONTEXT);
    int slides[MODEL_MAX_LAYERS] = {0};
    if (settings_is_list(settings, list)) {
        settings_choices(settings, list, KINDS, slides, config->layer_count);
    } else {
        int period =
            settings_integer_or(settings, KEY("sliding_window_pattern", list.gguf), 6, 1, MODEL_MAX_LAYERS);
        for (int layer = 0; layer < config->layer_count; layer++) {
            slides[layer] = (layer + 1) % period != 0;
        }
    }
    for (int layer = 0; layer < config->layer_count; layer++) {
        if (slides[layer] && window > 0) {
            config->layers[layer] = (LayerMemory){.kind = STORE_RING, .window = window};
        }
    }
}

void gemma_configure(Settings *settings, Config *config, GemmaConfig *own) {
    settings->defaults = DEFAULTS;
    settings->head_may_be_tied = settings_flag_or(settings, KEY("tie_word_embeddings", NULL), true);
    refuse_other_arithmetic(settings);
    config_read_body(settings, config);
    read_windows(settings, config);
    config->attention_bias = settings_flag_or(settings, KEY("attention_bias", NULL), false);
    Key cap = KEY("final_logit_softcapping", "final_logit_softcapping");
    own->logit_cap = (float)settings_number_or(settings, cap, 0, 0, 1e6);
}

void gemma_set_heads(Settings *settings, AttentionShape local, AttentionShape global, Config *config,
                     GemmaConfig *own) {
    config->attention = global;
    own->local = local;
    for (LayerMemory *layer = config->layers; layer < config->layers + config->layer_count; layer++) {
        layer->attention = layer->window > 0 ? local : global;
    }
    double theta = rotary_read_theta(settings, KEY("rope_local_base_freq", "rope.freq_base_swa"), 1e4);
    theta = rotary_read_theta(settings, KEY("rope_parameters.sliding_attention.rope_theta", NULL), theta);
    own->local_rotary = rotary_plain(local.head_size / 2, theta);
}
