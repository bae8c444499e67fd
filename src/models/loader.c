#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "models/loader_internal.h"

// ---- Names ----

// Where safetensors keep the language model: alone, headless, beside a vision tower, and as MLX moves it.
static const struct {
    const char *body;
    const char *head;
} PREFIXES[] = {
    {"model.", ""},
    {"", ""},
    {"model.language_model.", ""},
    {"model.text_model.", ""},
    {"language_model.model.", "language_model."},
    {"thinker.model.", "thinker."},
    {"thinker.language_model.model.", "thinker.language_model."},
};

Name loader_layer_name(const Loader *loader, const char *stem, const char *suffix) {
    const char *layers = loader->gguf ? "blk" : "layers";
    Name name;
    snprintf(name.text, sizeof name.text, "%s%s.%d.%s%s", loader->body_prefix, layers, loader->layer, stem,
             suffix);
    return name;
}

static Name name_with(const Loader *loader, const TensorRole *role, const char *suffix) {
    const char *stem = loader->gguf ? role->gguf : role->safetensors;
    if (role == &ROLE_FEED_FORWARD_NORM && loader->quirks.post_attention_norm) {
        stem = "post_attention_norm";
    }
    if (stem && !role->outside_layers) {
        return loader_layer_name(loader, stem, suffix);
    }
    Name name = {""};
    if (stem) {
        const char *prefix = role == &ROLE_HEAD ? loader->head_prefix : loader->body_prefix;
        snprintf(name.text, sizeof name.text, "%s%s%s", prefix, stem, suffix);
    }
    return name;
}

Name loader_name(const Loader *loader, const TensorRole *role) {
    return name_with(loader, role, role->bare ? "" : ".weight");
}

static const Tensor *find(const Loader *loader, const TensorRole *role) {
    Name name = loader_name(loader, role);
    return name.text[0] ? checkpoint_find(loader->checkpoint, name.text) : NULL;
}

int loader_row_count(const Loader *loader, const TensorRole *role) {
    const Tensor *tensor = find(loader, role);
    if (!tensor) {
        return 0;
    }
    return tensor->rank > 0 ? max_int(tensor->shape[0], 1) : 1;
}

// ---- Telling one writer's files from another's ----

static void find_prefixes(Loader *loader) {
    for (int index = (int)COUNT_OF(PREFIXES) - 1; index >= 0; index--) {
        loader->body_prefix = PREFIXES[index].body;
        loader->head_prefix = PREFIXES[index].head;
        if (find(loader, &ROLE_EMBEDDING) || find(loader, &ROLE_FINAL_NORM)) {
            return;
        }
    }
}

// MLX's converter adds the 1 to the norms. Its one trace is that it also turns [channel, 1, tap] around.
static bool converted_by_mlx(Loader loader) {
    for (loader.layer = 0; loader.layer < loader.config->layer_count; loader.layer++) {
        const Tensor *taps = find(&loader, &ROLE_DELTA_TAPS);
        if (taps) {
            return taps->rank == 3 && taps->shape[2] == 1;
        }
    }
    return false;
}

// Adds the mean of a norm's weights, if the file has it. What is wrong with one comes out when it is loaded.
static void add_mean(const Loader *loader, const TensorRole *role, double *sum, int *count) {
    Name name = loader_name(loader, role);
    const Tensor *tensor = checkpoint_find(loader->checkpoint, name.text);
    int length = tensor && tensor->rank == 1 ? tensor->shape[0] : 0;
    Error ignored;
    float *values = length > 0 ? checkpoint_floats(loader->checkpoint, name.text, length, &ignored) : NULL;
    for (int index = 0; values && index < length; index++) {
        *sum += (double)values[index] / length;
    }
    *count += values != NULL;
    free(values);
}

// Trained norms average near 1 (Flash Next's 1.2), and so near 0 when they are stored less 1. Without a back
// end this reads none, and means nothing.
static bool norms_look_centred(Loader loader, const TensorRole *const *norms) {
    double sum = 0;
    int count = 0;
    for (loader.layer = 0; loader.backend && loader.layer < loader.config->layer_count; loader.layer++) {
        for (const TensorRole *const *norm = norms; *norm; norm++) {
            add_mean(&loader, *norm, &sum, &count);
        }
    }
    return sum < 0.7 * count;
}

