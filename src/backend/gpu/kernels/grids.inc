// Reading the tiles of a kind that has a grid. kernels/tile.h has the layout.
#pragma once

#include "backend/gpu/kernels/common.inc"

FUNCTION uint32_t grid_load_half(int kind, DEVICE const uint8_t *tile, int index, int lane) {
    return load_once((DEVICE const uint16_t *)(tile + tile_multipliers_at(kind)) + index * LANES + lane);
}

// A lane's multipliers, but for those that its signs carry.
FUNCTION uint32_t grid_load_multipliers(int kind, DEVICE const uint8_t *tile, int lane) {
    int carried = tile_format(kind).signs == TILE_SIGNS_EVEN;
    uint32_t low = carried ? 0 : grid_load_half(kind, tile, 0, lane);
    uint32_t high = tile_format(kind).group_size == 16 ? grid_load_half(kind, tile, 1 - carried, lane) : 0;
    return low | high << 16;
}

// The parities of the four runs in a word of signs.
FUNCTION uint32_t grid_parities(uint32_t signs) {
    signs ^= signs >> 16;
    signs ^= signs >> 8;
    return (signs ^ signs >> 4) & 15;
}

// The word of signs for four steps in which each run has one sign. `runs` has those in its low bits.
FUNCTION uint32_t grid_repeat_signs(uint32_t runs) {
    return (runs & 15) * 0x11111111;
}

// The same where each group has one. `multipliers` are those of the lane that owns the steps' two groups.
FUNCTION uint32_t grid_group_signs(uint32_t multipliers, int lane) {
    uint32_t groups = multipliers >> (lane / 2 % 2 * 4 + 3);
    return grid_repeat_signs((groups & 1) * 3 | (groups >> 8 & 1) * 12);
}

// A run's 8 codes, a nibble each. `second` is its second entry, if entries are 4 wide.
FUNCTION uint32_t grid_codes(int kind, uint32_t first, uint32_t second, uint32_t signs, int step) {
    uint32_t magnitudes =
        tile_run_entries(kind) == 2 ? first | second << 16 : (first | first << 14) & 0x33333333;
    return magnitudes | (signs << (3 - step % 4) & 0x88888888);
}

// ---- A little at a time ----

// As stored, for steps 4 * quarter and on.
FUNCTION uint32_t grid_load_signs(int kind, DEVICE const uint8_t *tile, int lane, int quarter) {
    return ((DEVICE const uint32_t *)(tile + tile_high_plane_at(kind)))[lane * 4 + quarter];
}

FUNCTION uint32_t grid_multipliers(int kind, DEVICE const uint8_t *tile, int lane) {
    uint32_t multipliers = grid_load_multipliers(kind, tile, lane);
    for (int quarter = 0; quarter < 4 && tile_format(kind).signs == TILE_SIGNS_EVEN; quarter++) {
        multipliers |= grid_parities(grid_load_signs(kind, tile, lane, quarter)) << 4 * quarter;
    }
    return tile_format(kind).signs == TILE_SIGNS_GROUP ? multipliers & 0x7777 : multipliers;
}

FUNCTION uint32_t grid_signs(int kind, DEVICE const uint8_t *tile, int lane, int quarter) {
    int form = tile_format(kind).signs;
    if (form == TILE_SIGNS_GROUP) {
        return grid_group_signs(grid_load_multipliers(kind, tile, lane / 4 * 4 + quarter), lane);
    }
    if (form == TILE_SIGNS_RUN) {
        return grid_repeat_signs(grid_load_half(kind, tile, tile_run_signs_half(kind), lane) >> 4 * quarter);
    }
    uint32_t signs = grid_load_signs(kind, tile, lane, quarter);
    return form == TILE_SIGNS_EVEN ? signs ^ grid_parities(signs) << 28 : signs;
}

// `entry` counts the lane's own.
FUNCTION uint32_t grid_index(int kind, DEVICE const uint8_t *tile, int lane, int entry) {
    uint32_t index = tile[tile_plane_word(lane, entry * 8) * 4 + entry % 4];
    for (int bit = 0; bit < tile_format(kind).index_high_bits; bit++) {
        uint32_t bits = grid_load_half(kind, tile, tile_index_half(kind, entry, bit), lane);
        index |= (bits >> tile_index_bit(entry) & 1) << (8 + bit);
    }
    return index;
}

// The codes of the run that holds this column, the first in the lowest nibble.
FUNCTION uint32_t grid_run(CONSTANT DeviceMatrix &matrix, int kind, DEVICE const uint8_t *tile, int row,
                           int column) {
    int lane = tile_run_lane(row, column);
    int step = column / 16;
    int count = tile_run_entries(kind);
    uint32_t first = matrix.grid[grid_index(kind, tile, lane, step * count)];
    uint32_t second = count == 2 ? matrix.grid[grid_index(kind, tile, lane, step * count + 1)] : 0;
    return grid_codes(kind, first, second, grid_signs(kind, tile, lane, step / 4), step);
}
