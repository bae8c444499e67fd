// A warp's two products with a page in threadgroup memory: its 16 queries with the keys, and its weights with
// the values. The queries are left operands, and `scores` has a block for each 8 tokens.
#pragma once

#include "backend/gpu/kernels/common.inc"

template <int SIZE>
struct HalfPage {
    static constexpr int WARPS = 1; // that must call these together
    static constexpr bool IS_INT8 = false;

    FUNCTION static void land() {
    }

    FUNCTION static void find_scores(Floats4 (&scores)[4], const Words4 (&queries)[SIZE / 16],
                                     const Words4 *page, int lane) {
        const Words4 *own = page + lane / 8 % 2 * CACHE_PAGE_TOKENS + lane / 16 * 8 + lane % 8;
        UNROLL for (int at = 0; at < SIZE / 8; at++) {
            Words4 keys = load_matrices(own + at / 2 * 2 * CACHE_PAGE_TOKENS + at % 2 * 16);
            multiply_f16(scores[at % 2 * 2], queries[at / 2], keys[0], keys[1]);
            multiply_f16(scores[at % 2 * 2 + 1], queries[at / 2], keys[2], keys[3]);
        }
    }

    FUNCTION static void add_values(Floats4 (&sums)[SIZE / 8], const Words4 (&weights)[2], const Words4 *page,
                                    int lane) {
        const Words4 *own = page + (SIZE / 8 + lane / 16) * CACHE_PAGE_TOKENS + lane % 16;
        UNROLL for (int step = 0; step < 2; step++) {
            UNROLL for (int slab = 0; slab < SIZE / 8; slab += 2) {
                Words4 values = load_matrices_transposed(own + slab * CACHE_PAGE_TOKENS + step * 16);
                multiply_f16(sums[slab], weights[step], values[0], values[1]);
                multiply_f16(sums[slab + 1], weights[step], values[2], values[3]);
            }
        }
    }
};

// Codes become f16s in registers. layout.h orders them so that they load as matrices of byte pairs.
template <int SIZE>
struct Int8Page {
    static constexpr int WARPS = 1;
    static constexpr bool IS_INT8 = true;

    FUNCTION static void land() {
    }

    // Bytes `first` and `first + 2` of the word, over 128. A byte under the top of 1024.0 is 1024 + the byte.
    FUNCTION static uint32_t widen_codes(uint32_t word, int first) {
        constexpr uint32_t ONE_OVER_128 = 0x20002000;
        constexpr uint32_t MINUS_NINE = 0xc880c880;
        return f16_pair_fma(pick_bytes(word, 0x64, 0x4240 + first * 0x0101), ONE_OVER_128, MINUS_NINE);
    }

    // Of a lane's two tokens in a block of 8, and times 128.
    FUNCTION static Floats2 scales_of(const Words4 *page, int sheet, int block, int lane) {
        const uint8_t *start = (const uint8_t *)page + int8_scale_at(SIZE, sheet, block * 8 + lane % 4 * 2);
        Floats2 scales = *(const Floats2 *)start;
        return {scales[0] * 128.0F, scales[1] * 128.0F};
    }

    FUNCTION static void find_scores(Floats4 (&scores)[4], const Words4 (&queries)[SIZE / 16],
                                     const Words4 *page, int lane) {
        UNROLL for (int step = 0; step < SIZE / 16; step++) {
            Words4 codes = load_matrices(page + step * CACHE_PAGE_TOKENS + lane);
            UNROLL for (int block = 0; block < 4; block++) {
                multiply_f16(scores[block], queries[step], widen_codes(codes[block], 0),
                             widen_codes(codes[block], 1));
            }
        }
        UNROLL for (int at = 0; at < 16; at++) {
            scores[at / 4][at % 4] *= scales_of(page, 0, at / 4, lane)[at % 2];
        }
    }

    FUNCTION static void add_values(Floats4 (&sums)[SIZE / 8], const Words4 (&weights)[2], const Words4 *page,
                                    int lane) {
        constexpr uint32_t MINUS_ZERO = 0x80008000;
        uint32_t scales[4];
        UNROLL for (int block = 0; block < 4; block++) {
            Floats2 pair = scales_of(page, 1, block, lane);
            scales[block] = f16_pair(pair[0], pair[1]);
        }
        UNROLL for (int slab = 0; slab < SIZE / 8; slab += 2) {
            Words4 codes = load_matrices_transposed(page + (SIZE / 16 + slab / 2) * CACHE_PAGE_TOKENS + lane);
            UNROLL for (int at = 0; at < 4; at++) {
                auto values = [&](int block) {
                    return f16_pair_fma(widen_codes(codes[block], at % 2), scales[block], MINUS_ZERO);
                };
                multiply_f16(sums[slab + at % 2], weights[at / 2], values(at / 2 * 2),
                             values(at / 2 * 2 + 1));
            }
        }
    }
};
