// The vector kernels are written once, in this folder, and compiled once for each instruction set.
//
// A set's own header defines LANES, includes this one, and then defines what is only declared here.
#pragma once

#include "backend/cpu/kernels.h"
#include "base/numbers.h"

// Kernels are fast only with their shapes known: inlined, and their loops unrolled into registers.
#define INLINE __attribute__((always_inline)) static inline
#ifdef __clang__
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#define ROLLED _Pragma("GCC unroll 1")

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef int16_t Pairs __attribute__((vector_size(4 * LANES))); // two to a lane

// Some quads of a panel, and the same columns of a tile's rows.
typedef struct Quads {
    Words codes[CHUNK_QUADS];
    Pairs multipliers; // unused if the packing has none
    int half;          // which of each pair
    int count;
    const uint8_t *inputs; // the first row's
    int row_count;
} Quads;

// ---- What each set provides ----

INLINE Floats splat(float value);
INLINE Floats fused(Floats first, Floats second, Floats addend); // first * second + addend
INLINE Floats larger(Floats value, Floats known);                // `known` if `value` is NaN
INLINE float add_lanes(Floats values);
INLINE float largest_lane(Floats values);
INLINE int32_t largest_int_lane(Ints values);
INLINE int32_t add_int_lanes(Ints values);
INLINE Ints round_to_ints(Floats values);

// Each of these moves one item a lane.
INLINE Floats load_f16(const void *halves);
INLINE Floats load_bf16(const void *halves);
INLINE Ints load_bytes(const void *bytes);       // signed
INLINE Pairs load_byte_pairs(const void *bytes); // signed
INLINE void store_f16(Floats values, void *halves);
INLINE void store_bytes(Ints values, void *bytes);
// Two f16 a lane.
INLINE void split_f16(Words pairs, Floats *low, Floats *high);

// totals + the dot product of each lane's pair with the two int16 at `factors`
INLINE Ints dot_pairs(Ints totals, Pairs pairs, const void *factors);
// Replaces each byte by that entry of the 16 `levels`.
INLINE Words look_up(Words codes, const int8_t *levels);
// Replaces each half of a lane by that one of the 2^index_bits `entries`.
INLINE Words look_up_entries(Words indices, const uint16_t *entries, int index_bits);

// Whether a loop that only waits for memory is slowed down by prefetch instructions.
INLINE bool streams_best_alone(void);
// Whether dot_quads takes weights that fill a byte as unsigned, and not as signed.
INLINE bool dots_are_unsigned(void);
// The most quads that dot_quads takes.
INLINE int quads_at_once(Packing packing);
// totals[row] += multiplier * the dot product of each lane's codes with the row's inputs
INLINE void dot_quads(Ints *totals, const Quads *quads, Packing packing);

// ---- What follows from those ----

INLINE Floats load(const void *values) {
    Floats vector;
    memcpy(&vector, values, sizeof vector);
    return vector;
}

INLINE Words load_words(const void *words) {
    Words vector;
    memcpy(&vector, words, sizeof vector);
    return vector;
}

INLINE int32_t read_word(const void *bytes) {
    int32_t word = 0;
    memcpy(&word, bytes, sizeof word);
    return word;
}

INLINE void store(Floats vector, float *values) {
    memcpy(values, &vector, sizeof vector);
}

// For the ragged end of a row: lanes from `count` on are `padding`, or are not stored.
INLINE Floats load_some(const float *values, int count, float padding) {
    if (count >= LANES) {
        return load(values);
    }
    Floats vector = splat(padding);
    memcpy(&vector, values, (size_t)count * sizeof *values);
    return vector;
}

INLINE void store_some(Floats vector, int count, float *values) {
    if (count >= LANES) {
        store(vector, values);
    } else {
        Floats spilled = vector;
        memcpy(values, &spilled, (size_t)count * sizeof *values);
    }
}

INLINE Floats to_floats(Ints values) {
    return __builtin_convertvector(values, Floats);
}

// `mask` is the result of a comparison.
INLINE Floats choose(Ints mask, Floats if_set, Floats if_clear) {
    return (Floats)((mask & (Ints)if_set) | (~mask & (Ints)if_clear));
}

INLINE Ints half_of_pairs(Pairs pairs, int half) {
    return (half == 0 ? (Ints)((Words)pairs << 16) : (Ints)pairs) >> 16;
}

INLINE bool fills_a_byte(Packing packing) {
    return packing.bits == 8 || packing.has_table;
}

// Within two units in the last place. It is 0 below -60 and stops growing at 80, so that neither it nor its
// inverse leads to slow denormals.
INLINE Floats exponential(Floats power) {
    Ints vanishes = power < -60.0F;
    power = choose(vanishes, splat(0), choose(power > 80.0F, splat(80), power));
    Floats shifted = fused(power, splat(1.44269504F), splat(0x1.8p23F)); // its low bits are the exponent
    Floats exponent = shifted - 0x1.8p23F;
    Floats rest = fused(exponent, splat(-1.42860677e-6F), fused(exponent, splat(-0.693145752F), power));
    Floats series = fused(rest, splat(1.0F / 5040), splat(1.0F / 720));
    series = fused(rest, series, splat(1.0F / 120));
    series = fused(rest, series, splat(1.0F / 24));
    series = fused(rest, series, splat(1.0F / 6));
    series = fused(rest, series, splat(0.5F));
    series = fused(rest, series, splat(1));
    series = fused(rest, series, splat(1));
    return choose(vanishes, splat(0), series * (Floats)(((Words)shifted + 127) << 23));
}

INLINE Floats sigmoid(Floats values) {
    return 1.0F / (1.0F + exponential(-values));
}
