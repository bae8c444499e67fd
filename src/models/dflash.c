// With c = norm(fc(the target's tapped layers)) for each token of the context, a layer of DFlash 2 is
//
//     x += convolve(attention(convolve(norm(x)), over the keys and values of c and of the block))
//     x += convolve(feed_forward(convolve(norm(x))))
//
// where norm(x) also adjusts the taps of both convolutions. DFlash 1 has no convolutions, and no selector.
#include "models/dflash.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "models/parts.h"
#include "models/selector.h"

typedef enum Side {
    SIDE_BEFORE,
    SIDE_AFTER,
    SIDE_COUNT,
} Side;

// The two around one block.
typedef struct Convolutions {
    const Matrix *adjuster; // [side][tap][group]; NULL in DFlash 1
    const Vector *taps[SIDE_COUNT];
} Convolutions;

typedef struct Layer {
    Attention attention;
    Convolutions attention_convolutions;
    FeedForward feed_forward;
    Convolutions feed_forward_convolutions;
} Layer;

struct DFlash {
    DFlashConfig config;
    DraftDescription description;
    Store *const *stores;

    const Matrix *join; // of the taps
    Norm context_norm;
    const Matrix *embedding;
    Layer layers[DRAFT_MOST_LAYERS];
    Norm final_norm;
    Ranker ranker;
    Selector selector;

    Stream stream;
    Rows *features; // the taps, side by side
    Rows *operand;  // the context, or what a block reads through its convolution
    Rows *branch;   // what a convolution reads
    Rows *adjustments;

    // Quantizing can wipe out the mask token's tiny embedding, so a draft may bring it. NULL if it does not.
    float *mask_rows; // owned: the same embedding, for as many rows as a step may have
};

// ---- Attention ----

// The op that only writes keys and values.
static AttentionOp remembering(const DFlash *draft, int layer) {
    const Stream *stream = &draft->stream;
    const LayerMemory *memory = &draft->description.layers[layer];
    return (AttentionOp){
        .shape = memory->attention,
        .key = stream->key,
        .value = stream->value,
        .key_norm = draft->layers[layer].attention.key_norm,
        .rope = stream->rope,
        .scale = 1 / sqrtf((float)memory->attention.head_size),
        .window = memory->window,
        .ring_pages = memory->kind == STORE_RING ? ring_page_count(stream->backend, memory->window) : 0,
        .pages = draft->stores[layer],
    };
}

// ---- The context, within the target's step ----

static void write_context(const DFlash *draft) {
    const Stream *stream = &draft->stream;
    Backend *backend = stream->backend;
    MatmulOp join = {
        .input = draft->features,
        .part_count = 1,
        .parts = {{.matrix = draft->join, .output = stream->hidden}},
    };
    TransformOp normalize = transform_of(stream->hidden, draft->operand);
    normalize.norm = draft->context_norm;
    backend->ops->matmul(backend, &join);
    backend->ops->transform(backend, &normalize);
    for (int layer = 0; layer < draft->config.shape.layer_count; layer++) {
        const Attention *attention = &draft->layers[layer].attention;
        MatmulOp inputs = {
            .input = draft->operand,
            .part_count = 2,
            .parts = {projection_of(attention->key, stream->key),
                      projection_of(attention->value, stream->value)},
        };
        AttentionOp write = remembering(draft, layer);
        backend->ops->matmul(backend, &inputs);
        backend->ops->attention(backend, &write);
    }
}

static bool is_tapped(const void *context, int layer) {
    const DFlash *draft = context;
    bool is_found = false;
    for (int tap = 0; tap < draft->config.tap_count; tap++) {
        is_found |= draft->config.taps[tap] == layer;
    }
    return is_found;
}

static void ride(void *context, int layer, const Rows *hidden) {
    const DFlash *draft = context;
    Backend *backend = draft->stream.backend;
    int last_tap = 0;
    for (int tap = 0; tap < draft->config.tap_count; tap++) {
        last_tap = max_int(last_tap, draft->config.taps[tap]);
        if (draft->config.taps[tap] == layer) {
            TransformOp copy = transform_of(hidden, draft->features);
            copy.output_first = tap * hidden->width;
            backend->ops->transform(backend, &copy);
        }
    }
    if (layer == last_tap) {
        write_context(draft);
    }
}

// ---- The block ----