Loader loader_open(const Checkpoint *checkpoint, const Config *config, Quirks quirks, Backend *backend,
                   Error *error) {
    Loader loader = {
        .checkpoint = checkpoint,
        .config = config,
        .backend = backend,
        .error = error,
        .gguf = checkpoint_metadata(checkpoint) != NULL,
        .body_prefix = "",
        .head_prefix = "",
    };
    if (loader.gguf) {
        loader.tiled_heads = true;
        loader.quirks = quirks;
        loader.quirks.centred_norms = false;
    } else {
        find_prefixes(&loader);
        loader.quirks.centred_norms =
            quirks.centred_norms &&
            (!converted_by_mlx(loader) ||
             (quirks.telling_norms && norms_look_centred(loader, quirks.telling_norms)));
    }
    return loader;
}

// ---- Checking ----

// Formats differ in where they put dimensions of 1, and those do not move any value.
static Shape squeezed(const int *sizes, int rank) {
    Shape shape = {0};
    for (int axis = 0; axis < rank; axis++) {
        if (sizes[axis] != 1) {
            shape.sizes[shape.rank++] = sizes[axis];
        }
    }
    return shape;
}

static Name shape_text(const int *sizes, int rank) {
    Name name = {""};
    size_t length = 0;
    for (int axis = 0; axis < rank; axis++) {
        length += (size_t)snprintf(name.text + length, sizeof name.text - length, axis ? ", %d" : "%d",
                                   sizes[axis]);
    }
    return name;
}

static bool check(const Tensor *tensor, const char *name, Shape wanted, Error *error) {
    if (!tensor) {
        return error_set(error, ERROR_INVALID, "the tensor %s is missing", name);
    }
    if (tensor->foreign_type) {
        return error_set(error, ERROR_UNSUPPORTED, "the tensor %s has the type %s, which Dunlin cannot run",
                         name, tensor->foreign_type);
    }
    Shape found = squeezed(tensor->shape, tensor->rank);
    Shape needed = squeezed(wanted.sizes, wanted.rank);
    if (memcmp(&found, &needed, sizeof found) != 0) {
        return error_set(
            error, ERROR_INVALID, "the tensor %s has the shape [%s], but the settings call for [%s]", name,
            shape_text(tensor->shape, tensor->rank).text, shape_text(wanted.sizes, wanted.rank).text);
    }
    return true;
}

const Tensor *loader_take(Loader *loader, const char *name, Shape shape) {
    const Tensor *tensor = checkpoint_find(loader->checkpoint, name);
    if (shape.rank > 2) {
        loader_refuse_rotation(loader, name);
    }
    if (loader->failed || !check(tensor, name, shape, loader->error)) {
        loader->failed = true;
        return NULL;
    }
    loader->parameter_count += (size_t)tensor->weights.rows * (size_t)tensor->weights.columns;
    loader->weight_size += weights_size(&tensor->weights);
    return tensor;
}

// ---- Matrices ----

static bool has_adjacent_pairs(const Loader *loader, const TensorRole *role) {
    return loader->quirks.adjacent_pairs && (role == &ROLE_QUERY || role == &ROLE_KEY);
}

// Where a file with adjacent pairs keeps a row of the queries or keys.
static int32_t adjacent_pair_row(const Config *config, int row) {
    int pairs = config->rotary.pairs;
    int dimension = row % config->attention.head_size;
    if (dimension >= 2 * pairs) {
        return row;
    }
    return row - dimension + 2 * (dimension % pairs) + dimension / pairs;
}

Matrix *loader_place(Loader *loader, const Weights *weights, const int32_t *row_order) {
    Matrix *matrix = loader->backend->ops->create_matrix(loader->backend, weights, row_order, loader->error);
    checkpoint_release(loader->checkpoint, weights);
    return made(loader, matrix);
}

static const Matrix *create_matrix(Loader *loader, const TensorRole *role, const Weights *weights,
                                   Rotation rotation) {
    int32_t *order = NULL;
    if (has_adjacent_pairs(loader, role)) {
        order = made(loader, memory_allocate((size_t)weights->rows, sizeof *order, loader->error));
        if (!order) {
            return NULL;
        }
        for (int row = 0; row < weights->rows; row++) {
            order[row] = adjacent_pair_row(loader->config, row);
        }
    }
    Matrix *matrix = loader_place(loader, weights, order);
    free(order);
    if (matrix && rotation.signs) {
        loader->failed =
            !loader->backend->ops->set_rotation(loader->backend, matrix, rotation, loader->error);
    }
    return matrix;
}

