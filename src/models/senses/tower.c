#include "models/senses/tower.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/numbers.h"

enum {
    LONG_STEP = 1024, // patches; so many are worth a look at `abandon` after each layer
};

static int pixels_width(const TowerShape *shape) {
    return shape->frames * shape->patch_size * shape->patch_size * PICTURE_CHANNELS;
}

static int brought_width(const TowerShape *shape) {
    return pixels_width(shape) + shape->encoder.hidden_size;
}

// ---- Loading ----

static TowerNames gguf_names(const Source *source, const TowerShape *shape, bool joins_inputs) {
    TowerNames names = {"v.patch_embd",
                        "v.position_embd",
                        "v.blk",
                        {"attn_q", "attn_k", "attn_v", "attn_out", "ln1", "ffn_up", "ffn_down", "ln2"},
                        "v.post_ln"};
    if (joins_inputs) {
        names.layer.query = "attn_qkv";
        names.layer.key = NULL;
    }
    // Older files have these two the wrong way round.
    const Tensor *up = source_find(source, "v.blk.0.ffn_up", "weight");
    if (up != NULL && up->weights.columns != shape->encoder.hidden_size) {
        names.layer.up = "ffn_down";
        names.layer.down = "ffn_up";
    }
    return names;
}

// Copies a convolution's kernel into each row of `matrix`, with the channels innermost as pixels have them.
// PyTorch keeps them outermost, and MLX innermost.
static void take_kernel(Source *source, const char *name, const char *suffix, int columns, Weights *matrix,
                        float *first) {
    const Tensor *tensor = source_find(source, name, suffix);
    float *kernel = source_floats(source, name, suffix, matrix->rows * columns);
    int taps = columns / PICTURE_CHANNELS;
    for (int row = 0; kernel != NULL && first != NULL && row < matrix->rows; row++) {
        for (int column = 0; column < columns; column++) {
            int planar = column % PICTURE_CHANNELS * taps + column / PICTURE_CHANNELS;
            int from = tensor->shape[1] == PICTURE_CHANNELS ? planar : column;
            first[(size_t)row * (size_t)matrix->columns + (size_t)column] = kernel[row * columns + from];
        }
    }
    free(kernel);
}

// GGUF has a kernel for each frame.
static Linear load_patches(Source *source, const char *name, const TowerShape *shape) {
    Weights matrix = {.type = WEIGHT_F32, .rows = shape->encoder.hidden_size, .columns = pixels_width(shape)};
    float *values = source_memory(source, (size_t)matrix.rows * (size_t)matrix.columns, sizeof(float));
    int parts = checkpoint_metadata(source->checkpoint) != NULL ? shape->frames : 1;
    int columns = matrix.columns / parts;
    for (int part = 0; part < parts; part++) {
        take_kernel(source, name, part == 0 ? "weight" : "weight.1", columns, &matrix,
                    values != NULL ? values + (size_t)part * (size_t)columns : NULL);
    }
    matrix.data = values;
    Linear linear = {.matrix = source_make_matrix(source, &matrix)};
    linear.bias = source_vector(source, name, "bias", matrix.rows);
    free(values);
    return linear;
}

static void prepare_steps(Tower *tower, Source *source, int most_patches) {
    const TowerShape *shape = &tower->shape;
    int page_count = divide_up(most_patches, PAGE_TOKENS);
    tower->inputs = source_memory(source, (size_t)most_patches, (size_t)brought_width(shape) * sizeof(float));
    tower->tokens = source_memory(source, (size_t)most_patches, sizeof(int32_t));
    tower->positions = source_memory(source, (size_t)most_patches, sizeof(Position));
    tower->pages = source_memory(source, (size_t)page_count, sizeof(int32_t));
    if (tower->pages == NULL) {
        return;
    }
    for (int row = 0; row < most_patches; row++) {
        tower->tokens[row] = TOKEN_EMBEDDED;
        tower->pages[row / PAGE_TOKENS] = row / PAGE_TOKENS;
    }
    for (int channel = 0; channel < PICTURE_CHANNELS; channel++) {
        for (int level = 0; level < (int)COUNT_OF(tower->levels[0]); level++) {
            tower->levels[channel][level] =
                ((float)level / 255 - shape->mean[channel]) / shape->deviation[channel];
        }
    }
    tower->stream.pages = source_pages(source, shape->encoder.attention, most_patches);
}