static void convolve(const DFlash *draft, const Convolutions *convolutions, Side side, Rows *output) {
    ConvolveOp op = {
        .input = draft->branch,
        .taps = convolutions->taps[side],
        .adjustments = {draft->adjustments, (int)side * draft->adjustments->width / SIDE_COUNT},
        .group_size = draft->config.group_size,
        .adds = side == SIDE_AFTER,
        .output = output,
    };
    draft->stream.backend->ops->convolve(draft->stream.backend, &op);
}

// Runs a block's first matmul, whose input is yet to be set, on the stream.
static void branch_off(const DFlash *draft, Norm norm, const Convolutions *convolutions, MatmulOp op) {
    Backend *backend = draft->stream.backend;
    if (convolutions->adjuster == NULL) {
        op.input = draft->stream.hidden;
        op.norm = norm;
    } else {
        TransformOp normalize = transform_of(draft->stream.hidden, draft->branch);
        normalize.norm = norm;
        MatmulOp adjust = {
            .input = draft->branch,
            .part_count = 1,
            .parts = {{.matrix = convolutions->adjuster, .output = draft->adjustments}},
        };
        backend->ops->transform(backend, &normalize);
        backend->ops->matmul(backend, &adjust);
        convolve(draft, convolutions, SIDE_BEFORE, draft->operand);
        op.input = draft->operand;
    }
    backend->ops->matmul(backend, &op);
}

// Adds a block's last matmul to the stream.
static void rejoin(const DFlash *draft, const Convolutions *convolutions, Linear linear, const Rows *input) {
    if (convolutions->adjuster == NULL) {
        stream_add(&draft->stream, linear, input);
        return;
    }
    MatmulOp op = {.input = input, .part_count = 1, .parts = {projection_of(linear, draft->branch)}};
    draft->stream.backend->ops->matmul(draft->stream.backend, &op);
    convolve(draft, convolutions, SIDE_AFTER, draft->stream.hidden);
}

static void run_layer(const DFlash *draft, int index) {
    const Stream *stream = &draft->stream;
    const Layer *layer = &draft->layers[index];
    const Attention *attention = &layer->attention;
    MatmulOp inputs = {
        .part_count = 3,
        .parts = {projection_of(attention->query, stream->query), projection_of(attention->key, stream->key),
                  projection_of(attention->value, stream->value)},
    };
    AttentionOp attend = remembering(draft, index);
    attend.query = stream->query;
    attend.query_norm = attention->query_norm;
    attend.output = stream->attended;
    branch_off(draft, attention->norm, &layer->attention_convolutions, inputs);
    stream->backend->ops->attention(stream->backend, &attend);
    rejoin(draft, &layer->attention_convolutions, attention->output, stream->attended);

    const FeedForward *feed_forward = &layer->feed_forward;
    MatmulOp activate = {
        .mode = MATMUL_GATE,
        .activation = ACTIVATION_SILU,
        .part_count = 2,
        .parts = {projection_of(feed_forward->unit.gate, stream->activated),
                  projection_of(feed_forward->unit.up, stream->activated)},
    };
    branch_off(draft, feed_forward->norm, &layer->feed_forward_convolutions, activate);
    rejoin(draft, &layer->feed_forward_convolutions, feed_forward->unit.down, stream->activated);
}

static void embed(const DFlash *draft) {
    const Stream *stream = &draft->stream;
    stream->backend->ops->embed(stream->backend, draft->embedding, stream->hidden);
    if (draft->config.embedding_scale != 1) {
        TransformOp scale = transform_of(stream->hidden, stream->hidden);
        scale.output_scale = draft->config.embedding_scale;
        stream->backend->ops->transform(stream->backend, &scale);
    }
}

static void begin(const DFlash *draft, const Step *step, Run *runs, RunMask mask) {
    for (int index = 0; index < step->run_count; index++) {
        runs[index].mask = mask;
    }
    draft->stream.backend->ops->begin(draft->stream.backend, step);
}

// The mask is a mark of the run, so layers that differ in it get steps of their own. Rows outlast a step.
bool dflash_step(DFlash *draft, const Step *blocks, Run *runs, Error *error) {
    Backend *backend = draft->stream.backend;
    const RunMask *masks = draft->config.masks;
    Step step = *blocks;
    step.embeddings = draft->mask_rows;
    begin(draft, &step, runs, masks[0]);
    embed(draft);
    for (int layer = 0; layer < draft->config.shape.layer_count; layer++) {
        if (masks[layer] != runs[0].mask) {
            if (!backend->ops->finish(backend, NULL, error)) {
                return false;
            }
            begin(draft, &step, runs, masks[layer]);
        }
        run_layer(draft, layer);
    }
    bool selects = draft->config.selector_rank > 0;
    if (selects) {
        selector_run(&draft->selector, draft->stream.hidden, draft->final_norm);
    }
    ranker_run(&draft->ranker, draft->stream.hidden, draft->final_norm);
    return backend->ops->finish(backend, NULL, error) &&
           ranker_read(&draft->ranker, step.output_count, error) &&
           (!selects || selector_read(&draft->selector, step.output_count, error));
}

