#include "support/fixtures.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/numbers.h"
#include "models/parts.h"
#include "support/testing.h"

// ---- Places ----

Path fixture_path(const char *format, ...) {
    const char *folder = getenv("DUNLIN_FIXTURES");
    if (!folder) {
        folder = path_exists("tests/fixtures/record.py") ? "tests/fixtures" : FIXTURES;
    }
    char name[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    Path path;
    snprintf(path.text, sizeof path.text, "%s/%s", name[0] == '/' ? "" : folder, name);
    return path;
}

static char scratch_folder[512];

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

static void remove_scratch_folder(void) {
    nftw(scratch_folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

Path scratch_path(const char *name) {
    if (!scratch_folder[0]) {
        const char *parent = getenv("TMPDIR");
        snprintf(scratch_folder, sizeof scratch_folder, "%s/dunlin-XXXXXX", parent ? parent : "/tmp");
        assert_non_null(mkdtemp(scratch_folder));
        atexit(remove_scratch_folder);
    }
    Path path;
    snprintf(path.text, sizeof path.text, "%s/%s", scratch_folder, name);
    return path;
}

// ---- Recordings: see tests/fixtures/record.py ----

enum {
    RECORDING_VERSION = 1,
    RECORDED_ROWS = 70,
};

typedef struct Recording {
    int32_t tokens[RECORDED_ROWS];
    Position positions[RECORDED_ROWS];
    float *embeddings;
    float *first_layer;
    float *logits;
} Recording;

static int64_t *read_integers(const Checkpoint *file, const char *key, int wanted_count) {
    Error error;
    int count = 0;
    int64_t *values = metadata_integers(checkpoint_metadata(file), key, &count, &error);
    assert_succeeds(values, &error);
    assert_int_equal(count, wanted_count);
    return values;
}

static float *read_floats(const Checkpoint *file, const char *name, int count) {
    Error error;
    float *values = checkpoint_floats(file, name, count, &error);
    assert_succeeds(values, &error);
    return values;
}

static Recording read_recording(const char *name, const ModelDescription *model) {
    Error error;
    Checkpoint *file = checkpoint_open(fixture_path("expected/%s.gguf", name).text, NULL, &error);
    assert_succeeds(file, &error);
    int64_t version = 0;
    assert_succeeds(metadata_integer(checkpoint_metadata(file), "expected.version", &version, &error),
                    &error);
    assert_int_equal(version, RECORDING_VERSION);

    Recording recording;
    int64_t *tokens = read_integers(file, "expected.tokens", RECORDED_ROWS);
    int64_t *positions = read_integers(file, "expected.positions", RECORDED_ROWS * POSITION_AXES);
    int embedded = 0;
    for (int row = 0; row < RECORDED_ROWS; row++) {
        recording.tokens[row] = (int32_t)tokens[row];
        embedded += tokens[row] == TOKEN_EMBEDDED;
        for (int axis = 0; axis < POSITION_AXES; axis++) {
            recording.positions[row].axes[axis] = (int32_t)positions[row * POSITION_AXES + axis];
        }
    }
    recording.embeddings =
        embedded > 0 ? read_floats(file, "embeddings", embedded * model->hidden_size) : NULL;
    recording.first_layer = read_floats(file, "first_layer", RECORDED_ROWS * model->hidden_size);
    recording.logits = read_floats(file, "logits", RECORDED_ROWS * model->vocabulary);
    free(tokens);
    free(positions);
    checkpoint_close(file);
    return recording;
}

static double worst_row(const float *actual, const float *expected, int rows, size_t width) {
    double worst = 0;
    for (int row = 0; row < rows; row++) {
        worst = fmax(worst, relative_error(actual + row * width, expected + row * width, width));
    }
    return worst;
}

// Keeps a step's rows as they leave the first layer.
typedef struct Tap {
    Backend *backend;
    Rows *rows;
} Tap;

static bool is_first_layer(const void *context, int layer) {
    (void)context;
    return layer == 0;
}

static void copy_to_tap(void *context, int layer, const Rows *hidden) {
    (void)layer;
    const Tap *tap = context;
    TransformOp copy = transform_of(hidden, tap->rows);
    tap->backend->ops->transform(tap->backend, &copy);
}

static double piece_error(Runner *runner, const Recording *recording, const Rows *tap, Piece piece) {
    Error error;
    size_t vocabulary = (size_t)runner->vocabulary;
    size_t width = (size_t)tap->width;
    float *hidden = must_allocate(piece.row_count * width, sizeof(float));
    piece.logits = must_allocate(piece.row_count * vocabulary, sizeof(float));
    piece.tokens = recording->tokens + piece.history;
    piece.positions = recording->positions + piece.history;
    assert_succeeds(runner_step(runner, &piece, 1, recording->embeddings, &error), &error);
    assert_succeeds(runner->backend->ops->read_rows(runner->backend, tap, 0, piece.row_count, hidden, &error),
                    &error);
    double worst = fmax(
        worst_row(piece.logits, recording->logits + piece.history * vocabulary, piece.row_count, vocabulary),
        worst_row(hidden, recording->first_layer + piece.history * width, piece.row_count, width));
    free(piece.logits);
    free(hidden);
    return worst;
}

double fixture_error(const char *name, const char *path, const TestBackend *backend, bool exact) {
    // The second piece holds all of the rows that bring embeddings.
    static const Piece PIECES[] = {
        {.history = 0, .row_count = 41, .kind = RUN_PROMPT},
        {.history = 41, .row_count = 20, .kind = RUN_PROMPT},
        {.history = 61, .row_count = 7, .kind = RUN_GENERATED},
        {.history = 68, .row_count = 1, .kind = RUN_GENERATED},
        {.history = 69, .row_count = 1, .kind = RUN_GENERATED},
    };
    Error error;
    Runner runner;
    RunnerOptions options = {.exact = exact, .threads = 1, .lanes = 1, .context = RECORDED_ROWS, .rows = 64};
    assert_succeeds(runner_open(&runner, path, backend, &options, &error), &error);
    int width = model_description(runner.model)->hidden_size;
    Tap tap = {runner.backend, runner.backend->ops->create_rows(runner.backend, ROWS_VALUES, width, &error)};
    assert_succeeds(tap.rows, &error);
    model_carry(runner.model, (Rider){is_first_layer, copy_to_tap, &tap});
    Recording recording = read_recording(name, model_description(runner.model));
    double worst = 0;
    for (size_t index = 0; index < COUNT_OF(PIECES); index++) {
        worst = fmax(worst, piece_error(&runner, &recording, tap.rows, PIECES[index]));
    }
    free(recording.embeddings);
    free(recording.first_layer);
    free(recording.logits);
    runner_close(&runner);
    return worst;
}

// ---- Altered copies ----

Json *fixture_config(const char *name) {
    Error error;
    Json *config = json_read_object(fixture_path("%s/config.json", name).text, &error);
    assert_succeeds(config, &error);
    return config;
}

// `integers` is NULL, or takes the place of the values.
static void append_tensor(const TensorCopy *tensor, const void *integers, Buffer *header, Buffer *data) {
    size_t size = integers ? sizeof(int64_t) : sizeof(float);
    buffer_printf(header, "%s\"%s\":{\"dtype\":\"%s\",\"shape\":[", header->length > 1 ? "," : "",
                  tensor->name, integers ? "I64" : "F32");
    for (int axis = 0; axis < tensor->rank; axis++) {
        buffer_printf(header, axis ? ",%d" : "%d", tensor->shape[axis]);
        size *= (size_t)tensor->shape[axis];
    }
    buffer_printf(header, "],\"data_offsets\":[%zu,%zu]}", data->length, data->length + size);
    buffer_append(data, integers ? integers : tensor->values, size);
}

static void write_scratch_file(const char *name, const char *bytes, size_t size) {
    Error error;
    assert_succeeds(file_replace(scratch_path(name).text, bytes, size, 0600, &error), &error);
}

static void copy_tensors(const Checkpoint *source, TensorEdit *edit, const void *context) {
    Buffer header = {0};
    Buffer data = {0};
    buffer_append_byte(&header, '{');
    for (int index = 0; index < checkpoint_tensor_count(source); index++) {
        const Tensor *tensor = checkpoint_tensor(source, index);
        TensorCopy copy = {.rank = tensor->rank};
        snprintf(copy.name, sizeof copy.name, "%s", tensor->name);
        memcpy(copy.shape, tensor->shape, sizeof copy.shape);
        const void *integers = tensor->foreign_type ? tensor->weights.data : NULL;
        copy.values = integers
                          ? NULL
                          : read_floats(source, tensor->name, tensor->weights.rows * tensor->weights.columns);
        if (edit) {
            edit(&copy, context);
        }
        if (copy.name[0]) {
            append_tensor(&copy, integers, &header, &data);
        }
        free(copy.values);
    }
    buffer_append_byte(&header, '}');

    Buffer file = {0};
    buffer_append(&file, &(uint64_t){header.length}, sizeof(uint64_t));
    buffer_append(&file, header.data, header.length);
    buffer_append(&file, data.data, data.length);
    assert_false(header.failed || data.failed || file.failed);
    write_scratch_file("copy/model.safetensors", file.data, file.length);
    buffer_free(&header);
    buffer_free(&data);
    buffer_free(&file);
}

Path fixture_copy(const char *name, Json *config, TensorEdit *edit, const void *context) {
    Error error;
    Path folder = scratch_path("copy");
    assert_succeeds(folder_create(folder.text, 0700, &error), &error);
    size_t length = 0;
    const char *text = json_text(config, &length);
    write_scratch_file("copy/config.json", text, length);
    json_object_put(config);

    Checkpoint *source = checkpoint_open(fixture_path("%s", name).text, NULL, &error);
    assert_succeeds(source, &error);
    copy_tensors(source, edit, context);
    checkpoint_close(source);
    return folder;
}
