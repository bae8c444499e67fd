// Brings a block of prompt rows through threadgroup memory, stage by stage, and multiplies weights by it.
// This is the feed for every card but Hopper; prompt_feed_hopper.cuh has the same members.
#pragma once

#include "backend/gpu/cuda/prompt_source.cuh"

struct PromptFeed {
    static constexpr int STAGE_VECTORS = PROMPT_STAGE_BYTES / sizeof(Words4);

    struct Memory {};

    PromptSource source;
    int row_count;
    Place place;
    const Words4 *current;

    FUNCTION static Words4 *slot(int stage) {
        return (Words4 *)launch_memory() + stage % PROMPT_STAGES * STAGE_VECTORS;
    }

    FUNCTION void request(int stage) const {
        for (int at = place.thread; at < STAGE_VECTORS && stage < source.stage_count(); at += place.threads) {
            copy_start(slot(stage) + at, source.stage_start(stage) + at);
        }
        copies_close_batch();
    }

    FUNCTION void start(Memory *) {
        for (int stage = 0; stage < PROMPT_STAGES - 1; stage++) {
            request(stage);
        }
    }

    FUNCTION void enter(int stage) {
        copies_await<PROMPT_STAGES - 2>();
        group_barrier();
        request(stage + PROMPT_STAGES - 1);
        current = slot(stage);
    }

    // Four steps of the stage, from `first_step` on.
    FUNCTION void multiply(Floats4 (&sums)[PROMPT_BLOCK_ROWS / 8], const Words4 (&weights)[4],
                           int first_step) const {
        UNROLL for (int row = 0; row < PROMPT_BLOCK_ROWS; row += LANES) {
            if (row >= row_count) {
                break;
            }
            UNROLL for (int step = 0; step < 4; step++) {
                const Words4 *rows =
                    current + (first_step + step) * 2 * PROMPT_BLOCK_ROWS + row + lane_of(place);
                Words4 low = load_matrices(rows);
                Words4 high = load_matrices(rows + PROMPT_BLOCK_ROWS);
                UNROLL for (int at = 0; at < 4; at++) {
                    multiply_bf16(sums[row / 8 + at], weights[step], low[at], high[at]);
                }
            }
        }
    }

    FUNCTION void leave(int) const {
    }
};
