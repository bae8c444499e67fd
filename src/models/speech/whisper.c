//     encoder:  x = convolve(convolve(spectrogram)) + places, through its layers
//     decoder:  y = words + places
//               y += attention(norm(y));  y += attention(norm(y), x);  y += feed_forward(norm(y))
//               logits = words . norm(y)
#include "models/speech/whisper.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "models/speech/hearing.h"

enum {
    ENGLISH_VOCABULARY = 51864, // nothing else tells those models apart in every copy
    MAX_TICKS = 1 << 13,
    SHORTEST_CONTEXT = 16,
};

typedef struct DecoderLayer {
    EncoderLayer own;
    Store *pages;
    LayerNorm cross_norm;
    Linear cross_query;
    Linear cross_key;
    Linear cross_value;
    Linear cross_output;
    Store *cross_pages;
} DecoderLayer;

struct Whisper {
    const Checkpoint *checkpoint; // borrowed
    Tokenizer *tokenizer;         // owned
    WhisperDescription description;
    int ticks; // of a window

    Convolution convolutions[2];
    Weights sound_places; // on the host, like the next two
    Weights words;
    Weights text_places;
    Hearing hearing; // whose stream the decoder uses too

    int layer_count;
    DecoderLayer layers[MODEL_MAX_LAYERS];
    LayerNorm final_norm;
    Linear head;
    Rows *logits;

    Sheet embeddings;   // a context's worth, and a row of scratch
    float *host_logits; // owned
};

const WhisperDescription *whisper_description(const Whisper *whisper) {
    return &whisper->description;
}

const Rows *whisper_heard(const Whisper *whisper) {
    return whisper->hearing.stream.hidden;
}

// ---- Loading

static void read_sizes(Whisper *whisper, Settings *settings) {
    WhisperDescription *description = &whisper->description;
    whisper->ticks =
        settings_integer(settings, KEY("max_source_positions", NULL), SHORTEST_CONTEXT, MAX_TICKS);
    whisper->layer_count = settings_integer(settings, KEY("decoder_layers", NULL), 1, MODEL_MAX_LAYERS);
    description->window_frames = whisper->ticks * FRAMES_PER_TICK;
    description->context =
        settings_integer(settings, KEY("max_target_positions", NULL), SHORTEST_CONTEXT, whisper->ticks);
    description->vocabulary = settings_integer(settings, KEY("vocab_size", NULL), 1, MAX_VOCABULARY);
    description->is_multilingual = description->vocabulary != ENGLISH_VOCABULARY;
    Key heads = KEY("decoder_attention_heads", NULL);
    if (settings_integer(settings, heads, 1, MAX_HEADS) !=
        settings_integer(settings, KEY("encoder_attention_heads", NULL), 1, MAX_HEADS)) {
        settings_refuse(settings, heads, ERROR_UNSUPPORTED, "differs from the encoder's");
    }
}

static void load_encoder(Whisper *whisper, Settings *settings, Source *source) {
    Hearing *hearing = &whisper->hearing;
    source_enter(source, "model.encoder.");
    hearing_load(hearing, settings, source, "layer_norm");
    int hidden = hearing->stream.shape.hidden_size;
    whisper->description.band_count = hearing->band_count;
    whisper->convolutions[0] =
        (Convolution){.inputs = hearing->band_count, .outputs = hidden, .band_taps = 1, .stride = 1};
    whisper->convolutions[1] =
        (Convolution){.inputs = hidden, .outputs = hidden, .band_taps = 1, .stride = FRAMES_PER_TICK};
    convolution_load(source, "conv1", &whisper->convolutions[0]);
    convolution_load(source, "conv2", &whisper->convolutions[1]);
    whisper->sound_places = source_table(source, "embed_positions", whisper->ticks, hidden);
    hearing->stream.pages = hearing_create_pages(hearing, source, whisper->ticks);
}

static void load_decoder(Whisper *whisper, Source *source) {
    const WhisperDescription *description = &whisper->description;
    const EncoderShape *shape = &whisper->hearing.stream.shape;
    int hidden = shape->hidden_size;
    for (int index = 0; index < whisper->layer_count; index++) {
        DecoderLayer *layer = &whisper->layers[index];
        source_enter(source, "model.decoder.layers.%d.", index);
        layer->own = encoder_layer_load(source, &HEARING_NAMES, shape);
        layer->pages = hearing_create_pages(&whisper->hearing, source, description->context);
        layer->cross_norm = layer_norm_load(source, "encoder_attn_layer_norm", shape);
        layer->cross_query = source_linear(source, "encoder_attn.q_proj", hidden, hidden);
        layer->cross_key = source_linear(source, "encoder_attn.k_proj", hidden, hidden);
        layer->cross_value = source_linear(source, "encoder_attn.v_proj", hidden, hidden);
        layer->cross_output = source_linear(source, "encoder_attn.out_proj", hidden, hidden);
        layer->cross_pages = hearing_create_pages(&whisper->hearing, source, whisper->ticks);
    }
    source_enter(source, "model.decoder.");
    whisper->words = source_table(source, "embed_tokens", description->vocabulary, hidden);
    whisper->text_places = source_table(source, "embed_positions", description->context, hidden);
    whisper->final_norm = layer_norm_load(source, "layer_norm", shape);
    whisper->head = source_linear(source, "embed_tokens", description->vocabulary, hidden);
    whisper->logits = source_rows(source, ROWS_OUTPUTS, description->vocabulary);
}

