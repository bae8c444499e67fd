#include "models/ngrams.h"

#include <stdlib.h>

#include "backend/streams.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "weights/row_reader.h"

_Static_assert((int)NGRAM_TOKENS == (int)IMPRINT_SPACING && NGRAM_TOKENS - 1 == EARLIER_TOKENS,
               "the convolution steps by whole n-grams, and a slot remembers the rest of one");

// ---- Hashing ----

// A token and those before it, the latest first.
typedef struct Window {
    int32_t tokens[NGRAM_TOKENS];
} Window;

// No n-gram reaches back over the end of a text.
static void slide(Window *window, const NgramConfig *config, int32_t token) {
    bool has_ended = window->tokens[0] == config->end_token;
    for (int back = NGRAM_TOKENS - 1; back > 0; back--) {
        window->tokens[back] = has_ended ? config->end_token : window->tokens[back - 1];
    }
    window->tokens[0] = token;
}

// The first heads take the pair, and the others all three.
static void hash(const Ngrams *ngrams, const Window *window, int64_t *numbers) {
    const NgramHash *constants = &ngrams->hash;
    uint64_t mixed = (uint64_t)window->tokens[0] * (uint64_t)constants->multipliers[0];
    for (int back = 1, head = 0; back < NGRAM_TOKENS; back++) {
        mixed ^= (uint64_t)window->tokens[back] * (uint64_t)constants->multipliers[back];
        for (; head < back * ngrams->config.heads / (NGRAM_TOKENS - 1); head++) {
            numbers[head] = constants->offsets[head] + (int64_t)(mixed % (uint64_t)constants->sizes[head]);
        }
    }
}

static int32_t row_token(const Step *step, const NgramConfig *config, int row) {
    if (step->tokens[row] != TOKEN_EMBEDDED) {
        return step->tokens[row];
    }
    return step->placeholders ? step->placeholders[row] : config->picture_token;
}

// The window of the token before the run's `row`. The step has its own tokens, and the slot earlier ones.
static Window window_before(const NgramConfig *config, const Stream *stream, const Run *run, int first_row,
                            int row) {
    Window window = {{config->end_token}};
    for (int source = max_int(row - EARLIER_TOKENS, -run->history); source < row; source++) {
        slide(&window, config,
              source >= 0 ? row_token(stream->step, config, first_row + source)
                          : stream->sides->tokens[run->slot][(run->history + source) % RECENT_ROWS]);
    }
    return window;
}

void ngrams_look_up(const Ngrams *ngrams, const Stream *stream) {
    const NgramConfig *config = &ngrams->config;
    const Step *step = stream->step;
    int first_row = 0;
    for (const Run *run = step->runs; run < step->runs + step->run_count; first_row += run++->row_count) {
        Window window = window_before(config, stream, run, first_row, 0);
        for (int row = first_row; row < first_row + run->row_count; row++) {
            slide(&window, config, row_token(step, config, row));
            hash(ngrams, &window, ngrams->numbers + (size_t)row * (size_t)config->heads);
        }
        KeptRows kept = recent_rows_to_keep(run, EARLIER_TOKENS);
        for (int row = kept.first; row < kept.end; row++) {
            stream->sides->tokens[run->slot][(run->history + row) % RECENT_ROWS] =
                row_token(step, config, first_row + row);
        }
    }
    row_reader_expect(ngrams->table.reader, ngrams->numbers, step->row_count * config->heads);
}

// ---- Running ----

// The disk reads a prompt's next piece while the model works on this one.
static void read_ahead(const Ngrams *ngrams, const Stream *stream, const Run *run, int first_row) {
    const NgramConfig *config = &ngrams->config;
    int count = min_int(run->upcoming_count, run->row_count);
    Window window = window_before(config, stream, run, first_row, run->row_count);
    for (int row = 0; row < count; row++) {
        slide(&window, config, run->upcoming[row] >= 0 ? run->upcoming[row] : config->picture_token);
        hash(ngrams, &window, ngrams->numbers + (size_t)row * (size_t)config->heads);
    }
    if (count > 0) {
        row_reader_expect(ngrams->table.reader, ngrams->numbers, count * config->heads);
    }
}

// A run whose rows cannot be read goes on with zeros, and has its failure noted.
static void fetch(const Ngrams *ngrams, const Stream *stream) {
    const Step *step = stream->step;
    int heads = ngrams->config.heads;
    for (int run = 0, row = 0; run < step->run_count; row += step->runs[run++].row_count) {
        row_reader_read(ngrams->table.reader, ngrams->numbers + (size_t)row * (size_t)heads,
                        step->runs[run].row_count * heads,
                        ngrams->fetched + (size_t)row * (size_t)ngrams->entries->width, &step->failures[run]);
    }
    for (int run = 0, row = 0; run < step->run_count; row += step->runs[run++].row_count) {
        read_ahead(ngrams, stream, &step->runs[run], row);
    }
}

void ngrams_imprint(const Ngrams *ngrams, const Stream *stream, Rows *streams, Rows *keys, Rows *value) {
    Backend *backend = stream->backend;
    MatmulOp project = {
        .input = ngrams->entries,
        .part_count = 2,
        .parts = {{.matrix = ngrams->key, .output = keys}, {.matrix = ngrams->value, .output = value}},
    };
    ImprintOp imprint = {
        .keys = keys,
        .value = value,
        .key_norm = ngrams->key_norm,
        .stream_norm = ngrams->stream_norm,
        .convolution_norm = ngrams->convolution_norm,
        .taps = ngrams->taps,
        .recent = stream->sides->recent[ngrams->config.layer],
        .streams = streams,
    };
    fetch(ngrams, stream);
    backend->ops->bring(backend, ngrams->fetched, ngrams->entries);
    backend->ops->matmul(backend, &project);
    backend->ops->imprint(backend, &imprint);
}

