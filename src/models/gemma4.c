// Gemma 4. Beside Gemma 3 it norms its values, has wider heads in the layers that see all of the past, and
// scales each layer's output. The 26B has experts beside its feed-forward block. In the E2B and E4B each
// layer gets an input of its own from the token, and the last layers attend over the keys and values of
// earlier ones.
//
//     x = e = sqrt(hidden size) * embedding
//     x += norm(attention(norm(x)))
//     x += norm(feed_forward(norm(x)))  or  norm(norm(feed_forward(norm(x))) + norm(experts(norm(x))))
//     x += norm(output(gelu(gate(x)) * own input)),  own input = (norm(projection_of(e)) + own embedding) /
//     sqrt(2) x *= scale
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "models/family.h"
#include "models/gemma.h"

typedef struct Mixture {
    Norm router_norm;
    const Matrix *router;
    const Vector *scales;
    Norm norm;
    Experts experts;
    Norm post_norm;
    Norm dense_post_norm; // of the feed-forward block beside it
} Mixture;

// How a layer takes in its own input.
typedef struct Intake {
    Linear gate;
    Linear output;
    Norm post_norm;
} Intake;

// What makes the layers' own inputs. The first two rows hold those of all layers, side by side.
typedef struct OwnInputs {
    const Matrix *embedding;
    Linear projection;
    Norm norm;
    Rows *embedded;
    Rows *projected;
    Rows *input;
    Rows *gate;
    Rows *gated;
} OwnInputs;

typedef struct Layer {
    GemmaAttention attention;
    GemmaFeedForward feed_forward;
    bool is_wide;
    Mixture mixture;
    Intake intake;
    float scale;
} Layer;

typedef struct Gemma4 {
    GemmaConfig config;
    bool borrowers_are_wide; // a layer that reads another's keys has twice the feed-forward size
    int own_input_size;      // of the input that each layer gets from the token; 0 if there is none

    GemmaRows rows;
    Rows *wide_activated;
    OwnInputs own;
    Layer layers[MODEL_MAX_LAYERS];
} Gemma4;

// ---- Running ----

static void transform(const Stream *stream, TransformOp op) {
    stream->backend->ops->transform(stream->backend, &op);
}

static void begin(const void *memory, const Stream *stream) {
    const OwnInputs *own = &((const Gemma4 *)memory)->own;
    gemma_scale_embedding(stream);
    if (own->embedding) {
        stream->backend->ops->embed(stream->backend, own->embedding, own->embedded);
        TransformOp scale = transform_of(own->embedded, own->embedded);
        scale.output_scale = sqrtf((float)own->input->width);
        transform(stream, scale);
        stream_project(stream, own->projection, stream->hidden, own->projected);
    }
}

// branch = dense_post_norm(branch) + post_norm(experts(norm(hidden)))
static void mixture_run(const Mixture *mixture, Rows *branch, const Stream *stream) {
    Backend *backend = stream->backend;
    Rows *mixed = stream->shared;
    MatmulOp score = {
        .input = stream->hidden,
        .norm = mixture->router_norm,
        .mode = MATMUL_STORE,
        .part_count = 1,
        .parts = {{.matrix = mixture->router, .output = stream->scores}},
    };
    TransformOp clear = transform_of(stream->hidden, mixed);
    clear.output_scale = 0;
    ExpertsOp mix = {
        .routing = stream->routing,
        .input = stream->hidden,
        .norm = mixture->norm,
        .scores = stream->scores,
        .scales = mixture->scales,
        .activation = ACTIVATION_GELU_TANH,
        .gate = mixture->experts.gate,
        .up = mixture->experts.up,
        .down = mixture->experts.down,
        .output = mixed,
    };
    TransformOp dense = transform_of(branch, branch);
    dense.norm = mixture->dense_post_norm;
    TransformOp both = transform_of(mixed, branch);
    both.norm = mixture->post_norm;
    both.addend.rows = branch;

    backend->ops->matmul(backend, &score);
    transform(stream, clear);
    backend->ops->experts(backend, &mix);
    transform(stream, dense);
    transform(stream, both);
}

