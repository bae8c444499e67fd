// The spectrogram is cut into chunks of a second. Three convolutions, each of stride 2 along time and the
// bands, make 13 rows of each. A transformer attends within windows of a few chunks, and two matrices lead to
// the model's width.
#include "models/senses/omni_ear.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "media/mel.h"
#include "models/speech/hearing.h"

#define ROW_TOKEN "<|audio_pad|>"

enum {
    CONVOLUTIONS = 3,
    SHRINKAGE = 1 << CONVOLUTIONS,
    CHUNK_FRAMES = 100,
    CHUNK_ROWS = (CHUNK_FRAMES + SHRINKAGE - 1) / SHRINKAGE,
    MOST_WINDOW_CHUNKS = 32,
    MOST_CHANNELS = 2048,
    STEP_ROWS = 512,
};

_Static_assert(MOST_WINDOW_CHUNKS *CHUNK_ROWS <= STEP_ROWS, "a window fits a step");

typedef struct Ear {
    Sense sense;
    SenseSource source;
    int32_t row_token;
    int window_chunks;

    Convolution convolutions[CONVOLUTIONS];
    Linear joiner;
    Rows *convolved; // a row has [channel][band]
    Hearing hearing;
    Linear projections[2];
    Rows *output;
} Ear;

// ---- Loading

static Json *find_settings(const Checkpoint *checkpoint) {
    Json *config = checkpoint_config(checkpoint);
    bool is_omni = json_member_is(config, "model_type", "qwen3_omni_moe");
    return is_omni ? json_member(json_member(config, "thinker_config"), "audio_config") : NULL;
}

static void load_convolutions(Ear *ear, int channels, Source *source) {
    static const char *const NAMES[CONVOLUTIONS] = {"conv2d1", "conv2d2", "conv2d3"};
    for (int index = 0; index < CONVOLUTIONS; index++) {
        Convolution *convolution = &ear->convolutions[index];
        *convolution = (Convolution){
            .inputs = index > 0 ? channels : 1, .outputs = channels, .band_taps = 3, .stride = 2};
        convolution_load(source, NAMES[index], convolution);
    }
    int width = channels * divide_up(ear->hearing.band_count, SHRINKAGE);
    ear->joiner = source_linear(source, "conv_out", ear->hearing.stream.shape.hidden_size, width);
    ear->convolved = source_rows(source, ROWS_VALUES, width);
}

static bool load_tensors(Ear *ear, Source *source) {
    Settings settings = {.scopes = {find_settings(source->checkpoint)}, .error = source->error};
    (void)settings_integer(&settings, KEY("n_window", NULL), CHUNK_FRAMES / 2, CHUNK_FRAMES / 2);
    ear->window_chunks = settings_integer(&settings, KEY("n_window_infer", NULL), CHUNK_FRAMES,
                                          MOST_WINDOW_CHUNKS * CHUNK_FRAMES) /
                         CHUNK_FRAMES;
    int channels = settings_integer(&settings, KEY("downsample_hidden_size", NULL), 1, MOST_CHANNELS);

    Hearing *hearing = &ear->hearing;
    source_enter(source, "thinker.audio_tower.");
    hearing_load(hearing, &settings, source, "ln_post");
    hearing->stream.pages = hearing_create_pages(hearing, source, STEP_ROWS);
    load_convolutions(ear, channels, source);
    int hidden = hearing->stream.shape.hidden_size;
    ear->projections[0] = source_linear(source, "proj1", hidden, hidden);
    ear->projections[1] = source_linear(source, "proj2", ear->source.hidden_size, hidden);
    ear->output = source_rows(source, ROWS_VALUES, ear->source.hidden_size);
    return !source->failed;
}

static bool load(Sense *sense, Backend *backend, Error *error) {
    Ear *ear = (Ear *)sense;
    return load_tensors(ear,
                        &(Source){.checkpoint = ear->source.checkpoint, .backend = backend, .error = error});
}

static void destroy(Sense *sense) {
    hearing_free(&((Ear *)sense)->hearing);
    free(sense);
}

// ---- Encoding

static int row_count(int frames) {
    return frames / CHUNK_FRAMES * CHUNK_ROWS + divide_up(frames % CHUNK_FRAMES, SHRINKAGE);
}

static bool lay_out(const Sense *sense, const Medium *medium, MediumLayout *layout, Error *error) {
    const Ear *ear = (const Ear *)sense;
    layout->row_token = ear->row_token;
    RowSpan span = {.row_count = row_count(spectrogram_frame_count(medium->sample_count)),
                    .mask = MASK_CAUSAL};
    return layout_add_span(layout, span, ear->source.tokenizer, error);
}