// ---- Loading ----

static const TensorRole ROLE_NGRAM_KEY = {"ple.key_proj", .gguf = "ple_key"};
static const TensorRole ROLE_NGRAM_VALUE = {"ple.value_proj", .gguf = "ple_value"};
static const TensorRole ROLE_NGRAM_KEY_NORM = {"ple.norm_key", .gguf = "ple_norm_key",
                                               .values = VALUES_CENTRED};
static const TensorRole ROLE_NGRAM_STREAM_NORM = {"ple.norm_query", .gguf = "ple_norm_query",
                                                  .values = VALUES_CENTRED};
static const TensorRole ROLE_NGRAM_TAPS_NORM = {"ple.norm_conv", .gguf = "ple_norm_conv",
                                                .values = VALUES_CENTRED};
static const TensorRole ROLE_NGRAM_TAPS = {"ple.conv1d", .gguf = "ple_conv1d"};

Ngrams ngrams_load(Loader *loader, NgramConfig config) {
    int hidden = loader->config->hidden_size;
    int width = config.heads * config.row_size;
    Ngrams ngrams = {.config = config, .table = load_ngram_table(loader, config.row_size)};
    ngrams.hash = load_ngram_hash(loader, config.heads, ngrams.table.row_count);
    ngrams.key = load_matrix(loader, &ROLE_NGRAM_KEY, STREAM_COUNT * hidden, width);
    ngrams.value = load_matrix(loader, &ROLE_NGRAM_VALUE, hidden, width);
    ngrams.key_norm = load_norm(loader, &ROLE_NGRAM_KEY_NORM, STREAM_COUNT * hidden);
    ngrams.stream_norm = load_norm(loader, &ROLE_NGRAM_STREAM_NORM, STREAM_COUNT * hidden);
    ngrams.convolution_norm = load_norm(loader, &ROLE_NGRAM_TAPS_NORM, STREAM_COUNT * hidden);
    ngrams.taps = load_taps(loader, &ROLE_NGRAM_TAPS, STREAM_COUNT * hidden);
    ngrams.entries = load_rows(loader, ROWS_VALUES, width);
    if (ngrams.entries) {
        size_t rows = (size_t)loader->backend->options.limits.rows;
        ngrams.numbers = memory_allocate(rows * (size_t)config.heads, sizeof(int64_t), loader->error);
        ngrams.fetched = memory_allocate(rows * (size_t)width, sizeof(float), loader->error);
        loader->failed = !ngrams.numbers || !ngrams.fetched;
    }
    return ngrams;
}

void ngrams_free(Ngrams *ngrams) {
    free(ngrams->numbers);
    free(ngrams->fetched);
}

// ---- Settings ----

// -1 if there is none. config.json counts layers from 1.
static int read_layer(Settings *settings, const Config *config) {
    Key key = KEY("ple_layer_ids", "ple.layers");
    int count = settings_length(settings, key);
    int first = settings->metadata ? 0 : 1;
    int layer = first;
    if (count == 0) {
        return -1;
    }
    settings_integers(settings, key, config->layer_count - 1 + first, &layer, 1);
    if (count > 1 || layer < first || config->layers[layer - first].kind != STORE_STATES) {
        settings_refuse(settings, key, ERROR_UNSUPPORTED, "must name one layer, which has a delta net");
        return -1;
    }
    return layer - first;
}

// Of several, the first.
static int read_end_token(Settings *settings) {
    Key key = KEY("eos_token_id", "ple.eos_token_id");
    int token = 0;
    if (!settings_is_list(settings, key)) {
        return settings_integer(settings, key, 0, MAX_VOCABULARY);
    }
    settings_integers(settings, key, MAX_VOCABULARY, &token, 1);
    return token;
}

// config.json gives the width of all heads together, and GGUF that of one.
static int read_row_size(Settings *settings, int heads, int hidden_size) {
    Key key = KEY("ple_embed_dim", "embedding_length_per_layer_input");
    int width = settings->metadata ? heads * settings_integer(settings, key, 1, MAX_WIDTH / heads)
                                   : settings_integer_or(settings, key, hidden_size, 1, MAX_WIDTH);
    if (width % heads != 0) {
        settings_refuse(settings, key, ERROR_INVALID, "is %d, which %d heads do not divide", width, heads);
    }
    return config_check_width(settings, key, width) / heads;
}

NgramConfig ngrams_configure(Settings *settings, Config *config) {
    NgramConfig ngrams = {.layer = read_layer(settings, config)};
    if (ngrams.layer < 0) {
        return ngrams;
    }
    config_require(settings, KEY("ngram_size", "ple.ngram_size"), NGRAM_TOKENS);
    config_require(settings, KEY("ple_conv_kernel_size", "ple.conv_kernel"), IMPRINT_TAPS);
    Key heads = KEY("heads_per_ngram", "ple.heads_per_ngram");
    ngrams.heads =
        EARLIER_TOKENS * settings_integer_or(settings, heads, 8, 1, MOST_NGRAM_HEADS / EARLIER_TOKENS);
    ngrams.row_size = read_row_size(settings, ngrams.heads, config->hidden_size);
    ngrams.end_token = read_end_token(settings);
    ngrams.picture_token = settings_integer_or(settings, KEY("image_token_id", "ple.image_token_id"),
                                               ngrams.end_token, 0, MAX_VOCABULARY);
    config->layers[ngrams.layer].recent_width = STREAM_COUNT * config->hidden_size;
    config->layers[ngrams.layer].keeps_tokens = true;
    return ngrams;
}
