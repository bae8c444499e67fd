#include "weights/types.h"

#include "base/numbers.h"
#include "weights/blocks.h"

static const int8_t IQ4_LEVELS[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                      1,    13,   25,  38,  53,  69,  89,  113};

static const WeightFormat FORMATS[WEIGHT_TYPE_COUNT] = {
    // Name, GGUF id; block size and bytes; code bits, zero code, levels; group size, multiplier bits;
    // span size, whether it has an offset, and whether in bf16.
    [WEIGHT_F32] = {"F32", 0, 1, 4, 0, 0, NULL, 0, 0, 0, false, false},
    [WEIGHT_F16] = {"F16", 1, 1, 2, 0, 0, NULL, 0, 0, 0, false, false},
    [WEIGHT_BF16] = {"BF16", 30, 1, 2, 0, 0, NULL, 0, 0, 0, false, false},
    [WEIGHT_Q8_0] = {"Q8_0", 8, 32, sizeof(BlockQ8), 8, 128, NULL, 32, 0, 32, false, false},
    [WEIGHT_Q4_0] = {"Q4_0", 2, 32, sizeof(BlockQ4), 4, 8, NULL, 32, 0, 32, false, false},
    [WEIGHT_Q4_1] = {"Q4_1", 3, 32, sizeof(BlockQ4Offset), 4, 0, NULL, 32, 0, 32, true, false},
    [WEIGHT_Q5_0] = {"Q5_0", 6, 32, sizeof(BlockQ5), 5, 16, NULL, 32, 0, 32, false, false},
    [WEIGHT_Q5_1] = {"Q5_1", 7, 32, sizeof(BlockQ5Offset), 5, 0, NULL, 32, 0, 32, true, false},
    [WEIGHT_Q2_K] = {"Q2_K", 10, 256, sizeof(BlockQ2K), 2, 0, NULL, 16, 4, 256, true, false},
    [WEIGHT_Q3_K] = {"Q3_K", 11, 256, sizeof(BlockQ3K), 3, 4, NULL, 16, 6, 256, false, false},
    [WEIGHT_Q4_K] = {"Q4_K", 12, 256, sizeof(BlockQ4K), 4, 0, NULL, 32, 6, 256, true, false},
    [WEIGHT_Q5_K] = {"Q5_K", 13, 256, sizeof(BlockQ5K), 5, 0, NULL, 32, 6, 256, true, false},
    [WEIGHT_Q6_K] = {"Q6_K", 14, 256, sizeof(BlockQ6K), 6, 32, NULL, 16, 8, 256, false, false},
    [WEIGHT_IQ4_NL] = {"IQ4_NL", 20, 32, sizeof(BlockQ4), 4, 0, IQ4_LEVELS, 32, 0, 32, false, false},
    [WEIGHT_IQ4_XS] = {"IQ4_XS", 23, 256, sizeof(BlockIQ4XS), 4, 0, IQ4_LEVELS, 32, 6, 256, false, false},
    [WEIGHT_AFFINE4_G64] = {"AFFINE4_G64", -1, 64, sizeof(BlockAffine4), 4, 0, NULL, 64, 0, 64, true, true},
};

const WeightFormat *weight_format(WeightType type) {
    return &FORMATS[type];
}

size_t weight_bytes(WeightType type, size_t count) {
    return count / (size_t)FORMATS[type].block_size * (size_t)FORMATS[type].block_bytes;
}

size_t weights_size(const Weights *weights) {
    size_t count = (size_t)weights->rows * (size_t)weights->columns;
    size_t spans_apart = weights->scales != NULL ? count / (size_t)FORMATS[weights->type].span_size : 0;
    return weight_bytes(weights->type, count) + spans_apart * 2 * sizeof(Half);
}

static void decode_floats(const Weights *weights, int row, float *values) {
    size_t columns = (size_t)weights->columns;
    const void *stored = (const uint8_t *)weights->data + weight_bytes(weights->type, (size_t)row * columns);
    if (weights->type == WEIGHT_F32) {
        memcpy(values, stored, columns * sizeof *values);
        return;
    }
    const Half *halves = stored;
    if (weights->type == WEIGHT_BF16) {
        for (size_t column = 0; column < columns; column++) {
            values[column] = bf16_to_float(half_load(halves[column]));
        }
        return;
    }
    for (size_t column = 0; column < columns; column++) {
        values[column] = f16_to_float(half_load(halves[column]));
    }
}

static void decode_slice(const WeightFormat *format, const Slice *slice, int count, float *values) {
    float (*widen)(uint16_t) = format->scales_are_bf16 ? bf16_to_float : f16_to_float;
    for (int first = 0; first < count; first += format->group_size) {
        int group = first / format->group_size;
        int span = first / format->span_size;
        float step = widen(slice->scales[span]) * (float)slice->multipliers[group];
        // Adding -0 changes nothing, where adding 0 would turn a weight of -0 into 0.
        float offset = format->has_offset
                           ? widen(slice->offsets[span]) * (float)slice->offset_multipliers[group]
                           : -0.0F;
        for (int at = first; at < first + format->group_size; at++) {
            values[at] = step * (float)weight_level(format, slice->codes[at]) + offset;
        }
    }
}

void weights_decode_row(const Weights *weights, int row, float *values) {
    const WeightFormat *format = &FORMATS[weights->type];
    if (format->code_bits == 0) {
        decode_floats(weights, row, values);
        return;
    }
    for (int left = weights->columns; left > 0; left -= SLICE_SIZE) {
        int first = weights->columns - left;
        Slice slice;
        weights_split(weights, row, first / SLICE_SIZE, &slice);
        decode_slice(format, &slice, min_int(left, SLICE_SIZE), values + first);
    }
}
