// The products of page_products.cuh with an f16 page, which Hopper's tensor cores read where it lies.
#pragma once

#include "backend/gpu/cuda/hopper.cuh"

template <int SIZE>
struct HopperPage {
    static constexpr int WARPS = 4;
    static constexpr bool IS_INT8 = false;

    // Shows this thread's copies to the tensor cores.
    FUNCTION static void land() {
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }

    FUNCTION static void find_scores(Floats4 (&scores)[4], Words4 (&queries)[SIZE / 16], const Words4 *page,
                                     int) {
        uint64_t keys = describe_operand(shared_address(page), CACHE_PAGE_TOKENS, 8);
        multiply_together(scores, queries, [&] {
            UNROLL for (int step = 0; step < SIZE / 16; step++) {
                multiply_32_f16(scores, queries[step], keys + step * 2 * CACHE_PAGE_TOKENS);
            }
        });
    }

    FUNCTION static void add_values(Floats4 (&sums)[SIZE / 8], Words4 (&weights)[2], const Words4 *page,
                                    int) {
        uint64_t values =
            describe_operand(shared_address(page + SIZE / 8 * CACHE_PAGE_TOKENS), 8, CACHE_PAGE_TOKENS);
        multiply_together(sums, weights, [&] {
            UNROLL for (int step = 0; step < 2; step++) {
                UNROLL for (int slab = 0; slab < SIZE / 8; slab += 8) {
                    multiply_64_f16_transposed(sums + slab, weights[step],
                                               values + slab * CACHE_PAGE_TOKENS + step * 16);
                }
            }
        });
    }
};