// Neither the scale nor the cap changes the order of the logits, so they can wait until those are ranked.
Candidates dflash_candidates(const DFlash *draft, int output, int32_t before) {
    Candidates candidates = ranker_candidates(&draft->ranker, output);
    float cap = draft->config.logit_cap;
    for (int index = 0; index < candidates.count; index++) {
        float logit = candidates.scores[index] * draft->config.logit_scale;
        candidates.scores[index] = cap > 0 ? cap * tanhf(logit / cap) : logit;
    }
    if (draft->config.selector_rank > 0) {
        selector_score(&draft->selector, output, before, &candidates);
    }
    return candidates;
}

int32_t dflash_mask_token(const DFlash *draft) {
    return draft->mask_rows != NULL ? TOKEN_EMBEDDED : draft->config.mask_token;
}

int dflash_most_guesses(const DFlash *draft) {
    return draft->config.block_size - 1;
}

// ---- Loading ----

static const TensorRole ROLE_CONTEXT_JOIN = {"fc", .gguf = "fc", .outside_layers = true};
static const TensorRole ROLE_CONTEXT_NORM = {"hidden_norm", .gguf = "enc.output_norm",
                                             .outside_layers = true};
static const TensorRole ROLE_MIXER_ADJUSTER = {"attention_conv.kernel_projection", .gguf = "attn_conv_proj"};
static const TensorRole ROLE_MIXER_TAPS = {"attention_conv.base_kernel", .gguf = "attn_conv_base",
                                           .bare = true};
static const TensorRole ROLE_FEED_FORWARD_ADJUSTER = {"mlp_conv.kernel_projection", .gguf = "ffn_conv_proj"};
static const TensorRole ROLE_FEED_FORWARD_TAPS = {"mlp_conv.base_kernel", .gguf = "ffn_conv_base",
                                                  .bare = true};

static int adjustment_count(const DFlashConfig *config) {
    return SIDE_COUNT * DFLASH_CONVOLUTION_TAPS * (config->shape.hidden_size / config->group_size);
}

static Convolutions convolutions_load(Loader *loader, const DFlashConfig *config, const TensorRole *adjuster,
                                      const TensorRole *taps) {
    Convolutions convolutions = {0};
    int hidden = config->shape.hidden_size;
    if (config->group_size > 0) {
        convolutions.adjuster = load_matrix(loader, adjuster, adjustment_count(config), hidden);
        load_planes(loader, taps, SIDE_COUNT, DFLASH_CONVOLUTION_TAPS, hidden, convolutions.taps);
    }
    return convolutions;
}

static Layer layer_load(Loader *loader, const DFlashConfig *config) {
    Layer layer = {.attention = attention_load(loader)};
    layer.attention_convolutions = convolutions_load(loader, config, &ROLE_MIXER_ADJUSTER, &ROLE_MIXER_TAPS);
    layer.feed_forward = feed_forward_load(loader);
    layer.feed_forward_convolutions =
        convolutions_load(loader, config, &ROLE_FEED_FORWARD_ADJUSTER, &ROLE_FEED_FORWARD_TAPS);
    return layer;
}

static void load_mask(DFlash *draft, Loader *loader) {
    if (loader->failed || loader->backend == NULL || !checkpoint_find(loader->checkpoint, "mask_embedding")) {
        return;
    }
    int hidden = draft->config.shape.hidden_size;
    int rows = loader->backend->options.limits.generated_rows;
    float *mask = checkpoint_floats(loader->checkpoint, "mask_embedding", hidden, loader->error);
    draft->mask_rows =
        mask ? memory_allocate((size_t)rows, (size_t)hidden * sizeof *mask, loader->error) : NULL;
    loader->failed = draft->mask_rows == NULL;
    for (int row = 0; row < rows && !loader->failed; row++) {
        memcpy(draft->mask_rows + (size_t)row * (size_t)hidden, mask, (size_t)hidden * sizeof *mask);
    }
    free(mask);
}