static bool load_tensors(Whisper *whisper, Source *source) {
    Settings settings;
    if (settings_open(whisper->checkpoint, &settings, source->error)) {
        read_sizes(whisper, &settings);
        load_encoder(whisper, &settings, source);
        load_decoder(whisper, source);
    }
    return (!settings.failed && !source->failed) ||
           error_prefix(source->error, "%s", checkpoint_path(whisper->checkpoint));
}

static bool find_marks(const Tokenizer *tokenizer, int vocabulary, WhisperMarks *marks, Error *error) {
    const struct {
        const char *text;
        int32_t *token;
    } wanted[] = {
        {"<|endoftext|>", &marks->end},       {"<|startoftranscript|>", &marks->start},
        {"<|translate|>", &marks->translate}, {"<|transcribe|>", &marks->transcribe},
        {"<|startofprev|>", &marks->earlier}, {"<|notimestamps|>", &marks->no_timestamps},
    };
    int32_t last = 0;
    for (size_t index = 0; index < COUNT_OF(wanted); index++) {
        int32_t token = *wanted[index].token = tokenizer_find(tokenizer, wanted[index].text);
        if (token <= last || token + 1 >= vocabulary) {
            return error_set(error, ERROR_INVALID, "the tokenizer lacks %s where Whisper has it",
                             wanted[index].text);
        }
        last = token;
    }
    marks->no_speech = marks->no_timestamps - 1; // which has gone by two names
    marks->first_timestamp = marks->no_timestamps + 1;
    return true;
}

static void free_whisper(void *model) {
    Whisper *whisper = model;
    hearing_free(&whisper->hearing);
    tokenizer_free(whisper->tokenizer);
    free(whisper->embeddings.values);
    free(whisper->host_logits);
    free(whisper);
}

static void state_needs(const Whisper *whisper, const Source *source, Needs *needs) {
    const Hearing *hearing = &whisper->hearing;
    size_t sound_pages = hearing_pages_size(hearing, whisper->ticks);
    size_t layer_pages = sound_pages + hearing_pages_size(hearing, whisper->description.context);
    *needs = (Needs){
        .family = "whisper",
        .context = whisper->description.context,
        .weight_size = source->weight_size,
        .work_size = source->row_size * (size_t)whisper->ticks + sound_pages +
                     layer_pages * (size_t)whisper->layer_count,
        .limits =
            {.rows = whisper->ticks, .generated_rows = 1, .runs = 1, .outputs = 1, .context = whisper->ticks},
    };
}

// Whisper is small, and runs in its file's own precision.
static void *open_whisper(Checkpoint *checkpoint, const CheckpointOptions *quantizing, Needs *needs,
                          Error *error) {
    (void)quantizing;
    Whisper *whisper = memory_allocate(1, sizeof *whisper, error);
    if (whisper == NULL) {
        return NULL;
    }
    WhisperDescription *description = &whisper->description;
    Source source = {.checkpoint = checkpoint, .error = error};
    whisper->checkpoint = checkpoint;
    whisper->tokenizer = load_tensors(whisper, &source) ? tokenizer_load(checkpoint, error) : NULL;
    description->tokenizer = whisper->tokenizer;
    if (whisper->tokenizer == NULL ||
        !find_marks(whisper->tokenizer, description->vocabulary, &description->marks, error)) {
        free_whisper(whisper);
        return NULL;
    }
    state_needs(whisper, &source, needs);
    return whisper;
}

static bool load_whisper(void *model, const CheckpointOptions *quantizing, Backend *const *backends,
                         Error *error) {
    (void)quantizing;
    Whisper *whisper = model;
    whisper->host_logits = memory_allocate((size_t)whisper->description.vocabulary, sizeof(float), error);
    return whisper->host_logits != NULL &&
           sheet_create(whisper->description.context + 1, 1, whisper->words.columns, &whisper->embeddings,
                        error) &&
           load_tensors(whisper,
                        &(Source){.checkpoint = whisper->checkpoint, .backend = backends[0], .error = error});
}

static bool holds_whisper(const Checkpoint *checkpoint) {
    return json_member_is(checkpoint_config(checkpoint), "model_type", "whisper");
}

const Specialty WHISPER_SPECIALTY = {PURPOSE_TRANSCRIBE, holds_whisper, open_whisper, load_whisper,
                                     free_whisper};

// ---- Listening

