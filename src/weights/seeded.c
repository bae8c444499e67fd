// Any bytes make valid codes and multipliers. So a block is random bytes, over which goes a scale that
// brings its weights to the wanted deviation, and an offset that centres them.
#include "weights/seeded.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "base/random.h"
#include "weights/blocks.h"

// Where a block keeps its scale. An offset follows it.
static const size_t SCALE_PLACES[WEIGHT_TYPE_COUNT] = {
    [WEIGHT_Q2_K] = offsetof(BlockQ2K, scale),
    [WEIGHT_Q3_K] = offsetof(BlockQ3K, scale),
    [WEIGHT_Q6_K] = offsetof(BlockQ6K, scale),
};

typedef struct Moments {
    float mean;
    float square; // the mean of the squares
} Moments;

// A grid holds small levels more often than large ones.
static Moments grid_moments(const WeightFormat *format) {
    const WeightGrid *grid = &format->grid;
    int count = grid->width << grid->index_bits;
    int squares = 0;
    for (int at = 0; at < count; at++) {
        int level =
            weight_level(format, grid_code(grid->entries[at / grid->width], grid->width, at % grid->width));
        squares += level * level;
    }
    return (Moments){.square = (float)squares / (float)count};
}

static Moments level_moments(const WeightFormat *format) {
    if (format->grid.signs != SIGNS_NONE) {
        return grid_moments(format);
    }
    int count = 1 << format->code_bits;
    Moments moments = {0};
    for (int code = 0; code < count; code++) {
        float level = (float)weight_level(format, code);
        moments.mean += level / (float)count;
        moments.square += level * level / (float)count;
    }
    return moments;
}

static Moments multiplier_moments(const WeightFormat *format) {
    if (format->multiplier_bits == 0) {
        return (Moments){.mean = 1, .square = 1};
    }
    float count = (float)(1 << format->multiplier_bits);
    if (format->grid.signs != SIGNS_NONE) {
        return (Moments){.mean = count, .square = (4 * count * count - 1) / 3};
    }
    float mean = format->has_offset ? (count - 1) / 2 : -0.5F;
    return (Moments){.mean = mean, .square = (count * count - 1) / 12 + mean * mean};
}

typedef struct Recipe {
    const WeightFormat *format;
    float scale;
    float offset_ratio; // of the stored offset to the scale
} Recipe;

static Recipe make_recipe(WeightType type, float deviation) {
    const WeightFormat *format = weight_format(type);
    Moments level = level_moments(format);
    Moments multiplier = multiplier_moments(format);
    float square = multiplier.square * level.square;
    if (format->has_offset) {
        square += level.mean * level.mean * (multiplier.square - 2 * multiplier.mean * multiplier.mean);
    }
    bool offset_is_subtracted = format->multiplier_bits > 0;
    return (Recipe){.format = format,
                    .scale = ldexpf(deviation / sqrtf(square), format->grid.scale_shift),
                    .offset_ratio = offset_is_subtracted ? level.mean : -level.mean};
}

// One of the two powers of 2 around the scale, so that the mean square is the scale's.
static uint8_t draw_exponent(float scale, Random *random) {
    int exponent = 0;
    float excess = 2 * frexpf(scale, &exponent);
    return (uint8_t)(127 + exponent + (3 * random_uniform(random) < excess * excess - 1));
}

static void write_span(const Recipe *recipe, Random *random, uint8_t *scale, uint8_t *offset) {
    if (recipe->format->scale_type == SCALE_EXPONENT) {
        *scale = draw_exponent(recipe->scale, random);
        return;
    }
    uint16_t (*narrow)(float) = recipe->format->scale_type == SCALE_BF16 ? bf16_from_float : f16_from_float;
    float value = recipe->scale * (0.75F + 0.5F * random_uniform(random));
    if (recipe->format->has_offset) {
        *(Half *)offset = half_store(narrow(value * recipe->offset_ratio));
    } else if (random_below(random, 2) == 0) {
        value = -value;
    }
    *(Half *)scale = half_store(narrow(value));
}