// Writes the rows of the chunk that begins at this frame. Zeros fill the last, unless it is the only one.
static bool convolve_chunk(Ear *ear, const Spectrogram *spectrogram, int frame, float *rows, Error *error) {
    Sheet sheet;
    if (!sheet_create(min_int(spectrogram->frame_count, CHUNK_FRAMES), spectrogram->band_count, 1, &sheet,
                      error)) {
        return false;
    }
    spectrogram_copy(spectrogram, frame, sheet.times, sheet.values);
    bool convolved = true;
    for (int index = 0; convolved && index < CONVOLUTIONS; index++) {
        convolved = hearing_convolve(&ear->hearing, &ear->convolutions[index], &sheet, error);
    }
    const float *value = sheet.values;
    for (int cell = 0; convolved && cell < sheet.times * sheet.bands; cell++) {
        float *row = rows + (size_t)(cell / sheet.bands) * (size_t)ear->convolved->width;
        for (int channel = 0; channel < sheet.channels; channel++) {
            row[channel * sheet.bands + cell % sheet.bands] = *value++;
        }
    }
    free(sheet.values);
    return convolved;
}

// Sines and then cosines of a row's place in its chunk.
static void add_places(float *rows, int count, int width) {
    int half = width / 2;
    for (int row = 0; row < count; row++, rows += width) {
        for (int pair = 0; pair < half; pair++) {
            double angle = row % CHUNK_ROWS * pow(10000, -(double)pair / (half - 1));
            rows[pair] += (float)sin(angle);
            rows[half + pair] += (float)cos(angle);
        }
    }
}

// `embedded` is scratch for as many rows of the transformer's.
static bool encode_window(Ear *ear, const float *convolved, int count, float *embedded, float *rows,
                          Error *error) {
    Hearing *hearing = &ear->hearing;
    const EncoderStream *stream = &hearing->stream;
    Backend *backend = stream->backend;
    hearing_begin(hearing, (Run){.row_count = count, .mask = MASK_BOTH_WAYS}, convolved, ear->convolved);
    linear_run(backend, ear->joiner, ear->convolved, MATMUL_STORE, stream->hidden);
    if (!backend->ops->finish(backend, NULL, error) ||
        !backend->ops->read_rows(backend, stream->hidden, 0, count, embedded, error)) {
        return false;
    }
    add_places(embedded, count, stream->shape.hidden_size);

    TransformOp activate = transform_of(stream->hidden, stream->normed);
    activate.activation = ACTIVATION_GELU;
    hearing_run(hearing, embedded, count);
    linear_run(backend, ear->projections[0], stream->normed, MATMUL_STORE, stream->hidden);
    backend->ops->transform(backend, &activate);
    linear_run(backend, ear->projections[1], stream->normed, MATMUL_STORE, ear->output);
    return backend->ops->finish(backend, NULL, error) &&
           backend->ops->read_rows(backend, ear->output, 0, count, rows, error);
}

static bool encode(Sense *sense, const Medium *medium, const MediumLayout *layout, const atomic_bool *abandon,
                   float *rows, Error *error) {
    Ear *ear = (Ear *)sense;
    int window_rows = ear->window_chunks * CHUNK_ROWS;
    size_t width = (size_t)ear->convolved->width;
    Spectrogram spectrogram = {0};
    float *convolved = memory_allocate((size_t)window_rows * width, sizeof(float), error);
    float *embedded = memory_allocate((size_t)window_rows * (size_t)ear->hearing.stream.shape.hidden_size,
                                      sizeof(float), error);
    bool encoded = convolved != NULL && embedded != NULL &&
                   spectrogram_compute(&(Sound){medium->samples, medium->sample_count}, 0,
                                       ear->hearing.band_count, &spectrogram, error);
    for (int first = 0; encoded && first < layout->row_count; first += window_rows) {
        int count = min_int(window_rows, layout->row_count - first);
        for (int row = 0; encoded && row < count; row += CHUNK_ROWS) {
            encoded = sense_goes_on(abandon, error) &&
                      convolve_chunk(ear, &spectrogram, (first + row) / CHUNK_ROWS * CHUNK_FRAMES,
                                     convolved + (size_t)row * width, error);
        }
        encoded = encoded && encode_window(ear, convolved, count, embedded,
                                           rows + (size_t)first * (size_t)sense->row_width, error);
    }
    spectrogram_free(&spectrogram);
    free(embedded);
    free(convolved);
    return encoded;
}

bool omni_ear_open(const SenseSource *source, Sense **sense, Error *error) {
    if (find_settings(source->checkpoint) == NULL) {
        return true;
    }
    Ear *ear = memory_allocate(1, sizeof *ear, error);
    if (ear == NULL) {
        return false;
    }
    *sense = &ear->sense;
    ear->source = *source;
    ear->sense = (Sense){
        .placeholders = {[MEDIUM_SOUND] = ROW_TOKEN},
        .row_width = source->hidden_size,
        .limits = {.rows = STEP_ROWS, .generated_rows = 1, .runs = 1, .outputs = 1, .context = STEP_ROWS},
        .lay_out = lay_out,
        .load = load,
        .encode = encode,
        .destroy = destroy,
    };
    Source tensors = {.checkpoint = source->checkpoint, .error = error};
    bool is_whole =
        load_tensors(ear, &tensors) && sense_find_token(source, ROW_TOKEN, &ear->row_token, error);
    size_t row_size = tensors.row_size + (size_t)tensors.widest * sizeof(float);
    ear->sense.size = sense_padded_size(tensors.weight_size + row_size * STEP_ROWS +
                                        hearing_pages_size(&ear->hearing, STEP_ROWS));
    return is_whole;
}
