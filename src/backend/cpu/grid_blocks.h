// How a panel keeps the weights of a type that has a grid, in no more bits than the file.
//
// A block is the lanes' 16-bit scales, and then [word][lane] 32 bits:
//
//     multipliers   a nibble a group, without the lowest bit. Where a group has one sign, that is bit 3
//     high bits     for each bit of an index beyond the eighth: bit n and bit 16 + n belong to pair n
//     signs         a word a chunk, as a plane 1 bit wide (see panels.h). Or one word, with a bit a run
//     indices       their low bytes: bytes n % 2 and n % 2 + 2 of word n / 2 belong to pair n
//
// A pair is two entries that lie 16 columns apart in one chunk, and so share the words of a plane of 4 bits.
// Where a run's signs are even, the first word of multipliers is not stored: each of its bits is the parity
// of a run, whose last sign is flipped if need be.
//
// Kernels expand such a block to one of panels.h, with 4-bit codes and a table, just before they use it.
#pragma once

#include "weights/types.h"

// Where each part starts among the words, and their count.
typedef struct GridLayout {
    int multipliers; // -1 if the first word is not stored
    int high_bits;
    int signs;
    int indices;
    int word_count;
} GridLayout;

static inline GridLayout grid_layout(const WeightFormat *format) {
    const WeightGrid *grid = &format->grid;
    GridLayout layout = {.multipliers = grid->signs == SIGNS_EVEN ? -1 : 0};
    layout.high_bits = layout.multipliers + (format->group_size == 16 ? 2 : 1);
    layout.signs = layout.high_bits + (grid->index_bits - 8) * (grid->width == 4 ? 2 : 1);
    layout.indices = layout.signs + (grid->signs == SIGNS_GROUP ? 0 : grid->signs == SIGNS_RUN ? 1 : 8);
    layout.word_count = layout.indices + (grid->width == 4 ? 16 : 8);
    return layout;
}

// Where a group's nibble starts in its word. Two groups that a kernel takes together are a byte apart.
static inline int grid_multiplier_bit(int group) {
    return group % 2 * 8 + group / 2 % 2 * 4 + group / 4 % 2 * 16;
}

// In a word with a bit a run, the chunk's run r is at this bit plus 2 r: as its last sign is in its byte.
static inline int grid_run_bit(int chunk) {
    return chunk / 2 * 8 + chunk % 2;
}

enum {
    GRID_RUN_BITS = 0x55,
    GRID_LAST_SIGNS = 25, // the bit of a chunk's word that has the first run's last sign
};

// Copies the grid's entries with their middle nibbles swapped, as kernels look them up.
void grid_copy_entries(const WeightGrid *grid, uint16_t *entries);

// Both take one lane's words, each `stride` bytes after the last, and leave the scale to the caller.
void grid_pack(const WeightFormat *format, const Slice *slice, uint8_t *words, size_t stride);
void grid_unpack(const WeightFormat *format, const uint8_t *words, size_t stride, Slice *slice);
