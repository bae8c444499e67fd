// Brings a block of prompt rows through threadgroup memory, stage by stage, and multiplies weights by it.
// This is the feed for every card but Hopper; prompt_feed_hopper.cuh has the same members.
#pragma once

#include "backend/gpu/cuda/prompt_source.cuh"
#include "backend/gpu/cuda/together.cuh"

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
        if (stage < source.stage_count()) {
            copy_together<STAGE_VECTORS>(slot(stage), source.stage_start(stage), place);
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
        int lane = lane_of(place);
        const Words4 *own = current + lane / 8 % 2 * PROMPT_BLOCK_ROWS + lane / 16 * 8 + lane % 8;
        UNROLL for (int row = 0; row < PROMPT_BLOCK_ROWS; row += LANES) {
            if (row >= row_count) {
                break;
            }
            UNROLL for (int at = 0; at < 8; at++) {
                int first = row + at % 2 * 16;
                Words4 rows = load_matrices(own + (first_step + at / 2) * 2 * PROMPT_BLOCK_ROWS + first);
                multiply_bf16(sums[first / 8], weights[at / 2], rows[0], rows[1]);
                multiply_bf16(sums[first / 8 + 1], weights[at / 2], rows[2], rows[3]);
            }
        }
    }

    FUNCTION void leave(int) const {
    }
};
