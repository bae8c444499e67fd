// A block of prompt rows in device memory, as a sequence of stages. If the rows have remainders, each tile of
// weights takes two turns: one with the rows and one with their remainders.
#pragma once

#include "backend/gpu/kernels/common.inc"

enum {
    TILE_STAGES = TILE_COLUMNS / PROMPT_STAGE_COLUMNS
};

struct PromptSource {
    const DeviceRows *rows;
    size_t start;

    FUNCTION int stage_count() const {
        return rows->stride / PROMPT_STAGE_COLUMNS * (rows->remainders ? 2 : 1);
    }

    FUNCTION int tile_of(int turn) const {
        return rows->remainders ? turn / 2 : turn;
    }

    FUNCTION const Words4 *stage_start(int stage) const {
        int turn = stage / TILE_STAGES;
        const uint16_t *values =
            rows->remainders && turn % 2 ? rows->remainders : (const uint16_t *)rows->data;
        int column = tile_of(turn) * TILE_COLUMNS + stage % TILE_STAGES * PROMPT_STAGE_COLUMNS;
        return (const Words4 *)(values + start + column * PROMPT_BLOCK_ROWS);
    }
};
