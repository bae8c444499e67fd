// The types in which weights are stored, and the one form that every quantized type splits into.
//
// However a type packs its bits, a weight is
//
//     (scale * multiplier) * level(code) + offset * offset_multiplier
//
// with a code for each weight, small integer multipliers for each group of 16 or 32, and a scale and an
// offset for each span of 32 to 256. Some types look their codes up in a grid, several at a time. Back ends
// repack from that form, so they know families and not types.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

// MLX's affine types, by bits and span. Each comes with bf16 scales, and as NAME_F16 with f16 ones.
#define AFFINE_SPANS(DO, bits) DO(bits, 32) DO(bits, 64) DO(bits, 128)
#define EACH_AFFINE(DO)                                                                                      \
    AFFINE_SPANS(DO, 2)                                                                                      \
    AFFINE_SPANS(DO, 3) AFFINE_SPANS(DO, 4) AFFINE_SPANS(DO, 5) AFFINE_SPANS(DO, 6) AFFINE_SPANS(DO, 8)
#define AFFINE_TYPES(bits, span) WEIGHT_AFFINE##bits##_G##span, WEIGHT_AFFINE##bits##_G##span##_F16,

typedef enum WeightType {
    WEIGHT_F32,
    WEIGHT_F16,
    WEIGHT_BF16,
    WEIGHT_Q8_0,
    WEIGHT_Q4_0,
    WEIGHT_Q4_1,
    WEIGHT_Q5_0,
    WEIGHT_Q5_1,
    WEIGHT_Q2_K,
    WEIGHT_Q3_K,
    WEIGHT_Q4_K,
    WEIGHT_Q5_K,
    WEIGHT_Q6_K,
    WEIGHT_IQ4_NL,
    WEIGHT_IQ4_XS,
    WEIGHT_IQ1_S,
    WEIGHT_IQ1_M,
    WEIGHT_IQ2_XXS,
    WEIGHT_IQ2_XS,
    WEIGHT_IQ2_S,
    WEIGHT_IQ3_XXS,
    WEIGHT_IQ3_S,
    WEIGHT_MXFP4,
    WEIGHT_Q2_0,
    WEIGHT_PQ2_0,
    WEIGHT_MLX_MXFP4,
    EACH_AFFINE(AFFINE_TYPES) WEIGHT_TYPE_COUNT,
    WEIGHT_FIRST_AFFINE = WEIGHT_AFFINE2_G32,
} WeightType;

typedef enum ScaleType {
    SCALE_F16,
    SCALE_BF16,
    SCALE_EXPONENT, // one byte, which stands for 2^(byte - 128)
} ScaleType;

// Which weights of a grid type share a sign. A run is 8 neighbours.
typedef enum Signs {
    SIGNS_NONE, // the type has no grid
    SIGNS_EACH,
    SIGNS_EVEN, // each has its own, but a run has an even number of minuses
    SIGNS_RUN,
    SIGNS_GROUP,
} Signs;

// An index picks the low bits of `width` codes at once, and bit 3 of a code is its sign. Nibble n of an entry
// is for code n; if the width is 8, its high two bits are for code n + 4.
typedef struct WeightGrid {
    Signs signs;
    int width; // 4 or 8
    int index_bits;
    int scale_shift; // the scale is to be divided by 2 to this power
    const uint16_t *entries;
} WeightGrid;

typedef struct WeightFormat {
    const char *name; // "Q4_K"
    int gguf_id;      // -1 if GGUF has no such type
    int block_size;   // a row's length is a multiple of this
    int block_bytes;  // of Weights.data

    // The rest describes quantized types, and is zero for F32, F16 and BF16.
    int span_size; // weights to a scale and an offset
    int code_bits;
    int zero_code;        // level(code) = code - zero_code, unless there is a table
    const int8_t *levels; // NULL, or level(code) = levels[code], with 16 entries
    int group_size;       // weights to a multiplier; equal to span_size if multiplier_bits is 0
    int multiplier_bits;  // 0: every multiplier is 1. Signed, unless there is an offset or a grid
    bool has_offset;      // if not, offsets and their multipliers are 0
    ScaleType scale_type; // of the offsets too
    WeightGrid grid;      // with one, multipliers are odd, and their lowest bit is not counted
} WeightFormat;

const WeightFormat *weight_format(WeightType type);

static inline int weight_level(const WeightFormat *format, int code) {
    return format->levels != NULL ? format->levels[code] : code - format->zero_code;
}

static inline size_t scale_size(ScaleType type) {
    return type == SCALE_EXPONENT ? 1 : 2;
}

// The value of a Slice's scale or offset.
float weight_scale(const WeightFormat *format, uint16_t stored);

// The code, without its sign, of the weight at `place` in an entry.
static inline int grid_code(uint16_t entry, int width, int place) {
    return entry >> (place % 4 * 4 + place / 4 * 2) & (width == 8 ? 3 : 7);
}

// The bytes of Weights.data that hold `count` weights, a multiple of the block size.
size_t weight_bytes(WeightType type, size_t count);

// A matrix as its file stores it: a view that owns nothing. The pointers need not be aligned.
typedef struct Weights {
    WeightType type;
    int rows;            // outputs
    int columns;         // inputs
    const void *data;    // rows of whole blocks
    const void *scales;  // MLX keeps these two apart, one value a span; NULL for other types
    const void *offsets; //
} Weights;

// All the bytes that the view covers.
size_t weights_size(const Weights *weights);

// The bytes of `scales`, and as many of `offsets` unless that is NULL.
size_t weights_size_apart(const Weights *weights);

// Writes the row's `columns` values, bit for bit as the format's own library decodes them to f32.
void weights_decode_row(const Weights *weights, int row, float *values);

enum {
    SLICE_SIZE = 256
};

// 256 neighbouring weights of a row. Each array is filled as far as the format has groups or spans.
typedef struct Slice {
    uint8_t codes[SLICE_SIZE]; // with a grid, the next two are filled instead
    uint16_t indices[SLICE_SIZE / 4];
    uint8_t signs[SLICE_SIZE / 8]; // bit n is for a run's weight n
    int8_t multipliers[SLICE_SIZE / 16];
    uint8_t offset_multipliers[SLICE_SIZE / 16];
    uint16_t scales[SLICE_SIZE / 32];
    uint16_t offsets[SLICE_SIZE / 32]; // signed to be added: a K-quant's dmin arrives negated
} Slice;

// Splits columns [256 * index, 256 * index + 256) of a quantized row. Past the row's end all is zero.
void weights_split(const Weights *weights, int row, int index, Slice *slice);

// Fills in the codes that a slice's indices and signs stand for.
void slice_look_up(Slice *slice, const WeightGrid *grid);
