#include "models/speech/hearing.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "media/mel.h"

enum {
    TIME_TAPS = 3,
    WIDEST = 1 << 15,
};

const EncoderNames HEARING_NAMES = {"self_attn.q_proj",
                                    "self_attn.k_proj",
                                    "self_attn.v_proj",
                                    "self_attn.out_proj",
                                    "self_attn_layer_norm",
                                    "fc1",
                                    "fc2",
                                    "final_layer_norm"};

// ---- Loading

static int patch_size(const Convolution *convolution) {
    return convolution->inputs * convolution->band_taps * TIME_TAPS;
}

void convolution_load(Source *source, const char *name, Convolution *convolution) {
    const Tensor *tensor = source_find(source, name, "weight");
    convolution->channels_last = tensor != NULL && tensor->weights.columns == convolution->inputs;
    int columns = convolution->channels_last ? convolution->inputs : TIME_TAPS;
    Weights kernels =
        source_table(source, name, convolution->outputs * (patch_size(convolution) / columns), columns);
    kernels.rows = convolution->outputs;
    kernels.columns = patch_size(convolution);
    convolution->linear.matrix = source_make_matrix(source, &kernels);
    convolution->linear.bias = source_vector(source, name, "bias", convolution->outputs);
    convolution->patches = source_rows(source, ROWS_VALUES, patch_size(convolution));
    convolution->results = source_rows(source, ROWS_VALUES, convolution->outputs);
}

static int read_width(Settings *settings, Key key) {
    return config_check_width(settings, key, settings_integer(settings, key, 1, WIDEST));
}

static EncoderShape read_shape(Settings *settings) {
    EncoderShape shape = {.epsilon = 1e-5F, .activation = ACTIVATION_GELU};
    shape.hidden_size = read_width(settings, KEY("d_model", NULL));
    shape.feed_forward_size = read_width(settings, KEY("encoder_ffn_dim", NULL));
    shape.attention = encoder_read_heads(settings, KEY("encoder_attention_heads", NULL), shape.hidden_size);
    Key activation = KEY("activation_function", NULL);
    if (strcmp(settings_text_or(settings, activation, "gelu"), "gelu") != 0) {
        settings_refuse(settings, activation, ERROR_UNSUPPORTED, "must be \"gelu\"");
    }
    return shape;
}

static bool prepare_steps(Hearing *hearing, int rows, Error *error) {
    hearing->tokens = memory_allocate((size_t)rows, sizeof *hearing->tokens, error);
    hearing->positions = memory_allocate((size_t)rows, sizeof *hearing->positions, error);
    hearing->pages = memory_allocate((size_t)rows, sizeof *hearing->pages, error);
    if (hearing->tokens == NULL || hearing->positions == NULL || hearing->pages == NULL) {
        return false;
    }
    for (int row = 0; row < rows; row++) {
        hearing->tokens[row] = TOKEN_EMBEDDED;
        hearing->pages[row] = row;
    }
    return true;
}

void hearing_load(Hearing *hearing, Settings *settings, Source *source, const char *norm_name) {
    EncoderShape shape = read_shape(settings);
    hearing->band_count = settings_integer(settings, KEY("num_mel_bins", NULL), 8, MEL_MAX_BANDS);
    hearing->layer_count = settings_integer(settings, KEY("encoder_layers", NULL), 1, MODEL_MAX_LAYERS);
    source->failed |= settings->failed;
    char prefix[sizeof source->prefix];
    memcpy(prefix, source->prefix, sizeof prefix);
    for (int layer = 0; layer < hearing->layer_count; layer++) {
        source_enter(source, "%slayers.%d.", prefix, layer);
        hearing->layers[layer] = encoder_layer_load(source, &HEARING_NAMES, &shape);
    }
    source_enter(source, "%s", prefix);
    hearing->final_norm = layer_norm_load(source, norm_name, &shape);
    hearing->stream = encoder_stream_load(source, shape);
    if (source_is_loading(source)) {
        hearing_free(hearing);
        source->failed = !prepare_steps(hearing, source->backend->options.limits.rows, source->error);
    }
}

size_t hearing_pages_size(const Hearing *hearing, int row_count) {
    return (size_t)round_up(row_count, PAGE_TOKENS) * (size_t)hearing->stream.shape.hidden_size * 2 *
           sizeof(uint16_t);
}

Store *hearing_create_pages(const Hearing *hearing, Source *source, int row_count) {
    return source_pages(source, hearing->stream.shape.attention, row_count);
}

void hearing_free(Hearing *hearing) {
    free(hearing->tokens);
    free(hearing->positions);
    free(hearing->pages);
}

// ---- Steps

