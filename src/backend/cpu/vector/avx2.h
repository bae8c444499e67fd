// AVX2 with FMA and F16C.
#pragma once

#include <immintrin.h>

enum {
    LANES = 8,
    TILE_ROWS = 8,
    FLOAT_TILE_ROWS = 6,
    TILE_QUERIES = 6,
};

#include "backend/cpu/vector/lanes.h"

INLINE Floats splat(float value) {
    return _mm256_set1_ps(value);
}

INLINE Floats fused(Floats first, Floats second, Floats addend) {
    return _mm256_fmadd_ps(first, second, addend);
}

INLINE Floats larger(Floats value, Floats known) {
    return _mm256_max_ps(value, known);
}

INLINE float add_lanes(Floats values) {
    __m128 four = _mm256_castps256_ps128(values) + _mm256_extractf128_ps(values, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

INLINE float largest_lane(Floats values) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_max_ss(two, _mm_movehdup_ps(two))[0];
}

INLINE int32_t largest_int_lane(Ints values) {
    __m128i four =
        _mm_max_epi32(_mm256_castsi256_si128((__m256i)values), _mm256_extracti128_si256((__m256i)values, 1));
    __m128i two = _mm_max_epi32(four, _mm_unpackhi_epi64(four, four));
    return _mm_cvtsi128_si32(_mm_max_epi32(two, _mm_srli_epi64(two, 32)));
}

INLINE int32_t add_int_lanes(Ints values) {
    __m128i four =
        _mm_add_epi32(_mm256_castsi256_si128((__m256i)values), _mm256_extracti128_si256((__m256i)values, 1));
    __m128i two = _mm_add_epi32(four, _mm_unpackhi_epi64(four, four));
    return _mm_cvtsi128_si32(_mm_add_epi32(two, _mm_srli_epi64(two, 32)));
}

INLINE Ints round_to_ints(Floats values) {
    return (Ints)_mm256_cvtps_epi32(values);
}

INLINE Floats load_f16(const void *halves) {
    return _mm256_cvtph_ps(_mm_loadu_si128(halves));
}

INLINE Floats load_bf16(const void *halves) {
    return (Floats)((Words)_mm256_cvtepu16_epi32(_mm_loadu_si128(halves)) << 16);
}

INLINE Ints load_bytes(const void *bytes) {
    return (Ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64(bytes));
}

INLINE Pairs load_byte_pairs(const void *bytes) {
    return (Pairs)_mm256_cvtepi8_epi16(_mm_loadu_si128(bytes));
}

INLINE void store_f16(Floats values, void *halves) {
    _mm_storeu_si128(halves, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void store_bytes(Ints values, void *bytes) {
    __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)values),
                                     _mm256_extracti128_si256((__m256i)values, 1));
    _mm_storel_epi64(bytes, _mm_packs_epi16(shorts, shorts));
}

INLINE void split_f16(Words pairs, Floats *low, Floats *high) {
    __m256i packed = _mm256_packus_epi32((__m256i)(pairs & 0xffff), (__m256i)(pairs >> 16));
    __m256i sorted = _mm256_permute4x64_epi64(packed, _MM_SHUFFLE(3, 1, 2, 0));
    *low = _mm256_cvtph_ps(_mm256_castsi256_si128(sorted));
    *high = _mm256_cvtph_ps(_mm256_extracti128_si256(sorted, 1));
}

INLINE Ints dot_pairs(Ints totals, Pairs pairs, const void *factors) {
    return totals + (Ints)_mm256_madd_epi16((__m256i)pairs, _mm256_set1_epi32(read_word(factors)));
}

INLINE Words look_up(Words codes, const int8_t *levels) {
    return (Words)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)levels)),
                                      (__m256i)codes);
}

INLINE Words look_up_entries(Words indices, const uint16_t *entries, int index_bits) {
    (void)index_bits;
    Words low = (Words)_mm256_i32gather_epi32((const int *)entries, (__m256i)(indices & 0xffff), 2);
    Words high = (Words)_mm256_i32gather_epi32((const int *)entries, (__m256i)(indices >> 16), 2);
    return (low & 0xffff) | high << 16;
}

INLINE bool streams_best_alone(void) {
    return __builtin_cpu_is("amd");
}

INLINE bool dots_are_unsigned(void) {
    return false;
}

// Sums are kept in 16 bits for as long as they cannot overflow: a quad adds up to 2 * 127 * the largest code.
INLINE int quads_at_once(Packing packing) {
    return fills_a_byte(packing) ? 1 : min_int(CHUNK_QUADS, 128 >> packing.bits);
}

// The instruction wants one side unsigned, and saturates if that side passes 128. So signed weights hand
// their signs to the inputs.
INLINE __m256i multiply_bytes(Words codes, const uint8_t *bytes, Packing packing) {
    __m256i weights = (__m256i)codes;
    __m256i inputs = _mm256_set1_epi32(read_word(bytes));
    return fills_a_byte(packing)
               ? _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(inputs, weights))
               : _mm256_maddubs_epi16(weights, inputs);
}

INLINE void dot_quads(Ints *totals, const Quads *quads, Packing packing) {
    Words half = quads->half == 0 ? (Words)quads->multipliers & 0xffff : (Words)quads->multipliers >> 16;
    __m256i multipliers = packing.group > 0 ? (__m256i)(half | half << 16) : _mm256_set1_epi16(1);
    UNROLLED
    for (size_t row = 0; row < (size_t)quads->row_count; row++) {
        const uint8_t *inputs = quads->inputs + row * record_size(packing);
        __m256i sums = multiply_bytes(quads->codes[0], inputs, packing);
        UNROLLED
        for (size_t quad = 1; quad < (size_t)quads->count; quad++) {
            sums = _mm256_add_epi16(sums, multiply_bytes(quads->codes[quad], inputs + 4 * quad, packing));
            __asm__("" : "+x"(sums)); // or the compiler regroups the sum, and runs out of registers
        }
        totals[row] += (Ints)_mm256_madd_epi16(sums, multipliers);
        __asm__("" : "+x"(totals[row]));
    }
}
