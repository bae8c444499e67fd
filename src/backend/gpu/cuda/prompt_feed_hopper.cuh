// The feed of prompt rows on Hopper: the copy engine brings each stage, and four warps multiply as one.
//
// No panel waits for another. Each decodes its next weights while the others keep the tensor cores busy, and
// the last warp to leave a stage asks for the one that replaces it.
#pragma once

#include "backend/gpu/cuda/instructions.cuh"
#include "backend/gpu/cuda/prompt_source.cuh"

#define SUMS_4(n) "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
#define SUMS_16(n) SUMS_4(n), SUMS_4(n + 1), SUMS_4(n + 2), SUMS_4(n + 3)
#define SUMS_64 SUMS_16(0), SUMS_16(4), SUMS_16(8), SUMS_16(12)

// sums (64 by 128) += weights (64 by 16, over four warps) * the 128 rows that `rows` describes.
FUNCTION void multiply_panel(Floats4 (&sums)[16], Words4 weights, uint64_t rows) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 "
                 "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, "
                 "%18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, "
                 "%35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, "
                 "%52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
                 "{%64, %65, %66, %67}, %68, 1, 1, 1, 0;"
                 : SUMS_64
                 : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "l"(rows));
}

struct PromptFeed {
    // In units of 16 bytes: from an 8 by 8 matrix to that of the next columns, and to that of the next rows.
    static constexpr uint64_t MATRIX_STRIDES = uint64_t(PROMPT_BLOCK_ROWS) << 16 | uint64_t(8) << 32;

    struct Memory {
        uint64_t arrivals[PROMPT_STAGES]; // a barrier each, whose phase turns when a stage has landed
        uint32_t departures[PROMPT_STAGES];
    };

    PromptSource source;
    int row_count;
    Place place;
    Memory *memory;
    uint32_t current;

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
        current = slot(stage) / 16;
    }

    FUNCTION void multiply(Floats4 (&sums)[16], Words4 (&weights)[4], int first_step) const {
        // The compiler must finish the weights before the fence.
        UNROLL for (int at = 0; at < 16; at++) {
            asm volatile("" : "+r"(weights[at / 4][at % 4]));
        }
        asm volatile("wgmma.fence.sync.aligned;" : SUMS_64::"memory");
        UNROLL for (int step = 0; step < 4; step++) {
            uint32_t rows = current + (first_step + step) * 2 * PROMPT_BLOCK_ROWS;
            multiply_panel(sums, weights[step], MATRIX_STRIDES | rows);
        }
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : SUMS_64::"memory");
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
