// AVX-512 with VNNI.
#pragma once

#include <immintrin.h>

enum {
    LANES = 16,
    TILE_ROWS = 8,
    FLOAT_TILE_ROWS = 8,
    TILE_QUERIES = 8,
};

#include "backend/cpu/vector/lanes.h"

INLINE Floats splat(float value) {
    return _mm512_set1_ps(value);
}

INLINE Floats fused(Floats first, Floats second, Floats addend) {
    return _mm512_fmadd_ps(first, second, addend);
}

INLINE Floats larger(Floats value, Floats known) {
    return _mm512_max_ps(value, known);
}

INLINE float add_lanes(Floats values) {
    return _mm512_reduce_add_ps(values);
}

INLINE float largest_lane(Floats values) {
    return _mm512_reduce_max_ps(values);
}

INLINE int32_t largest_int_lane(Ints values) {
    return _mm512_reduce_max_epi32((__m512i)values);
}

INLINE int32_t add_int_lanes(Ints values) {
    return _mm512_reduce_add_epi32((__m512i)values);
}

INLINE Ints round_to_ints(Floats values) {
    return (Ints)_mm512_cvtps_epi32(values);
}

INLINE Floats load_f16(const void *halves) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(halves));
}

INLINE Floats load_bf16(const void *halves) {
    return (Floats)((Words)_mm512_cvtepu16_epi32(_mm256_loadu_si256(halves)) << 16);
}

INLINE Ints load_bytes(const void *bytes) {
    return (Ints)_mm512_cvtepi8_epi32(_mm_loadu_si128(bytes));
}

INLINE Pairs load_byte_pairs(const void *bytes) {
    return (Pairs)_mm512_cvtepi8_epi16(_mm256_loadu_si256(bytes));
}

INLINE void store_f16(Floats values, void *halves) {
    _mm256_storeu_si256(halves, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void store_bytes(Ints values, void *bytes) {
    _mm_storeu_si128(bytes, _mm512_cvtepi32_epi8((__m512i)values));
}

INLINE void split_f16(Words pairs, Floats *low, Floats *high) {
    *low = _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)pairs));
    *high = _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)(pairs >> 16)));
}

INLINE Ints dot_pairs(Ints totals, Pairs pairs, const void *factors) {
    return (Ints)_mm512_dpwssd_epi32((__m512i)totals, (__m512i)pairs, _mm512_set1_epi32(read_word(factors)));
}

INLINE Words look_up(Words codes, const int8_t *levels) {
    return (Words)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128((const void *)levels)),
                                      (__m512i)codes);
}

// A permutation picks among 64 entries, and the higher bits pick among permutations. That beats gathers for
// all but the largest grid.
INLINE Words look_up_entries(Words indices, const uint16_t *entries, int index_bits) {
    if (index_bits > 10) {
        Words low = (Words)_mm512_i32gather_epi32((__m512i)(indices & 0xffff), entries, 2);
        return (low & 0xffff) | (Words)_mm512_i32gather_epi32((__m512i)(indices >> 16), entries, 2) << 16;
    }
    __m512i found[16];
    UNROLLED
    for (size_t part = 0; part < 1U << (index_bits - 6); part++) {
        found[part] = _mm512_permutex2var_epi16(_mm512_loadu_si512(entries + 64 * part), (__m512i)indices,
                                                _mm512_loadu_si512(entries + 64 * part + 32));
    }
    UNROLLED
    for (int bit = 6; bit < index_bits; bit++) {
        __mmask32 is_set = _mm512_test_epi16_mask((__m512i)indices, _mm512_set1_epi16((int16_t)(1 << bit)));
        UNROLLED
        for (size_t part = 0; part < 1U << (index_bits - bit - 1); part++) {
            found[part] = _mm512_mask_blend_epi16(is_set, found[2 * part], found[2 * part + 1]);
        }
    }
    return (Words)found[0];
}

INLINE bool streams_best_alone(void) {
    return __builtin_cpu_is("amd");
}

INLINE bool dots_are_unsigned(void) {
    return true;
}

INLINE int quads_at_once(Packing packing) {
    (void)packing;
    return CHUNK_QUADS;
}

// Compilers do not fold the broadcast into the instruction, and GCC copies the sums around it.
INLINE Ints dot_quad(Ints sums, Words codes, const uint8_t *inputs) {
    __asm__("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(sums) : "v"(codes), "m"(*(const uint8_t(*)[4])inputs));
    return sums;
}

INLINE void dot_quads(Ints *totals, const Quads *quads, Packing packing) {
    Ints sums[TILE_ROWS];
    UNROLLED
    for (int row = 0; row < quads->row_count; row++) {
        sums[row] = packing.group > 0 ? (Ints){0} : totals[row];
    }
    UNROLLED
    for (size_t quad = 0; quad < (size_t)quads->count; quad++) {
        UNROLLED
        for (size_t row = 0; row < (size_t)quads->row_count; row++) {
            sums[row] = dot_quad(sums[row], quads->codes[quad],
                                 quads->inputs + row * record_size(packing) + 4 * quad);
        }
    }
    Ints multipliers = half_of_pairs(quads->multipliers, quads->half);
    UNROLLED
    for (int row = 0; row < quads->row_count; row++) {
        totals[row] = packing.group > 0 ? totals[row] + sums[row] * multipliers : sums[row];
        __asm__("" : "+v"(totals[row])); // or the compiler regroups the sum, and runs out of registers
    }
}
