#include "backend/gpu/repack.h"

#include "base/numbers.h"

_Static_assert((int)SLICE_SIZE == (int)TILE_COLUMNS, "a slice is one row of a tile");

static bool kind_suits(TileFormat tile, WeightType type) {
    const WeightFormat *format = weight_format(type);
    if (format->code_bits == 0) {
        return tile.low_bits == format->block_bytes * 8 && tile.is_bf16 == (type == WEIGHT_BF16);
    }
    return tile.low_bits + tile.high_bits == format->code_bits &&
           tile.has_table == (format->levels != NULL) &&
           tile.zero_code == (tile.has_table ? TILE_LEVEL_BIAS : format->zero_code) &&
           tile.group_size == format->group_size && tile.multiplier_bits == format->multiplier_bits &&
           tile.span_size == format->span_size && tile.has_offset == format->has_offset &&
           tile.is_bf16 == format->scales_are_bf16;
}

bool repack_describe(const Weights *weights, DeviceMatrix *matrix, Error *error) {
    const WeightFormat *format = weight_format(weights->type);
    int kind = 0;
    while (kind < TILE_KIND_COUNT && !kind_suits(tile_format(kind), weights->type)) {
        kind++;
    }
    if (kind == TILE_KIND_COUNT) {
        return error_set(error, ERROR_UNSUPPORTED, "%s weights do not run on a GPU", format->name);
    }
    *matrix = (DeviceMatrix){
        .kind = kind,
        .rows = weights->rows,
        .tile_columns = divide_up(weights->columns, TILE_COLUMNS),
        .tile_bytes = tile_bytes(kind),
    };
    for (int code = 0; code < 16 && format->levels != NULL; code++) {
        matrix->levels[code / 4] |= (uint32_t)(format->levels[code] + TILE_LEVEL_BIAS) << code % 4 * 8;
    }
    return true;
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

static void place_slice(int kind, const Slice *slice, int row, uint8_t *tile) {
    TileFormat format = tile_format(kind);
    Quads quads;
    gather_quads(kind, slice->codes, &quads);
    uint8_t *high_plane = tile + (size_t)format.low_bits * TILE_PLANE_BYTES;
    place_plane(kind, &quads, 0, format.low_bits, row, (uint32_t *)tile);
    place_plane(kind, &quads, format.low_bits, format.high_bits, row, (uint32_t *)high_plane);
    if (format.multiplier_bits > 0) {
        place_multipliers(kind, slice, row, tile);
    }
    for (int span = 0; span * format.span_size < TILE_COLUMNS; span++) {
        uint32_t *words = (uint32_t *)(tile + tile_scales_at(kind, row % 8, span * format.span_size));
        words[0] |= (uint32_t)slice->scales[span] << row / 8 * 16;
        if (format.has_offset) {
            words[1] |= (uint32_t)slice->offsets[span] << row / 8 * 16;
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