const Matrix *load_matrix(Loader *loader, const TensorRole *role, int rows, int columns) {
    Name name = loader_name(loader, role);
    if (!loader_take(loader, name.text, (Shape){2, {rows, columns}})) {
        return NULL;
    }
    const Weights *weights = checkpoint_matrix(loader->checkpoint, name.text, rows, columns, loader->error);
    loader->failed = !weights;
    Rotation rotation = loader_rotation(loader, role, columns);
    bool places = weights && !loader->failed && loader->backend;
    return places ? create_matrix(loader, role, weights, rotation) : NULL;
}

// Published drafts leave ".weight" off these.
Weights load_host_matrix(Loader *loader, const TensorRole *role, int rows, int columns) {
    Name name = find(loader, role) ? loader_name(loader, role) : name_with(loader, role, "");
    const Weights *weights =
        loader_take(loader, name.text, (Shape){2, {rows, columns}})
            ? checkpoint_matrix(loader->checkpoint, name.text, rows, columns, loader->error)
            : NULL;
    loader->failed = !weights;
    size_t size = weights ? weights_size(weights) : 0;
    uint8_t *data = weights && loader->backend ? made(loader, memory_allocate(size, 1, loader->error)) : NULL;
    if (!data) {
        return (Weights){0};
    }
    Weights copy = {.type = weights->type, .rows = rows, .columns = columns, .data = data};
    size_t code_size = weight_bytes(weights->type, (size_t)rows * (size_t)columns);
    memcpy(data, weights->data, code_size);
    if (weights->scales) {
        size_t apart = weights_size_apart(weights);
        copy.scales = memcpy(data + code_size, weights->scales, apart);
        copy.offsets = weights->offsets ? memcpy(data + code_size + apart, weights->offsets, apart) : NULL;
    }
    checkpoint_release(loader->checkpoint, weights);
    return copy;
}

// ---- Vectors ----

// The caller frees the result. NULL on failure, and when the loader only checks.
static float *read_floats(Loader *loader, const char *name, Shape shape) {
    const Tensor *tensor = loader_take(loader, name, shape);
    if (!tensor || !loader->backend) {
        return NULL;
    }
    int count = tensor->weights.rows * tensor->weights.columns;
    return made(loader, checkpoint_floats(loader->checkpoint, name, count, loader->error));
}

static bool check_finite(Loader *loader, const char *name, const float *values, int length) {
    for (int index = 0; index < length && !loader->failed; index++) {
        if (!isfinite(values[index])) {
            error_write(loader->error, ERROR_INVALID, "the tensor %s gives a weight that is not finite",
                        name);
            loader->failed = true;
        }
    }
    return !loader->failed;
}

static const Vector *create_vector(Loader *loader, const char *name, const float *values, int length) {
    if (!loader->backend || !check_finite(loader, name, values, length)) {
        return NULL;
    }
    return made(loader, loader->backend->ops->create_vector(loader->backend, values, length, loader->error));
}

static float plain_value(const Loader *loader, const TensorRole *role, float stored) {
    switch (role->values) {
    case VALUES_CENTRED:
        return loader->quirks.centred_norms ? 1 + stored : stored;
    case VALUES_WIDENED:
        return stored / sqrtf((float)loader->config->hidden_size);
    case VALUES_LOG_RATE:
        return loader->gguf ? stored : -expf(stored);
    case VALUES_PLAIN:
        break;
    }
    return stored;
}

static const Vector *load_floats(Loader *loader, const TensorRole *role, const char *name, Shape shape,
                                 int length) {
    float *stored = read_floats(loader, name, shape);
    float *values =
        stored ? made(loader, memory_allocate((size_t)length, sizeof *values, loader->error)) : NULL;
    const Vector *vector = NULL;
    if (values) {
        for (int index = 0; index < length; index++) {
            int source = has_adjacent_pairs(loader, role) ? adjacent_pair_row(loader->config, index) : index;
            values[index] = plain_value(loader, role, stored[source]);
        }
        vector = create_vector(loader, name, values, length);
    }
    free(values);
    free(stored);
    return vector;
}

