// Qwen3.8 Flash Next: Qwen3.5's mixture of experts, with three changes. The residual is four streams, of
// which each block reads a gated mean and to which it adds by shares. Attention sees only the blocks of
// tokens that an indexer selects. And before one layer, the streams take in rows from a table of n-grams.
//
//     n = norm(streams) / 4
//     x = sum over the streams of sigmoid(up(silu(down(n)))) * n
//     stream s += 2 sigmoid(shares(n)_s) * block(x)
//
// A block adds to the hidden rows, as in any family. Here `gather` clears them before it, and `spread` takes
// them after it.
#include <string.h>

#include "backend/selection.h"
#include "backend/streams.h"
#include "models/cold_pages.h"
#include "models/family.h"
#include "models/hybrid.h"
#include "models/ngrams.h"

// How a block, or the head, is joined to the streams.
typedef struct Junction {
    Norm norm;
    const Matrix *down;
    const Matrix *up;
    const Matrix *shares; // the head has none
} Junction;

typedef struct Indexer {
    const Matrix *query; // followed by the key's rows, if the file has no matrix for those
    const Matrix *key;
    Norm query_norm;
    Norm key_norm;
} Indexer;

typedef struct Layer {
    Junction mixer_junction;
    DeltaNet delta_net; // or the next two
    Attention attention;
    Indexer indexer;
    Junction feed_forward_junction;
    FeedForward feed_forward;
} Layer;

typedef struct Flash {
    int rank; // of the gates on the streams
    Rows *streams;
    Rows *normed;
    Rows *lowered;
    Rows *opened;
    Rows *gates;
    Rows *shares;
    Rows *index_query;
    Rows *index_key; // NULL if the key follows the query
    DeltaRows delta_rows;
    Ngrams ngrams;
    Layer layers[MODEL_MAX_LAYERS];
    Junction head_junction;
} Flash;

// ---- Running ----

// Ends a block, or the embedding, and norms the streams for the next junction.
static void spread(const Flash *flash, const Stream *stream, const Rows *branch, const Rows *shares,
                   const Junction *next) {
    bool is_quantized = weight_format(next->down->type)->block_size > 1;
    SpreadOp op = {branch, shares, flash->streams, next->norm, flash->normed, is_quantized};
    stream->backend->ops->spread(stream->backend, &op);
}

static void gather(const Flash *flash, const Stream *stream, const Junction *junction, Rows *operand,
                   Rows *values) {
    Backend *backend = stream->backend;
    MatmulOp lower = {
        .input = flash->normed,
        .part_count = junction->shares ? 2 : 1,
        .parts = {{.matrix = junction->down, .output = flash->lowered},
                  {.matrix = junction->shares, .output = flash->shares}},
    };
    TransformOp open = transform_of(flash->lowered, flash->opened);
    open.activation = ACTIVATION_SILU;
    GatherOp mix = {flash->streams, junction->norm, flash->gates,
                    operand,        values,         junction->shares ? stream->hidden : NULL};
    backend->ops->matmul(backend, &lower);
    backend->ops->transform(backend, &open);
    stream_project(stream, (Linear){junction->up, NULL}, flash->opened, flash->gates);
    backend->ops->gather(backend, &mix);
}

static void select_blocks(const Flash *flash, const Stream *stream, int index) {
    Backend *backend = stream->backend;
    const Indexer *indexer = &flash->layers[index].indexer;
    MatmulOp project = {
        .input = stream->operand,
        .part_count = indexer->key ? 2 : 1,
        .parts = {{.matrix = indexer->query, .output = flash->index_query},
                  {.matrix = indexer->key, .output = flash->index_key}},
    };
    SelectOp select = {
        .query = {flash->index_query, 0},
        .key = indexer->key ? (Columns){flash->index_key, 0}
                            : (Columns){flash->index_query, INDEX_HEADS * INDEX_SIZE},
        .query_norm = indexer->query_norm,
        .key_norm = indexer->key_norm,
        .rope = stream->rope,
        .pages = stream->sides->index[index],
        .recent = stream->sides->recent[index],
        .selection = stream->selection,
    };
    backend->ops->matmul(backend, &project);
    backend->ops->select(backend, &select);
    if (stream->sides->cold) {
        cold_pages_bring(stream->sides->cold, index, stream->step, stream->selection);
    }
}

