// The feed of prompt rows on Hopper: the copy engine brings each stage, and four warps multiply as one.
//
// No panel waits for another. Each decodes its next weights while the others keep the tensor cores busy, and
// the last warp to leave a stage asks for the one that replaces it.
#pragma once

#include "backend/gpu/cuda/hopper.cuh"
#include "backend/gpu/cuda/prompt_source.cuh"

struct PromptFeed {
    struct Memory {
        uint64_t arrivals[PROMPT_STAGES]; // a barrier each, whose phase turns when a stage has landed
        uint32_t departures[PROMPT_STAGES];
    };

    PromptSource source;
    int row_count;
    Place place;
    Memory *memory;
    uint64_t current;

    FUNCTION static uint32_t slot(int stage) {
        return shared_address(launch_memory()) + uint32_t(stage) % PROMPT_STAGES * PROMPT_STAGE_BYTES;
    }

    FUNCTION uint32_t arrival(int stage) const {
        return shared_address(&memory->arrivals[uint32_t(stage) % PROMPT_STAGES]);
    }

    FUNCTION void request(int stage) const {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %3;"
                     "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2], %3, [%0];"
                     :
                     : "r"(arrival(stage)), "r"(slot(stage)), "l"(source.stage_start(stage)),
                       "n"(int(PROMPT_STAGE_BYTES))
                     : "memory");
    }

    FUNCTION void start(Memory *own_memory) {
        memory = own_memory;
        for (int stage = 0; stage < min(int(PROMPT_STAGES), source.stage_count()) && place.thread == 0;
             stage++) {
            memory->departures[stage] = 0;
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async;" ::"r"(arrival(stage))
                         : "memory");
            request(stage);
        }
        group_barrier();
    }

    FUNCTION void enter(int stage) {
        asm volatile("{ .reg .pred landed;"
                     "again: mbarrier.try_wait.parity.shared::cta.b64 landed, [%0], %1;"
                     "@!landed bra again; }"
                     :
                     : "r"(arrival(stage)), "r"(uint32_t(stage) / PROMPT_STAGES % 2)
                     : "memory");
        current = describe_operand(slot(stage), PROMPT_BLOCK_ROWS, 8);
    }

    FUNCTION void multiply(Floats4 (&sums)[16], Words4 (&weights)[4], int first_step) const {
        multiply_together(sums, weights, [&] {
            UNROLL for (int step = 0; step < 4; step++) {
                multiply_128_bf16(sums, weights[step], current + (first_step + step) * 2 * PROMPT_BLOCK_ROWS);
            }
        });
    }

    FUNCTION void leave(int stage) const {
        uint32_t last = place.threads / LANES - 1;
        if (lane_of(place) == 0 && stage + PROMPT_STAGES < source.stage_count() &&
            atomicInc(&memory->departures[uint32_t(stage) % PROMPT_STAGES], last) == last) {
            request(stage + PROMPT_STAGES);
        }
        warp_barrier();
    }
};
