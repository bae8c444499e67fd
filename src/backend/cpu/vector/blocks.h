// Reading a panel's blocks into vectors. backend/cpu/panels.h has the layout.
#pragma once

#include "backend/cpu/vector/lanes.h"

INLINE void prefetch(const uint8_t *bytes, size_t size) {
    UNROLLED
    for (size_t line = 0; line < size; line += 64) {
        __builtin_prefetch(bytes + line, 0, 2);
    }
}

INLINE Floats load_scales(const uint8_t *block, Packing packing) {
    if (packing.has_exponents) {
        return (Floats)((Words)(load_bytes(block) & 255) << 23) * 0.5F;
    }
    return packing.bf16 ? load_bf16(block) : load_f16(block);
}

INLINE Floats load_offsets(const uint8_t *block, Packing packing) {
    return load_scales(block + sizeof(uint16_t) * LANES, packing);
}

INLINE Pairs load_multipliers(const uint8_t *block, Packing packing, size_t pair) {
    Pairs pairs = load_byte_pairs(block + (block_multipliers(packing) + 2 * pair) * LANES);
    return packing.shares_bytes ? pairs & 15 : pairs;
}

INLINE Pairs load_offset_multipliers(const uint8_t *block, Packing packing, size_t pair) {
    Pairs pairs = load_byte_pairs(block + (block_offset_multipliers(packing) + 2 * pair) * LANES);
    return packing.shares_bytes ? pairs >> 4 & 15 : pairs;
}

INLINE const uint8_t *chunk_words(const uint8_t *block, Packing packing, size_t chunk) {
    return block + block_codes(packing) * LANES + chunk * (size_t)packing.bits * sizeof(Words);
}

// A quad's codes as they are stored, a byte each.
INLINE Words load_codes(const uint8_t *words, Packing packing, int quad) {
    Words codes = {0};
    int done = 0;
    UNROLLED
    for (int plane = 3; plane >= 0; plane--) {
        int width = 1 << plane;
        if (packing.bits & width) {
            Words word = load_words(words + (size_t)(done + quad % width) * sizeof(Words));
            int shift = quad / width * width - done;
            codes |= (shift >= 0 ? word >> shift : word << -shift) & 0x01010101U * ((1U << width) - 1)
                                                                         << done;
            done += width;
        }
    }
    return codes;
}

// A quad's bytes as dot_quads takes them: each is its level plus bias_of(packing).
INLINE Words load_quad(const uint8_t *words, Packing packing, int quad, const int8_t *levels) {
    Words codes = load_codes(words, packing, quad);
    if (packing.has_table) {
        return dots_are_unsigned() ? look_up(codes, levels) ^ 0x80808080 : look_up(codes, levels);
    }
    return packing.bits == 8 && !dots_are_unsigned() ? codes ^ 0x80808080 : codes;
}

INLINE int bias_of(Packing packing) {
    int unsigned_bias = packing.has_table ? 128 : packing.zero_code;
    return fills_a_byte(packing) && !dots_are_unsigned() ? unsigned_bias - 128 : unsigned_bias;
}

// totals + the sum over a long span's groups of factor * the sum of the group's inputs
INLINE Ints weigh_groups(Ints totals, const Pairs *factors, const Summary *summary, Packing packing) {
    const int16_t *sums = packing.group == 16 ? summary->sums_of_16 : summary->sums_of_32;
    UNROLLED
    for (size_t pair = 0; pair < block_groups(packing) / 2; pair++) {
        totals = dot_pairs(totals, factors[pair], sums + 2 * pair);
    }
    return totals;
}

// What turns a block's integer totals into its share of the outputs.
typedef struct Scaling {
    Floats scales;
    Floats offsets;
    // The offset multipliers, or else -bias * the multipliers: no type with groups has an offset and a bias.
    Pairs factors[LONG_SPAN / 32];
} Scaling;

INLINE void load_scaling(const uint8_t *block, Packing packing, Scaling *scaling) {
    scaling->scales = load_scales(block, packing);
    scaling->offsets = packing.has_offset ? load_offsets(block, packing) : splat(0);
    UNROLLED
    for (size_t pair = 0; pair < block_groups(packing) / 2; pair++) {
        scaling->factors[pair] = packing.has_offset
                                     ? load_offset_multipliers(block, packing, pair)
                                     : load_multipliers(block, packing, pair) * (int16_t)-bias_of(packing);
    }
}

INLINE Ints remove_bias(Ints totals, const Scaling *scaling, const Summary *summary, Packing packing) {
    if (bias_of(packing) == 0) {
        return totals;
    }
    return packing.group > 0 ? weigh_groups(totals, scaling->factors, summary, packing)
                             : totals - ((Ints){0} + summary->sum) * bias_of(packing);
}

// The only rounding in a quantized product. Every kernel of a set goes through here, span after span.
INLINE Floats add_span(Floats sums, Ints totals, const Scaling *scaling, const Summary *summary,
                       Packing packing) {
    Floats share = to_floats(totals) * scaling->scales;
    if (packing.has_offset) {
        Ints offset_totals = packing.group > 0 ? weigh_groups((Ints){0}, scaling->factors, summary, packing)
                                               : (Ints){0} + summary->sum;
        share = fused(to_floats(offset_totals), scaling->offsets, share);
    }
    return fused(share, splat(summary->scale), sums);
}

// A grid's scales are too large by a power of 2, which is exact to take from the finished sums.
INLINE Floats finish_sums(Floats sums, const Panels *matrix, Packing packing) {
    return packing.has_grid ? sums / (float)(1 << matrix->format->grid.scale_shift) : sums;
}