static void begin(const void *memory, const Stream *stream) {
    const Flash *flash = memory;
    if (flash->ngrams.config.layer >= 0) {
        ngrams_look_up(&flash->ngrams, stream);
    }
    spread(flash, stream, stream->hidden, NULL, &flash->layers[0].mixer_junction);
}

static void run_layer(const void *memory, int index, const Stream *stream, Store *store) {
    const Flash *flash = memory;
    const Config *config = stream->config;
    const Layer *layer = &flash->layers[index];
    if (index == flash->ngrams.config.layer) {
        ngrams_imprint(&flash->ngrams, stream, flash->streams, flash->gates, stream->values);
        spread(flash, stream, NULL, NULL, &layer->mixer_junction);
    }
    gather(flash, stream, &layer->mixer_junction, stream->operand, NULL);
    if (config->layers[index].kind == STORE_STATES) {
        delta_net_run(&layer->delta_net, &flash->delta_rows, stream, store);
    } else {
        select_blocks(flash, stream, index);
        attention_run(&layer->attention, stream, store);
    }
    spread(flash, stream, stream->hidden, flash->shares, &layer->feed_forward_junction);
    gather(flash, stream, &layer->feed_forward_junction, stream->operand, stream->values);
    feed_forward_run(&layer->feed_forward, stream);
    bool is_last = index == config->layer_count - 1;
    spread(flash, stream, stream->hidden, flash->shares,
           is_last ? &flash->head_junction : &layer[1].mixer_junction);
}

static const Rows *show(const void *memory, const Stream *stream) {
    GatherOp mean = {.streams = ((const Flash *)memory)->streams, .values = stream->values};
    stream->backend->ops->gather(stream->backend, &mean);
    return stream->values;
}

static void end(const void *memory, const Stream *stream) {
    const Flash *flash = memory;
    gather(flash, stream, &flash->head_junction, NULL, stream->hidden);
}

static void replay_layer(const void *memory, int index, const Stream *stream, Store *store) {
    const Flash *flash = memory;
    delta_net_recall(&flash->layers[index].delta_net, &flash->delta_rows, stream, store);
}

// ---- Loading ----

typedef struct JunctionRoles {
    TensorRole norm;
    TensorRole down;
    TensorRole up;
    TensorRole shares;
} JunctionRoles;

static const JunctionRoles MIXER_JUNCTION = {
    .norm = {"attn_hyper_connection.hc_norm", .gguf = "hc_attn_norm", .values = VALUES_CENTRED},
    .down = {"attn_hyper_connection.input_mix_weight_down", .gguf = "hc_attn_down"},
    .up = {"attn_hyper_connection.input_mix_weight_up", .gguf = "hc_attn_up"},
    .shares = {"attn_hyper_connection.block_inject_weight", .gguf = "hc_attn_inject"},
};

static const JunctionRoles FEED_FORWARD_JUNCTION = {
    .norm = {"mlp_hyper_connection.hc_norm", .gguf = "hc_ffn_norm", .values = VALUES_CENTRED},
    .down = {"mlp_hyper_connection.input_mix_weight_down", .gguf = "hc_ffn_down"},
    .up = {"mlp_hyper_connection.input_mix_weight_up", .gguf = "hc_ffn_up"},
    .shares = {"mlp_hyper_connection.block_inject_weight", .gguf = "hc_ffn_inject"},
};

static const JunctionRoles HEAD_JUNCTION = {
    .norm = {"hyper_connection_mixer.hc_norm", .gguf = "output_hc_norm", .outside_layers = true,
             .values = VALUES_CENTRED},
    .down = {"hyper_connection_mixer.input_mix_weight_down", .gguf = "output_hc_down",
             .outside_layers = true},
    .up = {"hyper_connection_mixer.input_mix_weight_up", .gguf = "output_hc_up", .outside_layers = true},
};