// branch = output(gelu(gate(hidden)) * the layer's own input)
static void intake_run(const Intake *intake, int index, const OwnInputs *own, Rows *branch,
                       const Stream *stream) {
    int width = own->input->width;
    TransformOp blend = transform_of(own->input, own->input);
    blend.input = (Columns){own->projected, index * width};
    blend.input_scale = 1 / sqrtf((float)stream->config->hidden_size);
    blend.norm = own->norm;
    blend.addend = (Columns){own->embedded, index * width};
    blend.output_scale = (float)M_SQRT1_2;
    TransformOp open = transform_of(own->gate, own->gated);
    open.activation = ACTIVATION_GELU_TANH;
    open.factor.rows = own->input;

    transform(stream, blend);
    stream_project(stream, intake->gate, stream->hidden, own->gate);
    transform(stream, open);
    stream_project(stream, intake->output, own->gated, branch);
}

static void run_layer(const void *memory, int index, const Stream *stream, Store *pages) {
    const Gemma4 *gemma = memory;
    const GemmaRows *rows = &gemma->rows;
    const Layer *layer = &gemma->layers[index];
    gemma_attention_run(&layer->attention, rows, stream, pages);
    gemma_feed_forward_run(&layer->feed_forward, rows, stream,
                           layer->is_wide ? gemma->wide_activated : stream->activated);
    if (layer->mixture.router) {
        mixture_run(&layer->mixture, rows->branch, stream);
    }
    gemma_join(rows, stream, layer->feed_forward.post_norm, gemma->own.embedding ? 1 : layer->scale);
    if (gemma->own.embedding) {
        intake_run(&layer->intake, index, &gemma->own, rows->branch, stream);
        gemma_join(rows, stream, layer->intake.post_norm, layer->scale);
    }
}

static void adjust_logits(const void *memory, const Stream *stream, Rows *logits) {
    const Gemma4 *gemma = memory;
    gemma_cap_logits(&gemma->config, stream, logits);
}

// ---- Loading ----

static const TensorRole ROLE_GEMMA_ROUTER_NORM = {"router.scale", .gguf = "ffn_gate_inp.scale", .bare = true,
                                                  .values = VALUES_WIDENED};
static const TensorRole ROLE_GEMMA_ROUTER = {"router.proj", .gguf = "ffn_gate_inp"};
static const TensorRole ROLE_EXPERT_SCALES = {"router.per_expert_scale", .gguf = "ffn_down_exps.scale",
                                              .bare = true};
static const TensorRole ROLE_PRE_EXPERTS_NORM = {"pre_feedforward_layernorm_2", .gguf = "pre_ffw_norm_2"};
static const TensorRole ROLE_POST_EXPERTS_NORM = {"post_feedforward_layernorm_2", .gguf = "post_ffw_norm_2"};
static const TensorRole ROLE_POST_DENSE_NORM = {"post_feedforward_layernorm_1", .gguf = "post_ffw_norm_1"};

static const TensorRole ROLE_OWN_EMBEDDING = {"embed_tokens_per_layer", .gguf = "per_layer_token_embd",
                                              .outside_layers = true, .is_table = true};
static const TensorRole ROLE_OWN_PROJECTION = {"per_layer_model_projection", .gguf = "per_layer_model_proj",
                                               .outside_layers = true};
static const TensorRole ROLE_OWN_NORM = {"per_layer_projection_norm", .gguf = "per_layer_proj_norm",
                                         .outside_layers = true};
static const TensorRole ROLE_INTAKE_GATE = {"per_layer_input_gate", .gguf = "inp_gate"};
static const TensorRole ROLE_INTAKE_OUTPUT = {"per_layer_projection", .gguf = "proj"};
static const TensorRole ROLE_POST_INTAKE_NORM = {"post_per_layer_input_norm", .gguf = "post_norm"};
static const TensorRole ROLE_LAYER_SCALE = {"layer_scalar", .gguf = "layer_output_scale.weight",
                                            .bare = true};

static Mixture mixture_load(Loader *loader) {
    ExpertShape shape = loader->config->experts;
    Mixture mixture = {.router_norm = load_norm(loader, &ROLE_GEMMA_ROUTER_NORM, shape.hidden_size)};
    mixture.router = load_matrix(loader, &ROLE_GEMMA_ROUTER, shape.count, shape.hidden_size);
    mixture.scales = load_vector(loader, &ROLE_EXPERT_SCALES, shape.count);
    mixture.norm = load_norm(loader, &ROLE_PRE_EXPERTS_NORM, shape.hidden_size);
    mixture.experts = load_experts(loader);
    experts_set_router(mixture.experts, mixture.router, mixture.router_norm);
    mixture.post_norm = load_norm(loader, &ROLE_POST_EXPERTS_NORM, shape.hidden_size);
    mixture.dense_post_norm = load_norm(loader, &ROLE_POST_DENSE_NORM, shape.hidden_size);
    return mixture;
}

