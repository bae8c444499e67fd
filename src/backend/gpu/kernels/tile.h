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
//   scales           words of (row g, row g + 8): [g][span][scale, offset]. Exponents take a byte each
//
// A grid's entry covers columns of several lanes, so such a tile is dealt by runs of 8 columns, one to each
// lane in each step (see tile_run_lane). It holds:
//
//   the low plane    the low byte of each index, in order
//   the sign plane   if each weight has a sign: bit 4c + s % 4 of word s / 4 is for column c of step s's run
//   halves           [half][lane] 16 bits: multipliers; the indices' high bits; the runs' signs, a bit a step
//   scales           as above
//
// Multipliers are nibbles, without their lowest bit, and where a group has one sign that is their bit 3.
// Where a run's signs are even, the first half of multipliers is not stored: its bit s is the parity of step
// s's run, whose last sign is flipped if need be.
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

// As Signs in weights/types.h.
enum {
    TILE_SIGNS_NONE,
    TILE_SIGNS_EACH,
    TILE_SIGNS_EVEN,
    TILE_SIGNS_RUN,
    TILE_SIGNS_GROUP,
};

// See weights/types.h for the terms. Floats have only `low_bits` and `is_bf16`.
typedef struct TileFormat {
    int low_bits;
    int high_bits;
    int zero_code; // with a table, this is taken from the level's byte
    int has_table;
    int group_size; // at most a quarter of the tile
    int multiplier_bits;
    int span_size;
    int has_offset;
    int is_bf16; // the scales, or the floats themselves
    int has_exponents;
    int has_grid;
    int signs;
    int index_high_bits; // beyond 8
} TileFormat;

// A kind is a TileFormat packed into an int, so that it can be a template's argument or a launch's. Each of
// these is a field's mask.
enum {
    KIND_LOW_BITS = 7 << 0, // as its length in bits, like the next
    KIND_ZERO_CODE = 15 << 3,
    KIND_HIGH_BITS = 3 << 7,
    KIND_MULTIPLIER_BITS = 15 << 9,
    KIND_SPAN = 3 << 13, // doublings of 32
    KIND_SHORT_GROUPS = 1 << 15,
    KIND_TABLE = 1 << 16,
    KIND_OFFSET = 1 << 17,
    KIND_BF16 = 1 << 18,
    KIND_EXPONENTS = 1 << 19,
    KIND_GRID = 1 << 20,
    KIND_SIGNS = 7 << 21,
    KIND_INDEX_HIGH_BITS = 3 << 24,
    KIND_GRID_DETAILS = KIND_SIGNS | KIND_INDEX_HIGH_BITS,
};

PURE int kind_field(int kind, int mask) {
    return (kind & mask) / (mask & -mask);
}

PURE int kind_with(int mask, int value) {
    return value * (mask & -mask);
}

PURE int bit_length(int value) {
    int length = 0;
    while (value >> length != 0) {
        length++;
    }
    return length;
}

// `flags` are all the other fields.
PURE int tile_kind(int low_bits, int high_bits, int zero_code, int multiplier_bits, int span_size,
                   int flags) {
    return kind_with(KIND_LOW_BITS, bit_length(low_bits)) | kind_with(KIND_HIGH_BITS, high_bits) |
           kind_with(KIND_ZERO_CODE, bit_length(zero_code)) |
           kind_with(KIND_MULTIPLIER_BITS, multiplier_bits) |
           kind_with(KIND_SPAN, bit_length(span_size / 64)) | flags;
}

// The kinds that every matmul kernel takes: tile_kind's arguments, and a type that has them.
// clang-format off
#define COMMON_KINDS(X)                                                 \
    X(32, 0,   0, 0,  32, 0)                               /* F32 */    \
    X(16, 0,   0, 0,  32, 0)                               /* F16 */    \
    X(16, 0,   0, 0,  32, KIND_BF16)                       /* BF16 */   \
    X( 8, 0, 128, 0,  32, 0)                               /* Q8_0 */   \
    X( 4, 0,   8, 0,  32, 0)                               /* Q4_0 */   \
    X( 4, 0,   0, 0,  32, KIND_OFFSET)                     /* Q4_1 */   \
    X( 4, 1,  16, 0,  32, 0)                               /* Q5_0 */   \
    X( 4, 1,   0, 0,  32, KIND_OFFSET)                     /* Q5_1 */   \
    X( 2, 0,   0, 4, 256, KIND_OFFSET | KIND_SHORT_GROUPS) /* Q2_K */   \
    X( 2, 1,   4, 6, 256, KIND_SHORT_GROUPS)               /* Q3_K */   \
    X( 4, 0,   0, 6, 256, KIND_OFFSET)                     /* Q4_K */   \
    X( 4, 1,   0, 6, 256, KIND_OFFSET)                     /* Q5_K */   \
    X( 4, 2,  32, 8, 256, KIND_SHORT_GROUPS)               /* Q6_K */   \
    X( 4, 0, 128, 0,  32, KIND_TABLE)                      /* IQ4_NL */ \
    X( 4, 0, 128, 6, 256, KIND_TABLE)                      /* IQ4_XS */ \
    X( 4, 0,   0, 0,  64, KIND_OFFSET | KIND_BF16)         /* AFFINE4_G64 */
