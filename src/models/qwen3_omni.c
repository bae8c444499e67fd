// The thinker of Qwen3-Omni: Qwen3-MoE with positions of three axes, to whose first layers a picture adds.
#include "models/family.h"

typedef struct Thinker {
    Rows *additions;
    Attention attention[MODEL_MAX_LAYERS];
    FeedForward experts[MODEL_MAX_LAYERS];
} Thinker;

static void configure(Settings *settings, Config *config, void *memory) {
    (void)memory;
    FAMILY_QWEN3_MOE.configure(settings, config, NULL);
    int sections[POSITION_AXES] = {24, 20, 20};
    settings_integers(settings, KEY("mrope_section", NULL), ROTARY_MAX_PAIRS, sections, POSITION_AXES);
    rotary_interleave_axes(&config->rotary, sections);
}

static void load(Loader *loader, void *memory) {
    Thinker *thinker = memory;
    for (loader->layer = 0; loader->layer < loader->config->layer_count; loader->layer++) {
        thinker->attention[loader->layer] = attention_load(loader);
        thinker->experts[loader->layer] = feed_forward_load(loader);
    }
    thinker->additions = load_rows(loader, ROWS_VALUES, DEEP_LAYERS * loader->config->hidden_size);
}

static void begin(const void *memory, const Stream *stream) {
    const Thinker *thinker = memory;
    if (stream->step->additions != NULL) {
        stream->backend->ops->bring(stream->backend, stream->step->additions, thinker->additions);
    }
}

static void run_layer(const void *memory, int index, const Stream *stream, Store *pages) {
    const Thinker *thinker = memory;
    attention_run(&thinker->attention[index], stream, pages);
    feed_forward_run(&thinker->experts[index], stream);
    if (index < DEEP_LAYERS && stream->step->additions != NULL) {
        TransformOp add = transform_of(stream->hidden, stream->hidden);
        add.addend = (Columns){thinker->additions, index * add.width};
        stream->backend->ops->transform(stream->backend, &add);
    }
}

const Family FAMILY_QWEN3_OMNI = {
    .name = "qwen3_omni_moe",
    .memory_size = sizeof(Thinker),
    .configure = configure,
    .load = load,
    .begin = begin,
    .run_layer = run_layer,
};