void tower_load(Tower *tower, Source *source, const char *prefix, const TowerNames *names, int most_patches) {
    const TowerShape *shape = &tower->shape;
    tower_free(tower);
    source_enter(source, "%s", prefix);
    TowerNames own = checkpoint_metadata(source->checkpoint) != NULL
                         ? gguf_names(source, shape, names->layer.key == NULL)
                         : *names;
    tower->patches = load_patches(source, own.patches, shape);
    int place_count = shape->grid * shape->grid * shape->encoder.hidden_size;
    tower->places = source_floats(source, own.places, "weight", place_count);
    for (int layer = 0; layer < shape->layer_count; layer++) {
        source_enter(source, "%s%s.%d.", prefix, own.layers, layer);
        tower->layers[layer] = encoder_layer_load(source, &own.layer, &shape->encoder);
    }
    source_enter(source, "%s", prefix);
    tower->last_norm = layer_norm_load(source, own.last_norm, &shape->encoder);
    tower->stream = encoder_stream_load(source, shape->encoder);
    tower->brought = source_rows(source, ROWS_VALUES, brought_width(shape));
    tower->pixels = source_rows(source, ROWS_OPERAND, pixels_width(shape));
    prepare_steps(tower, source, most_patches);
}

void tower_load_joining(Tower *tower, Source *source, int most_patches) {
    int hidden = tower->shape.encoder.hidden_size;
    if (most_patches > INT32_MAX / hidden && !source->failed) {
        source->failed =
            !error_set(source->error, ERROR_UNSUPPORTED, "a picture would have too many patches");
    }
    tower->gathered = source_make_vector(source, NULL, source->failed ? 0 : most_patches * hidden);
    tower->joined = source_rows(source, ROWS_OPERAND, hidden * tower->shape.group * tower->shape.group);
}

void tower_describe(const Tower *tower, const Source *source, int most_patches, Sense *sense) {
    const TowerShape *shape = &tower->shape;
    sense->limits = (StepLimits){
        .rows = most_patches, .generated_rows = 1, .runs = 1, .outputs = 1, .context = most_patches};
    // Keys and values are f16, in heads that a GPU pads to less than twice their size.
    size_t stored = (size_t)shape->encoder.hidden_size * 2 * 2 * sizeof(uint16_t);
    size_t staged = (size_t)source->widest * sizeof(float); // a matmul's input, in the form that it reads
    size_t size = source->weight_size + (size_t)most_patches * (source->row_size + stored + staged);
    sense->gpu_saving = (size_t)most_patches * source->operand_size / 2;
    sense->size = sense_padded_size(size);
    sense->identity = XXH3_64bits(shape, sizeof *shape);
}

void tower_free(Tower *tower) {
    free(tower->places);
    free(tower->inputs);
    free(tower->tokens);
    free(tower->positions);
    free(tower->pages);
    _Static_assert(offsetof(Tower, shape) == 0, "all that follows the shape is cleared");
    // Other threads read the shape meanwhile, to lay pictures out, so it is not even written back.
    memset((char *)tower + sizeof tower->shape, 0, sizeof *tower - sizeof tower->shape);
}

// ---- Patches ----

// Where one of `count` patches lies among the learned places. The first and the last of both coincide.
typedef struct Between {
    size_t before;
    size_t after;
    float share; // of the one after
} Between;

static Between find_between(int index, int count, int grid) {
    double place = count > 1 ? (double)index * (grid - 1) / (count - 1) : 0;
    return (Between){(size_t)place, (size_t)min_int((int)place + 1, grid - 1), (float)(place - floor(place))};
}

static void write_place(const Tower *tower, Between line, Between column, float *values) {
    size_t width = (size_t)tower->shape.encoder.hidden_size;
    const float *upper = tower->places + line.before * (size_t)tower->shape.grid * width;
    const float *lower = tower->places + line.after * (size_t)tower->shape.grid * width;
    for (size_t index = 0; index < width; index++) {
        size_t left = column.before * width + index;
        size_t right = column.after * width + index;
        float above = upper[left] + column.share * (upper[right] - upper[left]);
        float below = lower[left] + column.share * (lower[right] - lower[left]);
        values[index] = above + line.share * (below - above);
    }
}

