// One weight out of a tile, exactly as its file means it. Slow: for embeddings and the exact matmul.
#pragma once

#include "backend/gpu/kernels/common.inc"

FUNCTION float widen(int kind, uint32_t bits) {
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
    return format.has_offset ? float(top >> unused_bits) : float(int(top) >> unused_bits);
}

FUNCTION uint64_t tile_load_multipliers(int kind, DEVICE const uint8_t *tile, int lane) {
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

FUNCTION float tile_weight(CONSTANT DeviceMatrix &matrix, DEVICE const uint8_t *tile, int row, int column) {
    int kind = matrix.kind;
    TileFormat format = tile_format(kind);
    uint32_t code = plane_code(kind, tile, format.low_bits, row, column);
    if (tile_is_float(kind)) {
        return format.low_bits == 32 ? float_from_bits(code) : widen(kind, code);
    }
    if (format.high_bits > 0) {
        DEVICE const uint8_t *high_plane = tile + format.low_bits * TILE_PLANE_BYTES;
        code |= plane_code(kind, high_plane, format.high_bits, row, column) << format.low_bits;
    }
    if (format.has_table) {
        code = matrix.levels[code / 4] >> code % 4 * 8 & 0xff;
    }
    int half_index = row / 8;
    int own_group = column / format.group_size % tile_own_groups(kind);
    uint64_t multipliers = tile_load_multipliers(kind, tile, row % 8 * 4 + column / (TILE_COLUMNS / 4));
    DEVICE const uint16_t *scales = (DEVICE const uint16_t *)(tile + tile_scales_at(kind, row % 8, column));
    float scale = widen(kind, scales[half_index]);
    float weight = scale * tile_multiplier(kind, multipliers, own_group, half_index, 0) *
                   float(int(code) - format.zero_code);
    if (format.has_offset) {
        float offset = widen(kind, scales[2 + half_index]);
        weight += offset * tile_multiplier(kind, multipliers, own_group, half_index, 1);
    }
    return weight;
}

FUNCTION DEVICE const uint8_t *matrix_strip(CONSTANT DeviceMatrix &matrix, int strip) {
    return matrix.tiles + size_t(strip) * size_t(matrix.tile_columns * matrix.tile_bytes);
}

FUNCTION float matrix_weight(CONSTANT DeviceMatrix &matrix, int row, int column) {
    DEVICE const uint8_t *tile =
        matrix_strip(matrix, row / TILE_ROWS) + column / TILE_COLUMNS * matrix.tile_bytes;
    return tile_weight(matrix, tile, row % TILE_ROWS, column % TILE_COLUMNS);
}