const Vector *load_vector(Loader *loader, const TensorRole *role, int length) {
    return load_floats(loader, role, loader_name(loader, role).text, (Shape){1, {length}}, length);
}

const Vector *load_taps(Loader *loader, const TensorRole *role, int channels) {
    Name name = loader_name(loader, role);
    return load_floats(loader, role, name.text, (Shape){2, {channels, DELTA_TAPS}}, channels * DELTA_TAPS);
}

void load_planes(Loader *loader, const TensorRole *role, int count, int rows, int columns,
                 const Vector **planes) {
    Name name = loader_name(loader, role);
    float *values = read_floats(loader, name.text, (Shape){3, {count, rows, columns}});
    for (int plane = 0; values && plane < count; plane++) {
        planes[plane] =
            create_vector(loader, name.text, values + (size_t)plane * rows * columns, rows * columns);
    }
    free(values);
}

Norm load_norm(Loader *loader, const TensorRole *role, int length) {
    return (Norm){load_vector(loader, role, length), loader->config->epsilon};
}

Norm load_weightless_norm(Loader *loader, int length) {
    float *ones =
        loader->failed ? NULL : made(loader, memory_allocate((size_t)length, sizeof *ones, loader->error));
    for (int index = 0; ones && index < length; index++) {
        ones[index] = 1;
    }
    Norm norm = {ones ? create_vector(loader, "", ones, length) : NULL, loader->config->epsilon};
    free(ones);
    return norm;
}

float load_number(Loader *loader, const TensorRole *role) {
    Name name = loader_name(loader, role);
    float *stored = read_floats(loader, name.text, (Shape){1, {1}});
    float value = stored && check_finite(loader, name.text, stored, 1) ? *stored : 0;
    free(stored);
    return value;
}

Linear load_linear(Loader *loader, const TensorRole *role, int rows, int columns, bool needs_bias) {
    Linear linear = {.matrix = load_matrix(loader, role, rows, columns)};
    Name bias = name_with(loader, role, ".bias");
    if (needs_bias || checkpoint_find(loader->checkpoint, bias.text)) {
        linear.bias = load_floats(loader, role, bias.text, (Shape){1, {rows}}, rows);
    }
    return linear;
}

Rope load_plain_rope(Loader *loader, const Rotary *rotary) {
    Name name = loader_name(loader, &ROLE_ROTARY_DIVISORS); // nothing else can make a frequency infinite
    Rope rope = {.magnitude = rotary->magnitude};
    rope.frequencies = create_vector(loader, name.text, rotary->frequencies, rotary->pairs);
    rope.axes = create_vector(loader, name.text, rotary->axes, rotary->pairs);
    return rope;
}

// GGUF has no settings for Llama 3's scaling or Gemma 4's, and keeps what they do to each frequency as a
// tensor. There a huge divisor stands for a pair that does not turn.
Rope load_rope(Loader *loader) {
    Rotary rotary = loader->config->rotary;
    if (find(loader, &ROLE_ROTARY_DIVISORS)) {
        float *divisors =
            read_floats(loader, loader_name(loader, &ROLE_ROTARY_DIVISORS).text, (Shape){1, {rotary.pairs}});
        for (int pair = 0; divisors && pair < rotary.pairs; pair++) {
            rotary.frequencies[pair] = divisors[pair] > 1e20F ? 0 : rotary.frequencies[pair] / divisors[pair];
        }
        free(divisors);
    }
    return load_plain_rope(loader, &rotary);
}

Rows *load_rows(Loader *loader, RowsKind kind, int width) {
    if (loader->failed || !loader->backend) {
        return NULL;
    }
    return made(loader, loader->backend->ops->create_rows(loader->backend, kind, width, loader->error));
}

float *load_host_outputs(Loader *loader, const Rows *outputs) {
    if (loader->failed || !loader->backend) {
        return NULL;
    }
    size_t count = (size_t)loader->backend->options.limits.outputs * (size_t)outputs->width;
    return made(loader, memory_allocate(count, sizeof(float), loader->error));
}