// The target's, unless the draft has its own.
static const Matrix *load_table(Loader *loader, const TensorRole *role, const Matrix *targets) {
    const Config *config = loader->config;
    return loader_row_count(loader, role) > 0
               ? load_matrix(loader, role, config->vocabulary, config->hidden_size)
               : targets;
}

static void load_tensors(DFlash *draft, Loader *loader, const ModelParts *target) {
    const DFlashConfig *config = &draft->config;
    int hidden = config->shape.hidden_size;
    draft->join = load_matrix(loader, &ROLE_CONTEXT_JOIN, hidden, config->tap_count * hidden);
    draft->context_norm = load_norm(loader, &ROLE_CONTEXT_NORM, hidden);
    draft->embedding = load_table(loader, &ROLE_EMBEDDING, target->embedding);
    load_mask(draft, loader);
    for (loader->layer = 0; loader->layer < config->shape.layer_count; loader->layer++) {
        draft->layers[loader->layer] = layer_load(loader, config);
    }
    draft->final_norm = load_norm(loader, &ROLE_FINAL_NORM, hidden);
    int candidates = config->selector_rank > 0 ? config->selector_candidates : USUAL_CANDIDATES;
    draft->ranker =
        ranker_load(loader, load_table(loader, &ROLE_HEAD, target->head), target->logits, candidates);
    draft->stream = stream_load(loader);
    draft->features = load_rows(loader, ROWS_VALUES, config->tap_count * hidden);
    draft->operand = load_rows(loader, ROWS_OPERAND, hidden);
    if (config->selector_rank > 0) {
        draft->selector = selector_load(loader, config->selector_rank);
        draft->branch = load_rows(loader, ROWS_VALUES, hidden);
        draft->adjustments = load_rows(loader, ROWS_VALUES, adjustment_count(config));
    }
}

// A ring can be resumed only where it was saved. A target that keeps nothing but pages can be resumed
// anywhere, and its draft must not take that away.
static void describe(DFlash *draft, const ModelDescription *target, const Loader *loader) {
    bool has_state = false;
    for (int layer = 0; layer < target->layer_count; layer++) {
        has_state |= target->layers[layer].kind == STORE_STATES || target->layers[layer].kind == STORE_RING;
    }
    DraftDescription *description = &draft->description;
    description->weight_size = loader->weight_size;
    description->layer_count = draft->config.shape.layer_count;
    for (int layer = 0; layer < description->layer_count; layer++) {
        int window = draft->config.windows[layer];
        description->layers[layer] = (LayerMemory){.kind = has_state && window > 0 ? STORE_RING : STORE_PAGES,
                                                   .attention = draft->config.shape.attention,
                                                   .window = window};
    }
}

// Without a back end in `parts` this checks every tensor and takes none.
static DFlash *open_draft(const Checkpoint *checkpoint, const ModelDescription *target,
                          const ModelParts *parts, Error *error) {
    DFlash *draft = memory_allocate(1, sizeof *draft, error);
    if (draft != NULL && dflash_configure(checkpoint, target, &draft->config, error)) {
        Loader loader =
            loader_open(checkpoint, &draft->config.shape, (Quirks){0}, parts->stream.backend, error);
        load_tensors(draft, &loader, parts);
        describe(draft, target, &loader);
        if (!loader.failed) {
            return draft;
        }
    }
    dflash_free(draft);
    error_write_prefix(error, "%s", checkpoint_path(checkpoint));
    return NULL;
}

bool dflash_describe(const Checkpoint *checkpoint, const ModelDescription *target,
                     DraftDescription *description, Error *error) {
    DFlash *draft = open_draft(checkpoint, target, &(ModelParts){0}, error);
    if (draft == NULL) {
        return false;
    }
    *description = draft->description;
    dflash_free(draft);
    return true;
}

DFlash *dflash_load(const Checkpoint *checkpoint, Model *target, Store *const *stores, Error *error) {
    ModelParts parts = model_parts(target);
    DFlash *draft = open_draft(checkpoint, model_description(target), &parts, error);
    if (draft != NULL) {
        draft->stores = stores;
        model_carry(target, (Rider){is_tapped, ride, draft});
    }
    return draft;
}

void dflash_free(DFlash *draft) {
    if (draft != NULL) {
        ranker_free(&draft->ranker);
        selector_free(&draft->selector);
        free(draft->mask_rows);
        free(draft);
    }
}
