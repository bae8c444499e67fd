#include "backend/cpu/grid_blocks.h"

#include <string.h>

enum {
    CHUNKS = SLICE_SIZE / 32,
    MOST_WORDS = 27, // IQ3_S's
};

// One lane's words, with room before them for the one that is not always stored.
typedef struct Lane {
    GridLayout layout;
    uint32_t room[1 + MOST_WORDS];
} Lane;

static uint32_t *word_at(Lane *lane, int index) {
    return &lane->room[1 + index];
}

void grid_copy_entries(const WeightGrid *grid, uint16_t *entries) {
    for (int index = 0; index < 1 << grid->index_bits; index++) {
        int entry = grid->entries[index];
        entries[index] = (uint16_t)((entry & 0xf00f) | (entry & 0x00f0) << 4 | (entry >> 4 & 0x00f0));
    }
}

// The first entry of a pair, and how many later the second is.
static int pair_distance(const WeightGrid *grid) {
    return grid->width == 4 ? 4 : 2;
}

static int pair_entry(const WeightGrid *grid, int pair) {
    return 2 * pair - (pair & (pair_distance(grid) - 1));
}

static uint32_t *high_word(Lane *lane, const WeightGrid *grid, int bit, int pair) {
    return word_at(lane, lane->layout.high_bits + (bit - 8) * pair_distance(grid) / 2 + pair / 16);
}

// ---- Packing ----

static void pack_indices(const WeightGrid *grid, const Slice *slice, Lane *lane) {
    for (int pair = 0; pair < CHUNKS * pair_distance(grid); pair++) {
        const uint16_t *first = &slice->indices[pair_entry(grid, pair)];
        uint32_t both = first[0] | (uint32_t)first[pair_distance(grid)] << 16;
        *word_at(lane, lane->layout.indices + pair / 2) |= (both & 0x00ff00ff) << pair % 2 * 8;
        for (int bit = 8; bit < grid->index_bits; bit++) {
            *high_word(lane, grid, bit, pair) |= (both >> bit & 0x00010001) << pair % 16;
        }
    }
}

static void pack_signs(Signs kind, const uint8_t *runs, int chunk, Lane *lane) {
    uint32_t plane = 0;
    for (int quad = 0; quad < 8; quad++) {
        uint32_t four = runs[quad / 2] >> quad % 2 * 4 & 15;
        plane |= (four * 0x00204081 & 0x01010101) << quad;
    }
    uint32_t *multipliers = word_at(lane, lane->layout.multipliers);
    if (kind == SIGNS_GROUP) {
        *multipliers |= (plane & 8) << grid_multiplier_bit(chunk);
    } else if (kind == SIGNS_RUN) {
        *word_at(lane, lane->layout.signs) |= (plane & GRID_RUN_BITS) << grid_run_bit(chunk);
    } else {
        uint32_t parities = kind == SIGNS_EVEN ? *multipliers >> grid_run_bit(chunk) & GRID_RUN_BITS : 0;
        *word_at(lane, lane->layout.signs + chunk) = plane ^ parities << GRID_LAST_SIGNS;
    }
}

void grid_pack(const WeightFormat *format, const Slice *slice, uint8_t *words, size_t stride) {
    Lane lane = {.layout = grid_layout(format)};
    for (int group = 0; group * format->group_size < SLICE_SIZE; group++) {
        uint32_t nibble = (uint32_t)slice->multipliers[group] / 2;
        *word_at(&lane, lane.layout.multipliers + group / 8) |= nibble << grid_multiplier_bit(group);
    }
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        pack_signs(format->grid.signs, &slice->signs[(size_t)chunk * 4], chunk, &lane);
    }
    pack_indices(&format->grid, slice, &lane);
    for (int index = 0; index < lane.layout.word_count; index++, words += stride) {
        memcpy(words, word_at(&lane, index), sizeof(uint32_t));
    }
}

// ---- Reading back ----

static void unpack_indices(const WeightGrid *grid, Lane *lane, Slice *slice) {
    for (int pair = 0; pair < CHUNKS * pair_distance(grid); pair++) {
        uint32_t both = *word_at(lane, lane->layout.indices + pair / 2) >> pair % 2 * 8 & 0x00ff00ff;
        for (int bit = 8; bit < grid->index_bits; bit++) {
            both |= (*high_word(lane, grid, bit, pair) >> pair % 16 & 0x00010001) << bit;
        }
        uint16_t *first = &slice->indices[pair_entry(grid, pair)];
        first[0] = (uint16_t)both;
        first[pair_distance(grid)] = (uint16_t)(both >> 16);
    }
}

// Puts a parity back among the multipliers.
static uint8_t unpack_signs(Signs kind, int chunk, int run, Lane *lane) {
    uint32_t *multipliers = word_at(lane, lane->layout.multipliers);
    int run_bit = grid_run_bit(chunk) + 2 * run;
    if (kind == SIGNS_GROUP) {
        return *multipliers >> grid_multiplier_bit(chunk) & 8 ? 0xff : 0;
    }
    if (kind == SIGNS_RUN) {
        return *word_at(lane, lane->layout.signs) >> run_bit & 1 ? 0xff : 0;
    }
    uint32_t plane = *word_at(lane, lane->layout.signs + chunk) >> 2 * run;
    uint32_t signs = 0;
    for (int at = 0; at < 8; at++) {
        signs |= (plane >> (at % 4 * 8 + at / 4) & 1) << at;
    }
    uint32_t parity = kind == SIGNS_EVEN ? (uint32_t)__builtin_parity(signs) : 0;
    *multipliers |= parity << run_bit;
    return (uint8_t)(signs ^ parity << 7);
}

void grid_unpack(const WeightFormat *format, const uint8_t *words, size_t stride, Slice *slice) {
    Lane lane = {.layout = grid_layout(format)};
    for (int index = 0; index < lane.layout.word_count; index++, words += stride) {
        memcpy(word_at(&lane, index), words, sizeof(uint32_t));
    }
    unpack_indices(&format->grid, &lane, slice);
    for (int run = 0; run < 4 * CHUNKS; run++) {
        slice->signs[run] = unpack_signs(format->grid.signs, run / 4, run % 4, &lane);
    }
    for (int group = 0; group * format->group_size < SLICE_SIZE; group++) {
        uint32_t nibble = *word_at(&lane, lane.layout.multipliers + group / 8) >> grid_multiplier_bit(group);
        slice->multipliers[group] = (int8_t)(2 * (nibble & ((1U << format->multiplier_bits) - 1)) + 1);
    }
}