// clang-format on

PURE int tile_is_common(int kind) {
#define OR_KIND_IS(...) || kind == tile_kind(__VA_ARGS__)
    return 0 COMMON_KINDS(OR_KIND_IS);
}

PURE int tile_group_size(int kind) {
    if (kind & KIND_MULTIPLIER_BITS) {
        return kind & KIND_SHORT_GROUPS ? 16 : 32;
    }
    return kind & KIND_SPAN ? 64 : 32;
}

#ifdef __cplusplus
#define TILE_FORMAT_LITERAL
#else
#define TILE_FORMAT_LITERAL (TileFormat)
#endif

PURE TileFormat tile_format(int kind) {
    return TILE_FORMAT_LITERAL{
        1 << kind_field(kind, KIND_LOW_BITS) >> 1,
        kind_field(kind, KIND_HIGH_BITS),
        1 << kind_field(kind, KIND_ZERO_CODE) >> 1,
        kind_field(kind, KIND_TABLE),
        tile_group_size(kind),
        kind_field(kind, KIND_MULTIPLIER_BITS),
        32 << kind_field(kind, KIND_SPAN),
        kind_field(kind, KIND_OFFSET),
        kind_field(kind, KIND_BF16),
        kind_field(kind, KIND_EXPONENTS),
        kind_field(kind, KIND_GRID),
        kind_field(kind, KIND_SIGNS),
        kind_field(kind, KIND_INDEX_HIGH_BITS),
    };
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

// ---- With a grid ----

PURE int tile_run_lane(int row, int column) {
    return row % 8 * 4 + row / 8 * 2 + column / 8 % 2;
}

PURE int tile_run_entries(int kind) {
    return tile_format(kind).low_bits;
}

PURE int tile_has_sign_plane(int kind) {
    return tile_format(kind).signs == TILE_SIGNS_EACH || tile_format(kind).signs == TILE_SIGNS_EVEN;
}

// The half that has bit 8 + `bit` of one of a lane's indices.
PURE int tile_index_half(int kind, int entry, int bit) {
    int multiplier_halves = tile_own_groups(kind) / 2 - (tile_format(kind).signs == TILE_SIGNS_EVEN);
    return multiplier_halves + bit * tile_run_entries(kind) + entry / 16;
}

// Its place there. Four neighbours' bits become bytes by two shifts.
PURE int tile_index_bit(int entry) {
    return entry % 2 * 8 + entry / 2 % 2 * 4 + entry / 4 % 4;
}

PURE int tile_run_signs_half(int kind) {
    return tile_index_half(kind, 0, tile_format(kind).index_high_bits);
}

// ---- Where the parts start ----

// A lane's: 0, 4, 6 or 8. With a grid, all of its halves.
PURE int tile_multiplier_bytes(int kind) {
    if (tile_format(kind).has_grid) {
        return 2 * (tile_run_signs_half(kind) + (tile_format(kind).signs == TILE_SIGNS_RUN));
    }
    return (tile_multiplier_bit(kind, tile_own_groups(kind), 0, 0) + 15) / 16 * 2;
}

// Or the sign plane.
PURE int tile_high_plane_at(int kind) {
    return tile_format(kind).low_bits * TILE_PLANE_BYTES;
}

PURE int tile_multipliers_at(int kind) {
    return tile_high_plane_at(kind) +
           (tile_format(kind).high_bits + tile_has_sign_plane(kind)) * TILE_PLANE_BYTES;
}

PURE int tile_scale_bytes(int kind) {
    return tile_format(kind).has_exponents ? 1 : 2;
}

// The byte at which the word of scales starts, for rows `g` and `g + 8` at a column. Offsets come next.
PURE int tile_scales_at(int kind, int g, int column) {
    int span = (g * TILE_COLUMNS + column) >> (5 + kind_field(kind, KIND_SPAN));
    return tile_multipliers_at(kind) + LANES * tile_multiplier_bytes(kind) +
           span * (1 + tile_format(kind).has_offset) * 2 * tile_scale_bytes(kind);
}

PURE int tile_bytes(int kind) {
    return tile_is_float(kind) ? tile_multipliers_at(kind) : tile_scales_at(kind, 8, 0);
}

// ---- Where a code is ----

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
