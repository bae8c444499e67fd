// Gemma 3. As a rule five layers in six attend within a window.
//
//     x = sqrt(hidden size) * embedding
//     x += norm(attention(norm(x)))
//     x += norm(feed_forward(norm(x)))
#include <math.h>

#include "models/family.h"
#include "models/gemma.h"

typedef struct Layer {
    GemmaAttention attention;
    GemmaFeedForward feed_forward;
} Layer;

typedef struct Gemma3 {
    GemmaConfig config;
    GemmaRows rows;
    Layer layers[MODEL_MAX_LAYERS];
} Gemma3;

static void begin(const void *memory, const Stream *stream) {
    (void)memory;
    gemma_scale_embedding(stream);
}

static void run_layer(const void *memory, int index, const Stream *stream, Store *pages) {
    const Gemma3 *gemma = memory;
    const Layer *layer = &gemma->layers[index];
    gemma_attention_run(&layer->attention, &gemma->rows, stream, pages);
    gemma_feed_forward_run(&layer->feed_forward, &gemma->rows, stream, stream->activated);
    gemma_join(&gemma->rows, stream, layer->feed_forward.post_norm, 1);
}

static void adjust_logits(const void *memory, const Stream *stream, Rows *logits) {
    const Gemma3 *gemma = memory;
    gemma_cap_logits(&gemma->config, stream, logits);
}

static void load(Loader *loader, void *memory) {
    Gemma3 *gemma = memory;
    for (loader->layer = 0; loader->layer < loader->config->layer_count; loader->layer++) {
        Layer *layer = &gemma->layers[loader->layer];
        layer->attention = gemma_attention_load(loader, &gemma->config);
        layer->feed_forward = gemma_feed_forward_load(loader, loader->config->feed_forward_size);
    }
    gemma->rows = gemma_rows_load(loader, &gemma->config);
}

// GGUF has no such setting. Only the 27B, known by its depth, does not go by the size of its heads.
static float read_score_scale(Settings *settings, const Config *config) {
    enum {
        LAYERS_OF_27B = 62
    };
    double size = config->layer_count == LAYERS_OF_27B ? (double)config->hidden_size / config->attention.heads
                                                       : config->attention.head_size;
    return (float)(1 /
                   sqrt(settings_number_or(settings, KEY("query_pre_attn_scalar", NULL), size, 1e-3, 1e6)));
}

static void configure(Settings *settings, Config *config, void *memory) {
    Gemma3 *gemma = memory;
    gemma_configure(settings, config, &gemma->config);
    Key both_ways = KEY("use_bidirectional_attention", NULL);
    if (settings_flag_or(settings, both_ways, false)) {
        settings_refuse(settings, both_ways, ERROR_UNSUPPORTED,
                        "makes this an encoder, which Dunlin cannot run");
    }
    AttentionShape heads = config_read_attention(settings, config->hidden_size);
    gemma_set_heads(settings, heads, heads, config, &gemma->config);
    rotary_read(settings, heads.head_size, 1, &config->rotary);
    config->feed_forward_size = config_read_width(settings, KEY("intermediate_size", "feed_forward_length"));
    gemma->config.score_scale = read_score_scale(settings, config);
}

const Family FAMILY_GEMMA3 = {
    .name = "gemma3",
    .architecture = "gemma3",
    .quirks = {.centred_norms = true},
    .memory_size = sizeof(Gemma3),
    .configure = configure,
    .load = load,
    .begin = begin,
    .run_layer = run_layer,
    .adjust_logits = adjust_logits,
};
