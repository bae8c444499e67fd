#include "backend/gpu/repack.h"

#include "base/numbers.h"

_Static_assert((int)SLICE_SIZE == (int)TILE_COLUMNS, "a slice is one row of a tile");

_Static_assert((int)SIGNS_EACH == (int)TILE_SIGNS_EACH && (int)SIGNS_EVEN == (int)TILE_SIGNS_EVEN &&
                   (int)SIGNS_RUN == (int)TILE_SIGNS_RUN && (int)SIGNS_GROUP == (int)TILE_SIGNS_GROUP,
               "the kernels' signs are the types'");

static int kind_of(WeightType type) {
    const WeightFormat *format = weight_format(type);
    if (format->code_bits == 0) {
        return tile_kind(format->block_bytes * 8, 0, 0, 0, 32, kind_with(KIND_BF16, type == WEIGHT_BF16));
    }
    int zero_code = format->levels != NULL ? TILE_LEVEL_BIAS : format->zero_code;
    int flags = kind_with(KIND_SHORT_GROUPS, format->group_size == 16) |
                kind_with(KIND_TABLE, format->levels != NULL) | kind_with(KIND_OFFSET, format->has_offset) |
                kind_with(KIND_BF16, format->scale_type == SCALE_BF16) |
                kind_with(KIND_EXPONENTS, format->scale_type == SCALE_EXPONENT);
    const WeightGrid *grid = &format->grid;
    if (grid->signs != SIGNS_NONE) {
        flags |= KIND_GRID | kind_with(KIND_SIGNS, (int)grid->signs) |
                 kind_with(KIND_INDEX_HIGH_BITS, grid->index_bits - 8);
        return tile_kind(8 / grid->width, 0, zero_code, 4, format->span_size, flags);
    }
    int low_bits = 1 << bit_length(format->code_bits / 2);
    return tile_kind(low_bits, format->code_bits - low_bits, zero_code, format->multiplier_bits,
                     format->span_size, flags);
}

DeviceMatrix repack_describe(const Weights *weights) {
    const WeightFormat *format = weight_format(weights->type);
    int kind = kind_of(weights->type);
    DeviceMatrix matrix = {
        .kind = kind,
        .rows = weights->rows,
        .tile_columns = divide_up(weights->columns, TILE_COLUMNS),
        .tile_bytes = tile_bytes(kind),
        .unit = ldexpf(1, -format->grid.scale_shift),
    };
    for (int code = 0; code < 16 && format->levels != NULL; code++) {
        matrix.levels[code / 4] |= (uint32_t)(format->levels[code] + TILE_LEVEL_BIAS) << code % 4 * 8;
    }
    return matrix;
}

// Two neighbouring floats stay neighbours, so they move together.
static void place_floats(int kind, const uint8_t *values, int count, int row, uint8_t *tile) {
    TileFormat format = tile_format(kind);
    size_t size = (size_t)format.low_bits / 8;
    for (int column = 0; column < count; column += size == 2 && column + 1 < count ? 2 : 1) {
        int bit = tile_code_bit(kind, format.low_bits, row, column);
        uint8_t *word = tile + (size_t)tile_plane_word(tile_lane(row, column), bit) * 4;
        memcpy(word, values + (size_t)column * size, size == 2 && column + 1 == count ? 2 : 4);
    }
}

// A row's codes as quads: [step][lane of the row's four].
typedef struct Quads {
    uint32_t at[TILE_STEPS][4];
} Quads;

static void gather_quads(int kind, const uint8_t *codes, Quads *quads) {
    int spacing = tile_format(kind).has_table ? 4 : 8;
    for (size_t step = 0; step < TILE_STEPS; step++) {
        for (size_t lane = 0; lane < 4; lane++) {
            const uint8_t *first = codes + step * 16 + lane * 2;
            quads->at[step][lane] = first[0] | (uint32_t)first[8] << spacing |
                                    (uint32_t)first[1] << 2 * spacing | (uint32_t)first[9] << 3 * spacing;
        }
    }
}

static void place_plane(int kind, const Quads *quads, int first_bit, int bits, int row, uint32_t *plane) {
    uint32_t mask = tile_format(kind).has_table ? 0xffff : 0x01010101U * ((1U << bits) - 1);
    for (int step = 0; step < TILE_STEPS && bits > 0; step++) {
        int bit = tile_code_bit(kind, bits, row, step * 16);
        uint32_t *words = plane + tile_plane_word(tile_lane(row, 0), bit);
        for (size_t lane = 0; lane < 4; lane++) {
            words[lane * 4] |= (quads->at[step][lane] >> first_bit & mask) << bit % 32;
        }
    }
}

static void place_multipliers(int kind, const Slice *slice, int row, uint8_t *tile) {
    TileFormat format = tile_format(kind);
    uint32_t *firsts = (uint32_t *)(tile + tile_multipliers_at(kind));
    int own_groups = tile_own_groups(kind);
    uint64_t mask = (1U << format.multiplier_bits) - 1;
    for (int owner = 0; owner < 4; owner++) {
        uint64_t bits = 0;
        for (int own = 0; own < own_groups; own++) {
            int group = owner * own_groups + own;
            bits |= ((uint8_t)slice->multipliers[group] & mask) << tile_multiplier_bit(kind, own, row / 8, 0);
            if (format.has_offset) {
                bits |= (slice->offset_multipliers[group] & mask)
                        << tile_multiplier_bit(kind, own, row / 8, 1);
            }
        }
        int lane = tile_lane(row, 0) + owner;
        firsts[lane] |= (uint32_t)bits;
        if (tile_multiplier_bytes(kind) == 6) {
            firsts[LANES + lane / 2] |= (uint32_t)(bits >> 32) << lane % 2 * 16;
        } else if (tile_multiplier_bytes(kind) == 8) {
            firsts[LANES + lane] |= (uint32_t)(bits >> 32);
        }
    }
}