static void scatter_scale(const Recipe *recipe, Random *random, BlockIQ1M *block) {
    Half halves[2];
    write_span(recipe, random, halves[0].bytes, halves[1].bytes);
    for (int quarter = 0; quarter < 4; quarter++) {
        int nibble = half_load(halves[0]) >> 4 * quarter & 15;
        block->factors[quarter] =
            half_store((uint16_t)((half_load(block->factors[quarter]) & 0xfff) | nibble << 12));
    }
}

static void fill_bytes(uint8_t *bytes, size_t size, Random *random) {
    size_t at = 0;
    for (; at + sizeof(uint64_t) <= size; at += sizeof(uint64_t)) {
        uint64_t word = random_next(random);
        memcpy(bytes + at, &word, sizeof word);
    }
    for (; at < size; at++) {
        bytes[at] = (uint8_t)random_next(random);
    }
}

static void fill_floats(WeightType type, size_t count, float deviation, Random *random, void *values) {
    for (size_t at = 0; at < count; at++) {
        float value = deviation * random_bell(random);
        if (type == WEIGHT_F32) {
            memcpy((uint8_t *)values + at * sizeof value, &value, sizeof value);
        } else {
            ((Half *)values)[at] =
                half_store(type == WEIGHT_F16 ? f16_from_float(value) : bf16_from_float(value));
        }
    }
}

void seeded_fill(WeightType type, size_t count, float deviation, uint64_t seed, void *blocks) {
    Random random = {random_mix(seed)};
    if (weight_format(type)->code_bits == 0) {
        fill_floats(type, count, deviation, &random, blocks);
        return;
    }
    Recipe recipe = make_recipe(type, deviation);
    size_t size = weight_bytes(type, count);
    fill_bytes(blocks, size, &random);
    for (size_t at = SCALE_PLACES[type]; at < size; at += (size_t)recipe.format->block_bytes) {
        uint8_t *place = (uint8_t *)blocks + at;
        if (type == WEIGHT_IQ1_M) {
            scatter_scale(&recipe, &random, (BlockIQ1M *)place);
        } else {
            write_span(&recipe, &random, place, place + sizeof(Half));
        }
    }
}

bool seeded_matrix(WeightType type, int rows, int columns, float deviation, uint64_t seed, Weights *weights,
                   Error *error) {
    const WeightFormat *format = weight_format(type);
    if (rows <= 0 || columns <= 0 || columns % format->block_size != 0) {
        return error_set(error, ERROR_INVALID, "%s cannot hold %d rows of %d", format->name, rows, columns);
    }
    size_t count = (size_t)rows * (size_t)columns;
    size_t size = weight_bytes(type, count);
    size_t scale_bytes = scale_size(format->scale_type);
    size_t size_apart = format->gguf_id < 0 ? count / (size_t)format->span_size * scale_bytes : 0;
    uint8_t *bytes = memory_allocate(size + 2 * size_apart, 1, error);
    if (bytes == NULL) {
        return false;
    }
    *weights = (Weights){.type = type, .rows = rows, .columns = columns, .data = bytes};
    if (size_apart == 0) {
        seeded_fill(type, count, deviation, seed, bytes);
        return true;
    }
    Random random = {random_mix(seed)};
    Recipe recipe = make_recipe(type, deviation);
    uint8_t *scales = bytes + size;
    uint8_t *offsets = scales + size_apart;
    fill_bytes(bytes, size, &random);
    for (size_t at = 0; at < size_apart; at += scale_bytes) {
        write_span(&recipe, &random, scales + at, offsets + at);
    }
    weights->scales = scales;
    weights->offsets = format->has_offset ? offsets : NULL;
    return true;
}

void seeded_matrix_free(Weights *weights) {
    free((void *)weights->data);
    *weights = (Weights){0};
}