// Adds the table's rows from `first` on to so many of `rows`.
static void add_places(const Whisper *whisper, const Weights *table, int first, int count, float *rows) {
    float *place = whisper->embeddings.values + (size_t)whisper->description.context * (size_t)table->columns;
    for (int row = first; row < first + count; row++) {
        weights_decode_row(table, row, place);
        for (int column = 0; column < table->columns; column++) {
            *rows++ += place[column];
        }
    }
}

static AttentionOp cross_attention(const Whisper *whisper, const DecoderLayer *layer) {
    AttentionShape shape = whisper->hearing.stream.shape.attention;
    return (AttentionOp){
        .shape = shape,
        .scale = 1 / sqrtf((float)shape.head_size),
        .ring_pages = layer->cross_pages->unit_count,
        .pages = layer->cross_pages,
    };
}

// Each layer of the decoder makes its keys and values of the sound once.
static void remember_sound(const Whisper *whisper, const DecoderLayer *layer) {
    const EncoderStream *stream = &whisper->hearing.stream;
    AttentionOp remember = cross_attention(whisper, layer);
    remember.key = stream->key;
    remember.value = stream->value;
    linear_run(stream->backend, layer->cross_key, stream->normed, MATMUL_STORE, stream->key);
    linear_run(stream->backend, layer->cross_value, stream->normed, MATMUL_STORE, stream->value);
    stream->backend->ops->attention(stream->backend, &remember);
}

static bool encode(Whisper *whisper, Sheet *sheet, Error *error) {
    Hearing *hearing = &whisper->hearing;
    if (!hearing_convolve(hearing, &whisper->convolutions[0], sheet, error) ||
        !hearing_convolve(hearing, &whisper->convolutions[1], sheet, error)) {
        return false;
    }
    add_places(whisper, &whisper->sound_places, 0, whisper->ticks, sheet->values);
    hearing_run(hearing, sheet->values, whisper->ticks);
    for (int layer = 0; layer < whisper->layer_count; layer++) {
        remember_sound(whisper, &whisper->layers[layer]);
    }
    return hearing->stream.backend->ops->finish(hearing->stream.backend, NULL, error);
}

bool whisper_listen(Whisper *whisper, const Spectrogram *spectrogram, int first_frame, Error *error) {
    int frames = whisper->description.window_frames;
    Sheet sheet;
    if (!sheet_create(frames, 1, spectrogram->band_count, &sheet, error)) {
        return false;
    }
    spectrogram_copy(spectrogram, first_frame, frames, sheet.values);
    whisper->hearing.step.cross_length = 0;
    bool heard = encode(whisper, &sheet, error);
    free(sheet.values);
    return heard;
}

// ---- Reading

static void decode_layer(const Whisper *whisper, const DecoderLayer *layer) {
    EncoderStream stream = whisper->hearing.stream;
    Backend *backend = stream.backend;
    stream.pages = layer->pages;
    layer_norm_run(&layer->own.attention_norm, &stream, stream.normed);
    encoder_attend(&layer->own, &stream, stream.normed);

    AttentionOp hear = cross_attention(whisper, layer);
    hear.query = stream.query;
    hear.crosses = true;
    hear.output = stream.attended;
    layer_norm_run(&layer->cross_norm, &stream, stream.normed);
    linear_run(backend, layer->cross_query, stream.normed, MATMUL_STORE, stream.query);
    backend->ops->attention(backend, &hear);
    linear_run(backend, layer->cross_output, stream.attended, MATMUL_ADD, stream.hidden);

    layer_norm_run(&layer->own.feed_forward_norm, &stream, stream.normed);
    encoder_feed_forward(&layer->own, &stream, stream.normed);
}

float *whisper_read(Whisper *whisper, const int32_t *tokens, int history, int count, Error *error) {
    Hearing *hearing = &whisper->hearing;
    const EncoderStream *stream = &hearing->stream;
    Backend *backend = stream->backend;
    Run run = {.row_count = count - history, .history = history, .mask = MASK_CAUSAL};
    float *embeddings = whisper->embeddings.values;
    for (int row = 0; row < run.row_count; row++) {
        weights_decode_row(&whisper->words, tokens[history + row],
                           embeddings + (size_t)row * (size_t)whisper->words.columns);
    }
    add_places(whisper, &whisper->text_places, history, run.row_count, embeddings);

    hearing->step.cross_length = whisper->ticks;
    hearing_begin(hearing, run, embeddings, stream->hidden);
    for (int layer = 0; layer < whisper->layer_count; layer++) {
        decode_layer(whisper, &whisper->layers[layer]);
    }
    layer_norm_run(&whisper->final_norm, stream, stream->hidden);
    linear_run(backend, whisper->head, stream->hidden, MATMUL_STORE, whisper->logits);
    bool read = backend->ops->finish(backend, NULL, error) &&
                backend->ops->read_rows(backend, whisper->logits, 0, 1, whisper->host_logits, error);
    return read ? whisper->host_logits : NULL;
}
