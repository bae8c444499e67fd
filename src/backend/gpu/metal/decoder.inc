// Turns a tile into left operands, in registers, for any kind of tile.
//
// Apple's matrices deal a row to four lanes as NVIDIA's do, so a lane reads the part of a tile that
// kernels/tile.h gives to lane 4 * matrix_row + matrix_pair. A slab is 32 columns. Of each of its rows a lane
// decodes eight weights, as two quads.
//
// `kind` is a function constant. Every branch on it is gone by the time that a GPU runs this.
#pragma once

#include "backend/gpu/kernels/weights.inc"

enum {
    SLAB_COLUMNS = 32,
    QUARTER_COLUMNS = TILE_COLUMNS / 4,
    BYTE_BIAS = 1024,
};

FUNCTION Floats4 f16_quad(uint32_t low, uint32_t high) {
    return {f16_to_float(uint16_t(low)), f16_to_float(uint16_t(low >> 16)), f16_to_float(uint16_t(high)),
            f16_to_float(uint16_t(high >> 16))};
}

FUNCTION Floats4 bf16_quad(uint32_t low, uint32_t high) {
    return {float_from_bits(low << 16), float_from_bits(low & 0xffff0000U), float_from_bits(high << 16),
            float_from_bits(high & 0xffff0000U)};
}

// Bytes 0, 2, 1 and 3, each plus BYTE_BIAS. A byte becomes that as the low bits of an f16, and an Apple GPU
// widens an f16 as it reads it.
FUNCTION Floats4 byte_quad(uint32_t bytes) {
    return f16_quad((bytes & 0x00ff00ffU) | 0x64006400U, (bytes >> 8 & 0x00ff00ffU) | 0x64006400U);
}

// Up to four of a lane's words of a plane, from `first` on.
FUNCTION Words4 load_words(DEVICE const uint8_t *plane, int lane, int first, int count) {
    DEVICE const uint32_t *words = (DEVICE const uint32_t *)plane + tile_plane_word(lane, first * 32);
    if (count >= 4) {
        return *(DEVICE const Words4 *)words;
    }
    return {count > 0 ? words[0] : 0U, count > 1 ? words[1] : 0U, 0U, 0U};
}

// A lane's codes in a quarter of a tile are two vectors. The first is of the low plane, and the second has
// the rest of that or the high plane. Floats and a grid's indices are read as they are needed.
FUNCTION Words4 load_codes(int kind, DEVICE const uint8_t *tile, int lane, int quarter, int vector) {
    TileFormat format = tile_format(kind);
    int low_bits = tile_is_float(kind) || format.has_grid ? 0 : format.low_bits;
    if (vector == 0 || low_bits > 4) {
        return load_words(tile, lane, quarter * low_bits + vector * 4, low_bits);
    }
    return load_words(tile + low_bits * TILE_PLANE_BYTES, lane, quarter * format.high_bits, format.high_bits);
}

FUNCTION uint32_t plane_bytes(Words4 words, int bits, int quad) {
    return words[quad * bits / 8 % 4] >> quad * bits % 8 & 0x01010101U * ((1U << bits) - 1U);
}

// Four levels, each plus TILE_LEVEL_BIAS, for the codes that start at the given bits.
FUNCTION Floats4 table_quad(CONSTANT DeviceMatrix &matrix, uint32_t codes, int second, int third) {
    CONSTANT uint8_t *levels = (CONSTANT uint8_t *)matrix.levels;
    return {float(levels[codes & 15U]), float(levels[codes >> second & 15U]),
            float(levels[codes >> third & 15U]), float(levels[codes >> 12 & 15U])};
}

// A quarter's quad `quad`, each weight as its level plus level_bias(kind).
FUNCTION Floats4 level_quad(CONSTANT DeviceMatrix &matrix, int kind, Words4 first, Words4 second, int quad) {
    TileFormat format = tile_format(kind);
    if (format.has_table) {
        return table_quad(matrix, first[quad / 2] >> quad % 2 * 16, 8, 4);
    }
    uint32_t bytes = plane_bytes(format.low_bits > 4 && quad >= 4 ? second : first, format.low_bits, quad);
    return byte_quad(bytes | plane_bytes(second, format.high_bits, quad) << format.low_bits);
}

FUNCTION float level_bias(int kind) {
    TileFormat format = tile_format(kind);
    return float(format.zero_code + (format.has_table ? 0 : int(BYTE_BIAS)));
}

FUNCTION Floats4 float_quad(int kind, DEVICE const uint8_t *tile, int lane, int step, int half_index) {
    DEVICE const Words4 *vectors = (DEVICE const Words4 *)tile + lane;
    int own = half_index * 2;
    if (tile_format(kind).low_bits == 32) {
        Words4 lower = vectors[2 * step * LANES];
        Words4 upper = vectors[(2 * step + 1) * LANES];
        return {float_from_bits(lower[own]), float_from_bits(lower[own + 1]), float_from_bits(upper[own]),
                float_from_bits(upper[own + 1])};
    }
    Words4 words = vectors[step * LANES];
    return tile_format(kind).is_bf16 ? bf16_quad(words[half_index], words[2 + half_index])
                                     : f16_quad(words[half_index], words[2 + half_index]);
}

// Where a lane's weights lie in a slab: the first column of pair 0 or 1 of quad 0 or 1. With a grid a lane
// takes a whole run, so that no entry is looked up twice.
FUNCTION int slab_column(int kind, int own_pair, int quad, int pair) {
    return tile_format(kind).has_grid ? own_pair * 8 + quad * 4 + pair * 2
                                      : quad * 16 + pair * 8 + own_pair * 2;
}

// One of the lane's quads, of the row that it has in one half of the tile. `step` counts 16 columns within
// the quarter, and `first` and `second` are from load_codes.
FUNCTION Floats4 decode_quad(CONSTANT DeviceMatrix &matrix, int kind, DEVICE const uint8_t *tile, int lane,
                             int quarter, int step, int half_index, Words4 first, Words4 second) {
    if (tile_is_float(kind)) {
        return float_quad(kind, tile, lane, quarter * 4 + step, half_index);
    }
    int row = half_index * 8 + lane / 4;
    int column =
        quarter * QUARTER_COLUMNS + step / 2 * SLAB_COLUMNS + slab_column(kind, lane % 4, step % 2, 0);
    int group_start = column & -tile_format(kind).group_size;
    float scale = tile_scale(kind, tile, row, group_start);
    Floats4 weights;
    if (tile_format(kind).has_grid) {
        scale *= matrix.unit;
        weights = table_quad(matrix, grid_run(matrix, kind, tile, row, column & -8) >> step % 2 * 16, 4, 8);
    } else {
        weights = level_quad(matrix, kind, first, second, step * 2 + half_index);
    }
    float offset = fma(scale, -level_bias(kind), tile_offset(kind, tile, row, group_start));
    UNROLL for (int at = 0; at < 4; at++) {
        weights[at] = fma(weights[at], scale, offset);
    }
    return weights;
}
