// The types in which weights are stored, and the one form that every quantized type splits into.
//
// However a type packs its bits, a weight is
//
//     (scale * multiplier) * level(code) + offset * offset_multiplier
//
// with a code for each weight, small integer multipliers for each group of 16 or 32, and a 16-bit scale and
// offset for each span of 32 to 256. Back ends repack from that form, so they know families and not types.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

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
    WEIGHT_AFFINE4_G64, // MLX: 4 bits, with a bf16 scale and bias for each 64
    WEIGHT_TYPE_COUNT,
} WeightType;

typedef struct WeightFormat {
    const char *name; // "Q4_K"
    int gguf_id;      // -1 if GGUF has no such type
    int block_size;   // a row's length is a multiple of this
    int block_bytes;  // of Weights.data

    // The rest describes quantized types, and is zero for F32, F16 and BF16.
    int code_bits;
    int zero_code;        // level(code) = code - zero_code, unless there is a table
    const int8_t *levels; // NULL, or level(code) = levels[code], with 16 entries
    int group_size;       // weights to a multiplier; equal to span_size if multiplier_bits is 0
    int multiplier_bits;  // 0: every multiplier is 1. Unsigned if has_offset, else signed
    int span_size;        // weights to a scale and an offset
    bool has_offset;      // if not, offsets and their multipliers are 0
    bool scales_are_bf16; // else f16
} WeightFormat;

const WeightFormat *weight_format(WeightType type);

static inline int weight_level(const WeightFormat *format, int code) {
    return format->levels != NULL ? format->levels[code] : code - format->zero_code;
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

// Writes the row's `columns` values, bit for bit as the format's own library decodes them to f32.
void weights_decode_row(const Weights *weights, int row, float *values);

enum {
    SLICE_SIZE = 256
};

// 256 neighbouring weights of a row. Each array is filled as far as the format has groups or spans.
typedef struct Slice {
    uint8_t codes[SLICE_SIZE];
    int8_t multipliers[SLICE_SIZE / 16];
    uint8_t offset_multipliers[SLICE_SIZE / 16];
    uint16_t scales[SLICE_SIZE / 32];
    uint16_t offsets[SLICE_SIZE / 32]; // signed to be added: a K-quant's dmin arrives negated
} Slice;

// Splits columns [256 * index, 256 * index + 256) of a quantized row. Past the row's end all is zero.
void weights_split(const Weights *weights, int row, int index, Slice *slice);
