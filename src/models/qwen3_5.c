// The hybrid of Qwen3.5, 3.6 and 3.8. Most layers mix tokens through a gated delta net, whose state has a
// fixed size. The others, as a rule every fourth, use gated attention and keep keys and values.
//
//     x += delta_net(norm(x))  or  attention(norm(x))
//     x += feed_forward(norm(x))  or  experts(norm(x)), one of which all tokens share
#include "models/family.h"
#include "models/hybrid.h"

typedef struct Layer {
    union {
        DeltaNet delta_net;
        Attention attention;
    };
    FeedForward feed_forward;
} Layer;

typedef struct Hybrid {
    DeltaRows rows;
    Layer layers[MODEL_MAX_LAYERS];
} Hybrid;

// ---- Running ----

static void run_layer(const void *memory, int index, const Stream *stream, Store *store) {
    const Hybrid *hybrid = memory;
    const Layer *layer = &hybrid->layers[index];
    if (stream->config->layers[index].kind == STORE_STATES) {
        delta_net_run(&layer->delta_net, &hybrid->rows, stream, store);
    } else {
        attention_run(&layer->attention, stream, store);
    }
    feed_forward_run(&layer->feed_forward, stream);
}

static void replay_layer(const void *memory, int index, const Stream *stream, Store *store) {
    const Hybrid *hybrid = memory;
    delta_net_recall(&hybrid->layers[index].delta_net, &hybrid->rows, stream, store);
}

// ---- Loading ----

static void load(Loader *loader, void *memory) {
    Hybrid *hybrid = memory;
    for (loader->layer = 0; loader->layer < loader->config->layer_count; loader->layer++) {
        Layer *layer = &hybrid->layers[loader->layer];
        if (loader->config->layers[loader->layer].kind == STORE_STATES) {
            layer->delta_net = delta_net_load(loader);
        } else {
            layer->attention = attention_load(loader);
        }
        layer->feed_forward = feed_forward_load(loader);
    }
    hybrid->rows = delta_rows_load(loader);
}

// ---- Settings ----

// Despite its name this is the delta net's gate. Attention's is always a sigmoid.
static void require_silu_gate(Settings *settings) {
    config_require_silu(settings, KEY("output_gate_type", NULL));
}

static void configure_dense(Settings *settings, Config *config, void *memory) {
    (void)memory;
    hybrid_configure_dense(settings, config);
    require_silu_gate(settings);
}

static void configure_mixture(Settings *settings, Config *config, void *memory) {
    (void)memory;
    hybrid_configure_mixture(settings, config);
    require_silu_gate(settings);
}

const Family FAMILY_QWEN3_5 = {
    .name = "qwen3_5",
    .architecture = "qwen35",
    .quirks = {.centred_norms = true, .post_attention_norm = true},
    .memory_size = sizeof(Hybrid),
    .configure = configure_dense,
    .load = load,
    .run_layer = run_layer,
    .replay_layer = replay_layer,
};

const Family FAMILY_QWEN3_5_MOE = {
    .name = "qwen3_5_moe",
    .architecture = "qwen35moe",
    .quirks = {.centred_norms = true, .post_attention_norm = true},
    .memory_size = sizeof(Hybrid),
    .configure = configure_mixture,
    .load = load,
    .run_layer = run_layer,
    .replay_layer = replay_layer,
};