static Intake intake_load(Loader *loader, int width) {
    int hidden = loader->config->hidden_size;
    Intake intake = {.gate.matrix = load_matrix(loader, &ROLE_INTAKE_GATE, width, hidden)};
    intake.output.matrix = load_matrix(loader, &ROLE_INTAKE_OUTPUT, hidden, width);
    intake.post_norm = load_norm(loader, &ROLE_POST_INTAKE_NORM, hidden);
    return intake;
}

static OwnInputs own_inputs_load(Loader *loader, int width) {
    const Config *config = loader->config;
    int all = config->layer_count * width;
    OwnInputs own = {.embedding = load_matrix(loader, &ROLE_OWN_EMBEDDING, config->vocabulary, all)};
    own.projection.matrix = load_matrix(loader, &ROLE_OWN_PROJECTION, all, config->hidden_size);
    own.norm = load_norm(loader, &ROLE_OWN_NORM, width);
    own.embedded = load_rows(loader, ROWS_VALUES, all);
    own.projected = load_rows(loader, ROWS_VALUES, all);
    own.input = load_rows(loader, ROWS_VALUES, width);
    own.gate = load_rows(loader, ROWS_VALUES, width);
    own.gated = load_rows(loader, ROWS_OPERAND, width);
    return own;
}

static Layer layer_load(Loader *loader, const Gemma4 *gemma) {
    const Config *config = loader->config;
    const LayerMemory *memory = &config->layers[loader->layer];
    Layer layer = {.attention = gemma_attention_load(loader, &gemma->config)};
    if (memory->kind != STORE_BORROWED) {
        layer.attention.value_norm = load_weightless_norm(loader, memory->attention.head_size);
    }
    layer.is_wide = gemma->borrowers_are_wide && memory->kind == STORE_BORROWED;
    layer.feed_forward = gemma_feed_forward_load(loader, config->feed_forward_size * (layer.is_wide ? 2 : 1));
    if (config->experts.count > 0) {
        layer.mixture = mixture_load(loader);
    }
    if (gemma->own_input_size > 0) {
        layer.intake = intake_load(loader, gemma->own_input_size);
    }
    layer.scale = load_number(loader, &ROLE_LAYER_SCALE);
    return layer;
}

static void load(Loader *loader, void *memory) {
    Gemma4 *gemma = memory;
    const Config *config = loader->config;
    for (loader->layer = 0; loader->layer < config->layer_count; loader->layer++) {
        gemma->layers[loader->layer] = layer_load(loader, gemma);
    }
    gemma->rows = gemma_rows_load(loader, &gemma->config);
    if (gemma->borrowers_are_wide) {
        gemma->wide_activated = load_rows(loader, ROWS_OPERAND, 2 * config->feed_forward_size);
    }
    if (gemma->own_input_size > 0) {
        gemma->own = own_inputs_load(loader, gemma->own_input_size);
    }
}

// ---- Settings ----

// The last layer before `end` that has a window, or that has none; -1 if there is no such layer.
static int last_of_kind(const Config *config, int end, bool windowed) {
    int layer = end - 1;
    while (layer >= 0 && (config->layers[layer].window > 0) != windowed) {
        layer--;
    }
    return layer;
}

// config.json has had two ways to set the global layers apart. GGUF lists the key heads of every layer.
static void read_heads(Settings *settings, Config *config, Gemma4 *gemma) {
    int last = config->layer_count - 1;
    char own_kv_heads[64];
    char own_size[64];
    snprintf(own_kv_heads, sizeof own_kv_heads, "per_layer_config.%d.num_key_value_heads", last);
    snprintf(own_size, sizeof own_size, "per_layer_config.%d.head_dim", last);
    Key kv_heads = KEY("num_key_value_heads", "attention.head_count_kv");
    Key local_size = KEY("head_dim", "attention.key_length_swa");
    bool is_by_layer = settings_has(settings, KEY("per_layer_config", NULL));
    Key global_kv_heads = KEY(is_by_layer ? own_kv_heads : "num_global_key_value_heads", NULL);
    Key global_size = KEY(is_by_layer ? own_size : "global_head_dim", "attention.key_length");

    int counts[MODEL_MAX_LAYERS];
    settings_for_layers(settings, kv_heads, MAX_HEADS, counts, config->layer_count);
    int windowed = last_of_kind(config, config->layer_count, true);
    AttentionShape local = {.kv_heads = counts[windowed >= 0 ? windowed : last]};
    AttentionShape global = {.kv_heads = counts[last]};
    if (is_by_layer || gemma->config.keys_may_be_values) {
        global.kv_heads = settings_integer_or(settings, global_kv_heads, global.kv_heads, 1, MAX_HEADS);
    }
    Key heads = KEY("num_attention_heads", "attention.head_count");
    local.heads = config_read_grouped_heads(settings, heads, local.kv_heads);
    global.heads = config_read_grouped_heads(settings, heads, global.kv_heads);
    local.head_size = config_read_head_size(settings, local_size, 256);
    global.head_size = config_read_head_size(settings, global_size, is_by_layer ? local.head_size : 512);
    gemma_set_heads(settings, local, global, config, &gemma->config);
}

