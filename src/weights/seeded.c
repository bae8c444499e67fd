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

static Moments level_moments(const WeightFormat *format) {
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
                    .scale = deviation / sqrtf(square),
                    .offset_ratio = offset_is_subtracted ? level.mean : -level.mean};
}

static void write_span(const Recipe *recipe, Random *random, Half *scale, Half *offset) {
    uint16_t (*narrow)(float) = recipe->format->scales_are_bf16 ? bf16_from_float : f16_from_float;
    float value = recipe->scale * (0.75F + 0.5F * random_uniform(random));
    if (recipe->format->has_offset) {
        *offset = half_store(narrow(value * recipe->offset_ratio));
    } else if (random_below(random, 2) == 0) {
        value = -value;
    }
    *scale = half_store(narrow(value));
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
        Half *scale = (Half *)((uint8_t *)blocks + at);
        write_span(&recipe, &random, scale, scale + 1);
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
    size_t spans_apart = format->gguf_id < 0 ? count / (size_t)format->span_size : 0;
    uint8_t *bytes = memory_allocate(size + 2 * spans_apart * sizeof(Half), 1, error);
    if (bytes == NULL) {
        return false;
    }
    *weights = (Weights){.type = type, .rows = rows, .columns = columns, .data = bytes};
    if (spans_apart == 0) {
        seeded_fill(type, count, deviation, seed, bytes);
        return true;
    }
    Random random = {random_mix(seed)};
    Recipe recipe = make_recipe(type, deviation);
    Half *scales = (Half *)(bytes + size);
    Half *offsets = scales + spans_apart;
    fill_bytes(bytes, size, &random);
    for (size_t span = 0; span < spans_apart; span++) {
        write_span(&recipe, &random, &scales[span], &offsets[span]);
    }
    weights->scales = scales;
    weights->offsets = offsets;
    return true;
}

void seeded_matrix_free(Weights *weights) {
    free((void *)weights->data);
    *weights = (Weights){0};
}
