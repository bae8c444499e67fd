#include "weights/types.h"

#include "base/numbers.h"
#include "weights/blocks.h"
#include "weights/grids.h"

static const int8_t IQ4_LEVELS[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                      1,    13,   25,  38,  53,  69,  89,  113};

// Twice the values of a 4-bit float.
static const int8_t FP4_LEVELS[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
// Eight times -1, 0 or 1, moved by an eighth: IQ1's sign is that of the move.
static const int8_t IQ1_LEVELS[16] = {-7, 1, 9, [8] = -9, -1, 7};
static const int8_t IQ2_LEVELS[16] = {8, 25, 43, [8] = -8, -25, -43};
static const int8_t IQ3_XXS_LEVELS[16] = {4,  12,  20,  28,  36,  44,  52,  62,
                                          -4, -12, -20, -28, -36, -44, -52, -62};
static const int8_t IQ3_S_LEVELS[16] = {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15};

#define FLOATS(type, id, bytes)                                                                              \
    [WEIGHT_##type] = {.name = #type, .gguf_id = (id), .block_size = 1, .block_bytes = (bytes)}

// A block of one span. The rest are WeightFormat's fields from `code_bits` on.
#define BLOCKS(type, id, Block, size, ...)                                                                   \
    [WEIGHT_##type] = {#type, id, size, sizeof(Block), .span_size = (size), __VA_ARGS__}

#define GRID(type, id, Block, levels, group, multiplier_bits, ...)                                           \
    BLOCKS(type, id, Block, 256, 4, 0, levels, group, multiplier_bits, .grid = {__VA_ARGS__})

#define AFFINE(type, bits, span, scales)                                                                     \
    BLOCKS(type, -1, uint8_t[(bits) * (span) / 8], span, bits, 0, NULL, span, 0, .has_offset = true,         \
           .scale_type = (scales))
#define AFFINE_FORMATS(bits, span)                                                                           \
    AFFINE(AFFINE##bits##_G##span, bits, span, SCALE_BF16),                                                  \
        AFFINE(AFFINE##bits##_G##span##_F16, bits, span, SCALE_F16),

// clang-format off
static const WeightFormat FORMATS[WEIGHT_TYPE_COUNT] = {
    FLOATS(F32, 0, 4),
    FLOATS(F16, 1, 2),
    FLOATS(BF16, 30, 2),
    // GGUF id; block and its size; code bits, zero code, levels; group size, multiplier bits.
    BLOCKS(Q8_0, 8, BlockQ8, 32, 8, 128, NULL, 32, 0),
    BLOCKS(Q4_0, 2, BlockQ4, 32, 4, 8, NULL, 32, 0),
    BLOCKS(Q4_1, 3, BlockQ4Offset, 32, 4, 0, NULL, 32, 0, .has_offset = true),
    BLOCKS(Q5_0, 6, BlockQ5, 32, 5, 16, NULL, 32, 0),
    BLOCKS(Q5_1, 7, BlockQ5Offset, 32, 5, 0, NULL, 32, 0, .has_offset = true),
    BLOCKS(Q2_K, 10, BlockQ2K, 256, 2, 0, NULL, 16, 4, .has_offset = true),
    BLOCKS(Q3_K, 11, BlockQ3K, 256, 3, 4, NULL, 16, 6),
    BLOCKS(Q4_K, 12, BlockQ4K, 256, 4, 0, NULL, 32, 6, .has_offset = true),
    BLOCKS(Q5_K, 13, BlockQ5K, 256, 5, 0, NULL, 32, 6, .has_offset = true),
    BLOCKS(Q6_K, 14, BlockQ6K, 256, 6, 32, NULL, 16, 8),
    BLOCKS(IQ4_NL, 20, BlockQ4, 32, 4, 0, IQ4_LEVELS, 32, 0),
    BLOCKS(IQ4_XS, 23, BlockIQ4XS, 256, 4, 0, IQ4_LEVELS, 32, 6),
    BLOCKS(MXFP4, 39, BlockMXFP4, 32, 4, 0, FP4_LEVELS, 32, 0, .scale_type = SCALE_EXPONENT),
    BLOCKS(Q2_0, 42, BlockQ2, 64, 2, 1, NULL, 64, 0),
    BLOCKS(PQ2_0, 142, BlockPQ2, 128, 2, 1, NULL, 128, 0),
    BLOCKS(MLX_MXFP4, -1, uint8_t[16], 32, 4, 0, FP4_LEVELS, 32, 0, .scale_type = SCALE_EXPONENT),
    // GGUF id; block; levels; group size, multiplier bits; WeightGrid's fields.
    GRID(IQ1_S, 19, BlockIQ1S, IQ1_LEVELS, 32, 3, SIGNS_GROUP, 8, 11, 3, IQ1_S_ENTRIES),
    GRID(IQ1_M, 29, BlockIQ1M, IQ1_LEVELS, 16, 3, SIGNS_RUN, 8, 11, 3, IQ1_S_ENTRIES),
    GRID(IQ2_XXS, 16, BlockIQ2XXS, IQ2_LEVELS, 32, 4, SIGNS_EVEN, 8, 8, 3, IQ2_XXS_ENTRIES),
    GRID(IQ2_XS, 17, BlockIQ2XS, IQ2_LEVELS, 16, 4, SIGNS_EVEN, 8, 9, 3, IQ2_XS_ENTRIES),
    GRID(IQ2_S, 22, BlockIQ2S, IQ2_LEVELS, 16, 4, SIGNS_EACH, 8, 10, 3, IQ2_S_ENTRIES),
    GRID(IQ3_XXS, 18, BlockIQ3XXS, IQ3_XXS_LEVELS, 32, 4, SIGNS_EVEN, 4, 8, 2, IQ3_XXS_ENTRIES),
    GRID(IQ3_S, 21, BlockIQ3S, IQ3_S_LEVELS, 32, 4, SIGNS_EACH, 4, 9, 0, IQ3_S_ENTRIES),
    EACH_AFFINE(AFFINE_FORMATS)
};
// clang-format on

const WeightFormat *weight_format(WeightType type) {
    return &FORMATS[type];
}

size_t weight_bytes(WeightType type, size_t count) {
    return count / (size_t)FORMATS[type].block_size * (size_t)FORMATS[type].block_bytes;
}

size_t weights_size_apart(const Weights *weights) {
    const WeightFormat *format = &FORMATS[weights->type];
    size_t count = (size_t)weights->rows * (size_t)weights->columns;
    return weights->scales != NULL ? count / (size_t)format->span_size * scale_size(format->scale_type) : 0;
}

size_t weights_size(const Weights *weights) {
    return weight_bytes(weights->type, (size_t)weights->rows * (size_t)weights->columns) +
           weights_size_apart(weights) * (weights->offsets != NULL ? 2 : 1);
}

float weight_scale(const WeightFormat *format, uint16_t stored) {
    if (format->scale_type == SCALE_EXPONENT) {
        return ldexpf(1, stored - 128);
    }
    float value = format->scale_type == SCALE_BF16 ? bf16_to_float(stored) : f16_to_float(stored);
    return value / (float)(1 << format->grid.scale_shift);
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

void slice_look_up(Slice *slice, const WeightGrid *grid) {
    const uint16_t *index = slice->indices;
    for (int first = 0; first < SLICE_SIZE; first += grid->width, index++) {
        for (int at = first; at < first + grid->width; at++) {
            int sign = slice->signs[at / 8] >> at % 8 & 1;
            slice->codes[at] =
                (uint8_t)(grid_code(grid->entries[*index], grid->width, at - first) | sign << 3);
        }
    }
}

// MLX keeps two things of the 4-bit floats' standard that GGUF drops: minus zero, and a scale that is NaN.
static void add_special_floats(const Slice *slice, int count, float *values) {
    for (int at = 0; at < count; at++) {
        values[at] = slice->scales[at / 32] == UINT8_MAX ? NAN : slice->codes[at] == 8 ? -0.0F : values[at];
    }
}

static void decode_slice(const WeightFormat *format, const Slice *slice, int count, float *values) {
    for (int first = 0; first < count; first += format->group_size) {
        int group = first / format->group_size;
        int span = first / format->span_size;
        float step = weight_scale(format, slice->scales[span]) * (float)slice->multipliers[group];
        // Adding -0 changes nothing, where adding 0 would turn a weight of -0 into 0.
        float offset = format->has_offset ? weight_scale(format, slice->offsets[span]) *
                                                (float)slice->offset_multipliers[group]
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
        if (format->grid.signs != SIGNS_NONE) {
            slice_look_up(&slice, &format->grid);
        }
        decode_slice(format, &slice, min_int(left, SLICE_SIZE), values + first);
        if (weights->type == WEIGHT_MLX_MXFP4) {
            add_special_floats(&slice, min_int(left, SLICE_SIZE), values + first);
        }
    }
}