void hearing_begin(Hearing *hearing, Run run, const float *values, Rows *rows) {
    Backend *backend = hearing->stream.backend;
    bool is_causal = run.mask == MASK_CAUSAL;
    hearing->run = run;
    hearing->run.pages = hearing->pages;
    hearing->run.kind = is_causal && run.row_count == 1 ? RUN_GENERATED : RUN_PROMPT;
    hearing->run.commits = true;
    hearing->step.runs = &hearing->run;
    hearing->step.run_count = 1;
    hearing->step.row_count = run.row_count;
    hearing->step.tokens = hearing->tokens;
    hearing->step.positions = hearing->positions;
    hearing->step.embeddings = values;
    hearing->step.outputs = &hearing->pages[run.row_count - 1];
    hearing->step.output_count = is_causal;
    backend->ops->begin(backend, &hearing->step);
    backend->ops->embed(backend, NULL, rows);
}

void hearing_run(Hearing *hearing, const float *values, int row_count) {
    const EncoderStream *stream = &hearing->stream;
    hearing_begin(hearing, (Run){.row_count = row_count, .mask = MASK_BOTH_WAYS}, values, stream->hidden);
    for (int layer = 0; layer < hearing->layer_count; layer++) {
        encoder_layer_run(&hearing->layers[layer], stream);
    }
    layer_norm_run(&hearing->final_norm, stream, stream->normed);
}

// ---- Convolutions

bool sheet_create(int times, int bands, int channels, Sheet *sheet, Error *error) {
    float *values = memory_allocate((size_t)times * (size_t)bands, (size_t)channels * sizeof *values, error);
    *sheet = (Sheet){values, times, bands, channels};
    return values != NULL;
}

static float *cell_of(const Sheet *sheet, int cell) {
    return sheet->values + (size_t)cell * (size_t)sheet->channels;
}

// What the kernel covers when its middle lies on this time and band.
static void cut_patch(const Convolution *convolution, const Sheet *sheet, int time, int band, float *patch) {
    int tap_count = convolution->band_taps * TIME_TAPS;
    size_t tap_stride = convolution->channels_last ? (size_t)sheet->channels : 1;
    size_t channel_stride = convolution->channels_last ? 1 : (size_t)tap_count;
    for (int tap = 0; tap < tap_count; tap++, patch += tap_stride) {
        int tap_time = time + tap % TIME_TAPS - TIME_TAPS / 2;
        int tap_band = band + tap / TIME_TAPS - convolution->band_taps / 2;
        bool is_inside = tap_time >= 0 && tap_time < sheet->times && tap_band >= 0 && tap_band < sheet->bands;
        const float *cell = is_inside ? cell_of(sheet, tap_time * sheet->bands + tap_band) : NULL;
        for (size_t channel = 0; channel < (size_t)sheet->channels; channel++) {
            patch[channel * channel_stride] = is_inside ? cell[channel] : 0;
        }
    }
}

static bool multiply_patches(Hearing *hearing, const Convolution *convolution, const Sheet *patches,
                             int count, float *results, Error *error) {
    Backend *backend = hearing->stream.backend;
    TransformOp activate = transform_of(convolution->results, convolution->results);
    activate.activation = ACTIVATION_GELU;
    hearing_begin(hearing, (Run){.row_count = count, .mask = MASK_BOTH_WAYS}, patches->values,
                  convolution->patches);
    linear_run(backend, convolution->linear, convolution->patches, MATMUL_STORE, convolution->results);
    backend->ops->transform(backend, &activate);
    return backend->ops->finish(backend, NULL, error) &&
           backend->ops->read_rows(backend, convolution->results, 0, count, results, error);
}

bool hearing_convolve(Hearing *hearing, const Convolution *convolution, Sheet *sheet, Error *error) {
    int stride = convolution->stride;
    int bands = divide_up(sheet->bands, stride);
    int cell_count = divide_up(sheet->times, stride) * bands;
    int step_rows = min_int(cell_count, hearing->stream.backend->options.limits.rows);
    Sheet result = {0};
    Sheet patches = {0};
    bool convolved = sheet_create(cell_count / bands, bands, convolution->outputs, &result, error) &&
                     sheet_create(step_rows, 1, patch_size(convolution), &patches, error);
    for (int first = 0; convolved && first < cell_count; first += step_rows) {
        int count = min_int(step_rows, cell_count - first);
        for (int cell = first; cell < first + count; cell++) {
            cut_patch(convolution, sheet, cell / bands * stride, cell % bands * stride,
                      cell_of(&patches, cell - first));
        }
        convolved = multiply_patches(hearing, convolution, &patches, count, cell_of(&result, first), error);
    }
    free(patches.values);
    free(sheet->values);
    *sheet = result;
    return convolved;
}
