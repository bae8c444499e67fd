// Llama, the plain transformer, and the families that differ from it by one thing each: Qwen2 has biases on
// its queries, keys and values, Qwen3 norms each query and key head, and Qwen3-MoE is Qwen3 with experts.
//
//     x += attention(norm(x))
//     x += feed_forward(norm(x))
#include "models/family.h"

typedef struct Layer {
    Attention attention;
    FeedForward feed_forward;
} Layer;

static void load(Loader *loader, void *memory) {
    Layer *layers = memory;
    for (loader->layer = 0; loader->layer < loader->config->layer_count; loader->layer++) {
        layers[loader->layer].attention = attention_load(loader);
        layers[loader->layer].feed_forward = feed_forward_load(loader);
    }
}

static void run_layer(const void *memory, int index, const Stream *stream, Store *pages) {
    const Layer *layers = memory;
    attention_run(&layers[index].attention, stream, pages);
    feed_forward_run(&layers[index].feed_forward, stream);
}

static void configure_attention(Settings *settings, Config *config) {
    if (2 * config->rotary.pairs != config->attention.head_size) {
        settings_refuse(settings, KEY("partial_rotary_factor", "rope.dimension_count"), ERROR_UNSUPPORTED,
                        "turns part of a head, and this family turns all of it");
    }
    Key windowed = KEY("use_sliding_window", NULL);
    if (settings_flag_or(settings, windowed, false)) {
        settings_refuse(settings, windowed, ERROR_UNSUPPORTED,
                        "asks for a window, which Dunlin lacks in this family");
    }
    config->attention_bias = settings_flag_or(settings, KEY("attention_bias", NULL), false);
    config->output_bias = config->attention_bias;
}

// Families that build on these four call their `configure` with no memory.
static void configure_llama(Settings *settings, Config *config, void *memory) {
    (void)memory;
    config_read(settings, 1, config);
    configure_attention(settings, config);
    config->feed_forward_bias = settings_flag_or(settings, KEY("mlp_bias", NULL), false);
}

static void configure_qwen2(Settings *settings, Config *config, void *memory) {
    (void)memory;
    config_read(settings, 1, config);
    configure_attention(settings, config);
    config->attention_bias = true;
    config->output_bias = false;
}

static void configure_qwen3(Settings *settings, Config *config, void *memory) {
    (void)memory;
    config_read(settings, 1, config);
    configure_attention(settings, config);
    config->head_norms = true;
}

static void configure_qwen3_moe(Settings *settings, Config *config, void *memory) {
    (void)memory;
    config_read_mixture(settings, 1, config);
    configure_attention(settings, config);
    config->head_norms = true;
    Key normalized = KEY("norm_topk_prob", "expert_weights_norm");
    if (!settings_flag_or(settings, normalized, settings->metadata != NULL)) {
        settings_refuse(settings, normalized, ERROR_UNSUPPORTED,
                        "is not true, and Dunlin runs only experts whose weights add up to 1");
    }
}

const Family FAMILY_LLAMA = {
    .name = "llama",
    .architecture = "llama",
    .quirks = {.adjacent_pairs = true},
    .memory_size = MODEL_MAX_LAYERS * sizeof(Layer),
    .configure = configure_llama,
    .load = load,
    .run_layer = run_layer,
};

const Family FAMILY_QWEN2 = {
    .name = "qwen2",
    .architecture = "qwen2",
    .memory_size = MODEL_MAX_LAYERS * sizeof(Layer),
    .configure = configure_qwen2,
    .load = load,
    .run_layer = run_layer,
};

const Family FAMILY_QWEN3 = {
    .name = "qwen3",
    .architecture = "qwen3",
    .memory_size = MODEL_MAX_LAYERS * sizeof(Layer),
    .configure = configure_qwen3,
    .load = load,
    .run_layer = run_layer,
};

const Family FAMILY_QWEN3_MOE = {
    .name = "qwen3_moe",
    .architecture = "qwen3moe",
    .memory_size = MODEL_MAX_LAYERS * sizeof(Layer),
    .configure = configure_qwen3_moe,
    .load = load,
    .run_layer = run_layer,
};