// ---- With a grid ----

static uint16_t *half_at(int kind, uint8_t *tile, int index, int lane) {
    return (uint16_t *)(tile + tile_multipliers_at(kind)) + (index * LANES + lane);
}

static uint32_t *signs_at(int kind, uint8_t *tile, int lane, int quarter) {
    return (uint32_t *)(tile + tile_high_plane_at(kind)) + (lane * 4 + quarter);
}

static void place_run(int kind, const Slice *slice, int row, int run, uint8_t *tile) {
    int lane = tile_run_lane(row, run * 8);
    int step = run / 2;
    int count = tile_run_entries(kind);
    for (int entry = step * count; entry < (step + 1) * count; entry++) {
        int index = slice->indices[(run - step) * count + entry];
        tile[tile_plane_word(lane, entry * 8) * 4 + entry % 4] = (uint8_t)index;
        for (int bit = 0; index >> (8 + bit) != 0; bit++) {
            *half_at(kind, tile, tile_index_half(kind, entry, bit), lane) |=
                (uint16_t)((index >> (8 + bit) & 1) << tile_index_bit(entry));
        }
    }
    uint32_t signs = slice->signs[run];
    if (tile_has_sign_plane(kind)) {
        signs = (signs | signs << 12) & 0x000f000f;
        signs = (signs | signs << 6) & 0x03030303;
        signs = (signs | signs << 3) & 0x11111111;
        *signs_at(kind, tile, lane, step / 4) ^= signs << step % 4;
    } else if (tile_format(kind).signs == TILE_SIGNS_RUN) {
        *half_at(kind, tile, tile_run_signs_half(kind), lane) |= (uint16_t)((signs & 1) << step);
    }
}

static void place_grid_multipliers(int kind, const Slice *slice, int row, uint8_t *tile) {
    int signs = tile_format(kind).signs;
    int own_groups = tile_own_groups(kind);
    for (int group = 0; group < 4 * own_groups; group++) {
        int lane = tile_lane(row, 0) + group / own_groups;
        int bit = tile_multiplier_bit(kind, group % own_groups, row / 8, 0);
        int half = bit / 16 - (signs == TILE_SIGNS_EVEN);
        uint32_t nibble = (uint32_t)slice->multipliers[group] / 2;
        nibble |= signs == TILE_SIGNS_GROUP ? slice->signs[(size_t)group * 4] & 8 : 0;
        if (half < 0) {
            *signs_at(kind, tile, lane, bit / 4) ^= nibble << 28;
        } else {
            *half_at(kind, tile, half, lane) |= (uint16_t)(nibble << bit % 16);
        }
    }
}

// ---- Whole rows ----

static void place_codes(int kind, const Slice *slice, int row, uint8_t *tile) {
    TileFormat format = tile_format(kind);
    Quads quads;
    gather_quads(kind, slice->codes, &quads);
    place_plane(kind, &quads, 0, format.low_bits, row, (uint32_t *)tile);
    place_plane(kind, &quads, format.low_bits, format.high_bits, row,
                (uint32_t *)(tile + tile_high_plane_at(kind)));
    if (format.multiplier_bits > 0) {
        place_multipliers(kind, slice, row, tile);
    }
}

static void place_slice(int kind, const Slice *slice, int row, uint8_t *tile) {
    TileFormat format = tile_format(kind);
    if (format.has_grid) {
        for (int run = 0; run < TILE_COLUMNS / 8; run++) {
            place_run(kind, slice, row, run, tile);
        }
        place_grid_multipliers(kind, slice, row, tile);
    } else {
        place_codes(kind, slice, row, tile);
    }
    for (int span = 0; span * format.span_size < TILE_COLUMNS; span++) {
        uint8_t *scales = tile + tile_scales_at(kind, row % 8, span * format.span_size);
        if (format.has_exponents) {
            scales[row / 8] = (uint8_t)slice->scales[span];
        } else {
            ((uint16_t *)scales)[row / 8] = slice->scales[span];
        }
        if (format.has_offset) {
            ((uint16_t *)scales)[2 + row / 8] = slice->offsets[span];
        }
    }
}

void repack_strip(const Weights *weights, const int32_t *row_order, const DeviceMatrix *matrix, int strip,
                  uint8_t *tiles) {
    int kind = matrix->kind;
    int row_count = min_int(TILE_ROWS, weights->rows - strip * TILE_ROWS);
    memset(tiles, 0, (size_t)matrix->tile_columns * (size_t)matrix->tile_bytes);
    for (int row = 0; row < row_count; row++) {
        int source = row_order != NULL ? row_order[strip * TILE_ROWS + row] : strip * TILE_ROWS + row;
        for (int index = 0; index < matrix->tile_columns; index++) {
            uint8_t *tile = tiles + (size_t)index * (size_t)matrix->tile_bytes;
            if (tile_is_float(kind)) {
                int column = index * TILE_COLUMNS;
                size_t first = (size_t)source * (size_t)weights->columns + (size_t)column;
                const uint8_t *values = (const uint8_t *)weights->data + weight_bytes(weights->type, first);
                place_floats(kind, values, min_int(TILE_COLUMNS, weights->columns - column), row, tile);
            } else {
                Slice slice;
                weights_split(weights, source, index, &slice);
                place_slice(kind, &slice, row, tile);
            }
        }
    }
}
