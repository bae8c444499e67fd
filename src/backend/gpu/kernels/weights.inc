// One weight out of a tile, exactly as its file means it. Slow: for embeddings and the exact matmul.
#pragma once

#include "backend/gpu/kernels/grids.inc"

FUNCTION float widen(int kind, uint32_t bits) {
    if (tile_format(kind).has_exponents) {
        return float_from_bits((bits & 0xff) << 23) * 0.5F;
    }
    return tile_format(kind).is_bf16 ? float_from_bits(bits << 16) : f16_to_float(uint16_t(bits));
}

// `bits` are a lane's multipliers.
FUNCTION float tile_multiplier(int kind, uint64_t bits, int own_group, int half_index, int which) {
    TileFormat format = tile_format(kind);
    if (format.multiplier_bits == 0) {
        return 1.0F;
    }
    int unused_bits = 32 - format.multiplier_bits;
    uint32_t top = uint32_t(bits >> tile_multiplier_bit(kind, own_group, half_index, which)) << unused_bits;
    if (format.has_grid) {
        return fma(float(top >> unused_bits), 2.0F, 1.0F);
    }
    return format.has_offset ? float(top >> unused_bits) : float(int(top) >> unused_bits);
}

FUNCTION uint64_t tile_load_multipliers(int kind, DEVICE const uint8_t *tile, int lane) {
    if (tile_format(kind).has_grid) {
        return grid_multipliers(kind, tile, lane);
    }
    DEVICE const uint32_t *first = (DEVICE const uint32_t *)(tile + tile_multipliers_at(kind));
    int bytes = tile_multiplier_bytes(kind);
    uint64_t low = bytes > 0 ? load_once(first + lane) : 0;
    uint64_t high = 0;
    if (bytes == 6) {
        high = load_once((DEVICE const uint16_t *)(first + LANES) + lane);
    } else if (bytes == 8) {
        high = load_once(first + LANES + lane);
    }
    return low | high << 32;
}

FUNCTION uint32_t plane_code(int kind, DEVICE const uint8_t *plane, int bits, int row, int column) {
    int bit = tile_code_bit(kind, bits, row, column);
    uint32_t word = ((DEVICE const uint32_t *)plane)[tile_plane_word(tile_lane(row, column), bit)];
    return word >> bit % 32 & ~0U >> (32 - bits);
}

// The scale of a weight's group, or if `which` is 1 its offset, with the multiplier.
FUNCTION float tile_factor(int kind, DEVICE const uint8_t *tile, int row, int column, int which) {
    int own_group = column % (TILE_COLUMNS / 4) / tile_format(kind).group_size;
    uint64_t multipliers = tile_load_multipliers(kind, tile, row % 8 * 4 + column / (TILE_COLUMNS / 4));
    DEVICE const uint8_t *scales = tile + tile_scales_at(kind, row % 8, column);
    uint32_t stored = tile_format(kind).has_exponents
                          ? scales[row / 8]
                          : ((DEVICE const uint16_t *)scales)[2 * which + row / 8];
    return widen(kind, stored) * tile_multiplier(kind, multipliers, own_group, row / 8, which);
}

// This still lacks the matrix's unit.
FUNCTION float tile_scale(int kind, DEVICE const uint8_t *tile, int row, int column) {
    return tile_factor(kind, tile, row, column, 0);
}

FUNCTION float tile_offset(int kind, DEVICE const uint8_t *tile, int row, int column) {
    return tile_format(kind).has_offset ? tile_factor(kind, tile, row, column, 1) : 0.0F;
}

FUNCTION uint32_t tile_code(CONSTANT DeviceMatrix &matrix, DEVICE const uint8_t *tile, int row, int column) {
    int kind = matrix.kind;
    TileFormat format = tile_format(kind);
    if (format.has_grid) {
        return grid_run(matrix, kind, tile, row, column) >> column % 8 * 4 & 15;
    }
    uint32_t code = plane_code(kind, tile, format.low_bits, row, column);
    if (format.high_bits > 0) {
        code |= plane_code(kind, tile + tile_high_plane_at(kind), format.high_bits, row, column)
                << format.low_bits;
    }
    return code;
}

FUNCTION float tile_weight(CONSTANT DeviceMatrix &matrix, DEVICE const uint8_t *tile, int row, int column) {
    int kind = matrix.kind;
    TileFormat format = tile_format(kind);
    uint32_t code = tile_code(matrix, tile, row, column);
    if (tile_is_float(kind)) {
        return format.low_bits == 32 ? float_from_bits(code) : widen(kind, code);
    }
    if (format.has_table) {
        code = matrix.levels[code / 4] >> code % 4 * 8 & 0xff;
    }
    return tile_scale(kind, tile, row, column) * matrix.unit * float(int(code) - format.zero_code) +
           tile_offset(kind, tile, row, column);
}

FUNCTION DEVICE const uint8_t *matrix_strip(CONSTANT DeviceMatrix &matrix, int strip) {
    return matrix.tiles + size_t(strip) * size_t(matrix.tile_columns * matrix.tile_bytes);
}

FUNCTION float matrix_weight(CONSTANT DeviceMatrix &matrix, int row, int column) {
    DEVICE const uint8_t *tile =
        matrix_strip(matrix, row / TILE_ROWS) + column / TILE_COLUMNS * matrix.tile_bytes;
    return tile_weight(matrix, tile, row % TILE_ROWS, column % TILE_COLUMNS);
}