static const TensorRole ROLE_INDEX_QUERY = {"self_attn.indexer.index_qk_proj", .gguf = "indexer.q_proj"};
static const TensorRole ROLE_INDEX_KEY = {NULL, .gguf = "indexer.k_proj"};
static const TensorRole ROLE_INDEX_QUERY_NORM = {"self_attn.indexer.q_layernorm", .gguf = "indexer.q_norm",
                                                 .values = VALUES_CENTRED};
static const TensorRole ROLE_INDEX_KEY_NORM = {"self_attn.indexer.k_layernorm", .gguf = "indexer.k_norm",
                                               .values = VALUES_CENTRED};

static const TensorRole *const TELLING_NORMS[] = {
    &MIXER_JUNCTION.norm,
    &FEED_FORWARD_JUNCTION.norm,
    &ROLE_QUERY_NORM,
    &ROLE_KEY_NORM,
    &ROLE_INDEX_QUERY_NORM,
    &ROLE_INDEX_KEY_NORM,
    NULL,
};

static Junction junction_load(Loader *loader, const JunctionRoles *roles, int rank) {
    int width = STREAM_COUNT * loader->config->hidden_size;
    Junction junction = {.norm = load_norm(loader, &roles->norm, width)};
    junction.down = load_matrix(loader, &roles->down, rank, width);
    junction.up = load_matrix(loader, &roles->up, width, rank);
    junction.shares =
        roles == &HEAD_JUNCTION ? NULL : load_matrix(loader, &roles->shares, STREAM_COUNT, width);
    return junction;
}

// GGUF splits the projection in two.
static int index_query_width(const Loader *loader) {
    return (INDEX_HEADS + !loader->gguf) * INDEX_SIZE;
}

static Indexer indexer_load(Loader *loader) {
    int hidden = loader->config->hidden_size;
    Indexer indexer = {.query = load_matrix(loader, &ROLE_INDEX_QUERY, index_query_width(loader), hidden)};
    indexer.key = loader->gguf ? load_matrix(loader, &ROLE_INDEX_KEY, INDEX_SIZE, hidden) : NULL;
    indexer.query_norm = load_norm(loader, &ROLE_INDEX_QUERY_NORM, INDEX_SIZE);
    indexer.key_norm = load_norm(loader, &ROLE_INDEX_KEY_NORM, INDEX_SIZE);
    return indexer;
}

static Layer layer_load(Loader *loader, int rank) {
    Layer layer = {.mixer_junction = junction_load(loader, &MIXER_JUNCTION, rank)};
    if (loader->config->layers[loader->layer].kind == STORE_STATES) {
        layer.delta_net = delta_net_load(loader);
    } else {
        layer.attention = attention_load(loader);
        layer.indexer = indexer_load(loader);
    }
    layer.feed_forward_junction = junction_load(loader, &FEED_FORWARD_JUNCTION, rank);
    layer.feed_forward = feed_forward_load(loader);
    return layer;
}

static void load(Loader *loader, void *memory) {
    Flash *flash = memory;
    const Config *config = loader->config;
    int width = STREAM_COUNT * config->hidden_size;
    for (loader->layer = 0; loader->layer < config->layer_count; loader->layer++) {
        flash->layers[loader->layer] = layer_load(loader, flash->rank);
        if (loader->layer == flash->ngrams.config.layer) {
            flash->ngrams = ngrams_load(loader, flash->ngrams.config);
        }
    }
    flash->head_junction = junction_load(loader, &HEAD_JUNCTION, flash->rank);
    flash->streams = load_rows(loader, ROWS_VALUES, width);
    flash->normed = load_rows(loader, ROWS_OPERAND, width);
    flash->lowered = load_rows(loader, ROWS_VALUES, flash->rank);
    flash->opened = load_rows(loader, ROWS_OPERAND, flash->rank);
    flash->gates = load_rows(loader, ROWS_VALUES, width);
    flash->shares = load_rows(loader, ROWS_VALUES, STREAM_COUNT);
    flash->index_query = load_rows(loader, ROWS_VALUES, index_query_width(loader));
    flash->index_key = loader->gguf ? load_rows(loader, ROWS_VALUES, INDEX_SIZE) : NULL;
    flash->delta_rows = delta_rows_load(loader);
}

static void release(void *memory) {
    ngrams_free(&((Flash *)memory)->ngrams);
}

// ---- Settings ----

