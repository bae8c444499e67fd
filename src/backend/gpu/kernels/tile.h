// How weights lie on a GPU. The host's C and the kernels both include this, after their prelude.
//
// A matrix is cut into tiles of 16 rows by 256 columns, padded with zeros. The tiles of 16 rows follow one
// another as a strip. Inside a tile the weights are dealt to 32 lanes as a matrix instruction wants them:
// in each step of 16 columns, lane 4g + t has columns 2t, 2t + 1, 2t + 8 and 2t + 9 of rows g and g + 8.
// The four codes of one row in one step are a quad. A tile holds, in this order:
//
//   the low plane    `low_bits` of each code, as vectors of 16 bytes: [vector][lane]
//   the high plane   `high_bits` more, likewise
//   multipliers      for the quarter of the groups that the lane owns: 32 bits a lane, then the rest
//   scales           words of (row g, row g + 8): [g][span][scale, offset]
//
// So a tile is as large as the blocks that it came from, and a warp reads it in whole lines.
#pragma once

enum {
    LANES = 32,
    TILE_ROWS = 16,
    TILE_COLUMNS = 256,
    TILE_STEPS = 16,
    TILE_PLANE_BYTES = TILE_ROWS * TILE_COLUMNS / 8, // for each bit of a code
    TILE_LEVEL_BIAS = 128,                           // added to a table's levels, to make them bytes
};

// A kind is a way to pack, named after the first type that needed it. The columns are TileFormat's fields.
// clang-format off
#define TILE_KINDS(X)                                  \
    X(TILE_F32,     32, 0,   0, 0,   0, 0,   0, 0, 0) \
    X(TILE_F16,     16, 0,   0, 0,   0, 0,   0, 0, 0) \
    X(TILE_BF16,    16, 0,   0, 0,   0, 0,   0, 0, 1) \
    X(TILE_Q8_0,     8, 0, 128, 0,  32, 0,  32, 0, 0) \
    X(TILE_Q4_0,     4, 0,   8, 0,  32, 0,  32, 0, 0) \
    X(TILE_Q4_1,     4, 0,   0, 0,  32, 0,  32, 1, 0) \
    X(TILE_Q5_0,     4, 1,  16, 0,  32, 0,  32, 0, 0) \
    X(TILE_Q5_1,     4, 1,   0, 0,  32, 0,  32, 1, 0) \
    X(TILE_Q2_K,     2, 0,   0, 0,  16, 4, 256, 1, 0) \
    X(TILE_Q3_K,     2, 1,   4, 0,  16, 6, 256, 0, 0) \
    X(TILE_Q4_K,     4, 0,   0, 0,  32, 6, 256, 1, 0) \
    X(TILE_Q5_K,     4, 1,   0, 0,  32, 6, 256, 1, 0) \
    X(TILE_Q6_K,     4, 2,  32, 0,  16, 8, 256, 0, 0) \
    X(TILE_IQ4_NL,   4, 0, 128, 1,  32, 0,  32, 0, 0) \
    X(TILE_IQ4_XS,   4, 0, 128, 1,  32, 6, 256, 0, 0) \
    X(TILE_AFFINE4,  4, 0,   0, 0,  64, 0,  64, 1, 1)
// clang-format on

#define TILE_KIND_NAME(name, ...) name,
typedef enum TileKind {
    TILE_KINDS(TILE_KIND_NAME) TILE_KIND_COUNT
} TileKind;

// See weights/types.h for the terms. Floats have only `low_bits` and `is_bf16`.
typedef struct TileFormat {
    int low_bits;
    int high_bits;
    int zero_code; // with a table, this is taken from the level's byte
    int has_table;
    int group_size;
    int multiplier_bits;
    int span_size;
    int has_offset;
    int is_bf16; // the scales, or the floats themselves
} TileFormat;

#ifdef __cplusplus
#define TILE_KIND_FORMAT(name, ...)                                                                          \
    case name:                                                                                               \
        return {__VA_ARGS__};
#else
#define TILE_KIND_FORMAT(name, ...)                                                                          \
    case name:                                                                                               \
        return (TileFormat){__VA_ARGS__};
#endif

PURE TileFormat tile_format(int kind) {
    switch (kind) {
    default:
        TILE_KINDS(TILE_KIND_FORMAT)
    }
}

PURE int tile_is_float(int kind) {
    return tile_format(kind).low_bits > 8;
}

// The groups of a row whose multipliers and scales one lane unpacks, for itself and its three neighbours.
PURE int tile_own_groups(int kind) {
    return tile_is_float(kind) ? 0 : TILE_COLUMNS / tile_format(kind).group_size / 4;
}

// Where a multiplier starts among a lane's bits. `half` picks row g or g + 8; `which` is 1 for an offset's.
PURE int tile_multiplier_bit(int kind, int own_group, int half_index, int which) {
    TileFormat format = tile_format(kind);
    return ((own_group * 2 + half_index) * (1 + format.has_offset) + which) * format.multiplier_bits;
}

// 0, 4, 6 or 8.
PURE int tile_multiplier_bytes(int kind) {
    return (tile_multiplier_bit(kind, tile_own_groups(kind), 0, 0) + 15) / 16 * 2;
}

PURE int tile_multipliers_at(int kind) {
    TileFormat format = tile_format(kind);
    return (format.low_bits + format.high_bits) * TILE_PLANE_BYTES;
}

// The byte at which the word of scales starts, for rows `g` and `g + 8` at a column. Offsets come next.
PURE int tile_scales_at(int kind, int g, int column) {
    TileFormat format = tile_format(kind);
    int span = (g * TILE_COLUMNS + column) / format.span_size;
    return tile_multipliers_at(kind) + LANES * tile_multiplier_bytes(kind) +
           span * (1 + format.has_offset) * 4;
}

PURE int tile_bytes(int kind) {
    return tile_is_float(kind) ? tile_multipliers_at(kind) : tile_scales_at(kind, 8, 0);
}

PURE int tile_lane(int row, int column) {
    return row % 8 * 4 + column % 8 / 2;
}

// Where a weight starts among its lane's bits of a plane. The quads of a word interleave byte by byte, so
// that one shift and one mask give four codes as bytes. A table's codes are adjacent, to serve as selectors.
PURE int tile_code_bit(int kind, int plane_bits, int row, int column) {
    int step = column / 16;
    int upper = column / 8 % 2;
    if (tile_is_float(kind)) {
        return (step * 8 + upper * 4 + row / 8 * 2 + column % 2) * plane_bits;
    }
    int quad = step * 2 + row / 8;
    int member = column % 2 * 2 + upper;
    if (tile_format(kind).has_table) {
        return quad * 16 + member * 4;
    }
    return quad * plane_bits / 8 * 32 + member * 8 + quad * plane_bits % 8;
}

// The word of a plane that holds one of a lane's bits.
PURE int tile_plane_word(int lane, int bit) {
    return (bit / 128 * LANES + lane) * 4 + bit / 32 % 4;
}
