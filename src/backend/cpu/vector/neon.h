// NEON with the dot product instructions, and with the matrix instructions where the build has them.
#pragma once

#include <arm_neon.h>

enum {
    LANES = 4,
    TILE_ROWS = 8,
    FLOAT_TILE_ROWS = 8,
    TILE_QUERIES = 8,
};

#include "backend/cpu/vector/lanes.h"

INLINE Floats splat(float value) {
    return (Floats)vdupq_n_f32(value);
}

INLINE Floats fused(Floats first, Floats second, Floats addend) {
    return (Floats)vfmaq_f32((float32x4_t)addend, (float32x4_t)first, (float32x4_t)second);
}

INLINE Floats larger(Floats value, Floats known) {
    return choose(value > known, value, known);
}

INLINE float add_lanes(Floats values) {
    return vaddvq_f32((float32x4_t)values);
}

INLINE float largest_lane(Floats values) {
    return vmaxvq_f32((float32x4_t)values);
}

INLINE int32_t largest_int_lane(Ints values) {
    return vmaxvq_s32((int32x4_t)values);
}

INLINE int32_t add_int_lanes(Ints values) {
    return vaddvq_s32((int32x4_t)values);
}

INLINE Ints round_to_ints(Floats values) {
    return (Ints)vcvtnq_s32_f32((float32x4_t)values);
}

INLINE Floats load_f16(const void *halves) {
    return (Floats)vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(halves)));
}

INLINE Floats load_bf16(const void *halves) {
    return (Floats)vshll_n_u16(vreinterpret_u16_u8(vld1_u8(halves)), 16);
}

INLINE Ints load_bytes(const void *bytes) {
    return (Ints)vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(read_word(bytes))))));
}

INLINE Pairs load_byte_pairs(const void *bytes) {
    return (Pairs)vmovl_s8(vld1_s8(bytes));
}

INLINE void store_f16(Floats values, void *halves) {
    vst1_u8(halves, vreinterpret_u8_f16(vcvt_f16_f32((float32x4_t)values)));
}

INLINE void store_bytes(Ints values, void *bytes) {
    int16x4_t shorts = vmovn_s32((int32x4_t)values);
    int8x8_t narrow = vmovn_s16(vcombine_s16(shorts, shorts));
    memcpy(bytes, &narrow, LANES);
}

INLINE void split_f16(Words pairs, Floats *low, Floats *high) {
    *low = (Floats)vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32((uint32x4_t)pairs)));
    *high = (Floats)vcvt_f32_f16(vreinterpret_f16_u16(vshrn_n_u32((uint32x4_t)pairs, 16)));
}

INLINE Ints dot_pairs(Ints totals, Pairs pairs, const void *factors) {
    const int16_t *shorts = factors;
    int32x4_t sums = vmlal_n_s16((int32x4_t)totals, vmovn_s32((int32x4_t)pairs), shorts[0]);
    return (Ints)vmlal_n_s16(sums, vshrn_n_s32((int32x4_t)pairs, 16), shorts[1]);
}

INLINE Words look_up(Words codes, const int8_t *levels) {
    return (Words)vqtbl1q_s8(vld1q_s8(levels), (uint8x16_t)codes);
}

INLINE Words look_up_entries(Words indices, const uint16_t *entries, int index_bits) {
    (void)index_bits;
    Pairs found = {0};
    UNROLLED
    for (int at = 0; at < 2 * LANES; at++) {
        found[at] = (int16_t)entries[((Pairs)indices)[at]];
    }
    return (Words)found;
}

INLINE bool streams_best_alone(void) {
    return false;
}

INLINE bool dots_are_unsigned(void) {
    return false;
}

INLINE int quads_at_once(Packing packing) {
    (void)packing;
    return CHUNK_QUADS;
}

INLINE void add_sums(Ints *total, int32x4_t sums, const Quads *quads, Packing packing) {
    *total += packing.group > 0 ? (Ints)sums * half_of_pairs(quads->multipliers, quads->half) : (Ints)sums;
    __asm__("" : "+w"(*total)); // or the compiler regroups the sum, and runs out of registers
}

INLINE void dot_row(Ints *total, const Quads *quads, const uint8_t *inputs, Packing packing) {
    int32x4_t sums = vdupq_n_s32(0);
    UNROLLED
    for (size_t quad = 0; quad < (size_t)quads->count; quad += 4) {
        int8x16_t four = vld1q_s8((const int8_t *)inputs + 4 * quad);
        sums = vdotq_laneq_s32(sums, (int8x16_t)quads->codes[quad], four, 0);
        sums = vdotq_laneq_s32(sums, (int8x16_t)quads->codes[quad + 1], four, 1);
        sums = vdotq_laneq_s32(sums, (int8x16_t)quads->codes[quad + 2], four, 2);
        sums = vdotq_laneq_s32(sums, (int8x16_t)quads->codes[quad + 3], four, 3);
    }
    add_sums(total, sums, quads, packing);
}

#ifdef __ARM_FEATURE_MATMUL_INT8

// The matrix instruction multiplies two rows of 8 inputs by two lanes of 8 codes.
INLINE void dot_two_rows(Ints *totals, const Quads *quads, const uint8_t *inputs, Packing packing) {
    int32x4_t low = vdupq_n_s32(0);  // [row][lanes 0 and 1]
    int32x4_t high = vdupq_n_s32(0); // [row][lanes 2 and 3]
    UNROLLED
    for (size_t quad = 0; quad < (size_t)quads->count; quad += 2) {
        const int8_t *eight = (const int8_t *)inputs + 4 * quad;
        int8x16_t rows = vcombine_s8(vld1_s8(eight), vld1_s8(eight + record_size(packing)));
        uint32x4x2_t lanes = vzipq_u32((uint32x4_t)quads->codes[quad], (uint32x4_t)quads->codes[quad + 1]);
        low = vmmlaq_s32(low, rows, (int8x16_t)lanes.val[0]);
        high = vmmlaq_s32(high, rows, (int8x16_t)lanes.val[1]);
    }
    add_sums(&totals[0], vcombine_s32(vget_low_s32(low), vget_low_s32(high)), quads, packing);
    add_sums(&totals[1], vcombine_s32(vget_high_s32(low), vget_high_s32(high)), quads, packing);
}

#endif

INLINE void dot_quads(Ints *totals, const Quads *quads, Packing packing) {
#if defined(__ARM_FEATURE_MATMUL_INT8)
    if (quads->row_count >= 4) {
        UNROLLED
        for (size_t row = 0; row < (size_t)quads->row_count; row += 2) {
            dot_two_rows(totals + row, quads, quads->inputs + row * record_size(packing), packing);
        }
        return;
    }
#endif
    UNROLLED
    for (size_t row = 0; row < (size_t)quads->row_count; row++) {
        dot_row(totals + row, quads, quads->inputs + row * record_size(packing), packing);
    }
}