// GGUF has a size for each layer, and 0 for one that it takes to have no indexer.
static void require_block_size(Settings *settings, int layer_count) {
    Key listed = KEY(NULL, "attention.compress_ratios");
    int sizes[MODEL_MAX_LAYERS] = {0};
    config_require(settings, KEY("indexer_compress_ratio", NULL), BLOCK_TOKENS);
    settings_integers(settings, listed, MAX_WIDTH, sizes, layer_count);
    for (int layer = 0; layer < layer_count; layer++) {
        if (sizes[layer] != 0 && sizes[layer] != BLOCK_TOKENS) {
            settings_refuse(settings, listed, ERROR_UNSUPPORTED, "has %d, and Dunlin runs only %d",
                            sizes[layer], BLOCK_TOKENS);
        }
    }
}

static void configure_sparse_attention(Settings *settings, Config *config) {
    Key budget = KEY("indexer_budget", "attention.indexer.top_k");
    AttentionShape shape = config->attention;
    if (shape.head_size != SPARSE_HEAD_SIZE || shape.heads > MOST_SPARSE_GROUP * shape.kv_heads ||
        2 * config->rotary.pairs > INDEX_SIZE) {
        settings_refuse(settings, KEY("head_dim", "attention.key_length"), ERROR_UNSUPPORTED,
                        "must be %d for sparse attention, with up to %d turned and %d heads to a key",
                        SPARSE_HEAD_SIZE, INDEX_SIZE, MOST_SPARSE_GROUP);
    }
    config_require(settings, KEY("indexer_n_heads", "attention.indexer.head_count"), INDEX_HEADS);
    config_require(settings, KEY("indexer_kv_heads", NULL), 1);
    config_require(settings, KEY("indexer_head_dim", "attention.indexer.key_length"), INDEX_SIZE);
    require_block_size(settings, config->layer_count);
    int tokens = settings_integer(settings, budget, BLOCK_TOKENS, LARGEST_BUDGET * BLOCK_TOKENS);
    if (tokens % BLOCK_TOKENS != 0) {
        settings_refuse(settings, budget, ERROR_INVALID, "is %d, and must be whole blocks of %d", tokens,
                        BLOCK_TOKENS);
    }
    config->block_budget = tokens / BLOCK_TOKENS;
    for (LayerMemory *layer = config->layers; layer < config->layers + config->layer_count; layer++) {
        if (layer->kind == STORE_PAGES) {
            layer->budget = config->block_budget;
            layer->recent_width = INDEX_RECENT_WIDTH;
        }
    }
}

static void configure(Settings *settings, Config *config, void *memory) {
    Flash *flash = memory;
    hybrid_configure_mixture(settings, config);
    // GGUF does not say, and means the sigmoid.
    Key gate = KEY("output_gate_type", NULL);
    config->sigmoid_delta_gate =
        settings->metadata || strcmp(settings_text_or(settings, gate, ""), "sigmoid") == 0;
    if (!config->sigmoid_delta_gate) {
        config_require_silu(settings, gate);
    }
    Key renorms = KEY("norm_topk_prob", NULL);
    if (!settings_flag_or(settings, renorms, true)) {
        settings_refuse(settings, renorms, ERROR_UNSUPPORTED, "is false, which Dunlin cannot run");
    }
    settings_integer(settings, KEY("hidden_size", "embedding_length"), 1, WIDEST_STREAM);
    config_require(settings, KEY("hc_count", "hyper_connection.count"), STREAM_COUNT);
    config->several_streams = true;
    flash->rank = config_read_width(settings, KEY("hc_lowrank", "hyper_connection.low_rank"));
    configure_sparse_attention(settings, config);
    flash->ngrams.config = ngrams_configure(settings, config);
}

const Family FAMILY_QWEN4_EXP = {
    .name = "qwen4_exp",
    .architecture = "qwen4exp",
    .quirks = {.centred_norms = true, .telling_norms = TELLING_NORMS},
    .memory_size = sizeof(Flash),
    .configure = configure,
    .load = load,
    .release = release,
    .begin = begin,
    .run_layer = run_layer,
    .show = show,
    .end = end,
    .replay_layer = replay_layer,
};