static void write_pixels(const Tower *tower, const View *view, int line, int column, float *values) {
    int size = tower->shape.patch_size;
    for (int frame = 0; frame < tower->shape.frames; frame++) {
        const Picture *picture = view->frames[frame];
        for (int y = view->top + line * size; y < view->top + (line + 1) * size; y++) {
            size_t first = (size_t)y * (size_t)picture->width + (size_t)(view->left + column * size);
            const uint8_t *bytes = picture->pixels + first * PICTURE_CHANNELS;
            for (int index = 0; index < size * PICTURE_CHANNELS; index++) {
                *values++ = tower->levels[index % PICTURE_CHANNELS][bytes[index]];
            }
        }
    }
}

typedef struct Cutting {
    const Tower *tower;
    const View *view;
} Cutting;

static void cut_patch(void *context, int patch, int worker) {
    (void)worker;
    const Tower *tower = ((Cutting *)context)->tower;
    const View *view = ((Cutting *)context)->view;
    const TowerShape *shape = &tower->shape;
    int side = shape->group;
    int group = patch / (side * side);
    int line = group / view->columns * side + patch / side % side;
    int column = group % view->columns * side + patch % side;
    float *values = tower->inputs + (size_t)patch * (size_t)brought_width(shape);
    tower->positions[patch] = (Position){{0, line, column}};
    write_pixels(tower, view, line, column, values);
    write_place(tower, find_between(line, view->lines * side, shape->grid),
                find_between(column, view->columns * side, shape->grid), values + pixels_width(shape));
}

// ---- Running ----

void tower_begin_rows(Tower *tower, const float *values, int count, Rows *rows) {
    Backend *backend = tower->stream.backend;
    tower->run = (Run){.row_count = count, .pages = tower->pages, .kind = RUN_PROMPT, .mask = MASK_BOTH_WAYS};
    tower->step = (Step){.runs = &tower->run,
                         .run_count = 1,
                         .row_count = count,
                         .tokens = tower->tokens,
                         .positions = tower->positions,
                         .embeddings = values};
    backend->ops->begin(backend, &tower->step);
    backend->ops->embed(backend, NULL, rows);
}

void tower_begin(Tower *tower, const View *view) {
    Backend *backend = tower->stream.backend;
    int count = view->lines * view->columns * tower->shape.group * tower->shape.group;
    pool_run(backend->options.pool, count, cut_patch, &(Cutting){tower, view});
    tower_begin_rows(tower, tower->inputs, count, tower->brought);

    TransformOp pixels = transform_of(tower->brought, tower->pixels);
    pixels.width = pixels_width(&tower->shape);
    TransformOp places = transform_of(tower->brought, tower->stream.hidden);
    places.width = tower->shape.encoder.hidden_size;
    places.input.first = pixels.width;
    backend->ops->transform(backend, &pixels);
    backend->ops->transform(backend, &places);
    linear_run(backend, tower->patches, tower->pixels, MATMUL_ADD, tower->stream.hidden);
}

bool tower_run(Tower *tower, int first, int end, const atomic_bool *abandon, Error *error) {
    Backend *backend = tower->stream.backend;
    for (int layer = first; layer < end; layer++) {
        if (tower->step.row_count >= LONG_STEP) {
            if (!backend->ops->finish(backend, NULL, error) || !sense_goes_on(abandon, error)) {
                return false;
            }
            backend->ops->begin(backend, &tower->step);
        }
        encoder_layer_run(&tower->layers[layer], &tower->stream);
    }
    return true;
}

// The same values, seen first as a line of patches and then as a shorter line of groups.
void tower_join(Tower *tower, const Rows *patches) {
    Backend *backend = tower->stream.backend;
    int count = tower->step.row_count;
    int groups = count / (tower->shape.group * tower->shape.group);
    FoldOp fold = {.input = patches, .plane = {tower->gathered, 1, count, patches->width}};
    UnfoldOp unfold = {.plane = {tower->gathered, 1, groups, tower->joined->width},
                       .zoom = 1,
                       .side = 1,
                       .output = tower->joined};
    backend->ops->fold(backend, &fold);
    backend->ops->unfold(backend, &unfold);
    backend->ops->narrow(backend, 0, groups);
}

bool tower_finish(Tower *tower, const Rows *rows, int count, float *values, Error *error) {
    Backend *backend = tower->stream.backend;
    return backend->ops->finish(backend, NULL, error) &&
           backend->ops->read_rows(backend, rows, 0, count, values, error);
}