// Each of the last layers reads the last store of its own kind.
static void read_borrowers(Settings *settings, Config *config) {
    Key key = KEY("num_kv_shared_layers", "attention.shared_kv_layers");
    int first = config->layer_count - settings_integer_or(settings, key, 0, 0, config->layer_count - 1);
    for (LayerMemory *layer = config->layers + first; layer < config->layers + config->layer_count; layer++) {
        layer->kind = STORE_BORROWED;
        layer->lender = last_of_kind(config, first, layer->window > 0);
        if (layer->lender < 0) {
            settings_refuse(settings, key, ERROR_INVALID, "leaves a kind of layer with no keys to read");
        }
    }
}

// GGUF lists each layer's width, where config.json has a flag.
static void read_widths(Settings *settings, Config *config, Gemma4 *gemma) {
    Key key = KEY("intermediate_size", "feed_forward_length");
    int widths[MODEL_MAX_LAYERS];
    settings_for_layers(settings, key, MAX_WIDTH, widths, config->layer_count);
    config->feed_forward_size = config_check_width(settings, key, widths[0]);
    gemma->borrowers_are_wide = settings_flag_or(settings, KEY("use_double_wide_mlp", NULL),
                                                 widths[config->layer_count - 1] != widths[0]);

    Key own = KEY("hidden_size_per_layer_input", "embedding_length_per_layer_input");
    int most = MAX_WIDTH / config->layer_count;
    gemma->own_input_size = config_check_width(settings, own, settings_integer_or(settings, own, 0, 0, most));
    config->needs_tokens = gemma->own_input_size > 0;
}

static void configure(Settings *settings, Config *config, void *memory) {
    Gemma4 *gemma = memory;
    gemma_configure(settings, config, &gemma->config);
    Key both_ways = KEY("use_bidirectional_attention", NULL);
    if (strcmp(settings_text_or(settings, both_ways, "vision"), "vision") != 0) {
        settings_refuse(settings, both_ways, ERROR_UNSUPPORTED,
                        "makes this an encoder, which Dunlin cannot run");
    }
    if (config->layers[config->layer_count - 1].window > 0) {
        settings_refuse(settings, KEY("layer_types", "attention.sliding_window_pattern"), ERROR_INVALID,
                        "must end with a layer that has no window");
    }
    gemma->config.score_scale = 1;
    gemma->config.keys_may_be_values =
        settings_flag_or(settings, KEY("attention_k_eq_v", NULL), settings->metadata != NULL);
    read_heads(settings, config, gemma);
    read_borrowers(settings, config);
    read_widths(settings, config, gemma);
    // Unlike Gemma 3's, these files always say how the global layers turn.
    (void)settings_number(settings, KEY("rope_parameters.full_attention.rope_theta", "rope.freq_base"), 2,
                          1e15);
    rotary_read(settings, config->attention.head_size, 1, &config->rotary);
    bool has_experts = settings_integer_or(settings, KEY(NULL, "expert_count"), 0, 0, MOST_EXPERTS) > 0;
    if (settings_flag_or(settings, KEY("enable_moe_block", NULL), has_experts)) {
        config->experts =
            config_read_experts(settings, KEY("top_k_experts", "expert_used_count"), config->hidden_size);
    }
}

const Family FAMILY_GEMMA4 = {
    .name = "gemma4",
    .other_name = "gemma4_unified",
    .architecture = "gemma4",
    .memory_size = sizeof(Gemma4),
    .configure = configure,
    .load = load,
    .begin = begin,
    .run_layer = run_layer,
    .adjust_logits = adjust_logits,
};
