// Expands a block that has a grid into one with 4-bit codes. backend/cpu/grid_blocks.h has the layout.
#pragma once

#include "backend/cpu/grid_blocks.h"
#include "backend/cpu/vector/blocks.h"

typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));

enum {
    HEAD_ROOM = 5 // vectors, for the scales and multipliers
};

// Room for the block, which is placed so that its codes are aligned.
typedef struct Expanded {
    Words words[HEAD_ROOM + LONG_SPAN / 8];
} Expanded;

INLINE Words grid_word(const uint8_t *block, int index) {
    return load_words(block + sizeof(Halves) + (size_t)index * sizeof(Words));
}

// A chunk's plane of signs. Its runs' parities join the multipliers.
INLINE Words expand_signs(const uint8_t *block, int first_word, Signs kind, int chunk, Words *multipliers) {
    if (kind == SIGNS_GROUP) {
        return (Words)((Ints)(*multipliers << (28 - grid_multiplier_bit(chunk))) >> 31);
    }
    if (kind == SIGNS_RUN) {
        return (grid_word(block, first_word) >> grid_run_bit(chunk) & GRID_RUN_BITS) * 0x03030303;
    }
    Words signs = grid_word(block, first_word + chunk);
    if (kind == SIGNS_EVEN) {
        Words parities = signs ^ signs >> 16;
        parities ^= parities >> 8;
        parities = (parities ^ parities >> 1) & GRID_RUN_BITS;
        *multipliers |= parities << grid_run_bit(chunk);
        signs ^= parities << GRID_LAST_SIGNS;
    }
    return signs;
}

// A pair's entries, the first in the low nibbles of the bytes and the second in the high.
INLINE Words expand_pair(const uint8_t *block, GridLayout layout, const uint16_t *entries, int width,
                         int index_bits, unsigned pair) {
    Words indices = grid_word(block, layout.indices + (int)pair / 2) >> pair % 2 * 8 & 0x00ff00ff;
    UNROLLED
    for (int bit = 8; bit < index_bits; bit++) {
        Words high = grid_word(block, layout.high_bits + (bit - 8) * (8 / width) + (int)pair / 16);
        indices |= high >> pair % 16 << bit & 0x00010001U << bit;
    }
    Words both = look_up_entries(indices, entries, index_bits);
    Words crossing = (both ^ both >> 12) & 0xf0f0;
    return both ^ crossing ^ crossing << 12;
}

// Returns the first word of multipliers.
INLINE Words expand_codes(const uint8_t *restrict block, const Panels *restrict matrix,
                          const uint16_t *restrict entries, int width, int index_bits,
                          Words *restrict codes) {
    GridLayout layout = grid_layout(matrix->format);
    Words multipliers = layout.multipliers == 0 ? grid_word(block, 0) : (Words){0};
    ROLLED
    for (int chunk = 0; chunk < LONG_SPAN / CHUNK_SIZE; chunk++, codes += 4) {
        Words signs = expand_signs(block, layout.signs, matrix->format->grid.signs, chunk, &multipliers);
        Words both = {0};
        UNROLLED
        for (int word = 0; word < 4; word++) {
            if (word * 4 % width == 0) {
                unsigned pair = (unsigned)(chunk * (16 / width) + word * 4 / width);
                both = expand_pair(block, layout, entries, width, index_bits, pair);
            }
            Words magnitudes = width == 4 ? both : both >> word % 2 * 2 & 0x33333333;
            codes[word] = magnitudes | (signs << (3 - word) & 0x88888888);
        }
    }
    return multipliers;
}

static Words expand_any_codes(const uint8_t *block, const Panels *matrix, Words *codes) {
    const uint16_t *entries = panels_entries(matrix);
    const WeightGrid *grid = &matrix->format->grid;
    if (grid->width == 4) {
        return grid->index_bits == 8 ? expand_codes(block, matrix, entries, 4, 8, codes)
                                     : expand_codes(block, matrix, entries, 4, 9, codes);
    }
    switch (grid->index_bits) {
    case 8:
        return expand_codes(block, matrix, entries, 8, 8, codes);
    case 9:
        return expand_codes(block, matrix, entries, 8, 9, codes);
    case 10:
        return expand_codes(block, matrix, entries, 8, 10, codes);
    default:
        return expand_codes(block, matrix, entries, 8, 11, codes);
    }
}

// Returns the new block, which lies in `room`.
__attribute__((noinline)) static const uint8_t *expand_block(const uint8_t *block, const Panels *matrix,
                                                             Expanded *room) {
    for (size_t line = 0; line < matrix->block_stride; line += 64) {
        prefetch(block + 4 * matrix->block_stride + line, 64);
    }
    const WeightFormat *format = matrix->format;
    int pair_count = format->group_size == 16 ? 8 : 4;
    uint8_t *head =
        (uint8_t *)room->words + HEAD_ROOM * sizeof(Words) - (size_t)(1 + pair_count) * sizeof(Halves);
    memcpy(head, block, sizeof(Halves));
    Words multipliers = expand_any_codes(block, matrix, room->words + HEAD_ROOM);
    uint32_t mask = 0x0101 * ((1U << format->multiplier_bits) - 1);
    for (int pair = 0; pair < pair_count; pair++) {
        multipliers = pair == 4 ? grid_word(block, grid_layout(format).multipliers + 1) : multipliers;
        Words odd = (multipliers >> grid_multiplier_bit(2 * pair) & mask) << 1 | 0x0101;
        Halves bytes = __builtin_convertvector(odd, Halves);
        memcpy(head + (size_t)(1 + pair) * sizeof bytes, &bytes, sizeof bytes);
    }
    return head;
}
